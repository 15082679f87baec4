"""What a pool's provider said when it was last asked for its status."""

import asyncio

from sherpa_py.core.target import BlockedError
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.kinds.pool.decide.trust import with_all_instances
from sherpa_py.kinds.providers import Provider, ProviderError
from sherpa_py.model.nodes import Machines
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.support.tasks import Clock
from sherpa_py.support.text import duration

STATUS_LIMIT = 30  # seconds
LONGEST_UNREADY = 1200  # seconds after which a provider that gives no count has failed


class ProviderStatus:
    def __init__(self, now: Clock) -> None:
        self.machines: Machines | Unknown = Unknown("")
        self.read_at = 0.0  # when that read began
        self.longest_call: float = 60  # seconds that a write to the provider last read may take
        self._now = now
        self._unready_since: float | None = None

    async def read(self, provider: Provider, pool: PoolSettings) -> None:
        began = self._now()
        self.longest_call = pool.call_timeout
        if provider.drains:
            self.longest_call += pool.drain_time
        machines = await _ask(provider, pool)
        if began < self.read_at:
            return  # A later read has overtaken this one.
        if isinstance(machines, Machines) and not machines.counted:
            machines = Unknown(machines.unready)
            if self._unready_since is None:
                self._unready_since = began
        else:
            self._unready_since = None
        self.machines = machines
        self.read_at = began

    def counted(self, call_is_running: bool) -> Machines:
        """Returns the last status, or raises BlockedError if it gave no count.

        A provider may be unready for as long as a call of ours keeps it busy.
        """
        if isinstance(self.machines, Machines):
            return self.machines
        cause = self.machines.cause
        if self._unready_since is None:
            raise BlockedError(Reason.PROVIDER_FAILED, cause)
        if call_is_running or self._now() - self._unready_since < LONGEST_UNREADY:
            raise BlockedError(Reason.UNREADY, cause)
        text = f"{cause}, and has not been for over {duration(LONGEST_UNREADY)}"
        raise BlockedError(Reason.PROVIDER_FAILED, text)

    def disbelieve(self, machines: Machines, why: str) -> None:
        """Makes this status unknown, unless a newer one has been read meanwhile."""
        if self.machines is machines:
            self.machines = Unknown(why)

    def forget(self) -> None:
        """Makes the status unknown as of now, for a pool that no longer has a provider to ask."""
        self.machines = Unknown("")
        self.read_at = self._now()
        self._unready_since = None


async def _ask(provider: Provider, pool: PoolSettings) -> Machines | Unknown:
    try:
        async with asyncio.timeout(STATUS_LIMIT):
            return with_all_instances(await provider.status(pool.config))
    except (ProviderError, TimeoutError) as error:
        return Unknown(str(error) or f"its status took over {STATUS_LIMIT} s")
