"""Fixed steps, taken while a reading is past a threshold."""

from math import ceil

from msgspec import Struct

from sherpa_py.model.readings import Usage
from sherpa_py.scaling.spec import Role, Rule, Situation, Vote

IDLE_PERCENT = 5  # of one allocation: a group that uses less CPU than this may go to 0


class _Threshold(Struct, frozen=True):
    role: Role
    limit: float
    step: int

    def explain(self, vote: Vote) -> str:
        assert isinstance(vote.value, float | int)
        if vote.value > self.limit:
            side = "above"
        elif vote.value < self.limit:
            side = "below"
        else:
            side = "at"
        return f", {side} the scale-{self.role} threshold of {vote.rule.shown(self.limit)}"


class QueryThreshold(_Threshold, frozen=True):
    greater: bool

    def vote(self, rule: Rule, value: float, at: Situation, state: None) -> tuple[Vote, None]:
        crossed = value > self.limit if self.greater else value < self.limit
        if self.role is Role.OUT:
            # The query can't tell what the allocations on the way will change, so it waits for them.
            wants = at.count + self.step if crossed and not at.coming else None
        else:
            wants = max(at.count - self.step, 0) if crossed and at.count else None
        return Vote(rule, value, crossed, wants), None


class UsageThreshold(_Threshold, frozen=True):
    """A threshold on the group's own CPU or memory use.

    No scale-in may push CPU past its scale-out threshold. Memory's guards only memory's own scale-ins.
    """

    opposite: float | None  # the same resource's threshold in the other direction

    def vote(self, rule: Rule, usage: Usage, at: Situation, state: None) -> tuple[Vote, None]:
        if self.role is Role.OUT:
            return self._vote_out(rule, usage, at), None
        return self._vote_in(rule, usage, at), None

    def _vote_out(self, rule: Rule, usage: Usage, at: Situation) -> Vote:
        carrying = usage.answering + usage.silent
        # The allocations on the way will take their part of the load.
        stays_above = usage.percent * carrying > self.limit * (carrying + at.coming)
        wants = at.count + self.step if stays_above else None
        need = _safe_count(usage, self.limit, at) if rule.signal.follows_load else 0
        last_one_is_idle = need == 1 and usage.worst * carrying < (self.opposite or IDLE_PERCENT)
        if last_one_is_idle:
            need = 0
        return Vote(rule, usage.percent, usage.percent > self.limit, wants, need)

    def _vote_in(self, rule: Rule, usage: Usage, at: Situation) -> Vote:
        wanted = max(at.count - self.step, 0)
        if self.opposite and not rule.signal.follows_load:
            safe = _safe_count(usage, self.opposite, at)
            if safe > 1:
                wanted = max(wanted, safe)
        surely_low = usage.worst < self.limit
        wants = wanted if surely_low and wanted < at.count else None
        # Nomad may stop the allocations that answer and keep the silent ones, so one more must stay.
        need = usage.silent + usage.absent + 1 if usage.silent else 0
        return Vote(rule, usage.percent, usage.percent < self.limit, wants, need, doubted=not surely_low)


def _safe_count(usage: Usage, threshold: float, at: Situation) -> int:
    """Returns the lowest count that keeps this load at or under the threshold.

    Nomad may stop the working allocations and keep the others, so those come on top.
    """
    load = usage.worst * (usage.answering + usage.silent)
    return max(ceil(load / threshold - 1e-9), usage.silent + 1) + at.failing + usage.absent
