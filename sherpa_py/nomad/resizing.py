"""The calls that change what a job's tasks reserve.

Nomad has no call for that alone, so the whole job is read, changed and registered again. Three things keep
that from changing anything else:

- Nomad plans the job first, and it is registered only if the plan's diff is exactly the new figures.
- The write names the job's modify index, and keeps the counts.
- Before 2.0.1 Nomad checks that index a moment ahead of the write. So the job's history is read afterwards,
  and a version that slipped in between is put back.

Nomad's refusal of a job may quote it, and a job may hold secrets. So only refusals of a known form are
passed on in Nomad's words.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import quote

import structlog
from msgspec import Struct

from sherpa_py.model.keys import JobKey
from sherpa_py.model.sizes import Resize, Size
from sherpa_py.nomad import whole_job, wire
from sherpa_py.nomad.model import Deployment, NomadError
from sherpa_py.nomad.plans import Planned, PlanReply
from sherpa_py.nomad.whole_job import JobChangedError, NotRegisteredError, WholeJob

log = structlog.get_logger()

T = TypeVar("T")

# Nomad checks the token, and then finds no such job. No job has reached that version either.
PROBE_PATH = "job/sherpa-acl-check/revert"
PROBE_BODY = {"JobID": "sherpa-acl-check", "JobVersion": 2**53, "EnforcePriorVersion": 2**53}
PROBE_PASSED = 'job "sherpa-acl-check" not found'

_HOLDS_NO_SECRET = re.compile(
    r"Job registration, dispatch, and scale are disabled by the scheduler configuration"
    r"|(MemoryMaxMB|SecretsMB) value \(-?\d+\) [a-z ]+ MemoryMB value \(-?\d+\)"
    r"|minimum (CPU|MemoryMB) value is \d+; got -?\d+"
    r"|Task can only ask for 'cpu' or 'cores' resource"
    r"|total count was greater than configured job_max_count: \d+ > \d+"
    r"|No cluster leader|No path to region|leadership lost"
)
# What Nomad answers, with a 500, before it has written anything.
_BEFORE_THE_WRITE = re.compile(r"\d+ errors? occurred|No cluster leader|No path to region")


class Call(Protocol):
    """A GET, or with a body a POST. It returns the reply and the next page's token."""

    async def __call__(
        self,
        name: str,
        path: str,
        shape: type[T],
        params: dict[str, str] | None = None,
        body: object = None,
        guard: Callable[[], None] = ...,
    ) -> tuple[T, str]: ...


class SizesAt(NamedTuple):
    """What one version of a job reserves."""

    submitted_at: float
    sizes: Mapping[tuple[str, str], Size]  # by group and task


class _History(Struct):
    Versions: list[WholeJob]  # newest first


class _Registered(Struct):
    EvalID: str = ""
    JobModifyIndex: int = 0


class _SchedulerConfig(Struct):
    MemoryOversubscriptionEnabled: bool = False


class _SchedulerReply(Struct):
    SchedulerConfig: _SchedulerConfig | None = None


