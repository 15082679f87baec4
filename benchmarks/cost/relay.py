"""Counts in front of a real Nomad or Consul, and passes every byte on unchanged."""

import asyncio
import sys
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.cost.tally import Counted, Counter, Meter, Request, listen


class Relay(Meter):
    def __init__(self, folder: Path, upstream: str) -> None:
        super().__init__(folder, __name__, urlsplit(upstream).port)


class _Connection(Counted):
    def __init__(self, counter: Counter, upstream: int) -> None:
        super().__init__(counter)
        self._upstream = upstream
        self._writer: asyncio.StreamWriter | None = None
        self._task: asyncio.Task[None] | None = None

    def serve(self, request: Request) -> None:
        # A client sends its second request only after the first is answered.
        if self._writer:
            self._writer.write(request.head + request.body)
        else:
            self._task = asyncio.create_task(self._relay(request))

    async def _relay(self, first: Request) -> None:
        try:
            reader, self._writer = await asyncio.open_connection("127.0.0.1", self._upstream)
            self.serve(first)
            while data := await reader.read(2**16):
                self.send(data)
        finally:
            self.transport.close()
            if self._writer:
                self._writer.close()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._task:
            self._task.cancel()


if __name__ == "__main__":
    listen(int(sys.argv[1]), partial(_Connection, Counter(), int(sys.argv[2])))
