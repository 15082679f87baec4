"""A job with every field that Nomad gave it, and the change of its tasks' sizes.

It stays untyped JSON, so that fields which we don't know of go back as they came. It may hold secrets, so
no message quotes any of it but the names of groups and tasks.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from sherpa_py.model.sizes import Resize, Size
from sherpa_py.nomad.model import NomadError
from sherpa_py.support.text import quoted

WholeJob = dict[str, Any]
FIGURES = {"cpu": "CPU", "memory": "MemoryMB", "memory_max": "MemoryMaxMB", "cores": "Cores"}  # of a `Size`
_FOR_IDENTITIES = {"LTarget": "${attr.nomad.version}", "Operand": "semver", "RTarget": ">= 1.7.0-a"}


class NotRegisteredError(NomadError):
    """It is certain that the job was not changed, whatever the status."""

    @property
    def refused(self) -> bool:
        return True


class JobChangedError(NotRegisteredError):
    """The job is no longer the one for which the sizes were worked out."""

    def __init__(self, message: str = "the job has changed since its sizes were worked out") -> None:
        super().__init__(message)

    @property
    def conflict(self) -> bool:
        return True


def sizes_in(job: WholeJob) -> dict[tuple[str, str], Size]:
    """Returns what each task reserves, by group and task."""
    return {(group["Name"], task["Name"]): _size_of(task) for group, task in _tasks(job)}


def resize(job: WholeJob, resizes: Sequence[Resize]) -> None:
    """Changes the job in place into the one to register. Raises NotRegisteredError."""
    _check_can_be_registered(job)
    tasks = {(group["Name"], task["Name"]): (group, task) for group, task in _tasks(job)}
    for change in resizes:
        group, task = tasks.get((change.group, change.task), ({}, {}))
        if not task or _size_of(task) != change.before:
            raise JobChangedError(f"the task {quoted(change.task)} has changed since its size was worked out")
        for resources in (task["Resources"], *_overrides_of(task, group)):
            resources |= changed_figures(change)
    _drop_what_would_be_doubled(job)


def changed_figures(change: Resize) -> dict[str, int]:
    """Returns the new figures, under Nomad's names for them."""
    return {
        theirs: getattr(change.after, ours)
        for ours, theirs in FIGURES.items()
        if getattr(change.after, ours) != getattr(change.before, ours)
    }


def rights_for_volumes(job: WholeJob) -> list[str]:
    """Names the rights beyond submit-job that Nomad asks of whoever registers this job."""
    groups = job.get("TaskGroups") or ()
    kinds = {volume.get("Type") for group in groups for volume in (group.get("Volumes") or {}).values()}
    rights = []
    if "host" in kinds:
        rights.append("the right to mount the job's host volumes")
    if "csi" in kinds:
        rights.append('csi-mount-volume with plugin { policy = "read" }')
    if any(task.get("CSIPluginConfig") for _, task in _tasks(job)):
        rights.append("csi-register-plugin")
    return rights


def _check_can_be_registered(job: WholeJob) -> None:
    if job.get("Stop"):
        raise NotRegisteredError("the job is stopped")
    if job.get("ParentID"):
        raise NotRegisteredError("another job launched it; change the sizes in that job's file")
    if job.get("Multiregion"):
        raise NotRegisteredError(
            "it is a multiregion job, so this region's copy would replace the others'; "
            "change the sizes in its file"
        )


def _drop_what_would_be_doubled(job: WholeJob) -> None:
    # The new version would have the tag too, and Nomad keeps a tagged version for good.
    job.pop("VersionTag", None)
    # At each submit Nomad appends this to a group with workload identities, and its diff doesn't show that.
    for group in job["TaskGroups"]:
        constraints = group.get("Constraints")
        if constraints and constraints[-1] == _FOR_IDENTITIES:
            constraints.pop()


def _tasks(job: WholeJob) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    for group in job.get("TaskGroups") or ():
        for task in group.get("Tasks") or ():
            yield group, task


def _size_of(task: dict[str, Any]) -> Size:
    resources = task.get("Resources") or {}
    return Size(**{ours: resources.get(theirs) or 0 for ours, theirs in FIGURES.items()})


def _overrides_of(task: dict[str, Any], group: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the resources of a `sidecar_task` block, which Nomad writes over its proxy's at each submit."""
    kind, _, service_name = (task.get("Kind") or "").partition(":")
    if not kind.startswith("connect-") or kind == "connect-native":
        return
    for service in group.get("Services") or ():
        sidecar = (service.get("Connect") or {}).get("SidecarTask") or {}
        if service.get("Name") == service_name and sidecar.get("Resources"):
            yield sidecar["Resources"]
