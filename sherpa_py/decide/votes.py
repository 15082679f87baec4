"""One loop takes every rule's vote. Missing and partial readings are dealt with here, for all strategies."""

from collections.abc import Mapping, Sequence
from math import inf

from msgspec.structs import replace

from sherpa_py.decide.limits import Bounds
from sherpa_py.decide.readings import Advice, Answer, AtLeast, Series, Unknown, Usage
from sherpa_py.decide.spec import NOTHING, OnError, Role, Rule, Signal, Situation, Spec, Vote

NOT_QUERIED = Unknown("the query was not run")


def cast_votes(
    spec: Spec, readings: Mapping[Signal, Answer | Usage], at: Situation, before: Mapping[object, object]
) -> tuple[tuple[Vote, ...], dict[object, object]]:
    """Also returns the strategies' states. That of a rule which has changed or gone is dropped."""
    votes, states, abandoned = [], dict[object, object](), False
    for rule in () if spec.resting(at.time_of_day) else spec.rules:
        reading = 0.0 if rule.signal is NOTHING else readings.get(rule.signal, NOT_QUERIED)
        state = before.get(name := (rule, spec.task))
        if (rule.signal.own and not at.count) or (rule.hours and not rule.hours.hold(at.time_of_day)):
            pass  # a group at 0 has no use of its own to be unknown
        elif isinstance(reading, Unknown):
            votes.append(Vote(rule, reading))
            abandoned |= rule.on_error is OnError.FAIL
        elif isinstance(reading, AtLeast):
            votes.append(_out_only(rule, reading, at))
        else:
            vote, state = rule.strategy.vote(rule, _as_read_by(rule, reading), at, state)
            votes.append(vote)
        if state is not None:
            states[name] = state
    return tuple(replace(vote, wants=None) for vote in votes) if abandoned else tuple(votes), states


def _as_read_by(rule: Rule, reading: float | Usage | Series | Advice) -> object:
    if isinstance(reading, Series) and not getattr(rule.strategy, "reads_series", False):
        return reading.values[-1]
    return reading


def _out_only(rule: Rule, reading: AtLeast, at: Situation) -> Vote:
    """A partial answer counts where it asks for more. Otherwise it is as good as none."""
    vote, _ = rule.strategy.vote(rule, _as_read_by(rule, reading.value), at, None)
    if asks_for_more(vote, at.count) or (vote.role is Role.OUT and vote.crossed):
        return replace(vote, partial=reading.cause)
    if isinstance(vote.value, Unknown):
        return vote
    return Vote(rule, Unknown(f"{vote.value:.6g} is only a lower bound: {reading.cause}"))


def asks_for_more(vote: Vote, count: int) -> bool:
    return vote.wants is not None and vote.wants > count


def lowest_count(spec: Spec, count: int, votes: Sequence[Vote], bounds: Bounds) -> float:
    """The lowest count that these votes allow; infinity when they allow no scale-in."""
    need = 0
    wishes: list[int | None] = []
    grouped: dict[str, list[int]] = {}
    for vote in votes:
        role, group = vote.role, vote.rule.group
        need = max(need, vote.need)
        if _is_ignored_failure(vote):
            continue
        if isinstance(vote.value, Unknown) or (role is Role.OUT and vote.crossed):
            return inf
        if group:
            grouped.setdefault(group, []).extend(() if vote.wants is None else (vote.wants,))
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
    lowest = max(min(options, default=count), need)
    return lowest if lowest < count else inf


def _is_ignored_failure(vote: Vote) -> bool:
    """An empty answer is no failure, so `ignore` doesn't cover it: the load that it measures may be there."""
    failed = isinstance(vote.value, Unknown) and not vote.value.empty
    return failed and vote.rule.on_error is OnError.IGNORE


def blindness(count: int, votes: Sequence[Vote]) -> str | None:
    """Whether `all` signals are unknown, or at a count of 0, `some` that could wake the target."""
    unknown = [
        vote
        for vote in votes
        if isinstance(vote.value, Unknown) and (count or vote.rule.on_error is not OnError.IGNORE)
    ]
    if unknown and len(unknown) == len(votes):
        return "all"
    return "some" if not count and any(vote.role is not Role.IN for vote in unknown) else None
