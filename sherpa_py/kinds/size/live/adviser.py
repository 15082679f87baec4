"""Gathers what advice rests on: a job's sizes, the models, the kills and the scaling policies."""

from collections.abc import Iterator

from sherpa_py.kinds.services import Services
from sherpa_py.kinds.size.decide.advice import demand_of
from sherpa_py.kinds.size.decide.observation import TaskFacts
from sherpa_py.kinds.size.decide.spec import sizes_key
from sherpa_py.kinds.size.decide.stored import SizeState
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.kinds.size.live.holds import Holds
from sherpa_py.kinds.size.live.recommender import Recommender
from sherpa_py.model.keys import TargetKey
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.resolver import Resolver
from sherpa_py.store.checkpoints import read_checkpoint


class Adviser:
    def __init__(self, services: Services) -> None:
        settings = services.settings
        self.recommender = Recommender(services)
        self.resolver = Resolver(services.policy_sources, settings.dry_run, settings.cross_namespace)
        self.holds = Holds()
        self._services = services

    def model(self, key: TargetKey, task: str) -> UsageModel:
        """An empty one if the task has never been sampled."""
        return self.recommender.models.of_task(key, task) or UsageModel()

    @property
    def knows_use(self) -> bool:
        """Whether the stored models have been read, and every policy that may hold a resource."""
        return self.recommender.models.loaded and self._services.cache.loaded

    def stored_state(self, job: Job) -> SizeState:
        return read_checkpoint(self._services.store, sizes_key(job.key), SizeState).of_job(job.create_index)

    def facts(self, job: Job) -> tuple[TaskFacts, ...]:
        return tuple(facts for name in job.groups for facts in self.facts_of_group(job, name))

    def facts_of_group(self, job: Job, group: str) -> Iterator[TaskFacts]:
        cache = self._services.cache
        key = job.key.group(group)
        self.recommender.note_kills(key)
        policy = self.resolver.resolve(key, job)
        now = self._services.now()
        allocations = cache.allocations(key)
        for task, size in job.groups[group].sizes.items():
            model = self.model(key, task)
            kills = tuple(kill for kill in cache.kills.of(key) if kill.task == task)
            running = [
                allocation
                for allocation in allocations
                if any(each.name == task and each.running for each in allocation.tasks)
            ]
            # A token that can't read the scheduler's configuration still sees which limit a task hit.
            kill = model.remembered_kill
            hit_memory_max = kill is not None and kill.limit > kill.reserved
            yield TaskFacts(
                group=group,
                task=task,
                size=size,
                demand=demand_of(model, now),
                held=self.holds.of(key, task, policy),
                oversubscribed=self.recommender.oversubscribes or hit_memory_max,
                running=len(running),
                running_since=min((allocation.created_at for allocation in running), default=None),
                hours_seen=model.hours_seen(now),
                is_partly_silent=key in self.recommender.partly_silent,
                kills=kills,
                last_reading=self.recommender.last_readings.before(key, kills[-1]) if kills else None,
            )
