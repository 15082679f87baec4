"""Kept-alive connections for one small GET that is made a thousand times a second.

httptools reads the replies. benchmarks/README.md has what this saves over aiohttp's client.
"""

import asyncio

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from yarl import URL

from sherpa_py.support.endpoint import Endpoint

LARGEST_HEAD = 2**16
LARGEST_BODY = 32 * 2**20
# A firewall may forget a quiet connection without telling either end.
LONGEST_IDLE = 90
_TIMED_OUT = 408


class _Connection(asyncio.Protocol):
    """Closes at anything that no call is waiting for, since it would be taken for the next call's reply."""

    def __init__(self) -> None:
        self._answered_at = 0.0
        self._loop = asyncio.get_running_loop()
        self._parser = HttpResponseParser(self)
        self._reply: asyncio.Future[tuple[int, bytes]] | None = None
        self._body = bytearray()
        self._head_size = 0
        self._has_length = False
        self._ends_at_close = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport

    @property
    def idle_for(self) -> float:
        return self._loop.time() - self._answered_at

    async def exchange(self, request: bytes) -> tuple[int, bytes]:
        if self.transport.is_closing():
            raise ConnectionError("the server closed the connection before the request")
        self._reply = self._loop.create_future()
        self._head_size = 0
        self.transport.write(request)
        try:
            return await self._reply
        except asyncio.CancelledError:  # the reply may still come
            self.transport.abort()
            raise

    def data_received(self, data: bytes) -> None:
        self._head_size += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._fail("the reply is not HTTP")
        if self._head_size > LARGEST_HEAD or len(self._body) > LARGEST_BODY:
            self._fail("the reply is too large")

    def eof_received(self) -> None:
        if self._ends_at_close:
            self.on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail("the connection closed before the whole reply had come")

    def on_message_begin(self) -> None:
        self._has_length = False
        self._ends_at_close = False
        if not self._reply:
            self.transport.abort()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() in (b"content-length", b"transfer-encoding"):
            self._has_length = True

    def on_headers_complete(self) -> None:
        self._ends_at_close = not self._has_length

    def on_body(self, body: bytes) -> None:
        self._body += body
        self._head_size = 0

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            return  # The real reply follows.
        if not self._reply or self._reply.done():
            return
        self._reply.set_result((status, bytes(self._body)))
        self._reply = None
        self._answered_at = self._loop.time()
        self._body.clear()
        if not self._parser.should_keep_alive():
            self.transport.abort()

    def _fail(self, problem: str) -> None:
        self.transport.abort()
        if self._reply and not self._reply.done():
            self._reply.set_exception(ConnectionError(problem))
        self._body.clear()  # the parser and we hold each other, and the collector seldom runs


class KeptConnections:
    """Callers set the time limits. It never has more connections than they had calls at once."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._url = URL(endpoint.url)
        self._host = f"Host: {self._url.host_port_subcomponent}\r\nUser-Agent: sherpa\r\n"
        self._idle: list[_Connection] = []  # the last to be used comes last

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    async def get(self, target: str) -> tuple[int, bytes]:
        """The status and body, for a path and query that are already quoted. Raises OSError."""
        headers = "".join([f"{name}: {value}\r\n" for name, value in self._endpoint.headers_now().items()])
        request = f"GET {target} HTTP/1.1\r\n{self._host}{headers}\r\n".encode()
        if self._idle:
            connection = self._idle.pop()
            # The server may have closed it while it was idle, with a 408 or without, so a new one gets a try.
            if connection.idle_for < LONGEST_IDLE:
                try:
                    status, body = await connection.exchange(request)
                except OSError:
                    status = _TIMED_OUT
                if status != _TIMED_OUT:
                    self._idle.append(connection)
                    return status, body
            connection.transport.abort()
        connection = await self._connect()
        reply = await connection.exchange(request)
        self._idle.append(connection)
        return reply

    async def _connect(self) -> _Connection:
        loop = asyncio.get_running_loop()
        if self._endpoint.socket:
            _, connection = await loop.create_unix_connection(_Connection, self._endpoint.socket)
            return connection
        host = self._url.raw_host or ""
        port = self._url.port or 0
        tls = self._endpoint.tls
        name = (self._endpoint.server_name or host) if tls else None
        _, connection = await loop.create_connection(_Connection, host, port, ssl=tls, server_hostname=name)
        return connection
