"""Asks allocations to finish their work, or to take it up again."""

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


class Drainer:
    def __init__(
        self, session: aiohttp.ClientSession, allows: Callable[[TargetKey, bool], bool], interval: float
    ) -> None:
        self._session = session
        self._allows = allows
        self._lease = ceil(max(SHORTEST_LEASE, 3 * interval))

    async def call(
        self, method: str, key: TargetKey, allocation: Allocation, place: tuple[str, str]
    ) -> int | None:
        label, target = place
        path, _, query = target.partition("?")
        address = next(
            ((host, port) for name, host, port in allocation.ports if name == label and host), None
        )
        if not address or not self._allows(key, method == "DELETE"):
            return None
        try:
            url = URL.build(scheme="http", host=address[0], port=address[1]).with_path(path, encoded=True)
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


class Drains:
    """One group's. If a release fails, the lease runs out."""

    def __init__(self, key: TargetKey, drainer: Drainer, checkpoint: GroupCheckpoint) -> None:
        """The checkpoint holds what an earlier leader may have begun."""
        self._key, self._drainer = key, drainer
        self._place, self._under_way = (
            checkpoint.drain_at,
            set(checkpoint.kept.waiting if checkpoint.drain_at else ()),
        )
        self._idle, self._asked_at = frozenset[str](), -inf

    @property
    def idle(self) -> frozenset[str]:
        return self._idle if self._idle and monotonic() - self._asked_at < IDLE_FOR else frozenset()

    async def ask_again(self, allocations: Sequence[Allocation]) -> None:
        self._asked_at = monotonic()
        self._idle = await self._send("POST", allocations, self._under_way)

    async def follow(self, checkpoint: GroupCheckpoint, allocations: Sequence[Allocation]) -> None:
        wanted = set(checkpoint.kept.waiting if checkpoint.drain_at else ())
        going_on = wanted.intersection(self._under_way if checkpoint.drain_at == self._place else ())
        self._idle &= going_on
        await self._send("DELETE", allocations, self._under_way - going_on)
        self._place, self._under_way = checkpoint.drain_at, wanted
        await self._send("POST", allocations, wanted - going_on)

    async def _send(
        self, method: str, allocations: Sequence[Allocation], ids: Collection[str]
    ) -> frozenset[str]:
        """Returns the IDs of those that answered 200."""
        if not self._place or not (asked := [a for a in allocations if a.id in ids]):
            return frozenset()
        answers = await asyncio.gather(
            *(self._drainer.call(method, self._key, a, self._place) for a in asked)
        )
        return frozenset(a.id for a, status in zip(asked, answers, strict=True) if status == 200)
