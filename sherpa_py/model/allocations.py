"""Allocations, their samples and their group's scalings, as decisions see them."""

from collections.abc import Mapping
from enum import Enum, IntEnum, auto

from msgspec import Struct

from sherpa_py.model.readings import Unknown

STARTING_LIMIT = 300


class Phase(Enum):
    PENDING = auto()
    RUNNING = auto()
    FAILED = auto()  # and not replaced yet
    MIGRATING = auto()


class Task(Struct, frozen=True, gc=False):
    name: str
    cpu: int  # reserved MHz
    memory: int  # reserved bytes
    lasting: bool  # a main task or a sidecar, as opposed to one that runs once
    pending: bool
    running: bool
    started_at: float  # this and restarts are on the client's clock
    restarts: tuple[float, ...] = ()


class Allocation(Struct, frozen=True, gc=False):
    """An allocation that fills, or just filled, one of its group's places."""

    id: str
    index: int
    node: str
    phase: Phase
    created_at: float
    tasks: tuple[Task, ...]
    ports: tuple[tuple[str, str, int], ...] = ()  # label, host, port
    job_version: int | None = None  # events don't carry it
    canary: bool = False  # that has not been promoted


class Processes(IntEnum):
    """What a raw_exec task's list of processes says of its CPU figure. Of several, the highest counts."""

    STEADY = auto()
    NEW = auto()  # the next scans will show whether the new ones last
    CHANGING = auto()  # the figure is only a lower bound


class TaskSample(Struct, frozen=True, gc=False):
    cpu: float | Unknown
    memory: float | Unknown
    taken_at: float  # on the client's clock
    cores: float | Unknown = 0  # CPU, where 100 is one core
    docker: bool = False
    pids: tuple[str, ...] = ()  # of a raw_exec task
    processes: Processes = Processes.STEADY


class Sample(Struct, frozen=True, gc=False):
    """An allocation's fresh task samples."""

    tasks: Mapping[str, TaskSample]


class Scaling(Struct, frozen=True):
    """A scale call, by anyone, as Nomad recorded it."""

    time: float
    count: int
    event_id: str | None = None  # set when a Sherpa server made it
    eval_id: str = ""
    out: bool = False
    previous: int = 0
    message: str = ""


class Shortage(Struct, frozen=True):
    unplaced: int
    why: str
