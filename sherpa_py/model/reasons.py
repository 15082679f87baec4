"""Why a group's count changes or stays. Logs, metrics, `explain` and the UI share these names."""

from enum import StrEnum, auto


class Reason(StrEnum):
    # Something changes.
    SCALE_OUT = auto()
    SCALE_IN = auto()
    BELOW_FLOOR = auto()
    ABOVE_CEILING = auto()
    RETRY_PLACEMENT = auto()
    DISPATCH = auto()
    RESIZE = auto()
    TAKE_BACK = auto()
    # Nothing to do.
    STEADY = auto()
    AT_MIN = auto()
    ASLEEP = auto()
    DISABLED = auto()
    PENDING = auto()
    NO_JOB = auto()
    # A wait.
    COOLDOWN = auto()
    SCALE_IN_DELAY = auto()
    STARTING = auto()
    WOULD_OVERLOAD = auto()
    DEPLOYING = auto()
    DRAINING = auto()
    READING = auto()
    BOOTING = auto()
    NODES_NEEDED = auto()
    UNREADY = auto()
    OUTSIDE_WINDOW = auto()
    PAUSED = auto()
    DRY_RUN = auto()
    # Trouble.
    AT_MAX = auto()
    ABOVE_MAX = auto()
    NO_DATA = auto()
    MEMORY_NOT_FALLING = auto()
    OUT_OF_MEMORY = auto()
    FAILING = auto()
    UNPLACED = auto()
    FAILED_RELEASE = auto()
    INVALID_POLICY = auto()
    NOT_SCALABLE = auto()
    UNSETTLED = auto()
    NOMAD_FAILED = auto()
    PROVIDER_FAILED = auto()
    STORE_FAILED = auto()
    ERROR = auto()


_ALL = list(Reason)
ACTIONS = frozenset(_ALL[: _ALL.index(Reason.STEADY)])
TROUBLE = frozenset(_ALL[_ALL.index(Reason.AT_MAX) :])
