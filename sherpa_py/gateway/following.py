"""Follows the routed jobs' allocations in Nomad itself, so that a gateway needs no Sherpa server for that.

Events tell of a stop at once, often before the application gets its signal. But Nomad skips events silently,
so each job is also listed: when its stream opens, when the leader's word on it changes, and at intervals.
Of two words on one allocation, the one with the higher modify index counts.

When a job can't be listed, its sites keep what Nomad last said until the leader next replies. From then on
they go by the leader's word, until a list succeeds.
"""

import asyncio
from collections import defaultdict
from contextlib import aclosing
from dataclasses import dataclass, field
from math import inf
from time import monotonic

import structlog

from sherpa_py.gateway.site import Followed, Site
from sherpa_py.gateway.sites import Sites
from sherpa_py.model.gateways import Backend, backends_of
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.allocation_feed import AllocationFeed
from sherpa_py.nomad.model import NomadError, Placement
from sherpa_py.nomad.settings import ALL_NAMESPACES
from sherpa_py.support.tasks import backoff, wait_for

log = structlog.get_logger()

MOST_STREAMS = 8  # With more namespaces than this, one stream covers them all.
# These are in seconds.
LIST_EVERY = 30
POLL_EVERY = 1  # for a job that has no stream, or whose last list failed
BETWEEN_LISTS = 0.01
LONGEST_BACKOFF = 5


@dataclass
class _RoutedJob:
    sites: list[Site] = field(default_factory=list)
    leaders_word: list[tuple[Backend, ...]] = field(default_factory=list)
    placements: dict[str, Placement] = field(default_factory=dict)
    is_listed: bool = False  # its last list succeeded
    problem: str = ""  # why it failed
    due_at: float = -inf

    def note(self, placement: Placement) -> None:
        if self.is_newer(placement.id, placement.modify_index):
            self.placements[placement.id] = placement

    def is_newer(self, allocation_id: str, modify_index: int) -> bool:
        known = self.placements.get(allocation_id)
        return known is None or known.modify_index < modify_index

    def tell_sites(self) -> None:
        if not self.is_listed:
            return
        for site in self.sites:
            of_its_group = (one for one in self.placements.values() if one.key.group == site.route.group)
            allocations = [placement.allocation for placement in of_its_group if placement.allocation]
            started_at = {
                allocation.id: max((task.started_at for task in allocation.tasks if task.lasting), default=0)
                for allocation in allocations
            }
            backends = backends_of(allocations, site.route)
            site.follow(Followed(backends, started_at))


@dataclass
class _JobStream:
    jobs: frozenset[JobKey]
    task: asyncio.Task[None] | None = None
    is_open: bool = False


