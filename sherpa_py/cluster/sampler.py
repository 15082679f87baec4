"""Fetches allocations' stats within a fixed number of connections, and tells fresh from stale.

A sample is stale once its timestamp has stood still for longer than its client's cadence, which Nomad doesn't
tell us. A stall also makes a long gap between two timestamps, so a cadence is believed only after two like
gaps in a row, and is forgotten at the first shorter one. Each task learns for itself, so that one that keeps
restarting can't unsettle its neighbours; a new task starts from what its node last showed.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import inf
from typing import TypeGuard
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.cluster.budget import StatsBudget
from sherpa_py.cluster.client_versions import ClientVersions
from sherpa_py.cluster.processes import ProcessWatch
from sherpa_py.model.allocations import Allocation, Phase, Sample, TaskSample
from sherpa_py.model.readings import Unknown
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.stats import NO_STATS
from sherpa_py.support.priority import PrioritySemaphore
from sherpa_py.support.tasks import backoff, monotonic

PATIENCE = 1  # seconds for an ordinary call, unless answers have been slower of late
PROBE_PATIENCE = 5
GIVES_WAY_FOR = 30  # seconds, in the line for connections
LONGEST_REST = 30
# Beyond the cadence that was learnt. By default clients collect once a second, so that needs no learning.
SAME_SAMPLE_FOR = 2
LONGEST_CADENCE = 120
LIKE_GAPS = 0.8  # the shorter over the longer

_HUNG = Unknown("its node did not answer in time")
_THROTTLED = Unknown("Nomad answered 429, so stats calls are paused")
_FROZEN = Unknown("its sample's timestamp has not advanced")


class _Node:
    __slots__ = ("__weakref__", "cadence", "latency", "slots", "strikes")

    def __init__(self, connections: int) -> None:
        # Routine calls have slots of their own, since they hold one while they give way.
        self.slots = defaultdict[bool, asyncio.Semaphore](partial(asyncio.Semaphore, connections))
        self.strikes = 0  # allocations that have newly hung since its last answer
        self.latency = 0.0
        self.cadence = 0.0


class _Stamp(Struct, gc=False):
    """A task's latest timestamp, and how it has been moving."""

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
        self.taken_at, self.gap, self.repeated = taken_at, gap, False
        self.first_seen = now if gap > 0 else -inf


class Track:
    """What the sampler remembers of one allocation. Its group holds it, so that it goes with the group."""

    __slots__ = ("cause", "failures", "hung", "node", "rest_until", "stamps")

    def __init__(self, node: _Node) -> None:
        self.node = node
        self.stamps: dict[str, _Stamp] = {}  # by task
        self.failures = 0
        self.hung = False
        self.rest_until = -inf
        self.cause = _HUNG


