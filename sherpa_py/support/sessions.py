"""HTTP sessions of both libraries, built from one Endpoint."""

from typing import Any

import aiohttp
import requests
from requests.adapters import HTTPAdapter

from sherpa_py.support.endpoint import Endpoint


class _Adapter(HTTPAdapter):
    """Makes requests use our TLS context as it is, without adding its own CA bundle."""

    def __init__(self, endpoint: Endpoint, connections: int) -> None:
        self._endpoint = endpoint
        super().__init__(pool_connections=1, pool_maxsize=connections, pool_block=True)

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
    session.headers.update(endpoint.headers)
    session.mount(f"{endpoint.url.partition(':')[0]}://", _Adapter(endpoint, connections))
    return session


def async_session(endpoint: Endpoint | None, connections: int) -> aiohttp.ClientSession:
    """Callers set the time limits. Compression is off, since it costs Nomad more than it saves."""
    tls = endpoint.tls if endpoint else None
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=connections, ssl=tls or True, keepalive_timeout=90),
        headers={**(endpoint.headers if endpoint else {}), "Accept-Encoding": "identity"},
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes | None:
    """The body, or None if it is larger."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)
