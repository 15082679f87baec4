"""Sleeps that end at a time or when woken, for the thousands that run out each second in a large fleet.

An event with a time limit would do the same. But here a sleep that runs out raises and cancels nothing, and
all that end at the same time share one timer.
"""

import asyncio


class Timers:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._sleeps: dict[float, list[asyncio.Future[None]]] = {}  # by when they end

    def at(self, time: float) -> asyncio.Future[None]:
        """A future that is done at that time on the event loop's clock, unless it is done before."""
        if time not in self._sleeps:
            self._sleeps[time] = []
            self._loop.call_at(time, self._end, time)
        sleep = self._loop.create_future()
        self._sleeps[time].append(sleep)
        return sleep

    def _end(self, time: float) -> None:
        for sleep in self._sleeps.pop(time):
            if not sleep.done():
                sleep.set_result(None)


class Alarm:
    """Wakes one task from its sleep."""

    __slots__ = ("_is_set", "_sleep", "_timers")

    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self._is_set = False
        self._sleep: asyncio.Future[None] | None = None

    def set(self) -> None:
        """Ends the sleep under way, and every later one until `clear`."""
        self._is_set = True
        if self._sleep and not self._sleep.done():
            self._sleep.set_result(None)

    def clear(self) -> None:
        self._is_set = False

    async def sleep_until(self, time: float) -> bool:
        """Returns whether it is set."""
        if not self._is_set:
            self._sleep = self._timers.at(time)
            await self._sleep
        return self._is_set
