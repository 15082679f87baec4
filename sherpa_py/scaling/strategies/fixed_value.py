"""fixed-value: one count, whatever the load."""

from typing import ClassVar

from msgspec import Struct

from sherpa_py.scaling.spec import Role, Rule, Situation, Vote
from sherpa_py.scaling.strategies.check import Load, vote_for


class FixedValue(Struct, frozen=True):
    limits: ClassVar[tuple[float, ...]] = ()

    limit: int
    role: Role = Role.TARGET

    def vote(self, rule: Rule, reading: object, at: Situation, state: None) -> tuple[Vote, None]:
        return vote_for(rule, Load(self.limit, at.count), at, self.limit, at.count), None

    def explain(self, vote: Vote) -> str:
        return ", which is the fixed count that it asks for"
