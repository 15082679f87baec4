"""What a decision takes and returns, for any kind of target."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.decide.forecast import Outlook
from sherpa_py.decide.limits import Bounds, Limit, Override
from sherpa_py.decide.pool.stored import PoolRecord
from sherpa_py.decide.reasons import ACTIONS, Reason
from sherpa_py.decide.regions import Ledger, Peer
from sherpa_py.decide.spec import Spec, Vote

WAIT_AS_OVERLOAD = 600  # seconds of waiting that weigh as much as an overload of 1
MOST_OVERLOAD = 10


class Finding(NamedTuple):
    """Something to report beside the decision."""

    kind: str
    sentence: str


class Observation(Struct, frozen=True):
    """One target at one moment. Each kind of target adds what its own decision needs."""

    count: int
    limits: tuple[Limit, ...] = ()  # that the platform sets
    scaled_at: float = -inf  # by anyone, on the platform's clock
    scaled_out: bool = False  # at that time
    deploying: bool = False
    failed_release: bool = False  # any scaling would restart its rollout

    @property
    def startup(self) -> float:
        """Seconds from an order until it runs, where that has been measured."""
        return 0

    @property
    def estimated(self) -> bool:
        """Whether only a part of it was read. Nothing may be done on such a reading."""
        return False

    @property
    def rise(self) -> float:
        """How many times higher its use is, if the rest has risen like the part that was read."""
        return 1

    def risen(self) -> "Observation":
        """As it is in that case."""
        return self

    def usage(self) -> dict[str, float]:
        """By resource, the percentages that are known."""
        return {}

    def findings(self, evaluation: "Evaluation") -> Iterator[Finding]:
        return iter(())

    def details(self, evaluation: "Evaluation") -> dict[str, list[str]]:
        """Its own sections of `explain`, by title."""
        return {}


class ScaleInRequest(Struct, frozen=True, rename="pascal"):
    """A scale-in that an operator or a webhook asked for, and that waits for the policy's drain."""

    event_id: str  # of the event that it ends in, whether it is carried out or called off
    time: float
    previous: int
    count: int
    meta: dict[str, str]
    strict: bool = True  # it is held to the policy's floor


class Constraints(Struct, frozen=True):
    """What bounds or holds a decision, whatever the load."""

    limits: list[Limit]
    pause: Override | None = None
    last_scaled: float = -inf  # never in the future
    last_was_out: bool = False
    time_of_day: float = 0
    request: ScaleInRequest | None = None

    def cooldown_ends(self, spec: Spec, scale_out: bool, now: float) -> float | None:
        cooldown = spec.cooldown_out if scale_out else spec.cooldown_in
        cooldown = max(cooldown, spec.cooldown_after_out if self.last_was_out else spec.cooldown_after_in)
        return self.last_scaled + cooldown if cooldown and now < self.last_scaled + cooldown else None


class MadeUp(Struct, frozen=True, rename="pascal"):
    """The group as it was at a scale-out beside failing allocations."""

    count: int
    failing: int
    serving: int


class FixedHeap(Struct, frozen=True, rename="pascal"):
    """Memory use that the steps from one count to another did not change."""

    count: int
    reached: int
    percent: float


