"""What the rest of Sherpa knows of Nomad's objects."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.model.allocations import Allocation
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.nodes import Node, NodeAllocation, Work
from sherpa_py.model.sizes import Kill

UNTOLD = 0  # for a job's modify index: no job has it, so the job is fetched
UNTOLD_VERSION = -1  # of an allocation's job, which events leave out


class NomadError(Exception):
    """With a status, Nomad answered; without one, the call may or may not have arrived."""

    def __init__(
        self, message: str, status: int | None = None, namespace: str | None = None, lines: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.status = status
        self.lines = lines  # of Nomad's answer, of which the message has only the start
        self._namespace = namespace  # kept out of the message, which readers of other namespaces may see

    @property
    def for_the_operator(self) -> str:
        """The message, with the namespace in which the call was refused."""
        return f"{self} in the namespace {self._namespace}" if self._namespace else str(self)

    def says_not_found(self, thing: str) -> bool:
        """Whether Nomad itself says that there is no such thing. A proxy has 404s of its own."""
        return self.status == 404 and str(self).endswith(f"404: {thing} not found")

    @property
    def conflict(self) -> bool:
        return "job modify index" in str(self)

    @property
    def deploying(self) -> bool:
        return "active deployment" in str(self)

    @property
    def job_max_count(self) -> int | None:
        """The servers' limit on the sum of a job's counts, if that is what was refused."""
        found = re.search(r"job_max_count: \d+ > (\d{1,18})", str(self))
        return int(found[1]) if found else None

    @property
    def refused(self) -> bool:
        """Whether it is certain that the call changed nothing."""
        return bool(self.conflict or self.deploying or self.job_max_count or 400 <= (self.status or 0) < 500)


class Version(NamedTuple):
    """A release of Nomad."""

    major: int
    minor: int
    patch: int

    @classmethod
    def read(cls, text: str) -> "Version | None":
        found = re.match(r"v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})", text)
        return cls(*map(int, found.groups())) if found else None

    def __str__(self) -> str:
        return ".".join(map(str, self))


class JobSeen(Struct, frozen=True):
    """Enough to tell whether a job must be fetched again. A purged job has no index."""

    key: JobKey
    modify_index: int | None


class Deployment(Struct, frozen=True):
    key: JobKey
    job_create_index: int
    job_version: int
    status: str
    order: tuple[int, int]  # its create and modify indexes
    id: str = ""
    awaits_promotion: bool = False  # its canaries are healthy, and Nomad won't promote them by itself

    @property
    def active(self) -> bool:
        return self.status not in ("successful", "failed", "cancelled")

    def is_news_after(self, before: "Deployment | None") -> bool:
        """Whether it has ended, or has begun or ceased to wait for a promotion."""
        awaited_promotion = before is not None and before.awaits_promotion
        return not self.active or self.awaits_promotion != awaited_promotion


class Kills(Struct, frozen=True, gc=False):
    """The kills for memory among the latest events of one allocation's tasks."""

    create_index: int  # of the allocation
    kills: tuple[Kill, ...]


class Placement(Struct, frozen=True, gc=False):
    """An allocation's latest state; `allocation` is None once it holds no place in its group."""

    key: TargetKey
    id: str
    modify_index: int
    allocation: Allocation | None
    node_left: bool = False
    disconnected: bool = False  # Nomad counts it towards the count all the same
    # These two are filled in only while the whole cluster is kept.
    on_node: NodeAllocation | None = None  # None once it has ended
    scheduled_index: int = 0  # of the scheduler's last change to it, where its job's version is untold
    kills: Kills | None = None

    @property
    def has_ended(self) -> bool:
        return not (self.allocation or self.disconnected or self.on_node)

    @property
    def tells_job_version(self) -> bool:
        return self.on_node is not None and self.on_node.version != UNTOLD_VERSION


class NodeSeen(Struct, frozen=True, gc=False):
    """Enough to tell whether a node must be fetched again. With no index, it may have been purged."""

    id: str
    modify_index: int | None
    label: str = ""  # as its allocations name it
    version: Version | None = None  # of its client


class WorkSeen(Struct, frozen=True, gc=False):
    """Enough to tell whether a job's work must be fetched again. Unlike JobSeen, it is for any job."""

    key: JobKey
    modify_index: int | None  # None if the job is stopped, dead or purged, and so has no work
    queue_index: int = 0  # of its summary, if a list shows that some of it is queued


class QueueSeen(Struct, frozen=True, gc=False):
    """The scheduler has been at a job, which is the only way for its queue to grow."""

    key: JobKey
    left_a_queue: bool


class NodeRead(Struct, frozen=True):
    modify_index: int
    node: Node


class JobAllocation(Struct, frozen=True, gc=False):
    """What a job's own list says of one of its allocations. It leaves out the resources."""

    id: str
    group: str
    modify_index: int
    job_version: int | None
    has_ended: bool
    fills_a_place: bool  # it runs, is about to, or has run to its end


class JobWork(Struct, frozen=True):
    """What a job asks of the nodes."""

    modify_index: int
    groups: Mapping[str, Work]


class JobQueue(Struct, frozen=True):
    """How many allocations of a job wait for room."""

    index: int  # of the summary that says so
    groups: Mapping[str, int]  # only those with a queue


class Release(Struct, frozen=True):
    """One version in a job's history."""

    version: int
    tagged: bool
    scaled: bool  # it differs from the version before it in counts alone
    stable: bool = False


Hint = NodeSeen | WorkSeen | QueueSeen  # These are sent only while the whole cluster is kept.
Change = JobSeen | Deployment | Placement | Hint
