"""A task group's policy, whichever syntax it came in."""

from functools import cached_property

from sherpa_py.kinds.group.decide.federation import Regions
from sherpa_py.model.gateways import HttpSettings
from sherpa_py.scaling.spec import CountSpec, Rule, Signal


class GroupSpec(CountSpec, frozen=True, kw_only=True):
    makes_up: bool = True  # for allocations that all fail, with no vote for it
    warmup: float = 0
    task: str | None = None
    fallback_count: int | None = None
    fallback_after: float = 300
    restores: bool = False
    overflow_to: tuple[str | None, str] | None = None  # a job, if it is another, and its group
    overflow_after: float = 0
    regions: Regions | None = None
    busy_above: float | None = None
    drain_at: tuple[str, str] | None = None  # a port label and a path
    drain_timeout: float = 0
    forecast: tuple[Rule, ...] = ()  # the rules whose demand is predicted
    supersedes: bool = False  # a scale-out may end the deployment of our own last step

    http: HttpSettings | None = None  # set if gateways pass requests to it
    idle_after: float = 0

    requests_only: bool = False  # the autoscaler is off, so the policy only drains for a request

    # Under a `defaults` block, a bound that nobody wrote moves no group. See `unwritten_bounds.py`.
    min_is_unwritten: bool = False
    max_is_unwritten: bool = False

    @property
    def measured_part(self) -> str | None:
        return self.task

    def smallest_step_in(self, count: int) -> int:
        """The fewest allocations that a scale-in from this count removes."""
        if self.busy_above or (self.drain_at and not self.dry_run):
            return 1  # Long work is waited for one allocation at a time.
        return max(round(count * self.dead_band), 1)

    @cached_property
    def graceful(self) -> bool:
        return bool(self.busy_above) or self.drains

    @cached_property
    def drains(self) -> bool:
        """Whether the allocations that will go are first made to stop taking work."""
        return bool(self.drain_at or self.http) and not self.dry_run

    @property
    def sleeps(self) -> bool:
        """Whether a lack of requests takes it to 0."""
        return self.http is not None and self.may_stop

    @cached_property
    def can_wake(self) -> bool:
        return self.http is not None or super().can_wake

    @cached_property
    def can_scale_in(self) -> bool:
        return self.sleeps or super().can_scale_in

    @cached_property
    def needs_stats(self) -> bool:
        return bool(self.busy_above) or any(rule.signal.own for rule in self.rules)

    @cached_property
    def figures(self) -> tuple[Signal, ...]:
        """The signals that are one of nomad-apm's figures of the group itself."""
        return tuple(dict.fromkeys(rule.signal for rule in self.rules if rule.signal.figure))
