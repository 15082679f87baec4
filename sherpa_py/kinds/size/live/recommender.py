"""Keeps every task's model of its use up to date, for as long as this server leads.

It changes nothing in Nomad. Its chores run side by side and each at its own pace: sampling, storing, asking
Prometheus for the past, and asking Nomad whether memory is oversubscribed. No fault in one ends the term.
"""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

import structlog

from sherpa_py.kinds.services import Services
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.kinds.size.live.backfill import Backfill
from sherpa_py.kinds.size.live.last_readings import LastReadings
from sherpa_py.kinds.size.live.models import Models
from sherpa_py.kinds.size.live.sampling import NO_SPARE_CALLS, Running, SpareSampler
from sherpa_py.model.allocations import Allocation, Phase, Processes, Sample
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import NOT_ASKED, Unknown
from sherpa_py.model.sizes import MIB
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.jobs import Job
from sherpa_py.support.tasks import monotonic

log = structlog.get_logger()

T = TypeVar("T")
Chore = Callable[[], Awaitable[None]]

# These four are in evaluation intervals.
SAMPLES_EVERY = 6
STORES_EVERY = 30
WARM_UP = 3  # a boot says nothing of what a task needs afterwards
ASKS_FOR_OVERSUBSCRIPTION_EVERY = 60

MOST_SAMPLES = 200  # a second; a larger fleet is sampled less often
SILENT_AFTER = 3  # sweeps in a row without a sample
MOST_SILENT = 0.1  # for each allocation that answers; with more, the samples are only a lower bound
BUNCH = 50  # allocations that are sampled in one go


def is_sized(job: Job) -> bool:
    return job.type in ("service", "system") and not job.stopped


def _shuffled(items: Sequence[T]) -> list[T]:
    return random.sample(items, len(items))


