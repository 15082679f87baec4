"""What `decide` takes and returns."""

from collections.abc import Mapping
from enum import StrEnum, auto
from math import inf

from msgspec import Struct

from sherpa_py.decide.census import Allocation, Answer, Census, Unknown
from sherpa_py.decide.reasons import ACTIONS, Reason
from sherpa_py.policy.model import Policy


class Override(Struct, frozen=True, rename="pascal"):
    """An operator's pause, or with a min or max, a pin."""

    since: float
    until: float | None = None
    reason: str = ""
    min: int | None = None
    max: int | None = None

    def lasts(self, now: float) -> bool:
        return self.until is None or now < self.until


class Scaling(Struct, frozen=True):
    """A scale call, by anyone, as Nomad recorded it."""

    time: float
    count: int
    event_id: str | None = None  # set when it was ours
    eval_id: str = ""


class Shortage(Struct, frozen=True):
    unplaced: int
    why: str


class Snapshot(Struct, frozen=True):
    """One group at one moment."""

    count: int
    census: Census
    queries: Mapping[str, Answer] = {}
    last_scaled: float = -inf  # by anyone, and never in the future
    last_scaling: Scaling | None = None  # on Nomad's clock
    submitted_at: float = 0  # when the job's current version was made
    job_created: int = 0  # tells the job from a purged one of the same name
    disconnected: int = 0  # allocations on disconnected nodes, which keep their places
    deploying: bool = False
    deployment_failed: bool = False  # of a version that our own scale call made
    failed_release: bool = False
    shortage: Shortage | None = None
    native_bounds: tuple[int, int] | None = None
    job_ceiling: int | None = None  # what Nomad's job_max_count leaves for this group
    clock_jump: float = 0  # the time of day, less `now`
    pause: Override | None = None
    pin: Override | None = None
    # None unless the group is an overflow target; then each short group's share, 0 until it is due.
    overflow: tuple[int, ...] | None = None
    drained: frozenset[str] = frozenset()  # allocations that just said that they are idle


class MadeUp(Struct, frozen=True, rename="pascal"):
    """The group as it was at a scale-out beside failing allocations."""

    count: int
    failing: int
    serving: int


class Kept(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """The part of the memory that is stored, because a new leader could not work it out."""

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


class Window(Struct, frozen=True):
    """The highest of a value's recent readings. It starts as infinity, since nothing has been seen."""

    peaks: tuple[tuple[float, float], ...] = ()  # (until when it held, value), falling in value
    latest: float = inf

    def add(self, value: float, now: float, span: float) -> "Window":
        # A reading holds until the next one replaces it.
        peaks = [peak for peak in self.peaks if peak[1] > self.latest and peak[0] > now - span]
        if span > 0:
            peaks.append((now, self.latest))
        return Window(tuple(peaks), value)

    @property
    def highest(self) -> float:
        return max(self.peaks[0][1], self.latest) if self.peaks else self.latest

    def last_at(self, level: float) -> float:
        """The last time that the value was `level` or more."""
        return max((time for time, value in self.peaks if value >= level), default=-inf)


class Memory(Struct, frozen=True):
    kept: Kept = Kept()
    lowest: Window = Window()  # the lowest count that each evaluation would have accepted
    demand: Mapping[str, tuple[tuple[float, float], ...]] = {}  # what targets.py remembers
    unknown_since: float | None = None
    missing_since: float | None = None
    mended_since: float | None = None  # since when more have served than at `kept.made_up`
    memory_steps: tuple[tuple[int, float], ...] = ()  # (count, memory use) at each scale-out for memory
    targets: tuple[object, ...] = ()  # what `demand` was measured against
    retries: int = 0
    retry_at: float | None = None


class Bounds(Struct, frozen=True):
    floor: int
    ceiling: int
    floor_by: str = "the policy's min"
    ceiling_by: str = "the policy's max"
    forced: bool = False  # the ceiling applies whatever the load


class Capacity(Struct, frozen=True):
    """The part of the count that is not serving."""

    coming: int  # ordered and on the way
    failing: int
    stranded: int = 0  # failed, and not replaced because our own scale call's deployment failed


class Role(StrEnum):
    OUT = auto()
    IN = auto()
    TARGET = auto()


CPU, MEMORY, QUERY = "nomad-cpu", "nomad-memory", "target-query"


class Check(Struct, frozen=True):
    """One reading, held against one threshold or target."""

    name: str
    role: Role
    value: float | Unknown
    limit: float
    crossed: bool = False
    wants: int | None = None  # the count that it asks for, where that differs from the present one
    need: int = 0  # no scale-in may go below this
    external: bool = False
    partial: str = ""  # why the value is only a lower bound


class Decision(Struct, frozen=True):
    count: int
    reason: Reason
    previous: int
    wanted: int  # the count that it is heading for, were nothing in the way
    bounds: Bounds | None = None
    checks: tuple[Check, ...] = ()
    until: float | None = None
    waiting_for: Allocation | None = None
    timed_out: bool = False  # the scale-in stops an allocation that is still busy
    detail: str = ""

    @property
    def acts(self) -> bool:
        return self.reason in ACTIONS


class Evaluation(Struct, frozen=True):
    """A decision with what it rested on. A group that is left alone has no snapshot."""

    time: float
    decision: Decision
    memory: Memory = Memory()
    policy: Policy | None = None
    snapshot: Snapshot | None = None
    counted: bool = True  # whether the decision's counts are known

    @property
    def count(self) -> int | None:
        return self.decision.count if self.counted else None
