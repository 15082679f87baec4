"""target-value: the running count, times the reading over its target."""

from math import ceil

from msgspec import Struct

from sherpa_py.model.readings import Usage
from sherpa_py.scaling.spec import Role, Rule, Situation, Vote
from sherpa_py.scaling.strategies.check import NO_COUNT, UNCOUNTED, Steps, asking, exact, load_of, vote_for


class TargetValue(Struct, frozen=True):
    limit: float
    tolerance: float = 0.01
    steps: Steps = Steps()
    role: Role = Role.TARGET

    def vote(self, rule: Rule, reading: float | Usage, at: Situation, state: None) -> tuple[Vote, None]:
        load = load_of(reading, at)
        factor = load.value / (self.limit or 1)
        wanted = load.running
        if not load.running:
            wanted = max(ceil(exact(factor)), 0)
        elif not exact(1 - self.tolerance) <= exact(factor) <= exact(1 + self.tolerance):
            wanted = ceil(exact(load.running * factor))
        if wanted == NO_COUNT:
            return Vote(rule, UNCOUNTED), None
        wanted = self.steps.within(max(wanted, 0), load.running)
        return vote_for(rule, load, at, wanted + load.spare, load.running + load.spare), None

    def explain(self, vote: Vote) -> str:
        return f" against a target of {vote.rule.shown(self.limit)}{asking(vote)}"
