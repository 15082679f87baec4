"""One client's connection: its requests, one after another, and the limits on how long it may take."""

import asyncio
import contextlib
import socket
from time import monotonic

import structlog

from sherpa_py.gateway.answers import NotServedError, OwnResponse, unavailable
from sherpa_py.gateway.forwarding import RemoteEnd
from sherpa_py.gateway.heads import MalformedError, RequestHead, read_head, take_head
from sherpa_py.gateway.own_routes import PREFIX, OwnRoutes
from sherpa_py.gateway.relay import Relay
from sherpa_py.gateway.seats import Seating
from sherpa_py.gateway.settings import GatewaySettings
from sherpa_py.gateway.site import Site
from sherpa_py.gateway.sites import Sites
from sherpa_py.gateway.wire import Wire, WireEndedError
from sherpa_py.support.tasks import wait_for

log = structlog.get_logger()

# All of these are in seconds.
LONGEST_IDLE = 120  # A proxy in front should be the one to close, and Traefik does after 90 s.
LINGER = 5  # for the rest of a request that has been answered
AFTER_ITS_CLOSE = 1  # A client that has closed its side may still be reading, or may have left.
ROUTES_WAIT = 2  # for the first routes, just after the start

SLOW_RATE = 1024  # bytes a second, below which a client may lose its seat to another


