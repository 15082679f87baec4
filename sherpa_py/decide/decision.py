"""The one decision function, shared by the daemon and the simulator."""

from collections.abc import Sequence

from msgspec.structs import replace

from sherpa_py.decide.bounds import bounds_of, raised_floors
from sherpa_py.decide.census import Usage
from sherpa_py.decide.direction import Wish, asks_for_more, downward, lowest_count, upward, why_still
from sherpa_py.decide.graceful import descend, drainable, is_graceful, would_stop
from sherpa_py.decide.model import MEMORY, Bounds, Capacity, Check, Decision, MadeUp, Memory, Snapshot
from sherpa_py.decide.observe import blind_at_zero, blindness, observe, since
from sherpa_py.decide.reasons import ACTIONS, Reason
from sherpa_py.decide.targets import target_checks
from sherpa_py.decide.thresholds import threshold_checks
from sherpa_py.policy.model import Policy

_UNFORESEEABLE = (
    "Nomad could stop any other in a failed one's place, so the scale-in waits until that is replaced"
)


def decide(policy: Policy, snapshot: Snapshot, memory: Memory, now: float) -> tuple[Decision, Memory]:
    """What an enabled policy makes of a group now, and the memory to pass in next time."""
    count, lowered_before = snapshot.count, memory.kept.lowered_from
    capacity, memory = observe(policy, snapshot, memory, now)
    targets, demand = target_checks(policy, snapshot, capacity, memory.demand, now)
    checks = (*threshold_checks(policy, snapshot, capacity), *targets)

    blind = blindness(count, checks)
    unknown_since = since(memory.unknown_since, blind, now)
    if unknown_since is None or now - unknown_since < policy.fallback_after:
        blind = None
    kept = memory.kept
    if not count or kept.blind_at_zero:
        kept = replace(kept, blind_at_zero=blind_at_zero(policy, snapshot, kept.blind_at_zero, bool(blind)))
    raised = raised_floors(policy, snapshot, kept, blind)
    time_of_day = now + snapshot.clock_jump
    bounds = bounds_of(
        policy, time_of_day, snapshot.pin, snapshot.native_bounds, raised, snapshot.job_ceiling
    )
    if not bounds.ceiling and not count:
        kept = replace(kept, parked=True)

    lowest = memory.lowest.add(lowest_count(policy, count, checks, bounds), now, policy.scale_in_delay)
    memory = replace(memory, kept=kept, lowest=lowest, demand=demand, unknown_since=unknown_since)

    wish = _gated(
        policy, snapshot, _wish(policy, snapshot, capacity, checks, bounds, memory, now), bounds, now
    )
    to = wish.wanted if wish.reason in ACTIONS else count
    decision = Decision(to, wish.reason, count, wish.wanted, bounds, checks, wish.until)
    if memory.kept.waiting or (to < count and is_graceful(policy)):
        decision, memory = _gracefully(policy, snapshot, decision, memory, now)
    # The ceiling ends a restore, though not before the lowered count has been reported once.
    if policy.restore_count and lowered_before and count >= bounds.ceiling and not snapshot.deploying:
        memory = replace(memory, kept=replace(memory.kept, lowered_from=None, lowered_at=0))
    return decision, _after(snapshot, capacity, decision, memory)


def _wish(
    policy: Policy,
    snapshot: Snapshot,
    capacity: Capacity,
    checks: Sequence[Check],
    bounds: Bounds,
    memory: Memory,
    now: float,
) -> Wish:
    count = snapshot.count
    if count < bounds.floor:
        return Wish(Reason.BELOW_FLOOR, bounds.floor)
    if count > bounds.ceiling and bounds.forced:
        return Wish(Reason.ABOVE_CEILING, bounds.ceiling)
    wish = upward(policy, snapshot, capacity, checks, bounds, memory) or downward(
        policy, snapshot, capacity, bounds, memory
    )
    if (snapshot.shortage or capacity.stranded) and not (wish and wish.reason in ACTIONS):
        if memory.retry_at is not None and now >= memory.retry_at and count <= bounds.ceiling:
            return Wish(Reason.RETRY_PLACEMENT, count)
        return Wish(Reason.UNPLACED if snapshot.shortage else Reason.FAILING, count, memory.retry_at)
    return wish or Wish(why_still(snapshot, capacity, checks, bounds), count)


