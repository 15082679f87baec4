"""The kind "dispatch": every parameterized batch job in the watched namespaces."""

from collections.abc import Iterable

from sherpa_py.kinds.dispatch.decide.logic import DispatchLogic
from sherpa_py.kinds.dispatch.decide.observation import DispatchCheckpoint
from sherpa_py.kinds.dispatch.decide.spec import DISPATCH, dispatch_key
from sherpa_py.kinds.dispatch.live.target import DispatchTarget
from sherpa_py.kinds.services import KindOfTarget, Services
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.policy.resolver import Resolver


class Dispatches(KindOfTarget):
    logic = DispatchLogic()
    group = DISPATCH
    checkpoint_shape = DispatchCheckpoint

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        settings = services.settings
        self._cache = services.cache
        self._resolver = Resolver(services.policy_sources, settings.dry_run, settings.cross_namespace)

    def watches(self, key: TargetKey) -> bool:
        return key.group == DISPATCH and key.is_in_nomad and self._cache.nomad.settings.watches(key.namespace)

    def keys(self, job: JobKey | None) -> Iterable[TargetKey]:
        jobs = self._cache.jobs if job is None else [job]
        return [dispatch_key(each) for each in jobs if self._is_dispatched(each)]

    def stands_for(self, key: TargetKey) -> TargetKey | None:
        job = self._cache.job(key.job_key)
        is_its_group = job and job.can_be_dispatched and key.group in job.groups
        return dispatch_key(key.job_key) if is_its_group else None

    def target(self, key: TargetKey) -> DispatchTarget:
        return DispatchTarget(key, self.services, self._resolver)

    def _is_dispatched(self, key: JobKey) -> bool:
        job = self._cache.job(key)
        return job is not None and job.can_be_dispatched
