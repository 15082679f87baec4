"""One connection to NATS that all of a source's requests share.

nats-py would reconnect by itself, and then also to any server that a cluster announces, with our
credentials. So that is switched off: each client is given one of the operator's addresses, and a client that
has lost its connection is replaced at the next request.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Mapping
from math import inf
from typing import Any

from nats import errors
from nats.aio.client import Client, RawCredentials

from sherpa_py.model.readings import Unknown
from sherpa_py.signals.nats_access import NatsAccess
from sherpa_py.signals.query_cache import Terms
from sherpa_py.support.tasks import monotonic

CONNECT_TIMEOUT = 3  # for each address
CLOSE_TIMEOUT = 1
PING_INTERVAL = 3  # After two without an answer the client closes, and another server can be tried.
RETRY_AFTER = 0.5  # so that a fleet's queries don't each try a wrong password


class NatsConnection:
    def __init__(self, access: NatsAccess, terms: Terms, inbox_prefix: str) -> None:
        self._access = access
        self._terms = terms
        self._inbox_prefix = inbox_prefix
        self._urls = deque(access.urls)
        self._client: Client | None = None
        self._connecting: asyncio.Task[Client | Unknown] | None = None
        self._retry_at = -inf
        self._last_error: Exception | None = None
        self._interruptions: dict[asyncio.Future[Unknown], str] = {}  # of requests under way, with subjects
        self._inbox_is_denied = False

    @property
    def greeting(self) -> Mapping[str, Any]:
        """What the server has said of itself. It is empty while there is no connection."""
        return self._client._server_info if self._client else {}

    async def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
            await asyncio.wait([self._connecting])
        await self._drop_client()

    async def request(self, subject: str) -> bytes | Unknown:
        """Sends an empty request to JetStream, and returns the reply."""
        client = await self.connected()
        if isinstance(client, Unknown):
            return client
        interruption: asyncio.Future[Unknown] = asyncio.get_running_loop().create_future()
        self._interruptions[interruption] = subject
        reply = asyncio.create_task(self._reply(client, subject))
        either: list[asyncio.Future[Any]] = [reply, interruption]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return interruption.result() if interruption.done() else reply.result()
        finally:
            reply.cancel()
            del self._interruptions[interruption]

    async def _reply(self, client: Client, subject: str) -> bytes | Unknown:
        name = self._terms.name
        try:
            message = await client.request(subject, timeout=self._terms.timeout)
        except errors.NoRespondersError:
            return Unknown(f"{name} has no JetStream for this account and domain")
        except TimeoutError:
            return self._terms.too_slow
        except (errors.Error, OSError) as error:
            return Unknown(f"{name}: {self._cause_of(error)}")
        return message.data

    async def connected(self) -> Client | Unknown:
        """All who ask meanwhile share one attempt to connect, which goes on if they are cancelled."""
        if self._connecting is None or self._is_time_to_connect(self._connecting):
            self._connecting = asyncio.create_task(self._connect(), name="connect to NATS")
        return await asyncio.shield(self._connecting)

    def _is_time_to_connect(self, last_attempt: asyncio.Task[Any]) -> bool:
        if not last_attempt.done():
            return False
        if self._client is None:
            return monotonic() >= self._retry_at
        return self._inbox_is_denied or not self._client.is_connected

    async def _connect(self) -> Client | Unknown:
        causes = []
        for _ in range(len(self._urls)):
            await self._drop_client()
            url = self._urls[0]
            self._urls.rotate(-1)  # so that the next attempt begins with another
            try:
                return await self._connect_to(url)
            except errors.NoServersError as error:
                causes.append(f"{url}: {self._cause_of(self._last_error or error)}")
            except Exception as error:  # Those of nats-py, of nkeys and of a foreign reply share no base.
                causes.append(f"{url}: {self._cause_of(error)}")
        await self._drop_client()
        self._retry_at = monotonic() + RETRY_AFTER
        return Unknown(f"{self._terms.name}: can't connect to {'; '.join(sorted(causes))}")

    async def _connect_to(self, url: str) -> Client:
        client = Client()
        self._client = client
        self._inbox_is_denied = False

        async def on_close() -> None:
            if client is self._client:
                self._interrupt(Unknown(f"{self._terms.name}: the connection to {url} was lost"))

        async with asyncio.timeout(CONNECT_TIMEOUT):
            await client.connect(
                url,
                name="sherpa",
                allow_reconnect=False,
                max_reconnect_attempts=1,  # It applies to the first connection too, and 0 means no limit.
                reconnect_time_wait=0,
                connect_timeout=CONNECT_TIMEOUT,
                ping_interval=PING_INTERVAL,
                inbox_prefix=self._inbox_prefix,
                error_cb=self._on_error,
                closed_cb=on_close,
                tls=self._access.tls,
                tls_handshake_first=self._access.tls_first,
                **_credentials(self._access),
            )
        return client

    async def _drop_client(self) -> None:
        client = self._client
        self._client = None
        if client:
            with contextlib.suppress(errors.Error, OSError):
                async with asyncio.timeout(CLOSE_TIMEOUT):
                    await client.close()

    async def _on_error(self, error: Exception) -> None:
        """NATS answers a request that it forbids only with an error on the side, in lower case here."""
        self._last_error = error
        name = self._terms.name
        text = str(error).lower()
        if "permissions violation for subscription" in text:
            self._inbox_is_denied = True  # Only a new client subscribes again.
            self._interrupt(Unknown(f"{name} does not let Sherpa subscribe to {self._inbox_prefix}.>"))
        for interruption, subject in self._interruptions.items():
            is_forbidden = f'permissions violation for publish to "{subject.lower()}"' in text
            if is_forbidden and not interruption.done():
                interruption.set_result(Unknown(f"{name} does not let Sherpa publish to {subject}"))

    def _interrupt(self, cause: Unknown) -> None:
        for interruption in self._interruptions:
            if not interruption.done():
                interruption.set_result(cause)

    def _cause_of(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"it gave no answer within {CONNECT_TIMEOUT} s"
        text = self._access.scrub(str(error).removeprefix("nats: ").strip("'")) or type(error).__name__
        if "authorization violation" in text.lower():
            return "it refused the credentials (authorization violation)"
        return text


def _credentials(access: NatsAccess) -> dict[str, Any]:
    """The options of `connect` that log in, with each secret's value of the moment."""
    if access.password:
        return {"user": access.user, "password": access.password.value}
    if access.token:
        return {"token": access.token.value}
    if not access.seed:
        return {}
    seed = access.seed.value
    if not access.jwt:
        return {"nkeys_seed_str": seed}
    creds = f"-----BEGIN NATS USER JWT-----\n{access.jwt.value}\n-----BEGIN USER NKEY SEED-----\n{seed}\n"
    return {"user_credentials": RawCredentials(creds)}
