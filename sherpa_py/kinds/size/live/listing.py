"""Every task's advice, as a list for the API."""

from collections.abc import Callable, Iterator, Sequence

from sherpa_py.kinds.services import Services
from sherpa_py.kinds.size.decide.documents import SizeList, Swing, TaskSize, Verdict
from sherpa_py.kinds.size.decide.observation import TaskFacts
from sherpa_py.kinds.size.decide.rows import Prices, size_list, task_size
from sherpa_py.kinds.size.decide.swings import swing_of
from sherpa_py.kinds.size.decide.wishes import advice_for
from sherpa_py.kinds.size.live.adviser import Adviser
from sherpa_py.kinds.size.live.recommender import is_sized
from sherpa_py.model.keys import TargetKey
from sherpa_py.policy.jobs import Job
from sherpa_py.support.tasks import breathing
from sherpa_py.support.text import plural, quoted, sentence

NAMED_CAUSES = 3


class Listing:
    def __init__(self, services: Services, adviser: Adviser) -> None:
        self.figures: dict[str, float] = {}  # for the metrics
        self._cache = services.cache
        self._adviser = adviser

    async def of_namespaces(self, covers: Callable[[str], bool], prices: Prices) -> SizeList:
        jobs = [view.job for key, view in self._cache.jobs.items() if covers(key.namespace)]
        return await self.of_jobs(list(filter(is_sized, jobs)), prices, with_use=False)

    async def of_jobs(self, jobs: Sequence[Job], prices: Prices, with_use: bool) -> SizeList:
        tasks: list[TaskSize] = []
        swings: list[Swing] = []
        async for job in breathing(jobs, 20):
            state = self._adviser.stored_state(job.key)
            for group in job.groups:
                key = job.key.group(group)
                listed = [
                    each for each in self._adviser.facts_of_group(job, group) if self._is_listed(key, each)
                ]
                for facts in listed:
                    advice = advice_for(facts, state.setbacks(group, facts.task))
                    model = self._adviser.model(key, facts.task)
                    tasks.append(
                        task_size(
                            advice, model, facts.size, facts.running, prices, with_use, *key, facts.task
                        )
                    )
                swings += filter(None, [self._swing(job, key, listed)])
        return size_list(tasks, swings, list(self._notes(jobs)), prices)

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

    def _notes(self, jobs: Sequence[Job]) -> Iterator[str]:
        recommender = self._adviser.recommender
        if self._cache.failure:
            yield sentence(self._cache.failure)
        if not self._cache.loaded:
            yield "Nomad's jobs are still being read, so the list is incomplete."
        if not recommender.models.loaded:
            yield "The stored history is still being read, so there is no advice yet."
        listed = {job.key for job in jobs}
        by_cause: dict[str, list[TargetKey]] = {}
        for key, cause in recommender.unsampled.items():
            if key.job_key in listed:
                by_cause.setdefault(cause, []).append(key)
        for cause, keys in sorted(by_cause.items(), key=lambda each: -len(each[1]))[:NAMED_CAUSES]:
            groups = plural(len(keys), "group")
            yield f"{groups} gave no sample just now, such as {quoted(keys[0].label)}: {cause}."
        if recommender.past_failure:
            yield f"Prometheus has not told of the past: {recommender.past_failure}."

    async def update_figures(self) -> None:
        recommender = self._adviser.recommender
        listed = await self.of_namespaces(lambda _: True, Prices(None, None))
        verdicts = [task.Verdict for task in listed.Tasks]
        self.figures = {
            "sizes_tasks_at_risk": verdicts.count(Verdict.AT_RISK),
            "sizes_tasks_oversized": verdicts.count(Verdict.OVERSIZED),
            "sizes_groups_unsampled": len(recommender.unsampled),
            "sizes_saving_cpu_mhz": listed.Totals.SavedCPU - listed.Totals.ProvisionalCPU,
            "sizes_saving_memory_mib": listed.Totals.SavedMemoryMB - listed.Totals.ProvisionalMemoryMB,
        }
