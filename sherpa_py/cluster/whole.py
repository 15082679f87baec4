"""The part of the cache that only some kinds need: every node, and the work and the queue of every job.

Lists and events only mark what is stale here. It is fetched when a kind next asks for the cluster, so a job
that changes a hundred times in between costs one call. Nomad sends no event for a job's summary, which holds
its queue. But a queue grows only when an evaluation ends, and those have events.
"""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from math import inf
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from sherpa_py.cluster.placements import Placements
from sherpa_py.model.keys import JobKey
from sherpa_py.model.nodes import Cluster, NodeAllocation, Work
from sherpa_py.nomad.calls import JobReads
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import (
    UNTOLD_VERSION,
    Hint,
    JobQueue,
    JobWork,
    NodeRead,
    NodeSeen,
    NomadError,
    Placement,
    QueueSeen,
    WorkSeen,
)
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.nomad.visibility import Visibility, ignoring
from sherpa_py.policy.jobs import Job

K = TypeVar("K", bound=Hashable)

_OWN_NODE_UNKNOWN = "the token has no agent read, so any node could be the one that Sherpa talks to"
_NAMESPACE_HIDDEN = "the token lacks list-jobs or read-job in a namespace, which `sherpa doctor` names"


class Stale(Generic[K]):
    """The keys that must be fetched. One that is marked again during its fetch stays marked."""

    def __init__(self) -> None:
        self._marks: dict[K, object] = {}

    def __contains__(self, key: K) -> bool:
        return key in self._marks

    def __iter__(self) -> Iterator[K]:
        return iter(list(self._marks))

    def mark(self, *keys: K) -> None:
        self._marks.update(dict.fromkeys(keys, object()))

    def keep_only(self, keys: Container[K]) -> None:
        self._marks = {key: mark for key, mark in self._marks.items() if key in keys}

    @contextmanager
    def fetching(self, key: K) -> Iterator[None]:
        mark = self._marks.get(key)
        yield
        if self._marks.get(key) is mark:
            self._marks.pop(key, None)


class Listed(NamedTuple):
    """What a listing of the whole cluster has beyond a listing of the watched namespaces."""

    visibility: Visibility
    nodes: list[NodeSeen]
    work: list[WorkSeen]


