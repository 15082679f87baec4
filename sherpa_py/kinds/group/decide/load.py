"""A group's whole load at one moment, as its history keeps it for `sherpa simulate --job`."""

from collections.abc import Sequence

from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.model.history import Load
from sherpa_py.model.readings import Unknown, Usage
from sherpa_py.scaling.spec import NOTHING, Role, Rule, Vote
from sherpa_py.scaling.strategies.pass_through import PassThrough

MOST_WARMING = 0.1  # for each allocation that answered


def load_of(seen: GroupObservation, votes: Sequence[Vote]) -> Load:
    return Load(_cpu_load(seen), _query_load(seen, votes))


def is_check(rule: Rule) -> bool:
    """Whether the rule is a check of nomad-autoscaler's on a query. No other signal has its own interval."""
    return rule.signal.interval > 0


def is_a_level(rule: Rule) -> bool:
    """Whether the rule's limit is a load for each allocation, and not a count."""
    return rule.signal is not NOTHING and not isinstance(rule.strategy, PassThrough)


def follows_a_query(rule: Rule) -> bool:
    """Whether the rule reads a load from outside the group, such as a queue or its requests in flight."""
    if rule.signal.own or rule.signal is NOTHING:
        return False
    return rule.strategy.role is Role.TARGET or is_check(rule)


def _cpu_load(seen: GroupObservation) -> float | None:
    """Silent and warming allocations are taken to work as hard as those that answered.

    Just after a scale-out, those that answered may still carry the share of the warming ones, which would
    then count twice. So while many are warming, the load is unknown.
    """
    if seen.count == 0:
        return 0
    cpu = seen.census.cpu
    if not isinstance(cpu, Usage):
        return None
    if seen.census.warming > MOST_WARMING * cpu.answering:
        return None
    return cpu.percent * (cpu.answering + cpu.silent + seen.census.warming)


def _query_load(seen: GroupObservation, votes: Sequence[Vote]) -> float | None:
    vote = next((vote for vote in votes if follows_a_query(vote.rule)), None)
    if not vote or isinstance(vote.value, Unknown):
        return None
    is_for_each = is_check(vote.rule) and is_a_level(vote.rule)
    if is_for_each:
        return vote.value * max(seen.census.serving + seen.census.warming, 1)
    return vote.value
