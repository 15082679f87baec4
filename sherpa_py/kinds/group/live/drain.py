"""Asks allocations to finish their work, or to take it up again.

A POST starts a drain or renews its lease, and is answered 200 once the allocation is idle. A DELETE ends it.
The lease makes an allocation take work again by itself if Sherpa is gone.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from math import ceil, inf

import aiohttp
from yarl import URL

from sherpa_py.kinds.group.decide.stored import GroupCheckpoint
from sherpa_py.model.allocations import Allocation
from sherpa_py.model.keys import TargetKey
from sherpa_py.support.tasks import monotonic

REPLY_TIMEOUT = 3
SHORTEST_LEASE = 60  # outlasts a change of leader
IDLE_FOR = SHORTEST_LEASE / 2  # how long a 200 is believed: the scale call must land within the lease
_NONE = frozenset[str]()


class Drainer:
    """Makes the calls for all groups."""

    def __init__(
        self, session: aiohttp.ClientSession, allows: Callable[[TargetKey, bool], bool], interval: float
    ) -> None:
        self._session = session
        self._allows = allows
        self._lease = ceil(max(SHORTEST_LEASE, 3 * interval))

    async def call(
        self, method: str, key: TargetKey, allocation: Allocation, place: tuple[str, str]
    ) -> int | None:
        """The reply's status, or None if there was none. `place` is a port's label and a path."""
        label, target = place
        path, _, query = target.partition("?")
        addresses = [(host, port) for name, host, port in allocation.ports if name == label and host]
        if not addresses or not self._allows(key, method == "DELETE"):
            return None
        host, port = addresses[0]
        try:
            url = URL.build(scheme="http", host=host, port=port).with_path(path, encoded=True)
            body = {"LeaseSeconds": self._lease} if method == "POST" else None
            # The status is the whole answer, so the body is never read.
            async with (
                asyncio.timeout(REPLY_TIMEOUT),
                self._session.request(
                    method,
                    url.with_query(query),
                    json=body,
                    headers={"Connection": "close"},
                    allow_redirects=False,
                ) as response,
            ):
                return response.status
        except (aiohttp.ClientError, OSError, ValueError):
            return None


def _draining(checkpoint: GroupCheckpoint) -> frozenset[str]:
    """The IDs of the allocations that are to be asked to drain. The others that wait are only busy."""
    if not checkpoint.drain_at:
        return _NONE
    return frozenset(checkpoint.kept.waiting)


class Drains:
    """The drains under way in one group. If the call that ends one fails, its lease runs out."""

    __slots__ = ("_asked_at", "_drainer", "_idle", "_key", "_place", "_under_way")

    def __init__(self, key: TargetKey, drainer: Drainer, checkpoint: GroupCheckpoint) -> None:
        """The checkpoint holds what an earlier leader may have begun."""
        self._key = key
        self._drainer = drainer
        self._place = checkpoint.drain_at
        self._under_way = _draining(checkpoint)
        self._idle = _NONE
        self._asked_at = -inf

    @property
    def idle(self) -> frozenset[str]:
        """The IDs of those that have just said that they have no work left."""
        if self._idle and monotonic() - self._asked_at < IDLE_FOR:
            return self._idle
        return _NONE

    async def ask_again(self, allocations: Sequence[Allocation]) -> None:
        """Renews the leases, and learns which allocations are idle."""
        self._asked_at = monotonic()
        self._idle = await self._send("POST", allocations, self._under_way)

    async def follow(self, checkpoint: GroupCheckpoint, allocations: Sequence[Allocation]) -> None:
        """Ends the drains that the checkpoint no longer has, and starts its new ones."""
        wanted = _draining(checkpoint)
        going_on = wanted & self._under_way if checkpoint.drain_at == self._place else _NONE
        self._idle &= going_on
        await self._send("DELETE", allocations, self._under_way - going_on)
        self._place = checkpoint.drain_at
        self._under_way = wanted
        await self._send("POST", allocations, wanted - going_on)

    async def _send(
        self, method: str, allocations: Sequence[Allocation], ids: Collection[str]
    ) -> frozenset[str]:
        """Returns the IDs of those that answered 200."""
        asked = [allocation for allocation in allocations if allocation.id in ids]
        if not self._place or not asked:
            return _NONE
        calls = [self._drainer.call(method, self._key, allocation, self._place) for allocation in asked]
        statuses = await asyncio.gather(*calls)
        return frozenset(each.id for each, status in zip(asked, statuses, strict=True) if status == 200)
