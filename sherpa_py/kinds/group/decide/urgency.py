"""What a gateway's report calls for, between two evaluations of a group."""

from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.traffic import Traffic
from sherpa_py.model.decision import Evaluation
from sherpa_py.model.gateways import BURST_SPAN, Obstacle
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.logic import as_it_ended
from sherpa_py.scaling.spec import IN_FLIGHT

BURST = 1.25  # times the requests in flight that the count is meant to carry

# The public is shown these, so they name nothing.
_LASTING = {
    Reason.PAUSED: "its scaling is paused",
    Reason.DISABLED: "its scaling is switched off",
    Reason.DRY_RUN: "its scaling is switched off",
    Reason.INVALID_POLICY: "its scaling policy is invalid",
    Reason.NOT_SCALABLE: "it has been stopped",
    Reason.NO_JOB: "it has been stopped",
    Reason.FAILED_RELEASE: "its last release has failed",
}
STOPPED = Obstacle(_LASTING[Reason.NOT_SCALABLE], lasts=True)
_PASSING = {
    Reason.UNPLACED: "the cluster has no room for it",
    Reason.FAILING: "it fails as it starts",
    Reason.OUT_OF_MEMORY: "it fails as it starts",
    Reason.DEPLOYING: "it waits for a deployment to end",
    Reason.NOMAD_FAILED: "the cluster does not answer",
    Reason.UNSETTLED: "the cluster does not answer",
    Reason.STORE_FAILED: "the cluster does not answer",
}


def obstacle_in(latest: Evaluation) -> Obstacle | None:
    """Why the group has no allocation to take requests, unless it is simply starting."""
    choice = as_it_ended(latest)
    is_down = not choice.count or choice.reason is Reason.NOT_SCALABLE
    if is_down and choice.reason in _LASTING:
        return Obstacle(_LASTING[choice.reason], lasts=True)
    if is_down and choice.bounds and not choice.bounds.ceiling:
        return Obstacle("it is not meant to run at this time", lasts=True)
    if choice.reason in _PASSING:
        return Obstacle(_PASSING[choice.reason])
    return None


def calls_for_a_decision(latest: Evaluation | None, traffic: Traffic) -> bool:
    """Whether the group is to be woken, has a burst, or has allocations that have just drained."""
    has_a_request = traffic.last_request_ago < BURST_SPAN
    if not latest or not latest.basis:
        return has_a_request and (not latest or latest.reason in (Reason.PENDING, *_PASSING))
    spec: GroupSpec = latest.basis.spec
    seen: GroupObservation = latest.basis.inputs.seen
    choice = as_it_ended(latest)
    if choice.reason in _LASTING or not seen.traffic or not choice.bounds:
        return False
    if latest.state.stored.waiting and traffic.drained != seen.traffic.drained:
        return True
    sleeps_or_will = choice.count == 0 or choice.wanted == 0
    if sleeps_or_will:
        return has_a_request and choice.bounds.ceiling > 0
    # The end of a deployment has the group evaluated anyway.
    must_wait = seen.deploying or choice.reason is Reason.COOLDOWN
    can_grow = choice.count < choice.bounds.ceiling and not must_wait
    limits = [rule.strategy.limit for rule in spec.rules if rule.signal == IN_FLIGHT]
    return can_grow and any(traffic.burst > BURST * limit * choice.count for limit in limits)
