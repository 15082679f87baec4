"""Small HTTP servers for tests: one that answers by a function, and a proxy that can inject faults."""

import contextlib
import http.client
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

_HOP_HEADERS = ("connection", "content-length", "transfer-encoding", "date", "server")


@dataclass
class Request:
    method: str
    target: str  # the path and the query
    headers: dict[str, str]
    body: bytes

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


@dataclass
class Reply:
    status: int = 200
    body: bytes | Iterable[bytes] = b""  # an iterable is streamed
    headers: dict[str, str] = field(default_factory=dict)


class Server:
    """Answers with `answer`; None drops the connection. Every request is kept in `requests`."""

    def __init__(self, answer: Callable[[Request], Reply | None], port: int = 0) -> None:
        self.answer = answer
        self.requests: list[Request] = []
        self.closing = threading.Event()  # wait for this to hang
        self.listener = _Listener(("127.0.0.1", port), _Handler)
        self.listener.owner = self
        self.url = f"http://127.0.0.1:{self.listener.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.listener.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.closing.set()
        self.listener.shutdown()
        self.listener.server_close()


class Proxy(Server):
    """Passes everything on. Replace `answer` with a function that calls `forward`, or doesn't."""

    def __init__(self, upstream: str, port: int = 0) -> None:
        super().__init__(self.forward, port)
        self._upstream = urlsplit(upstream).netloc

    def forward(self, request: Request) -> Reply | None:
        connection = http.client.HTTPConnection(self._upstream)
        try:
            connection.request(request.method, request.target, request.body or None, request.headers)
            response = connection.getresponse()
            headers = {
                name: value for name, value in response.getheaders() if name.lower() not in _HOP_HEADERS
            }
            if request.path == "/v1/event/stream":
                return Reply(response.status, self._relay(connection, response), headers)
            with contextlib.closing(connection):
                return Reply(response.status, response.read(), headers)
        except (OSError, http.client.HTTPException):
            connection.close()
            return None

    def _relay(
        self, connection: http.client.HTTPConnection, response: http.client.HTTPResponse
    ) -> Iterator[bytes]:
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            while not self.closing.is_set() and (chunk := response.read1()):
                yield chunk


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128
    owner: Server

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that left is no news
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body)
        owner = self.server.owner
        owner.requests.append(request)
        reply = None if owner.closing.is_set() else owner.answer(request)
        if reply is None:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if isinstance(reply.body, bytes):
            self.send_header("Content-Length", str(len(reply.body)))
        else:
            self.send_header("Connection", "close")
        self.end_headers()
        for chunk in [reply.body] if isinstance(reply.body, bytes) else reply.body:
            self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def log_message(self, format: str, *args: Any) -> None:
        """Quiet."""
