"""The one model that every policy syntax compiles to: bounds, timing and a list of rules.

A rule is a signal and a strategy. The signal says what to read, and the strategy turns that reading into a
vote. Nothing from here on knows which syntax a policy came in, or what its keys were called.
"""

from collections.abc import Mapping
from enum import StrEnum, auto
from functools import cached_property
from typing import Any, Protocol

from msgspec import Struct

from sherpa_py.decide.hours import Hours
from sherpa_py.decide.limits import Limit, Rank, Schedule
from sherpa_py.decide.pool.settings import PoolSpec
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.regions import Regions
from sherpa_py.support.values import MAX_COUNT

ALLOCATIONS = "allocations"  # the source of a group's own use, which is read with the group itself
POOL = "pool"  # likewise for a node pool


class Question(Struct, frozen=True):
    """For a strategy plugin."""

    strategy: str  # its label
    check: str
    settings: tuple[tuple[str, str], ...]
    points: tuple[float, ...] = ()  # these two are filled in as it is asked
    count: int = 0


class Signal(Struct, frozen=True, cache_hash=True):
    source: str  # a metric source's label
    query: str
    follows_load: bool = True  # memory doesn't: a process holds it however idle it is
    window: float = 0  # seconds of points to read; 0 asks for one moment
    offset: float = 0  # how long before now that ends
    interval: float = 0  # how often it is read, if its policy sets that
    figure: str = ""  # of a group's own use, as nomad-apm names it; else the mean share of the reservation
    of_all_regions: bool = False  # a total, of which this region serves its share
    question: Question | None = None  # the reading is then that plugin's advice
    careful: bool = False  # an action rests on it, so it is no estimate, and its source looks for gaps

    @property
    def own(self) -> bool:
        return self.source == ALLOCATIONS


CPU, MEMORY = Signal(ALLOCATIONS, "cpu"), Signal(ALLOCATIONS, "memory", follows_load=False)
NOTHING = Signal("", "")  # for a strategy that needs no reading
_RESTING = Limit(Rank.POLICY, "nothing, outside the policy's schedule", 0, MAX_COUNT)


class Role(StrEnum):
    """The directions in which a strategy can move the count."""

    OUT = auto()
    IN = auto()
    TARGET = auto()  # both


class OnError(StrEnum):
    """What a rule's unknown reading means for the other rules."""

    BLOCK = auto()  # they may scale out, but not in
    IGNORE = auto()
    FAIL = auto()  # they may do neither


class Situation(Struct, frozen=True, gc=False):
    """What a strategy may know beside its reading."""

    now: float
    count: int
    coming: int = 0  # ordered and on the way, the warming ones included
    warming: int = 0
    failing: int = 0
    startup: float = 0  # seconds from an order until it serves
    since_scaled: float = 0
    smallest_step_in: int = 1
    may_stop: bool = False  # the floor is 0, or can be
    unplaced: int = 0
    time_of_day: float = 0  # unlike `now`, it follows the clock's jumps
    finished: int = 0  # places of a batch job that `count` leaves out


class Vote(Struct, frozen=True):
    rule: "Rule"
    value: float | Unknown
    crossed: bool = False
    wants: int | None = None  # the count that it asks for, where that differs from the present one
    need: int = 0  # no scale-in may go below this
    partial: str = ""  # why the value is only a lower bound
    doubted: bool = False  # it would ask for less, but for silent allocations
    note: str = ""  # for its strategy's sentence
    futile: bool = False  # it would ask for more, but more did not lower the value
    demand: float | None = None  # in allocations at the target, from a strategy that knows it
    saturated: bool = False  # the demand is only what a limit lets through

    @property
    def role(self) -> Role:
        return self.rule.strategy.role

    def load(self, count: int) -> float:
        """The reading over its limit, or 0 where that is not known."""
        if self.demand is not None:
            return self.demand / count
        limit = self.rule.strategy.limit
        return 0 if isinstance(self.value, Unknown) or limit <= 0 else self.value / limit


class Strategy(Protocol):
    """A frozen value, so that a strategy whose settings change starts with no state."""

    @property
    def role(self) -> Role: ...

    @property
    def limit(self) -> float:
        """What readings are held against, for events and charts."""

    def vote(self, rule: "Rule", reading: Any, at: Situation, state: Any) -> tuple[Vote, Any]:
        """The reading is known: a number, or a group's own `Usage`. The state is None at first."""

    def explain(self, vote: Vote) -> str:
        """What follows the value in a sentence, as in "CPU is 95%, above the threshold"."""


