"""Time limits for a stream of short waits, of which few run out.

`asyncio.timeout` sets and cancels a timer for each wait, which shows in the cost of a stats call. Here all
waits share one timer, which is set for the earliest deadline.
"""

import asyncio
from collections.abc import Awaitable
from math import inf
from typing import Any, TypeVar

T = TypeVar("T")


class Deadlines:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[asyncio.Task[Any], float] = {}  # with the deadline of each
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = inf

    async def keep(self, deadline: float, waited_for: Awaitable[T]) -> T:
        """Awaits it, or raises TimeoutError at that time on the event loop's clock. Calls can't be nested."""
        task = asyncio.current_task(self._loop)
        assert task
        cancellations = task.cancelling()
        self._waiting[task] = deadline
        if deadline < self._timer_at:
            self._set_timer(deadline)
        try:
            return await waited_for
        except asyncio.CancelledError:
            if task in self._waiting:
                raise  # It has not run out.
            if task.uncancel() > cancellations:
                raise  # It was cancelled from outside too.
            raise TimeoutError from None
        finally:
            self._waiting.pop(task, None)

    def _set_timer(self, at: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(at, self._end_the_overdue)
        self._timer_at = at

    def _end_the_overdue(self) -> None:
        # A timer may run a hair early by the loop's clock.
        now = max(self._loop.time(), self._timer_at)
        self._timer_at = inf
        for task, deadline in list(self._waiting.items()):
            if deadline <= now:
                del self._waiting[task]
                task.cancel()
        if self._waiting:
            self._set_timer(min(self._waiting.values()))
