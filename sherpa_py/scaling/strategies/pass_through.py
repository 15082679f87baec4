"""pass-through: the reading is the count."""

from typing import ClassVar

from msgspec import Struct

from sherpa_py.model.readings import Usage
from sherpa_py.scaling.spec import Role, Rule, Situation, Vote
from sherpa_py.scaling.strategies.check import (
    NO_COUNT,
    UNCOUNTED,
    Steps,
    asking,
    exact,
    insisting,
    load_of,
    vote_for,
)


class PassThrough(Struct, frozen=True):
    limits: ClassVar[tuple[float, ...]] = ()

    steps: Steps = Steps()
    limit: float = 1  # each allocation stands for one
    role: Role = Role.TARGET

    def vote(self, rule: Rule, reading: float | Usage, at: Situation, state: None) -> tuple[Vote, None]:
        load = load_of(reading, at)
        value = exact(load.value)
        if int(value) == NO_COUNT and at.count:
            return Vote(rule, UNCOUNTED), None
        vote = vote_for(rule, load, at, self.steps.within(int(value), at.count), at.count)
        if value == at.count:
            return vote, None
        return insisting(vote, at.count), None  # such as 3.5 at a count of 3, or a step that is limited to 0

    def explain(self, vote: Vote) -> str:
        return asking(vote)