class Rule(Struct, frozen=True, cache_hash=True):
    name: str  # in events
    title: str  # in sentences
    signal: Signal
    strategy: Strategy
    key: str = ""  # what a message should tell the user to change
    # A check that asks for no change outweighs one that asks for less, unless both are in one named group.
    group: str | None = None  # "" for a check in none; None for a rule that is no such check
    on_error: OnError = OnError.BLOCK
    hours: Hours | None = None

    def shown(self, value: float) -> str:
        if self.signal.figure.endswith("_memory"):
            return f"{value:,.0f} bytes"
        return f"{value:.6g}{'%' if self.signal.own else ''}"


class Spec(Struct, frozen=True, dict=True, kw_only=True):
    """Times are in seconds. A default here switches its feature off; each syntax has defaults of its own."""

    enabled: bool = True
    dry_run: bool = False
    min_count: int
    max_count: int
    rules: tuple[Rule, ...] = ()
    schedules: tuple[Schedule, ...] = ()
    cooldown_out: float = 0
    cooldown_in: float = 0
    cooldown_after_out: float = 0  # these two hold both directions, and the last action picks between them
    cooldown_after_in: float = 0
    interval: float | None = None  # in place of the server's
    hours: Hours | None = None  # outside them, nothing of the policy applies
    max_is_forced: bool = False
    makes_up: bool = True  # for allocations that all fail, with no vote for it
    scale_in_delay: float = 0
    unanimous: bool = True  # every rule that can scale in must agree to
    dead_band: float = 0  # the least step in, as a share of the count
    request_step_out: int = 1
    request_step_in: int = 1
    max_step_out: int | None = None
    max_step_in: int | None = None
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
    pool: PoolSpec | None = None
    forecast: tuple[Rule, ...] = ()  # the rules whose demand is predicted
    supersedes: bool = False  # a scale-out may end the deployment of our own last step
    spelling: Mapping[str, str] = {}  # by field, the key that a message should tell the user to change

    def key_for(self, field: str) -> str:
        return self.spelling.get(field, field)

    def resting(self, time_of_day: float) -> bool:
        return self.hours is not None and not self.hours.hold(time_of_day)

    def limits_at(self, time_of_day: float) -> list[Limit]:
        if self.resting(time_of_day):
            return [_RESTING]
        return [*self._own_limits, *(s.limit for s in self.schedules if s.ends(time_of_day))]

    @cached_property
    def _own_limits(self) -> tuple[Limit, Limit]:
        return (
            Limit(Rank.POLICY, "the policy's min", floor=self.min_count),
            Limit(Rank.POLICY, "the policy's max", ceiling=self.max_count, forced=self.max_is_forced),
        )

    @cached_property
    def graceful(self) -> bool:
        return bool(self.busy_above or (self.drain_at and not self.dry_run))

    @cached_property
    def needs_stats(self) -> bool:
        return bool(self.busy_above) or any(rule.signal.own for rule in self.rules)

    @cached_property
    def queries(self) -> tuple[Signal, ...]:
        signals = dict.fromkeys(rule.signal for rule in self.rules)
        return tuple(s for s in signals if s.source not in (ALLOCATIONS, POOL) and s is not NOTHING)

    @cached_property
    def figures(self) -> frozenset[Signal]:
        return frozenset(rule.signal for rule in self.rules if rule.signal.figure)

    @cached_property
    def waking(self) -> frozenset[Signal]:
        """The signals that could raise the count from 0, where a group has no use of its own to read."""
        return frozenset(r.signal for r in self.rules if not r.signal.own and r.strategy.role is not Role.IN)

    @cached_property
    def can_wake(self) -> bool:
        # The policy's own min returns when a schedule ends.
        return bool(self.waking) or any(s.min_count or self.min_count for s in self.schedules)

    @cached_property
    def may_stop(self) -> bool:
        return not self.min_count or any(schedule.min_count == 0 for schedule in self.schedules)

    @cached_property
    def can_scale_in(self) -> bool:
        return any(rule.strategy.role is not Role.OUT for rule in self.rules)
