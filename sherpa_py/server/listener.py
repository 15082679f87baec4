"""The API's port, with a bound on what its clients can hold: descriptors, time and memory.

Scaling shares all three with them, and aiohttp bounds none. So a connection needs a seat, and so does a
request, until its reply has been sent. When the seats are taken, whoever has kept us waiting longest loses
its connection to the newcomer. Refusing the newcomer instead would let idle clients shut out the health
check. Each route has its own seats for reads, so that unread replies of one delay no other.
"""

import asyncio
import contextlib
import errno
import resource
import socket
import ssl
from collections import defaultdict
from math import inf

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from sherpa_py.support.tasks import first_of, monotonic, wait_for
from sherpa_py.web.context import ReplyError

log = structlog.get_logger()

MOST_CONNECTIONS = 256
READS_PER_ROUTE = 4
LONGEST_WAIT = 5
FIRST_REQUEST = 10
LONGEST_IDLE = 65  # a proxy should be the one to close, and many do after 60 s
PIECE = 2**16


def most_connections(reserved: int) -> int:
    """How many connections the API may hold: a quarter of the descriptors that are not `reserved`.

    The other three quarters are for drains, Prometheus, Consul and files.
    """
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(max((descriptors - reserved) // 4, 8), MOST_CONNECTIONS)


class _ApiConnection(web.RequestHandler):
    """A client's connection, which knows how long that client has kept us waiting."""

    def __init__(self, server: web.Server) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), access_log=None)  # type: ignore[arg-type]
        self.ended = asyncio.Event()
        self.attendant: asyncio.Task[None] | None = None
        self.handling: web.Request | None = None
        self.idle_limit = FIRST_REQUEST
        self._moved_at = monotonic()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.ended.set()

    def moved(self) -> None:
        """Notes progress. Single bytes don't count, or a trickle of headers would keep a seat for good."""
        self._moved_at = monotonic()
        self.idle_limit = LONGEST_IDLE

    def idle_for(self) -> float:
        waits_for_us = self.handling is not None and self.handling.content.is_eof()
        return 0 if waits_for_us else monotonic() - self._moved_at

    def drop(self) -> None:
        self.ended.set()
        if self.attendant:
            self.attendant.cancel()


class _Seats:
    """A bounded set of connections. One that has been idle for `grace` seconds can lose its seat."""

    def __init__(self, number: int, grace: float) -> None:
        self.taken: set[_ApiConnection] = set()
        self._number = number
        self._grace = grace
        self._queue = asyncio.Lock()
        self._warned_at = -inf

    async def take(self, newcomer: _ApiConnection) -> None:
        """Seats the newcomer, unless its connection ends while it waits."""
        async with self._queue:
            # One at each turn of the loop, or a burst of large replies would be made with no scaling between.
            await asyncio.sleep(0)
            while len(self.taken) >= self._number:
                if newcomer.ended.is_set():
                    return
                idlest = max(self.taken, key=_ApiConnection.idle_for)
                if idlest.idle_for() < self._grace:
                    await asyncio.sleep(0.01)
                    continue
                self._evict(idlest)
            self.taken.add(newcomer)

    def _evict(self, connection: _ApiConnection) -> None:
        connection.drop()
        self.taken.remove(connection)
        if monotonic() - self._warned_at > 60:
            self._warned_at = monotonic()
            log.warning("closing the API's idlest connections to make room", limit=self._number)


class Listener:
    """Serves the app on every address of one host, with at most `connections` clients at once."""

    def __init__(self, app: web.Application, tls: ssl.SSLContext | None, connections: int) -> None:
        app.middlewares.insert(0, self._in_turn)
        self._runner = web.AppRunner(app, shutdown_timeout=1)
        self._tls = tls
        self._ports: list[socket.socket] = []
        self._connections = _Seats(connections, grace=0.25)
        # Writes may wait long for Nomad, and must not take the health check's connection meanwhile.
        self._writes = _Seats(connections // 2, grace=1)
        self._reads: dict[object, _Seats] = defaultdict(lambda: _Seats(READS_PER_ROUTE, grace=1))

    async def open(self, host: str, port: int) -> None:
        """Binds the port. Raises OSError, or UnicodeError for what can't be a host's name."""
        await self._runner.setup()
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, *_, address in set(found):
            try:
                self._ports.append(socket.create_server(address, family=family, backlog=1024))
            except OSError as error:
                # A name may also have an IPv6 address on a host without IPv6.
                can_do_without = error.errno == errno.EAFNOSUPPORT and len(found) > 1
                if not can_do_without:
                    raise

    async def run(self) -> None:
        await first_of(**{f"accept {port.getsockname()}": self._accept(port) for port in self._ports})

    async def close(self) -> None:
        for port in self._ports:
            port.close()
        await self._runner.cleanup()
        for connection in self._connections.taken:
            connection.drop()

    async def _accept(self, port: socket.socket) -> None:
        assert self._runner.server
        port.setblocking(False)
        # Connections inherit this. Left alone, the kernel keeps megabytes of each unread reply.
        port.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * PIECE)
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(port)
            except OSError:  # the client has left, or descriptors are short for now
                await asyncio.sleep(0.1)
                continue
            connection = _ApiConnection(self._runner.server)
            await self._connections.take(connection)
            connection.attendant = asyncio.create_task(self._attend(connection, client))

    async def _attend(self, connection: _ApiConnection, client: socket.socket) -> None:
        """Keeps a connection until it ends, or has been idle for too long."""
        transport = None
        try:
            async with asyncio.timeout(FIRST_REQUEST):
                transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                    lambda: connection, client, ssl=self._tls
                )
            while (left := connection.idle_limit - connection.idle_for()) > 0:
                if await wait_for(connection.ended, left):
                    break
        except OSError:
            pass  # a handshake that failed or took too long
        finally:
            self._connections.taken.discard(connection)
            if transport:
                transport.abort()  # `close` would wait for the client to read

    @web.middleware
    async def _in_turn(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Handles a request once it has a seat, which it keeps until its reply has been sent."""
        connection = request.protocol
        reading = request.method in ("GET", "HEAD")
        assert isinstance(connection, _ApiConnection)
        seats = self._reads[request.match_info.route.resource] if reading else self._writes
        connection.moved()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_WAIT):
                    await seats.take(connection)
            reader_has_left = reading and connection.ended.is_set()
            if connection not in seats.taken or reader_has_left:
                return ReplyError(503, "too many requests like this one are under way; try again").response()
            connection.moved()
            connection.handling = request
            response = await handler(request)
            connection.handling = None
            connection.moved()
            return await _sent_in_pieces(request, response, connection)
        finally:
            connection.handling = None
            seats.taken.discard(connection)


async def _sent_in_pieces(
    request: web.Request, response: web.StreamResponse, connection: _ApiConnection
) -> web.StreamResponse:
    """Written at once, a large reply would lie in the transport, where no seat counts it."""
    body = getattr(response, "body", None)
    if request.method == "HEAD" or not isinstance(body, bytes):
        return response
    if len(body) <= PIECE:
        return response
    stream = web.StreamResponse(status=response.status, headers=response.headers)
    stream.content_length = len(body)
    with contextlib.suppress(ConnectionError):
        await stream.prepare(request)
        for start in range(0, len(body), PIECE):
            await stream.write(body[start : start + PIECE])
            connection.moved()
    return stream
