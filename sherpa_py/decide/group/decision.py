"""The decision for a task group, shared by the daemon and the simulator.

It is a pure function, and goes in one direction: take stock of what is on the way or failing, let each rule
vote, work out the bounds, propose a count, and then let pauses, cooldowns, deployments and drains hold it.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from sherpa_py.decide.group.direction import downward, upward, why_still
from sherpa_py.decide.group.graceful import descend, drainable, would_stop
from sherpa_py.decide.group.heap import discounted
from sherpa_py.decide.group.observation import GroupObservation
from sherpa_py.decide.group.peers import described
from sherpa_py.decide.group.progress import blind_at_zero, since, take_stock
from sherpa_py.decide.group.regions import own_parts, region_floor, take_note
from sherpa_py.decide.limits import Bounds, Limit, Rank, bounds_of
from sherpa_py.decide.model import (
    Constraints,
    ControllerState,
    Decision,
    MadeUp,
    MemoryStep,
    Proposal,
    StoredState,
)
from sherpa_py.decide.readings import Answer, Unknown
from sherpa_py.decide.reasons import ACTIONS, Reason
from sherpa_py.decide.regions import Counts
from sherpa_py.decide.spec import Signal, Situation, Spec, Vote
from sherpa_py.decide.votes import asks_for_more, blindness, cast_votes, lowest_count
from sherpa_py.decide.wording import lasting
from sherpa_py.support.text import moment, plural

_UNFORESEEABLE = (
    "Nomad could stop any other in a failed one's place, so the scale-in waits until that is replaced"
)


def decide(
    spec: Spec,
    seen: GroupObservation,
    readings: Mapping[Signal, Answer],
    constraints: Constraints,
    state: ControllerState,
    now: float,
) -> tuple[Decision, ControllerState]:
    """What an enabled policy makes of a group now, and the state to pass in next time."""
    count, lowered_before = seen.count, state.stored.lowered_from
    at, state = take_stock(spec, seen, constraints, state, now)
    if seen.federation or state.stored.regions:
        readings, state = _among_regions(spec, seen, readings, state, now)
    votes, rules = cast_votes(spec, {**readings, **seen.census.readings, **seen.figures}, at, state.rules)
    if heap := state.stored.fixed_heap:
        votes = tuple(discounted(vote, heap, count) for vote in votes)

    blind = blindness(count, votes)
    unknown_since = since(state.unknown_since, blind, now)
    if unknown_since is None or now - unknown_since < spec.fallback_after:
        blind = None
    stored = state.stored
    if not count or stored.blind_at_zero:
        stored = replace(stored, blind_at_zero=blind_at_zero(spec, count, readings, stored, bool(blind)))
    bounds = bounds_of(*constraints.limits, *_needs(spec, seen, stored, blind))
    if not bounds.ceiling and not count:
        stored = replace(stored, parked=True)
    lowest = state.lowest.add(lowest_count(spec, count, votes, bounds), now, spec.scale_in_delay)
    state = replace(state, stored=stored, lowest=lowest, rules=rules, unknown_since=unknown_since)

    proposal = _held(spec, seen, constraints, _propose(spec, seen, at, votes, bounds, state), bounds, now)
    to = proposal.wanted if proposal.reason in ACTIONS else count
    detail = _detail(proposal.reason, seen, constraints, votes)
    decision = Decision(
        to, proposal.reason, count, proposal.wanted, bounds, votes, proposal.until, detail=detail
    )
    if stored.waiting or (to < count and spec.graceful):
        decision, waiting = _gracefully(spec, seen, decision, stored.waiting, now)
        state = replace(state, stored=replace(state.stored, waiting=waiting))
    # The ceiling ends a restore, though not before the lowered count has been reported once.
    if spec.restores and lowered_before and count >= bounds.ceiling and not seen.deploying:
        state = replace(state, stored=replace(state.stored, lowered_from=None, lowered_at=0))
    return decision, _noted(seen, at, votes, state) if decision.reason is Reason.SCALE_OUT else state


def _among_regions(
    spec: Spec, seen: GroupObservation, readings: Mapping[Signal, Answer], state: ControllerState, now: float
) -> tuple[Mapping[Signal, Answer], ControllerState]:
    """This region's part of the readings, and the state with what is known of its peers."""
    if not (spec.regions and seen.federation):
        return readings, replace(state, stored=replace(state.stored, regions=None), peers=())
    placed = seen.count - (seen.shortage.unplaced if seen.shortage else 0)
    own = Counts(seen.count, placed, running=placed)
    ledger = take_note(spec.regions, seen.federation, own, state.stored.regions, now)
    peers = described(spec, spec.regions, seen.federation, ledger)
    state = replace(state, stored=replace(state.stored, regions=ledger), peers=peers)
    return own_parts(readings, spec.regions, seen.federation, ledger), state


def _needs(spec: Spec, seen: GroupObservation, stored: StoredState, blind: str | None) -> Iterator[Limit]:
    """`blind` says which signals have been unknown for long: `all`, `some` (at 0) or none."""
    if (seen.count or stored.parked) and not spec.can_wake and seen.overflow is None:
        yield Limit(Rank.NEED, "the lack of anything that could wake the group from 0", 1)
    if blind and not seen.count:
        yield Limit(Rank.NEED, "a waking signal that stays unknown", 1)
    if stored.blind_at_zero:
        yield Limit(Rank.NEED, "a waking query that has no result while the group is at 0", 1)
    if blind == "all" and spec.fallback_count:
        yield Limit(Rank.NEED, "the fallback count", spec.fallback_count)
    if spec.restores and stored.lowered_from:
        yield Limit(Rank.NEED, "the count from before the redeploy", stored.lowered_from)
    if stored.overflow_base is not None and (extra := sum(seen.overflow or ())):
        yield Limit(
            Rank.NEED, "overflow from a group with unplaced allocations", stored.overflow_base + extra
        )
    if spec.regions and seen.federation and stored.regions:
        yield from region_floor(spec.regions, seen.federation.home, stored.regions)


