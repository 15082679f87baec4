"""A strategy plugin's check. Asking the plugin is I/O, so its answer arrives as the reading."""

from typing import ClassVar

from msgspec import Struct

from sherpa_py.model.readings import Advice, Unknown
from sherpa_py.scaling.spec import Role, Rule, Situation, Vote
from sherpa_py.scaling.strategies.check import Load, asking, insisting, vote_for


class Advised(Struct, frozen=True):
    limits: ClassVar[tuple[float, ...]] = ()

    limit: float = 0  # only the plugin knows it
    role: Role = Role.TARGET

    def vote(self, rule: Rule, reading: object, at: Situation, state: None) -> tuple[Vote, None]:
        if not isinstance(reading, Advice) or reading.start != at.count + at.finished:
            return Vote(rule, Unknown(f"its strategy plugin was not asked about a count of {at.count}")), None
        vote = vote_for(rule, Load(reading.value, at.count), at, reading.wanted, at.count)
        if reading.insists:
            vote = insisting(vote, at.count)
        return vote, None

    def explain(self, vote: Vote) -> str:
        return asking(vote)
