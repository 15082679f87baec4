"""From the rules' separate votes to one direction: out, in or neither."""

from collections.abc import Sequence

from msgspec import Struct

from sherpa_py.decide.group.observation import GroupObservation
from sherpa_py.decide.limits import Bounds
from sherpa_py.decide.model import Constraints, ControllerState, Proposal, Window
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.spec import Role, Situation, Spec, Vote
from sherpa_py.decide.votes import asks_for_more


class Case(Struct, frozen=True):
    """All that a group's count is chosen on."""

    spec: Spec
    seen: GroupObservation
    constraints: Constraints
    at: Situation
    votes: Sequence[Vote]
    bounds: Bounds
    state: ControllerState


def upward(case: Case) -> Proposal | None:
    """The scale-out that the votes ask for, or what prevents it. None when none asks."""
    spec, seen, at, votes, bounds, state = case.spec, case.seen, case.at, case.votes, case.bounds, case.state
    count, made_up = at.count, state.stored.made_up
    asking = [vote for vote in votes if asks_for_more(vote, count)]
    if not asking:
        # Load that crashes every allocation leaves no reading to show it. It is assumed unless known low.
        all_failing = at.failing and not (seen.census.serving or at.coming or seen.shortage or made_up)
        if not (all_failing and spec.makes_up) or state.lowest.latest < count or count >= bounds.ceiling:
            return None
        wanted = min(count + min(at.failing, spec.max_step_out or count), bounds.ceiling)
        return Proposal(Reason.SCALE_OUT, wanted) if any(vote.role is not Role.IN for vote in votes) else None
    if state.memory_is_stuck:
        asking = [vote for vote in asking if vote.rule.signal.follows_load]
        if not asking:
            return Proposal(Reason.MEMORY_NOT_FALLING, count)
    wanted = max(vote.wants or 0 for vote in asking)
    if seen.shortage:
        return Proposal(Reason.UNPLACED, wanted)
    if count >= bounds.ceiling:
        return Proposal(Reason.AT_MAX if count == bounds.ceiling else Reason.ABOVE_MAX, wanted)
    # Failures were made up for once already: see whether those allocations work before ordering more.
    if made_up and at.failing > made_up.failing:
        return Proposal(Reason.FAILING, wanted)
    if made_up and at.coming:
        return Proposal(Reason.STARTING, wanted)
    return Proposal(Reason.SCALE_OUT, min(wanted, bounds.ceiling, count + (spec.max_step_out or wanted)))


def downward(spec: Spec, at: Situation, bounds: Bounds, window: Window) -> Proposal | None:
    """The scale-in that recent readings allow, or what delays it. None when the latest allow none."""
    count = at.count
    # The dead band holds for the highest recent need too, or a falling load would be followed in ones.
    still = count + 1 - at.smallest_step_in if count <= bounds.ceiling else count
    if window.latest >= still:
        return None
    if count <= bounds.floor:
        return Proposal(Reason.AT_MIN, count)
    least = max(bounds.floor, count - (spec.max_step_in or count))
    if at.coming:
        return Proposal(Reason.STARTING, max(int(window.latest), least))
    if window.highest >= still:
        until = window.last_at(still) + spec.scale_in_delay
        return Proposal(Reason.SCALE_IN_DELAY, max(int(window.latest), least), until)
    wanted = max(int(window.highest), least)
    return Proposal(Reason.ABOVE_CEILING if count > bounds.ceiling else Reason.SCALE_IN, wanted)


def why_still(case: Case) -> Reason:
    """Why nothing is asked for."""
    at, votes, bounds = case.at, case.votes, case.bounds
    if at.count > bounds.ceiling:
        return Reason.ABOVE_MAX
    unknown = [vote for vote in votes if isinstance(vote.value, Unknown)]
    if any(case.seen.census.serving or not vote.rule.signal.own for vote in unknown):
        return Reason.NO_DATA
    if at.failing:
        return Reason.FAILING
    if at.coming:
        return Reason.STARTING
    if unknown:
        return Reason.NO_DATA
    if any(vote.futile for vote in votes):
        return Reason.MEMORY_NOT_FALLING
    low = [vote for vote in votes if vote.crossed and vote.role is Role.IN]
    if not low or any(vote.crossed and vote.role is Role.OUT for vote in votes):
        return Reason.STEADY
    if at.count <= bounds.floor:
        return Reason.AT_MIN
    if any(vote.doubted for vote in low):
        return Reason.NO_DATA
    blocked = any(vote.need >= at.count for vote in votes) or any(vote.wants is None for vote in low)
    return Reason.WOULD_OVERLOAD if blocked else Reason.STEADY
