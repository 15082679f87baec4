"""What the shared leases have in common: a holder that counts down, and waiters that count up.

The holder trusts its lease for a fixed time from the moment at which it *sent* its last renewal that
succeeded. A waiter may take the lease once it has seen no renewal for a longer time, counted from the
moment at which it *received* the last one. Each uses its own monotonic clock, so the two never overlap,
whatever the time of day or the network does.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any

import structlog

from sherpa_py.store.backend import ClusterMember, StoreError
from sherpa_py.support.clock import uptime
from sherpa_py.support.tasks import first_of, wait_for

log = structlog.get_logger()

MARGIN = 1  # seconds that a waiter adds, for clocks that run at different rates
RETRY_AFTER = 0.25


class TimedLease(ABC):
    shared = True
    renew_every: float
    lasts: float

    def __init__(self, member: ClusterMember) -> None:
        self.leader: ClusterMember | None = None
        self.missed_renewals = 0
        self._member = member
        self._deadline = 0.0  # the uptime until which this server may trust its lease
        self._lost = asyncio.Event()
        self._last_renewal: object = None  # of another holder
        self._last_renewal_seen_at = 0.0

    @abstractmethod
    async def elect(self) -> None: ...

    @abstractmethod
    async def seize(self) -> bool:
        """Take the lease whoever holds it. Returns whether someone did, who may trust it for `lasts`."""

    @abstractmethod
    async def resign(self) -> None: ...

    @abstractmethod
    async def _renew_once(self) -> bool:
        """Sends one renewal. Returns False if the lease is someone else's."""

    def _watchers(self) -> dict[str, Coroutine[Any, Any, object]]:
        """Returns further tasks for a holder to run, by name. The lease ends when one of them returns."""
        return {}

    def leads(self) -> bool:
        return uptime() < self._deadline

    async def hold(self) -> None:
        try:
            await first_of(lease=self._run_out(), renewal=self._renew(), **self._watchers())
        finally:
            self._lose()

    def _won(self, asked: float) -> None:
        """Starts the lease. `asked` is the uptime from before the call that won it was sent."""
        self._deadline = asked + self.lasts
        self.leader = self._member
        self._lost.clear()

    def _lose(self) -> None:
        self._deadline = 0
        self.leader = None
        self._lost.set()

    def _patience_left(self, renewal: object) -> float:
        """Returns the seconds until a waiter, which has just read this renewal, may take the lease."""
        if renewal != self._last_renewal:
            self._last_renewal = renewal
            self._last_renewal_seen_at = uptime()
        return self._last_renewal_seen_at + self.lasts + MARGIN - uptime()

    async def _run_out(self) -> None:
        """Returns when the lease is lost, or its deadline passes. Renewals keep moving that deadline."""
        while self.leads():
            if await wait_for(self._lost, self._deadline - uptime()):
                return

    async def _renew(self) -> None:
        while True:
            renewed_at = self._deadline - self.lasts
            await asyncio.sleep(renewed_at + self.renew_every - uptime())
            asked = uptime()
            try:
                ours = self.leads() and await self._renew_once()
            except StoreError as error:
                self.missed_renewals += 1
                log.warning("can't renew the lease", error=str(error))
                await asyncio.sleep(RETRY_AFTER)
                continue
            # A lease that has lapsed stays lapsed, whatever a late answer says.
            if not ours or not self.leads():
                return self._lose()
            self._deadline = asked + self.lasts


def blocking_for(seconds: float) -> float:
    """Returns the wait to ask of a blocking query. Nomad and Consul add up to a sixteenth to it."""
    return max(seconds * 0.9, 0.05)
