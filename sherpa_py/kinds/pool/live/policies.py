"""The pools' policies. They come only from the operator's files, since they run programs and remove nodes."""

from collections.abc import Iterable

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.live.names import NamedPools
from sherpa_py.kinds.providers import Providers
from sherpa_py.kinds.services import Services
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Resolved, Spec
from sherpa_py.model.pool_keys import is_pool
from sherpa_py.policy.resolver import Resolver
from sherpa_py.policy.waking import cannot_wake
from sherpa_py.support.text import did_you_mean, quoted


class PoolPolicies:
    def __init__(self, services: Services) -> None:
        sources = [NamedPools(source, services.store) for source in services.operators_policies]
        self._resolver = Resolver(sources, services.settings.dry_run)
        self._providers = services.providers

    def named(self) -> Iterable[TargetKey]:
        return filter(is_pool, self._resolver.keys(()))

    def of(self, key: TargetKey) -> Resolved:
        """Returns the pool's policy, with the reason if it can't scale a pool."""
        policy = self._resolver.resolve(key, None)
        spec = policy.parsed.spec
        why = lacking(spec, self._providers) if spec else None
        return replace(policy, unscalable=why).with_pitfalls(cannot_wake(policy.parsed))

    def others(self, key: TargetKey) -> dict[TargetKey, PoolSpec]:
        """Returns the policy of every other pool that has an enabled one."""
        specs = {other: self.of(other).parsed.spec_as(PoolSpec) for other in self.named() if other != key}
        return {other: spec for other, spec in specs.items() if spec and spec.enabled}


def lacking(spec: Spec, providers: Providers) -> str | None:
    """Returns why the policy can't scale a pool, or None if it can."""
    if not isinstance(spec, PoolSpec):
        return "the policy names no pool"
    provider = spec.pool.provider
    if provider not in providers:
        hint = did_you_mean(provider, providers) or "; give it a `target` block in the agent's config"
        return f"there is no target {quoted(provider)}{hint}"
    return None
