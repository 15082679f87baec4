"""The jobs that have been dispatched from a parameterized job."""

from enum import StrEnum, auto

from msgspec import Struct


class ChildState(StrEnum):
    PENDING = auto()
    UNPLACED = auto()  # pending, or running in part, and Nomad has no room for it
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    STOPPED = auto()  # by somebody, which says nothing of its work


class Child(Struct, frozen=True, gc=False):
    id: str
    state: ChildState
    submitted_at: float
    create_index: int
    modify_index: int  # orders those that have ended
    # These two are set if Sherpa dispatched it.
    number: int = 0  # which counts up from child to child
    batch: str = ""  # the start of the ID of its event

    @property
    def is_active(self) -> bool:
        return self.state in (ChildState.PENDING, ChildState.UNPLACED, ChildState.RUNNING)
