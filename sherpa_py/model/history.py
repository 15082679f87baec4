"""A target's history: its count, use and reason over time, as a list of slots.

A slot begins as the time from one evaluation to the next. Older slots are merged into wider ones. Merging
keeps every total, such as the allocation-hours and the time at the maximum, and only blurs the curves.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.model.reasons import TROUBLE

HOUR = 3600
DAY = 24 * HOUR
KEPT_FOR = 14 * DAY
# Up to each age, the width in seconds to which slots are merged. Each width is a multiple of the one before.
WIDTHS = ((HOUR, 10), (6 * HOUR, 60), (2 * DAY, 300), (KEPT_FOR, 600))


class Load(NamedTuple):
    """The work of a whole target, whatever its count. A simulation replays it."""

    cpu: float | None = None  # in percent of one allocation's reservation
    query: float | None = None  # the total that its policy's first query gave, or its requests in flight


class Slot(Struct, frozen=True, gc=False, rename="pascal"):
    """A stretch of a target's history. What was not known is None, and never 0."""

    start: float
    end: float
    reason: str  # the trouble that it had, or else the reason that lasted longest
    counted_seconds: float = 0  # for which the count was known
    mean_count: float | None = None
    peak_count: int | None = None
    seconds_at_max: float = 0
    scale_outs: int = 0
    scale_ins: int = 0
    cpu: float | None = None  # the mean use, in percent of the reservation
    memory: float | None = None
    cpu_load: float | None = None  # the means of the two figures of `Load`
    query_load: float | None = None

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def count_seconds(self) -> float:
        """The allocation-seconds, or a pool's node-seconds."""
        return (self.mean_count or 0) * self.counted_seconds


def merged(slots: Sequence[Slot]) -> Slot:
    """Returns one slot in place of several, which are in the order of time."""
    if len(slots) == 1:
        return slots[0]
    peaks = [slot.peak_count for slot in slots if slot.peak_count is not None]
    return Slot(
        start=slots[0].start,
        end=max(slot.end for slot in slots),
        reason=_main_reason(slots),
        counted_seconds=sum(slot.counted_seconds for slot in slots),
        mean_count=_mean((slot.mean_count, slot.counted_seconds) for slot in slots),
        peak_count=max(peaks, default=None),
        seconds_at_max=sum(slot.seconds_at_max for slot in slots),
        scale_outs=sum(slot.scale_outs for slot in slots),
        scale_ins=sum(slot.scale_ins for slot in slots),
        cpu=_mean((slot.cpu, slot.seconds) for slot in slots),
        memory=_mean((slot.memory, slot.seconds) for slot in slots),
        cpu_load=_mean((slot.cpu_load, slot.seconds) for slot in slots),
        query_load=_mean((slot.query_load, slot.seconds) for slot in slots),
    )


def _mean(weighted: Iterable[tuple[float | None, float]]) -> float | None:
    """The mean of the values that are known, each with its weight."""
    total = 0.0
    weights = 0.0
    last = None
    for value, weight in weighted:
        if value is not None:
            total += value * weight
            weights += weight
            last = value
    return total / weights if weights else last


def _main_reason(slots: Sequence[Slot]) -> str:
    """A short trouble must not vanish among the calm minutes around it."""
    reasons = {slot.reason for slot in slots}
    if len(reasons) == 1:
        return slots[0].reason
    lasted: Counter[str] = Counter()
    for slot in slots:
        lasted[slot.reason] += round(slot.seconds)
    return max(lasted, key=lambda reason: (reason in TROUBLE, lasted[reason]))


def thinned(slots: Iterable[Slot], now: float, coarseness: int = 1) -> list[Slot]:
    """Drops the slots that are too old, and merges the rest to `coarseness` times the width for their age."""

    def place(slot: Slot) -> tuple[int, float]:
        width = _width_at(now - slot.end)
        return width, slot.start // (width * coarseness)

    # One from the future was written by a clock that was wrong.
    kept = [slot for slot in slots if -DAY <= now - slot.end <= KEPT_FOR]
    kept.sort(key=lambda slot: slot.start)
    return [merged(list(together)) for _, together in groupby(kept, place)]


def _width_at(age: float) -> int:
    for up_to, width in WIDTHS:
        if age <= up_to:
            return width
    raise ValueError("no slot of that age is kept")


def in_parts(slots: Sequence[Slot], most: int) -> list[Slot]:
    """Merges the slots into at most so many, of about equal lengths of time."""
    if len(slots) <= most:
        return list(slots)
    first = slots[0].start
    width = (slots[-1].start - first + 1) / most
    return [merged(list(part)) for _, part in groupby(slots, lambda slot: (slot.start - first) // width)]
