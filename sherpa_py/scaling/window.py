"""The highest of a value's recent readings, which is what delays a scale-in."""

from math import inf

from msgspec import Struct


class TimedValue(Struct, frozen=True, gc=False):
    time: float
    value: float


class Window(Struct, frozen=True):
    """The highest of a value's recent readings. It starts as infinity, since nothing has been seen."""

    peaks: tuple[TimedValue, ...] = ()  # each with the time until which it held, falling in value
    latest: float = inf

    def add(self, value: float, now: float, span: float) -> "Window":
        # A reading holds until the next one replaces it.
        peaks = [peak for peak in self.peaks if peak.value > self.latest and peak.time > now - span]
        if span > 0:
            peaks.append(TimedValue(now, self.latest))
        return Window(tuple(peaks), value)

    @property
    def highest(self) -> float:
        return max(self.peaks[0].value, self.latest) if self.peaks else self.latest

    def last_at(self, level: float) -> float:
        """The last time that the value was `level` or more."""
        return max((peak.time for peak in self.peaks if peak.value >= level), default=-inf)
