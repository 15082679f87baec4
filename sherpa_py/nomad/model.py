"""What the rest of Sherpa knows of Nomad's objects."""

import re
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.model.allocations import Allocation
from sherpa_py.model.keys import JobKey, TargetKey

UNTOLD = 0  # for a job's modify index: no job has it, so the job is fetched


class NomadError(Exception):
    """With a status, Nomad answered; without one, the call may or may not have arrived."""

    def __init__(self, message: str, status: int | None = None, namespace: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self._namespace = namespace  # kept out of the message, which readers of other namespaces may see

    @property
    def for_the_operator(self) -> str:
        """The message, with the namespace in which the call was refused."""
        return f"{self} in the namespace {self._namespace}" if self._namespace else str(self)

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

    @property
    def active(self) -> bool:
        return self.status not in ("successful", "failed", "cancelled")


class Placement(Struct, frozen=True, gc=False):
    """An allocation's latest state; `allocation` is None once it holds no place in its group."""

    key: TargetKey
    id: str
    modify_index: int
    allocation: Allocation | None
    node_left: bool = False
    disconnected: bool = False  # Nomad counts it towards the count all the same


class Release(Struct, frozen=True):
    """One version in a job's history."""

    version: int
    tagged: bool
    scaled: bool  # it differs from the version before it in counts alone
    stable: bool = False


Change = JobSeen | Deployment | Placement
