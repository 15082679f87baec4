"""Nomad's jobs, allocations and deployments, in memory.

The event stream is only a hint, since Nomad skips events silently. Listing again, each minute and at every
reconnect, is the truth. A listing takes time, so events that arrive during one are replayed on top of it. A
job is fetched only when its index has moved, and the inbox is then told.

A new stream replays old events, and Nomad sends none when it deletes an allocation. So an allocation's event
counts only if it is newer than the last listing, and an allocation only if it is not older than its job.
"""

import asyncio
import gc
from contextlib import aclosing
from itertools import count
from math import inf

import structlog

from sherpa_py.cluster.budget import Claim
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.cluster.jobs import JobView
from sherpa_py.model.allocations import Allocation
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.limits import Limit, Rank
from sherpa_py.nomad.calls import JobReads, NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import UNTOLD, Change, Deployment, JobSeen, NomadError, Placement
from sherpa_py.policy.jobs import Job
from sherpa_py.support.priority import PrioritySemaphore
from sherpa_py.support.tasks import backoff, breathing, monotonic, wait_for

log = structlog.get_logger()

RELIST_EVERY = 60
BETWEEN_PAGES = 0.5  # seconds, in a routine listing, which so reads under 1,000 allocations a second
JOB_MAX_COUNT = "Nomad's job_max_count"
LIMIT_BELIEVED_FOR = 600  # Nomad's servers can be given another job_max_count

Placements = dict[TargetKey, dict[str, Placement]]


