"""What the rest of Sherpa knows of Nomad's objects."""

import re
from collections.abc import Mapping

from msgspec import Struct

from sherpa_py.decide.census import Allocation
from sherpa_py.policy import sizes
from sherpa_py.policy.model import GroupKey, JobKey
from sherpa_py.policy.parse import Fault, Parsed, fitted, from_meta
from sherpa_py.support.text import did_you_mean, quoted


class NomadError(Exception):
    """With a status, Nomad answered; without one, the call may or may not have arrived."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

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


class Group(Struct, frozen=True):
    count: int
    meta: Mapping[str, str]  # its `sherpa_` keys
    tasks: tuple[str, ...] = ()
    ports: tuple[str, ...] = ()
    native_bounds: tuple[int, int] | None = None
    misplaced: tuple[str, ...] = ()  # warnings for the `sherpa_` keys in its tasks' meta


class Job(Struct, frozen=True):
    key: JobKey
    type: str
    stopped: bool
    version: int
    create_index: int
    modify_index: int
    submitted_at: float
    groups: Mapping[str, Group]
    uses_deployments: bool = True
    misplaced: tuple[str, ...] = ()  # the same for the job's own meta

    def policies(self) -> dict[str, Parsed]:
        """Of the groups that have `sherpa_` keys."""
        too_large = sizes.excess([group.meta for group in self.groups.values() if group.meta], sizes.JOB)
        return {name: _policy(group, too_large) for name, group in self.groups.items() if group.meta}


def _policy(group: Group, too_large: str | None) -> Parsed:
    try:
        return fitted(from_meta(group.meta, too_large), group.tasks, group.ports)
    except Exception as error:  # a fault of ours must stay with the group whose text found it
        return Parsed(
            faults=(Fault("policy", f"Sherpa failed to read it ({type(error).__name__}); report this"),)
        )


def unscalable(job: Job | None, key: GroupKey) -> str | None:
    """Why the group can't be scaled, whatever its policy."""
    if not job:
        return f"Nomad has no job {quoted(key.job)} in the namespace {quoted(key.namespace)}"
    if key.group not in job.groups:
        return f"the job has no group {quoted(key.group)}{did_you_mean(key.group, job.groups)}"
    if job.stopped:
        return "the job is stopped"
    return None if job.type == "service" else f"it is a {job.type} job, and only services scale"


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

    @property
    def active(self) -> bool:
        return self.status not in ("successful", "failed", "cancelled")


class Placement(Struct, frozen=True, gc=False):
    """An allocation's latest state; `allocation` is None once it holds no place in its group."""

    key: GroupKey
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


Change = JobSeen | Deployment | Placement
