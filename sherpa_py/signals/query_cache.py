"""What every source's queries go through: shared answers, a time limit, a pace and a lane for slow ones.

Groups that ask the same thing share one call and its answer. Queries that were slow last time share a few
connections and leave the rest to the others, so that one job's heavy query can't make every group blind.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from math import inf
from typing import NamedTuple

from sherpa_py.model.namespaces import EVERY_NAMESPACE, Namespaces
from sherpa_py.model.readings import Answer, Qualified, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.support.tasks import monotonic

CONNECTIONS = 32
SLOW_QUERY = 1
SLOW_FOR = 120
SLOW_CONNECTIONS = 8
FRESH_SHARE = 0.9  # of an interval, so that a group never gets its own last answer again

_CROWDED = Unknown(f"the query took over {SLOW_QUERY} s, and {SLOW_CONNECTIONS} other slow ones were running")
_REPLACED = Unknown("its source was being replaced")


Reply = Answer | Qualified


class Terms(NamedTuple):
    """What a source allows."""

    name: str  # in sentences
    timeout: float = 10
    per_second: float = inf
    namespaces: Namespaces = EVERY_NAMESPACE  # whose jobs may query it
    connections: int = CONNECTIONS  # more than the slow queries' share

    @property
    def too_slow(self) -> Unknown:
        return Unknown(f"{self.name} gave no answer within {self.timeout:g} s")


class QueryCache:
    """A metric source that gets its answers from `ask`. `count` is told of each call whether it worked."""

    def __init__(
        self,
        ask: Callable[[Signal], Awaitable[Reply]],
        terms: Terms,
        interval: float,
        count: Callable[[bool], None] = lambda worked: None,
    ) -> None:
        self._ask = ask
        self.terms = terms
        self._interval = interval
        self._count = count
        self._answers: dict[Signal, asyncio.Task[Reply]] = {}  # those under way, and those still fresh
        self._next_call = -inf  # the earliest time at which the source's pace allows one
        self._slow: set[Signal] = set()
        self._quick_lane = asyncio.Semaphore(terms.connections - SLOW_CONNECTIONS)
        self._slow_lane = asyncio.Semaphore(SLOW_CONNECTIONS)
        self._is_closed = False

    async def close(self) -> None:
        self._is_closed = True
        for answer in self._answers.values():
            answer.cancel()

    async def read(self, signal: Signal) -> Reply:
        if self._is_closed:
            # An evaluation that began before a reload still holds it. A new connection would never be closed.
            return _REPLACED
        if signal not in self._answers:
            self._answers[signal] = asyncio.create_task(self._once(signal), name="query")
        answer = self._answers[signal]
        if not answer.done():
            # Awaited directly, its cancellation would end the group's loop, and the other way round.
            await asyncio.wait([answer])
        return _REPLACED if answer.cancelled() else answer.result()

    async def _once(self, signal: Signal) -> Reply:
        """Makes the one call whose answer everybody gets until it is no longer fresh."""
        terms = self.terms
        fresh_until = monotonic() + FRESH_SHARE * (signal.interval or self._interval)
        try:
            answer = await self._in_time(signal)
        except TimeoutError:
            answer = terms.too_slow
        finally:
            asyncio.get_running_loop().call_at(fresh_until, self._answers.pop, signal)
        self._count(not isinstance(answer, Unknown))
        return answer

    async def _in_time(self, signal: Signal) -> Reply:
        """Waits until the source's pace allows a call, and then makes it. Raises TimeoutError."""
        terms = self.terms
        now = monotonic()
        wait = self._next_call - now
        if wait >= terms.timeout:
            return Unknown(f"{terms.name} has more queries than its limit of {terms.per_second:g} a second")
        self._next_call = max(self._next_call, now) + 1 / terms.per_second
        if wait > 0:
            await asyncio.sleep(wait)
        async with asyncio.timeout(terms.timeout):
            return await self._in_its_lane(signal)

    async def _in_its_lane(self, signal: Signal) -> Reply:
        """A query that turns out to be slow moves over to the slow lane, or is dropped if that is full."""
        slow = signal in self._slow
        lane = self._slow_lane if slow else self._quick_lane
        with ExitStack() as at_end:
            async with lane:
                asking = asyncio.ensure_future(self._ask(signal))
                at_end.callback(asking.cancel)
                await asyncio.wait([asking], timeout=SLOW_QUERY)
                if asking.done():
                    self._slow.discard(signal)
                if asking.done() or slow:
                    return await asking
            self._slow.add(signal)
            # Or one that has become quick could wait behind the slow ones for good.
            asyncio.get_running_loop().call_later(SLOW_FOR, self._slow.discard, signal)
            if self._slow_lane.locked():
                return _CROWDED
            async with self._slow_lane:
                return await asking
