"""The proposal to order more instances."""

from sherpa_py.kinds.pool.decide.assessment import Assessment
from sherpa_py.kinds.pool.decide.proposal import PoolProposal
from sherpa_py.kinds.pool.decide.trust import undercuts_order
from sherpa_py.model.reasons import Reason
from sherpa_py.support.text import plural


def propose_scale_out(assessment: Assessment) -> PoolProposal | None:
    """Returns None if neither the floor nor a check calls for more."""
    seen = assessment.seen
    proposal = _called_for(assessment)
    if not proposal or not proposal.can_go_ahead:
        return proposal
    if undercuts_order(seen, proposal.wanted, assessment.now):
        why = f"the provider was set to {seen.last_order.count}, and its status does not show that"
        return PoolProposal(Reason.UNSETTLED, proposal.wanted, why)
    return proposal


def _called_for(assessment: Assessment) -> PoolProposal | None:
    count = assessment.count
    bounds = assessment.bounds
    if count < bounds.floor:
        return PoolProposal(Reason.BELOW_FLOOR, bounds.floor, prompt=True)
    wanted = assessment.higher_count_asked
    if wanted is None or assessment.forced_down:
        return None
    queued = assessment.survey.growth.waiting_allocations
    detail = f"{plural(queued, 'allocation')} can't be placed" if queued else ""
    if count >= bounds.ceiling:
        return PoolProposal(Reason.AT_MAX, wanted, detail)
    step = assessment.spec.max_step_out or wanted
    return PoolProposal(Reason.SCALE_OUT, min(wanted, bounds.ceiling, count + step), detail)
