"""Counts what a daemon sends to a server, on the wire, so that no figure rests on the daemon's own word."""

import asyncio
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, cast

import msgspec
import uvloop

from devcluster.process import HttpProcess, free_port

STATS = "GET /v1/client/allocation/*/stats"
_CONTROL = "/benchmark/"
_NAMED = re.compile(r"(/v1/(?:client/allocation|allocation|job|session/renew)/)([^/]+)")
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class Tally(msgspec.Struct):
    calls: dict[str, int] = {}  # by method and route
    bytes: int = 0  # both ways, with HTTP's headers
    most_connections: int = 0
    reads: dict[str, list[float]] = {}  # when each allocation's stats were asked for
    scaled: dict[str, float] = {}  # when each job's first scale call came


class Request(NamedTuple):
    route: str  # as in Tally.calls
    name: str  # what the route's * stands for
    target: str
    head: bytes
    body: bytes


class Counter:
    def __init__(self) -> None:
        self.tally = Tally()
        self.connections: set[object] = set()

    def note(self, connection: object, request: Request) -> None:
        tally = self.tally
        self.connections.add(connection)
        tally.most_connections = max(tally.most_connections, len(self.connections))
        tally.calls[request.route] = tally.calls.get(request.route, 0) + 1
        tally.bytes += len(request.head) + len(request.body)
        if request.route == STATS:
            tally.reads.setdefault(request.name, []).append(time.time())
        elif request.route == "POST /v1/job/*/scale":
            tally.scaled.setdefault(request.name, time.time())


class Counted(asyncio.Protocol):
    """One connection. It knows just enough HTTP, because a full server would cost as much as the daemon."""

    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._counter.connections.discard(self)

    def eof_received(self) -> None:
        self._counter.connections.discard(self)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while (end := self._unread.find(b"\r\n\r\n") + 4) >= 4:
            head = self._unread[:end]
            whole = end + (int(length[1]) if (length := _LENGTH.search(head)) else 0)
            if len(self._unread) < whole:
                return
            body = self._unread[end:whole]
            self._unread = self._unread[whole:]
            method, target, _ = head.decode().split(" ", 2)
            path, _, _ = target.partition("?")
            name = ""
            if named := _NAMED.match(path):
                name = named[2]
                path = f"{named[1]}*{path[named.end() :]}"
            if path.startswith(_CONTROL):
                self.transport.write(reply(msgspec.json.encode(self.control(path[len(_CONTROL) :], body))))
            else:
                request = Request(f"{method} {path}", name, target, head, body)
                self._counter.note(self, request)
                self.serve(request)

    def control(self, order: str, body: bytes) -> object:
        tally = self._counter.tally
        if order == "take":
            self._counter.tally = Tally(most_connections=len(self._counter.connections))
        return tally.scaled if order == "scaled" else tally

    def serve(self, request: Request) -> None:
        raise NotImplementedError

    def send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self._counter.tally.bytes += len(data)
            self.transport.write(data)


def reply(body: bytes, headers: str = "", status: str = "200 OK") -> bytes:
    return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def listen(port: int, connection: Callable[[], Counted]) -> None:
    async def serve() -> None:
        server = await asyncio.get_running_loop().create_server(connection, "127.0.0.1", port)
        await server.serve_forever()

    uvloop.run(serve())


class Meter(HttpProcess):
    """Runs a module that listens with `Counted` connections. Its first argument is the port."""

    def __init__(self, folder: Path, module: str, *arguments: object) -> None:
        port = free_port()
        root = Path(__file__).resolve().parents[2]
        command = [sys.executable, "-m", module, port, *arguments]
        super().__init__(folder, command, f"http://127.0.0.1:{port}", {"PYTHONPATH": str(root)})

    def ready(self) -> bool:
        return self.request("GET", f"{_CONTROL}peek").ok

    def order(self, order: str, body: object = None) -> bytes:
        return self.request("POST", _CONTROL + order, json=body).content

    def peek(self) -> Tally:
        return msgspec.json.decode(self.order("peek"), type=Tally)

    def scaled(self) -> dict[str, float]:
        """As in the tally, which for a large fleet is too long to ask for often."""
        return msgspec.json.decode(self.order("scaled"), type=dict[str, float])

    def take(self) -> Tally:
        """Starts a new tally."""
        return msgspec.json.decode(self.order("take"), type=Tally)
