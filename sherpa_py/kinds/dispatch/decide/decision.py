"""The whole decision for a parameterized job, as one pure function.

The backlog says how many children are needed. Those that are pending or running are taken from that, and the
rest are dispatched, within the ceiling. Nothing is ever stopped, so a backlog that is unknown dispatches
nothing and harms nothing.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.dispatch.decide.failures import Failures, failures_among
from sherpa_py.kinds.dispatch.decide.observation import (
    DispatchCheckpoint,
    DispatchInputs,
    DispatchObservation,
    DispatchState,
)
from sherpa_py.kinds.dispatch.decide.spec import DispatchSpec
from sherpa_py.model.decision import Decision
from sherpa_py.model.limits import Bounds, Rank, bounds_of, lasting
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling import ceiling
from sherpa_py.scaling.choice import Choice, Proposal
from sherpa_py.scaling.estimates import check_the_data, next_due
from sherpa_py.scaling.spec import Situation, Vote
from sherpa_py.scaling.votes import cast_votes
from sherpa_py.scaling.window import TimedValue

MOST_AT_ONCE = 100  # children in one action, each of which is a call to Nomad
FAILURES_FADE_AFTER = 3600  # seconds after the last dispatch, if there is no backlog


class Dispatch(Struct, frozen=True):
    """The action: dispatch so many children."""

    children: int


class DispatchChoice(Choice, frozen=True):
    failures: Failures | None = None


def decide(
    spec: DispatchSpec, inputs: DispatchInputs, before: DispatchState, now: float
) -> Decision[DispatchState, DispatchChoice]:
    seen = inputs.seen
    is_the_same_job = before.stored.job_created == seen.job_created
    last_ceiling = before.stored.ceiling if is_the_same_job else None
    stored = DispatchCheckpoint(seen.job_created, ceiling.latest_known(spec, inputs.answers, last_ceiling))
    choice = _choose(spec, inputs, _bounds(spec, inputs, stored), now)

    level = _level(before.level, choice.votes, inputs.constraints.time_of_day)

    checked = check_the_data(choice, lambda: choice, inputs, before.estimating, now)
    state = DispatchState(stored=stored, estimating=checked.estimating, level=level)
    if checked.need:
        return Decision(Reason.READING, state, checked.choice, due=now, need=checked.need)
    final = checked.choice
    action = Dispatch(final.count - final.previous) if final.acts else None
    return Decision(final.reason, state, final, next_due(spec, final, inputs, now), action)


def _level(before: TimedValue | None, votes: Sequence[Vote], time_of_day: float) -> TimedValue | None:
    for vote in votes:
        if vote.wants and not vote.partial and not isinstance(vote.value, Unknown):
            return before if before and before.value == vote.value else TimedValue(time_of_day, vote.value)
    return None


def _bounds(spec: DispatchSpec, inputs: DispatchInputs, stored: DispatchCheckpoint) -> Bounds:
    """Only a pin can set a floor. A policy's would dispatch children with no work, for ever."""
    limits = [
        limit if limit.rank is Rank.PIN else replace(limit, floor=None)
        for limit in inputs.constraints.limits(spec, inputs.seen)
    ]
    bounds = bounds_of(*limits, *ceiling.limits(spec, stored.ceiling, inputs.seen.count))
    return replace(bounds, floor_by=bounds.floor_by or "the rule that only a backlog dispatches")


def _choose(spec: DispatchSpec, inputs: DispatchInputs, bounds: Bounds, now: float) -> DispatchChoice:
    seen = inputs.seen
    constraints = inputs.constraints
    at = Situation(now, seen.count, time_of_day=constraints.time_of_day)
    votes, _ = cast_votes(spec, inputs.answers, at, {})
    needed = max([bounds.floor, *(vote.wants or 0 for vote in votes)])

    failures = failures_among(seen.ended, spec.interval or inputs.interval)
    if not needed and now - constraints.last_scaled > FAILURES_FADE_AFTER:
        failures = None

    if constraints.pause:
        proposal = Proposal(Reason.PAUSED, max(needed, seen.count), constraints.pause.until)
    elif needed <= seen.count:
        proposal = Proposal(_why_none_is_needed(seen, votes), seen.count)
    elif seen.count >= bounds.ceiling:
        proposal = Proposal(Reason.UNPLACED if seen.unplaced else Reason.AT_MAX, needed)
    else:
        proposal = _now_or_later(spec, inputs, min(needed, bounds.ceiling), failures, now)

    count = proposal.wanted if proposal.reason is Reason.DISPATCH else seen.count
    detail = lasting(constraints.pause) if constraints.pause else ""
    return DispatchChoice(
        count, proposal.reason, seen.count, proposal.wanted, bounds, votes, proposal.until, detail, failures
    )


def _why_none_is_needed(seen: DispatchObservation, votes: Sequence[Vote]) -> Reason:
    if any(isinstance(vote.value, Unknown) for vote in votes):
        return Reason.NO_DATA
    return Reason.UNPLACED if seen.unplaced else Reason.STEADY


def _now_or_later(
    spec: DispatchSpec, inputs: DispatchInputs, wanted: int, failures: Failures | None, now: float
) -> Proposal:
    """Dispatches towards the `wanted` count, unless failures or a cooldown call for a wait."""
    constraints = inputs.constraints
    if failures and now < constraints.last_scaled + failures.wait:
        return Proposal(Reason.FAILING, wanted, constraints.last_scaled + failures.wait)
    cooldown_ends = constraints.cooldown_ends(spec, scale_out=True, now=now)
    if cooldown_ends:
        return Proposal(Reason.COOLDOWN, wanted, cooldown_ends)
    step = 1 if failures else min(spec.max_step_out or MOST_AT_ONCE, MOST_AT_ONCE)
    return Proposal(Reason.DISPATCH, min(wanted, inputs.seen.count + step))
