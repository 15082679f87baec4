"""A clock that a jump of the time of day can't move."""

import time
from collections.abc import Callable


def uptime() -> float:
    """A monotonic clock that, on Linux, also runs while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class SteadyClock:
    """Seconds since the epoch: the time of day at the start, plus the monotonic time since.

    So its times can be stored and shown, and the difference of two is a true span.
    """

    def __init__(self, time_of_day: Callable[[], float], monotonic: Callable[[], float] = uptime) -> None:
        self.time_of_day = time_of_day
        self._monotonic = monotonic
        self._origin = time_of_day() - monotonic()

    def __call__(self) -> float:
        return self._origin + self._monotonic()

    @property
    def jump(self) -> float:
        """How far the time of day has jumped since the start, in whole seconds."""
        return round(self.time_of_day() - self())
