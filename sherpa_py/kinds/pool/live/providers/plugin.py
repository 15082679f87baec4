"""One of nomad-autoscaler's target plugins as a provider. It tells only a count, and removes nodes itself."""

import asyncio
import contextlib
from collections.abc import Sequence
from math import inf
from typing import Any

from sherpa_py.compat.nomad_autoscaler.plugin_host import DOWN, UP, PluginError, PluginHost, pairs
from sherpa_py.kinds.providers import Config, Provider, ProviderError
from sherpa_py.model.nodes import Machines
from sherpa_py.policy.pools import pool_target
from sherpa_py.support.text import duration
from sherpa_py.support.values import MAX_COUNT

STATUS_TIMEOUT = 20
SCALE_TIMEOUT = 1800  # beside the drain's own deadline
UNLIMITED_DRAIN = 24 * 3600  # what a drain with no deadline is given
LAST_EVENT = "nomad_autoscaler.last_event"  # in Unix nanoseconds


class PluginProvider(Provider):
    drains = True

    def __init__(self, host: PluginHost) -> None:
        self._host = host

    async def status(self, config: Config) -> Machines:
        status = await self._call("Status", config, STATUS_TIMEOUT)
        if not 0 <= status.count <= MAX_COUNT:
            raise ProviderError(f"{self._host.name} gave a count of {status.count}")
        if not status.ready:  # it may then leave the count out, which reads as 0
            return Machines(0, unready=f"{self._host.name} is not ready", counted=False)
        return Machines(status.count, changed_at=_last_event(status))

    async def resize(self, config: Config, count: int, previous: int) -> None:
        action = {
            "count": count,
            "reason": f"Sherpa scales from {previous} to {count}",
            "direction": UP if count > previous else DOWN,
            "meta": {"value": b"{}"},
        }
        pool = pool_target("", config)
        limit = SCALE_TIMEOUT + (UNLIMITED_DRAIN if pool.drain_deadline == 0 else pool.drain_time)
        await self._call("Scale", config, limit, action=action)

    async def remove(self, config: Config, instances: Sequence[str]) -> None:
        raise ProviderError(f"{self._host.name} can't be told which instances to remove", refused=True)

    async def close(self) -> None:
        await self._host.close()

    async def _call(self, name: str, config: Config, limit: float, **fields: Any) -> Any:
        try:
            async with asyncio.timeout(limit):
                return await self._host.call(name, hide=config, config=pairs(config), **fields)
        except PluginError as error:
            raise ProviderError(str(error), error.refused) from None
        except TimeoutError:
            text = f"{self._host.name} gave no answer to {name} within {duration(limit)}"
            raise ProviderError(text) from None


def _last_event(status: Any) -> float:
    for pair in status.meta:
        if pair.key == LAST_EVENT:
            with contextlib.suppress(ValueError, OverflowError):
                return int(pair.value) / 1e9
    return -inf