class Sampler:
    """Calls that may hang again are probes: they share a few connections, and wait only briefly for one."""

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
        self._feeds = feeds
        self._on_silence = on_silence
        self._versions = versions
        # The oldest evaluation is served first. In order of arrival, a call that had waited for its node
        # would go to the back again, and in an overload the groups on crowded nodes would fall ever further
        # behind.
        self._slots = slots or PrioritySemaphore(feeds.connections)
        self._share = max(feeds.connections // 8, 1)
        # Silent nodes keep their lane full, so the allocations of a node that answers again have another.
        self._probes = {silent: asyncio.Semaphore(self._share) for silent in (True, False)}
        self._nodes: WeakValueDictionary[str, _Node] = WeakValueDictionary()
        self._answered_at = -inf
        self._throttles = 0
        self._throttled_until = -inf

    async def sample(
        self,
        allocations: Sequence[Allocation],
        tracks: dict[str, Track],
        only: Collection[str] | None = None,
        routine: bool = False,
    ) -> dict[str, Sample | Unknown]:
        """Of all that are running, or of `only` these. The rotation's calls are routine, and give way."""
        running = {a.id: a for a in allocations if a.phase is Phase.RUNNING}
        if tracks.keys() != running.keys():
            for gone in tracks.keys() - running.keys():
                del tracks[gone]
            for new in running.keys() - tracks.keys():
                tracks[new] = Track(self._nodes.setdefault(running[new].node, _Node(self._share)))
        names, rank = running if only is None else only, monotonic() + routine * GIVES_WAY_FOR
        self.budget.spend(len(names))
        calls = [self._one(name, tracks[name], rank, routine) for name in names]
        # The rotation often asks just one, which needs no task.
        samples = [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)
        by_name = dict(zip(names, samples, strict=True))
        for name, sample in by_name.items():
            if self._versions and _has_docker(sample):
                fault = await self._versions.docker_cpu_fault(running[name].node)
                by_name[name] = _without_docker_cpu(sample, fault) if fault else sample
        return by_name

    async def _one(self, allocation_id: str, track: Track, rank: float, routine: bool) -> Sample | Unknown:
        node = track.node
        if monotonic() < track.rest_until:
            return track.cause
        if not track.hung:
            async with node.slots[routine]:
                if node.strikes < 2:
                    patience = min(max(PATIENCE, 3 * node.latency), PROBE_PATIENCE)
                    return await self._in_turn(allocation_id, track, rank, patience)
        lane = self._probes[node.strikes > 0]
        try:
            async with asyncio.timeout(PATIENCE):
                await lane.acquire()
        except TimeoutError:
            return _HUNG
        try:
            # Jitter keeps the same few allocations from getting every probe.
            return await self._in_turn(allocation_id, track, rank, PROBE_PATIENCE * random.uniform(0.8, 1))
        finally:
            lane.release()

    async def _in_turn(
        self, allocation_id: str, track: Track, rank: float, patience: float
    ) -> Sample | Unknown:
        await self._slots.acquire(rank)
        try:
            return await self._ask(allocation_id, track, patience)
        finally:
            self._slots.release()

    async def _ask(self, allocation_id: str, track: Track, patience: float) -> Sample | Unknown:
        began = monotonic()
        if began < self._throttled_until:
            return _THROTTLED
        try:
            async with asyncio.timeout(patience):
                tasks = await self._feeds.stats(allocation_id)
        except TimeoutError:
            track.node.strikes += not track.hung
            track.hung = True
            return self._failed(track, _HUNG)
        except NomadError as error:
            if error.status != 429:
                return self._failed(track, Unknown(f"its stats call failed: {error}"))
            if monotonic() >= self._throttled_until:
                self._throttles += 1
                self._throttled_until = monotonic() + backoff(self._throttles, LONGEST_REST)
            return _THROTTLED
        self._answered_at = now = monotonic()
        if now >= self._throttled_until:
            self._throttles = 0
        track.failures, track.hung, track.node.strikes = 0, False, 0
        track.node.latency = max(now - began, track.node.latency * 0.9)
        return _fresh(tasks, track, now)

    def _failed(self, track: Track, cause: Unknown) -> Unknown:
        track.failures += 1
        track.cause, track.rest_until = cause, monotonic() + backoff(track.failures, LONGEST_REST)
        if monotonic() - self._answered_at > PROBE_PATIENCE:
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
    if not tasks:
        return NO_STATS
    fresh = {}
    for name, task in tasks.items():
        if stamp := track.stamps.get(name):
            stamp.see(task.taken_at, track.node, now)
        else:
            stamp = track.stamps[name] = _Stamp(task.taken_at, now, track.node.cadence)
        if task.pids:
            stamp.processes = stamp.processes or ProcessWatch(task.pids, task.taken_at)
            processes = stamp.processes.see(task.pids, task.taken_at)
            if processes is not task.processes:
                task = replace(task, processes=processes)
        if now - stamp.first_seen < stamp.cadence + SAME_SAMPLE_FOR:
            fresh[name] = task
    return Sample(fresh) if fresh else _FROZEN
