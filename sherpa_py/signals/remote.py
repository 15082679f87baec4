"""A metric source behind HTTP. Each kind says only how to ask and how to read the reply."""

import asyncio
import math
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple, Protocol, TypeVar
from urllib.parse import parse_qsl

import aiohttp

from sherpa_py.model.readings import Answer, Series, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.query_cache import CONNECTIONS, Reply
from sherpa_py.signals.service import Count, NoHostError, Service, Source
from sherpa_py.support.endpoint import Endpoint, Headers, Setting, address
from sherpa_py.support.sessions import async_session, read_at_most
from sherpa_py.support.tasks import monotonic
from sherpa_py.support.text import duration

T = TypeVar("T")

LARGEST_REPLY = 2**20
LONGEST_REST = 3600
EMPTY = Unknown("the query's result is empty", empty=True)

Parameters = Sequence[tuple[str, str]]


class Request(NamedTuple):
    path: str
    parameters: Mapping[str, str]
    as_form: bool = False
    headers: Mapping[str, str] | None = None


class Exchange(Protocol):
    """Sends a request, and has `read` make something of the reply's status and body."""

    async def __call__(self, request: Request, read: Callable[[int, bytes], T]) -> T | Unknown: ...


@dataclass(frozen=True)
class HttpService(Service):
    """One kind of server that answers over HTTP: where it is, how to ask it, and how to read its replies."""

    endpoint: Endpoint
    parameters: Parameters = field(default=(), repr=False)  # from its address, for every call

    if_too_large: ClassVar[str] = "ask for less"

    @property
    def shown(self) -> str:
        return self.endpoint.shown

    def open(self, interval: float, count: Count) -> "Remote":
        return Remote(self, interval, count)

    @abstractmethod
    async def ask(self, signal: Signal, exchange: Exchange) -> Reply:
        """Answers a query with as many requests as that takes."""

    @abstractmethod
    async def probe(self, exchange: Exchange) -> Unknown | None:
        """Says why the service can't be used, whatever data it holds."""

    def refusal(self, status: int, text: str) -> Unknown:
        return Unknown(f"{self.terms.name} answered {status}: {self.endpoint.scrub(text)}")


class TimeSeriesService(HttpService):
    """A database of time series, which answers a query in one request, for any moment or window."""

    any_query: ClassVar[str]  # one that any such service answers, if only with nothing
    if_too_large = "aggregate it to one series"

    @abstractmethod
    def request(self, signal: Signal, end: float) -> Request: ...

    @abstractmethod
    def answer(self, signal: Signal, status: int, body: bytes) -> Answer:
        """Reads a reply. Raises ValueError, LookupError, TypeError or RecursionError for a foreign one."""

    async def checked(self, signal: Signal, value: float | Series, exchange: Exchange) -> Reply:
        """The value of a careful reading, or a lower bound if it turns out to lack something."""
        return value

    async def ask(self, signal: Signal, exchange: Exchange) -> Reply:
        request = self.request(signal, time.time() - signal.offset)
        answer = await exchange(request, partial(self.answer, signal))
        if signal.careful and isinstance(answer, float | Series):
            return await self.checked(signal, answer, exchange)
        return answer

    async def probe(self, exchange: Exchange) -> Unknown | None:
        answer = await self.ask(Signal("", self.any_query), exchange)
        return answer if isinstance(answer, Unknown) and answer != EMPTY else None


class Remote(Source[HttpService]):
    """The metric source that sends queries to an `HttpService`."""

    def __init__(self, service: HttpService, interval: float, count: Count = lambda worked: None) -> None:
        super().__init__(service, interval, count)
        self.long_calls = asyncio.Lock()  # so that a new fleet asks for its histories one by one
        self._session = async_session(service.endpoint, CONNECTIONS)
        self._rest_until = -math.inf  # when the service's rate limit resets

    async def close(self) -> None:
        await super().close()
        await self._session.close()

    async def probe(self) -> Unknown | None:
        return await self.service.probe(self._exchange)

    async def ask(self, signal: Signal) -> Reply:
        return await self.service.ask(signal, self._exchange)

    async def _exchange(self, request: Request, read: Callable[[int, bytes], T]) -> T | Unknown:
        service = self.service
        name = service.terms.name
        left = self._rest_until - monotonic()
        if left > 0:
            return Unknown(f"{name} answered 429, and its rate limit resets in {duration(left)}")
        try:
            status, body = await self._send(request)
        except (aiohttp.ClientError, OSError) as error:
            return Unknown(f"{name}: {service.endpoint.unreachable(error)}")
        if body is None:
            return Unknown(f"the query's result is over 1 MiB; {service.if_too_large}")
        try:
            return read(status, body)
        except (ValueError, LookupError, TypeError, RecursionError):
            but = ", but not a query's result" if status == 200 else ""
            text = service.endpoint.scrub(body.decode(errors="replace"))
            return Unknown(f"{name} answered {status}{but}: {text}")

    async def _send(self, request: Request) -> tuple[int, bytes | None]:
        """Returns the reply's status, and its body unless that is too large. It notes a rate limit too."""
        in_url = list(self.service.parameters)
        if not request.as_form:
            in_url += request.parameters.items()
        async with self._session.request(
            "POST" if request.as_form else "GET",
            self.service.endpoint.url + request.path,
            params=in_url,
            data=request.parameters if request.as_form else None,
            headers=request.headers,
            allow_redirects=False,
        ) as response:
            body = await read_at_most(response, LARGEST_REPLY)
        reset = response.headers.get("X-RateLimit-Reset", "")
        if response.status == 429 and re.fullmatch(r"\d{1,9}", reset):
            self._rest_until = monotonic() + min(int(reset), LONGEST_REST)
        return response.status, body


def reading(signal: Signal, series: Sequence[Sequence[float]], aggregate: str) -> float | Series | Unknown:
    """Makes an answer of every series' points, oldest first. `aggregate` says how to make one of several."""
    if len(series) > 1:
        return Unknown(f"the query gave {len(series)} series; aggregate them, {aggregate}")
    points = series[0] if series else ()
    if not points:
        return EMPTY
    if any(map(math.isnan, points)):
        return Unknown("the query's result is NaN", empty=math.isnan(points[-1]))
    if any(map(math.isinf, points)):
        return Unknown("the query's result is infinite")
    return Series(tuple(points)) if signal.window else points[-1]


def located(setting: Setting) -> tuple[str, Headers, Parameters]:
    """Splits an address into its URL, credentials and parameters. No message may show the last two."""
    url, _, query = (setting.value or "").partition("?")
    if re.fullmatch(r"(https?://)?([^/]*@)?(:\d*)?(/.*)?", url, re.IGNORECASE) and not url.startswith("/"):
        raise NoHostError(f"{setting.name} names no host; write one, as in http://127.0.0.1:9090")
    url, credentials = address(Setting(setting.name, url))
    return url, credentials, tuple(parse_qsl(query, keep_blank_values=True))
