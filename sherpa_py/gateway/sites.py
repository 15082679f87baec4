"""All of a gateway's sites, and what it tells the leader of them."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from sherpa_py.gateway.settings import GatewayLimits
from sherpa_py.gateway.site import Commons, Site, SiteTotals
from sherpa_py.model.gateways import Route, RouteLoad
from sherpa_py.model.keys import TargetKey

MOST_UNREADY = 500  # in a report, whose size is limited


class Sites:
    def __init__(self, limits: GatewayLimits) -> None:
        self.has_news = asyncio.Event()  # that the leader should hear before the next report is due
        self.have_come = asyncio.Event()  # the leader has sent routes, even if there are none
        self.commons = Commons(limits, self.has_news.set)
        self.by_host: dict[bytes, Site] = {}
        self.unrouted = SiteTotals()  # of the requests that belong to no site
        self._by_group: dict[TargetKey, Site] = {}
        self._heard: dict[Site, int] = {}  # each meter's `changes` at the last report that got a reply

    def __iter__(self) -> Iterator[Site]:
        return iter(self._by_group.values())

    def __len__(self) -> int:
        return len(self._by_group)

    def set_routes(self, routes: Sequence[Route]) -> None:
        former = self._by_group
        self._by_group = {}
        self.by_host = {}
        for route in routes:
            key = TargetKey(route.namespace, route.job, route.group)
            site = former.pop(key, None) or Site(route, self.commons)
            if site.route != route:
                site.set_route(route)
            self._by_group[key] = site
            for host in route.settings.hosts:
                self.by_host.setdefault(host.encode(), site)
        for site in former.values():
            site.close()
        self.have_come.set()

    def heed_drains(self, heed: bool) -> None:
        if heed != self.commons.heeds_drains:
            self.commons.heeds_drains = heed
            for site in self:
                site.refresh()

    def loads(self) -> dict[str, RouteLoad]:
        loads = {}
        for site in self:
            load = site.meter.load(len(site.held))
            is_busy = load.held or load.mean
            if is_busy or site.meter.changes != self._heard.get(site, 0):
                loads[site.route.name] = replace(load, queued=site.queued())
        return loads

    def changes(self) -> dict[Site, int]:
        """Take this together with `loads`, and give it to `note_heard` once the leader has replied."""
        return {site: site.meter.changes for site in self}

    def note_heard(self, changes: dict[Site, int]) -> None:
        self._heard = changes

    def unready(self) -> dict[str, str]:
        problems = (each for site in self for each in site.unready().items())
        return dict(islice(problems, MOST_UNREADY))

    def drained(self) -> dict[str, float]:
        drained: dict[str, float] = {}
        for site in self:
            drained |= site.drained()
        return drained
