"""The only code that talks to Nomad.

There are three ways to reach it, since no one library suits every call. All take a path below `/v1/`, add the
region, give a `Reply`, and raise NomadError with no status if none comes. Each object has connections of its
own, so that calls of one kind never wait behind another's.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
import requests
from nomad.api.base import Requester
from nomad.api.exceptions import BaseNomadException
from yarl import URL

from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.support.connections import KeptConnections
from sherpa_py.support.faults import MOST_FAULTS
from sherpa_py.support.sessions import async_session, blocking_session
from sherpa_py.support.tasks import CALL_TIMEOUT, in_thread

T = TypeVar("T")
Query = Mapping[str, Any]

_NO_HEADERS: Mapping[str, str] = {}


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str] = _NO_HEADERS

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @property
    def next_page(self) -> str:
        """The token of a list's next page, or nothing after the last."""
        return self.headers.get("X-Nomad-NextToken", "")

    @property
    def state_index(self) -> int:
        """The index of the state that the reply shows, or 0 if it doesn't say."""
        index = self.headers.get("X-Nomad-Index", "")
        return int(index) if index.isdecimal() else 0


class _Client:
    def __init__(self, settings: NomadSettings, advice: str | None = None) -> None:
        """`advice` is for a token that is refused. By default it names what scaling needs."""
        self._endpoint = settings.endpoint
        self._region = {"region": settings.region} if settings.region else {}
        rights = 'policy = "scale"' if settings.by_policies else "list-jobs, read-job and scale-job"
        self._advice = advice or f"NOMAD_TOKEN needs {rights}"

    def read(self, reply: Reply, shape: type[T]) -> T:
        """The body of a reply with the status 200. Raises NomadError for any other, or another shape."""
        if reply.status != 200:
            raise self.refusal(reply)
        return self.decoded(reply.body, shape)

    def decoded(self, body: bytes, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=shape)
        except (ValueError, RecursionError) as error:
            raise NomadError(f"the reply from {self._endpoint.shown} is not Nomad's: {error}") from None

    def refusal(self, reply: Reply) -> NomadError:
        advice = f"; {self._advice}" if reply.status == 403 else ""
        text = self._endpoint.scrub(reply.text)
        lines = [self._endpoint.scrub(line) for line in reply.text.splitlines()[:MOST_FAULTS] if line.strip()]
        return NomadError(f"Nomad answered {reply.status}: {text}{advice}", reply.status, lines=lines)

    def no_answer(self, error: BaseException) -> NomadError:
        return NomadError(self._endpoint.unreachable(error))


class ThreadedClient(_Client):
    """python-nomad, in worker threads: for lists, which take long to decode, and for the scale call."""

    def __init__(self, settings: NomadSettings, connections: int) -> None:
        super().__init__(settings)
        self._session = blocking_session(settings.endpoint, connections)

    def close(self) -> None:
        self._session.close()

    async def call(
        self, path: str, shape: type[T], query: Query | None, body: object, guard: Callable[[], None]
    ) -> tuple[T, Reply]:
        """A GET, or with a body a POST. `guard` runs in the thread, last thing before the call."""

        def call_and_decode() -> tuple[T, Reply]:
            guard()
            reply = self._send(path, query, body)
            return self.decoded(reply.body, shape), reply

        return await in_thread(call_and_decode)

    def _send(self, path: str, query: Query | None, body: object) -> Reply:
        # Not through `nomad.Nomad`, which would read the environment behind our back.
        region = self._region.get("region")
        route = Requester(self._endpoint.url, region=region, verify=True, session=self._session)
        route.ENDPOINT = path
        method = "get" if body is None else "post"
        try:
            response = route.request(method=method, params=query, json=body, timeout=CALL_TIMEOUT)
        except BaseNomadException as error:
            answer = error.nomad_resp
            if isinstance(answer, requests.Response):
                raise self.refusal(Reply(answer.status_code, answer.content)) from None
            raise NomadError(f"Nomad: {self.no_answer(answer)}") from None
        return Reply(response.status_code, response.content, response.headers)


class FastClient(_Client):
    """For small reads that are made so often that aiohttp's client costs too much CPU."""

    def __init__(self, settings: NomadSettings, advice: str | None = None) -> None:
        super().__init__(settings, advice)
        self._connections = KeptConnections(settings.endpoint)
        self._prefix = URL(settings.endpoint.url).raw_path.rstrip("/")
        self._plain_query = f"?{urlencode(self._region)}" if self._region else ""

    def close(self) -> None:
        self._connections.close()

    async def get(self, path: str, query: Query | None = None) -> Reply:
        """The path is already quoted. The caller limits the time, and the calls at once."""
        encoded = f"?{urlencode({**self._region, **query})}" if query else self._plain_query
        try:
            return Reply(*await self._connections.get(f"{self._prefix}/v1/{path}{encoded}"))
        except OSError as error:
            raise self.no_answer(error) from None

    async def get_in_time(self, path: str, query: Query) -> Reply:
        try:
            async with asyncio.timeout(CALL_TIMEOUT):
                return await self.get(path, query)
        except TimeoutError:
            raise NomadError("no answer in time") from None  # it may be a region behind ours that hangs


class AsyncClient(_Client):
    """aiohttp: for streams, blocking queries, and calls that must be given up at once when time is short."""

    def __init__(self, settings: NomadSettings, connections: int, advice: str | None = None) -> None:
        super().__init__(settings, advice)
        self._session = async_session(settings.endpoint, connections)

    async def close(self) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, timeout: float, query: Query, **options: Any) -> Reply:
        """Whatever the status. `options` are aiohttp's."""
        url = f"{self._endpoint.url}/v1/{path}"
        params = {**self._region, **query}
        try:
            async with (
                asyncio.timeout(timeout),
                self._session.request(method, url, params=params, allow_redirects=False, **options) as answer,
            ):
                return Reply(answer.status, await answer.read(), answer.headers)
        except (aiohttp.ClientError, OSError) as error:
            raise self.no_answer(error) from None

    async def lines(
        self, path: str, query: list[tuple[str, str]], longest_silence: float
    ) -> AsyncGenerator[bytearray, None]:
        """The lines of a reply that has no end. It only ever ends by raising NomadError."""
        url = f"{self._endpoint.url}/v1/{path}"
        params = [*self._region.items(), *query]
        try:
            async with asyncio.timeout(longest_silence):
                answer = await self._session.get(url, params=params, allow_redirects=False)
            async with answer:
                unfinished = bytearray()
                while True:
                    async with asyncio.timeout(longest_silence):
                        chunk = await answer.content.readany()
                    if answer.status != 200:
                        raise self.refusal(Reply(answer.status, chunk))
                    if not chunk:
                        raise NomadError("Nomad closed the event stream")
                    unfinished += chunk
                    if b"\n" in chunk:
                        *lines, unfinished = unfinished.split(b"\n")
                        for line in filter(None, lines):
                            yield line
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self.no_answer(error) from None
