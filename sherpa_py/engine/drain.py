"""Asks allocations to finish their work, or to take it up again."""

import asyncio
from collections.abc import Sequence
from math import ceil

import aiohttp
from yarl import URL

from sherpa_py.decide.census import Allocation
from sherpa_py.engine.gate import BlockedError, Gate
from sherpa_py.policy.model import GroupKey
from sherpa_py.store.backend import StoreError

REPLY_TIMEOUT = 3
SHORTEST_LEASE = 60  # outlasts a change of leader
IDLE_FOR = SHORTEST_LEASE / 2  # how long a 200 is believed: the scale call must land within the lease

Place = tuple[str, str]  # a port label and a path


class Drainer:
    def __init__(self, session: aiohttp.ClientSession, gate: Gate, interval: float) -> None:
        self._session = session
        self._gate = gate
        self._lease = ceil(max(SHORTEST_LEASE, 3 * interval))

    async def ask(self, key: GroupKey, allocations: Sequence[Allocation], place: Place) -> frozenset[str]:
        """Returns the IDs of those that are idle."""
        answers = await asyncio.gather(*(self._call("POST", key, a, place) for a in allocations))
        return frozenset(a.id for a, status in zip(allocations, answers, strict=True) if status == 200)

    async def release(self, key: GroupKey, allocations: Sequence[Allocation], place: Place) -> None:
        """If this fails, the lease runs out."""
        await asyncio.gather(*(self._call("DELETE", key, a, place) for a in allocations))

    async def _call(self, method: str, key: GroupKey, allocation: Allocation, place: Place) -> int | None:
        label, target = place
        path, _, query = target.partition("?")
        for port_label, host, port in allocation.ports:
            if port_label != label or not host:
                continue
            try:
                self._gate.check(key, undoing=method == "DELETE")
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
            except (BlockedError, StoreError, aiohttp.ClientError, OSError, ValueError):
                return None
        return None
