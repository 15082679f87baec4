"""Blocking calls, retries and waits, for code on the event loop."""

import asyncio
import contextlib
import random
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Clock = Callable[[], float]  # seconds since the epoch
_Inbox = SimpleQueue[Callable[[], None]]

CALL_TIMEOUT = 10  # seconds, for an ordinary call to Nomad

_idle_threads: list[_Inbox] = []


async def in_thread(call: Callable[[], T]) -> T:
    """Runs a blocking call in a thread.

    Unlike with `asyncio.to_thread`, a call that hangs can't hold up the exit or use up a shared pool.
    """
    result: Future[T] = Future()
    # Starting a thread stops the loop until that thread runs, so idle ones are used again.
    try:
        inbox = _idle_threads.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), daemon=True).start()
    inbox.put(partial(_settle, result, call))
    try:
        return await asyncio.wrap_future(result)
    finally:
        del result  # as in `_settle`


def _settle(result: Future[T], call: Callable[[], T]) -> None:
    if result.set_running_or_notify_cancel():
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)
            # The traceback holds this frame. With `result` in it, the error and the reply behind it would
            # form a cycle, and wait for a collector that seldom runs.
            del result


def _work(inbox: _Inbox) -> None:
    while True:
        call = inbox.get()
        call()
        del call  # or an idle thread would keep its last reply alive
        _idle_threads.append(inbox)


def backoff(failures: int, longest: float, first: float = 1) -> float:
    """The pause after so many failures in a row. Jitter keeps servers from retrying in step."""
    doublings = min(failures - 1, 20)
    pause = min(first * 2.0**doublings, longest)
    return pause * random.uniform(0.8, 1)


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Whether the event is set within that time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def breathing(items: Iterable[T], at_once: int) -> AsyncIterator[T]:
    """Yields the items, and lets other tasks run after every `at_once` of them.

    A loop over a whole fleet must not hold up a health check or the lease.
    """
    for number, item in enumerate(items, 1):
        yield item
        if number % at_once == 0:
            await asyncio.sleep(0)


async def first_of(**jobs: Coroutine[Any, Any, object]) -> str:
    """Runs named tasks until one ends, stops the others, and returns its name or raises its error."""
    tasks = [asyncio.create_task(job, name=name) for name, job in jobs.items()]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    ended = done.pop()
    ended.result()
    return ended.get_name()


def monotonic() -> float:
    """Returns the event loop's time, which is virtual in tests."""
    return asyncio.get_running_loop().time()


def monotonic_clock() -> Callable[[], float]:
    """Returns `monotonic` as a function to keep. That is ten times cheaper to call, for the busiest paths."""
    return asyncio.get_running_loop().time