class Follower:
    def __init__(self, feed: AllocationFeed, sites: Sites) -> None:
        self._feed = feed
        self._sites = sites
        self._jobs: dict[JobKey, _RoutedJob] = {}
        self._streams: dict[str, _JobStream] = {}  # by namespace
        self._has_work = asyncio.Event()

    @property
    def problem(self) -> str:
        """Why some job can't be followed, or nothing."""
        return next((job.problem for job in self._jobs.values() if job.problem), "")

    def note_routes(self) -> None:
        """Call it whenever the sites have got new routes."""
        sites_by_job = defaultdict(list)
        for site in self._sites:
            sites_by_job[JobKey(site.route.namespace, site.route.job)].append(site)
        self._jobs = {key: self._jobs.get(key) or _RoutedJob() for key in sites_by_job}
        for key, job in self._jobs.items():
            job.sites = sites_by_job[key]
            job.tell_sites()
            leaders_word = [site.route.backends for site in job.sites]
            if leaders_word != job.leaders_word:
                job.leaders_word = leaders_word
                self._list_soon(key)
        self._match_streams()

    def defer_to_the_leader(self) -> None:
        """Call it when the leader has replied, which makes its word the later one on jobs with a problem."""
        for job in self._jobs.values():
            if job.problem:
                for site in job.sites:
                    site.follow(None)

    async def run(self) -> None:
        try:
            while True:
                self._has_work.clear()
                now = monotonic()
                due = [key for key, job in self._jobs.items() if job.due_at <= now]
                for key in due:
                    await self._list_if_due(key)
                next_at = min((job.due_at for job in self._jobs.values()), default=now + LIST_EVERY)
                await wait_for(self._has_work, max(next_at - monotonic(), BETWEEN_LISTS))
        finally:
            tasks = [stream.task for stream in self._streams.values() if stream.task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _list_soon(self, key: JobKey) -> None:
        if key in self._jobs:
            self._jobs[key].due_at = -inf
            self._has_work.set()

    async def _list_if_due(self, key: JobKey) -> None:
        job = self._jobs.get(key)
        if not job or job.due_at > monotonic():
            return
        stream = self._streams.get(key.namespace) or self._streams[ALL_NAMESPACES]
        job.due_at = monotonic() + (LIST_EVERY if stream.is_open else POLL_EVERY)
        had_a_problem = bool(self.problem)
        try:
            await self._list(key, job)
        except NomadError as error:
            # If Nomad does not answer, waiting for each job's own failure could take minutes.
            for failed in [job] if error.status else self._jobs.values():
                failed.is_listed = False
                failed.problem = str(error)
                failed.due_at = monotonic() + POLL_EVERY
            if not had_a_problem:
                log.warning("can't follow allocations in Nomad; going by the leader's word", error=str(error))
        else:
            job.is_listed = True
            job.problem = ""
            job.tell_sites()
            if had_a_problem and not self.problem:
                log.info("following allocations in Nomad again")
        await asyncio.sleep(BETWEEN_LISTS)

    async def _list(self, key: JobKey, job: _RoutedJob) -> None:
        """A job's list has no ports, so each allocation that may run is read once after each change."""
        known_before = set(job.placements)  # An event may add one that is too new for the list.
        stubs = await self._feed.allocations_of(key)
        for collected in known_before - {stub.id for stub in stubs}:
            del job.placements[collected]
        for stub in stubs:
            if not job.is_newer(stub.id, stub.modify_index):
                continue
            placement = None
            if stub.fills_a_place and not stub.has_ended:
                placement = await self._feed.allocation(key.namespace, stub.id)
            job.note(placement or Placement(key.group(stub.group), stub.id, stub.modify_index, None))

    def _match_streams(self) -> None:
        wanted: dict[str, set[JobKey]] = defaultdict(set)
        for key in self._jobs:
            wanted[key.namespace].add(key)
        if len(wanted) > MOST_STREAMS:
            wanted = {ALL_NAMESPACES: set(self._jobs)}
        for namespace, stream in list(self._streams.items()):
            if stream.task and stream.jobs != frozenset(wanted.get(namespace, ())):
                stream.task.cancel()
                del self._streams[namespace]
        for namespace in wanted.keys() - self._streams.keys():
            stream = _JobStream(frozenset(wanted[namespace]))
            stream.task = asyncio.create_task(self._keep_open(namespace, stream), name="allocations' events")
            self._streams[namespace] = stream

    async def _keep_open(self, namespace: str, stream: _JobStream) -> None:
        failures = 0
        while True:
            began = monotonic()
            try:
                await self._read_events(namespace, stream)
            except NomadError as error:
                has_lasted = stream.is_open and monotonic() - began > LONGEST_BACKOFF
                failures = 1 if has_lasted else failures + 1
                if failures == 1:
                    log.warning("no event stream from Nomad; polling instead", error=str(error))
            self._note_stream(stream, is_open=False)
            await asyncio.sleep(backoff(failures, LONGEST_BACKOFF, first=0.25))

    async def _read_events(self, namespace: str, stream: _JobStream) -> None:
        async with aclosing(self._feed.changes_of(namespace, {key.job for key in stream.jobs})) as frames:
            async for placements in frames:
                self._note_stream(stream, is_open=True)
                changed = {}
                for placement in placements:
                    if job := self._jobs.get(placement.key.job_key):
                        job.note(placement)
                        changed[placement.key.job_key] = job
                for job in changed.values():
                    job.tell_sites()

    def _note_stream(self, stream: _JobStream, is_open: bool) -> None:
        if is_open != stream.is_open:
            stream.is_open = is_open
            for key in stream.jobs:
                self._list_soon(key)
