"""One route at one gateway: its allocations, which of them gets a request, and the requests that are held."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter
from time import monotonic
from typing import NamedTuple

from sherpa_py.gateway.answers import NotServedError, unavailable
from sherpa_py.gateway.heads import RequestHead
from sherpa_py.gateway.meter import LoadMeter
from sherpa_py.gateway.settings import GatewayLimits
from sherpa_py.gateway.upstream import KEPT_FOR, Upstream
from sherpa_py.model.gateways import SILENT_AFTER, Backend, Obstacle, Route
from sherpa_py.support.text import duration

BROWSERS_WAIT = 3  # seconds, after which a browser gets a page that reloads

_BEST_FIRST = attrgetter("is_set_aside", "in_flight", "last_turn")


class Followed(NamedTuple):
    """What Nomad itself says of a route's allocations."""

    backends: tuple[Backend, ...]
    started_at: Mapping[str, float]  # by allocation, when its latest task started


@dataclass
class Commons:
    """What all sites share."""

    limits: GatewayLimits
    report_soon: Callable[[], None]
    held: int = 0
    is_linked: bool = False  # the leader has replied lately
    heeds_drains: bool = True


@dataclass
class SiteTotals:
    """For the metrics."""

    responses: Counter[int] = field(default_factory=Counter)  # by status
    not_served: Counter[str] = field(default_factory=Counter)  # by reason
    retries: int = 0
    holds: int = 0
    seconds_held: float = 0

    def note(self, refusal: NotServedError) -> None:
        self.responses[refusal.status] += 1
        self.not_served[refusal.reason] += 1


