"""The last line of defence against a silent stall.

Whatever the cause, work that waits for longer than `join_timeout` is a finding, and so is a node that should
have been gone by now. Each says what the decision waits for.
"""

from collections.abc import Iterator, Mapping

from sherpa_py.kinds.pool.decide.assessment import Assessment
from sherpa_py.kinds.pool.decide.explanation import ScopedFinding, ScopedText, name_some, unreadable_groups
from sherpa_py.kinds.pool.decide.proposal import PoolProposal
from sherpa_py.kinds.pool.decide.removal import DRAIN_GRACE
from sherpa_py.kinds.pool.decide.stored import Stage, StoredPool
from sherpa_py.model.reasons import Reason
from sherpa_py.support.text import moment

_WAITS = {
    Reason.AT_MAX: "the pool is at its ceiling",
    Reason.PAUSED: "scaling is paused",
    Reason.COOLDOWN: "the pool is in cooldown",
    Reason.SCALE_IN_DELAY: "load must stay low for longer first",
}


def surplus_since(assessment: Assessment, stored: StoredPool) -> dict[str, float]:
    """Returns since when each node has been surplus, by node ID.

    Those are the nodes that are being removed, and the empty ones that the policy has no use for.
    """
    if assessment.constraints.pause or assessment.spec.dry_run:
        return {}
    if assessment.nodes_above_floor <= 0:
        return {}
    surplus = {node_id for node_id, removal in stored.leaving.items() if removal.stage is not Stage.GONE}
    if stored.replacement:
        surplus -= stored.removals_at(Stage.CLOSE).keys()  # They wait for their turn to drain.
    if assessment.only_fit_voted or assessment.lowest.latest < assessment.count:
        candidates = assessment.survey.candidates
        unneeded = [*candidates.removable, *candidates.held_for_queue, *candidates.held_for_zones]
        surplus.update(node.id for node in unneeded if not assessment.seen.cluster.load(node))
    before = assessment.survey.watch.surplus_since
    return {node_id: before.get(node_id, assessment.now) for node_id in sorted(surplus)}


def find_stalls(
    assessment: Assessment, chosen: PoolProposal, surplus: Mapping[str, float]
) -> Iterator[ScopedFinding]:
    if assessment.spec.dry_run:
        return
    yield from _work_that_waits(assessment, chosen)
    yield from _nodes_that_linger(assessment, chosen, surplus)


def _work_that_waits(assessment: Assessment, chosen: PoolProposal) -> Iterator[ScopedFinding]:
    growth = assessment.survey.growth
    if not growth.waiting:
        return
    longest_waiting = min(growth.waiting, key=lambda work: growth.waits[work.name].since)
    since = growth.waits[longest_waiting.name].since
    if assessment.now - since >= assessment.survey.join_timeout:
        wait = f"has waited for a node since {moment(since)}: {_why_no_node(assessment, chosen)}."
        sentence = ScopedText(f"{name_some([longest_waiting.name])} {wait}", longest_waiting.name)
        yield ScopedFinding("work_waits", sentence, f"{unreadable_groups(1)} {wait}")


def _nodes_that_linger(
    assessment: Assessment, chosen: PoolProposal, surplus: Mapping[str, float]
) -> Iterator[ScopedFinding]:
    allowed = _longest_removal(assessment)
    late = {node_id: since for node_id, since in surplus.items() if assessment.now - since > allowed}
    held_for_zones = [node for node in assessment.survey.candidates.held_for_zones if node.id in late]
    if held_for_zones:
        nodes = name_some([node.name for node in held_for_zones])
        why = "the provider would then end a busy node to even out its zones"
        yield ScopedFinding("zones_uneven", ScopedText(f"{nodes} could go, but {why}."))
    for node in held_for_zones:
        del late[node.id]
    if late:
        nodes = name_some([assessment.seen.cluster.nodes[node_id].name for node_id in late])
        text = f"{nodes} could have gone since {moment(min(late.values()))}: {_why_not_yet(chosen)}."
        yield ScopedFinding("node_lingers", ScopedText(text))


def _longest_removal(assessment: Assessment) -> float:
    """Returns the seconds that a surplus node may take to go, with every wait that the policy has."""
    spec = assessment.spec
    fit = assessment.survey.fit
    cooldown = max(spec.cooldown_in, spec.cooldown_after_in, spec.cooldown_after_out)
    delay = spec.scale_in_delay + (fit.unneeded_for if fit else 0)
    return cooldown + delay + assessment.seen.pool.drain_time + DRAIN_GRACE


def _why_no_node(assessment: Assessment, chosen: PoolProposal) -> str:
    survey = assessment.survey
    if chosen.reason is Reason.PAUSED or chosen.wanted > assessment.count:
        return _why_not_yet(chosen)
    if survey.inventory.coming:
        return "the instances that were ordered have not joined"
    if survey.growth.new_nodes and assessment.count >= assessment.bounds.ceiling:
        return _WAITS[Reason.AT_MAX]
    if survey.growth.new_nodes and not assessment.higher_count_asked:
        return "no check of the policy asks for more nodes"
    return _why_not_yet(chosen)


def _why_not_yet(chosen: PoolProposal) -> str:
    if chosen.can_go_ahead:
        return f"the pool is only now going to {chosen.wanted}"
    if chosen.reason in _WAITS:
        return _WAITS[chosen.reason]
    return chosen.detail.rstrip(".") or f"the decision's reason is {chosen.reason}"


def why_removable_nodes_stay(assessment: Assessment, chosen: PoolProposal) -> str:
    """Returns what keeps the nodes that could go, or "" if their removal begins."""
    if chosen.reason is Reason.DRAINING or chosen.can_go_ahead:
        return ""
    if assessment.nodes_above_floor <= 0:
        return f"the pool is at the floor set by {assessment.bounds.floor_by}"
    if chosen.reason is Reason.STEADY:
        return "not every check asks for fewer nodes"
    if chosen.reason is Reason.SCALE_IN_DELAY and chosen.until:
        return f"that waits until {moment(chosen.until)}"
    return _why_not_yet(chosen)
