"""The kind "group": every task group in the watched namespaces, and what they share."""

import asyncio
from collections.abc import Iterable, Mapping

from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.stored import GroupCheckpoint
from sherpa_py.kinds.group.live.drain import Drainer
from sherpa_py.kinds.group.live.forecasts import forgotten
from sherpa_py.kinds.group.live.gateways import Gateways
from sherpa_py.kinds.group.live.overflow import Overflow
from sherpa_py.kinds.group.live.peers import Peers
from sherpa_py.kinds.group.live.routes import Routes
from sherpa_py.kinds.group.live.target import GroupServices, GroupTarget
from sherpa_py.kinds.services import KindOfTarget, Services
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.policy.resolver import Resolver, targets_of
from sherpa_py.store.tables import Edit
from sherpa_py.support.text import quoted


class Groups(KindOfTarget):
    logic = GroupLogic()
    checkpoint_shape = GroupCheckpoint

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        settings = services.settings
        self._cache = services.cache
        self._resolver = Resolver(services.policy_sources, settings.dry_run, settings.cross_namespace)
        routes = Routes(services)
        self.gateways = Gateways(services, routes)
        self._shared = GroupServices(
            resolver=self._resolver,
            drainer=Drainer(services.outside, services.gate.allows_without_intent, settings.interval),
            overflow=Overflow(services.cache, self._resolver, services.store, services.now),
            peers=Peers(services.regions, settings.interval, services.now),
            routes=routes,
            gateways=self.gateways,
        )

    @property
    def loaded(self) -> bool:
        return self._cache.loaded

    def watches(self, key: TargetKey) -> bool:
        return key.is_in_nomad and self._cache.nomad.settings.watches(key.namespace)

    def keys(self, job: JobKey | None) -> Iterable[TargetKey]:
        if job is None:
            jobs = (view.job for view in self._cache.jobs.values())
            return filter(self.watches, self._resolver.keys(jobs))
        known = self._cache.job(job)
        return targets_of(known) if known else ()

    def target(self, key: TargetKey) -> GroupTarget:
        return GroupTarget(key, self.services, self._shared)

    def notice_change(self, job: JobKey | None) -> None:
        # An overflow group may be evaluated before its short group, and must not give back what it took on.
        overflow = self._shared.overflow
        policies = [
            (key, self._resolver.resolve(key, self._cache.job(key.job_key))) for key in self.keys(job)
        ]
        self._shared.routes.notice_change(job, policies)
        for key, policy in policies:
            overflow.update(key, policy.running_as(GroupSpec))
        if job is None and self.loaded:
            overflow.knows_every_policy = True
        # Where jobs are found through their scaling blocks, a policy may name one that is not listed.
        if self._cache.nomad.settings.by_policies and job not in self._cache.jobs:
            self._cache.expect({key.job_key for key in self._resolver.keys(()) if self.watches(key)})

    def problems(self) -> list[str]:
        jobs = (view.job for view in self._cache.jobs.values())
        of_policies = self._resolver.problems() + self._resolver.hints(jobs)
        of_policies += filter(None, [self._cache.list_refused])
        of_gateways = list(self.gateways.problems())
        if self._cache.failure:
            return [self._cache.failure, *of_policies, *of_gateways]
        unreadable = [
            f"the job {quoted(key.job)} in {quoted(key.namespace)} can't be read: {why}"
            for key, why in self._cache.unreadable.items()
        ]
        return of_policies + unreadable + of_gateways

    def notes(self) -> list[str]:
        return list(self.gateways.notes())

    def figures(self) -> Mapping[str, float]:
        return self.gateways.figures()

    def outdated(self, now: float) -> Iterable[Edit]:
        return [*forgotten(self.services.store, now), *self.gateways.outdated()]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._shared.peers.run(), name="regions")
            tasks.create_task(self._shared.routes.run(), name="routes")
