"""The rule: from a task's days of use to the size that it needs.

Only the days since use last fell for good count. Of those, memory needs the highest peak, since one moment
over its limit kills a task. Its margin is small for a steady task and larger for a restless one. CPU is only
a share, so it needs the mean of the last week's busy days, or the latest day's figure if that is higher.
"""

from collections.abc import Callable, Sequence
from math import ceil
from statistics import fmean, median_low
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.kinds.size.decide.days import ALL_HOURS, DAY, HOUR, Day, Days
from sherpa_py.kinds.size.decide.track import Track
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.model.sizes import Kill

CPU_MARGIN = 0.09
BUSY = 0.7  # A day is busy from this share of the week's busiest on, so a quiet weekend is not.
LEAST_MEMORY_MARGIN = 0.07
MOST_MEMORY_MARGIN = 0.15
LEAST_SPARE_MEMORY = 16  # MiB. A share of a small task's peak is less than one buffer.
# Nomad takes 1 MHz and 10 MiB, with which few tasks could start.
LEAST_CPU = 25
LEAST_MEMORY = 32

FALL = 0.8  # Use has fallen for good when it stays below this share of what it was,
DAYS_OF_A_FALL = 3  # for this many whole days, which is longer than a weekend.
_FULL_DAY = DAY - 5 * 60  # A day's last sample is taken a step before its end.
_WEEK = 7


class _RuleResult(NamedTuple):
    used: int
    size: int
    days: int


_Rule = Callable[[Sequence[Day], int], _RuleResult]


class ResourceDemand(Struct, frozen=True, kw_only=True):
    used: int  # CPU's 95th percentile, or memory's peak
    size: int  # that, with its margin
    watched: int  # seconds, up to a day
    days: int  # that the figures rest on
    ready_at: float | None = None  # when every hour of the day will have been seen; None once it has
    is_lower_bound: bool = False  # True use may be higher, so not even a provisional figure is given.
    has_fallen: bool = False  # Earlier days of higher use are left out.


class Demand(Struct, frozen=True):
    """What a task needs, whatever it reserves. It is small, and holds no list of samples."""

    cpu: ResourceDemand | None = None  # None without a sample
    memory: ResourceDemand | None = None
    kill: Kill | None = None


def demand_of(model: UsageModel, now: float) -> Demand:
    """`now` only dates `ready_at`. Time that passes without samples changes no figure."""
    cpu = _resource_demand(model.cpu, now, _cpu_figures)
    memory = _resource_demand(model.memory, now, _memory_figures)
    return Demand(cpu, memory, model.remembered_kill)


def rounded_up(size: float) -> int:
    return 5 * ceil(round(size, 6) / 5)


def _resource_demand(track: Track, now: float, rule: _Rule) -> ResourceDemand | None:
    if track.is_empty:
        return None
    days = track.days_so_far()
    listed = days.listed()
    whole = listed[:-1] if days.missing_hours else listed
    latest_high = listed[-1].high
    current = _since_last_fall(whole, latest_high)
    result = rule(current, latest_high)
    ready_at = _ready_at(track, days, now)
    is_partial = track.hour_is_partial or not days.known_hours
    return ResourceDemand(
        used=result.used,
        size=result.size,
        watched=min(track.seconds, DAY),
        days=result.days,
        ready_at=ready_at,
        is_lower_bound=is_partial and ready_at is not None,
        has_fallen=result.days == len(current) < len(whole),
    )


def _cpu_figures(whole: Sequence[Day], latest_high: int) -> _RuleResult:
    """`latest_high` is of the last day, which may not be whole."""
    highs = [day.high for day in whole[-_WEEK:]]
    busy = fmean(high for high in highs if high >= BUSY * max(highs))
    used = max(ceil(busy), highs[-1], latest_high)
    size = rounded_up(used * (1 + CPU_MARGIN))
    return _RuleResult(used, max(size, LEAST_CPU), len(highs))


def _memory_figures(whole: Sequence[Day], latest_high: int) -> _RuleResult:
    peak = max(latest_high, *(day.high for day in whole))
    least = max(peak * (1 + LEAST_MEMORY_MARGIN), peak + LEAST_SPARE_MEMORY)
    most = peak * (1 + MOST_MEMORY_MARGIN)
    # A task whose daily peak stands far out from its hours may well pass it by as much again.
    daily_peak = fmean(day.high for day in whole)
    restlessness = fmean(day.high - day.usual for day in whole)
    restless = daily_peak * (1 + LEAST_MEMORY_MARGIN) + restlessness
    size = rounded_up(max(least, min(restless, most)))
    return _RuleResult(peak, max(size, LEAST_MEMORY), len(whole))


def _since_last_fall(whole: Sequence[Day], latest_high: int) -> Sequence[Day]:
    """Leaves out the days before use fell for good, as it does with a release."""
    start = 0
    for step in range(1, len(whole) - DAYS_OF_A_FALL + 1):
        if _has_fallen(whole[start:step], whole[step:], latest_high):
            start = step
    return whole[start:]


def _has_fallen(before: Sequence[Day], after: Sequence[Day], latest_high: int) -> bool:
    """Whether the days after a step are all clearly lower than most days of the week before it."""
    clearly_higher = max(latest_high, *(day.high for day in after)) / FALL
    week = before[-_WEEK:]
    if median_low(day.high for day in week) <= clearly_higher:
        return False

    # Peaks that come on some days are absent for a few by chance. Unless there was one on every day of the
    # week, the other hours must have fallen too.
    peaked_daily = sum(day.high > clearly_higher for day in week) == _WEEK
    usual_before = median_low(day.usual for day in week)
    usual_after = median_low(day.usual for day in after)
    if not peaked_daily and usual_after >= FALL * usual_before:
        return False

    # A day says nothing if it was as quiet the week before.
    high_by_weekday = {day.number % _WEEK: day.high for day in before}
    quiet_weekdays = {weekday for weekday, high in high_by_weekday.items() if high <= clearly_higher}
    telling_weekdays = {day.number % _WEEK for day in after} - quiet_weekdays
    return len(telling_weekdays) >= DAYS_OF_A_FALL


def _ready_at(track: Track, days: Days, now: float) -> float | None:
    """When a day's worth will have been watched, with every hour of the day, if the task runs from now on."""
    if days.known_hours == ALL_HOURS and track.seconds >= _FULL_DAY:
        return None
    hour = int(now // HOUR)
    unseen = [coming for coming in range(hour, hour + 24) if not days.known_hours >> (coming % 24) & 1]
    last_unseen = max(unseen, default=hour) * HOUR
    watched_enough = now + max(DAY - track.seconds, 0)
    return float(60 * ceil(max(last_unseen, watched_enough) / 60))
