"""A semaphore with an order of its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from heapq import heappop, heappush


class PrioritySemaphore:
    """So many are served at once. Of those that wait, the lowest rank is next."""

    __slots__ = ("_arrivals", "_free", "_waiting")

    def __init__(self, served: int) -> None:
        self._free = served
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []  # by rank, and then by arrival
        self._arrivals = 0

    @property
    def is_full(self) -> bool:
        return not self._free

    @asynccontextmanager
    async def turn(self, rank: float) -> AsyncIterator[None]:
        await self.acquire(rank)
        try:
            yield
        finally:
            self.release()

    async def acquire(self, rank: float) -> None:
        if self._free:
            self._free -= 1
            return
        served = asyncio.get_running_loop().create_future()
        self._arrivals += 1
        heappush(self._waiting, (rank, self._arrivals, served))
        try:
            await served
        except asyncio.CancelledError:
            if not served.cancelled():  # It was served in the same moment.
                self.release()
            raise

    def release(self) -> None:
        while self._waiting:
            _, _, served = heappop(self._waiting)
            if not served.cancelled():
                served.set_result(None)
                return
        self._free += 1
