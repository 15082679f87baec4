"""Two weeks of one resource's use, as two figures for each day.

A day counts only if it is *whole*: it has a sample in every hour of the day in which the task has ever been
seen. One that is not may have missed its peak. So it is joined with the days that follow, and keeps the
highest of their figures, until together they are whole. Only a whole day pushes an old one out. That is why
neither a gap nor the passing of time can lower a size.
"""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import force_setattr

from sherpa_py.kinds.size.decide.tally import shared

HOUR = 3600
DAY = 24 * HOUR
DAYS_KEPT = 14
ALL_HOURS = 2**24 - 1  # A set of hours has one bit for each hour of the day, in UTC.


class Day(NamedTuple):
    number: int  # since 1970, in UTC; of the last one, if it is several joined
    high: int  # CPU's 95th percentile, or memory's peak
    usual: int  # the mean of that figure for each of its hours
    hours: int  # the set of those that were seen


class Days(Struct, frozen=True, omit_defaults=True, gc=False):
    """The days, oldest first, in columns. All are whole, except perhaps the last."""

    numbers: tuple[int, ...] = ()
    highs: tuple[int, ...] = ()
    usuals: tuple[int, ...] = ()
    known_hours: int = 0  # the set of those in which the task has ever been seen
    missing_hours: int = 0  # those of them that the last day lacks

    def __post_init__(self) -> None:
        if not len(self.numbers) == len(self.highs) == len(self.usuals):
            raise ValueError("each day needs a number, a high and a usual figure")
        if self.missing_hours and len(self.numbers) < 2:
            raise ValueError("a day that lacks hours needs a whole one before it")
        for name in ("numbers", "highs", "usuals"):
            force_setattr(self, name, tuple(map(shared, getattr(self, name))))

    def listed(self) -> list[Day]:
        rows = zip(self.numbers, self.highs, self.usuals, strict=True)
        days = [Day(number, high, usual, self.known_hours) for number, high, usual in rows]
        if days and self.missing_hours:
            days[-1] = days[-1]._replace(hours=self.known_hours & ~self.missing_hours)
        return days

    def followed_by(self, day: Day) -> "Days":
        days = self.listed()
        known_hours = self.known_hours | day.hours
        # An hour that is seen for the first time shows that none of the earlier days was whole.
        while days and days[-1].hours != known_hours:
            day = _joined(days.pop(), day)
        days.append(day)
        missing_hours = known_hours & ~day.hours
        kept = DAYS_KEPT + 1 if missing_hours else DAYS_KEPT
        numbers, highs, usuals, _ = zip(*days[-kept:], strict=True)
        return Days(numbers, highs, usuals, known_hours, missing_hours)


def _joined(earlier: Day, later: Day) -> Day:
    """Takes of each figure the one that leads to the larger size."""
    high = max(earlier.high, later.high)
    usual = min(earlier.usual, later.usual)
    return Day(later.number, high, usual, earlier.hours | later.hours)
