"""What one decision for a task group passes to the next."""

from msgspec import Struct

from sherpa_py.kinds.group.decide.federation import Peer
from sherpa_py.kinds.group.decide.forecast import Forecast, Learned
from sherpa_py.kinds.group.decide.stored import StoredGroup
from sherpa_py.scaling.inputs import CountState


class MemoryStep(Struct, frozen=True):
    """The count and the use before a scale-out for memory, which may lower nothing."""

    count: int
    percent: float


class GroupState(CountState, frozen=True, kw_only=True):
    stored: StoredGroup = StoredGroup()
    forecast: Forecast | Learned = Learned()  # as it was stored, until a policy asks for a forecast
    wanted: int = 0  # by the last evaluation, if it had a full reading
    unknown_since: float | None = None
    missing_since: float | None = None
    mended_since: float | None = None  # since when more have served than at `stored.made_up`
    memory_steps: tuple[MemoryStep, ...] = ()
    retries: int = 0
    retry_at: float | None = None
    peers: tuple[Peer, ...] = ()  # the other regions, as last judged

    @property
    def memory_is_stuck(self) -> bool:
        return len(self.memory_steps) >= 2 or self.stored.fixed_heap is not None
