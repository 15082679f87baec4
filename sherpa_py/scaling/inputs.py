"""The inputs and the state that every kind of target with a count has, and the data that it can ask for."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct

from sherpa_py.model.decision import Finding, Hold
from sherpa_py.model.readings import Answer
from sherpa_py.scaling.choice import Constraints, Observation
from sherpa_py.scaling.spec import Signal
from sherpa_py.scaling.window import Window


class CheckTargets(Struct, frozen=True):
    """A need: ask the metric sources whether a target that feeds them is down."""


class FullReading(Struct, frozen=True):
    """A need: wait for a turn in the budget for stats calls, and then replace every estimate."""

    overload: float
    waited: float  # seconds, in earlier evaluations


class SecondReading(Struct, frozen=True):
    """A need: repeat the full reading a moment later, in the same turn."""


class Fetched(Struct, frozen=True, gc=False, kw_only=True):
    """What an evaluation has read beyond the ordinary, and what more it could."""

    has_unchecked_targets: bool = False
    queries_estimated: bool = False  # a query read only a part of another group
    targets_left_out: tuple[str, ...] = ()  # why a source no longer waits for some of its targets
    cautions: tuple[Finding, ...] = ()  # why an answer may not mean what it seems to
    turn_refused: bool = False  # a full reading was needed, and the budget did not allow it in time
    turn_began: float | None = None  # when the budget allowed one
    read_twice: bool = False
    sampled_twice: bool = False


class CountInputs(Struct, frozen=True, kw_only=True):
    seen: Observation
    answers: Mapping[Signal, Answer] = {}  # to the policy's queries
    constraints: Constraints = Constraints()
    fetched: Fetched = Fetched()
    barred: Hold | None = None  # why no action would be tried, whatever is decided
    interval: float = 10  # the server's
    longest_wait: float = inf  # seconds, within which the budget should allow a full reading

    @property
    def estimated(self) -> bool:
        return self.fetched.queries_estimated or self.seen.estimated


class Suspicion(Struct, frozen=True, gc=False):
    """A rise in a part of a target, which a full reading is to confirm."""

    rise: float
    wanted: int  # the count that the estimate itself was heading for


class Estimating(Struct, frozen=True, gc=False):
    """What a target remembers of its estimates and its full readings."""

    watched: bool = False  # it is near a decision, or restless, so more of it is read
    suspicion: Suspicion | None = None
    noise: float = 0  # the last rise that a full reading did not bear out
    noisy_at: float = 0
    asking_since: float | None = None  # for a turn in the budget
    waiting_since: float | None = None  # for a reading of any kind
    read_in_full_at: float = -inf


class CountState(Struct, frozen=True, kw_only=True):
    lowest: Window = Window()  # the lowest count that each evaluation would have accepted
    rules: Mapping[object, object] = {}  # each strategy's own state
    estimating: Estimating = Estimating()
