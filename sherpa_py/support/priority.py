"""A semaphore with an order of its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from heapq import heappop, heappush
from itertools import count


class PrioritySemaphore:
    """So many are served at once. Of those that wait, the lowest rank is next."""

    def __init__(self, served: int) -> None:
        self._free = served
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = count()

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
        turn = asyncio.get_running_loop().create_future()
        heappush(self._waiting, (rank, next(self._arrivals), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # its turn came in the same moment
                self.release()
            raise

    def release(self) -> None:
        while self._waiting:
            turn = heappop(self._waiting)[2]
            if not turn.cancelled():
                return turn.set_result(None)
        self._free += 1
        return None
