"""What the control loop needs of a thing whose count it sets."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from sherpa_py.decide.model import Constraints, ControllerState, Decision, Observation, StoredState
from sherpa_py.decide.readings import Answer, Unknown
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.spec import Signal, Spec
from sherpa_py.policy.model import GroupKey, JobKey
from sherpa_py.policy.resolver import Resolved
from sherpa_py.store.records import GroupRecord, Intent

Decide = Callable[
    [Spec, Any, Mapping[Signal, Answer], Constraints, ControllerState, float],
    tuple[Decision, ControllerState],
]


class BlockedError(Exception):
    """A read or write did not happen. With the reason `UNSETTLED`, a write's outcome is not known."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


class ConflictError(BlockedError):
    """A write was refused for something that a new decision would take into account."""


class Revision(Struct, frozen=True):
    """A count, and the version of the target that has it. A write names the one that it was decided on."""

    count: int
    index: int
    version: int


class Outcome(Struct, frozen=True):
    time: float
    eval_id: str = ""
    error: str = ""  # why the write changed nothing


class Target(Protocol):
    """The methods that are awaited raise BlockedError."""

    key: GroupKey
    heavy: bool  # deciding takes long enough to need a thread

    @property
    def decide(self) -> Decide:
        """A pure function, of this kind of target's own observation."""

    def policy(self) -> Resolved: ...

    def revision(self) -> Revision | Unknown | None:
        """As last seen: unknown until it has been read, and None if there is no such target."""

    async def collect(self, spec: Spec | None, stored: StoredState) -> None:
        """Take the slow readings, once for each evaluation."""

    async def observe(self, spec: Spec, stored: StoredState) -> Observation: ...

    async def refresh(self) -> Revision | None:
        """Read afresh all that a write rests on."""

    async def apply(self, event_id: str, intent: Intent, message: str, guard: Callable[[], None]) -> str:
        """Set the count, and return the platform's ID for the change. `guard` runs last thing before it."""

    async def settle(self, event_id: str, intent: Intent) -> Outcome | None:
        """What became of a write that got no clear answer. None while it could still land."""

    def stand_down(self, stored: StoredState, for_good: bool) -> StoredState:
        """What stays stored once no decision backs its drains: for lack of readings, or of a policy."""

    async def follow(self, record: GroupRecord) -> None:
        """Start and end drains to match a record that a successor would find."""


@runtime_checkable
class Sampled(Protocol):
    """A target whose own use is read in samples too short to act on alone, and in a large fleet in part."""

    watched: bool  # while this is set, more of it is read

    async def sample_all(self) -> None:
        """Replace what `collect` read with a full reading."""

    async def sample_again(self) -> None:
        """Replace what `collect` read with later samples, as far as they come within a few seconds."""

    def close(self) -> None:
        """It will not be read again."""


class StatsBudget(Protocol):
    """A limit on how much the targets may read, all together."""

    async def turn(self, rank: float, patience: float) -> bool:
        """Whether it allows for a full reading, within `patience` seconds."""

    def longest_wait(self, interval: float) -> float:
        """Within how many seconds a target with this interval should get a reading that it waits for."""

    def figures(self) -> dict[str, float]:
        """By the names of their metrics. Safe to call from any thread."""

    def notes(self) -> tuple[str, ...]:
        """What an operator should know of it."""


class TargetKind(Protocol):
    @property
    def loaded(self) -> bool:
        """Whether all of them have been read once."""

    def watches(self, key: GroupKey) -> bool: ...

    def keys(self, job: JobKey | None) -> Iterable[GroupKey]:
        """Those of one job, or with None, all that may have a policy."""

    def target(self, key: GroupKey, record: GroupRecord) -> Target: ...

    def problems(self) -> list[str]: ...

    async def finish(self) -> None:
        """Wait for the writes that outlast their `apply`."""


class Inbox:
    """Events only enqueue a key: that of a job that changed, or None for all. A standby keeps none."""

    def __init__(self) -> None:
        self.open = False
        self._keys: dict[JobKey | None, None] = {}
        self._filled = asyncio.Event()

    def put(self, key: JobKey | None) -> None:
        if self.open:
            self._keys[key] = None
            self._filled.set()

    async def take(self) -> list[JobKey | None]:
        await self._filled.wait()
        self._filled.clear()
        keys, self._keys = list(self._keys), {}
        return keys
