"""Prometheus, or anything with its query API: an instant query, or a range for a signal with a window.

A backend that can't reach all its data either refuses, which is unknown, or answers with what it has and
marks that as partial, which is a lower bound. Which it does is its operator's choice, so we ask for neither.
A target that it fails to scrape gets no such mark, so a careful reading looks for those.
"""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.model.readings import Answer, AtLeast, Qualified, Series, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.settings.model import PrometheusOptions
from sherpa_py.signals.http_access import add_header
from sherpa_py.signals.query_cache import Reply, Terms
from sherpa_py.signals.remote import Exchange, Request, TimeSeriesService, located, reading
from sherpa_py.signals.scrapes import QueryError, ScrapeTarget, find_outage
from sherpa_py.support.endpoint import (
    Endpoint,
    Headers,
    basic_auth,
    client_tls,
    flag,
    secret,
)

QUERY_TIMEOUT = 5
MOST_POINTS = 10_800  # three hours of seconds; Prometheus refuses a range of over 11,000
LONGEST_IN_A_URL = 1500  # characters of a query
KEYS = ("address", "basic_auth_user", "basic_auth_password", "ca_cert", "skip_verify", "header_*")

_AGGREGATE = "for instance with sum()"


class _QueryData(Struct):
    resultType: str
    result: list[Any] | None = None
    warnings: list[Any] | None = None  # where early versions of Thanos put them


class _Point(Struct):
    value: tuple[Any, str | float]
    metric: dict[str, str] = {}


class _QueryReply(Struct):
    status: str
    data: _QueryData | None = None
    error: str = ""
    warnings: list[str] | None = None
    isPartial: bool = False  # VictoriaMetrics


class Prometheus(TimeSeriesService):
    any_query = "vector(1)"
    advice = "Make it return one number; `or vector(0)` stands in for series that are rightly absent."
    scrapes = True

    def request(self, signal: Signal, end: float) -> Request:
        asked = {"query": signal.query, "timeout": f"{self.terms.timeout:g}"}
        if not signal.window:
            # With no time named, the server's own clock counts, and ours may be wrong.
            if signal.offset:
                asked["time"] = f"{end:.3f}"
            return Request("/api/v1/query", asked)
        step = math.ceil(signal.window / MOST_POINTS)
        start = end - signal.window // step * step  # so that the last point is at the end
        span = {"start": f"{start:.3f}", "end": f"{end:.3f}", "step": str(step)}
        return Request("/api/v1/query_range", asked | span, as_form=True)

    def answer(self, signal: Signal, status: int, body: bytes) -> Answer:
        reply = msgspec.json.decode(body, type=_QueryReply)
        if not _has_succeeded(status, reply) or not reply.data:
            return self.refusal(status, reply.error or body.decode())
        value = _value(signal, reply.data.resultType, reply.data.result or [])
        partial = self._partial(status, reply, reply.data)
        if not partial:
            return value
        if isinstance(value, Unknown):
            return Unknown(f"{value.cause}; {partial}")
        return AtLeast(value, partial)

    def _partial(self, status: int, reply: _QueryReply, data: _QueryData) -> str:
        """Returns what the backend says of an answer that it has marked as partial, or else nothing."""
        # Before Prometheus had `infos`, hints came as warnings.
        warnings = map(str, (reply.warnings or []) + (data.warnings or []))
        marks = [warning for warning in warnings if "PromQL info:" not in warning]
        if reply.isPartial:
            marks.append("isPartial")
        if status == 206:
            marks.append("status 206")
        if not marks:
            return ""
        return f'{self.terms.name} gave a partial answer: "{self.endpoint.scrub("; ".join(marks))}"'

    async def checked(self, signal: Signal, value: float | Series, exchange: Exchange) -> Reply:
        async def ask(query: str) -> dict[ScrapeTarget, float]:
            asked = {"query": query, "timeout": f"{self.terms.timeout:g}"}
            # A proxy that lets the group's own query through may allow only GET.
            request = Request("/api/v1/query", asked, as_form=len(query) > LONGEST_IN_A_URL)
            found = await exchange(request, self._by_target)
            if isinstance(found, Unknown):
                raise QueryError(found.cause)
            return found

        # The value was read a moment ago, and a target may have come back since.
        span = signal.window + signal.offset + self.terms.timeout
        try:
            outage = await find_outage(ask, signal.query, span)
        except QueryError as error:
            return AtLeast(value, f"whether its targets are up is not known: {error}")
        if outage.missing:
            return AtLeast(value, outage.missing)
        return Qualified(value, left_out=outage.left_out)

    def _by_target(self, status: int, body: bytes) -> dict[ScrapeTarget, float] | Unknown:
        """Reads the reply to a query whose series are labelled by `job` and `instance`."""
        reply = msgspec.json.decode(body, type=_QueryReply)
        if not _has_succeeded(status, reply) or not reply.data:
            return self.refusal(status, reply.error or body.decode())
        partial = self._partial(status, reply, reply.data)
        if partial:
            return Unknown(partial)
        found = {}
        for point in msgspec.convert(reply.data.result or [], list[_Point]):
            target = ScrapeTarget(point.metric.get("job", ""), point.metric.get("instance", ""))
            _, number = point.value
            found[target] = float(number)
        return found


