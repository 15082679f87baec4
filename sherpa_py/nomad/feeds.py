"""The busy paths: allocation stats, the reading of a whole fleet's jobs, and the event stream."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from yarl import URL

from sherpa_py.decide.group.census import TaskSample
from sherpa_py.nomad import wire
from sherpa_py.nomad.calls import CALL_TIMEOUT, JobReads, Observer, T, decoded, refusal
from sherpa_py.nomad.model import Change, JobSeen, NomadError
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.nomad.stats import read_stats
from sherpa_py.support.pool import Pool
from sherpa_py.support.sessions import async_session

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
        self._session = async_session(settings.endpoint, len(settings.listed))
        self._pool = Pool(settings.endpoint)
        self._prefix = URL(settings.endpoint.url).raw_path.rstrip("/")
        self._query = f"?{urlencode({'region': settings.region})}" if settings.region else ""

    async def close(self) -> None:
        self._pool.close()
        await self._session.close()

    async def stats(self, allocation_id: str) -> dict[str, TaskSample]:
        """Each task's latest sample, however old. The caller limits the time, and the calls at once."""
        began = time.perf_counter()
        try:
            path = f"{self._prefix}/v1/client/allocation/{quote(allocation_id, safe='')}/stats"
            status, body = await self._pool.get(path + self._query)
            if status != 200:
                raise refusal(self.settings, status, body.decode(errors="replace"))
            return read_stats(body)
        except (OSError, ValueError, RecursionError) as error:
            raise NomadError(self.settings.endpoint.unreachable(error)) from None
        finally:
            self._observe("stats", time.perf_counter() - began)

    async def _get(self, name: str, path: str, shape: type[T], params: dict[str, str]) -> T:
        """The caller limits the calls at once."""
        began, query = time.perf_counter(), f"{self._query}{'&' if self._query else '?'}{urlencode(params)}"
        try:
            async with asyncio.timeout(CALL_TIMEOUT):
                status, body = await self._pool.get(f"{self._prefix}/v1/{path}{query}")
        except OSError as error:
            raise NomadError(f"Nomad: {self.settings.endpoint.unreachable(error)}") from None
        finally:
            self._observe(name, time.perf_counter() - began)
        if status != 200:
            raise refusal(self.settings, status, body.decode(errors="replace"))
        return decoded(self.settings, body, shape)

    def changes(self) -> Stream:
        """One list for each frame, empty for a heartbeat. It only ever ends by raising NomadError."""
        streams = [self._changes_in(namespace) for namespace in self.settings.listed]
        return streams[0] if len(streams) == 1 else _merged(streams)

    async def _changes_in(self, namespace: str) -> Stream:
        query = [("namespace", namespace)]
        query += [("topic", topic) for topic in ("Job", "Deployment", "Allocation")]
        url = f"{self.settings.endpoint.url}/v1/event/stream{self._query}"
        try:
            async with asyncio.timeout(STREAM_SILENCE):
                response = await self._session.get(url, params=query, allow_redirects=False)
            async with response:
                unfinished = bytearray()
                while True:
                    async with asyncio.timeout(STREAM_SILENCE):
                        chunk = await response.content.readany()
                    if response.status != 200:
                        raise refusal(self.settings, response.status, chunk.decode(errors="replace"))
                    if not chunk:
                        raise NomadError("Nomad closed the event stream")
                    unfinished += chunk
                    if b"\n" in chunk:
                        *lines, unfinished = unfinished.split(b"\n")
                        for line in filter(None, lines):
                            yield list(_changes(_FRAME.decode(line)))
        except (aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
            raise NomadError(self.settings.endpoint.unreachable(error)) from None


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
