"""Tells the leader which jobs have changed."""

import asyncio

from sherpa_py.model.keys import JobKey


class Inbox:
    """Events only enqueue a key: that of a job that changed, or None for all. A standby keeps none."""

    def __init__(self) -> None:
        self.open = False
        self._keys: dict[JobKey | None, None] = {}
        self._filled = asyncio.Event()

    def put(self, key: JobKey | None) -> None:
        if self.open:
            self._keys[key] = None
            self._filled.set()

    async def take(self) -> list[JobKey | None]:
        await self._filled.wait()
        self._filled.clear()
        keys, self._keys = list(self._keys), {}
        return keys
