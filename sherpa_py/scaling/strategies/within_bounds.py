"""nomad-autoscaler's threshold: one action, taken while enough of a window's points lie within two bounds."""

from math import ceil, inf
from typing import ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.model.readings import Series, Usage
from sherpa_py.scaling.spec import Role, Rule, Situation, Vote
from sherpa_py.scaling.strategies.check import asking, exact, load_of, vote_for

Action = Literal["delta", "percentage", "value"]
Points = tuple[float, ...]

MOST_KEPT = 1000


class WithinBounds(Struct, frozen=True):
    reads_series: ClassVar[bool] = True

    lower: float  # included
    upper: float  # excluded
    trigger: int
    action: Action
    amount: float

    @property
    def role(self) -> Role:
        if self.action == "value":
            return Role.TARGET
        return Role.IN if self.amount < 0 else Role.OUT

    @property
    def limit(self) -> float:
        """The bound that a changing load crosses first."""
        near, far = (self.upper, self.lower) if self.role is Role.IN else (self.lower, self.upper)
        return far if abs(near) == inf else near

    @property
    def limits(self) -> tuple[float, ...]:
        return self.lower, self.upper

    def vote(
        self, rule: Rule, reading: float | Usage | Series, at: Situation, state: Points | None
    ) -> tuple[Vote, Points | None]:
        """For a source with no history, the state keeps the latest readings, which stand in for points."""
        kept = None
        if isinstance(reading, Series):
            load = load_of(reading.values[-1], at)
            points = reading.values
            if reading.only_present:
                kept = (*(state or ()), *points)[-min(self.trigger, MOST_KEPT) :]
                points = kept
        else:
            load = load_of(reading, at)
            points = (load.value,)
        inside = sum(self.lower <= point < self.upper for point in points)
        start = load.running + load.spare
        if inside < self.trigger:
            wanted = start
        elif self.action == "value":
            start = at.count
            wanted = int(self.amount)
        elif self.action == "delta":
            wanted = start + int(self.amount)
        else:
            wanted = ceil(exact(load.running * (100 + self.amount) / 100)) + load.spare
        vote = vote_for(rule, load, at, wanted, start)
        return replace(vote, note=f"{inside} of {len(points)}"), kept

    def explain(self, vote: Vote) -> str:
        sides = (("at least", self.lower), ("under", self.upper))
        bounds = " and ".join(
            f"{word} {vote.rule.shown(bound)}" for word, bound in sides if abs(bound) != inf
        )
        return f", and {vote.note} recent readings are {bounds} (it acts at {self.trigger}){asking(vote)}"