class WholeCluster:
    def __init__(self) -> None:
        self.listed_at = -inf  # when the last complete listing began
        self.failure: NomadError | None = None  # of the last listing
        self.visibility = Visibility(frozenset(), "", "")
        self.nodes_seen: dict[str, NodeSeen] = {}  # the latest that a listing or an event has told
        self.nodes: dict[str, NodeRead] = {}
        self.jobs: dict[JobKey, JobWork] = {}
        self._work: dict[str, Work] = {}  # the same, by each group's full name
        self.queues: dict[JobKey, JobQueue] = {}
        self.stale_nodes = Stale[str]()
        self.stale_jobs = Stale[JobKey]()
        self.stale_queues = Stale[JobKey]()
        # A purge deletes a job's allocations with no event, even if the job is run again at once.
        self.ended_jobs = Stale[JobKey]()
        self._tickets = count()  # They order the fetches of one job that overlap.
        self._fetches: dict[JobKey, int] = {}  # the ticket of each job's latest fetch, while it runs

    # What lists and events tell

    def note_listing(self, listed: Listed, began: float) -> None:
        self.listed_at = began
        self.failure = None
        self.visibility = listed.visibility
        self._forget_passing_marks()
        self.mark_changed_nodes(listed.nodes)
        self.nodes_seen = {seen.id: seen for seen in listed.nodes}
        self.mark_changed_work(listed.work)

    def note_failure(self, error: NomadError) -> None:
        """Nothing is read until a listing works again, and that one marks whatever is new."""
        self.failure = error
        self._forget_passing_marks()

    def _forget_passing_marks(self) -> None:
        """What came and went since the last reading need not be fetched."""
        self.stale_nodes.keep_only(self.nodes)
        self.stale_jobs.keep_only(self.jobs)
        self.stale_queues.keep_only(self.jobs)
        self.ended_jobs.keep_only(())

    def mark_changed_work(self, listed: list[WorkSeen]) -> None:
        self.stale_jobs.mark(*self.jobs.keys() - {seen.key for seen in listed})
        for seen in listed:
            self._note_job(seen)
            held = self.queues.get(seen.key)
            if seen.queue_index != (held.index if held else 0):
                self.stale_queues.mark(seen.key)

    def mark_changed_nodes(self, listed: list[NodeSeen]) -> None:
        unlisted = self.nodes.keys() - {seen.id for seen in listed}
        self.stale_nodes.mark(*unlisted)  # Each was purged, or has only just joined.
        for seen in listed:
            self._mark_if_changed(seen)

    def note(self, hint: Hint) -> None:
        match hint:
            case NodeSeen():
                self._note_node(hint)
            case WorkSeen():
                self._note_job(hint)
                if hint.modify_index is None:
                    self.ended_jobs.mark(hint.key)
            case QueueSeen(key, left_a_queue):
                had_a_queue = key in self.queues or key in self.stale_queues
                if left_a_queue or had_a_queue:
                    self.stale_queues.mark(key)
                if left_a_queue and key not in self.jobs:
                    self.stale_jobs.mark(key)

    def _mark_if_changed(self, seen: NodeSeen) -> None:
        held = self.nodes.get(seen.id)
        if not held or held.modify_index != seen.modify_index:
            self.stale_nodes.mark(seen.id)

    def _note_node(self, seen: NodeSeen) -> None:
        self._mark_if_changed(seen)
        if seen.modify_index and seen.modify_index >= self.index_told_of(seen.id):
            self.nodes_seen[seen.id] = seen

    def index_told_of(self, node_id: str) -> int:
        """The node's index, as far as listings and events have told it."""
        seen = self.nodes_seen.get(node_id)
        return (seen.modify_index or 0) if seen else 0

    def _note_job(self, seen: WorkSeen) -> None:
        held = self.jobs.get(seen.key)
        held_index = held.modify_index if held else None
        if seen.modify_index != held_index or seen.key in self._fetches:
            self.stale_jobs.mark(seen.key)

    # Fetching

    async def fetch_node(self, node_id: str, feeds: NomadFeeds) -> None:
        with self.stale_nodes.fetching(node_id):
            read = await feeds.node(node_id)
        if read:
            self.nodes[node_id] = _with_earliest_registration(read, self.nodes.get(node_id))
        else:
            self.nodes.pop(node_id, None)
            self.nodes_seen.pop(node_id, None)

    async def fetch_job(self, key: JobKey, reads: JobReads) -> Job | None:
        """Keeps the job's work, and returns the job as policies see it, so that one call serves both."""
        ticket = next(self._tickets)
        self._fetches[key] = ticket
        try:
            with self.stale_jobs.fetching(key):
                job, work = await reads.job_and_work(key)
            self._keep_work(key, work, is_latest=self._fetches.get(key) == ticket)
        finally:
            if self._fetches.get(key) == ticket:
                del self._fetches[key]
        return job

    def _keep_work(self, key: JobKey, work: JobWork | None, is_latest: bool) -> None:
        if not is_latest:
            self.stale_jobs.mark(key)  # Either reply may be the older one.
        elif not work:
            self.forget_job(key)
        elif work != self.jobs.get(key):
            self._drop_work(key)
            self.jobs[key] = work
            self._work.update((group.name, group) for group in work.groups.values())
            if key in self.queues:
                self.stale_queues.mark(key)

    def forget_job(self, key: JobKey) -> None:
        if key in self.jobs:
            self.ended_jobs.mark(key)
        self._drop_work(key)
        self.queues.pop(key, None)

    def _drop_work(self, key: JobKey) -> None:
        job = self.jobs.pop(key, None)
        for group in job.groups.values() if job else ():
            self._work.pop(group.name, None)

    async def fetch_queue(self, key: JobKey, feeds: NomadFeeds) -> None:
        if key in self.stale_jobs and key not in self.jobs:
            return  # The job is too new to have been fetched, so its queue stays marked.
        with self.stale_queues.fetching(key):
            job = self.jobs.get(key)
            queue = None
            with ignoring(403):  # The token's rights then keep every node, as `Visibility` shows them.
                queue = await _read_queue(key, job, feeds) if job else None
        if queue:
            self.queues[key] = queue
        else:
            self.queues.pop(key, None)

    # The snapshot

    def snapshot(self, placements: Placements, settings: NomadSettings) -> Cluster:
        """Shares nothing with the cache that could change, so a thread may read it."""
        by_node = self._allocations_by_node(placements)
        work = dict(self._work)
        for key, queue in self.queues.items():
            work.update((group.name, group) for group in self._queued_work(key, queue, placements))

        own_nodes = _nodes_of_the_job_of(settings.allocation, by_node.values())
        # A task's socket leads to the agent of its own node.
        knows_the_agent = self.visibility.agents_node is not None or (own_nodes and settings.endpoint.socket)
        hidden = ""
        if self.visibility.hidden_namespace:
            hidden = _NAMESPACE_HIDDEN
        elif not knows_the_agent:
            hidden = _OWN_NODE_UNKNOWN
        return Cluster(
            {node_id: read.node for node_id, read in self.nodes.items()},
            by_node,
            work,
            frozenset({self.visibility.agents_node or "", *own_nodes}),
            hidden,
            self.visibility.hidden_namespace,
        )

    def _allocations_by_node(self, placements: Placements) -> dict[str, list[NodeAllocation]]:
        by_node = dict(placements.by_node())
        completed = {
            placement.id: self._with_its_job(placement.on_node, placement)
            for placement in placements.lacking_their_job.values()
            if placement.on_node
        }
        for node in {allocation.node for allocation in completed.values()}:
            by_node[node] = [completed.get(allocation.id, allocation) for allocation in by_node[node]]
        return by_node

    def _with_its_job(self, allocation: NodeAllocation, placement: Placement) -> NodeAllocation:
        """Fills in what an event leaves out. The scheduler gives what it changes the job's latest version."""
        job = self.jobs.get(placement.key.job_key)
        work = job.groups.get(placement.key.group) if job else None
        if not job or not work:
            return replace(allocation, type="service")  # So it counts as work that would have to move.
        is_latest = placement.scheduled_index >= job.modify_index
        return replace(allocation, type=work.type, version=work.version if is_latest else UNTOLD_VERSION)

    def _queued_work(self, key: JobKey, queue: JobQueue, placements: Placements) -> Iterator[Work]:
        """The job's groups that have a queue. What has been placed never counts as queued too."""
        job = self.jobs.get(key)
        for name, queued in queue.groups.items():
            work = job.groups.get(name) if job else None
            if not work or work.type not in ("service", "batch"):
                continue
            placed = 0
            placed_since = 0
            for placement in placements.of_group(key.group(name)):
                allocation = placement.on_node
                if not allocation or not allocation.wanted or allocation.disconnected:
                    continue
                if allocation.version == UNTOLD_VERSION:
                    allocation = self._with_its_job(allocation, placement)
                placed += allocation.version == work.version
                placed_since += allocation.created > queue.index
            still_queued = min(queued - placed_since, work.count - placed)
            yield replace(work, queued=max(still_queued, 0))


