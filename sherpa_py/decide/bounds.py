"""A group's floor and ceiling. Schedules, fallback, overflow, count restore and pins only move these."""

from collections.abc import Iterable, Iterator

from sherpa_py.decide.model import Bounds, Kept, Override, Snapshot
from sherpa_py.policy.model import Policy
from sherpa_py.support.text import quoted

Limit = tuple[int, str]  # a count, and what sets it


def bounds_of(
    policy: Policy,
    now: float,
    pin: Override | None = None,
    native: tuple[int, int] | None = None,
    raised: Iterable[Limit] = (),
    job_ceiling: int | None = None,
) -> Bounds:
    """`now` is the time of day."""
    forced = False
    floor: Limit = (policy.min_count, "the policy's min")
    ceiling: Limit = (policy.max_count, "the policy's max")
    if active := [(s, f"the schedule {quoted(s.name)}") for s in policy.schedules if s.ends(now)]:
        floor = max(((s.min_count, by) for s, by in active if s.min_count is not None), default=floor)
        ceiling = max(((s.max_count, by) for s, by in active if s.max_count is not None), default=ceiling)
        forced = any(s.max_count == ceiling[0] and (s.force or not s.max_count) for s, _ in active)
        ceiling = floor if floor[0] > ceiling[0] else ceiling

    for count, by in raised:
        if min(count, ceiling[0]) > floor[0]:
            floor = (min(count, ceiling[0]), by)

    if pin and pin.min is not None:
        floor = (pin.min, "a pin")
        ceiling = floor if floor[0] > ceiling[0] else ceiling
    if pin and pin.max is not None:
        ceiling, forced = (pin.max, "a pin"), True
        floor = ceiling if ceiling[0] < floor[0] else floor

    if native:
        floor, ceiling = _narrowed(floor, native), _narrowed(ceiling, native)
    if job_ceiling is not None and job_ceiling < ceiling[0]:
        ceiling, forced = (job_ceiling, "Nomad's job_max_count"), False
        floor = ceiling if ceiling[0] < floor[0] else floor
    return Bounds(floor[0], ceiling[0], floor[1], ceiling[1], forced)


def _narrowed(limit: Limit, native: tuple[int, int]) -> Limit:
    count = min(max(limit[0], native[0]), native[1])
    return limit if count == limit[0] else (count, "the job's scaling block")


def raised_floors(policy: Policy, snapshot: Snapshot, kept: Kept, blind: str | None) -> Iterator[Limit]:
    """`blind` says which signals have been unknown for `fallback_after`: `all`, `some` (at 0) or none."""
    restore_to, overflow_base = kept.lowered_from, kept.overflow_base
    if (snapshot.count or kept.parked) and not policy.can_wake and snapshot.overflow is None:
        yield 1, "the lack of anything that could wake the group from 0"
    if blind and not snapshot.count:
        yield 1, "a waking signal that stays unknown"
    if kept.blind_at_zero:
        yield 1, "a waking query that has no result while the group is at 0"
    if blind == "all" and policy.fallback_count:
        yield policy.fallback_count, "the fallback count"
    if policy.restore_count and restore_to:
        yield restore_to, "the count from before the redeploy"
    if overflow_base is not None and (extra := sum(snapshot.overflow or ())):
        yield overflow_base + extra, "overflow from a group with unplaced allocations"
