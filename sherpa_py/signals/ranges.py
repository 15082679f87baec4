"""Past values from Prometheus's range queries. A fault is a ValueError."""

import asyncio
from math import isfinite

import aiohttp
import msgspec
from msgspec import Struct

from sherpa_py.signals.remote import HttpService
from sherpa_py.support.sessions import async_session, read_at_most
from sherpa_py.support.text import quoted

POINTS_A_CALL = 10_000  # Prometheus refuses over 11,000
CALL_TIMEOUT = 60
LARGEST_REPLY = 32 * 2**20

Recorded = dict[str, list[tuple[float, float]]]  # by a series' labels, its times and values


class _RangeSeries(Struct):
    values: list[tuple[float, str | float]]
    metric: dict[str, str] = {}


class _RangeData(Struct):
    resultType: str
    result: msgspec.Raw = msgspec.Raw(b"null")


class _RangeReply(Struct):
    status: str = "success"
    data: _RangeData | None = None
    error: str = ""
    warnings: list[str] | None = None
    isPartial: bool = False  # VictoriaMetrics

    @property
    def is_partial(self) -> bool:
        # Before Prometheus had `infos`, hints came as warnings.
        return self.isPartial or any("PromQL info:" not in warning for warning in self.warnings or ())


def read_reply(text: bytes | str, whole: bool = False) -> Recorded:
    """Reads the reply to a range query. A value that is not a number is left out, as a gap."""
    try:
        reply = msgspec.json.decode(text, type=_RangeReply)
        if reply.status != "success":
            raise ValueError(f"the query failed: {quoted(reply.error, 300)}")
        if whole and reply.is_partial:
            raise ValueError("Prometheus gave a partial answer")
        if not reply.data or reply.data.resultType != "matrix":
            raise ValueError("it holds no range of values; save a reply of /api/v1/query_range")
        found = msgspec.json.decode(reply.data.result, type=list[_RangeSeries] | None) or []
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is not a reply of Prometheus's /api/v1/query_range: {error}") from None
    recorded: Recorded = {}
    for series in found:
        labels = ",".join(f"{name}={value}" for name, value in sorted(series.metric.items()))
        points = ((time, float(value)) for time, value in series.values)
        recorded.setdefault(labels, []).extend((time, value) for time, value in points if isfinite(value))
    return recorded


async def read_range(
    service: HttpService, query: str, start: float, end: float, step: float, whole: bool = False
) -> Recorded:
    """Reads a query's values from `start` to `end`, in as many calls as Prometheus's limit requires.

    With `whole`, an answer that is marked as partial is a fault.
    """
    recorded: Recorded = {}
    async with async_session(service.endpoint, 1) as session:
        while start <= end:
            until = min(start + (POINTS_A_CALL - 1) * step, end)
            asked = {"query": query, "start": f"{start:.3f}", "end": f"{until:.3f}", "step": f"{step:.3f}"}
            part = await _ask(session, service, asked, whole)
            for labels, points in part.items():
                recorded.setdefault(labels, []).extend(points)
            start = until + step
    return recorded


async def _ask(
    session: aiohttp.ClientSession, service: HttpService, asked: dict[str, str], whole: bool
) -> Recorded:
    endpoint = service.endpoint
    url = f"{endpoint.url}/api/v1/query_range"
    parameters = list(service.parameters)
    try:
        async with (
            asyncio.timeout(CALL_TIMEOUT),
            session.post(url, params=parameters, data=asked, allow_redirects=False) as response,
        ):
            body = await read_at_most(response, LARGEST_REPLY)
    except TimeoutError:
        raise ValueError(f"Prometheus gave no answer within {CALL_TIMEOUT} s") from None
    except (aiohttp.ClientError, OSError) as error:
        raise ValueError(f"Prometheus: {endpoint.unreachable(error)}") from None
    if body is None:
        raise ValueError("the query's result is over 32 MiB; aggregate it, for instance with sum()")
    if response.status != 200:
        raise ValueError(service.refusal(response.status, body.decode(errors="replace")).cause)
    try:
        return read_reply(body, whole)
    except ValueError as error:
        raise ValueError(endpoint.scrub(str(error))) from None