def _with_earliest_registration(read: NodeRead, held: NodeRead | None) -> NodeRead:
    """Nomad keeps only a node's last ten events, so an earlier reading may know better when it registered."""
    if not held or held.node.created != read.node.created:
        return read  # A node that registers again after a purge has its old ID, but may be a new machine.
    registered = min(held.node.registered, read.node.registered)
    return replace(read, node=replace(read.node, registered=registered))


async def _read_queue(key: JobKey, job: JobWork, feeds: NomadFeeds) -> JobQueue | None:
    queue = await feeds.queue(key)
    if queue and len(job.groups) > 1:
        return await _without_what_is_placed(queue, key, job, feeds)
    return queue


async def _without_what_is_placed(queue: JobQueue, key: JobKey, job: JobWork, feeds: NomadFeeds) -> JobQueue:
    """While one group waits, Nomad does not bring its siblings' figures up to date.

    A batch's allocations that have run to their end are not in the cache, so the job's own list is read.
    """
    if not any(work.type == "batch" for work in job.groups.values()):
        return queue
    allocations = await feeds.allocations_of(key)
    placed = Counter((each.group, each.job_version) for each in allocations if each.fills_a_place)
    groups = {}
    for name, queued in queue.groups.items():
        if work := job.groups.get(name):
            groups[name] = min(queued, work.count - placed[name, work.version])
    return replace(queue, groups=groups)


def _nodes_of_the_job_of(allocation_id: str | None, by_node: Iterable[list[NodeAllocation]]) -> set[str]:
    """The nodes that run any allocation of the same job as this one."""
    if not allocation_id:
        return set()
    allocations = [allocation for on_node in by_node for allocation in on_node]
    job = next((allocation.job for allocation in allocations if allocation.id == allocation_id), None)
    return {allocation.node for allocation in allocations if allocation.job == job}
