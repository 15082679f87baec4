"""The kind "pool": every node pool that a policy file names."""

from collections.abc import Iterable
from math import inf

from sherpa_py.kinds.pool.decide.logic import PoolLogic
from sherpa_py.kinds.pool.decide.stored import PoolCheckpoint
from sherpa_py.kinds.pool.live.policies import PoolPolicies
from sherpa_py.kinds.pool.live.standings import Standings
from sherpa_py.kinds.pool.live.target import PoolServices, PoolTarget
from sherpa_py.kinds.services import KindOfTarget, Services
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.pool_keys import POOLS
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.support.text import quoted


class Pools(KindOfTarget):
    logic = PoolLogic()
    namespace = POOLS
    checkpoint_shape = PoolCheckpoint

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._policies = PoolPolicies(services)
        # A leader whose records this one lacks may have scaled a moment ago.
        scaled_at = services.now() if services.unbriefed else -inf
        self._shared = PoolServices(self._policies, Standings(services), scaled_at)
        self._targets: dict[TargetKey, PoolTarget] = {}
        # Asking this early saves a server that is starting from listing the cluster twice.
        if any(self._policies.of(key).running for key in self._policies.named()):
            services.cluster.expect_a_reading(within=services.settings.interval)

    def keys(self, job: JobKey | None) -> Iterable[TargetKey]:
        if job and job.namespace != POOLS:
            return ()
        return [key for key in self._policies.named() if job in (None, key.job_key)]

    def target(self, key: TargetKey) -> PoolTarget:
        """Intents are settled on what the pool's loop has read, so all its users get the same one."""
        if key in self._targets:
            return self._targets[key]
        target = PoolTarget(key, self.services, self._shared)
        if (
            self._policies.of(key).origin
            or read_checkpoint(self.services.store, key, PoolCheckpoint).kept.pool
        ):
            self._targets[key] = target
        return target

    def problems(self) -> list[str]:
        failures = {key: target.undo_failure for key, target in self._targets.items()}
        return [f"the pool {quoted(key.job)} {failure}" for key, failure in failures.items() if failure]

    async def finish(self) -> None:
        for target in list(self._targets.values()):
            await target.finish()
