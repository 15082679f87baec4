"""Fetches allocations' stats within a fixed number of connections, and tells fresh from stale.

One node may hold only a few of the connections, so that a node that hangs does not hold up the others. Once
an allocation's call has hung, or two on its node have, its calls are probes. All probes share a few
connections, and wait only briefly for one. Silent nodes take turns at them.

A sample is stale once its timestamp has stood still for longer than its client's cadence, which Nomad doesn't
tell us. A stall also makes a long gap between two timestamps, so a cadence is believed only after two like
gaps in a row, and is forgotten at the first shorter one. Each task learns for itself, so that one that keeps
restarting can't unsettle its neighbours; a new task starts from what its node last showed.
"""

import asyncio
import random
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from math import inf
from typing import TypeGuard
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.cluster.budget import StatsBudget
from sherpa_py.cluster.client_versions import ClientVersions
from sherpa_py.cluster.processes import ProcessWatch
from sherpa_py.model.allocations import Allocation, Sample, TaskSample
from sherpa_py.model.readings import Unknown
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.stats import NO_STATS
from sherpa_py.support.deadlines import Deadlines
from sherpa_py.support.priority import PrioritySemaphore
from sherpa_py.support.tasks import backoff

PATIENCE = 1  # seconds for an ordinary call, unless answers have been slower of late
PROBE_PATIENCE = 5
STRIKES = 2  # allocations that have hung, after which all of their node's calls are probes
GIVES_WAY_FOR = 30  # seconds, in the line for connections
LONGEST_REST = 30
USUAL_CALL = 0.02  # seconds
# Beyond the cadence that was learnt. By default clients collect once a second, so that needs no learning.
SAME_SAMPLE_FOR = 2
LONGEST_CADENCE = 120
LIKE_GAPS = 0.8  # the shorter over the longer

Listener = Callable[[Mapping[str, Sample | Unknown]], None]

_HUNG = Unknown("its node did not answer in time")
_THROTTLED = Unknown("Nomad answered 429, so stats calls are paused")
_FROZEN = Unknown("its sample's timestamp has not advanced")


class _Node:
    """What the sampler remembers of one Nomad client."""

    __slots__ = (
        "__weakref__",
        "cadence",
        "is_probed",
        "latency",
        "name",
        "probed_at",
        "routine_slots",
        "slots",
        "strikes",
    )

    def __init__(self, name: str, connections: int) -> None:
        self.name = name
        self.slots = PrioritySemaphore(connections)
        # Routine calls have slots of their own, since they hold one while they give way.
        self.routine_slots = PrioritySemaphore(connections)
        self.strikes = 0  # allocations that have newly hung since its last answer
        self.is_probed = False  # just now
        self.probed_at = -inf
        self.latency = 0.0
        self.cadence = 0.0

    @property
    def is_silent(self) -> bool:
        return self.strikes >= STRIKES


class _Stamp(Struct, gc=False):
    """A task's latest timestamp, and how it has been moving."""

    task: str
    taken_at: float  # on the client's clock
    first_seen: float  # on ours
    cadence: float
    gap: float = 0  # from the timestamp before
    repeated: bool = False
    processes: ProcessWatch | None = None

    def see(self, taken_at: float, node: _Node, now: float) -> None:
        gap = taken_at - self.taken_at
        if not gap:
            self.repeated = True
            return
        # Unless we saw it stand still, a gap shows only how often we ask.
        if self.repeated and min(gap, self.gap) >= LIKE_GAPS * max(gap, self.gap):
            self.cadence = node.cadence = min(gap, LONGEST_CADENCE)
        elif gap < LIKE_GAPS * self.cadence:
            self.cadence = node.cadence = 0
        self.taken_at = taken_at
        self.gap = gap
        self.repeated = False
        self.first_seen = now if gap > 0 else -inf


