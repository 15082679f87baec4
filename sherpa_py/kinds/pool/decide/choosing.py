"""Chooses what to do to a node pool, taking its readings as they are.

It surveys the nodes, the instances and the queued work, and lets each check vote. A scale-out is one call to
the provider. A scale-in first becomes a removal in the stored state, which later decisions take through its
stages; only its last stage changes the count. Of the proposals that are called for, the first that nothing
holds back is chosen, so that one which is stuck does not stop the others.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.assessment import Assessment
from sherpa_py.kinds.pool.decide.clearing import propose_clearing
from sherpa_py.kinds.pool.decide.explanation import name_some
from sherpa_py.kinds.pool.decide.fit import NODES_NEEDED, RESERVED, fit_of
from sherpa_py.kinds.pool.decide.inventory import Inventory
from sherpa_py.kinds.pool.decide.objections import objections_to_removals
from sherpa_py.kinds.pool.decide.observation import OpenCall, PoolObservation, percent_reserved
from sherpa_py.kinds.pool.decide.proposal import PoolProposal
from sherpa_py.kinds.pool.decide.removal import call_off, start_drains
from sherpa_py.kinds.pool.decide.replaceable import find_old_nodes, find_saving
from sherpa_py.kinds.pool.decide.replacement import (
    begin_replacement,
    propose_moving,
    replacement_floors,
    review_replacement,
)
from sherpa_py.kinds.pool.decide.replacement_wording import replacement_findings, replacement_lines
from sherpa_py.kinds.pool.decide.scale_in import propose_ending_drained, propose_removals
from sherpa_py.kinds.pool.decide.scale_out import propose_scale_out
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.stalls import find_stalls, surplus_since, why_removable_nodes_stay
from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.kinds.pool.decide.survey import PoolSurvey, since_each, survey_pool
from sherpa_py.kinds.pool.decide.waits import unless_waiting
from sherpa_py.kinds.pool.decide.wording import explain_pool
from sherpa_py.model.limits import Bounds, Limit, Rank, bounds_of
from sherpa_py.model.readings import Answer, AtLeast, Unknown
from sherpa_py.model.reasons import TROUBLE, Reason
from sherpa_py.scaling.choice import Choice, Constraints
from sherpa_py.scaling.spec import Signal, Situation
from sherpa_py.scaling.votes import cast_votes, lowest_count
from sherpa_py.support.text import plural


class PoolChoice(Choice, frozen=True):
    instances: tuple[str, ...] = ()  # that a scale-in ends


def choose(
    spec: PoolSpec,
    seen: PoolObservation,
    answers: Mapping[Signal, Answer],
    constraints: Constraints,
    before: PoolState,
    now: float,
) -> tuple[PoolChoice, PoolState]:
    """Returns the choice, and the state for the next decision. `answers` are to the policy's queries."""
    since_scaled = now - constraints.last_scaled
    inactive = _why_fit_has_no_say(spec, constraints)
    fit = fit_of(spec)
    is_held = inactive or spec.dry_run or (fit and fit.why_no_drain(constraints.time_of_day))
    stored = review_replacement(seen, before.stored, before.watch, None if is_held else fit, now)
    stated_bounds = _stated_bounds(spec, seen, constraints, stored)
    survey = survey_pool(spec, seen, stored, before.watch, since_scaled, now, stated_bounds, inactive)

    situation = Situation(
        now,
        seen.count,
        survey.inventory.booting,
        failing=survey.inventory.written_off + survey.inventory.unlisted,
        since_scaled=since_scaled,
        may_stop=spec.may_stop,
        time_of_day=constraints.time_of_day,
    )
    votes, rules = cast_votes(spec, {**answers, **_own_readings(seen, survey)}, situation, before.rules)
    bounds = _allowing_for_the_dead(stated_bounds, survey.inventory)
    if any(vote.rule.signal in RESERVED.values() for vote in votes):
        bounds = _allowing_for_the_queue(bounds, seen, survey)
    lowest = before.lowest.add(lowest_count(spec, seen.count, votes, bounds), now, spec.scale_in_delay)
    assessment = Assessment(
        spec, seen, survey, constraints, situation, votes, bounds, stated_bounds.floor, lowest
    )

    proposal, stored = _choose_proposal(assessment)
    count = proposal.wanted if proposal.can_go_ahead else seen.count
    if count > seen.count and not spec.dry_run:
        stored = replace(stored, tried=stored.tried | survey.growth.offers_if_ordered)

    old_nodes = find_old_nodes(assessment)
    saving = None if stored.replacement else find_saving(assessment)
    is_undisturbed = not proposal.can_go_ahead and stored == survey.stored and not seen.call
    if is_undisturbed and (replacement := begin_replacement(assessment, old_nodes, saving)):
        stored = replace(stored, replacement=replacement)

    surplus = surplus_since(assessment, stored)
    troubles = [
        *find_stalls(assessment, proposal, surplus),
        *replacement_findings(assessment, stored, old_nodes),
    ]
    explanation = replace(
        explain_pool(seen, survey, stored, now, troubles, why_removable_nodes_stay(assessment, proposal)),
        replacement=tuple(replacement_lines(assessment, stored, old_nodes, saving)),
    )
    watch = replace(
        survey.watch,
        surplus_since=surplus,
        unordered_since=_unordered_since(assessment, has_ordered=count > seen.count),
        replaceable_since=since_each(saving.nodes if saving else (), before.watch.replaceable_since, now),
        explanation=explanation,
    )
    choice = PoolChoice(
        count=count,
        reason=proposal.reason,
        previous=seen.count,
        wanted=proposal.wanted,
        bounds=bounds,
        votes=votes,
        until=proposal.until,
        detail=proposal.detail,
        instances=proposal.instances,
    )
    return choice, replace(before, stored=stored, lowest=lowest, rules=rules, watch=watch)


