"""What Nomad shows a stranger: a caller with no token, password or client certificate."""

import ssl
from dataclasses import replace

import msgspec
from msgspec import Struct

from sherpa_py.nomad.client import AsyncClient
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.rights import CONNECTIONS, TIMEOUT, NomadRights, Right
from sherpa_py.nomad.settings import NomadSettings


class _Acl(Struct):
    Enabled: bool


class _Tls(Struct):
    EnableHTTP: bool
    VerifyHTTPSClient: bool


class _Config(Struct):
    ACL: _Acl
    TLSConfig: _Tls


class _Agent(Struct):
    config: _Config


class AskedAsStranger:
    """Tries each right with none of Sherpa's credentials, so ACLs, mutual TLS and a proxy all have a say."""

    def __init__(self, settings: NomadSettings, tls: ssl.SSLContext | None) -> None:
        """`tls` holds no client certificate."""
        bare = replace(settings.endpoint, headers={}, tls=tls)
        self._nomad = NomadRights(replace(settings, endpoint=bare))

    async def close(self) -> None:
        await self._nomad.close()

    async def allows(self, right: Right) -> bool:
        """Raises NomadError."""
        return await self._nomad.allows("", right)


class ReadFromConfig:
    """For the Task API's socket, which refuses every stranger, however open the agent's own port is.

    That port is open if the agent has neither ACLs nor mutual TLS. An anonymous policy can't be tried here.
    """

    def __init__(self, settings: NomadSettings) -> None:
        self._client = AsyncClient(replace(settings, region=None), CONNECTIONS)  # it is about this very agent

    async def close(self) -> None:
        await self._client.close()

    async def allows(self, right: Right) -> bool:
        """Raises NomadError."""
        reply = await self._client.call("GET", "agent/self", TIMEOUT, {})
        if reply.status in (401, 403):
            return False
        try:
            config = msgspec.json.decode(reply.body, type=_Agent).config
        except msgspec.DecodeError:
            raise NomadError(f"it answered {reply.status}, and not with its configuration") from None
        mutual_tls = config.TLSConfig.EnableHTTP and config.TLSConfig.VerifyHTTPSClient
        return not (config.ACL.Enabled or mutual_tls)


StrangersRights = AskedAsStranger | ReadFromConfig


def strangers_rights(settings: NomadSettings, tls: ssl.SSLContext | None) -> StrangersRights:
    if settings.endpoint.socket:
        return ReadFromConfig(settings)
    return AskedAsStranger(settings, tls)
