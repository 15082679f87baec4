"""One loop takes every rule's vote. Missing and partial readings are dealt with here, for all strategies."""

from collections.abc import Mapping, Sequence
from math import inf

from msgspec.structs import replace

from sherpa_py.model.limits import Bounds
from sherpa_py.model.readings import Advice, Answer, AtLeast, Series, Unknown, Usage
from sherpa_py.scaling.spec import NOTHING, CountSpec, OnError, Role, Rule, Signal, Situation, Vote
from sherpa_py.support.text import figure

NOT_QUERIED = Unknown("the query was not run")


def cast_votes(
    spec: CountSpec, readings: Mapping[Signal, Answer | Usage], at: Situation, before: Mapping[object, object]
) -> tuple[tuple[Vote, ...], dict[object, object]]:
    """Returns the votes and the strategies' states. A rule that has changed or gone loses its state."""
    states: dict[object, object] = {}
    if spec.resting(at.time_of_day):
        return (), states
    votes = []
    abandoned = False
    for rule in spec.rules:
        reading = 0.0 if rule.signal == NOTHING else readings.get(rule.signal, NOT_QUERIED)
        state_key = (rule, spec.measured_part)
        state = before.get(state_key)
        nothing_to_read = rule.signal.own and not at.count  # a group at 0 has no use of its own to be unknown
        abstains = nothing_to_read or (rule.hours and not rule.hours.hold(at.time_of_day))
        if abstains:
            pass  # it keeps its state
        elif isinstance(reading, Unknown):
            votes.append(Vote(rule, reading))
            abandoned |= rule.on_error is OnError.FAIL
        elif isinstance(reading, AtLeast):
            votes.append(_out_only(rule, reading, at))
        else:
            vote, state = rule.strategy.vote(rule, _as_read_by(rule, reading), at, state)
            votes.append(vote)
        if state is not None:
            states[state_key] = state
    if abandoned:
        return tuple(replace(vote, wants=None) for vote in votes), states
    return tuple(votes), states


def _as_read_by(rule: Rule, reading: float | Usage | Series | Advice) -> object:
    if isinstance(reading, Series) and not getattr(rule.strategy, "reads_series", False):
        return reading.values[-1]
    return reading


def _out_only(rule: Rule, reading: AtLeast, at: Situation) -> Vote:
    """Counts a partial answer where it asks for more. Otherwise it is as good as none."""
    vote, _ = rule.strategy.vote(rule, _as_read_by(rule, reading.value), at, None)
    points_up = asks_for_more(vote, at.count) or (vote.role is Role.OUT and vote.crossed)
    if points_up:
        return replace(vote, partial=reading.cause)
    if isinstance(vote.value, Unknown):
        return vote
    return Vote(rule, Unknown(f"{figure(vote.value, digits=6)} is only a lower bound: {reading.cause}"))


def asks_for_more(vote: Vote, count: int) -> bool:
    return vote.wants is not None and vote.wants > count


def lowest_count(spec: CountSpec, count: int, votes: Sequence[Vote], bounds: Bounds) -> float:
    """Returns the lowest count that these votes allow, or infinity when they allow no scale-in.

    Each rule has one wish, and so has each named group of checks: the highest of its members'. A wish of None
    is for no change. An unknown reading or a crossed scale-out threshold forbids any scale-in.
    """
    least = 0
    wishes: list[int | None] = []
    grouped: dict[str, list[int]] = {}
    for vote in votes:
        role = vote.role
        group = vote.rule.group
        least = max(least, vote.least)
        if _is_ignored_failure(vote):
            continue
        forbids_scale_in = isinstance(vote.value, Unknown) or (role is Role.OUT and vote.crossed)
        if forbids_scale_in:
            return inf
        if group:
            wanted = grouped.setdefault(group, [])
            if vote.wants is not None:
                wanted.append(vote.wants)
        elif role is not Role.OUT or group is not None:
            wishes.append(vote.wants)
    for wanted in grouped.values():
        wishes.append(max(wanted, default=None))
    low = [wish for wish in wishes if wish is not None and wish < count]
    options = [bounds.ceiling] if count > bounds.ceiling else []
    if low and not spec.unanimous:
        options.append(min(low))
    elif low and len(low) == len(wishes):
        options.append(max(low))
    lowest = max(min(options, default=count), least)
    return lowest if lowest < count else inf


def _is_ignored_failure(vote: Vote) -> bool:
    """Whether the rule's query failed, and its policy says to ignore that.

    An empty answer is no failure, so `ignore` doesn't cover it: the load that it measures may be there.
    """
    failed = isinstance(vote.value, Unknown) and not vote.value.empty
    return failed and vote.rule.on_error is OnError.IGNORE


def blindness(count: int, votes: Sequence[Vote]) -> str | None:
    """Returns "all" if every signal is unknown, or at a count of 0 "some" if one that could wake it is."""
    unknown = [
        vote
        for vote in votes
        if isinstance(vote.value, Unknown) and (count or vote.rule.on_error is not OnError.IGNORE)
    ]
    if unknown and len(unknown) == len(votes):
        return "all"
    if not count and any(vote.role is not Role.IN for vote in unknown):
        return "some"
    return None