def _has_succeeded(status: int, reply: _QueryReply) -> bool:
    return status in (200, 206) and reply.status == "success"


def _is_histogram(series: Any) -> bool:
    return "histogram" in series or "histograms" in series


def _value(signal: Signal, kind: str, result: list[Any]) -> float | Series | Unknown:
    expected_kind = "matrix" if signal.window else "vector"
    if kind == "scalar":
        series = [[result]] if result else []
    elif kind != expected_kind:
        return Unknown("the query's result is not a scalar or an instant vector")
    elif len(result) == 1 and _is_histogram(result[0]):
        return Unknown("the query's result is a histogram; take a number from it, as with histogram_count()")
    else:
        series = [one["values"] if signal.window else [one["value"]] for one in result]
    timed = msgspec.convert(series, list[list[tuple[Any, str | float]]])
    return reading(signal, [[float(number) for _, number in points] for points in timed], _AGGREGATE)


def from_options(options: PrometheusOptions) -> Prometheus | None:
    """The Prometheus that the flags set up, if they give an address."""
    if not options.address.value:
        return None
    url, headers, parameters = located(options.address)
    token = secret(options.token, options.token_file, "Bearer ")
    if token:
        headers = {"Authorization": token}
    for line in filter(str.strip, options.headers):
        name, _, value = line.partition(":")
        add_header(headers, name.strip(), value.strip(), '--metric-provider-prometheus-header "NAME: VALUE"')
    endpoint = Endpoint(url, headers, client_tls(url, options.ca))
    return Prometheus(Terms("Prometheus", QUERY_TIMEOUT), endpoint, parameters)


def from_block(block: Plugin, name: str, environ: Mapping[str, str]) -> Prometheus:
    """Makes the source that an `apm` block describes. Raises SettingError."""
    url, headers, parameters = located(block.setting("address"))
    user = block.config.get("basic_auth_user", "")
    password = block.config.get("basic_auth_password", "")
    named: Headers = {}
    for key, value in block.config.items():
        if key.startswith("header_") and value.strip():
            add_header(named, key.removeprefix("header_"), value.strip(), f"{block.place}: header_NAME")
    if "authorization" not in map(str.lower, named):
        named |= basic_auth(f"{user}:{password}") if user or password else headers
    tls = client_tls(url, block.setting("ca_cert"), verify=not flag(block.setting("skip_verify"), False))
    return Prometheus(Terms(name), Endpoint(url, named, tls), parameters)


SERVICE = Prometheus
