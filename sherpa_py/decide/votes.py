"""One loop takes every rule's vote. Missing and partial readings are dealt with here, for all strategies."""

from collections.abc import Mapping, Sequence
from math import inf

from msgspec.structs import replace

from sherpa_py.decide.limits import Bounds
from sherpa_py.decide.readings import Answer, AtLeast, Unknown, Usage
from sherpa_py.decide.spec import Role, Rule, Signal, Situation, Spec, Vote

NOT_QUERIED = Unknown("the query was not run")


def cast_votes(
    spec: Spec, readings: Mapping[Signal, Answer | Usage], at: Situation, before: Mapping[object, object]
) -> tuple[tuple[Vote, ...], dict[object, object]]:
    """Also returns the strategies' states. That of a rule which has changed or gone is dropped."""
    votes, states = [], dict[object, object]()
    for rule in spec.rules:
        reading, state = readings.get(rule.signal, NOT_QUERIED), before.get(name := (rule, spec.task))
        if rule.signal.own and not at.count:
            pass  # a group at 0 has no use of its own to be unknown
        elif isinstance(reading, Unknown):
            votes.append(Vote(rule, reading))
        elif isinstance(reading, AtLeast):
            votes.append(_out_only(rule, reading, at))
        else:
            vote, state = rule.strategy.vote(rule, reading, at, state)
            votes.append(vote)
        if state is not None:
            states[name] = state
    return tuple(votes), states


def _out_only(rule: Rule, reading: AtLeast, at: Situation) -> Vote:
    """A partial answer counts where it asks for more. Otherwise it is as good as none."""
    vote, _ = rule.strategy.vote(rule, reading.value, at, None)
    if asks_for_more(vote, at.count) or (vote.role is Role.OUT and vote.crossed):
        return replace(vote, partial=reading.cause)
    if isinstance(vote.value, Unknown):
        return vote
    return Vote(rule, Unknown(f"{reading.value:.6g} is only a lower bound: {reading.cause}"))


def asks_for_more(vote: Vote, count: int) -> bool:
    return vote.wants is not None and vote.wants > count


def lowest_count(spec: Spec, count: int, votes: Sequence[Vote], bounds: Bounds) -> float:
    """The lowest count that these votes allow; infinity when they allow no scale-in."""
    need = 0
    wishes: list[int | None] = []
    for vote in votes:
        role = vote.role
        if isinstance(vote.value, Unknown) or (role is Role.OUT and vote.crossed):
            return inf
        need = max(need, vote.need)
        if role is not Role.OUT:
            wishes.append(vote.wants if vote.wants is not None and vote.wants < count else None)
    low = [wish for wish in wishes if wish is not None]
    options = [bounds.ceiling] if count > bounds.ceiling else []
    if low and not spec.unanimous:
        options.append(min(low))
    elif low and len(low) == len(wishes):
        options.append(max(low))
    lowest = max(min(options, default=count), need)
    return lowest if lowest < count else inf


def blindness(count: int, votes: Sequence[Vote]) -> str | None:
    """Whether `all` signals are unknown, or at a count of 0, `some` that could wake the target."""
    unknown = [vote for vote in votes if isinstance(vote.value, Unknown)]
    if unknown and len(unknown) == len(votes):
        return "all"
    return "some" if not count and any(vote.role is not Role.IN for vote in unknown) else None
