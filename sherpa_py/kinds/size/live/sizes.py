"""The kind "size": the recommender for every task, and a target for each job that is resized."""

from collections.abc import Iterable, Mapping

from sherpa_py.kinds.services import KindOfTarget, Services
from sherpa_py.kinds.size.decide.logic import SizeLogic
from sherpa_py.kinds.size.decide.spec import SIZES, sizes_key
from sherpa_py.kinds.size.decide.stored import SizeState
from sherpa_py.kinds.size.live.adviser import Adviser
from sherpa_py.kinds.size.live.listing import Listing
from sherpa_py.kinds.size.live.policies import policy_of
from sherpa_py.kinds.size.live.rollouts import Rollouts
from sherpa_py.kinds.size.live.target import SizeTarget
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.policy.jobs import Job


class Sizes(KindOfTarget):
    logic = SizeLogic()
    group = SIZES
    checkpoint_shape = SizeState

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.adviser = Adviser(services)
        self.listing = Listing(services, self.adviser)
        self._cache = services.cache
        self._rollouts = Rollouts(services)

    def watches(self, key: TargetKey) -> bool:
        return key.group == SIZES and key.is_in_nomad and self._cache.nomad.settings.watches(key.namespace)

    def keys(self, job: JobKey | None) -> Iterable[TargetKey]:
        resolver = self.adviser.resolver
        listed = [each for each in self._jobs(job) if policy_of(each, resolver, self.services).is_listed]
        return [sizes_key(each.key) for each in listed]

    def _jobs(self, job: JobKey | None) -> list[Job]:
        """That one, if there is such a job, or with None all."""
        if job is None:
            return [view.job for view in self._cache.jobs.values()]
        known = self._cache.job(job)
        return [known] if known else []

    def target(self, key: TargetKey) -> SizeTarget:
        return SizeTarget(key, self.services, self.adviser, self._rollouts)

    def notice_change(self, job: JobKey | None) -> None:
        if not self.services.settings.sizes:
            return
        holds = self.adviser.holds
        holds.forget(job)
        for each in self._jobs(job):
            for key in map(each.key.group, each.groups):
                holds.note(key, self.adviser.resolver.resolve(key, each))

    def problems(self) -> list[str]:
        recommender = self.adviser.recommender
        return [problem for problem in (recommender.fault, recommender.models.failure) if problem]

    def figures(self) -> Mapping[str, float]:
        return self.listing.figures

    async def run(self) -> None:
        if self.services.settings.sizes:
            await self.adviser.recommender.run(self.listing.update_figures)
