"""A metric source behind HTTP. Each kind says only how to ask and how to read the reply."""

import asyncio
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple
from urllib.parse import parse_qsl

import aiohttp

from sherpa_py.decide.readings import Answer, Series, Unknown
from sherpa_py.decide.spec import Signal
from sherpa_py.signals.shared import CONNECTIONS, Shared, Terms
from sherpa_py.support.endpoint import Endpoint, Headers, Setting, SettingError, address
from sherpa_py.support.sessions import async_session, read_at_most
from sherpa_py.support.tasks import monotonic
from sherpa_py.support.text import duration

LARGEST_REPLY = 2**20
LONGEST_REST = 3600
EMPTY = Unknown("the query's result is empty", empty=True)

Parameters = Sequence[tuple[str, str]]


class Request(NamedTuple):
    path: str
    parameters: Mapping[str, str]
    as_form: bool = False
    headers: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Service(ABC):
    terms: Terms
    endpoint: Endpoint
    parameters: Parameters = field(default=(), repr=False)  # from its address, for every call

    probe: ClassVar[str]  # a query that any such service answers, if only with nothing
    advice: ClassVar[str]  # for a query that gives no number

    def objection(self, query: str) -> str | None:
        """Why it must not be sent."""
        return None

    @abstractmethod
    def request(self, signal: Signal, end: float) -> Request: ...

    @abstractmethod
    def answer(self, signal: Signal, status: int, body: bytes) -> Answer:
        """Raises ValueError, LookupError, TypeError or RecursionError if the reply is not this service's."""

    def refusal(self, status: int, text: str) -> Unknown:
        return Unknown(f"{self.terms.name} answered {status}: {self.endpoint.scrub(text)}")


class Remote(Shared):
    def __init__(
        self, service: Service, interval: float, count: Callable[[bool], None] = lambda worked: None
    ) -> None:
        super().__init__(self._call, service.terms, interval, count)
        self.service = service
        self.long_calls = asyncio.Lock()  # so that a new fleet asks for its histories one by one
        self._session = async_session(service.endpoint, CONNECTIONS)
        self._rest_until = -math.inf

    async def close(self) -> None:
        await super().close()
        await self._session.close()

    async def _call(self, signal: Signal) -> Answer:
        service, name = self.service, self.service.terms.name
        if objection := service.objection(signal.query):
            return Unknown(objection)
        if (left := self._rest_until - monotonic()) > 0:
            return Unknown(f"{name} answered 429, and its rate limit resets in {duration(left)}")
        request = service.request(signal, time.time() - signal.offset)
        try:
            async with self._session.request(
                "POST" if request.as_form else "GET",
                service.endpoint.url + request.path,
                params=[*service.parameters, *(() if request.as_form else request.parameters.items())],
                data=request.parameters if request.as_form else None,
                headers=request.headers,
                allow_redirects=False,
            ) as response:
                status, body = response.status, await read_at_most(response, LARGEST_REPLY)
        except (aiohttp.ClientError, OSError) as error:
            return Unknown(f"{name}: {service.endpoint.unreachable(error)}")
        if status == 429 and re.fullmatch(r"\d{1,9}", reset := response.headers.get("X-RateLimit-Reset", "")):
            self._rest_until = monotonic() + min(int(reset), LONGEST_REST)
        if body is None:
            return Unknown("the query's result is over 1 MiB; aggregate it to one series")
        try:
            return service.answer(signal, status, body)
        except (ValueError, LookupError, TypeError, RecursionError):
            but = ", but not a query's result" if status == 200 else ""
            text = service.endpoint.scrub(body.decode(errors="replace"))
            return Unknown(f"{name} answered {status}{but}: {text}")


def reading(signal: Signal, series: Sequence[Sequence[float]], aggregate: str) -> float | Series | Unknown:
    """From every series' points, oldest first. `aggregate` says how to make one series of several."""
    if len(series) > 1:
        return Unknown(f"the query gave {len(series)} series; aggregate them, {aggregate}")
    if not series or not (points := series[0]):
        return EMPTY
    if any(map(math.isnan, points)):
        return Unknown("the query's result is NaN", empty=math.isnan(points[-1]))
    if any(map(math.isinf, points)):
        return Unknown("the query's result is infinite")
    return Series(tuple(points)) if signal.window else points[-1]


def located(setting: Setting) -> tuple[str, Headers, Parameters]:
    """An address's URL, credentials and parameters. The last two may be secret, so no message has them."""
    if not setting.value:
        raise SettingError(f"{setting.name} is missing; add it to config")
    url, _, query = setting.value.partition("?")
    return *address(Setting(setting.name, url)), tuple(parse_qsl(query, keep_blank_values=True))
