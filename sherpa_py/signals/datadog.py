"""Datadog's time series queries, `GET /api/v1/query`."""

import math
import re
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.model.readings import Answer
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.query_cache import Terms
from sherpa_py.signals.remote import Request, TimeSeriesService, located, reading
from sherpa_py.support import values
from sherpa_py.support.endpoint import Endpoint, Setting, SettingError, client_tls, secret, variable

KEYS = ("dd_api_key", "dd_app_key", "site", "dd_api_rate_per_sec", "address")
NEWEST_WITHIN = 120  # Datadog has no instant queries, and its points arrive up to a minute late


class _DatadogSeries(Struct):
    pointlist: list[tuple[float | None, float | None]] | None = None


class _DatadogReply(Struct):
    status: str = ""
    error: str = ""
    errors: list[str] = []
    series: list[_DatadogSeries] | None = None


class Datadog(TimeSeriesService):
    any_query = "avg:datadog.agent.running{*}"
    advice = "Make it return one series, and allow for Datadog's delay with a longer window or an offset."

    def request(self, signal: Signal, end: float) -> Request:
        start = int(end) - math.ceil(signal.window or NEWEST_WITHIN)
        return Request("/api/v1/query", {"query": signal.query, "from": str(start), "to": str(int(end))})

    def answer(self, signal: Signal, status: int, body: bytes) -> Answer:
        reply = msgspec.json.decode(body, type=_DatadogReply)
        if status != 200 or reply.status != "ok":
            return self.refusal(status, reply.error or "; ".join(reply.errors) or body.decode())
        series = [_points(one) for one in reply.series or ()]
        return reading(signal, series, "by leaving out `by {…}`")


def _points(series: _DatadogSeries) -> list[float]:
    return [value for _, value in series.pointlist or () if value is not None]


def from_block(block: Plugin, name: str, environ: Mapping[str, str]) -> Datadog:
    """Makes the source that an `apm` block describes. Raises SettingError."""
    site = block.setting("site")
    address = block.setting("address")
    rate = block.setting("dd_api_rate_per_sec")
    if site.value and not re.fullmatch(r"(?!api\.|app\.)[a-z0-9.-]+", site.value):
        raise SettingError(f"{site.name} must be a site alone, such as datadoghq.eu or us3.datadoghq.com")
    if not address.value:
        address = Setting(site.name, f"https://api.{site.value or 'datadoghq.com'}")
    url, headers, parameters = located(address)
    for header, key in (("DD-API-KEY", "dd_api_key"), ("DD-APPLICATION-KEY", "dd_app_key")):
        given = secret(block.setting(key)) or secret(variable(environ, key.upper()))
        if not given:
            raise SettingError(f"{block.place}: {key} is missing; add it to config, or set {key.upper()}")
        headers[header] = given
    with values.faults_at(rate.name, SettingError):
        per_second = values.number(rate.value or 0)
    terms = Terms(name, per_second=per_second if per_second > 0 else math.inf)
    return Datadog(terms, Endpoint(url, headers, client_tls(url, Setting(""))), parameters)


SERVICE = Datadog
