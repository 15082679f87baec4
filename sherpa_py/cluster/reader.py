"""Gives a kind the whole cluster out of the cache, or says why the cache can't vouch for it.

The cache vouches for itself while the stream has covered the whole cluster since before the last listing
began. A reading then makes no list call: it fetches what events have marked as stale, and takes a snapshot.
Otherwise it waits for a new listing.

The stream is still only a hint. So whoever is about to act names what the action rests on, in a `Recheck`,
and that is read from Nomad itself. If that shows a change that the stream has not told, the stream is opened
again, and nothing is vouched for until the next listing.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import closing
from functools import partial
from math import inf
from typing import Protocol, TypeVar

import structlog
from msgspec import Struct

from sherpa_py.cluster.cache import ClusterCache
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.cluster.whole import WholeCluster
from sherpa_py.model.keys import JobKey
from sherpa_py.model.nodes import Cluster
from sherpa_py.model.readings import Unknown
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError, Placement
from sherpa_py.nomad.nodes import NodeCalls, explained
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.nomad.visibility import ignoring, lacks_rights_in
from sherpa_py.support.tasks import monotonic, wait_for

log = structlog.get_logger()

K = TypeVar("K")

READ_LIMIT = 30  # seconds
STREAM_LAG = 2  # seconds for which the stream is waited for, to open or to tell of a change
RETRY_STREAM_EVERY = 60  # seconds, while Nomad refuses the whole stream
KEPT_FOR = 600  # seconds beyond the time at which the next reading is expected
MOST_QUEUES_READ_SINGLY = 50  # in a recheck; for more, one list of the jobs shows which have changed
_LOOK_EVERY = 0.05


class Recheck(Struct, frozen=True, kw_only=True):
    """What must be read from Nomad itself, whatever the stream has told."""

    nodes: Collection[str] = ()  # by ID, each with its allocations
    queues: bool = False  # those that are known, since nodes may be ordered for them
    node_list: bool = False  # an instance may be ended for having no node
    # Work may be about to be moved or ended. That rests on the token's rights, on any queue, on the jobs
    # that run on `nodes`, and on the groups that are named in `moved_work`.
    removal: bool = False
    moved_work: Collection[str] = ()
    everything: bool = False  # by a new listing, where nobody can say which nodes the action will touch


class ClusterSource(Protocol):
    def expect_a_reading(self, within: float) -> None:
        """Has the whole cluster kept for a reading that will come within so many seconds."""

    async def read(self, since: float, recheck: Recheck) -> Cluster | Unknown:
        """The cluster as it has been at some time after `since`, on the loop's clock."""


