"""pass-through: the reading is the count."""

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.readings import Usage
from sherpa_py.decide.spec import Role, Rule, Situation, Vote
from sherpa_py.decide.strategies.check import Steps, asking, exact, load_of, vote_for


class PassThrough(Struct, frozen=True):
    steps: Steps = Steps()
    limit: float = 1  # each allocation stands for one
    role: Role = Role.TARGET

    def vote(self, rule: Rule, reading: float | Usage, at: Situation, state: None) -> tuple[Vote, None]:
        load = load_of(reading, at)
        value = exact(load.value)
        vote = vote_for(rule, load, at, self.steps.within(int(value), at.count), at.count)
        # 3.5 at a count of 3 changes nothing, but it is a vote to go up, and so outweighs one to go down.
        return replace(vote, wants=at.count) if value > at.count and not vote.wants else vote, None

    def explain(self, vote: Vote) -> str:
        return asking(vote)
