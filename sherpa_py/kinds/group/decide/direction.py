"""From the rules' separate votes to one direction: out, in or neither."""

from collections.abc import Sequence

from msgspec import Struct

from sherpa_py.kinds.group.decide.calm import Calm
from sherpa_py.kinds.group.decide.kills import votes_that_can_help
from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.kinds.group.decide.stored import ScaleInRequest
from sherpa_py.model.limits import Bounds
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import Choice, Constraints, Proposal
from sherpa_py.scaling.spec import Role, Situation, Vote
from sherpa_py.scaling.votes import asks_for_more


class GroupCase(Struct, frozen=True):
    """All that a group's count is chosen on."""

    spec: GroupSpec
    seen: GroupObservation
    constraints: Constraints
    at: Situation
    votes: Sequence[Vote]
    bounds: Bounds
    state: GroupState


class GroupChoice(Choice, frozen=True):
    timed_out: bool = False  # the scale-in stops an allocation that is still busy
    request: ScaleInRequest | None = None  # that it carries out, or still waits to
    calm: Calm | None = None  # set if the next few decisions can be left out


def upward(case: GroupCase) -> Proposal | None:
    """Returns the scale-out that the votes ask for, or what prevents it. Returns None when none asks."""
    at = case.at
    count = at.count
    asking = [vote for vote in case.votes if asks_for_more(vote, count)]
    if not asking:
        return _make_up_for_crashes(case) if at.failing else None
    if case.seen.killed:
        asking = votes_that_can_help(asking, case.seen.killed, at)
        if not asking:
            return Proposal(Reason.OUT_OF_MEMORY, count)
    if case.state.memory_is_stuck:
        asking = [vote for vote in asking if vote.rule.signal.follows_load]
        if not asking:
            return Proposal(Reason.MEMORY_NOT_FALLING, count)
    wanted = max(vote.wants or 0 for vote in asking)
    if case.seen.shortage:
        return Proposal(Reason.UNPLACED, wanted)
    ceiling = case.bounds.ceiling
    if count == ceiling:
        return Proposal(Reason.AT_MAX, wanted)
    if count > ceiling:
        return Proposal(Reason.ABOVE_MAX, wanted)
    made_up = case.state.stored.made_up
    # Failures were made up for once already: see whether those allocations work before ordering more.
    if made_up and at.failing > made_up.failing:
        return Proposal(Reason.FAILING, wanted)
    if made_up and at.coming:
        return Proposal(Reason.STARTING, wanted)
    largest_step = case.spec.max_step_out or wanted
    return Proposal(Reason.SCALE_OUT, min(wanted, ceiling, count + largest_step))


def _make_up_for_crashes(case: GroupCase) -> Proposal | None:
    """Proposes more allocations for a group that has failing ones, if it has no others.

    Load that crashes every allocation leaves no reading to show it. It is assumed unless known to be low.
    """
    at = case.at
    if case.seen.killed and case.seen.killed.is_down:
        return None
    more_than_crashes = (
        case.seen.census.serving or at.coming or case.seen.shortage or case.state.stored.made_up
    )
    if more_than_crashes or not case.spec.makes_up:
        return None
    load_was_low = case.state.lowest.latest < at.count
    if load_was_low or at.count >= case.bounds.ceiling:
        return None
    if all(vote.role is Role.IN for vote in case.votes):
        return None
    step = min(at.failing, case.spec.max_step_out or at.count)
    return Proposal(Reason.SCALE_OUT, min(at.count + step, case.bounds.ceiling))


def why_still(case: GroupCase) -> Reason:
    """Returns the reason why no vote asks for a change."""
    at = case.at
    votes = case.votes
    bounds = case.bounds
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
    blocked = any(vote.least >= at.count for vote in votes) or any(vote.wants is None for vote in low)
    return Reason.WOULD_OVERLOAD if blocked else Reason.STEADY