class ResizeCalls:
    """Its methods raise NomadError."""

    def __init__(self, call: Call) -> None:
        self._call = call

    async def plan(self, job: JobKey, modify_index: int, resizes: Sequence[Resize]) -> Planned:
        """Says what registering these sizes would do. It fails where registering them would."""
        _, plan = await self._prepare(job, modify_index, resizes)
        return plan.ours()

    async def register(
        self, job: JobKey, modify_index: int, resizes: Sequence[Resize], guard: Callable[[], None]
    ) -> str:
        """Returns the evaluation's ID. `guard` runs last thing before the write, and may raise."""
        resized, _ = await self._prepare(job, modify_index, resizes)
        body = {
            "Job": resized,
            "Submission": await self._source_text(job, resized["Version"]),
            "EnforceIndex": True,
            "JobModifyIndex": modify_index,
            "PreserveCounts": True,
        }
        try:
            reply, _ = await self._call("register", "jobs", _Registered, _in(job), body, guard)
        except NomadError as error:
            raise _failed_write(error, resized) from None
        await self._put_back_if_overwritten(job, modify_index, reply.JobModifyIndex)
        return reply.EvalID

    async def sizes_at(self, job: JobKey, version: int) -> SizesAt | None:
        """None if Nomad no longer has that version."""
        for found in await self._versions(job):
            if found["Version"] == version:
                return SizesAt(found["SubmitTime"] / 1e9, whole_job.sizes_in(found))
        return None

    async def deployments(self, job: JobKey) -> list[Deployment]:
        """Oldest first, and without those of an earlier job that had the same ID."""
        path = _path(job, "deployments")
        found, _ = await self._call("job_deployments", path, list[wire.DeploymentBody], _in(job))
        return sorted((body.ours() for body in found), key=lambda deployment: deployment.order)

    async def oversubscribes(self) -> bool | None:
        """Whether the scheduler heeds `memory_max`. None if the token may not read its configuration."""
        try:
            reply, _ = await self._call("scheduler", "operator/scheduler/configuration", _SchedulerReply)
        except NomadError as error:
            if error.status == 403:
                return None
            raise
        return bool(reply.SchedulerConfig and reply.SchedulerConfig.MemoryOversubscriptionEnabled)

    async def may_submit(self, namespace: str) -> bool:
        """Whether the token may submit jobs there. It changes nothing."""
        try:
            await self._call("submit_probe", PROBE_PATH, dict, {"namespace": namespace}, PROBE_BODY)
        except NomadError as error:
            if error.status == 403:
                return False
            if PROBE_PASSED not in str(error):
                raise
        return True

    async def _prepare(
        self, key: JobKey, modify_index: int, resizes: Sequence[Resize]
    ) -> tuple[WholeJob, PlanReply]:
        """Returns the job with its new sizes, and Nomad's plan for it. Raises NotRegisteredError."""
        if not any(map(whole_job.changed_figures, resizes)):
            raise NotRegisteredError("no size would change")
        job = await self._read(key)
        if not job or job.get("JobModifyIndex") != modify_index:
            raise JobChangedError
        whole_job.resize(job, resizes)
        try:
            plan, _ = await self._call(
                "plan", _path(key, "plan"), PlanReply, _in(key), {"Job": job, "Diff": True}
            )
        except NomadError as error:
            raise NotRegisteredError(_in_safe_words(error, []), error.status) from None
        if plan.JobModifyIndex != modify_index:
            raise JobChangedError
        plan.check_changes_only(resizes)
        return job, plan

    async def _read(self, key: JobKey) -> WholeJob | None:
        """It goes by the job's history, since Nomad takes an ID such as `a/summary` for another's route."""
        try:
            versions = await self._versions(key)
        except NomadError as error:
            raise _failed_read(error) from None
        if not versions or versions[0].get("ID") != key.job:
            return None
        return versions[0]

    async def _versions(self, key: JobKey) -> list[WholeJob]:
        try:
            history, _ = await self._call("versions", _path(key, "versions"), _History, _in(key))
        except NomadError as error:
            if error.says_not_found("job versions"):
                return []
            raise
        return history.Versions

    async def _source_text(self, key: JobKey, version: int) -> dict[str, Any] | None:
        """Returns the file that Nomad's UI shows. Given none, Nomad 1 would show that of version 0."""
        query = _in(key) | {"version": str(version)}
        try:
            source, _ = await self._call("submission", _path(key, "submission"), dict[str, Any], query)
        except NomadError as error:
            if error.status == 404:
                return None
            raise _failed_read(error) from None
        return source

    async def _put_back_if_overwritten(self, key: JobKey, read_at: int, written_at: int) -> None:
        """Reverts to a version that was registered between those indexes, and raises JobChangedError."""
        try:
            versions = await self._versions(key)
        except NomadError as error:
            log.warning("a resized job's history can't be checked", **key._asdict(), error=str(error))
            return
        by_index = {version["JobModifyIndex"]: version["Version"] for version in versions}
        overwritten = [index for index in by_index if read_at < index < written_at]
        if not overwritten:
            return
        theirs = by_index[max(overwritten)]
        if max(by_index) != written_at:
            text = f"a resize replaced version {theirs} of the job, which has changed again since; check it"
            log.error(text, **key._asdict())
            return
        body = {"JobID": key.job, "JobVersion": theirs, "EnforcePriorVersion": by_index[written_at]}
        try:
            await self._call("revert", _path(key, "revert"), _Registered, _in(key), body)
        except NomadError as error:
            text = (
                f"the resize replaced version {theirs} of the job, which came in the same moment, and that "
                f"could not be put back: {_in_safe_words(error, [])}; revert the job to it"
            )
            log.error(text, **key._asdict())
            raise NomadError(text) from None
        raise JobChangedError(f"version {theirs} of the job came in the same moment, and was put back")


def _path(key: JobKey, route: str) -> str:
    return f"job/{quote(key.job, safe='')}/{route}"


def _in(key: JobKey) -> dict[str, str]:
    return {"namespace": key.namespace}


def _failed_read(error: NomadError) -> NotRegisteredError:
    if error.status == 403:
        return NotRegisteredError("Nomad answered 403: NOMAD_TOKEN needs read-job and submit-job", 403)
    return NotRegisteredError(str(error), error.status)


def _failed_write(error: NomadError, job: WholeJob) -> NomadError:
    if error.conflict:
        return JobChangedError()
    words = _in_safe_words(error, whole_job.rights_for_volumes(job))
    was_never_sent = error.status is None and "Connection refused" in str(error)
    if error.refused or was_never_sent or _BEFORE_THE_WRITE.search(str(error)):
        return NotRegisteredError(words, error.status)
    return NomadError(words, error.status)


def _in_safe_words(error: NomadError, further_rights: list[str]) -> str:
    """Words the failure of a call that carried the job, with nothing that Nomad may have quoted from it."""
    if error.status is None:
        return str(error)
    known = _HOLDS_NO_SECRET.search(str(error))
    if known:
        return f"Nomad answered {error.status}: {known[0]}"
    if error.status == 403:
        return f"Nomad answered 403: NOMAD_TOKEN needs {', and '.join(['submit-job', *further_rights])}"
    return (
        f"Nomad answered {error.status}, in words that may quote the job and so are left out; "
        "to see them, put the new sizes in the job file and run `nomad job plan FILE`"
    )
