"""Nomad's jobs, allocations, deployments and nodes, in memory, for every kind of target.

The event stream is only a hint, since Nomad skips events silently. Listing again, each minute and at every
reconnect, is the truth. A listing takes time, so events that arrive during one are replayed on top of it. A
job is fetched only when its index has moved, and the inbox is then told.

A new stream replays old events, and Nomad sends none when it deletes an allocation. So an allocation's event
counts only if it is newer than the last listing, and an allocation only if it is not older than its job.

Task groups need only the watched namespaces, and no nodes. While some kind asks for the whole cluster, the
same stream and the same listing cover that too; whole.py holds what they add, and reader.py hands it out. If
that part of a listing fails, task groups go on as before.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from math import inf

import structlog

from sherpa_py.cluster.budget import Claim
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.cluster.jobs import JobView
from sherpa_py.cluster.kills import KillLog
from sherpa_py.cluster.placements import Placements
from sherpa_py.cluster.stream import EventStream
from sherpa_py.cluster.whole import Listed, WholeCluster
from sherpa_py.model.allocations import Allocation
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.limits import Limit, Rank
from sherpa_py.model.rollouts import Rollout
from sherpa_py.nomad.calls import JobReads, NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import (
    UNTOLD,
    Change,
    Deployment,
    JobSeen,
    Kills,
    NodeSeen,
    NomadError,
    Placement,
    Version,
    WorkSeen,
)
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.nomad.visibility import ignoring
from sherpa_py.policy.jobs import Job
from sherpa_py.support.priority import PrioritySemaphore
from sherpa_py.support.tasks import backoff, monotonic, wait_for

log = structlog.get_logger()

RELIST_EVERY = 60
BETWEEN_PAGES = 0.5  # seconds, in a routine listing, which so reads under 1,000 allocations a second
JOB_MAX_COUNT = "Nomad's job_max_count"
_IN_THE_SERVERS = "job_max_count in the configuration of Nomad's servers"
_SCALING_BLOCK = "the job's scaling block"
_ITS_MAX = f"max in {_SCALING_BLOCK} and run the job again, which restarts nothing"
JOBS_NOT_LISTED = "defaults blocks reach only the jobs with a scaling block, as the token may list no others"
LIMIT_BELIEVED_FOR = 600  # Nomad's servers can be given another job_max_count


class _WidenedError(Exception):
    """The whole cluster was asked for during a listing of less."""


class ClusterCache:
    def __init__(
        self,
        nomad: NomadCalls,
        feeds: NomadFeeds,
        nodes: NodeCalls,
        inbox: Inbox,
        interval: float,
        time_of_day: Callable[[], float] = time.time,
    ) -> None:
        self.jobs: dict[JobKey, JobView] = {}  # of the watched namespaces, without children
        self.placements = Placements()
        self.kills = KillLog(self._create_index, time_of_day)  # of the jobs above
        self.deployments: dict[JobKey, Deployment] = {}
        self.unreadable: dict[JobKey, str] = {}  # listed jobs whose last fetch failed, and why
        self.loaded = False  # every job has been fetched once
        self.failure: str | None = None
        self.failing_since = inf
        self.nomad = nomad
        self.slots = PrioritySemaphore(feeds.connections)  # which the job fetchers share with the stats calls
        self.interval = interval
        self._feeds = feeds
        self._nodes = nodes
        self._inbox = inbox
        self._whole: WholeCluster | None = None
        self._whole_until = -inf

        self._relist = asyncio.Event()
        self.stream = EventStream(feeds, nodes, on_change=self._apply, on_gap=self._relist.set)
        self._poll_every = min(max(interval, 2), 10)
        self._listed: set[JobKey] = set()
        self._named: set[JobKey] = set()
        self.list_refused: str | None = None  # set while the token can't give what `want_every_job` asks
        self._wants_every_job = False
        self._has_every_job = False
        self._listed_at = -inf
        self._listed_index = 0  # of allocations, as of the last listing
        self._listing_ended = asyncio.Event()
        self._reader_waits = False  # for the next listing

        # These four are of the listing under way.
        self._lists_on_nodes = False  # its allocations say what they take of their nodes
        self._urgent = True  # it was asked for
        self._whole_listing_began: float | None = None  # None if it is of the watched namespaces alone
        self._journal: list[Change] | None = None

        self._wanted: set[JobKey] = set()
        self._unloaded: set[JobKey] = set()
        self._mean_size = 1  # of a job, in allocations
        self._to_fetch: asyncio.Queue[JobKey] = asyncio.Queue()
        self._tickets = count()
        self._job_max_count = 0
        self._limit_learnt_at = -inf

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.stream.run(), name="event stream")
            tasks.create_task(self._keep_listing(), name="re-list")
            for _ in range(max(self._feeds.connections // 2, 1)):
                tasks.create_task(self._fetch_jobs(), name="job fetcher")

    @property
    def streaming(self) -> bool:
        return self.stream.is_open

    # The whole cluster

    def keep_whole_cluster(self, seconds: float) -> WholeCluster:
        """Has every namespace and the nodes kept too, for at least so long."""
        self._whole_until = max(self._whole_until, monotonic() + seconds)
        if not self._whole:
            self._whole = WholeCluster()
            self.stream.reopen(whole=True)
        return self._whole

    def _narrow_if_unwanted(self) -> None:
        if self._whole and monotonic() > self._whole_until:
            self._whole = None
            self._nodes.forget_allocations()
            self.stream.reopen(whole=False)

    async def next_listing(self, begun_after: float) -> None:
        """Asks for a listing of the whole cluster, and waits until any listing ends or fails."""
        began = self._whole_listing_began
        if began is not None and began >= begun_after:
            self._urgent = True
        else:
            self._reader_waits = True
            self._relist.set()
        await self._listing_ended.wait()

    def check_namespaces(self, namespaces: frozenset[str]) -> None:
        """A stream for all namespaces covers only those that existed when it opened."""
        if self.stream.whole_since < inf and not namespaces <= self.stream.namespaces:
            self.stream.reopen(whole=True)

    def note_read(self, found: Iterable[Placement], gone: Iterable[Placement] = ()) -> None:
        """Takes in what a narrow read has found, and which of the cache's allocations it has not."""
        endings = [Placement(each.key, each.id, each.modify_index + 1, None) for each in gone]
        for placement in (*found, *endings):
            if self._journal is not None:
                self._journal.append(placement)
            self.placements.put(placement, keep_ended=True)

    async def client_versions(self) -> Mapping[str, Version | None]:
        """By the name that allocations give their node. It makes a call only if the nodes are not kept."""
        whole = self._whole
        if whole and not whole.failure and whole.listed_at > -inf:
            return {seen.label: seen.version for seen in whole.nodes_seen.values()}
        return await self.nomad.client_versions()

    # Task groups' jobs

    def want(self, key: JobKey) -> None:
        """Have the job fetched again soon."""
        if key not in self._wanted:
            self._wanted.add(key)
            self._to_fetch.put_nowait(key)

    def expect(self, named: set[JobKey]) -> None:
        """Policy files may name jobs with no scaling block, which Nomad's scaling policies leave out."""
        new = named - self._named
        if new:
            self._listed |= new
            self._relist.set()
        self._named = named

    def want_every_job(self, wanted: bool) -> None:
        """A `defaults` block may match any job, so Nomad's scaling policies are then no longer enough."""
        may_differ = wanted != self._wants_every_job or self.list_refused  # A reload may bring another token.
        if may_differ and self.nomad.settings.by_policies:
            self._wants_every_job = wanted
            self._relist.set()

    def doubt(self) -> None:
        """Other calls to Nomad are failing, so find out soon whether it is there at all."""
        if not self.failure and monotonic() - self._listed_at > self._poll_every:
            self._relist.set()

    def learn_limit(self, job_max_count: int) -> None:
        self._job_max_count = job_max_count
        self._limit_learnt_at = monotonic()

    def limits(self, view: JobView, group: str) -> tuple[Limit, ...]:
        """The counts that Nomad would refuse."""
        groups = view.job.groups
        native = groups[group].native_bounds
        limits = (Limit(Rank.PLATFORM, _SCALING_BLOCK, *native, to_raise=_ITS_MAX),) if native else ()
        if monotonic() - self._limit_learnt_at > LIMIT_BELIEVED_FOR:
            return limits
        left = max(self._job_max_count - sum(g.count for name, g in groups.items() if name != group), 0)
        return *limits, Limit(Rank.PLATFORM, JOB_MAX_COUNT, ceiling=left, to_raise=_IN_THE_SERVERS)

    def job(self, key: JobKey) -> Job | None:
        return self.jobs[key].job if key in self.jobs else None

    def allocations(self, key: TargetKey) -> tuple[Allocation, ...]:
        """The same tuple for as long as the group's allocations have not changed."""
        return self.placements.allocations(key, since=self._create_index(key))

    def disconnected(self, key: TargetKey) -> int:
        """How many of the group's places are held by allocations on disconnected nodes."""
        placed = self.placements.of_group(key, since=self._create_index(key))
        return sum(placement.disconnected for placement in placed)

    def _create_index(self, key: TargetKey) -> int:
        """Of the group's job. An allocation from before it was left by a purged job of the same name."""
        job = self.job(key.job_key)
        return job.create_index if job else 0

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

    async def rollout(self, view: JobView, now: float) -> Rollout | None:
        """The job's deployment if it is under way, or a release that stopped half way. Raises NomadError."""
        deployment = self.deployment(view)
        if deployment and deployment.active:
            return Rollout(deployment.id, deployment.awaits_promotion, paused=deployment.status == "paused")
        if deployment and not view.failed(deployment):
            return None
        keys = map(view.job.key.group, view.job.groups)
        allocations = [allocation for key in keys for allocation in self.allocations(key)]
        version = await view.version_left_running(self.nomad, deployment, allocations, now)
        return None if version is None else Rollout(revert_to=version)

    async def _fetch(self, key: JobKey, reads: JobReads) -> None:
        ticket = next(self._tickets)
        if self._whole:
            job = await self._whole.fetch_job(key, reads)
        else:
            job = await reads.job(key)
        self.unreadable.pop(key, None)
        if job and not self._would_be_listed(job):
            job = None
        if not job:
            self._listed.discard(key)

        known = self.jobs.get(key)
        was_overtaken = known is not None and known.ticket > ticket
        if was_overtaken or job == self.job(key):
            return
        for version in filter(None, (job, self.job(key))):
            self.placements.start_again(key, version.groups)  # They may be a purged job's.
        if job:
            self.jobs[key] = JobView(job, ticket, new=self.loaded)
        else:
            del self.jobs[key]
        self._inbox.put(key)

    def _would_be_listed(self, job: Job) -> bool:
        """The stream tells of every job, and each that is kept would be fetched again at every listing."""
        if not self.nomad.settings.by_policies or self._has_every_job or job.key in self._named:
            return True
        return any(group.native_bounds for group in job.groups.values())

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
            self._inbox.put(None)

    def unloaded(self) -> Claim | None:
        """A guess at what the jobs that a cold start has yet to read will take of the budget."""
        return Claim(self._mean_size, self.interval, groups=len(self._unloaded)) if self._unloaded else None

    def has_unread(self, key: JobKey) -> bool:
        """Whether the job may exist although it is not among `jobs`."""
        return key not in self.jobs and (not self.loaded or key in self._listed)

    # Listing

    async def _keep_listing(self) -> None:
        # Listing after the stream has opened leaves no gap between the two.
        await wait_for(self._relist, 1)
        failures = 0
        while True:
            self._narrow_if_unwanted()
            self._urgent = self._relist.is_set() or failures > 0
            self._relist.clear()
            began = monotonic()
            try:
                await self.list_now(self._whole_to_list())
            except _WidenedError:
                await wait_for(self._relist, 1)
                continue
            except NomadError as error:
                failures += 1
                self._note_listing_ended(error)
                await asyncio.sleep(backoff(failures, 10))
                continue
            failures = 0
            self._note_listing_ended(None)
            left = began + RELIST_EVERY - monotonic() if self.streaming else 0
            await wait_for(self._relist, max(left, self._poll_every))

    def _note_listing_ended(self, error: NomadError | None) -> None:
        if error:
            if not self.failure:
                log.error("can't list Nomad's jobs; retrying", error=error.for_the_operator)
            self.failure = str(error)
            self.failing_since = min(self.failing_since, monotonic())
        else:
            if self.failure:
                log.info("Nomad answers again")
            self.failure = None
            self.failing_since = inf
        self._listing_ended.set()
        self._listing_ended = asyncio.Event()

    def _whole_to_list(self) -> WholeCluster | None:
        """Without a stream, task groups poll every few seconds. The rest is then listed only for a reader."""
        has_reader = self._reader_waits
        self._reader_waits = False
        return self._whole if self.streaming or has_reader else None

    async def list_now(self, whole: WholeCluster | None) -> None:
        """Replaces what is held of the watched namespaces, and then of the `whole` cluster.

        Raises NomadError if the watched namespaces can't be listed. Any other failure is noted in `whole`.
        """
        began = monotonic()
        self._journal = []
        self._lists_on_nodes = self._whole is not None
        self._whole_listing_began = began if whole else None
        try:
            nodes = await self._list_nodes(whole) if whole else None
            work = await self._list_the_watched(self._journal, with_work=nodes is not None)
            if whole and nodes is not None:
                await self._list_the_rest(whole, nodes, work, began, self._journal)
        finally:
            self._journal = None
            self._whole_listing_began = None

    async def _list_nodes(self, whole: WholeCluster) -> list[NodeSeen] | None:
        try:
            return await self.nomad.nodes()
        except NomadError as error:
            whole.note_failure(error)
            return None

    async def _list_the_watched(self, journal: list[Change], with_work: bool) -> list[WorkSeen]:
        if with_work:
            jobs, work = await self.nomad.jobs_and_work()
        else:
            jobs = await self.nomad.jobs()
            work = []
        jobs = await self._with_every_job(jobs)
        allocations = await self.nomad.allocations(self._pause, on_nodes=self._lists_on_nodes)
        deployments = await self.nomad.deployments()
        if self._lists_on_nodes:
            allocations = allocations + self.placements.outside(self.nomad.settings.watches)
        placements = await Placements.of(allocations)
        placements.take_over_from(self.placements)
        self.placements = placements
        self._listed_index = self.nomad.allocations_index
        self._note_listing(jobs, deployments, journal)
        self.kills.tidy_up(self._is_kept)
        for placement in allocations:
            if placement.kills:
                self._note_kills(placement.key, placement.kills)
        self._note_if_loaded()
        return work

    async def _with_every_job(self, jobs: list[JobSeen]) -> list[JobSeen]:
        """Adds the jobs that have no scaling block, if those are wanted and the token may list them."""
        every_job = None
        if self._wants_every_job:
            with ignoring(403):
                every_job = await self.nomad.every_job()
        self._has_every_job = every_job is not None
        is_refused = self._wants_every_job and every_job is None
        self.list_refused = f"{JOBS_NOT_LISTED}; give it list-jobs" if is_refused else None
        return list({seen.key: seen for seen in (*jobs, *(every_job or ()))}.values())

    async def _list_the_rest(
        self,
        whole: WholeCluster,
        nodes: list[NodeSeen],
        work: list[WorkSeen],
        began: float,
        journal: list[Change],
    ) -> None:
        """`work` is that of the watched namespaces."""
        try:
            visibility = await self._nodes.visibility()
            placements = await Placements.of(await self._nodes.other_allocations(self._pause))
            # A token that may list no job at all can still serve a pool that only grows.
            tolerated = [403] if visibility.hidden_namespace else []
            with ignoring(*tolerated):
                work = work + await self._nodes.other_work()
        except NomadError as error:
            whole.note_failure(error)
            return
        self.placements.replace_outside(self.nomad.settings.watches, placements)
        whole.note_listing(Listed(visibility, nodes, work), began)
        self.check_namespaces(visibility.namespaces)
        for change in journal:
            if not isinstance(change, JobSeen | Deployment):
                self._record(change)

    def _note_listing(
        self, jobs: list[JobSeen], deployments: list[Deployment], journal: list[Change]
    ) -> None:
        jobs += (JobSeen(key, UNTOLD) for key in self._named)
        self._listed = {job.key for job in jobs}
        self.unreadable = {
            key: why for key, why in self.unreadable.items() if key in self._listed or key in self.jobs
        }
        purged = [JobSeen(key, None) for key in self.jobs.keys() - self._listed]
        before = self.deployments
        self.deployments = {}
        # Events that came during the listing may be newer than it.
        changes: list[Change] = [*deployments, *jobs, *purged, *journal]
        for change in changes:
            self._record(change)
        for key, deployment in self.deployments.items():
            was_active = key in before and before[key].active
            if was_active and deployment.is_news_after(before[key]):
                self._inbox.put(key)
        if self._listed_at == -inf:
            self._unloaded = set(self._wanted)
            self._mean_size = max(len(self.placements) // max(len(jobs), 1), 1)
        self._listed_at = monotonic()

    async def _pause(self) -> None:
        """Comes between the pages of a list."""
        if self._whole and not self._lists_on_nodes:
            raise _WidenedError
        is_routine = self.streaming and self.loaded and not self._urgent
        if is_routine:
            await wait_for(self._relist, BETWEEN_PAGES)

    # Changes, from the stream or from a listing

    def _apply(self, change: Change) -> None:
        if self._is_beside_the_point(change):
            return
        if self._journal is not None:
            self._journal.append(change)
        if self._listed_at == -inf:
            return  # a job must not be judged before its allocations are known
        urgent = self._record(change)
        if urgent and self.nomad.settings.watches(urgent.namespace):
            self._inbox.put(urgent)

    def _is_beside_the_point(self, change: Change) -> bool:
        if not isinstance(change, JobSeen | Deployment):
            return False
        if not self.nomad.settings.watches(change.key.namespace):
            return True
        return isinstance(change, JobSeen) and self._is_past(change)

    def _is_past(self, seen: JobSeen) -> bool:
        """A new stream replays old events. Only a listing can show that an index really went back."""
        known = self.job(seen.key)
        if not known or not seen.modify_index:
            return False
        return seen.modify_index < known.modify_index

    def _record(self, change: Change) -> JobKey | None:
        """Returns the job if it should be evaluated at once."""
        if isinstance(change, Placement):
            return self._record_placement(change)
        if isinstance(change, Deployment):
            return self._record_deployment(change)
        if isinstance(change, JobSeen):
            self._record_job(change)
        elif self._whole:
            self._whole.note(change)
        return None

    def _record_job(self, seen: JobSeen) -> None:
        known = self.job(seen.key)
        known_index = known.modify_index if known else None
        if seen.modify_index != known_index or seen.key in self.unreadable:
            self.want(seen.key)

    def _record_deployment(self, deployment: Deployment) -> JobKey | None:
        latest = self.deployments.get(deployment.key)
        if latest and latest.order >= deployment.order:
            return None
        self.deployments[deployment.key] = deployment
        return deployment.key if deployment.is_news_after(latest) else None

    def _record_placement(self, placement: Placement) -> JobKey | None:
        if placement.kills:  # An old state of an allocation tells the truth about these too.
            self._note_kills(placement.key, placement.kills)
        if placement.modify_index <= self._listed_index:
            return None
        held = self.placements.get(placement.key, placement.id)
        # Narrow reads can overtake the stream, and they are made only while the whole cluster is kept.
        self.placements.put(placement, keep_ended=self._whole is not None)
        was_in_place = held is not None and not held.node_left
        return placement.key.job_key if was_in_place and placement.node_left else None

    def _note_kills(self, key: TargetKey, kills: Kills) -> None:
        if self._is_kept(key.job_key) and self.kills.note(key, kills):
            self._inbox.put(key.job_key)

    def _is_kept(self, key: JobKey) -> bool:
        """Whether the job is among `jobs`, or is about to be."""
        return key in self.jobs or key in self._listed or key in self._wanted
