"""One shape for every event, as the API, `sherpa events`, `explain` and the pages show it."""

from enum import StrEnum, auto

from msgspec import Struct

from sherpa_py.model.account import Cause
from sherpa_py.model.keys import TargetKey


class EventKind(StrEnum):
    AUTOSCALER = auto()  # an action that Sherpa decided on
    REQUEST = auto()  # an action that somebody asked Sherpa for
    OTHER = auto()  # a scaling that Sherpa did not make
    HOLD = auto()


# docs/events.md describes the fields. A docstring here would show in the API's description.
class ListedEvent(Struct, frozen=True, kw_only=True):
    Namespace: str
    Job: str
    Group: str
    ID: str
    Kind: EventKind
    Time: float
    Direction: str = ""  # "in" or "out", if a count changed
    Change: int = 0
    From: int | None = None
    To: int | None = None
    Seconds: float | None = None  # how long a hold has lasted
    Ongoing: bool = False
    Reason: str
    Summary: str
    Readings: tuple[str, ...] = ()
    Behind: Cause | None = None
    Error: str = ""  # why the action failed
    Meta: dict[str, str] = {}

    @property
    def key(self) -> TargetKey:
        return TargetKey(self.Namespace, self.Job, self.Group)
