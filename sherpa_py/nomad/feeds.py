"""The busy paths: allocation stats, the reading of a whole fleet's jobs, and the event stream."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from urllib.parse import quote

import msgspec

from sherpa_py.model.allocations import TaskSample
from sherpa_py.nomad import wire
from sherpa_py.nomad.calls import JobReads, Observer, T
from sherpa_py.nomad.client import AsyncClient, FastClient
from sherpa_py.nomad.model import Change, JobSeen
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.nomad.stats import read_stats

# Nomad sends a heartbeat every 30 s.
STREAM_SILENCE = 45

Stream = AsyncGenerator[list[Change], None]

_FRAME = msgspec.json.Decoder(wire.Frame)


class NomadFeeds(JobReads):
    def __init__(
        self, settings: NomadSettings, connections: int = 2, observe: Observer = lambda *_: None
    ) -> None:
        self.connections = connections  # each namespace's stream has one more
        self.settings = settings
        self._observe = observe
        self._streams = AsyncClient(settings, len(settings.listed))
        self._reads = FastClient(settings)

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

    async def _get(self, name: str, path: str, shape: type[T], params: dict[str, str]) -> T:
        """The caller limits the calls at once."""
        began = time.perf_counter()
        try:
            reply = await self._reads.get_in_time(path, params)
        finally:
            self._observe(name, time.perf_counter() - began)
        return self._reads.read(reply, shape)

    def changes(self) -> Stream:
        """One list for each frame, empty for a heartbeat. It only ever ends by raising NomadError."""
        streams = [self._changes_in(namespace) for namespace in self.settings.listed]
        return streams[0] if len(streams) == 1 else _merged(streams)

    async def _changes_in(self, namespace: str) -> Stream:
        query = [("namespace", namespace)]
        query += [("topic", topic) for topic in ("Job", "Deployment", "Allocation")]
        async with aclosing(self._streams.lines("event/stream", query, STREAM_SILENCE)) as lines:
            async for line in lines:
                try:
                    changes = list(_changes(_FRAME.decode(line)))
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


def _changes(frame: wire.Frame) -> Iterator[Change]:
    for event in frame.Events or ():
        payload = event.Payload.get(event.Topic)
        if payload is None:
            continue
        if event.Topic == "Allocation":
            yield msgspec.json.decode(payload, type=wire.Alloc).ours()
        elif event.Topic == "Deployment":
            yield msgspec.json.decode(payload, type=wire.Deployment).ours()
        elif event.Topic == "Job" and not (job := msgspec.json.decode(payload, type=wire.JobStub)).ParentID:
            # A purge carries the job as it was, with an index that we already know.
            yield JobSeen(job.key, None if "Deregistered" in event.Type else job.JobModifyIndex)
