"""The decision for a task group, shared by the daemon and the simulator.

It is a pure function, and goes in one direction: take stock of what is on the way or failing, let each rule
vote, work out the bounds, propose a count, and then let pauses, cooldowns, deployments and drains hold it.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from sherpa_py.decide.group.direction import Case, downward, upward, why_still
from sherpa_py.decide.group.graceful import gracefully
from sherpa_py.decide.group.heap import discounted
from sherpa_py.decide.group.observation import GroupObservation
from sherpa_py.decide.group.peers import described
from sherpa_py.decide.group.progress import LOWERED_REPORTED_FOR, blind_at_zero, since, take_stock
from sherpa_py.decide.group.regions import own_parts, region_floor, take_note
from sherpa_py.decide.limits import Limit, Rank, bounds_of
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
from sherpa_py.decide.spec import CPU, Signal, Spec
from sherpa_py.decide.votes import asks_for_more, blindness, cast_votes, lowest_count
from sherpa_py.decide.wording import lasting
from sherpa_py.support.text import plural

REQUEST_OUTLASTS_DRAIN_BY = 600  # seconds, for a deployment or a change of leader to pass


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
    votes, rules = cast_votes(spec, {**readings, **seen.readings}, at, state.rules)
    if heap := state.stored.fixed_heap:
        votes = tuple(discounted(vote, heap, count) for vote in votes)

    blind = blindness(count, votes)
    unknown_since = since(state.unknown_since, blind, now)
    if unknown_since is None or now - unknown_since < spec.fallback_after:
        blind = None
    stored = state.stored
    if (
        stored.lowered_from
        and (constraints.pause or spec.dry_run)
        and now - stored.lowered_at > LOWERED_REPORTED_FOR
    ):
        stored = replace(stored, lowered_from=None, lowered_at=0)  # that count says little of today's load
    if not count or stored.blind_at_zero:
        stored = replace(stored, blind_at_zero=blind_at_zero(spec, count, readings, stored, bool(blind)))
    bounds = bounds_of(*constraints.limits, *_needs(spec, seen, stored, blind))
    if not bounds.ceiling and not count:
        stored = replace(stored, parked=True)
    lowest = state.lowest.add(lowest_count(spec, count, votes, bounds), now, spec.scale_in_delay)
    state = replace(state, stored=stored, lowest=lowest, rules=rules, unknown_since=unknown_since)

    case = Case(spec, seen, constraints, at, votes, bounds, state)
    proposal = _propose(case)
    requested = _requested(case, proposal)
    proposal = _held(case, requested or proposal)
    to = proposal.wanted if proposal.reason in ACTIONS else count
    detail = _detail(case, proposal.reason)
    decision = Decision(
        to, proposal.reason, count, proposal.wanted, bounds, votes, proposal.until, detail=detail
    )
    if requested:
        decision = replace(decision, request=constraints.request, detail=detail or "it was requested")
    if stored.waiting or (to < count and spec.graceful):
        decision, waiting = gracefully(spec, seen, decision, stored.waiting, now)
        state = replace(state, stored=replace(state.stored, waiting=waiting))
    # The ceiling ends a restore, though not before the lowered count has been reported once.
    if spec.restores and lowered_before and count >= bounds.ceiling and not seen.deploying:
        state = replace(state, stored=replace(state.stored, lowered_from=None, lowered_at=0))
    return decision, _noted(case, state) if decision.reason is Reason.SCALE_OUT else state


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
    if seen.policy_doubt:
        yield Limit(Rank.NEED, "a policy file that may be incomplete", seen.count)
    if stored.overflow_base is not None and (extra := sum(seen.overflow or ())):
        yield Limit(
            Rank.NEED, "overflow from a group with unplaced allocations", stored.overflow_base + extra
        )
    if spec.regions and seen.federation and stored.regions:
        yield from region_floor(spec.regions, seen.federation.home, stored.regions)


def _propose(case: Case) -> Proposal:
    spec, seen, bounds, state, count = case.spec, case.seen, case.bounds, case.state, case.seen.count
    if count + seen.finished < bounds.floor:  # a floor alone never runs finished work again
        # The call locks the job for a start-up time, so a predicted floor must not hold back a larger need.
        out = spec.forecast and not spec.cooldown_out and upward(case)
        if out and out.reason is Reason.SCALE_OUT and out.wanted > bounds.floor:
            return out
        return Proposal(Reason.BELOW_FLOOR, bounds.floor)
    if count > bounds.ceiling and bounds.forced:
        return Proposal(Reason.ABOVE_CEILING, bounds.ceiling)
    proposal = upward(case) or downward(spec, case.at, bounds, state.lowest)
    if proposal and proposal.reason is Reason.SCALE_OUT and proposal.wanted < bounds.floor:
        return Proposal(Reason.SCALE_OUT, bounds.floor)
    if (seen.shortage or state.retry_at is not None) and not (proposal and proposal.reason in ACTIONS):
        if state.retry_at is not None and case.at.now >= state.retry_at and count <= bounds.ceiling:
            return Proposal(Reason.RETRY_PLACEMENT, count)
        return Proposal(Reason.UNPLACED if seen.shortage else Reason.FAILING, count, state.retry_at)
    return proposal or Proposal(why_still(case), count)


def _requested(case: Case, proposal: Proposal) -> Proposal | None:
    """The scale-in that a request waits for, unless something has overtaken it."""
    request, count = case.constraints.request, case.seen.count
    if not request or request.previous != count:
        return None
    if case.constraints.pause or case.seen.failed_release:
        return None
    if proposal.reason in (Reason.SCALE_OUT, Reason.BELOW_FLOOR):
        return None
    if case.at.now - request.time > case.spec.drain_timeout + REQUEST_OUTLASTS_DRAIN_BY:
        return None
    floor = bounds_of(*case.constraints.limits).floor if request.strict else 0
    wanted = max(request.count, floor)
    return Proposal(Reason.SCALE_IN, wanted) if wanted < count else None


def _held(case: Case, proposal: Proposal) -> Proposal:
    """The proposal, unless something outside the load stands in its way."""
    seen, constraints, reason, wanted = case.seen, case.constraints, proposal.reason, proposal.wanted
    if constraints.pause:
        return Proposal(Reason.PAUSED, wanted, constraints.pause.until)
    if seen.failed_release:
        return Proposal(Reason.FAILED_RELEASE, wanted)
    if reason not in ACTIONS:
        return proposal
    urgent = reason is Reason.BELOW_FLOOR or (reason is Reason.ABOVE_CEILING and case.bounds.forced)
    if not urgent and (until := constraints.cooldown_ends(case.spec, wanted >= seen.count, case.at.now)):
        return Proposal(Reason.COOLDOWN, wanted, until)
    if seen.deploying and not (seen.supersedable and reason is Reason.SCALE_OUT):
        return Proposal(Reason.UNPLACED if seen.shortage else Reason.DEPLOYING, wanted)
    if wanted < seen.count and not urgent and _cpu_is_unproven(case):
        return Proposal(Reason.READING, wanted)
    return proposal


def _cpu_is_unproven(case: Case) -> bool:
    reads_cpu = any(vote.rule.signal.own and vote.rule.signal.query == CPU.query for vote in case.votes)
    return reads_cpu and case.seen.census.new_processes


def _detail(case: Case, reason: Reason) -> str:
    if pause := case.constraints.pause:
        return lasting(pause)
    if (shortage := case.seen.shortage) and reason in (Reason.UNPLACED, Reason.RETRY_PLACEMENT):
        return f"{plural(shortage.unplaced, 'allocation')} can't be placed ({shortage.why})"
    if reason is Reason.READING:
        return "a raw_exec task has new processes, whose CPU counts only from Nomad's next scans"
    if reason is Reason.RETRY_PLACEMENT:
        return "Nomad replaces its failed allocations only in a new job version"
    if reason is Reason.NO_DATA and not any(isinstance(vote.value, Unknown) for vote in case.votes):
        silent = case.seen.several("silent") or "one is"
        return f"a scale-in must assume that a silent allocation is full, and {silent}"
    return ""


def _noted(case: Case, state: ControllerState) -> ControllerState:
    """Note what a scale-out is for. `take_stock` forgets a note whose step did not happen."""
    at = case.at
    steps: tuple[MemoryStep, ...] = ()
    for vote in case.votes:
        for_memory = not vote.rule.signal.follows_load
        if for_memory and asks_for_more(vote, at.count) and not isinstance(vote.value, Unknown):
            steps = (*state.memory_steps[-2:], MemoryStep(at.count, vote.value))
    made_up = MadeUp(at.count, at.failing, case.seen.census.serving) if at.failing else None
    return replace(state, memory_steps=steps, stored=replace(state.stored, made_up=made_up))
