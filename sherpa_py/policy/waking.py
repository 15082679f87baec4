"""Finds a min of 0 that a policy can never use, whichever syntax it came in."""

from collections.abc import Iterator

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.pool.decide.fit import RESERVED
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.model.pitfalls import CANNOT_WAKE, Pitfall
from sherpa_py.model.policy import Parsed
from sherpa_py.scaling.spec import CountSpec


def cannot_wake(parsed: Parsed) -> Iterator[Pitfall]:
    """Another group's overflow wakes a group too. Only the caller can know of that, and then doesn't ask."""
    spec = parsed.spec_as(CountSpec)
    if not spec or not _seems_to_scale_to_zero(spec):
        return
    min_key = spec.key_for("min_count")
    if isinstance(spec, GroupSpec) and not spec.can_wake and not spec.regions:
        yield Pitfall(
            CANNOT_WAKE,
            f"{min_key} is 0, but nothing could wake the group from 0, where it has no CPU or memory to read",
            f"set {min_key} to 1, or add a query that scales out, a gateway host or a schedule with a min",
        )
    if isinstance(spec, PoolSpec) and all(rule.signal in RESERVED.values() for rule in spec.rules):
        yield Pitfall(
            CANNOT_WAKE,
            f"{min_key} is 0, but nothing could wake the pool from 0, where it has no percentage to read",
            f'set {min_key} to 1, or use the strategy "fit"',
        )


def _seems_to_scale_to_zero(spec: CountSpec) -> bool:
    """With no rule, the min is there for requests. A schedule that parks the target needs it too."""
    if not spec.enabled or spec.min_count or not spec.max_count:
        return False
    is_parked_at_times = any(schedule.max_count == 0 for schedule in spec.schedules)
    return bool(spec.rules) and not is_parked_at_times
