"""What a proposal waits for, whatever the load: a pause, a failed write, a busy provider or a cooldown."""

from sherpa_py.kinds.pool.decide.assessment import Assessment
from sherpa_py.kinds.pool.decide.explanation import name_some
from sherpa_py.kinds.pool.decide.proposal import PoolProposal
from sherpa_py.model.limits import lasting
from sherpa_py.model.reasons import Reason

LONGEST_HALT = 300  # seconds that one node's initializing or draining holds up a percentage policy


def unless_waiting(assessment: Assessment, proposal: PoolProposal) -> PoolProposal:
    """Returns the proposal, or in its place one that says what stands in its way."""
    seen = assessment.seen
    wanted = proposal.wanted
    outward = wanted > seen.count
    if pause := assessment.constraints.pause:
        return PoolProposal(Reason.PAUSED, wanted, lasting(pause), pause.until)
    setback = seen.setback(outward)
    if not setback and not proposal.can_go_ahead:
        setback = seen.setback(not outward)  # It stands in nothing's way, but is the thing to know.
    if setback:
        return PoolProposal(setback.reason, wanted, setback.cause, setback.until)
    if seen.machines.unready:
        return PoolProposal(Reason.UNREADY, wanted, seen.machines.unready)
    if not proposal.can_go_ahead or proposal.prompt:
        return proposal
    awaited = [peer.name for peer in seen.peers if peer.is_awaited]
    if outward and awaited and assessment.survey.growth.waiting:
        why = f"the pool {name_some(awaited)} may have nodes on the way, and has not been evaluated yet"
        return PoolProposal(Reason.UNREADY, wanted, why)
    if why := _why_percentage_is_unsteady(assessment):
        return PoolProposal(Reason.UNREADY, wanted, why)
    if until := assessment.constraints.cooldown_ends(assessment.spec, outward, assessment.now):
        return PoolProposal(Reason.COOLDOWN, wanted, until=until)
    return proposal


def _why_percentage_is_unsteady(assessment: Assessment) -> str:
    """A percentage means little while nodes come and go. `fit` allows for both, so it never waits."""
    seen = assessment.seen
    survey = assessment.survey
    if survey.fit:
        return ""
    for node_id, since in survey.watch.unsteady_since.items():
        if node_id in survey.stored.leaving or assessment.now - since >= LONGEST_HALT:
            continue
        node = seen.cluster.nodes[node_id]
        if node.draining and seen.pool.waits_for_drains:
            return f"the node {name_some([node.name])} is draining"
        if node.status == "initializing" and seen.pool.waits_for_init:
            return f"the node {name_some([node.name])} is initializing"
    return ""
