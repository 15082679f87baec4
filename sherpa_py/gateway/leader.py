"""Gets one report to whichever server leads."""

import asyncio
from typing import NamedTuple
from urllib.parse import urljoin

import aiohttp
import msgspec

from sherpa_py.gateway.settings import GatewaySettings
from sherpa_py.model.gateways import GatewayReply, GatewayReport
from sherpa_py.support.endpoint import Endpoint
from sherpa_py.support.sessions import async_session

MOST_REDIRECTS = 5
CONNECT_TIMEOUT = 1
NOMAD_TOKEN_HEADER = "X-Nomad-Token"


class NoLeaderError(Exception):
    """The report got no reply. The message says why, and holds no token."""


class _Destination(NamedTuple):
    url: str
    server: Endpoint  # the one of the settings that led there
    left_https: bool = False  # on the way, so no token is sent


class LeaderCalls:
    def __init__(self, settings: GatewaySettings, gateway_id: str) -> None:
        self._settings = settings
        self._path = f"/v1/gateways/{gateway_id}"
        self._session = async_session(None, connections=2)
        self._leader: _Destination | None = None  # the last that replied
        self._failures = 0  # in a row
        self._wanting_nomads_token: set[str] = set()

    @property
    def leader(self) -> str:
        return self._leader.url.removesuffix(self._path) if self._leader else ""

    @property
    def places(self) -> int:
        """How many failures in a row it takes until every known server has been tried."""
        return max(len(self._candidates()), 1)

    async def close(self) -> None:
        await self._session.close()

    async def post(self, report: GatewayReport, timeout: float) -> GatewayReply:
        """Tries one server, and where it redirects. After a NoLeaderError, the next call tries another."""
        candidates = self._candidates()
        if not candidates:
            raise NoLeaderError("--addr-file lists no server yet")
        first = candidates[self._failures % len(candidates)]
        try:
            return await self._follow_redirects(first, msgspec.json.encode(report), timeout)
        except NoLeaderError:
            self._failures += 1
            raise

    def _candidates(self) -> list[_Destination]:
        """The last leader comes first."""
        given = [_Destination(server.url + self._path, server) for server in self._settings.servers.now()]
        if not self._leader:
            return given
        return [self._leader, *(other for other in given if other.url != self._leader.url)]

    async def _follow_redirects(self, to: _Destination, body: bytes, timeout: float) -> GatewayReply:
        for _ in range(MOST_REDIRECTS):
            response, content = await self._send(to, body, timeout)
            challenge = response.headers.get("WWW-Authenticate", "")
            location = response.headers.get("Location")
            if challenge.startswith(NOMAD_TOKEN_HEADER) and to.url not in self._wanting_nomads_token:
                # NOMAD_TOKEN is set for Nomad's sake, so it goes only to a server that has asked for it.
                self._wanting_nomads_token.add(to.url)
            elif location and response.status in (307, 308):
                to = _redirected(to, location)
            else:
                reply = self._read(to, response.status, content)
                self._leader = to
                self._failures = 0
                return reply
        raise NoLeaderError("the servers redirect in a loop; check each one's --cluster-advertise-addr")

    async def _send(
        self, to: _Destination, body: bytes, timeout: float
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        endpoint = self._endpoint(to)
        try:
            async with (
                asyncio.timeout(timeout),
                self._session.post(
                    to.url,
                    data=body,
                    headers={**endpoint.headers_now(), "Content-Type": "application/json"},
                    ssl=self._settings.servers.tls or True,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
                ) as response,
            ):
                return response, await response.read()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise NoLeaderError(endpoint.unreachable(error)) from None

    def _endpoint(self, to: _Destination) -> Endpoint:
        """With the credentials that this destination gets."""
        url = to.url.removesuffix(self._path)
        if to.left_https:
            return Endpoint(url)
        headers = dict(to.server.headers)
        if self._settings.token:
            headers["Authorization"] = f"Bearer {self._settings.token.value}"
        nomads_token = self._settings.nomad.endpoint.headers.get(NOMAD_TOKEN_HEADER)
        if nomads_token and to.url in self._wanting_nomads_token:
            headers[NOMAD_TOKEN_HEADER] = nomads_token
        return Endpoint(url, headers)

    def _read(self, to: _Destination, status: int, content: bytes) -> GatewayReply:
        endpoint = self._endpoint(to)
        if status != 200:
            text = endpoint.scrub(content.decode(errors="replace"))
            if status == 401 and to.left_https:
                text += " (the token was not sent, because the leader's address is not https)"
            raise NoLeaderError(f"{endpoint.url} answered {status}: {text}")
        try:
            return msgspec.json.decode(content, type=GatewayReply)
        except (ValueError, RecursionError):
            raise NoLeaderError(f"the reply from {endpoint.url} is not a Sherpa server's") from None


def _redirected(origin: _Destination, location: str) -> _Destination:
    try:
        url = urljoin(origin.url, location)
    except ValueError:
        raise NoLeaderError(
            "a server redirects to what is no URL; check its --cluster-advertise-addr"
        ) from None
    leaves_https = origin.url.startswith("https") and not url.startswith("https")
    return _Destination(url, origin.server, origin.left_https or leaves_https)
