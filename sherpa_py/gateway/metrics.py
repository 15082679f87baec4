"""A gateway's metrics, as plain figures that the processes of one gateway can add up."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from sherpa_py.gateway.seats import Seating
from sherpa_py.gateway.site import SiteTotals
from sherpa_py.gateway.sites import Sites

_PREFIX = "sherpa_gateway_"
# Those whose names end in _total are counters.
_MEANINGS = {
    "responses_total": "Responses, by route and status.",
    "not_served_total": "Responses that the gateway made in place of an application, by reason.",
    "retries_total": "Tries at an allocation that got nothing of the request.",
    "holds_total": "Times that a request found no allocation ready.",
    "held_seconds_total": "The time that requests were held.",
    "requests_held": "Requests that are held now.",
    "requests_in_flight": "Requests at allocations now, without the quiet ones.",
    "allocations_usable": "Allocations that are ready and not draining.",
    "routes": "The routes that the gateway has.",
    "connections": "Clients' connections.",
    "connections_dropped_total": "Clients' connections that the gateway has cut, by reason.",
    "processes": "The gateway's processes.",
    "processes_with_routes": "Those that have had routes from a leader.",
    "processes_linked": "Those whose last report the leader has answered.",
    "processes_following_nomad": "Those that can read their routes' allocations from Nomad.",
}
_SAME_IN_EVERY_PROCESS = ("allocations_usable", "routes")


class SeriesValue(NamedTuple):
    name: str
    value: float
    labels: tuple[tuple[str, str], ...] = ()

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")


def figures_of(sites: Sites, seating: Seating, follows_nomad: bool) -> Iterator[SeriesValue]:
    yield SeriesValue("processes", 1)
    yield SeriesValue("processes_with_routes", int(sites.have_come.is_set()))
    yield SeriesValue("processes_linked", int(sites.commons.is_linked))
    yield SeriesValue("processes_following_nomad", int(follows_nomad))
    yield SeriesValue("routes", len(sites))
    yield SeriesValue("connections", len(seating.everyone))
    for reason, number in seating.dropped.items():
        yield SeriesValue("connections_dropped_total", number, (("reason", reason),))
    yield from _responses("", sites.unrouted)
    for site in sites:
        route = (("route", site.route.name),)
        yield from _responses(site.route.name, site.totals)
        yield SeriesValue("retries_total", site.totals.retries, route)
        yield SeriesValue("holds_total", site.totals.holds, route)
        yield SeriesValue("held_seconds_total", site.totals.seconds_held, route)
        yield SeriesValue("requests_held", len(site.held), route)
        yield SeriesValue("requests_in_flight", site.meter.in_flight, route)
        yield SeriesValue("allocations_usable", len(site.usable), route)


def _responses(route: str, totals: SiteTotals) -> Iterator[SeriesValue]:
    for status, number in totals.responses.items():
        yield SeriesValue("responses_total", number, (("route", route), ("code", str(status))))
    for reason, number in totals.not_served.items():
        yield SeriesValue("not_served_total", number, (("route", route), ("reason", reason)))


def added_up(figures: Iterable[SeriesValue]) -> list[SeriesValue]:
    sums: dict[tuple[str, tuple[tuple[str, str], ...]], float] = {}
    for name, value, labels in figures:
        so_far = sums.get((name, labels), 0)
        sums[name, labels] = max(so_far, value) if name in _SAME_IN_EVERY_PROCESS else so_far + value
    return [SeriesValue(name, value, labels) for (name, labels), value in sums.items()]


class _FigureCollector(Collector):
    def __init__(self, figures: Iterable[SeriesValue]) -> None:
        self._figures = figures

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for figure in self._figures:
            name = _PREFIX + figure.name
            if name not in families:
                kind = "counter" if figure.is_counter else "gauge"
                families[name] = Metric(name.removesuffix("_total"), _MEANINGS[figure.name], kind)
            families[name].add_sample(name, dict(figure.labels), figure.value)
        return families.values()


def as_text(figures: Iterable[SeriesValue]) -> str:
    return generate_latest(_FigureCollector(figures)).decode()