class Site:
    def __init__(self, route: Route, commons: Commons) -> None:
        self.meter = LoadMeter()
        self.totals = SiteTotals()
        self.held: dict[asyncio.Future[None], None] = {}  # in the order of their coming
        self.usable: list[Upstream] = []
        self.requests = 0  # held or in flight, with the quiet ones
        self.warned_at = -inf
        self._commons = commons
        self._upstreams: dict[Backend, Upstream] = {}
        self._departed: set[Upstream] = set()  # no longer among those, but with requests in flight
        self._draining: set[str] = set()
        self._followed: Followed | None = None
        self._is_holding = asyncio.Event()
        self._is_closed = False
        self._obstacle: Obstacle | None = None
        self._obstacle_at = -inf
        self._turn = 0
        self.set_route(route)

    def set_route(self, route: Route) -> None:
        self.route = route
        self._quiet_paths = {path.encode() for path in route.settings.quiet_paths}
        self._quiet_folders = tuple(path.rstrip(b"/") + b"/" for path in self._quiet_paths if path != b"/")
        self._quiet_agents = tuple(agent.encode().lower() for agent in route.settings.quiet_agents)
        self._draining -= {backend.allocation for backend in route.backends}
        self._draining |= route.draining.keys()
        self._match_upstreams()

    def follow(self, followed: Followed | None) -> None:
        """With None, it goes by the leader's word."""
        if followed != self._followed:
            self._followed = followed
            self._match_upstreams()

    def close(self) -> None:
        """The route is gone. Its requests in flight go on, and its held ones are refused."""
        self._is_closed = True
        self.follow(Followed((), {}))
        self._release()

    def note_obstacle(self, obstacle: Obstacle | None) -> None:
        self._obstacle = obstacle
        self._obstacle_at = monotonic()
        if obstacle and obstacle.lasts:
            self._release()

    def refresh(self) -> None:
        """Works out which allocations get new requests."""
        draining = self._draining if self._commons.heeds_drains else set()
        if self._needs_the_draining():
            draining = draining - self.route.draining.keys()
        for backend, upstream in self._upstreams.items():
            upstream.is_usable = upstream.is_ready and backend.allocation not in draining
            if not upstream.is_usable:
                upstream.close_kept()
        self.usable = [upstream for upstream in self._upstreams.values() if upstream.is_usable]
        if self.usable:
            self._obstacle = None
            self._release()

    def _staying(self) -> list[Upstream]:
        return [one for backend, one in self._upstreams.items() if backend.allocation not in self._draining]

    def _needs_the_draining(self) -> bool:
        """Whether none of the allocations that are to stay is ready."""
        if not self.route.some_stay:
            return False
        return not any(upstream.is_ready for upstream in self._staying())

    def queued(self) -> int:
        """The held requests are load if they wait for an allocation that is too busy to accept them."""
        return len(self.held) if any(upstream.was_ready for upstream in self._staying()) else 0

    def tidy(self) -> None:
        for upstream in self.usable:
            upstream.close_kept(older_than=KEPT_FOR)

    def drained(self) -> dict[str, float]:
        is_draining = self.route.draining and self._commons.heeds_drains
        if not is_draining or self._needs_the_draining():
            return {}
        upstreams = (*self._upstreams.values(), *self._departed)
        busy = {upstream.backend.allocation for upstream in upstreams if upstream.in_flight}
        return {name: since for name, since in self.route.draining.items() if name not in busy}

    def unready(self) -> dict[str, str]:
        upstreams = self._upstreams.values()
        return {one.backend.allocation: one.lasting_problem[:500] for one in upstreams if one.lasting_problem}

    def is_quiet(self, request: RequestHead) -> bool:
        if self._quiet_paths:
            path = request.path.partition(b"?")[0]
            if path in self._quiet_paths or path.startswith(self._quiet_folders):
                return True
        if not self._quiet_agents:
            return False
        agent = request.fields.get(b"user-agent", b"").lower()
        return any(word in agent for word in self._quiet_agents)

    def choose(self) -> Upstream | None:
        """The usable allocation with the fewest requests in flight. Those that tie take turns."""
        if len(self.usable) < 2:
            return self.usable[0] if self.usable else None
        upstream = min(self.usable, key=_BEST_FIRST)
        self._turn += 1
        upstream.last_turn = self._turn
        return upstream

    def begin(self, upstream: Upstream, is_quiet: bool) -> None:
        upstream.in_flight += 1
        if not is_quiet:
            self.meter.add(1)

    def end(self, upstream: Upstream, is_quiet: bool) -> None:
        upstream.in_flight -= 1
        if not is_quiet:
            self.meter.add(-1)
        if upstream.is_usable or upstream.in_flight:
            return
        self._departed.discard(upstream)
        if upstream.backend.allocation in self.route.draining:
            self._commons.report_soon()

    async def hold(self, request: RequestHead, came_at: float) -> None:
        """Waits until an allocation is usable. Raises NotServedError."""
        if self.is_quiet(request):
            raise unavailable("asleep", "it is not running, and this request does not wake it", 30)
        wait = self.route.settings.wait
        gets_the_page = request.is_navigation and wait > BROWSERS_WAIT
        began = monotonic()
        try:
            async with asyncio.timeout(came_at - began + (BROWSERS_WAIT if gets_the_page else wait)):
                while not self.usable:
                    self._check_it_may_wait()
                    await self._until_released()
        except TimeoutError:
            if gets_the_page:
                raise unavailable("starting", self._cause() or "it is starting", 1) from None
            raise self.timed_out() from None
        finally:
            self.meter.add(0)
            self.totals.holds += 1
            self.totals.seconds_held += monotonic() - began

    def timed_out(self) -> NotServedError:
        too_slow = f"it did not become ready within {duration(self.route.settings.wait)}"
        return unavailable("timeout", self._cause() or too_slow)

    def _known_obstacle(self) -> Obstacle | None:
        """One counts only as long as the leader's replies repeat it."""
        return self._obstacle if monotonic() - self._obstacle_at < SILENT_AFTER else None

    def _cause(self) -> str:
        if obstacle := self._known_obstacle():
            return obstacle.cause
        if not self._commons.is_linked and not self._upstreams:
            return "it is not running, and the autoscaler that would start it can't be reached"
        return ""

    def _check_it_may_wait(self) -> None:
        if self._is_closed:
            raise unavailable("removed", "it has been removed or moved")
        obstacle = self._known_obstacle()
        if obstacle and obstacle.lasts:
            raise unavailable("obstacle", obstacle.cause, 30)
        limits = self._commons.limits
        if len(self.held) >= limits.held_per_route or self._commons.held >= limits.held:
            raise unavailable("full", "too many requests are waiting for a start")

    async def _until_released(self) -> None:
        released = asyncio.get_running_loop().create_future()
        if not self.held:
            self._is_holding.set()
            self._commons.report_soon()
        self.held[released] = None
        self._commons.held += 1
        try:
            await released
        finally:
            self._commons.held -= 1
            del self.held[released]
            if not self.held:
                self._is_holding.clear()

    def _release(self) -> None:
        for released in self.held:
            if not released.done():
                released.set_result(None)

    def _match_upstreams(self) -> None:
        backends, started_at = self._followed or Followed(self.route.backends, {})
        for backend in self._upstreams.keys() - set(backends):
            self._see_off(self._upstreams.pop(backend))
        for backend in backends:
            self._update_upstream(backend, started_at.get(backend.allocation, 0))
        self._draining &= {backend.allocation for backend in backends} | self.route.draining.keys()
        self.refresh()

    def _update_upstream(self, backend: Backend, started_at: float) -> None:
        upstream = self._upstreams.get(backend)
        if not upstream:
            upstream = Upstream(backend, self.route.settings, self._is_holding, self.refresh)
            self._upstreams[backend] = upstream
            upstream.probe()
        upstream.settings = self.route.settings
        if 0 < upstream.started_at < started_at:
            upstream.distrust("one of its tasks has restarted")
        upstream.started_at = max(upstream.started_at, started_at)

    def _see_off(self, upstream: Upstream) -> None:
        upstream.retire()
        if upstream.in_flight:
            self._departed.add(upstream)
