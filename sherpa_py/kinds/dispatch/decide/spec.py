"""A parameterized job's policy, and the key of its target."""

from math import ceil
from typing import Any

from msgspec import Struct

from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.spec import CountSpec, Role, Rule, Situation, Vote
from sherpa_py.support.text import figure
from sherpa_py.support.values import MAX_COUNT

# Stands in the key for a group, since a child is a copy of the whole job.
DISPATCH = "@dispatch"


def dispatch_key(job: JobKey) -> TargetKey:
    return job.group(DISPATCH)


class DispatchSpec(CountSpec, frozen=True, kw_only=True):
    """Its count is that of the children which are pending or running. It has one rule, and no floor."""


class OneForEach(Struct, frozen=True):
    """The strategy: one child for each `limit` of backlog, and one for what is left over."""

    limit: float
    wake_above: float = 0

    @property
    def role(self) -> Role:
        return Role.TARGET

    @property
    def limits(self) -> tuple[float, ...]:
        return self.limit, self.wake_above

    def vote(self, rule: Rule, reading: float, at: Situation, state: Any) -> tuple[Vote, None]:
        if reading < 0:
            return Vote(rule, Unknown(f"a backlog can't be negative, and it is {figure(reading)}")), None
        needed = 0
        if reading > self.wake_above:
            # Rounded first, or 0.3 at 0.1 each could need four.
            needed = ceil(round(min(reading / self.limit, MAX_COUNT), 9))
        return Vote(rule, reading, wants=needed, least=needed), None

    def explain(self, vote: Vote) -> str:
        if not vote.wants and self.wake_above:
            return f", and only a backlog above {vote.rule.shown(self.wake_above)} needs a child"
        return f", which at {vote.rule.shown(self.limit)} for each child needs {vote.wants}"
