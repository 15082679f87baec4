"""Instant queries against Prometheus, or anything with its query API.

A backend that can't reach all its data either refuses, which is unknown, or answers with what it has and
marks that as partial, which is a lower bound. Which it does is its operator's choice, so we ask for neither.
"""

import asyncio
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import aiohttp
import msgspec
from msgspec import Struct

from sherpa_py.decide.readings import Answer, AtLeast, Unknown
from sherpa_py.decide.spec import Signal
from sherpa_py.support.endpoint import Endpoint, address, client_tls, flag_setting, secret, variable
from sherpa_py.support.sessions import async_session, read_at_most
from sherpa_py.support.tasks import monotonic

QUERY_TIMEOUT = 5
CONNECTIONS = 32
SLOW_QUERY = 1
SLOW_FOR = 120
SLOW_CONNECTIONS = 8
LARGEST_REPLY = 2**20

NOT_CONFIGURED = Unknown("no Prometheus is configured; set --metric-provider-prometheus-addr")
_CROWDED = Unknown(f"the query took over {SLOW_QUERY} s, and {SLOW_CONNECTIONS} other slow ones were running")


class _Data(Struct):
    resultType: str
    result: list[Any] | None = None
    warnings: list[Any] | None = None  # where early versions of Thanos put them


class _Reply(Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    isPartial: bool = False  # VictoriaMetrics


def prometheus_endpoint(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Endpoint | None:
    addr, token_file, ca = (
        flag_setting(flags, f"metric-provider-prometheus-{name}")
        for name in ("addr", "token-file", "ca-path")
    )
    if not addr.value:
        return None
    url, headers = address(addr)
    if token := secret(variable(environ, "SHERPA_METRIC_PROVIDER_PROMETHEUS_TOKEN"), token_file, "Bearer "):
        headers = {"Authorization": token}
    return Endpoint(url, headers, client_tls(url, ca))


class Prometheus:
    """Groups that share a query share its answer for `fresh_for` seconds."""

    def __init__(self, endpoint: Endpoint, fresh_for: float, observe: Callable[[bool], None]) -> None:
        self._endpoint = endpoint
        self._fresh_for = fresh_for
        self._observe = observe
        self._session = async_session(endpoint, CONNECTIONS)
        self._answers: dict[str, asyncio.Task[Answer]] = {}
        # Queries that were slow last time share a few connections, and leave the rest to the others.
        self._slow: set[str] = set()
        self._lanes = {
            False: asyncio.Semaphore(CONNECTIONS - SLOW_CONNECTIONS),
            True: asyncio.Semaphore(SLOW_CONNECTIONS),
        }

    async def close(self) -> None:
        for answer in self._answers.values():
            answer.cancel()
        await self._session.close()

    async def read(self, signal: Signal) -> Answer:
        if (query := signal.query) not in self._answers:
            self._answers[query] = asyncio.create_task(self._shared(query), name="prometheus query")
        return await asyncio.shield(self._answers[query])

    async def _shared(self, query: str) -> Answer:
        began = monotonic()
        try:
            async with asyncio.timeout(QUERY_TIMEOUT):
                answer = await self._in_its_lane(query)
        except TimeoutError:
            answer = Unknown(f"Prometheus gave no answer within {QUERY_TIMEOUT} s")
        finally:
            asyncio.get_running_loop().call_at(began + self._fresh_for, self._answers.pop, query)
        self._observe(not isinstance(answer, Unknown))
        return answer

    async def _in_its_lane(self, query: str) -> Answer:
        """A query that turns out to be slow moves over to the slow lane, or is dropped if that is full."""
        slow = query in self._slow
        with ExitStack() as at_end:
            async with self._lanes[slow]:
                asking = asyncio.create_task(self._ask(query), name="prometheus call")
                at_end.callback(asking.cancel)
                await asyncio.wait([asking], timeout=SLOW_QUERY)
                if asking.done():
                    self._slow.discard(query)
                if asking.done() or slow:
                    return await asking
            self._slow.add(query)
            # Or one that has become quick could wait behind the slow ones for good.
            asyncio.get_running_loop().call_later(SLOW_FOR, self._slow.discard, query)
            if self._lanes[True].locked():
                return _CROWDED
            async with self._lanes[True]:
                return await asking

    async def _ask(self, query: str) -> Answer:
        url, params = f"{self._endpoint.url}/api/v1/query", {"query": query, "timeout": str(QUERY_TIMEOUT)}
        try:
            async with self._session.get(url, params=params, allow_redirects=False) as response:
                body = await read_at_most(response, LARGEST_REPLY)
        except (aiohttp.ClientError, OSError) as error:
            return Unknown(f"Prometheus: {self._endpoint.unreachable(error)}")
        if body is None:
            return Unknown("the query's result is over 1 MiB; aggregate it to one series")
        return _read(response.status, body, self._endpoint.scrub)


def _read(status: int, body: bytes, scrub: Callable[[str], str]) -> Answer:
    try:
        reply = msgspec.json.decode(body, type=_Reply)
        if status not in (200, 206) or reply.status != "success" or not reply.data:
            return Unknown(f"Prometheus answered {status}: {scrub(reply.error or body.decode())}")
        value = _value(reply.data.resultType, reply.data.result or [])
        # Before Prometheus had `infos`, hints came as warnings.
        warnings = map(str, (reply.warnings or []) + (reply.data.warnings or []))
        marks = [warning for warning in warnings if "PromQL info:" not in warning]
    except (ValueError, LookupError, TypeError, RecursionError):
        but = ", but not a query's result" if status == 200 else ""
        return Unknown(f"Prometheus answered {status}{but}: {scrub(body.decode(errors='replace'))}")
    marks += ["isPartial"] * reply.isPartial + ["status 206"] * (status == 206)
    if not marks:
        return value
    partial = f'Prometheus gave a partial answer: "{scrub("; ".join(marks))}"'
    return Unknown(f"{value.cause}; {partial}") if isinstance(value, Unknown) else AtLeast(value, partial)


def _value(kind: str, result: list[Any]) -> float | Unknown:
    if kind not in ("scalar", "vector"):
        return Unknown("the query's result is not a scalar or an instant vector")
    if not result:
        return Unknown("the query's result is empty", empty=True)
    if kind == "vector" and len(result) > 1:
        return Unknown(f"the query gave {len(result)} series; aggregate them, for instance with sum()")
    if kind == "vector" and "histogram" in result[0]:
        return Unknown("the query's result is a histogram; take a number from it, as with histogram_count()")
    _, number = msgspec.convert(result[0]["value"] if kind == "vector" else result, tuple[Any, str | float])
    value = float(number)
    if math.isnan(value):
        return Unknown("the query's result is NaN", empty=True)
    return Unknown("the query's result is infinite") if math.isinf(value) else value
