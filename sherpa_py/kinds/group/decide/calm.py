"""Whether a group is so calm that its next few decisions can be left out, and for which readings that holds.

In a fleet that is over the budget for stats calls, most decisions read one new sample and change nothing.
A decision is calm if it wants nothing, and only the group's own CPU or memory could change that. It then
gives a band for each of the two. The group is still sampled in every interval, and is decided again as soon
as its use leaves a band, or a sample suggests a surge.

What may be calm is listed here, and not what may not. So a new feature keeps its groups from being calm
until it is added.
"""

from collections.abc import Iterator, Sequence
from math import inf

from msgspec import Struct

from sherpa_py.kinds.group.decide.census import Census
from sherpa_py.kinds.group.decide.observation import GroupInputs, GroupObservation
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.kinds.group.decide.stored import StoredGroup
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.estimates import NEAR
from sherpa_py.scaling.spec import CPU, MEMORY, Role, Rule, Signal, Vote
from sherpa_py.scaling.strategies.threshold import UsageThreshold
from sherpa_py.scaling.strategies.tracking import NOISE, Tracking

CALM_INTERVALS = 6
LONGEST_CALM = 60  # seconds; a target's trend needs a reading each minute, and so does whoever reads `status`


class Band(Struct, frozen=True, gc=False):
    """The use, in percent of the reservation, at which nothing would be decided differently."""

    low: float
    high: float
    surge: float  # the use that a rise in a few allocations must imply for all, to call for a full reading

    def holds(self, estimate: float, if_all_rose: float) -> bool:
        return self.low <= estimate < self.high and if_all_rose < self.surge


class Calm(Struct, frozen=True, gc=False):
    """A decision holds until this time, while the group's use stays in both bands."""

    until: float
    cpu: Band
    memory: Band


def calm_of(
    spec: GroupSpec, inputs: GroupInputs, choice: Choice, state: GroupState, now: float
) -> Calm | None:
    """Returns None unless the choice is calm. `state` is the one that the choice leaves."""
    wants_nothing = choice.reason in (Reason.STEADY, Reason.AT_MIN) and choice.wanted == choice.previous
    if not wants_nothing or not inputs.seen.estimated:
        return None
    lasts = min(CALM_INTERVALS * inputs.interval, LONGEST_CALM)
    if lasts < 2 * inputs.interval:
        return None  # No decision would be left out.
    if inputs.barred or inputs.constraints.pause or inputs.constraints.pin:
        return None
    if not _reads_only_its_own_use(spec, inputs.interval):
        return None
    if not _is_uneventful(spec, inputs.seen) or not _waits_for_nothing(state):
        return None
    cpu = _band(spec, CPU, choice.votes, choice.count)
    memory = _band(spec, MEMORY, choice.votes, choice.count)
    if not cpu or not memory:
        return None
    return Calm(now + lasts, cpu, memory)


def _reads_only_its_own_use(spec: GroupSpec, interval: float) -> bool:
    """Whether the policy depends on no clock, query or other group."""
    if spec.interval not in (None, interval):
        return False  # It has no ticks at which to be sampled.
    if spec.schedules or spec.hours or spec.forecast or spec.ceiling_query:
        return False
    if spec.regions or spec.overflow_to or spec.http:
        return False
    return bool(spec.rules) and all(map(_has_a_band, spec.rules))


def _has_a_band(rule: Rule) -> bool:
    is_on_own_use = rule.signal in (CPU, MEMORY) and isinstance(rule.strategy, UsageThreshold | Tracking)
    return is_on_own_use and not rule.hours


def _is_uneventful(spec: GroupSpec, seen: GroupObservation) -> bool:
    """Whether all of the group's allocations serve, and the observation has nothing else to tell."""
    uneventful = GroupObservation(
        count=seen.count,
        limits=seen.limits,
        scaled_at=seen.scaled_at,
        scaled_out=seen.scaled_out,
        census=seen.census,
        coverage=seen.coverage,
        last_scaling=seen.last_scaling,
        submitted_at=seen.submitted_at,
        job_created=seen.job_created,
        policy_file=seen.policy_file,
    )
    return seen == uneventful and _all_serve(spec, seen.census, seen.count)


def _all_serve(spec: GroupSpec, census: Census, count: int) -> bool:
    if census.serving != count or census.left_out:
        return False
    if isinstance(census.cpu, Unknown) or isinstance(census.memory, Unknown):
        return False
    if census.cpu_missed or census.new_processes:
        return False
    has_slow_boot = census.boots.measured > spec.warmup  # which is a finding
    return not census.may_be_booting and not has_slow_boot


def _waits_for_nothing(state: GroupState) -> bool:
    """Whether the state holds only what every group's does."""
    estimating = state.estimating
    if estimating.watched or estimating.waiting_since is not None:
        return False
    stored = StoredGroup(
        count=state.stored.count,
        submitted_at=state.stored.submitted_at,
        job_created=state.stored.job_created,
        policy_file=state.stored.policy_file,
        highest_count=state.stored.highest_count,
    )
    idle = GroupState(
        lowest=state.lowest, rules=state.rules, estimating=estimating, forecast=state.forecast, stored=stored
    )
    return state == idle


def _band(spec: GroupSpec, signal: Signal, votes: Sequence[Vote], count: int) -> Band | None:
    """The use between the nearest two points at which a rule on this signal would vote differently."""
    low = 0.0
    high = inf
    surge = inf
    for vote in votes:
        if vote.rule.signal != signal:
            continue
        assert not isinstance(vote.value, Unknown)
        if vote.role is not Role.IN:
            surge = min(surge, vote.rule.strategy.limit)
        if vote.value >= NEAR * surge:
            return None  # It is near a scale-out.
        if _is_held_by_its_reserve(spec, vote, vote.value, count):
            return None  # The reserve shrinks with time.
        for edge in _edges(spec, vote, vote.value, count):
            if edge <= vote.value:
                low = max(low, edge)
            else:
                high = min(high, edge)
    return Band(low, high, surge)


def _edges(spec: GroupSpec, vote: Vote, percent: float, count: int) -> Iterator[float]:
    limit = vote.rule.strategy.limit
    if vote.role is Role.IN:
        yield limit
        return
    yield NEAR * limit  # From here up, the group is watched.
    if vote.role is not Role.TARGET:
        return
    yield _target_scales_in_at(spec, limit, count)
    # A target projects a change that is more than noise, which at most doubles the demand.
    if percent * (1 + NOISE) <= limit / 2:
        yield limit / 2
    else:
        yield percent / (1 + NOISE)
        yield percent * (1 + NOISE)


def _target_scales_in_at(spec: GroupSpec, target: float, count: int) -> float:
    """The use at which the smallest step in would leave the rest exactly at the target."""
    return target * (count - spec.smallest_step_in(count)) / count


def _is_held_by_its_reserve(spec: GroupSpec, vote: Vote, percent: float, count: int) -> bool:
    if vote.role is not Role.TARGET or vote.wants is not None:
        return False
    return percent < _target_scales_in_at(spec, vote.rule.strategy.limit, count)
