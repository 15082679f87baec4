"""A decision, what it rested on, and what came of it. These are the same for every kind of target."""

from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from sherpa_py.model.account import Account
from sherpa_py.model.policy import SpecT
from sherpa_py.model.reasons import Reason

InputsT = TypeVar("InputsT")
StateT = TypeVar("StateT")
WhyT = TypeVar("WhyT")

WAIT_AS_OVERLOAD = 600  # seconds of waiting that weigh as much as an overload of 1
MOST_OVERLOAD = 10


class Basis(Struct, Generic[SpecT, InputsT, StateT], frozen=True):
    """The four arguments of a kind's `decide`. The same basis always gives the same decision."""

    spec: SpecT
    inputs: InputsT
    state: StateT
    now: float


class Decision(Struct, Generic[StateT, WhyT], frozen=True):
    """What a kind's `decide` returns. It has an action, or a need, or neither.

    The core reads none of `state`, `why`, `action` and `need`. It hands each back to the kind that made it.
    """

    reason: Reason
    state: StateT  # to pass to the next decision
    why: WhyT  # what the kind puts the decision into words from
    due: float  # when the next decision is due, unless the target changes before
    action: Any = None  # the change to make now
    need: Any = None  # more data to fetch, after which the target is decided again at once


class Hold(Struct, frozen=True):
    """Why no decision was made, or why its action was not carried out."""

    reason: Reason
    detail: str = ""


class Evaluation(Struct, frozen=True):
    """One pass of the core over a target. It has a decision, or a hold, or both."""

    time: float
    state: Any  # that the next evaluation starts from
    basis: Basis[Any, Any, Any] | None = None
    decision: Decision[Any, Any] | None = None
    hold: Hold | None = None
    count: int | None = None  # without a decision, the count that was last seen, if there is one

    @property
    def reason(self) -> Reason:
        outcome = self.hold or self.decision
        assert outcome
        return outcome.reason

    @property
    def acts(self) -> bool:
        """Whether it has an action that nothing has held."""
        return self.hold is None and self.decision is not None and self.decision.action is not None


class Step(Struct, frozen=True, kw_only=True):
    """An action, with what its intent and its event say of it."""

    action: Any
    message: str  # in words, for the platform's own history
    meta: dict[str, str] = {}
    count: int | None = None  # that it sets, if it sets one
    requested: bool = False  # an operator or a webhook asked for it
    event_id: str | None = None  # if one has been promised
    overload: float = 0  # the higher, the sooner it is served among those that wait
    gives_way: bool = False  # the other targets of its job may act first
    evaluation: Evaluation | None = None  # that decided it; a request made by hand has none
    account: Account | None = None  # for its event; the core makes that of a decision


class Finding(NamedTuple):
    """Something to report beside the decision."""

    kind: str
    sentence: str


def rank(overload: float, since: float) -> float:
    """A place in a line, lowest first. Waiting counts too, so that no scale-in is put off for ever."""
    return since / WAIT_AS_OVERLOAD - min(overload, MOST_OVERLOAD)