class Visitor:
    def __init__(
        self,
        connection: socket.socket,
        address: str,
        settings: GatewaySettings,
        sites: Sites,
        seating: Seating,
        own_routes: OwnRoutes,
    ) -> None:
        self._connection: socket.socket | None = connection  # until the event loop owns it
        self._settings = settings
        self._sites = sites
        self._seating = seating
        self._own_routes = own_routes
        self._peer = RemoteEnd(address, settings.tls is not None, settings.trusted_proxies)
        self._relay: Relay | None = None
        self._is_last_request = False
        self._is_between_requests = False
        self._may_send_more = False  # its last request has not been read to its end
        self._looked_at = monotonic()
        self._deadline = self._looked_at + settings.limits.header_timeout  # unless it has a relay
        self._active_at = self._looked_at  # while it has one
        self._bytes_moved = 0  # at the last look
        self._wire = Wire()
        self._task: asyncio.Task[None] | None = asyncio.create_task(self._attend(), name="client")
        self._task.add_done_callback(self._clean_up)

    def drop(self) -> None:
        if self._task:
            self._task.cancel()

    def take_no_more(self) -> None:
        """Makes its present request, or else its next one, the last."""
        self._is_last_request = True
        if self._relay:
            self._relay.keeps_alive = False
        if self._is_between_requests or not self._wire.received:
            self._deadline = min(self._deadline, monotonic() + AFTER_ITS_CLOSE)

    def look(self, now: float) -> None:
        """Holds the client to the time limits. It is called about twice a second."""
        moved = self._wire.received + self._wire.written - self._bytes_moved
        rate = moved / max(now - self._looked_at, 0.001)
        self._bytes_moved += moved
        self._looked_at = now
        if self._relay:
            self._look_at_request(self._relay, now, rate)
        elif now > self._deadline:
            self._seating.drop(self, "idle" if self._is_between_requests else "timeout")

    def _look_at_request(self, relay: Relay, now: float, rate: float) -> None:
        wire = self._wire
        has_closed = wire.peer_has_closed()
        owes_its_body = wire.is_awaited and not relay.is_tunnel
        keeps_us_waiting = wire.is_blocked or owes_its_body
        if rate or not (keeps_us_waiting or has_closed):
            self._active_at = now
        if keeps_us_waiting and rate < SLOW_RATE:
            self._seating.note_slow(self, relay.site)
        seems_gone = has_closed and not wire.is_blocked and not relay.is_tunnel
        if seems_gone and now - self._active_at >= AFTER_ITS_CLOSE:
            self._seating.drop(self, "left")
        elif now - self._active_at > self._settings.limits.client_timeout:
            self._seating.drop(self, "timeout")

    async def _attend(self) -> None:
        loop = asyncio.get_running_loop()
        connection = self._connection
        assert connection
        self._connection = None
        with contextlib.suppress(OSError, WireEndedError):  # The first is from a TLS handshake.
            await loop.connect_accepted_socket(lambda: self._wire, connection, ssl=self._settings.tls)
            self._wire.on_lost = self.drop
            await self._serve_requests()
            await self._close()

    def _clean_up(self, task: asyncio.Task[None]) -> None:
        self._seating.leave(self)
        # Its error's traceback leads back to us. In that cycle, the buffers would wait for the collector.
        self._task = None
        self._wire.on_lost = None
        if self._connection:
            self._connection.close()
        if self._wire.is_made:
            self._wire.transport.abort()
        if not task.cancelled() and task.exception():
            log.error("a client's connection failed", exc_info=task.exception())

    async def _serve_requests(self) -> None:
        """Returns when the connection is to be closed."""
        wire = self._wire
        while True:
            request = None
            try:
                if wire.buffer:
                    await asyncio.sleep(0)  # so that a client with a long pipeline leaves others their turn
                else:
                    await wire.more()
                self._is_between_requests = False
                request = RequestHead(take_head(wire) or await self._read_slow_head())
                self._may_send_more = request.body_length != 0
                keeps_alive = await self._serve(request)
            except MalformedError as error:
                refusal = NotServedError(error.status, "malformed", f"This request is refused: {error}.")
                self._sites.unrouted.note(refusal)
                self._may_send_more = True
                await self._answer(refusal.response(request), request)
                return
            if not keeps_alive:
                return
            self._is_between_requests = True
            self._deadline = monotonic() + (AFTER_ITS_CLOSE if self._is_last_request else LONGEST_IDLE)

    async def _read_slow_head(self) -> bytes:
        self._deadline = min(self._deadline, monotonic() + self._settings.limits.header_timeout)
        return await read_head(self._wire)

    async def _serve(self, request: RequestHead) -> bool:
        """Returns whether the connection may take another request."""
        if request.target.startswith(PREFIX) and (own := self._own_routes.respond(request, self._peer)):
            return await self._answer(own, request)
        site = None
        try:
            site = self._sites.by_host.get(request.host) or await self._wait_for_site(request)
            return await self._pass_on(request, site)
        except NotServedError as refusal:
            totals = site.totals if site else self._sites.unrouted
            totals.note(refusal)
            return await self._answer(refusal.response(request), request)

    async def _wait_for_site(self, request: RequestHead) -> Site:
        self._deadline += ROUTES_WAIT
        if not await wait_for(self._sites.have_come, ROUTES_WAIT):
            raise unavailable("no-routes", "the gateway has not reached the autoscaler since its start")
        site = self._sites.by_host.get(request.host)
        if not site:
            raise NotServedError(404, "unknown-host", "No service has this host name.")
        return site

    async def _pass_on(self, request: RequestHead, site: Site) -> bool:
        relay = Relay(self._wire, request, self._peer.head_to_pass_on(request), site)
        if self._is_last_request:
            relay.keeps_alive = False
        self._seating.begin_request(self, site)
        self._relay = relay
        self._active_at = monotonic()
        try:
            await relay.run()
        finally:
            self._relay = None
            self._may_send_more = not relay.body.is_complete or relay.is_tunnel
            self._seating.end_request(self, site)
        return relay.keeps_alive

    async def _answer(self, response: OwnResponse, request: RequestHead | None) -> bool:
        """Returns whether the connection may take another request."""
        must_close = self._may_send_more or self._is_last_request
        keeps_alive = request is not None and request.keeps_alive and not must_close
        self._deadline = monotonic() + self._settings.limits.client_timeout
        self._wire.write(response.as_bytes(request, keeps_alive))
        await self._wire.drain()
        return keeps_alive

    async def _close(self) -> None:
        """Closing while the client still sends would reset the connection, and might lose the response."""
        wire = self._wire
        self._is_between_requests = True
        self._deadline = monotonic() + LINGER
        if self._may_send_more or wire.buffer:
            wire.end_writing()
            while not wire.has_ended:
                wire.take(len(wire.buffer))
                await wire.more()
        self._deadline = monotonic() + self._settings.limits.client_timeout
        wire.transport.close()
        await wire.until_lost()
