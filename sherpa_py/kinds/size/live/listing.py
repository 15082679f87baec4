"""Every task's advice, as a list for the API."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.kinds.services import Services
from sherpa_py.kinds.size.decide.documents import SizeList, Swing, TaskSize, Verdict
from sherpa_py.kinds.size.decide.observation import TaskFacts
from sherpa_py.kinds.size.decide.rows import Prices, size_list, task_size
from sherpa_py.kinds.size.decide.stored import SizeState
from sherpa_py.kinds.size.decide.swings import swing_of
from sherpa_py.kinds.size.decide.wishes import advice_for
from sherpa_py.kinds.size.live.adviser import Adviser
from sherpa_py.kinds.size.live.recommender import is_sized
from sherpa_py.model.keys import TargetKey
from sherpa_py.policy.jobs import Job
from sherpa_py.support.tasks import breathing, monotonic
from sherpa_py.support.text import plural, quoted, sentence

NAMED_CAUSES = 3
KEPT_FOR = 20  # times as long as it took to make


class _Rows(NamedTuple):
    """They have no prices yet."""

    tasks: list[TaskSize]
    swings: list[Swing]


class Listing:
    def __init__(self, services: Services, adviser: Adviser) -> None:
        self.figures: dict[str, float] = {}  # for the metrics
        self._cache = services.cache
        self._adviser = adviser
        self._of_fleet = _Rows([], [])
        self._fleet_is_fresh_until = -inf
        self._listing_fleet = asyncio.Lock()

    async def of_job(self, job: Job, prices: Prices) -> SizeList:
        rows = await self._rows([job], with_use=True)
        notes = self._notes(lambda key: key.job_key == job.key)
        return size_list(_priced(rows.tasks, prices), rows.swings, notes, prices)

    async def of_namespaces(self, covers: Callable[[str], bool], prices: Prices) -> SizeList:
        rows = await self._rows_of_fleet()
        tasks = [task for task in rows.tasks if covers(task.Namespace or "")]
        swings = [swing for swing in rows.swings if covers(swing.Namespace)]
        notes = self._notes(lambda key: covers(key.namespace))
        return size_list(_priced(tasks, prices), swings, notes, prices)

    async def _rows_of_fleet(self) -> _Rows:
        """They are kept for longer the longer they took, so open pages can't take much of a large server."""
        async with self._listing_fleet:
            began = monotonic()
            if began >= self._fleet_is_fresh_until:
                jobs = [view.job for view in self._cache.jobs.values() if is_sized(view.job)]
                self._of_fleet = await self._rows(jobs, with_use=False)
                self._fleet_is_fresh_until = began + KEPT_FOR * (monotonic() - began)
            return self._of_fleet

    async def _rows(self, jobs: Sequence[Job], with_use: bool) -> _Rows:
        rows = _Rows([], [])
        async for job in breathing(jobs, 10):
            state = self._adviser.stored_state(job)
            for key in map(job.key.group, job.groups):
                every_task = self._adviser.facts_of_group(job, key.group)
                tasks = [facts for facts in every_task if self._is_listed(key, facts)]
                rows.tasks.extend(self._row(key, facts, state, with_use) for facts in tasks)
                swing = self._swing(job, key, tasks)
                if swing:
                    rows.swings.append(swing)
        return rows

    def _row(self, key: TargetKey, facts: TaskFacts, state: SizeState, with_use: bool) -> TaskSize:
        advice = advice_for(facts, state.setbacks(key.group, facts.task))
        model = self._adviser.model(key, facts.task)
        return task_size(advice, model, facts.size, facts.running, Prices(), with_use, *key, facts.task)

    def _is_listed(self, key: TargetKey, facts: TaskFacts) -> bool:
        """A task that runs once, before or after the others, is left out unless something is known of it."""
        if self._adviser.recommender.models.of_task(key, facts.task):
            return True
        allocations = self._cache.allocations(key)
        return not any(
            task.name == facts.task and not task.lasting for each in allocations[:1] for task in each.tasks
        )

    def _swing(self, job: Job, key: TargetKey, tasks: Sequence[TaskFacts]) -> Swing | None:
        group = job.groups[key.group]
        has_a_policy = group.block or self._adviser.resolver.resolve(key, job).parsed.present
        if job.type != "service" or has_a_policy:
            return None
        return swing_of(
            key, group.count, [(self._adviser.model(key, each.task), each.size) for each in tasks]
        )

    def _notes(self, is_shown: Callable[[TargetKey], bool]) -> Iterator[str]:
        recommender = self._adviser.recommender
        if self._cache.failure:
            yield sentence(self._cache.failure)
        if not self._cache.loaded:
            yield "Nomad's jobs are still being read, so the list is incomplete."
        if not recommender.models.loaded:
            yield "The stored history is still being read, so there is no advice yet."
        by_cause: dict[str, list[TargetKey]] = {}
        for key, cause in recommender.unsampled.items():
            if is_shown(key):
                by_cause.setdefault(cause, []).append(key)
        for cause, keys in sorted(by_cause.items(), key=lambda each: -len(each[1]))[:NAMED_CAUSES]:
            groups = plural(len(keys), "group")
            yield f"{groups} gave no sample just now, such as {quoted(keys[0].label)}: {cause}."
        partly_silent = sorted(filter(is_shown, recommender.partly_silent))
        if partly_silent:
            groups = f"{plural(len(partly_silent), 'group')}, such as {quoted(partly_silent[0].label)}"
            yield f"In {groups}, some allocations give no samples. The others' count only as a lower bound."
        if recommender.backfill.failure:
            yield f"Prometheus has not told of the past: {recommender.backfill.failure}."

    async def update_figures(self) -> None:
        recommender = self._adviser.recommender
        listed = await self.of_namespaces(lambda _: True, Prices())
        verdicts = [task.Verdict for task in listed.Tasks]
        self.figures = {
            "sizes_tasks_at_risk": verdicts.count(Verdict.AT_RISK),
            "sizes_tasks_oversized": verdicts.count(Verdict.OVERSIZED),
            "sizes_groups_unsampled": len(recommender.unsampled),
            "sizes_saving_cpu_mhz": listed.Totals.SavedCPU - listed.Totals.ProvisionalCPU,
            "sizes_saving_memory_mib": listed.Totals.SavedMemoryMB - listed.Totals.ProvisionalMemoryMB,
        }


def _priced(tasks: list[TaskSize], prices: Prices) -> list[TaskSize]:
    if prices == Prices():
        return tasks
    return [replace(task, SavedMoney=prices.of(task.SavedCPU, task.SavedMemoryMB)) for task in tasks]
