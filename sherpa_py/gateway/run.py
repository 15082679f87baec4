"""Builds one process of a gateway, runs it, and takes it down in order."""

import asyncio
import gc
import signal
import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace

import structlog
import uvloop

from sherpa_py import __version__
from sherpa_py.gateway.door import Door, affordable_connections, open_ports
from sherpa_py.gateway.following import MOST_STREAMS, Follower
from sherpa_py.gateway.link import Link
from sherpa_py.gateway.metrics import SeriesValue, as_text, figures_of
from sherpa_py.gateway.own_routes import OwnRoutes
from sherpa_py.gateway.processes import Inheritance, Supervisor, exchange_figures
from sherpa_py.gateway.seats import Seating
from sherpa_py.gateway.settings import GatewaySettings
from sherpa_py.gateway.sites import Sites
from sherpa_py.nomad.allocation_feed import AllocationFeed
from sherpa_py.server.reload import hangups, keep_fresh
from sherpa_py.server.systemd import Systemd
from sherpa_py.support.tasks import first_of

log = structlog.get_logger()


def run(settings: GatewaySettings, environ: Mapping[str, str]) -> None:
    """Returns after SIGTERM or SIGINT. Raises SettingError."""
    # What the imports made lives for good, so the collector need not look at it again and again.
    gc.freeze()
    systemd = Systemd(environ)
    inherited = Inheritance.of(environ)
    if inherited:
        uvloop.run(_serve(settings, inherited.ports, systemd, inherited.parent))
        return
    ports = open_ports(settings)
    log.info(
        "started",
        version=__version__,
        address=settings.bind_address,
        servers=",".join(server.url for server in settings.servers.now()),
        nomad=settings.nomad.endpoint.shown,
        processes=settings.processes,
    )
    if settings.processes > 1:
        uvloop.run(Supervisor(settings.processes, ports, environ).run(systemd))
    else:
        uvloop.run(_serve(settings, ports, systemd, parent=None))


async def _serve(
    settings: GatewaySettings, ports: Sequence[socket.socket], systemd: Systemd, parent: socket.socket | None
) -> None:
    await GatewayProcess(_within_the_descriptors(settings), ports, systemd, parent).run()


def _within_the_descriptors(settings: GatewaySettings) -> GatewaySettings:
    connections = affordable_connections(settings.limits.connections)
    if connections < settings.limits.connections:
        log.warning("the limit on open files allows fewer than --max-connections", connections=connections)
    return replace(settings, limits=replace(settings.limits, connections=connections))


class GatewayProcess:
    def __init__(
        self,
        settings: GatewaySettings,
        ports: Sequence[socket.socket],
        systemd: Systemd,
        parent: socket.socket | None,
    ) -> None:
        """`parent` leads to the supervisor, if the gateway has several processes."""
        self._limits = settings.limits
        self._systemd = systemd
        self._parent = parent
        self._sites = Sites(settings.limits)
        self._seating = Seating(settings.limits.connections)
        self._feed = AllocationFeed(settings.nomad, MOST_STREAMS)
        self._follower = Follower(self._feed, self._sites)
        self._link = Link(settings, self._sites, self._follower)
        self._own_routes = OwnRoutes(self._sites, settings.token, self._metrics)
        self._door = Door(ports, settings, self._sites, self._seating, self._own_routes)
        self._figures_of_all: list[SeriesValue] = []  # as the supervisor has added them up

    async def run(self) -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        jobs = {
            "stop": self._stop_when(stopping),
            "reload": keep_fresh(hangups()),
            "link": self._link.run(),
            "follower": self._follower.run(),
            "watch": self._door.keep_watch(),
            "opening": self._open_with_the_first_routes(),
            "watchdog": self._systemd.feed_watchdog(lambda: None),
        }
        if self._parent:
            jobs["parent"] = exchange_figures(self._parent, self._own_figures, self._note_figures_of_all)
        else:
            self._door.set_open(True)
        self._systemd.notify("READY=1")
        try:
            ended = await first_of(**jobs)
        finally:
            self._door.close()
            await self._door.see_everyone_out(0)
            await self._link.say_goodbye()
            await self._feed.close()
        if ended not in ("stop", "parent"):
            raise RuntimeError(f"the task {ended} ended, and it never should")

    async def _stop_when(self, stopping: asyncio.Event) -> None:
        """The link and the follower go on meanwhile, since held requests still need them."""
        await stopping.wait()
        log.info("stopping", gateway=self._link.id)
        self._systemd.notify("STOPPING=1")
        self._own_routes.is_stopping = True
        await asyncio.sleep(self._limits.stop_delay)
        self._door.close()
        await self._door.see_everyone_out(self._limits.stop_timeout)

    async def _open_with_the_first_routes(self) -> None:
        await self._sites.have_come.wait()
        log.info("serving", gateway=self._link.id, routes=len(self._sites))
        self._door.set_open(True)
        await asyncio.Event().wait()

    def _note_figures_of_all(self, figures: list[SeriesValue]) -> None:
        """A process without routes leaves the clients to those that have some, if there are any."""
        self._figures_of_all = figures
        if not self._sites.have_come.is_set():
            self._door.set_open(SeriesValue("processes_with_routes", 0) in figures)

    def _own_figures(self) -> list[SeriesValue]:
        return list(figures_of(self._sites, self._seating, follows_nomad=not self._follower.problem))

    def _metrics(self) -> str:
        return as_text(self._figures_of_all or self._own_figures())