class StoredState(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """The part of a controller's state that a new leader could not work out."""

    count: int | None = None
    submitted_at: float = 0
    lowered_from: int | None = None  # by a redeploy
    lowered_at: float = 0
    unplaced: int = 0
    unplaced_since: float | None = None
    overflow_base: int | None = None
    waiting: dict[str, float] = {}  # allocations that a scale-in waits for, and since when
    job_created: int = 0
    made_up: MadeUp | None = None
    parked: bool = False  # a ceiling holds, or held, the group at 0
    blind_at_zero: tuple[str, ...] = ()  # waking queries that had no series while the group was at 0
    regions: Ledger | None = None
    pool: PoolRecord | None = None
    fixed_heap: FixedHeap | None = None
    policy_file: str | None = None  # the name of the file that has its policy, or had it and is in doubt


class Point(Struct, frozen=True, gc=False):
    time: float
    value: float


class Window(Struct, frozen=True):
    """The highest of a value's recent readings. It starts as infinity, since nothing has been seen."""

    peaks: tuple[Point, ...] = ()  # each with the time until which it held, falling in value
    latest: float = inf

    def add(self, value: float, now: float, span: float) -> "Window":
        # A reading holds until the next one replaces it.
        peaks = [peak for peak in self.peaks if peak.value > self.latest and peak.time > now - span]
        if span > 0:
            peaks.append(Point(now, self.latest))
        return Window(tuple(peaks), value)

    @property
    def highest(self) -> float:
        return max(self.peaks[0].value, self.latest) if self.peaks else self.latest

    def last_at(self, level: float) -> float:
        """The last time that the value was `level` or more."""
        return max((peak.time for peak in self.peaks if peak.value >= level), default=-inf)


class MemoryStep(Struct, frozen=True):
    """The count and the use before a scale-out for memory, which may lower nothing."""

    count: int
    percent: float


class ControllerState(Struct, frozen=True):
    """What one evaluation passes to the next."""

    stored: StoredState = StoredState()
    lowest: Window = Window()  # the lowest count that each evaluation would have accepted
    rules: Mapping[object, object] = {}  # each strategy's own state
    unknown_since: float | None = None
    missing_since: float | None = None
    mended_since: float | None = None  # since when more have served than at `stored.made_up`
    memory_steps: tuple[MemoryStep, ...] = ()
    retries: int = 0
    retry_at: float | None = None
    peers: tuple[Peer, ...] = ()  # the other regions, as last judged
    own: object = None  # what only its kind of target keeps; a failed read leaves it as it is

    @property
    def memory_is_stuck(self) -> bool:
        return len(self.memory_steps) >= 2 or self.stored.fixed_heap is not None


class Proposal(Struct, frozen=True):
    """Where the count should go or why it can't, before pauses and waits have had their say."""

    reason: Reason
    wanted: int
    until: float | None = None


class Decision(Struct, frozen=True):
    count: int
    reason: Reason
    previous: int
    wanted: int  # the count that it is heading for, were nothing in the way
    bounds: Bounds | None = None
    votes: tuple[Vote, ...] = ()
    until: float | None = None
    timed_out: bool = False  # the scale-in stops an allocation that is still busy
    detail: str = ""
    instances: tuple[str, ...] = ()  # that a pool's scale-in removes
    request: ScaleInRequest | None = None  # that it carries out, or still waits to

    @property
    def acts(self) -> bool:
        return self.reason in ACTIONS

    @property
    def overload(self) -> float:
        """How many times more it needs than it has, if it is heading out. Otherwise 0."""
        if self.wanted <= self.previous:
            return 0
        count = max(self.previous, 1)
        asking = (vote.load(count) for vote in self.votes if (vote.wants or 0) > self.previous)
        return max(1, (self.bounds.floor if self.bounds else 0) / count, *asking)


def rank(overload: float, since: float) -> float:
    """A place in a line, lowest first. Waiting counts too, so that no scale-in is put off for ever."""
    return since / WAIT_AS_OVERLOAD - min(overload, MOST_OVERLOAD)


class Evaluation(Struct, frozen=True):
    """A decision with what it rested on. A target that is left alone has no observation."""

    time: float
    decision: Decision
    state: ControllerState = ControllerState()
    spec: Spec | None = None
    observation: Observation | None = None
    counted: bool = True  # whether the decision's counts are known
    forecast: Outlook | None = None
    findings: tuple[Finding, ...] = ()  # beside those of the observation
    queries_estimated: bool = False

    @property
    def count(self) -> int | None:
        return self.decision.count if self.counted else None

    @property
    def estimated(self) -> bool:
        return self.queries_estimated or (self.observation is not None and self.observation.estimated)