def _choose_proposal(assessment: Assessment) -> tuple[PoolProposal, StoredPool]:
    """Returns what to do now, and the stored state with each removal at its next stage."""
    seen = assessment.seen
    stored = assessment.survey.stored
    if seen.call:
        return _waiting_for(seen.call), stored

    objections = objections_to_removals(assessment)
    if objections:
        # Nothing is ordered yet, since the nodes that are put back may be enough.
        first = next(iter(objections.values()))
        detail = "a removal was called off" if first.work else first.text
        called_off = unless_waiting(assessment, PoolProposal(Reason.NODES_NEEDED, seen.count, detail))
        return called_off, call_off(stored, objections, assessment.now)

    proposal = _first_that_can_go_ahead(assessment)
    if not proposal.can_go_ahead:
        moving, stored_if_moving = propose_moving(assessment)
        if moving:
            proposal = unless_waiting(assessment, moving)
        if not moving or proposal.can_go_ahead:
            stored = stored_if_moving
    stored = start_drains(stored, seen.cluster, assessment.most_drains, assessment.now)
    if proposal.begins:
        stored = replace(stored, leaving=stored.leaving | proposal.begins)
        return _draining(seen, stored, "has begun"), stored
    has_more_to_tell = proposal.can_go_ahead or proposal.reason in (*TROUBLE, Reason.UNREADY)
    if stored.removals_under_way() and not has_more_to_tell:
        return _draining(seen, stored, "is waiting for a drain to end"), stored
    return proposal, stored


def _first_that_can_go_ahead(assessment: Assessment) -> PoolProposal:
    """Returns the first proposal that can be carried out, or else why the very first can't."""
    new_removals = propose_removals(assessment)
    clearing = None
    # Clearing that fails holds back removals, so it must not go before them each time.
    if not unless_waiting(assessment, new_removals).can_go_ahead:
        clearing = propose_clearing(assessment)
    called_for = [propose_ending_drained(assessment), clearing, propose_scale_out(assessment), new_removals]
    proposals = [unless_waiting(assessment, proposal) for proposal in called_for if proposal]
    return next((proposal for proposal in proposals if proposal.can_go_ahead), proposals[0])


def _waiting_for(call: OpenCall) -> PoolProposal:
    if call.error:
        return PoolProposal(Reason.UNSETTLED, call.count, call.error)
    return PoolProposal(Reason.UNREADY, call.count, f"the provider's change to {call.count} is not over yet")


