"""A parameterized job at one moment, and what one decision passes to the next."""

from msgspec import Struct

from sherpa_py.model.children import Child
from sherpa_py.scaling.ceiling import KnownCeiling
from sherpa_py.scaling.choice import Observation
from sherpa_py.scaling.inputs import CountInputs, CountState
from sherpa_py.scaling.window import TimedValue


class WaitingChild(Struct, frozen=True):
    """The child that has waited longest for room."""

    id: str
    why: str
    is_outdated: bool  # it is a copy of an older version of the job


class DispatchObservation(Observation, frozen=True, kw_only=True):
    """Its `count` is that of the children which are pending or running, whoever dispatched them."""

    running: int = 0
    unplaced: int = 0  # of those that have waited for room for some time
    waiting: WaitingChild | None = None
    ended: tuple[Child, ...] = ()  # Sherpa's latest, of the job's present version; the last to end is last
    job_created: int = 0


class DispatchInputs(CountInputs, frozen=True, kw_only=True):
    seen: DispatchObservation


class DispatchCheckpoint(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """What a new leader must be told. It reads all else off the children."""

    job_created: int = 0  # tells the job from a purged one of the same name
    ceiling: KnownCeiling | None = None


class DispatchState(CountState, frozen=True, kw_only=True):
    stored: DispatchCheckpoint = DispatchCheckpoint()
    level: TimedValue | None = None  # the backlog, and the time of day since which it has not changed
