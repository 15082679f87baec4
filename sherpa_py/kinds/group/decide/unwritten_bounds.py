"""The bounds of a group that a `defaults` block covers, where nobody wrote a min or a max.

One block is for groups of every size, whose owners may not know of it. So the default min stops a scale-in
and raises no smaller group, and the default max stops a scale-out and cuts no larger one.
"""

from msgspec.structs import replace

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.stored import StoredGroup
from sherpa_py.model.limits import Limit, Rank


def highest_count(spec: GroupSpec, count: int, stored: StoredGroup) -> int:
    """It is remembered, or a large group could never grow back after a quiet night."""
    if spec.min_is_unwritten or spec.max_is_unwritten:
        return max(count, stored.highest_count)
    return 0


def fitted(limits: list[Limit], spec: GroupSpec, count: int, stored: StoredGroup) -> list[Limit]:
    """Returns the limits with the policy's unwritten ones moved, so that the group is within them."""
    if not spec.min_is_unwritten and not spec.max_is_unwritten:
        return limits
    return [_fitted(limit, spec, count, stored) if limit.rank is Rank.POLICY else limit for limit in limits]


def is_left_at_zero(spec: GroupSpec, count: int, stored: StoredGroup) -> bool:
    """Whether its owner has the group at 0, so that only load may wake it."""
    if count or not spec.min_is_unwritten:
        return False
    was_stopped_by_us = stored.highest_count > 0 and (spec.may_stop or stored.parked)
    return not was_stopped_by_us


def _fitted(limit: Limit, spec: GroupSpec, count: int, stored: StoredGroup) -> Limit:
    if limit.floor is not None and spec.min_is_unwritten:
        floor = 0 if is_left_at_zero(spec, count, stored) else max(count, 1)
        if floor < limit.floor:
            return replace(limit, floor=floor, cause="its own count, since no min is written")
    if limit.ceiling is not None and spec.max_is_unwritten:
        highest = highest_count(spec, count, stored)
        if highest > limit.ceiling:
            return replace(limit, ceiling=highest, cause="its highest count so far, since no max is written")
    return limit
