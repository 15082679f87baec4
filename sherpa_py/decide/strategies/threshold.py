"""Fixed steps, taken while a reading is past a threshold."""

from math import ceil

from msgspec import Struct

from sherpa_py.decide.readings import Usage
from sherpa_py.decide.spec import Role, Rule, Situation, Vote

IDLE_PERCENT = 5  # of one allocation: a group that uses less CPU than this may go to 0


class _Threshold(Struct, frozen=True):
    role: Role
    limit: float
    step: int

    def explain(self, vote: Vote) -> str:
        assert isinstance(vote.value, float | int)
        side = "above" if vote.value > self.limit else "below" if vote.value < self.limit else "at"
        return f", {side} the scale-{self.role} threshold of {vote.rule.shown(self.limit)}"


class QueryThreshold(_Threshold, frozen=True):
    greater: bool

    def vote(self, rule: Rule, value: float, at: Situation, state: None) -> tuple[Vote, None]:
        crossed = value > self.limit if self.greater else value < self.limit
        if self.role is Role.OUT:
            # The query can't tell what the allocations on the way will change, so it waits for them.
            return Vote(
                rule, value, crossed, at.count + self.step if crossed and not at.coming else None
            ), None
        return Vote(
            rule, value, crossed, max(at.count - self.step, 0) if crossed and at.count else None
        ), None


class UsageThreshold(_Threshold, frozen=True):
    """No scale-in may push CPU past its scale-out threshold. Memory's guards only its own scale-ins."""

    opposite: float | None  # the same resource's threshold in the other direction

    def vote(self, rule: Rule, usage: Usage, at: Situation, state: None) -> tuple[Vote, None]:
        percent, carrying = usage.percent, usage.answering + usage.silent
        if self.role is Role.OUT:
            hot = percent * carrying > self.limit * (carrying + at.coming)
            need = _safe_count(usage, self.limit, at) if rule.signal.follows_load else 0
            if need == 1 and usage.worst * carrying < (self.opposite or IDLE_PERCENT):
                need = 0
            return Vote(
                rule, percent, percent > self.limit, at.count + self.step if hot else None, need
            ), None
        to = max(at.count - self.step, 0)
        if (
            self.opposite
            and not rule.signal.follows_load
            and (safe := _safe_count(usage, self.opposite, at)) > 1
        ):
            to = max(to, safe)
        low = usage.worst < self.limit
        # Nomad may stop the allocations that answer and keep the silent ones, so one more must stay.
        need = usage.silent + usage.absent + 1 if usage.silent else 0
        wants = to if low and to < at.count else None
        return Vote(rule, percent, percent < self.limit, wants, need, doubted=not low), None


def _safe_count(usage: Usage, threshold: float, at: Situation) -> int:
    """The lowest count that keeps this load at or under the threshold.

    Nomad may stop the working allocations and keep the others, so those come on top.
    """
    load = usage.worst * (usage.answering + usage.silent)
    return max(ceil(load / threshold - 1e-9), usage.silent + 1) + at.failing + usage.absent