class ClusterReader:
    def __init__(self, cache: ClusterCache, feeds: NomadFeeds, nodes: NodeCalls) -> None:
        self._cache = cache
        self._feeds = feeds
        self._nodes = nodes
        self._reading = asyncio.Lock()
        self._logged_namespace = ""
        self._logged_job: JobKey | None = None

    def expect_a_reading(self, within: float) -> None:
        self._cache.keep_whole_cluster(within + KEPT_FOR)

    async def read(self, since: float, recheck: Recheck) -> Cluster | Unknown:
        whole = self._cache.keep_whole_cluster(KEPT_FOR)
        try:
            async with asyncio.timeout(READ_LIMIT), self._reading:
                if recheck.everything:
                    await self._wait_for_a_listing(whole, since)
                await self._wait_until_vouched_for(whole, since)
                await self._recheck(whole, recheck)
                await self._fetch_what_is_stale(whole)
                # The stream may have ended meanwhile, or proved to be behind.
                while not self._is_vouched_for(whole, since):
                    await self._wait_until_vouched_for(whole, since)
                    await self._fetch_what_is_stale(whole)
        except NomadError as error:
            return Unknown(str(explained(error)))
        except TimeoutError:
            return Unknown(f"reading its nodes and jobs took over {READ_LIMIT} s, and will go on")
        self._log_what_is_hidden(whole)
        return whole.snapshot(self._cache.placements, self._cache.nomad.settings)

    async def read_once(self) -> Cluster:
        """For a cache that does not run. Raises NomadError."""
        whole = self._cache.keep_whole_cluster(KEPT_FOR)
        try:
            await self._cache.list_now(whole)
            if whole.failure:
                raise whole.failure
            await self._fetch_what_is_stale(whole)
        except NomadError as error:
            raise explained(error) from None
        return whole.snapshot(self._cache.placements, self._cache.nomad.settings)

    def _log_what_is_hidden(self, whole: WholeCluster) -> None:
        namespace = whole.visibility.hidden_namespace
        if namespace and namespace != self._logged_namespace:
            log.warning("no pool removes a node", cause=lacks_rights_in(namespace))
        self._logged_namespace = namespace

    # Vouching

    def _is_vouched_for(self, whole: WholeCluster, since: float) -> bool:
        if self._cache.failure or whole.failure:
            return False
        return whole.listed_at >= min(self._cache.stream.whole_since, since)

    async def _wait_for_a_listing(self, whole: WholeCluster, since: float) -> None:
        """Whatever the stream covers. Raises NomadError."""
        while whole.listed_at < since:
            await self._next_listing(whole, since)

    async def _next_listing(self, whole: WholeCluster, begun_after: float) -> None:
        await self._cache.next_listing(begun_after)
        if self._cache.failure:
            raise NomadError(self._cache.failure)
        if whole.failure:
            raise whole.failure

    async def _wait_until_vouched_for(self, whole: WholeCluster, since: float) -> None:
        """Raises NomadError if the cluster can't be listed."""
        cache = self._cache
        stream = cache.stream
        if cache.failure:
            raise NomadError(cache.failure)  # The cache is trying again by itself.
        if whole.failure:
            # While the cause lasts, one small call finds it again, and the fleet is not listed in vain.
            await self._nodes.nodes()
        is_refused = stream.is_open and stream.whole_since == inf
        if is_refused and monotonic() - stream.tried_at > RETRY_STREAM_EVERY:
            stream.reopen(whole=True)
        while not self._is_vouched_for(whole, since):
            await wait_for(stream.tried, STREAM_LAG)  # A listing from before it opens would not count.
            await self._next_listing(whole, begun_after=min(stream.whole_since, since))
        # The cache's own fetchers are reading every watched job, with its work.
        while not cache.loaded:
            await asyncio.sleep(_LOOK_EVERY)

    # Fetching what is stale

    async def _fetch_what_is_stale(self, whole: WholeCluster) -> None:
        await self._each(partial(whole.fetch_node, feeds=self._feeds), whole.stale_nodes)
        await self._each(partial(self._fetch_job, whole), whole.stale_jobs)
        held = self._cache.placements.of_jobs(whole.ended_jobs)
        await self._each(partial(self._read_what_is_left_of, whole, held), held)
        await self._each(partial(whole.fetch_queue, feeds=self._feeds), whole.stale_queues)

    async def _read_what_is_left_of(
        self, whole: WholeCluster, held: Mapping[JobKey, list[Placement]], key: JobKey
    ) -> None:
        with whole.ended_jobs.fetching(key), ignoring(403):
            groups = {placement.key.group for placement in held[key] if placement.on_node}
            if groups:
                await self._read_allocations_of(key, groups)

    async def _fetch_job(self, whole: WholeCluster, key: JobKey) -> None:
        """A job that is refused has no work, so its allocations count as ones that can't be moved."""
        with whole.stale_jobs.fetching(key):
            try:
                await whole.fetch_job(key, self._feeds)
            except NomadError as error:
                if error.status in (400, 403, 404):
                    whole.forget_job(key)
                    return
                # The pool's report can't name the job, since its reader may not be allowed to know of it.
                if error.status and key != self._logged_job:
                    log.warning("pools wait for a job that can't be read", **key._asdict(), error=str(error))
                    self._logged_job = key
                raise

    async def _each(self, fetch: Callable[[K], Awaitable[None]], keys: Iterable[K]) -> None:
        """Takes up to half of the connections for stats. A failure leaves no call behind."""
        pending = list(keys)

        async def work() -> None:
            try:
                while pending:
                    key = pending.pop()
                    async with self._cache.slots.turn(-inf):
                        await fetch(key)
            finally:
                pending.clear()

        workers = min(max(self._feeds.connections // 2, 1), len(pending))
        for failure in await asyncio.gather(*(work() for _ in range(workers)), return_exceptions=True):
            if failure:
                raise failure

    # Rechecking

    async def _recheck(self, whole: WholeCluster, recheck: Recheck) -> None:
        if recheck.node_list:
            whole.mark_changed_nodes(await self._nodes.nodes())
        if recheck.queues or recheck.removal:
            await self._mark_queues(whole)
        jobs = await self._read_nodes(whole, recheck.nodes)
        if not recheck.removal:
            return

        whole.visibility = await self._nodes.visibility()
        self._cache.check_namespaces(whole.visibility.namespaces)
        blocked = [key for key in await self._nodes.blocked_jobs() if key not in whole.queues]
        whole.stale_queues.mark(*blocked)
        moved = _jobs_of(whole, set(recheck.moved_work))
        await self._each(partial(self._fetch_job, whole), {*jobs, *moved, *blocked})
        await self._each(partial(self._read_where_it_runs, whole), {*jobs, *moved})
        await self._check_the_stream(whole, recheck.nodes)

    async def _mark_queues(self, whole: WholeCluster) -> None:
        if len(whole.queues) <= MOST_QUEUES_READ_SINGLY:
            whole.stale_queues.mark(*whole.queues)
            return
        _, watched = await self._cache.nomad.jobs_and_work()
        whole.mark_changed_work(watched + await self._nodes.other_work())

    async def _read_nodes(self, whole: WholeCluster, nodes: Collection[str]) -> set[JobKey]:
        """Reads these nodes and their allocations, and returns the jobs that run on them."""
        jobs: set[JobKey] = set()
        if not nodes:
            return jobs
        held: dict[str, list[Placement]] = {node_id: [] for node_id in nodes}
        for placement in self._cache.placements:
            if placement.on_node and placement.on_node.node in held:
                held[placement.on_node.node].append(placement)

        async def read(node_id: str) -> None:
            await whole.fetch_node(node_id, self._feeds)
            found = await self._feeds.allocations_on(node_id)
            self._cache.note_read(found, gone=_not_among(held[node_id], {each.id for each in found}))
            jobs.update(each.key.job_key for each in found if each.on_node)

        await self._each(read, held)
        return jobs

    async def _read_where_it_runs(self, whole: WholeCluster, key: JobKey) -> None:
        job = whole.jobs.get(key)
        if job and not any(work.type == "system" for work in job.groups.values()):  # Those never move.
            await self._read_allocations_of(key, job.groups)

    def _held_of(self, key: JobKey, groups: Iterable[str]) -> list[Placement]:
        return [each for group in groups for each in self._cache.placements.of_group(key.group(group))]

    async def _read_allocations_of(self, key: JobKey, groups: Iterable[str]) -> None:
        """A job's own list has no resources, so an allocation is fetched if the list shows it changed."""
        held = self._held_of(key, groups)
        listed = await self._feeds.allocations_of(key, with_purged=True)
        self._cache.note_read([], gone=_not_among(held, {each.id for each in listed}))
        for each in listed:
            known = self._cache.placements.get(key.group(each.group), each.id)
            is_current = known.modify_index >= each.modify_index if known else each.has_ended
            if is_current:
                continue
            if found := await self._feeds.allocation(key.namespace, each.id):
                self._cache.note_read([found])

    async def _check_the_stream(self, whole: WholeCluster, nodes: Collection[str]) -> None:
        """A node that is being removed has just changed, so a sound stream has told of that.

        One that has not may have missed what is on the nodes that the work would move to. A listing that
        shows the change will do too, since it reads the nodes before their allocations.
        """
        stream = self._cache.stream
        indexes = {node_id: whole.nodes[node_id].modify_index for node_id in nodes if node_id in whole.nodes}
        deadline = monotonic() + STREAM_LAG
        while stream.whole_since < inf:
            if all(whole.index_told_of(node_id) >= index for node_id, index in indexes.items()):
                return
            if monotonic() >= deadline:
                log.warning("Nomad's event stream is behind; listing again")
                stream.reopen(whole=True)
                return
            await asyncio.sleep(_LOOK_EVERY)


def _jobs_of(whole: WholeCluster, names: set[str]) -> list[JobKey]:
    """The jobs that have a group with one of these names."""
    return [key for key, job in whole.jobs.items() if any(work.name in names for work in job.groups.values())]


def _not_among(held: Iterable[Placement], found: set[str]) -> list[Placement]:
    return [placement for placement in held if placement.id not in found and not placement.has_ended]


async def read_cluster(settings: NomadSettings) -> Cluster:
    """The whole cluster as a server would see it, for a command that reads it once. Raises NomadError."""
    feeds = NomadFeeds(settings, connections=8)
    try:
        with closing(NomadCalls(settings)) as calls, closing(NodeCalls(settings)) as nodes:
            cache = ClusterCache(calls, feeds, nodes, Inbox(), interval=1)
            return await ClusterReader(cache, feeds, nodes).read_once()
    finally:
        await feeds.close()