class ClusterCache:
    def __init__(self, nomad: NomadCalls, feeds: NomadFeeds, inbox: Inbox, interval: float) -> None:
        self.jobs: dict[JobKey, JobView] = {}
        self.placements: Placements = {}
        self._allocations: dict[TargetKey, tuple[Allocation, ...]] = {}  # made when asked for
        self.deployments: dict[JobKey, Deployment] = {}
        self.unreadable: dict[JobKey, str] = {}  # listed jobs whose last fetch failed, and why
        self.loaded = False  # every job has been fetched once
        self.streaming = False
        self.failure: str | None = None
        self.failing_since = inf
        self._inbox = inbox
        self.nomad = nomad
        self._feeds = feeds
        self.slots = PrioritySemaphore(feeds.connections)  # which the job fetchers share with the stats calls
        self.interval = interval
        self._poll_every = min(max(interval, 2), 10)
        self._listed: set[JobKey] = set()
        self._named: set[JobKey] = set()
        self._listed_at = -inf
        self._listed_index = 0  # of allocations, as of the last listing
        self._relist = asyncio.Event()
        self._urgent = True  # the listing under way was asked for
        self._journal: list[Change] | None = None
        self._wanted: set[JobKey] = set()
        self._unloaded: set[JobKey] = set()
        self._mean_size = 1  # of a job, in allocations
        self._to_fetch: asyncio.Queue[JobKey] = asyncio.Queue()
        self._tickets = count()
        self._job_max_count, self._limit_learnt_at = 0, -inf

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_stream(), name="event stream")
            tasks.create_task(self._keep_listing(), name="re-list")
            for _ in range(max(self._feeds.connections // 2, 1)):
                tasks.create_task(self._fetch_jobs(), name="job fetcher")

    def want(self, key: JobKey) -> None:
        """Have the job fetched again soon."""
        if key not in self._wanted:
            self._wanted.add(key)
            self._to_fetch.put_nowait(key)

    def expect(self, named: set[JobKey]) -> None:
        """Policy files may name jobs with no scaling block, which Nomad's scaling policies leave out."""
        if new := named - self._named:
            self._listed |= new
            self._relist.set()
        self._named = named

    def doubt(self) -> None:
        """Other calls to Nomad are failing, so find out soon whether it is there at all."""
        if not self.failure and monotonic() - self._listed_at > self._poll_every:
            self._relist.set()

    def learn_limit(self, job_max_count: int) -> None:
        self._job_max_count, self._limit_learnt_at = job_max_count, monotonic()

    def limits(self, view: JobView, group: str) -> tuple[Limit, ...]:
        """The counts that Nomad would refuse."""
        groups = view.job.groups
        native = groups[group].native_bounds
        limits = (Limit(Rank.PLATFORM, "the job's scaling block", *native),) if native else ()
        if monotonic() - self._limit_learnt_at > LIMIT_BELIEVED_FOR:
            return limits
        left = max(self._job_max_count - sum(g.count for name, g in groups.items() if name != group), 0)
        return *limits, Limit(Rank.PLATFORM, JOB_MAX_COUNT, ceiling=left)

    def job(self, key: JobKey) -> Job | None:
        return self.jobs[key].job if key in self.jobs else None

    def allocations(self, key: TargetKey) -> tuple[Allocation, ...]:
        """The same tuple for as long as the group's allocations have not changed."""
        allocations = self._allocations.get(key)
        if allocations is None:
            allocations = tuple(placed.allocation for placed in self._placed(key) if placed.allocation)
            if allocations:
                self._allocations[key] = allocations
        return allocations

    def disconnected(self, key: TargetKey) -> int:
        """How many of the group's places are held by allocations on disconnected nodes."""
        return sum(placement.disconnected for placement in self._placed(key))

    def _placed(self, key: TargetKey) -> list[Placement]:
        """Without what a purged job of the same name has left behind."""
        job = self.job(key.job_key)
        created = job.create_index if job else 0
        return [p for p in self.placements.get(key, {}).values() if p.modify_index >= created]

    async def refresh(self, key: JobKey) -> JobView | None:
        """Read everything that a scale call rests on. The job comes first: its index vouches for the rest."""
        await self._fetch(key, self.nomad)
        if view := self.jobs.get(key):
            await view.read_scalings(self.nomad)
            if deployment := await self.nomad.deployment(key):
                self._apply(deployment)
        return view

    def deployment(self, view: JobView) -> Deployment | None:
        """The job's latest, unless that belongs to a purged job of the same name."""
        latest = self.deployments.get(view.job.key)
        return latest if latest and latest.job_create_index == view.job.create_index else None

    async def _fetch(self, key: JobKey, reads: JobReads) -> None:
        ticket = next(self._tickets)
        job = await reads.job(key)
        self.unreadable.pop(key, None)
        # The stream tells of every job, and each that is kept would be fetched again at every listing.
        unlisted = self.nomad.settings.by_policies and key not in self._named
        if job and unlisted and not any(group.native_bounds for group in job.groups.values()):
            job = None
        if not job:
            self._listed.discard(key)
        known = self.jobs.get(key)
        if (known and (known.ticket > ticket or known.job == job)) or not (known or job):
            return
        for version in filter(None, (job, self.job(key))):
            for group in version.groups:
                self._allocations.pop(key.group(group), None)  # They may be a purged job's.
        if job:
            self.jobs[key] = JobView(job, ticket, new=self.loaded)
        else:
            del self.jobs[key]
        self._inbox.put(key)

    async def _fetch_jobs(self) -> None:
        failures = 0
        while True:
            key = await self._to_fetch.get()
            self._wanted.discard(key)
            try:
                async with self.slots.turn(-inf):  # a group can be evaluated only once its job is read
                    await self._fetch(key, self._feeds)
                failures = 0
            except NomadError as error:
                self._note_unreadable(key, str(error))
                if error.status in (None, 429) or error.status >= 500:
                    failures += 1
                    await asyncio.sleep(backoff(failures, 10))
                    # Beyond that, the next re-list asks again.
                    if failures < 3:
                        self.want(key)
                        continue
            except Exception as error:  # a fault of ours must stay with the job that found it
                if key not in self.unreadable:
                    log.exception("reading a job failed", **key._asdict())
                self._note_unreadable(key, f"Sherpa failed ({type(error).__name__}); report this")
            self._unloaded.discard(key)
            self._note_if_loaded()

    def _note_unreadable(self, key: JobKey, why: str) -> None:
        if not self.failure and key not in self.unreadable:
            log.warning("can't read a job", **key._asdict(), error=why)
        self.unreadable[key] = why

    def _note_if_loaded(self) -> None:
        if not self.loaded and not self._unloaded and self._listed_at > -inf:
            self.loaded = True
            log.info("read the fleet", jobs=len(self.jobs))
            gc.collect(0)  # or what the start has made would set off a longer pause, once groups are served
            self._inbox.put(None)

    def unloaded(self) -> Claim | None:
        """A guess at what the jobs that a cold start has yet to read will take of the budget."""
        return Claim(self._mean_size, self.interval, groups=len(self._unloaded)) if self._unloaded else None

    def has_unread(self, key: JobKey) -> bool:
        """Whether the job may exist although it is not among `jobs`."""
        return key not in self.jobs and (not self.loaded or key in self._listed)

    async def _keep_listing(self) -> None:
        # Listing after the stream has opened leaves no gap between the two.
        await wait_for(self._relist, 1)
        failures = 0
        while True:
            self._urgent = self._relist.is_set() or failures > 0
            self._relist.clear()
            began = monotonic()
            try:
                await self._list()
            except NomadError as error:
                failures += 1
                if not self.failure:
                    log.error("can't list Nomad's jobs; retrying", error=error.for_the_operator)
                self.failure, self.failing_since = str(error), min(self.failing_since, monotonic())
                await asyncio.sleep(backoff(failures, 10))
                continue
            if self.failure:
                log.info("Nomad answers again")
            failures, self.failure, self.failing_since = 0, None, inf
            left = began + RELIST_EVERY - monotonic() if self.streaming else 0
            await wait_for(self._relist, max(left, self._poll_every))

    async def _list(self) -> None:
        journal: list[Change] = []
        self._journal = journal
        try:
            jobs = await self.nomad.jobs()
            placements: Placements = {}
            async for placement in breathing(await self.nomad.allocations(self._pause), 1000):
                _place(placements, placement)
            deployments = await self.nomad.deployments()
        finally:
            self._journal = None
        jobs += (JobSeen(key, UNTOLD) for key in self._named)
        before = self.deployments
        self._allocations = {
            key: allocations
            for key, allocations in self._allocations.items()
            if placements.get(key) == self.placements.get(key)
        }
        self.placements, self.deployments = placements, {}
        self._listed_index = self.nomad.allocations_index
        self._listed = {job.key for job in jobs}
        self.unreadable = {
            k: why for k, why in self.unreadable.items() if k in self._listed or k in self.jobs
        }
        purged = [JobSeen(key, None) for key in self.jobs.keys() - self._listed]
        # Events that came during the listing may be newer than it.
        changes: list[Change] = [*deployments, *jobs, *purged, *journal]
        for change in changes:
            self._record(change)
        for key, deployment in self.deployments.items():
            if key in before and before[key].active and not deployment.active:
                self._inbox.put(key)
        if self._listed_at == -inf:
            self._unloaded = set(self._wanted)
            self._mean_size = max(sum(map(len, placements.values())) // max(len(jobs), 1), 1)
        self._listed_at = monotonic()
        self._note_if_loaded()

    async def _pause(self) -> None:
        if self.streaming and self.loaded and not self._urgent:
            await wait_for(self._relist, BETWEEN_PAGES)

    async def _follow_stream(self) -> None:
        failures = 0
        while True:
            opened = monotonic()
            try:
                async with aclosing(self._feeds.changes()) as frames:
                    async for changes in frames:
                        if not self.streaming:
                            self.streaming = True
                            self._relist.set()
                        for change in changes:
                            self._apply(change)
            except NomadError as error:
                failures = 1 if self.streaming and monotonic() - opened > 5 else failures + 1
                if failures == 1:
                    log.warning("no event stream from Nomad; polling instead", error=str(error))
                if self.streaming or self._listed_at == -inf:
                    self.streaming = False
                    self._relist.set()
                await asyncio.sleep(backoff(failures, RELIST_EVERY))

    def _apply(self, change: Change) -> None:
        if isinstance(change, JobSeen) and self._is_past(change):
            return
        if self._journal is not None:
            self._journal.append(change)
        if self._listed_at == -inf:
            return  # a job must not be judged before its allocations are known
        if urgent := self._record(change):
            self._inbox.put(urgent)

    def _is_past(self, seen: JobSeen) -> bool:
        """A new stream replays old events. Only a listing can show that an index really went back."""
        known = self.jobs.get(seen.key)
        return bool(known and seen.modify_index and seen.modify_index < known.job.modify_index)

    def _record(self, change: Change) -> JobKey | None:
        """Returns the job if it should be evaluated at once."""
        if isinstance(change, JobSeen):
            known = self.jobs.get(change.key)
            if (
                known.job.modify_index if known else None
            ) != change.modify_index or change.key in self.unreadable:
                self.want(change.key)
            return None
        if isinstance(change, Deployment):
            latest = self.deployments.get(change.key)
            if latest and latest.order >= change.order:
                return None
            self.deployments[change.key] = change
            return None if change.active else change.key
        if change.modify_index <= self._listed_index:
            return None
        held = _place(self.placements, change)
        self._allocations.pop(change.key, None)
        return change.key.job_key if held and change.node_left and not held.node_left else None


def _place(placements: Placements, change: Placement) -> Placement | None:
    """Returns what was held of the allocation before."""
    group = placements.setdefault(change.key, {})
    held = group.get(change.id)
    if not held or held.modify_index < change.modify_index:
        if change.allocation or change.disconnected:
            group[change.id] = change
        elif held:
            del group[change.id]
    if not group:
        del placements[change.key]
    return held
