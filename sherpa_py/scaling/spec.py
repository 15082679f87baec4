"""The one model that every policy syntax compiles to: bounds, timing and a list of rules.

A rule is a signal and a strategy. The signal says what to read, and the strategy turns that reading into a
vote. Nothing from here on knows which syntax a policy came in, or what its keys were called.
"""

from collections.abc import Mapping
from enum import StrEnum, auto
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from sherpa_py.model.limits import Limit, Rank, Schedule
from sherpa_py.model.policy import Spec
from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.hours import Hours
from sherpa_py.support.text import AS_WRITTEN, figure
from sherpa_py.support.values import MAX_COUNT

ALLOCATIONS = "allocations"  # the source of a group's own use, which is read with the group itself
POOL = "pool"  # likewise for a node pool
GATEWAYS = "@gateways"  # likewise for a group's requests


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
IN_FLIGHT = Signal(GATEWAYS, "requests in flight")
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
    least: int = 0  # no scale-in may go below this count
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


@runtime_checkable
class SelfWorded(Protocol):
    """A strategy whose reading means nothing under the name of its check."""

    def in_words(self, reading: float) -> str:
        """The whole clause, in place of the rule's title and its value."""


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

    @property
    def limits(self) -> tuple[float, ...]:
        """What its readings are held against. A strategy with more than its one `limit`, or none, says so."""
        return getattr(self.strategy, "limits", (self.strategy.limit,))

    def shown(self, limit: float) -> str:
        """A limit as the policy has it, with its unit."""
        return self._with_unit(limit, figure(limit, digits=AS_WRITTEN))

    def shown_reading(self, value: float) -> str:
        """A reading with its unit, and with the digits that tell it from the limits."""
        digits = 2 if self.signal.own else 6
        return self._with_unit(value, figure(value, *self.limits, digits=digits))

    def _with_unit(self, value: float, text: str) -> str:
        if self.signal.figure.endswith("_memory"):
            return f"{value:,.0f} bytes"
        return f"{text}%" if self.signal.own else text


class CountSpec(Spec, frozen=True, kw_only=True):
    """The settings of any target that has a count.

    Times are in seconds. A default here switches its feature off; each syntax has defaults of its own.
    """

    min_count: int
    max_count: int
    rules: tuple[Rule, ...] = ()
    schedules: tuple[Schedule, ...] = ()
    cooldown_out: float = 0
    cooldown_in: float = 0
    cooldown_after_out: float = 0  # these two hold both directions, and the last action picks between them
    cooldown_after_in: float = 0
    hours: Hours | None = None  # outside them, nothing of the policy applies
    max_is_forced: bool = False
    ceiling_query: Signal | None = None
    scale_in_delay: float = 0
    unanimous: bool = True  # every rule that can scale in must agree to
    dead_band: float = 0  # the least step in, as a share of the count
    request_step_out: int = 1
    request_step_in: int = 1
    max_step_out: int | None = None
    max_step_in: int | None = None
    spelling: Mapping[str, str] = {}  # by field, the key that a message should tell the user to change

    @property
    def measured_part(self) -> str | None:
        """The part of the target that its own signals read. Strategies start anew when it changes."""
        return None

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
    def queries(self) -> tuple[Signal, ...]:
        signals = dict.fromkeys(rule.signal for rule in self.rules)
        if self.ceiling_query:
            signals[self.ceiling_query] = None
        return tuple(s for s in signals if s.source not in (ALLOCATIONS, POOL, GATEWAYS) and s != NOTHING)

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
