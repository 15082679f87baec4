"""Predicts a day's demand from the days before it.

A day is predicted by the median of the days that resemble the same day of last week, so that weekends sort
themselves from working days in any time zone, and a lone spike is outvoted. The same prediction is made for
each of the last seven days from the days before it, and judged against the flat guess: that demand is always
at its mean. Only if enough of those were good is the plan trusted.

A slot is a period of ten minutes. Slots and days are numbered from the epoch.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import inf, isnan, nan
from statistics import fmean, median_low

from msgspec import Struct

SLOT = 600
DAY = 86400
SLOTS = DAY // SLOT  # in a day
KEPT_DAYS = 14
CHECKED_DAYS = 7
SIMILAR_DAYS = 5  # the most that a prediction is made from
SIMILAR = 0.6  # Two days are similar within this share of the flat guess's squared error.
GOOD = 0.8  # A prediction was good under this share of it.
MISSES = 2  # times the usual error, on top of a prediction

Day = Sequence[float]  # NaN where nothing is known


class Plan(Struct, frozen=True):
    """One signal's prediction for today and tomorrow, and how its like have fared."""

    day: int = -1
    demand: Day = ()
    good: int = 0  # how many of the checked days were predicted well
    checked: int = 0
    miss: float = 0  # the median error on those days

    @property
    def trusted(self) -> bool:
        """Whether at least half of the checked days were good."""
        return self.checked > 0 and 2 * self.good >= self.checked

    def needed(self, first: int, last: int) -> float:
        """Returns the highest demand from the first slot to the last, with a margin on top."""
        demand = max(self.between(first, last), default=0)
        margin = min(MISSES * self.miss, demand)  # It wakes no group for which nothing is predicted.
        return demand + margin

    def between(self, first: int, last: int) -> list[float]:
        """Returns the predictions that it has from the first slot to the last, both included."""
        midnight = self.day * SLOTS
        start = max(first - midnight, 0)
        end = max(last + 1 - midnight, 0)
        return [demand for demand in self.demand[start:end] if not isnan(demand)]


def plan_for(slots: Mapping[int, float], today: int) -> Plan:
    """Predicts today and tomorrow, and checks how the same method would have done on the last days."""
    days = _known_days(slots, today)
    if not days:
        return Plan(today)
    flat = [fmean(slots.values())] * SLOTS
    # The oldest day has none before it to be predicted from.
    checked = [day for day in days if day >= today - CHECKED_DAYS and day > min(days)]
    good = 0
    misses: list[float] = []
    for day in checked:
        predicted = _predict(days, day, flat)
        seen = days[day]
        if _error(predicted, seen) < GOOD * _error(flat, seen):
            good += 1
        misses += [abs(a - b) for a, b in zip(predicted, seen, strict=True) if not isnan(a + b)]
    demand = (*_predict(days, today, flat), *_predict(days, today + 1, flat))
    return Plan(today, demand, good, len(checked), median_low(misses or [0]))


def _known_days(slots: Mapping[int, float], today: int) -> dict[int, Day]:
    """Returns the days before today of which at least half is known."""
    days: dict[int, Day] = {}
    for day in range(today - KEPT_DAYS, today):
        means = [slots.get(slot, nan) for slot in range(day * SLOTS, (day + 1) * SLOTS)]
        unknown = sum(map(isnan, means))
        if 2 * unknown <= SLOTS:
            days[day] = means
    return days


def _predict(days: Mapping[int, Day], day: int, flat: Day) -> Day:
    """Predicts a day from the days before it."""
    earlier = {number: means for number, means in days.items() if number < day}
    last_week = earlier.get(day - 7)
    week_before = earlier.get(day - 14)
    similar = _most_similar(earlier, last_week or earlier[max(earlier)], flat)
    usual = [_median_of_known(means) for means in zip(*similar, strict=True)]
    if last_week is None or week_before is None:
        return usual
    # What came on this day of the week twice running is no lone spike, though the other days lack it.
    weekly = zip(usual, last_week, week_before, strict=True)
    return [min(one, other) if one > mean and other > mean else mean for mean, one, other in weekly]


def _most_similar(days: Mapping[int, Day], model: Day, flat: Day) -> list[Day]:
    """Returns the days that resemble the model, which is one of them, closest first."""
    errors = {number: _error(means, model) for number, means in days.items()}
    largest_error = SIMILAR * _error(flat, model)
    closest_first = sorted(errors, key=errors.__getitem__)
    similar = [days[number] for number in closest_first if errors[number] <= largest_error]
    return similar[:SIMILAR_DAYS]


def _median_of_known(means: Iterable[float]) -> float:
    known = [mean for mean in means if not isnan(mean)]
    return median_low(known) if known else nan


def _error(one: Day, other: Day) -> float:
    """Returns the mean squared difference, over the slots that both days know."""
    squares = [(a - b) ** 2 for a, b in zip(one, other, strict=True) if not isnan(a + b)]
    return fmean(squares) if squares else inf