def _gated(policy: Policy, snapshot: Snapshot, wish: Wish, bounds: Bounds, now: float) -> Wish:
    """The wish, unless something outside the load stands in its way."""
    if snapshot.pause:
        return Wish(Reason.PAUSED, wish.wanted, snapshot.pause.until)
    if snapshot.failed_release:
        return Wish(Reason.FAILED_RELEASE, wish.wanted)
    if wish.reason not in ACTIONS:
        return wish
    urgent = wish.reason is Reason.BELOW_FLOOR or (wish.reason is Reason.ABOVE_CEILING and bounds.forced)
    until = cooldown_ends(policy, snapshot, wish.wanted >= snapshot.count, now)
    if until and not urgent:
        return Wish(Reason.COOLDOWN, wish.wanted, until)
    if snapshot.deploying:
        return Wish(Reason.UNPLACED if snapshot.shortage else Reason.DEPLOYING, wish.wanted)
    return wish


def cooldown_ends(policy: Policy, snapshot: Snapshot, scale_out: bool, now: float) -> float | None:
    cooldown = policy.cooldown_before(scale_out)
    last = snapshot.last_scaled
    return last + cooldown if cooldown and now < last + cooldown else None


def _gracefully(
    policy: Policy, snapshot: Snapshot, decision: Decision, memory: Memory, now: float
) -> tuple[Decision, Memory]:
    waiting = memory.kept.waiting
    if not is_graceful(policy):
        waiting = {}
    elif decision.count < snapshot.count:
        wanted = decision.count
        if policy.drain_port:
            wanted = drainable(snapshot.census.allocations, snapshot.count, wanted)
        descent = descend(policy, snapshot, wanted, waiting, now)
        waiting = descent.waiting
        decision = replace(decision, count=descent.count, timed_out=descent.timed_out)
        if wanted == snapshot.count:
            decision = replace(decision, reason=Reason.FAILING, detail=_UNFORESEEABLE)
        elif descent.count == snapshot.count and descent.waiting_for:
            until = waiting[descent.waiting_for.id] + policy.drain_timeout
            decision = replace(decision, reason=Reason.DRAINING, waiting_for=descent.waiting_for, until=until)
    else:
        # Only an approved scale-in starts a drain, but it lasts through waits while the load stays low.
        # A hold with no end in sight calls it off, except for allocations that Nomad is about to stop.
        off = decision.reason in (Reason.PAUSED, Reason.FAILED_RELEASE)
        heading_for = snapshot.count if off else min(decision.wanted, snapshot.count)
        going = would_stop(snapshot.census.allocations, heading_for)
        waiting = {a.id: waiting[a.id] for a in going if a.id in waiting}
    return decision, replace(memory, kept=replace(memory.kept, waiting=waiting))


def _after(snapshot: Snapshot, capacity: Capacity, decision: Decision, memory: Memory) -> Memory:
    """Note what this step is for. `observe` forgets a note whose step did not happen."""
    count, census = snapshot.count, snapshot.census
    if decision.reason is not Reason.SCALE_OUT:
        return memory
    for_memory = any(c.name == MEMORY and not c.external and asks_for_more(c, count) for c in decision.checks)
    steps: tuple[tuple[int, float], ...] = ()
    if for_memory and isinstance(census.memory, Usage):
        steps = (*memory.memory_steps[-2:], (count, census.memory.percent))
    made_up = MadeUp(count, capacity.failing, census.serving) if capacity.failing else None
    return replace(memory, memory_steps=steps, kept=replace(memory.kept, made_up=made_up))
