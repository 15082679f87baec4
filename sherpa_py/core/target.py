"""What the core needs of one target: the half of its kind that observes and acts.

An evaluation calls `collect` once. It calls `observe` before each decision, and `fetch` for a decision that
needs more data. For an action it calls `refresh`, has the decision made again, and calls `act`. Last, it
stores the `checkpoint` if that has changed, and calls `conclude`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, Generic

from msgspec import Struct

from sherpa_py.model.decision import Evaluation, Hold, InputsT, StateT, Step
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Resolved, SpecT
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.store.schema import NO_CHECKPOINT, Intent
from sherpa_py.store.tables import Edit

Guard = Callable[[], None]  # raises unless this server may still write


class BlockedError(Exception):
    """A read or a write has not been completed, for a reason that the target's report will give."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail

    @property
    def hold(self) -> Hold:
        return Hold(self.reason, self.detail)


class ConflictError(BlockedError):
    """A write was refused for something that a new decision would take into account."""


class CallUnderWayError(BlockedError):
    """A write has been sent, and takes longer than an evaluation waits. Its intent stays open."""

    def __init__(self, detail: str) -> None:
        super().__init__(Reason.UNREADY, detail)


class Revision(Struct, frozen=True):
    """Which state of a target was read. A write names the revision that it was decided on."""

    index: int  # changes whenever the target does
    version: int = 0
    count: int | None = None  # for a target that has one


class Outcome(Struct, frozen=True):
    """What became of a write."""

    time: float
    eval_id: str = ""
    error: str = ""  # why the write changed nothing
    count: int | None = None  # that it reached, where a write can land in part


class Lapse(Enum):
    """Why a state is no longer backed by decisions."""

    FAILED_READ = auto()  # this evaluation could not observe the target
    GAP = auto()  # the target was not watched for a long time, or its evaluation failed
    LEFT_ALONE = auto()  # it has no policy that runs


class Target(ABC, Generic[SpecT, InputsT, StateT]):
    """The methods that are awaited may raise BlockedError. A kind overrides only what it needs."""

    __slots__ = ()

    key: TargetKey

    @abstractmethod
    def policy(self) -> Resolved: ...

    @abstractmethod
    def first_state(self) -> StateT:
        """The state to start from, with what the stored checkpoint says."""

    @abstractmethod
    def revision(self) -> Revision | Unknown | None:
        """As last seen: unknown until it has been read, and None if there is no such target."""

    @abstractmethod
    async def observe(self, spec: SpecT, state: StateT, barred: Hold | None) -> InputsT:
        """The inputs of a decision. `barred` is why no action would be tried just now, if that is so."""

    @abstractmethod
    async def refresh(self) -> Revision | None:
        """Reads afresh all that a write rests on."""

    @abstractmethod
    async def act(self, step: Step, event_id: str, intent: Intent, guard: Guard) -> str:
        """Carries the action out, and returns the platform's ID for it. `guard` runs last thing before.

        What it raises says what becomes of the intent. CallUnderWayError, or the reason `UNSETTLED`, leaves
        it open for `settle`. ConflictError, or the reason `DEPLOYING`, is a wait, and drops it. Any other
        is a failed event.
        """

    @abstractmethod
    async def settle(self, event_id: str, intent: Intent) -> Outcome | None:
        """What became of a write that got no clear answer. None while it could still land."""

    def spec_without_autoscaler(self) -> SpecT | None:
        """What still applies of its policy while the autoscaler is switched off."""
        return None

    async def glance(self) -> bool:
        """Takes a cheap look at a target whose decision is not due, and says if it should be all the same."""
        return True

    async def collect(self, spec: SpecT | None, state: StateT) -> None:
        """Takes the slow readings, once for each evaluation. It may also retry what is left to undo."""
        return

    async def fetch(self, need: Any) -> None:
        """Gets the data that a decision needs, so that the next `observe` has it."""
        raise TypeError(f"a decision needs {need!r}, which its kind can't fetch")

    def edits_with(self, event_id: str) -> list[Edit]:
        """What is stored together with an event."""
        return []

    def stand_down(self, state: StateT, lapse: Lapse) -> StateT:
        """What is left of the state after a lapse."""
        return state

    def has_loose_ends(self, state: StateT) -> bool:
        """Whether it must still be evaluated, although its policy has gone."""
        return False

    def checkpoint(self, evaluation: Evaluation) -> bytes:
        """What a new leader could not work out, as a JSON object."""
        return NO_CHECKPOINT

    def state_if_unstored(self, evaluation: Evaluation) -> StateT:
        """The evaluation's state, without whatever must not start unless its checkpoint has been stored."""
        state: StateT = evaluation.state
        return state

    async def end_called_off(self, going_on: StateT) -> None:
        """Ends at once what this state, from `state_if_unstored`, no longer has."""
        return

    async def follow(self, evaluation: Evaluation) -> None:
        """Starts what the checkpoint that has just been stored calls for, such as a drain."""
        return

    async def conclude(self, evaluation: Evaluation) -> None:
        """Is told how each evaluation ended."""
        return

    def close(self) -> None:
        """Is told that it will not be evaluated again."""
        return


AnyTarget = Target[Any, Any, Any]
