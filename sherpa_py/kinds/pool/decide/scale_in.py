"""The two proposals of a scale-in: to begin removals, and to end the instances of nodes that are drained."""

from math import inf

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.assessment import Assessment
from sherpa_py.kinds.pool.decide.explanation import name_some
from sherpa_py.kinds.pool.decide.proposal import MOST_AT_ONCE, PoolProposal
from sherpa_py.kinds.pool.decide.removal import DRAIN_RESPITE, begin_removals, fully_drained
from sherpa_py.kinds.pool.decide.zones import keeping_zones_even
from sherpa_py.model.nodes import Node
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import downward
from sherpa_py.support.text import plural


def propose_removals(assessment: Assessment) -> PoolProposal:
    """Proposes to begin the removals that the votes allow, or says why there are none."""
    seen = assessment.seen
    survey = assessment.survey
    goal = _lower_count(assessment)
    if not goal.can_go_ahead:
        return goal
    if seen.cluster.hidden:
        return PoolProposal(Reason.NO_DATA, goal.wanted, seen.cluster.hidden)
    under_way = len(survey.stored.removals_under_way())
    most = min(seen.count - goal.wanted, assessment.nodes_above_floor) - under_way
    if most <= 0:
        return _waiting_or(assessment, PoolProposal(Reason.AT_MIN, seen.count))
    if seen.provider_drains:
        return _leave_to_plugin(assessment, replace(goal, wanted=seen.count - most))

    most = max(min(most, MOST_AT_ONCE - under_way), 0)
    nodes = _pick_nodes(assessment)[:most]
    if not nodes:
        return _waiting_or(assessment, _why_no_node_goes(assessment, goal.wanted))
    proposal = replace(
        goal, wanted=seen.count - len(nodes), detail=f"{name_some([node.name for node in nodes])} can go"
    )
    if assessment.spec.dry_run:
        return proposal
    return replace(proposal, begins=begin_removals(seen, survey.inventory, nodes, assessment.now))


def propose_ending_drained(assessment: Assessment) -> PoolProposal | None:
    """Proposes to end the instances of the nodes that have been drained, if there are any."""
    node_names = instances_to_end(assessment)
    if not node_names:
        return None
    return PoolProposal(
        reason=Reason.ABOVE_CEILING if assessment.above_ceiling else Reason.SCALE_IN,
        wanted=assessment.count - len(node_names),
        detail=f"no work is left on {name_some(list(node_names.values()))}",
        instances=tuple(node_names),
        prompt=True,
    )


def instances_to_end(assessment: Assessment) -> dict[str, str]:
    """Returns the drained instances that can end with the zones left even, each with its node's name."""
    seen = assessment.seen
    stored = assessment.survey.stored
    drained = fully_drained(seen.cluster, stored.removals_under_way())
    node_names = {removal.instance: removal.name for removal in drained.values()}
    instances = keeping_zones_even(node_names, seen.machines, stored.instances_gone())
    return {instance: node_names[instance] for instance in instances}


def _lower_count(assessment: Assessment) -> PoolProposal:
    """Returns the lower count to head for, or why there is none."""
    survey = assessment.survey
    count = assessment.count
    ceiling = assessment.bounds.ceiling
    if assessment.forced_down:
        return PoolProposal(Reason.ABOVE_CEILING, ceiling, prompt=True)
    fit_wants_new_nodes = assessment.only_fit_voted and assessment.higher_count_asked
    if fit_wants_new_nodes and survey.candidates.removable:
        return _making_way(assessment)
    if survey.inventory.booting and not assessment.only_fit_voted:
        return _waiting_or(assessment, PoolProposal(Reason.STEADY, count))

    situation = replace(assessment.situation, coming=0)
    allowed = downward(assessment.spec, situation, assessment.bounds, assessment.lowest)
    if not allowed:
        reason = Reason.NO_DATA if assessment.has_unknown_signal else Reason.STEADY
        return _waiting_or(assessment, PoolProposal(reason, count))
    goal = PoolProposal(allowed.reason, allowed.wanted, until=allowed.until)
    if not goal.can_go_ahead:
        return _waiting_or(assessment, goal)
    if survey.fit and assessment.above_ceiling:
        # The nodes below the ceiling must wait for `unneeded_for`.
        return replace(goal, wanted=max(goal.wanted, ceiling))
    return goal