class Track(Struct, gc=False):
    """What the sampler remembers of one allocation. Its group holds it, so that it goes with the group."""

    node: _Node
    stamps: tuple[_Stamp, ...] = ()  # one for each task; a dict would take several times the memory
    failures: int = 0  # in a row
    hung: bool = False
    rest_until: float = -inf  # it is not asked before then, after a failure
    cause: Unknown = _HUNG  # of that failure

    def stamp(self, task: str, taken_at: float, now: float) -> _Stamp:
        """Notes the timestamp of a task's sample, and returns what is known of its timestamps."""
        for stamp in self.stamps:
            if stamp.task == task:
                stamp.see(taken_at, self.node, now)
                return stamp
        stamp = _Stamp(task, taken_at, now, self.node.cadence)
        self.stamps += (stamp,)
        return stamp


class Sampler:
    def __init__(
        self,
        feeds: NomadFeeds,
        on_silence: Callable[[], None],
        rate: float = 0,
        slots: PrioritySemaphore | None = None,
        versions: ClientVersions | None = None,
    ) -> None:
        """`slots` are the connections of `feeds`, if others use them too."""
        self.budget = StatsBudget(rate)
        self._clock = self.budget.clock
        self._feeds = feeds
        self._on_silence = on_silence
        self._versions = versions
        # The oldest evaluation is served first. In order of arrival, a call that had waited for its node
        # would go to the back again, and in an overload the groups on crowded nodes would fall ever further
        # behind.
        self._slots = slots or PrioritySemaphore(feeds.connections)
        self._connections_of_a_node = max(feeds.connections // 8, 1)
        # Silent nodes keep their lane full, so the allocations of a node that answers again have another.
        self._probes_of_silent_nodes = asyncio.Semaphore(self._connections_of_a_node)
        self._other_probes = asyncio.Semaphore(self._connections_of_a_node)
        self._nodes: WeakValueDictionary[str, _Node] = WeakValueDictionary()
        self._deadlines = Deadlines()
        self._answered_at = -inf
        self._turned_away_at = -inf  # when a probe last found no connection
        self._throttles = 0
        self._throttled_until = -inf
        self._listener: Listener | None = None

    @property
    def spare_connections(self) -> int:
        """How many calls at once can be made without crowding out a scaling's."""
        return self._connections_of_a_node

    def spare_in(self) -> float:
        """The seconds to wait before asking again whether a call is to spare, or 0 if one is."""
        return max(self.budget.spare_in(), USUAL_CALL if self._slots.is_full else 0)

    @contextmanager
    def overheard_by(self, listener: Listener) -> Iterator[None]:
        """Hands it every sample, by allocation, whoever has asked for it."""
        self._listener = listener
        try:
            yield
        finally:
            self._listener = None

    def track(self, allocation: Allocation) -> Track:
        """What to keep of a running allocation, and to hand in whenever it is asked."""
        node = self._nodes.get(allocation.node)
        if not node:
            node = self._nodes[allocation.node] = _Node(allocation.node, self._connections_of_a_node)
        return Track(node)

    async def ask(
        self, tracks: Mapping[str, Track], ids: Collection[str], routine: bool = False
    ) -> dict[str, Sample | Unknown]:
        """Samples the allocations with these IDs. The rotation's calls are routine, and give way."""
        rank = self._clock()
        if routine:
            rank += GIVES_WAY_FOR
        self.budget.spend(len(ids))
        calls = [self._sample(name, tracks[name], rank, routine) for name in ids]
        # The rotation often asks just one, which needs no task.
        answers = [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)
        samples = dict(zip(ids, answers, strict=True))
        for name, sample in samples.items():
            if self._versions and _has_docker(sample):
                fault = await self._versions.docker_cpu_fault(tracks[name].node.name)
                samples[name] = _without_docker_cpu(sample, fault) if fault else sample
        if self._listener:
            self._listener(samples)
        return samples

    async def _sample(self, allocation_id: str, track: Track, rank: float, routine: bool) -> Sample | Unknown:
        if track.failures and self._clock() < track.rest_until:
            return track.cause
        if track.hung and track.node.is_silent:
            return await self._probe_in_turn(allocation_id, track, rank)
        if track.hung:
            return await self._probe(allocation_id, track, rank)
        node = track.node
        slots = node.routine_slots if routine else node.slots
        await slots.acquire(rank)
        try:
            if not node.is_silent:
                patience = min(max(PATIENCE, 3 * node.latency), PROBE_PATIENCE)
                return await self._call(allocation_id, track, rank, patience)
        finally:
            slots.release()
        return await self._probe(allocation_id, track, rank)

    async def _probe_in_turn(self, allocation_id: str, track: Track, rank: float) -> Sample | Unknown:
        """Without turns, the nodes that are asked first in each interval could take every probe."""
        node = track.node
        had_its_turn = self._clock() - node.probed_at < LONGEST_REST
        others_wait = self._turned_away_at >= node.probed_at
        if node.is_probed or (had_its_turn and others_wait):
            return _HUNG
        node.is_probed = True
        try:
            return await self._probe(allocation_id, track, rank)
        finally:
            node.is_probed = False

    async def _probe(self, allocation_id: str, track: Track, rank: float) -> Sample | Unknown:
        lane = self._probes_of_silent_nodes if track.node.strikes else self._other_probes
        try:
            async with asyncio.timeout(PATIENCE):
                await lane.acquire()
        except TimeoutError:
            self._turned_away_at = self._clock()
            return _HUNG
        track.node.probed_at = self._clock()
        try:
            # Jitter keeps the same few allocations from getting every probe.
            return await self._call(allocation_id, track, rank, PROBE_PATIENCE * random.uniform(0.8, 1))
        finally:
            lane.release()

    async def _call(self, allocation_id: str, track: Track, rank: float, patience: float) -> Sample | Unknown:
        """Waits for a connection, and then for the answer for up to `patience`."""
        await self._slots.acquire(rank)
        try:
            began = self._clock()
            if began < self._throttled_until:
                return _THROTTLED
            tasks = await self._deadlines.keep(began + patience, self._feeds.stats(allocation_id))
        except TimeoutError:
            return self._hung(track)
        except NomadError as error:
            if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                return self._throttled()
            return self._failed(track, Unknown(f"its stats call failed: {error}"))
        finally:
            self._slots.release()
        now = self._clock()
        self._answered_at = now
        if now >= self._throttled_until:
            self._throttles = 0
        track.failures = 0
        track.hung = False
        track.node.strikes = 0
        track.node.latency = max(now - began, track.node.latency * 0.9)
        return _fresh(tasks, track, now)

    def _hung(self, track: Track) -> Unknown:
        if not track.hung:
            track.node.strikes += 1
        track.hung = True
        return self._failed(track, _HUNG)

    def _throttled(self) -> Unknown:
        """Pauses all calls, unless another that was under way has done so already."""
        if self._clock() >= self._throttled_until:
            self._throttles += 1
            self._throttled_until = self._clock() + backoff(self._throttles, LONGEST_REST)
        return _THROTTLED

    def _failed(self, track: Track, cause: Unknown) -> Unknown:
        track.failures += 1
        track.cause = cause
        track.rest_until = self._clock() + backoff(track.failures, LONGEST_REST)
        if self._clock() - self._answered_at > PROBE_PATIENCE:
            self._on_silence()
        return cause


def _has_docker(sample: Sample | Unknown) -> TypeGuard[Sample]:
    return isinstance(sample, Sample) and any(task.docker for task in sample.tasks.values())


def _without_docker_cpu(sample: Sample, fault: Unknown) -> Sample:
    tasks = dict(sample.tasks)
    for name, task in tasks.items():
        if task.docker:
            tasks[name] = replace(task, cpu=fault, cores=fault)
    return Sample(tasks)


def _fresh(tasks: dict[str, TaskSample], track: Track, now: float) -> Sample | Unknown:
    """The samples of those tasks whose timestamps still move."""
    if not tasks:
        return NO_STATS
    fresh = {}
    for name, task in tasks.items():
        stamp = track.stamp(name, task.taken_at, now)
        if task.pids:
            stamp.processes = stamp.processes or ProcessWatch(task.pids, task.taken_at)
            processes = stamp.processes.see(task.pids, task.taken_at)
            if processes is not task.processes:
                task = replace(task, processes=processes)
        if now - stamp.first_seen < stamp.cadence + SAME_SAMPLE_FOR:
            fresh[name] = task
    return Sample(fresh) if fresh else _FROZEN
