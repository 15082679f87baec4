"""Finds the groups with no policy that scaling would pay for, and a policy for each to start from.

The policy never runs more allocations than the group has, nor fewer than two. Its target is no higher than
the share of its reservation that the group uses at its peak, so at the peak it runs what it runs today.
"""

from collections.abc import Sequence
from math import ceil

from sherpa_py.kinds.size.decide.documents import Swing
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.sizes import Size

_LEAST_COUNT = 2
_LEAST_HOURS = 22  # of the last day, with samples of every task
_QUIET_HOURS = 6
_QUIET_SHARE = 0.5  # of the peak
_LEAST_SWING = 100  # MHz for each allocation
_HIGHEST_TARGET = 70
_OVERSIZED = 50  # percent of the reservation, at the peak


def swing_of(key: TargetKey, count: int, tasks: Sequence[tuple[UsageModel, Size]]) -> Swing | None:
    """`tasks` are those that run for as long as the group's allocations do."""
    hourly = _hourly_cpu([model for model, _ in tasks])
    reservations = [size.cpu for _, size in tasks]
    if len(hourly) < _LEAST_HOURS or not all(reservations):
        return None
    quiet = hourly[_QUIET_HOURS - 1]
    peak = hourly[-2]  # One hour may be a boot.
    if quiet > _QUIET_SHARE * peak or peak - quiet < _LEAST_SWING:
        return None

    reserved = sum(reservations)
    peak_percent = 100 * peak / reserved
    quiet_percent = 100 * quiet / reserved
    target = min(max(int(peak_percent), 1), _HIGHEST_TARGET)
    least = max(ceil(count * quiet_percent / target), _LEAST_COUNT)
    if least >= count:
        return None

    why = (
        f"Each of its {count} allocations uses {peak} MHz at the day's peak, and at most {quiet} MHz for "
        f"{_QUIET_HOURS} hours, when {least} of them would do."
    )
    if peak_percent < _OVERSIZED:
        why += " Lower its CPU first and look again, since a CPU target keeps the reservation as it is."
    meta = {
        "sherpa_enabled": "true",
        "sherpa_min_count": str(least),
        "sherpa_max_count": str(count),
        "sherpa_target_cpu_percentage": str(target),
    }
    return Swing(key.namespace, key.job, key.group, why, meta)


def _hourly_cpu(models: Sequence[UsageModel]) -> list[int]:
    """Returns one allocation's CPU in each hour in which all its tasks were seen, lowest first."""
    if not models or any(model.cpu.hour_is_partial for model in models):
        return []
    by_task = [model.cpu.by_hour() for model in models]
    hours = set.intersection(*(set(figures) for figures in by_task))
    return sorted(sum(figures[hour] for figures in by_task) for hour in hours)
