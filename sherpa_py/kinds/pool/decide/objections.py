"""Why a removal that is under way must be called off. Every decision asks this before it takes a step."""

from collections.abc import Mapping
from math import inf

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.assessment import Assessment
from sherpa_py.kinds.pool.decide.explanation import ScopedText
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.keeping import why_not_picked
from sherpa_py.kinds.pool.decide.removal import DRAIN_GRACE, fully_drained
from sherpa_py.kinds.pool.decide.scale_in import instances_to_end
from sherpa_py.kinds.pool.decide.spare_capacity import SpareCapacity
from sherpa_py.kinds.pool.decide.stored import NodeRemoval, Stage
from sherpa_py.model.nodes import Node
from sherpa_py.scaling.votes import asks_for_more
from sherpa_py.support.text import quoted

_NEEDED_AGAIN = "the room is needed again"


def objections_to_removals(assessment: Assessment) -> dict[str, ScopedText]:
    """Returns why each removal must be called off, by node ID. Those that may go on are left out."""
    cluster = assessment.seen.cluster
    under_way = assessment.survey.stored.removals_under_way()
    if not under_way:
        return {}
    if why := _objection_to_all(assessment, len(under_way)):
        return dict.fromkeys(under_way, ScopedText(why))

    objections = {}
    protections = assessment.protections()
    for node_id, removal in under_way.items():
        node = cluster.nodes[node_id]
        if protection := protections.why_protected(node):
            objections[node_id] = _must_stay(node, protection)
        elif objection := _objection_to_one(assessment, node, removal):
            objections[node_id] = objection
    closed = [node_id for node_id in under_way if under_way[node_id].stage is Stage.CLOSE]
    unopposed = [cluster.nodes[node_id] for node_id in closed if node_id not in objections]
    objections |= _objections_to_draining(assessment, unopposed, under_way)
    if not assessment.forced_down:
        for node_id in under_way:
            if node_id in assessment.survey.growth.needed_nodes:
                objections.setdefault(node_id, ScopedText(_NEEDED_AGAIN))
    if objections:
        return objections

    are_all_drained = len(fully_drained(cluster, under_way)) == len(under_way)
    if are_all_drained and not instances_to_end(assessment):
        return dict.fromkeys(under_way, ScopedText("the provider's zones would be uneven"))
    return {}


def _objection_to_all(assessment: Assessment, removals: int) -> str:
    """Returns why the pool must not shrink at all just now, or "" if it may."""
    seen = assessment.seen
    if assessment.constraints.pause or assessment.spec.dry_run:
        return "scaling was paused, or became a dry run"
    if not assessment.votes and not assessment.forced_down:
        return "no check applies at this time"
    if seen.cluster.hidden:
        return seen.cluster.hidden
    if setback := seen.setback(outward=False):
        return setback.cause
    if removals > assessment.nodes_above_floor:
        return f"too few nodes would be left for the floor set by {assessment.bounds.floor_by}"
    if assessment.forced_down:
        return ""
    # `fit` is left out, since it says of each node whether it is needed.
    other_votes = [vote for vote in assessment.votes if not isinstance(vote.rule.strategy, Fit)]
    if any(asks_for_more(vote, seen.count) for vote in other_votes):
        return _NEEDED_AGAIN
    if assessment.has_unknown_signal and assessment.lowest.latest == inf:
        return "a signal is unknown"
    return ""


def _objection_to_one(assessment: Assessment, node: Node, removal: NodeRemoval) -> ScopedText | None:
    """Returns how the node has changed since it was picked, or how its last stage went wrong."""
    if assessment.survey.inventory.instance_of[node.id] != removal.instance:
        return ScopedText(f"the node {quoted(removal.name)} matches another instance now")
    if node.eligible:
        return ScopedText(f"the node {quoted(removal.name)} is eligible")
    if removal.stage is Stage.DRAIN:
        return _why_drain_failed(assessment, node, removal)
    return None


def _why_drain_failed(assessment: Assessment, node: Node, removal: NodeRemoval) -> ScopedText | None:
    seen = assessment.seen
    shows_our_drain = node.last_drain == removal.mark and (node.draining or node.drained)
    if not shows_our_drain:
        return ScopedText(f"the drain of the node {quoted(removal.name)} did not start, or was cancelled")
    for service in removal.work:
        work = seen.cluster.work.get(service)
        if work and work.queued:
            return ScopedText(f"{quoted(service, 200)} found no room", service)

    is_overdue = abs(assessment.now - removal.since) > seen.pool.drain_time + DRAIN_GRACE
    if not is_overdue:
        return None
    is_drained = bool(fully_drained(seen.cluster, {node.id: removal}))
    if is_drained and seen.machines.unready:
        return ScopedText(seen.machines.unready)
    if not is_drained and seen.pool.drain_deadline != 0:
        return ScopedText(f"the work of the node {quoted(removal.name)} was not running elsewhere in time")
    return None


def _objections_to_draining(
    assessment: Assessment, closed: list[Node], under_way: Mapping[str, NodeRemoval]
) -> dict[str, ScopedText]:
    """Checks closed nodes again, since work may have been placed between the decision and the closing."""
    if not closed:
        return {}
    seen = assessment.seen
    fit = assessment.survey.fit
    replacement = assessment.survey.stored.replacement
    replaced = replacement.nodes if replacement else ()
    promised = replacement.onto if replacement else ()
    began = min(under_way[node.id].began for node in closed)
    spare = SpareCapacity.of_cluster(seen, fit, under_way, promised, began)
    for node_id, removal in under_way.items():
        if removal.stage is Stage.DRAIN:
            spare.reserve_for(seen.cluster.nodes[node_id])
    objections = {}
    for node in closed:
        as_it_was = replace(node, eligible=True)
        why = why_not_picked(seen, as_it_was, fit, assessment.above_ceiling, to_replace=node.id in replaced)
        if seen.cluster.load(node) and assessment.why_no_drain:
            why = ScopedText(assessment.why_no_drain)
        why = why or spare.move_load_of(node)
        if why:
            objections[node.id] = _must_stay(node, why)
    return objections


def _must_stay(node: Node, why: ScopedText) -> ScopedText:
    return ScopedText(f"the node {quoted(node.name)} must stay, as {why.text}", why.work)