def _draining(seen: PoolObservation, stored: StoredPool, progress: str) -> PoolProposal:
    """Reports the removals that are under way. It is no action: the count falls when their instances end."""
    removals = stored.removals_under_way().values()
    detail = f"the removal of {name_some([removal.name for removal in removals])} {progress}"
    until = None
    if seen.pool.drain_deadline:
        until = max(removal.since for removal in removals) + seen.pool.drain_time
    return PoolProposal(Reason.DRAINING, seen.count - len(removals), detail, until)


def _own_readings(seen: PoolObservation, survey: PoolSurvey) -> dict[Signal, Answer]:
    """Returns the signals that need no query: the nodes needed, and the percentages reserved."""
    under_way = survey.stored.removals_under_way()
    if survey.growth.new_nodes:
        needed = seen.count + survey.growth.new_nodes
    else:
        needed = seen.count - len(under_way) - len(survey.candidates.removable)
    values = {NODES_NEEDED: float(max(needed, 0))}

    # Closing a node must not itself read as a rise in the load.
    nodes = [node for node in survey.inventory.nodes if node.open or node.id in under_way]
    for resource, percent in percent_reserved(seen.reserved, nodes, survey.inventory.booting).items():
        values[RESERVED[resource]] = percent

    readings: dict[Signal, Answer] = dict.fromkeys(RESERVED.values(), Unknown("the pool has no ready node"))
    for signal, value in values.items():
        readings[signal] = AtLeast(value, seen.cluster.hidden) if seen.cluster.hidden else value
    return readings


def _why_fit_has_no_say(spec: PoolSpec, constraints: Constraints) -> str:
    if constraints.pause:
        return "it is paused"
    time_of_day = constraints.time_of_day
    hours = [rule.hours for rule in spec.rules if rule.signal == NODES_NEEDED]
    if spec.resting(time_of_day) or all(each and not each.hold(time_of_day) for each in hours):
        return "its policy does not apply at this time"
    return ""


def _unordered_since(assessment: Assessment, has_ordered: bool) -> float | None:
    """Returns since when the pool has made no order, although the other pools leave queued work to it."""
    survey = assessment.survey
    standing = survey.watch.standing
    is_relied_on = standing is not None and standing.can_order > 0 and not standing.hindrance
    if has_ordered or not (is_relied_on and survey.growth.new_nodes and survey.growth.waiting):
        return None
    if assessment.spec.dry_run:
        return None
    return assessment.now if survey.watch.unordered_since is None else survey.watch.unordered_since


def _stated_bounds(
    spec: PoolSpec, seen: PoolObservation, constraints: Constraints, stored: StoredPool
) -> Bounds:
    """Returns the bounds that are set for the pool, whatever state its nodes are in."""
    limits = [*constraints.limits(spec, seen), *replacement_floors(seen, stored)]
    reads_only_percentages = spec.rules and all(rule.signal in RESERVED.values() for rule in spec.rules)
    if reads_only_percentages and not spec.resting(constraints.time_of_day):
        limits.append(Limit(Rank.NEED, "a query that can't be read on an empty pool", 1))
    return bounds_of(*limits)


def _allowing_for_the_dead(bounds: Bounds, inventory: Inventory) -> Bounds:
    """The floor is a number of nodes, so instances that give none come on top of it."""
    if not bounds.floor or not inventory.written_off:
        return bounds
    cause = f"{bounds.floor_by}, plus {plural(inventory.written_off, 'instance')} without a node"
    return _with_floor(bounds, bounds.floor + inventory.written_off, cause)


def _allowing_for_the_queue(bounds: Bounds, seen: PoolObservation, survey: PoolSurvey) -> Bounds:
    """With no node open there is no percentage, so the queue must speak for itself."""
    if survey.fit or not survey.growth.new_nodes:
        return bounds
    if any(node.open for node in survey.inventory.nodes):
        return bounds
    return _with_floor(bounds, seen.count + survey.growth.new_nodes, "queued work that no node is open for")


def _with_floor(bounds: Bounds, floor: int, cause: str) -> Bounds:
    floor = min(floor, bounds.ceiling)
    if floor <= bounds.floor:
        return bounds
    return replace(bounds, floor=floor, floor_by=cause)
