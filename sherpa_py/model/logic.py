"""The pure half of a kind of target: how it decides, and how it puts a decision into words."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple

from msgspec import Struct

from sherpa_py.model.account import Grounds
from sherpa_py.model.decision import Decision, Evaluation, Finding, InputsT, StateT, Step
from sherpa_py.model.history import Load
from sherpa_py.model.limits import Bounds
from sherpa_py.model.policy import SpecT
from sherpa_py.model.rollouts import Rollout
from sherpa_py.support.hiding import Hider, Masks

if TYPE_CHECKING:
    from sherpa_py.model.report import Report

Labels = tuple[tuple[str, str], ...]  # of one series of a metric
Remedy = str | Callable[["Report"], str]


class Description(Struct, frozen=True):
    """An evaluation, as status, the UI, the metrics and the log show it. What a kind lacks stays None."""

    summary: str
    detail: str = ""  # the cause that the summary names, if it names one
    findings: tuple[Finding, ...] = ()
    usage: Mapping[str, float] = {}  # by resource, the percentages that are known
    count: int | None = None
    wanted: int | None = None  # the count that it is heading for, were nothing in the way
    bounds: Bounds | None = None
    until: float | None = None  # the end of the wait that the summary names
    estimated: bool = False  # only a part of the target was read
    deploying: bool | None = None  # None if the target was not observed
    rollout: Rollout | None = None  # of its job, if one is in the way
    cost: float | None = None  # an hour, at the price that its policy gives
    series: Mapping[str, tuple[Labels, ...]] | None = None  # by metric, the series that read 1


class Notice(NamedTuple):
    """News for the webhook."""

    kind: str
    sentence: str
    reason: str


class Logic(ABC, Generic[SpecT, InputsT, StateT]):
    """No method does I/O or reads a clock, so a decision can be replayed with no cluster."""

    name: ClassVar[str]  # of the kind, in `/v1/status` and in sentences
    title: ClassVar[str]  # of the kind, on a page
    unit: ClassVar[str] = ""  # what its count counts
    announces_actions: ClassVar[bool] = True  # to the webhook; False where they are routine
    heavy: ClassVar[bool] = False  # deciding takes long enough to need a thread
    # What to do, by reason or by a finding's kind. A text's words in braces come from `remedy_words`.
    remedies: ClassVar[Mapping[str, Remedy]] = {}

    @abstractmethod
    def decide(self, spec: SpecT, inputs: InputsT, state: StateT, now: float) -> Decision[StateT, Any]:
        """The whole decision for an enabled policy."""

    @abstractmethod
    def step(self, evaluation: Evaluation) -> Step:
        """What to record of the evaluation's action."""

    @abstractmethod
    def describe(self, evaluation: Evaluation, unreadable: Collection[str] = ()) -> Description:
        """Puts an evaluation into words, naming no job of the namespaces in `unreadable`."""

    def sections(self, report: "Report", time_of_day: float) -> dict[str, list[str]]:
        """The kind's own sections of `explain`, by title."""
        return {}

    def load(self, evaluation: Evaluation) -> Load:
        """What its history keeps for a simulation."""
        return Load()

    def grounds(self, report: "Report") -> Grounds:
        """What an event keeps of the report's decision, beside its sentence."""
        return Grounds()

    def remedy_words(self, report: "Report") -> Mapping[str, str]:
        return {}

    def stated_bounds(self, spec: SpecT) -> Bounds | None:
        """The policy's own min and max, which are shown while the target is left alone."""
        return None

    def news(self, evaluation: Evaluation, before: Evaluation) -> Iterable[Notice]:
        """What the webhook is told, beside actions and trouble."""
        return ()

    def namespaces_named(self, evaluation: Evaluation) -> set[str]:
        """The namespaces, apart from the target's own, whose jobs the description and the sections name."""
        return set()

    def masks(self, report: "Report", hider: Hider) -> Masks:
        """How a record of this report does without secrets. The decision must come out the same."""
        return {}

    def namespaces_recorded(self, evaluation: Evaluation) -> frozenset[str] | None:
        """The namespaces whose jobs a record tells of. None for a kind that sees only its own."""
        return None
