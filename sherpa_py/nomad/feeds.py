"""The busy paths: allocation stats, the reading of a whole fleet's jobs and nodes, and the event stream."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from urllib.parse import quote

import msgspec

from sherpa_py.model.allocations import TaskSample
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad import node_wire, wire
from sherpa_py.nomad.calls import JobReads, Observer, T
from sherpa_py.nomad.client import AsyncClient, FastClient
from sherpa_py.nomad.model import (
    Change,
    JobAllocation,
    JobQueue,
    JobSeen,
    NodeRead,
    NodeSeen,
    NomadError,
    Placement,
    WorkSeen,
)
from sherpa_py.nomad.settings import ALL_NAMESPACES, NomadSettings
from sherpa_py.nomad.stats import read_stats

# Nomad sends a heartbeat every 30 s.
STREAM_SILENCE = 45

Stream = AsyncGenerator[list[Change], None]

_TOPICS = ("Job", "Deployment", "Allocation")
_TOPICS_OF_THE_WHOLE = (*_TOPICS, "Node", "Evaluation")
_FRAME = msgspec.json.Decoder(wire.Frame)


class NomadFeeds(JobReads):
    def __init__(
        self,
        settings: NomadSettings,
        connections: int = 2,
        observe: Observer = lambda *_: None,
        streams: int = 0,
        advice: str | None = None,
    ) -> None:
        """By default there is one stream for each watched namespace. `advice` is for a refused token."""
        self.connections = connections  # each namespace's stream has one more
        self.settings = settings
        self._observe = observe
        self._streams = AsyncClient(settings, streams or len(settings.listed), advice)
        self._reads = FastClient(settings, advice)

    async def close(self) -> None:
        self._reads.close()
        await self._streams.close()

    async def stats(self, allocation_id: str) -> dict[str, TaskSample]:
        """Each task's latest sample, however old. The caller limits the time, and the calls at once."""
        began = time.perf_counter()
        try:
            reply = await self._reads.get(f"client/allocation/{quote(allocation_id, safe='')}/stats")
            if reply.status != 200:
                raise self._reads.refusal(reply)
            return read_stats(reply.body)
        except (ValueError, RecursionError) as error:
            raise self._reads.no_answer(error) from None
        finally:
            self._observe("stats", time.perf_counter() - began)

    async def node(self, node_id: str) -> NodeRead | None:
        try:
            node = await self._get("node", f"node/{quote(node_id, safe='')}", node_wire.NodeBody, {})
        except NomadError as error:
            if error.says_not_found("node"):
                return None
            raise
        return NodeRead(node.ModifyIndex, node.ours())

    async def allocations_on(self, node_id: str) -> list[Placement]:
        """Of every namespace that the token may read, with those that have ended."""
        path = f"node/{quote(node_id, safe='')}/allocations"
        allocations = await self._get("node_allocations", path, list[wire.Alloc], {})
        return [allocation.ours(on_nodes=True) for allocation in allocations]

    async def allocation(self, namespace: str, allocation_id: str) -> Placement | None:
        path = f"allocation/{quote(allocation_id, safe='')}"
        try:
            allocation = await self._get("allocation", path, wire.Alloc, {"namespace": namespace})
        except NomadError as error:
            if error.says_not_found("alloc"):
                return None
            raise
        return allocation.ours(on_nodes=True)

    async def allocations_of(self, key: JobKey, with_purged: bool = False) -> list[JobAllocation]:
        """`with_purged` adds what a purged job of the same name has left behind."""
        params = {"all": "true"} if with_purged else {}
        stubs = await self._of_job("job_allocations", key, list[wire.Alloc], "allocations", params)
        return [stub.in_its_job() for stub in stubs]

    async def queue(self, key: JobKey) -> JobQueue | None:
        """None if nothing of the job is queued."""
        try:
            summary = await self._of_job("summary", key, wire.Summary, "summary")
        except NomadError as error:
            if error.says_not_found("job"):
                return None
            raise
        return summary.ours()

    async def _get(self, name: str, path: str, shape: type[T], params: dict[str, str]) -> T:
        """The caller limits the calls at once."""
        began = time.perf_counter()
        try:
            reply = await self._reads.get_in_time(path, params)
        finally:
            self._observe(name, time.perf_counter() - began)
        return self._reads.read(reply, shape)

    def changes(self, whole: bool = False, on_nodes: bool = False) -> Stream:
        """One list for each frame, empty for a heartbeat. It only ever ends by raising NomadError.

        With `whole`, it is about every namespace and the nodes, and Nomad refuses it unless the token may
        read them all. With `on_nodes`, each allocation also says what it takes of its node.
        """
        namespaces = (ALL_NAMESPACES,) if whole else self.settings.listed
        streams = [self._changes_in(namespace, whole, on_nodes) for namespace in namespaces]
        return streams[0] if len(streams) == 1 else _merged(streams)

    def _changes_in(self, namespace: str, whole: bool, on_nodes: bool) -> Stream:
        topics = _TOPICS_OF_THE_WHOLE if whole else _TOPICS
        return self._events(namespace, topics, whole, on_nodes)

    async def _events(self, namespace: str, topics: Sequence[str], whole: bool, on_nodes: bool) -> Stream:
        query = [("namespace", namespace), *(("topic", topic) for topic in topics)]
        async with aclosing(self._streams.lines("event/stream", query, STREAM_SILENCE)) as lines:
            async for line in lines:
                try:
                    changes = list(changes_in(_FRAME.decode(line), whole, on_nodes))
                except (ValueError, RecursionError) as error:
                    raise self._streams.no_answer(error) from None
                yield changes


async def _merged(streams: list[Stream]) -> Stream:
    """Silent until all are open, since the first frame is the sign to list. It ends when any does."""
    frames: asyncio.Queue[tuple[Stream, list[Change] | Exception]] = asyncio.Queue(1)

    async def follow(stream: Stream) -> None:
        try:
            async with aclosing(stream):
                async for changes in stream:
                    await frames.put((stream, changes))
        except Exception as error:
            await frames.put((stream, error))

    tasks = [asyncio.create_task(follow(stream), name="one namespace's events") for stream in streams]
    unopened = set(streams)
    try:
        while True:
            stream, frame = await frames.get()
            if isinstance(frame, Exception):
                raise frame
            unopened.discard(stream)
            if not unopened:
                yield frame
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def changes_in(frame: wire.Frame, whole: bool, on_nodes: bool) -> Iterator[Change]:
    """What a frame's events tell. With `whole`, that includes what they tell of nodes and work."""
    for event in frame.Events or ():
        payload = event.Payload.get(event.Topic)
        if payload is None:
            continue
        # A purge carries the job or the node as it was, with an index that we already know.
        may_be_gone = "Deregist" in event.Type
        match event.Topic:
            case "Allocation":
                yield msgspec.json.decode(payload, type=wire.Alloc).ours(on_nodes)
            case "Deployment":
                yield msgspec.json.decode(payload, type=wire.DeploymentBody).ours()
            case "Evaluation":
                yield from msgspec.json.decode(payload, type=wire.EvaluationBody).hints()
            case "Node":
                node = msgspec.json.decode(payload, type=node_wire.NodeStub)
                yield NodeSeen(node.ID, None) if may_be_gone else node.ours()
            case "Job":
                job = msgspec.json.decode(payload, type=wire.JobStub)
                if whole:
                    yield WorkSeen(job.key, None) if may_be_gone else job.work_seen()
                if seen := job.job_seen():
                    yield JobSeen(job.key, None) if may_be_gone else seen