def _making_way(assessment: Assessment) -> PoolProposal:
    """`fit` wants other nodes than the removable ones, which may be in their way. So those go anyway."""
    survey = assessment.survey
    count = assessment.count
    unneeded = len(survey.candidates.removable) + len(survey.stored.removals_under_way())
    step = min(unneeded, assessment.spec.max_step_in or count)
    least = assessment.bounds.ceiling if assessment.above_ceiling else 0
    return PoolProposal(Reason.SCALE_IN, max(count - step, least))


def _waiting_or(assessment: Assessment, otherwise: PoolProposal) -> PoolProposal:
    """Says that the pool waits for instances or for room, if it does, since that is the thing to know."""
    count = assessment.count
    if booting := assessment.survey.inventory.booting:
        return PoolProposal(Reason.BOOTING, count, f"{plural(booting, 'instance')} on the way")
    if queued := assessment.survey.growth.waiting_allocations:
        return PoolProposal(Reason.NODES_NEEDED, count, f"{plural(queued, 'allocation')} can't be placed yet")
    return otherwise


def _leave_to_plugin(assessment: Assessment, goal: PoolProposal) -> PoolProposal:
    """A plugin picks its own nodes, so it may lower the count only if any node would do."""
    seen = assessment.seen
    survey = assessment.survey
    only_out = "a plugin that picks its own nodes only scales out"

    def refusal(why: str) -> PoolProposal:
        return PoolProposal(Reason.NODES_NEEDED, goal.wanted, why)

    if survey.fit:
        return _waiting_or(assessment, refusal(f"with fit, {only_out}"))
    if any(node.id in seen.others for node in seen.members):
        return refusal(f"while another pool shares its nodes, {only_out}")
    if survey.growth.usable_nodes and not assessment.forced_down:
        return _waiting_or(assessment, refusal("queued work may need a node"))
    return goal


def _pick_nodes(assessment: Assessment) -> list[Node]:
    """Returns the removable nodes whose removal may begin now, in the order in which they should go.

    Empty nodes go at any time. Work is moved only while no instance boots, and within the policy's budget.
    """
    cluster = assessment.seen.cluster
    survey = assessment.survey
    due = [node for node in survey.candidates.removable if _due_at(assessment, node) <= assessment.now]
    busy = [node for node in due if cluster.load(node)]
    empty = assessment.in_even_order([node for node in due if not cluster.load(node)])
    waits_for_boot = survey.inventory.booting and not assessment.forced_down
    if waits_for_boot or assessment.why_no_drain:
        return empty
    under_way = len(survey.stored.removals_under_way())
    if survey.fit:
        return empty or assessment.in_even_order(busy)[: max(assessment.most_drains - under_way, 0)]
    if under_way:
        return empty
    left_out = {node.id for node in busy[assessment.most_drains :]}
    return assessment.in_even_order([node for node in due if node.id not in left_out])


def _due_at(assessment: Assessment, node: Node) -> float:
    """Returns when the node's removal may begin. Above a ceiling it need not wait for `unneeded_for`."""
    survey = assessment.survey
    due = -inf
    if survey.fit and not assessment.above_ceiling:
        unneeded_since = max(survey.watch.unneeded_since[node.id], survey.watch.watched_since)
        due = unneeded_since + survey.fit.unneeded_for
    if assessment.seen.cluster.load(node):
        due = max(due, survey.stored.undone_at + DRAIN_RESPITE)
    return due


def _why_no_node_goes(assessment: Assessment, wanted: int) -> PoolProposal:
    removable = assessment.survey.candidates.removable
    if not removable:
        why = "no node can be spared"
        return PoolProposal(Reason.NODES_NEEDED, wanted, why)
    if assessment.why_no_drain and all(map(assessment.seen.cluster.load, removable)):
        return PoolProposal(Reason.NODES_NEEDED, wanted, assessment.why_no_drain)
    due_times = [_due_at(assessment, node) for node in removable]
    later = [time for time in due_times if time > assessment.now]
    if later:
        return PoolProposal(Reason.SCALE_IN_DELAY, wanted, until=min(later))
    return PoolProposal(Reason.NODES_NEEDED, wanted, "other nodes must go first")
