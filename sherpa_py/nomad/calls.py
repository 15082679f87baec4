"""Nomad's ordinary reads, and the scale call."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from sherpa_py.model.allocations import Scaling
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.nomad import node_wire, wire
from sherpa_py.nomad.client import ThreadedClient
from sherpa_py.nomad.dispatching import DispatchCalls
from sherpa_py.nomad.model import (
    UNTOLD,
    Deployment,
    JobSeen,
    JobWork,
    NodeSeen,
    NomadError,
    Placement,
    Release,
    Version,
    WorkSeen,
)
from sherpa_py.nomad.resizing import ResizeCalls
from sherpa_py.nomad.settings import ALL_NAMESPACES, NomadSettings
from sherpa_py.nomad.work import work_of
from sherpa_py.policy.jobs import Job

T = TypeVar("T")
Observer = Callable[[str, float], None]  # told each call's name and seconds
Params = dict[str, str] | None
Pause = Callable[[], Awaitable[object]] | None  # between the pages of a list
IndexNote = Callable[[int], None] | None  # is told the index of the state that each reply shows

PAGE = 500


class JobReads(ABC):
    """The routes of one job, over any HTTP client."""

    settings: NomadSettings

    async def job(self, key: JobKey) -> Job | None:
        """None if there is no such job, or if it is the child of another."""
        return _unless_a_child(await self._job(key))

    async def job_and_work(self, key: JobKey) -> tuple[Job | None, JobWork | None]:
        """From one read. A child has work too, and a job that is stopped or dead has none."""
        job = await self._job(key)
        work = work_of(job) if job and job.has_work else None
        return _unless_a_child(job), work

    async def _job(self, key: JobKey) -> wire.JobBody | None:
        """None only when Nomad itself says that there is no such job: a proxy has its own 404s."""
        if key.job in (".", ".."):
            raise NomadError("no URL can name this ID in our client, so it can't be scaled; rename it", 400)
        try:
            # Nomad takes an ID that ends in, say, "/summary" for another job's route, unless a route follows.
            if "/" in key.job:
                job = (await self._of_job("job", key, wire.JobVersions, "versions")).Versions[0]
            else:
                job = await self._of_job("job", key, wire.JobBody)
        except NomadError as error:
            if error.says_not_found("job") or error.says_not_found("job versions"):
                return None
            raise
        if job.key != key:
            raise NomadError(f"the reply from {self.settings.endpoint.shown} is not about that job", 400)
        return job

    async def _of_job(
        self, name: str, key: JobKey, shape: type[T], route: str = "", params: Params = None
    ) -> T:
        path = f"job/{quote(key.job, safe='')}/{route}".removesuffix("/")
        return await self._get(name, path, shape, {"namespace": key.namespace, **(params or {})})

    @abstractmethod
    async def _get(self, name: str, path: str, shape: type[T], params: dict[str, str]) -> T: ...


class NomadCalls(JobReads):
    def __init__(
        self, settings: NomadSettings, connections: int = 2, observe: Observer = lambda *_: None
    ) -> None:
        self.settings = settings
        self.connections = connections
        self._observe = observe
        self._slots = asyncio.Semaphore(connections)
        self._client = ThreadedClient(settings, connections)
        self._placements: dict[str, Placement] = {}  # of the last listing
        self._listed_on_nodes = False  # whether those say what they take of their nodes
        self.allocations_index = 0  # the last listing reflects every change to allocations up to this index
        self.resizing = ResizeCalls(self._call)
        self.dispatching = DispatchCalls(self._call, self._pages_of)

    def close(self) -> None:
        self._client.close()

    async def jobs(self) -> list[JobSeen]:
        if self.settings.by_policies:
            keys = await self._pages("scaling/policies", list[wire.ScalingPolicy], wire.ScalingPolicy.job)
            return [JobSeen(key, UNTOLD) for key in set(keys)]
        return await self.every_job()

    async def every_job(self) -> list[JobSeen]:
        """Of the watched namespaces, whether it has a scaling block or not. It needs list-jobs."""
        seen = await self._pages("jobs", list[wire.JobStub], wire.JobStub.job_seen)
        return list(filter(None, seen))

    async def jobs_anywhere(self, prefix: str = "") -> list[JobKey]:
        """The jobs whose IDs start like this, in every namespace that the token may list, watched or not."""
        query = {
            "namespace": ALL_NAMESPACES,
            "prefix": prefix,
            "filter": 'ParentID == ""',
            "per_page": str(PAGE),
        }
        return await self._pages_of("jobs", list[wire.JobStub], lambda stub: stub.key, query)

    async def namespace_names(self) -> list[str]:
        """The names of those in which the token has any right."""
        listed, _ = await self._call("namespaces", "namespaces", list[wire.Namespace])
        return [namespace.Name for namespace in listed]

    async def lacks_namespace(self, name: str) -> bool:
        """False too where the token may not know."""
        try:
            await self._call("namespace", f"namespace/{quote(name, safe='')}", dict[str, Any])
        except NomadError as error:
            return error.status == 404
        return False

    async def jobs_and_work(self) -> tuple[list[JobSeen], list[WorkSeen]]:
        """From one list. Scaling policies say nothing of work, so with those the second is empty."""
        if self.settings.by_policies:
            return await self.jobs(), []
        stubs = await self._pages("jobs", list[wire.JobStub], lambda stub: stub)
        jobs = filter(None, map(wire.JobStub.job_seen, stubs))
        return list(jobs), [stub.work_seen() for stub in stubs]

    async def allocations(self, pause: Pause = None, on_nodes: bool = False) -> list[Placement]:
        """With `on_nodes`, each also says what it takes of its node."""
        return await self._allocations({"filter": 'ClientStatus != "complete"'}, pause, on_nodes)

    async def _allocations(self, params: dict[str, str], pause: Pause, on_nodes: bool) -> list[Placement]:
        """One that has not changed is the same object as last time, which saves its making and its memory."""
        known = self._placements if on_nodes == self._listed_on_nodes else {}
        listed: dict[str, Placement] = {}
        keys: dict[TargetKey, TargetKey] = {}  # A group's allocations share one, which saves memory too.

        def ours(stub: wire.Alloc) -> Placement:
            placement = known.get(stub.ID)
            if not placement or placement.modify_index != stub.ModifyIndex:
                placement = stub.ours(on_nodes)
                placement = replace(placement, key=keys.setdefault(placement.key, placement.key))
            listed[placement.id] = placement
            return placement

        params = {"resources": "true", **params}
        indexes: list[int] = []
        placements = await self._pages("allocations", list[wire.Alloc], ours, params, pause, indexes.append)
        self._placements = listed
        self._listed_on_nodes = on_nodes
        self.allocations_index = min(indexes)
        return placements

    async def nodes(self) -> list[NodeSeen]:
        """It needs `node` read rights."""
        query = {"per_page": str(PAGE)}
        return await self._pages_of("nodes", list[node_wire.NodeStub], node_wire.NodeStub.ours, query)

    async def client_versions(self) -> dict[str, Version | None]:
        """By the name that allocations give their node."""
        return {node.label: node.version for node in await self.nodes()}

    async def deployments(self) -> list[Deployment]:
        return await self._pages("deployments", list[wire.DeploymentBody], wire.DeploymentBody.ours)

    async def deployment(self, key: JobKey) -> Deployment | None:
        shape: Any = wire.DeploymentBody | None
        latest: wire.DeploymentBody | None = await self._of_job("deployment", key, shape, "deployment")
        return latest.ours() if latest else None

    async def scalings(self, key: JobKey) -> dict[str, list[Scaling]]:
        return (await self._of_job("scale_status", key, wire.ScaleStatus, "scale")).ours()

    async def job_versions_of_allocations(self, key: JobKey) -> dict[str, int | None]:
        stubs = await self._of_job("job_allocations", key, list[wire.Alloc], "allocations")
        return {stub.ID: stub.JobVersion for stub in stubs}

    async def placement_failures(self, key: JobKey) -> tuple[bool, dict[str, str]]:
        """Whether Nomad is still waiting for room, and why groups did not get it at its last failure."""
        evaluations = await self._of_job("evaluations", key, list[wire.EvaluationBody], "evaluations")
        evaluations.sort(key=lambda evaluation: evaluation.ModifyIndex, reverse=True)
        # An evaluation covers the whole job, so a group that only older ones name has found room since.
        failures = next((e.FailedTGAllocs for e in evaluations if e.FailedTGAllocs), {})
        why = {name: metric.why() for name, metric in failures.items()}
        return any(evaluation.Status == "blocked" for evaluation in evaluations), why

    async def scale(
        self,
        key: TargetKey,
        count: int,
        modify_index: int,
        event_id: str,
        message: str,
        meta: Mapping[str, str],
        guard: Callable[[], None],
    ) -> str:
        """Returns the evaluation's ID. `guard` runs last thing before the call, and may raise."""
        body = {
            "Count": count,
            "Target": {"Group": key.group},
            "JobModifyIndex": modify_index,
            "Message": message,
            "Meta": {**meta, wire.EVENT_ID: event_id},
        }
        path = f"job/{quote(key.job, safe='')}/scale"
        params = {"namespace": key.namespace}
        return (await self._call("scale", path, wire.ScaleReply, params, body, guard))[0].EvalID

    async def fail_deployment(self, deployment: Deployment, guard: Callable[[], None]) -> None:
        """One that has ended already is left as it is."""
        path = f"deployment/fail/{deployment.id}"
        params = {"namespace": deployment.key.namespace}
        try:
            await self._call("fail_deployment", path, dict, params, {}, guard)
        except NomadError as error:
            if "terminal deployment" not in str(error):
                raise

    async def releases(self, key: JobKey) -> list[Release]:
        """The job's history, newest first."""
        reply = await self._of_job("versions", key, dict[str, Any], "versions", {"diffs": "true"})
        diffs = reply.get("Diffs") or []
        return [
            Release(
                job["Version"],
                bool(job.get("VersionTag")),
                at < len(diffs) and _counts_alone(diffs[at]),
                bool(job.get("Stable")),
            )
            for at, job in enumerate(reply.get("Versions") or [])
        ]

    async def parse(self, hcl: str, variables: str = "") -> Job:
        """`variables` is the text of a file of them."""
        body = {"JobHCL": hcl, "Variables": variables, "Canonicalize": True}
        job, _ = await self._call(
            "parse", "jobs/parse", wire.JobBody, {"namespace": self.settings.home}, body
        )
        return job.ours()

    async def may_scale(self, namespace: str) -> bool:
        """Asks for a scaling with no target. Nomad checks the token first, then rejects the request."""
        try:
            await self._call("scale_probe", "job/sherpa-doctor/scale", dict, {"namespace": namespace}, {})
        except NomadError as error:
            if error.status is None:
                raise
            return error.status != 403
        return True

    async def _get(self, name: str, path: str, shape: type[T], params: dict[str, str]) -> T:
        return (await self._call(name, path, shape, params))[0]

    async def _pages(
        self,
        name: str,
        shape: type[list[Any]],
        convert: Callable[[Any], T],
        params: Params = None,
        pause: Pause = None,
        note_index: IndexNote = None,
    ) -> list[T]:
        items: list[T] = []
        listed = self.settings.listed
        for namespace in listed:
            query = {"namespace": namespace, "per_page": str(PAGE), **(params or {})}
            try:
                items += await self._pages_of(name, shape, convert, query, pause, note_index)
            except NomadError as error:
                refused_in = namespace if error.status == 403 and len(listed) > 1 else None
                raise NomadError(str(error), error.status, refused_in) from None
        return items

    async def _pages_of(
        self,
        name: str,
        shape: type[list[Any]],
        convert: Callable[[Any], T],
        query: dict[str, str],
        pause: Pause = None,
        note_index: IndexNote = None,
    ) -> list[T]:
        items: list[T] = []
        tokens = set()
        while True:
            page, token = await self._call(name, name, shape, query, note_index=note_index)
            items += map(convert, page)
            if not token:
                return items
            if pause:
                await pause()
            if token in tokens:
                # Before Nomad 1.10.2, pages could repeat for ever.
                query |= {"per_page": "0", "next_token": ""}
                items = []
            else:
                tokens.add(token)
                query["next_token"] = token

    async def _call(
        self,
        name: str,
        path: str,
        shape: type[T],
        params: Params = None,
        body: object = None,
        guard: Callable[[], None] = lambda: None,
        note_index: IndexNote = None,
    ) -> tuple[T, str]:
        """A GET, or with a body a POST. Returns the reply and the next page's token."""
        async with self._slots:
            began = time.perf_counter()
            try:
                document, reply = await self._client.call(path, shape, params, body, guard)
            finally:
                self._observe(name, time.perf_counter() - began)
        if note_index:
            note_index(reply.state_index)
        return document, reply.next_page


def _unless_a_child(job: wire.JobBody | None) -> Job | None:
    return job.ours() if job and not job.ParentID else None


def read_job(document: object) -> Job:
    """A job from a file in Nomad's JSON form. Raises ValueError."""
    try:
        return msgspec.convert(document, wire.JobBody).ours()
    except msgspec.ValidationError as error:
        raise ValueError(f"this is not a Nomad job: {error}") from None


def _counts_alone(diff: dict[str, Any]) -> bool:
    groups = diff.get("TaskGroups") or []
    tasks = [task for group in groups for task in group.get("Tasks") or []]
    parts = [p for d in (diff, *groups, *tasks) for p in (d.get("Fields") or []) + (d.get("Objects") or [])]
    return all(part["Name"] == "Count" for part in parts if part["Type"] != "None")
