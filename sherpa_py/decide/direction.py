"""From the checks' separate wishes to one: out, in or neither."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct

from sherpa_py.decide.census import Unknown, Usage
from sherpa_py.decide.model import CPU, MEMORY, Bounds, Capacity, Check, Memory, Role, Snapshot
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.targets import smallest_step_in
from sherpa_py.policy.model import Policy


class Wish(Struct, frozen=True):
    reason: Reason
    wanted: int
    until: float | None = None


def memory_is_stuck(memory: Memory) -> bool:
    return len(memory.memory_steps) >= 2


def asks_for_more(check: Check, count: int) -> bool:
    return check.wants is not None and check.wants > count


def upward(
    policy: Policy,
    snapshot: Snapshot,
    capacity: Capacity,
    checks: Sequence[Check],
    bounds: Bounds,
    memory: Memory,
) -> Wish | None:
    """The scale-out that the checks ask for, or what prevents it. None when none asks."""
    count = snapshot.count
    asking = [check for check in checks if asks_for_more(check, count)]
    made_up = memory.kept.made_up
    if not asking:
        return None if made_up else _make_up(policy, snapshot, capacity, checks, bounds, memory)
    if memory_is_stuck(memory):
        asking = [check for check in asking if check.external or check.name != MEMORY]
        if not asking:
            return Wish(Reason.MEMORY_NOT_FALLING, count)
    wanted = max(check.wants or 0 for check in asking)
    if snapshot.shortage:
        return Wish(Reason.UNPLACED, wanted)
    if count >= bounds.ceiling:
        return Wish(Reason.AT_MAX if count == bounds.ceiling else Reason.ABOVE_MAX, wanted)
    # Failures were made up for once already: see whether those allocations work before ordering more.
    if made_up and capacity.failing > made_up.failing:
        return Wish(Reason.FAILING, wanted)
    if made_up and capacity.coming:
        return Wish(Reason.STARTING, wanted)
    return Wish(Reason.SCALE_OUT, min(wanted, bounds.ceiling, count + (policy.max_scale_out_step or wanted)))


def _make_up(
    policy: Policy,
    snapshot: Snapshot,
    capacity: Capacity,
    checks: Sequence[Check],
    bounds: Bounds,
    memory: Memory,
) -> Wish | None:
    """Load that crashes every allocation leaves no reading to show it. It is assumed unless known low."""
    count = snapshot.count
    all_failing = capacity.failing and not (snapshot.census.serving or capacity.coming or snapshot.shortage)
    low = memory.lowest.latest < count
    if not all_failing or low or count >= bounds.ceiling or all(check.role is Role.IN for check in checks):
        return None
    step = min(capacity.failing, policy.max_scale_out_step or count)
    return Wish(Reason.SCALE_OUT, min(count + step, bounds.ceiling))


def lowest_count(policy: Policy, count: int, checks: Sequence[Check], bounds: Bounds) -> float:
    """The lowest count that these readings allow; infinity when they allow no scale-in."""
    need = 0
    votes: list[int | None] = []
    for check in checks:
        if isinstance(check.value, Unknown) or (check.role is Role.OUT and check.crossed):
            return inf
        need = max(need, check.need)
        if check.role is not Role.OUT:
            votes.append(check.wants if check.wants is not None and check.wants < count else None)
    low = [vote for vote in votes if vote is not None]
    options = [bounds.ceiling] if count > bounds.ceiling else []
    if low and policy.scale_in_when == "any":
        options.append(min(low))
    elif low and len(low) == len(votes):
        options.append(max(low))
    lowest = max(min(options, default=count), need)
    return lowest if lowest < count else inf


def downward(
    policy: Policy, snapshot: Snapshot, capacity: Capacity, bounds: Bounds, memory: Memory
) -> Wish | None:
    """The scale-in that recent readings allow, or what delays it. None when the latest allow none."""
    count, window = snapshot.count, memory.lowest
    # The dead band holds for the highest recent need too, or a falling load would be followed in ones.
    still = count + 1 - smallest_step_in(policy, count) if count <= bounds.ceiling else count
    if window.latest >= still:
        return None
    if count <= bounds.floor:
        return Wish(Reason.AT_MIN, count)
    least = max(bounds.floor, count - (policy.max_scale_in_step or count))
    if capacity.coming:
        return Wish(Reason.STARTING, max(int(window.latest), least))
    if window.highest >= still:
        until = window.last_at(still) + policy.scale_in_delay
        return Wish(Reason.SCALE_IN_DELAY, max(int(window.latest), least), until)
    wanted = max(int(window.highest), least)
    return Wish(Reason.ABOVE_CEILING if count > bounds.ceiling else Reason.SCALE_IN, wanted)


def why_still(snapshot: Snapshot, capacity: Capacity, checks: Sequence[Check], bounds: Bounds) -> Reason:
    """Why nothing is asked for."""
    census = snapshot.census
    if snapshot.count > bounds.ceiling:
        return Reason.ABOVE_MAX
    unknown = [check for check in checks if isinstance(check.value, Unknown)]
    if any(check.external or census.serving for check in unknown):
        return Reason.NO_DATA
    if capacity.failing:
        return Reason.FAILING
    if capacity.coming:
        return Reason.STARTING
    if unknown:
        return Reason.NO_DATA
    low = [check for check in checks if check.role is Role.IN and check.crossed]
    if not low or any(check.role is Role.OUT and check.crossed for check in checks):
        return Reason.STEADY
    if snapshot.count <= bounds.floor:
        return Reason.AT_MIN
    usages = {CPU: census.cpu, MEMORY: census.memory}
    for check in low:
        usage = None if check.external else usages[check.name]
        if isinstance(usage, Usage) and usage.worst >= check.limit:
            return Reason.NO_DATA
    blocked = any(check.need >= snapshot.count for check in checks) or any(c.wants is None for c in low)
    return Reason.WOULD_OVERLOAD if blocked else Reason.STEADY
