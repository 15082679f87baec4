"""HTTP sessions of both libraries, built from one Endpoint."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import aiohttp
import requests
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from sherpa_py.support.endpoint import Endpoint


class _SocketConnection(HTTPConnection):
    def __init__(self, *args: Any, path: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._path = path

    def _new_conn(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(self.timeout)
            connection.connect(self._path)
        except OSError:
            connection.close()
            raise
        return connection


class _SocketPool(HTTPConnectionPool):
    ConnectionCls = _SocketConnection


class _Adapter(HTTPAdapter):
    """Makes requests use our TLS context as it is, without adding its own CA bundle."""

    def __init__(self, endpoint: Endpoint, connections: int) -> None:
        self._endpoint = endpoint
        super().__init__(pool_connections=1, pool_maxsize=connections, pool_block=True)
        if endpoint.socket:
            self.poolmanager.pool_classes_by_scheme = {"http": partial(_SocketPool, path=endpoint.socket)}

    def add_headers(self, request: Any, **kwargs: Any) -> None:
        request.headers.update(self._endpoint.headers_now())

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, verify, cert)
        tls = self._endpoint.tls
        if not tls:
            return host, {}
        name = self._endpoint.server_name
        return host, {"ssl_context": tls, "cert_reqs": tls.verify_mode, "server_hostname": name}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The context decides what is trusted."""


def blocking_session(endpoint: Endpoint, connections: int) -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    # A redirect would carry the token to wherever it points.
    session.max_redirects = 0
    session.mount(f"{endpoint.url.partition(':')[0]}://", _Adapter(endpoint, connections))
    return session


def async_session(endpoint: Endpoint | None, connections: int) -> aiohttp.ClientSession:
    """Makes a session whose callers set the time limits.

    Compression is off, since it costs Nomad more than it saves.
    """

    async def with_credentials(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        assert endpoint
        request.headers.update(endpoint.headers_now())
        request.server_hostname = endpoint.server_name
        return await send(request)

    return aiohttp.ClientSession(
        connector=_connector(endpoint, connections),
        headers={"Accept-Encoding": "identity"},
        middlewares=[with_credentials] if endpoint else [],
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _connector(endpoint: Endpoint | None, connections: int) -> aiohttp.BaseConnector:
    limits: dict[str, Any] = {"limit": connections, "keepalive_timeout": 90}
    if endpoint and endpoint.socket:
        return aiohttp.UnixConnector(endpoint.socket, **limits)
    tls = endpoint.tls if endpoint else None
    return aiohttp.TCPConnector(ssl=tls or True, **limits)


class Client:
    """For replies that are read whole. When none comes, it raises what `failure` makes of the cause."""

    def __init__(self, endpoint: Endpoint, connections: int, failure: Callable[[str], Exception]) -> None:
        self._endpoint = endpoint
        self._failure = failure
        self._session = async_session(endpoint, connections)

    async def close(self) -> None:
        await self._session.close()

    async def call(
        self, method: str, path: str, timeout: float, **options: Any
    ) -> tuple[int, Mapping[str, str], bytes]:
        url = self._endpoint.url + path
        try:
            async with (
                asyncio.timeout(timeout),
                self._session.request(method, url, allow_redirects=False, **options) as response,
            ):
                return response.status, response.headers, await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise self._failure(self._endpoint.unreachable(error)) from None


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes | None:
    """Returns a reply's body, or None if it has more bytes than the limit."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)
