"""What a task reserves, a change to that, and a kill for memory."""

from typing import Literal

from msgspec import Struct

from sherpa_py.model.limits import Schedule
from sherpa_py.support.text import moment, quoted

MIB = 2**20
Resource = Literal["cpu", "memory"]
RESOURCES: tuple[Resource, ...] = ("cpu", "memory")


class Size(Struct, frozen=True, gc=False):
    """A task's `resources` block."""

    cpu: int  # MHz
    memory: int  # MiB
    memory_max: int = 0  # MiB; 0 if it is not set, and -1 for no limit
    cores: int = 0  # whole cores, which a task may reserve in place of `cpu`

    def of(self, resource: Resource) -> int:
        return self.cpu if resource == "cpu" else self.memory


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
    unlimited: bool = False  # its `memory_max` was -1, so it was the node that ran out


def killed_in_words(kill: Kill, last_reading_mib: float | None) -> str:
    """A clause, which `sentence` makes whole. The reading is the task's last before the kill, if any."""
    limit = "no limit but its node's" if kill.unlimited else f"a limit of {kill.limit:,} MiB"
    if last_reading_mib is None:
        reading = "there is no reading from just before"
    else:
        reading = f"its last reading was {last_reading_mib:,.0f} MiB"
    return (
        f"task {quoted(kill.task)} of allocation {kill.allocation[:8]} was killed for memory at "
        f"{moment(kill.time)}, with exit code {kill.exit_code} and {limit}; {reading}"
    )


class ResizePolicy(Struct, frozen=True):
    """How far Sherpa may resize a group's tasks by itself."""

    lowers: bool  # as well as raises
    min_cpu: int | None = None
    max_cpu: int | None = None
    min_memory: int | None = None
    max_memory: int | None = None
    window: Schedule | None = None  # its min and max are not set
    dry_run: bool = False
