"""What a task reserves, a change to that, and a kill for memory."""

from typing import Literal

from msgspec import Struct

from sherpa_py.model.limits import Schedule

MIB = 2**20
Resource = Literal["cpu", "memory"]


class Size(Struct, frozen=True, gc=False):
    """A task's `resources` block."""

    cpu: int  # MHz
    memory: int  # MiB
    memory_max: int = 0  # MiB; 0 if it is not set, and -1 for no limit
    cores: int = 0  # whole cores, which a task may reserve in place of `cpu`


class Resize(Struct, frozen=True):
    """A change to one task's size."""

    group: str
    task: str
    before: Size
    after: Size


class Kill(Struct, frozen=True, gc=False):
    """The kernel ended a task that had run out of memory."""

    task: str
    allocation: str  # its ID
    time: float  # on the client's clock
    exit_code: int
    reserved: int  # MiB, as the allocation had them
    limit: int  # MiB: its `memory_max` where that was in force, or else what it reserved


class ResizePolicy(Struct, frozen=True):
    """How far Sherpa may resize a group's tasks by itself."""

    lowers: bool  # as well as raises
    min_cpu: int | None = None
    max_cpu: int | None = None
    min_memory: int | None = None
    max_memory: int | None = None
    window: Schedule | None = None  # its min and max are not set