class Recommender:
    def __init__(self, services: Services) -> None:
        self.models = Models(services.store)
        self.backfill = Backfill(services, self.models)
        self.last_readings = LastReadings()
        self.oversubscribes = False
        self.unsampled: dict[TargetKey, str] = {}  # the groups that gave no sample in the last sweep, and why
        self.partly_silent: set[TargetKey] = set()  # the groups of which too many allocations gave none
        self.fault: str | None = None  # of ours
        self._silent_sweeps: dict[str, int] = {}  # in a row, by allocation
        self._services = services
        self._cache = services.cache
        self._interval = services.settings.interval
        self._sampler = SpareSampler(services.sampler, services.sampler.spare_connections)

    async def run(self, sum_up: Chore) -> None:
        """`sum_up` is run as one more chore."""
        await self.models.load()
        while not self._cache.loaded:
            await asyncio.sleep(self._interval / 10)
        with self._services.sampler.overheard_by(self._sampler.overhear):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._repeat(self._sweep, SAMPLES_EVERY), name="sample for sizes")
                tasks.create_task(self._repeat(self.backfill.run_once, 1), name="past of sizes")
                tasks.create_task(self._repeat(self._store, STORES_EVERY), name="store sizes")
                tasks.create_task(self._repeat(sum_up, STORES_EVERY), name="sum up sizes")
                asking = self._repeat(self._ask_for_oversubscription, ASKS_FOR_OVERSUBSCRIPTION_EVERY)
                tasks.create_task(asking, name="oversubscription")

    async def _repeat(self, chore: Chore, intervals: float) -> None:
        while True:
            began = monotonic()
            try:
                await chore()
            except Exception as error:
                if not self.fault:
                    log.exception("the recommender of sizes failed, and will try again")
                self.fault = f"the recommender of sizes has failed ({type(error).__name__}); report this"
            # Jitter keeps a load that comes once a minute from being always seen, or never.
            period = intervals * self._interval * random.uniform(0.8, 1.2)
            await asyncio.sleep(max(began + period - monotonic(), self._interval / 10))

    def _groups(self) -> list[TargetKey]:
        jobs = (view.job for view in self._cache.jobs.values())
        return [job.key.group(name) for job in jobs if is_sized(job) for name in job.groups]

    # Sampling

    async def _sweep(self) -> None:
        """Samples every running allocation once."""
        self._sampler.begin_sweep(patience=SAMPLES_EVERY * self._interval)
        self.last_readings.begin_sweep(list(self._cache.kills.groups()))
        sampled: Counter[TargetKey] = Counter()
        silent: Counter[TargetKey] = Counter()
        silent_sweeps: dict[str, int] = {}
        causes: dict[TargetKey, str] = {}
        for bunch in self._bunches():
            began = monotonic()
            samples = await self._sampler.sample(bunch)
            for key, allocation in bunch:
                sample = samples[allocation.id]
                if not isinstance(sample, Unknown):
                    sampled[key] += 1
                    self._learn(key, allocation, sample)
                    continue
                if sample is NOT_ASKED:
                    continue
                causes[key] = sample.cause
                if sample is not NO_SPARE_CALLS:  # It gets its turn in another sweep.
                    silent_sweeps[allocation.id] = self._silent_sweeps.get(allocation.id, 0) + 1
                    silent[key] += silent_sweeps[allocation.id] >= SILENT_AFTER
            await asyncio.sleep(max(began + len(bunch) / MOST_SAMPLES - monotonic(), 0))
        self.unsampled = {key: cause for key, cause in causes.items() if key not in sampled}
        self.partly_silent = {key for key in sampled if silent[key] > MOST_SILENT * sampled[key]}
        self._silent_sweeps = silent_sweeps

    def _bunches(self) -> Iterator[list[Running]]:
        """The order is new in each sweep, so that a lack of calls does not always hit the same ones."""
        bunch = []
        for key in _shuffled(self._groups()):
            self.note_kills(key)
            for allocation in _shuffled(self._cache.allocations(key)):
                if allocation.phase is Phase.RUNNING:
                    bunch.append(Running(key, allocation))
                if len(bunch) == BUNCH:
                    yield bunch
                    bunch = []
        yield bunch

    def _learn(self, key: TargetKey, allocation: Allocation, sample: Sample) -> None:
        now = self._services.now()
        self.last_readings.note_sample(allocation.id, sample)
        for task in allocation.tasks:
            taken = sample.tasks.get(task.name)
            if not taken or not task.running:
                continue
            if taken.taken_at - task.started_at < WARM_UP * self._interval:
                continue
            cpu = None if isinstance(taken.cpu, Unknown) else taken.cpu
            if taken.processes is Processes.NEW:
                cpu = None  # raw_exec counts a process only from its second scan on.
            memory = None if isinstance(taken.memory, Unknown) else taken.memory / MIB
            is_partial = taken.processes is Processes.CHANGING
            self.models.task_to_change(key, task.name).add(
                now, cpu, memory, is_partial, key in self.partly_silent
            )

    def note_kills(self, key: TargetKey) -> None:
        """Tells the group's models of its kills. Advice must not wait for the next sweep to know of one."""
        kills = self._cache.kills.of(key)
        if kills and self.models.loaded:
            self.last_readings.note_kills(key, kills)
            for kill in kills:
                self.models.task_to_change(key, kill.task).note_kill(kill)

    # The other chores

    async def _store(self) -> None:
        self.models.forget(self._is_gone)
        await self.models.store_changes()

    def _is_gone(self, key: TargetKey, task: str, model: UsageModel) -> bool:
        """A job that is purged and run again keeps its history, for as long as its events are kept."""
        cache = self._cache
        if not cache.nomad.settings.watches(key.namespace) or cache.has_unread(key.job_key):
            return False
        job = cache.job(key.job_key)
        group = job.groups.get(key.group) if job else None
        if group and task in group.tasks:
            return False
        return self._services.now() - (model.last_seen or 0) > self._services.settings.retention

    async def _ask_for_oversubscription(self) -> None:
        try:
            self.oversubscribes = bool(await self._cache.nomad.resizing.oversubscribes())
        except NomadError as error:
            log.debug("can't read the scheduler's configuration", error=str(error))