def _propose(
    spec: Spec,
    seen: GroupObservation,
    at: Situation,
    votes: Sequence[Vote],
    bounds: Bounds,
    state: ControllerState,
) -> Proposal:
    count = seen.count
    if count < bounds.floor:
        # The call locks the job for a start-up time, so a predicted floor must not hold back a larger need.
        out = spec.forecast and not spec.cooldown_out and upward(spec, seen, at, votes, bounds, state)
        if out and out.reason is Reason.SCALE_OUT and out.wanted > bounds.floor:
            return out
        return Proposal(Reason.BELOW_FLOOR, bounds.floor)
    if count > bounds.ceiling and bounds.forced:
        return Proposal(Reason.ABOVE_CEILING, bounds.ceiling)
    proposal = upward(spec, seen, at, votes, bounds, state) or downward(spec, at, bounds, state.lowest)
    if (seen.shortage or state.retry_at is not None) and not (proposal and proposal.reason in ACTIONS):
        if state.retry_at is not None and at.now >= state.retry_at and count <= bounds.ceiling:
            return Proposal(Reason.RETRY_PLACEMENT, count)
        return Proposal(Reason.UNPLACED if seen.shortage else Reason.FAILING, count, state.retry_at)
    return proposal or Proposal(why_still(seen, at, votes, bounds), count)


def _held(
    spec: Spec,
    seen: GroupObservation,
    constraints: Constraints,
    proposal: Proposal,
    bounds: Bounds,
    now: float,
) -> Proposal:
    """The proposal, unless something outside the load stands in its way."""
    reason, wanted = proposal.reason, proposal.wanted
    if constraints.pause:
        return Proposal(Reason.PAUSED, wanted, constraints.pause.until)
    if seen.failed_release:
        return Proposal(Reason.FAILED_RELEASE, wanted)
    if reason not in ACTIONS:
        return proposal
    urgent = reason is Reason.BELOW_FLOOR or (reason is Reason.ABOVE_CEILING and bounds.forced)
    if not urgent and (until := constraints.cooldown_ends(spec, wanted >= seen.count, now)):
        return Proposal(Reason.COOLDOWN, wanted, until)
    if seen.deploying and not (seen.supersedable and reason is Reason.SCALE_OUT):
        return Proposal(Reason.UNPLACED if seen.shortage else Reason.DEPLOYING, wanted)
    return proposal


def _detail(reason: Reason, seen: GroupObservation, constraints: Constraints, votes: Sequence[Vote]) -> str:
    if constraints.pause:
        return lasting(constraints.pause)
    if seen.shortage and reason in (Reason.UNPLACED, Reason.RETRY_PLACEMENT):
        return f"{plural(seen.shortage.unplaced, 'allocation')} can't be placed ({seen.shortage.why})"
    if reason is Reason.RETRY_PLACEMENT:
        return "Nomad replaces its failed allocations only in a new job version"
    if reason is Reason.NO_DATA and not any(isinstance(vote.value, Unknown) for vote in votes):
        silent = seen.several("silent") or "one is"
        return f"a scale-in must assume that a silent allocation is full, and {silent}"
    return ""


def _gracefully(
    spec: Spec, seen: GroupObservation, decision: Decision, waiting: dict[str, float], now: float
) -> tuple[Decision, dict[str, float]]:
    """Also returns the allocations that a scale-in now waits for."""
    allocations = seen.census.allocations
    if not spec.graceful:
        return decision, {}
    if decision.count >= seen.count:
        # Only an approved scale-in starts a drain, but it lasts through waits while the load stays low.
        # A hold with no end in sight calls it off, except for allocations that Nomad is about to stop.
        off = decision.reason in (Reason.PAUSED, Reason.FAILED_RELEASE)
        going = would_stop(allocations, seen.count if off else min(decision.wanted, seen.count))
        return decision, {a.id: waiting[a.id] for a in going if a.id in waiting}
    wanted = drainable(allocations, seen.count, decision.count) if spec.drain_at else decision.count
    descent = descend(spec, seen, wanted, waiting, now)
    decision = replace(decision, count=descent.count, timed_out=descent.timed_out)
    if wanted == seen.count:
        decision = replace(decision, reason=Reason.FAILING, detail=_UNFORESEEABLE)
    elif descent.count == seen.count and (busy := descent.waiting_for):
        began = descent.waiting[busy.id]
        detail = f"allocation {busy.id[:8]} (index {busy.index}) has been busy since {moment(began)}"
        decision = replace(decision, reason=Reason.DRAINING, detail=detail, until=began + spec.drain_timeout)
    return decision, descent.waiting


def _noted(
    seen: GroupObservation, at: Situation, votes: Sequence[Vote], state: ControllerState
) -> ControllerState:
    """Note what a scale-out is for. `take_stock` forgets a note whose step did not happen."""
    steps: tuple[MemoryStep, ...] = ()
    for vote in votes:
        if (
            not vote.rule.signal.follows_load
            and asks_for_more(vote, at.count)
            and not isinstance(vote.value, Unknown)
        ):
            steps = (*state.memory_steps[-2:], MemoryStep(at.count, vote.value))
    made_up = MadeUp(at.count, at.failing, seen.census.serving) if at.failing else None
    return replace(state, memory_steps=steps, stored=replace(state.stored, made_up=made_up))
