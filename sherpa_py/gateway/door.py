"""The gateway's port: accepts clients, keeps an eye on them, and sees them out at a stop."""

import asyncio
import errno
import resource
import socket
from collections.abc import Sequence
from time import monotonic

import structlog

from sherpa_py.gateway.own_routes import OwnRoutes
from sherpa_py.gateway.seats import Seating
from sherpa_py.gateway.settings import GatewaySettings
from sherpa_py.gateway.sites import Sites
from sherpa_py.gateway.visitor import Visitor
from sherpa_py.gateway.wire import PIECE, notice_a_vanished_peer
from sherpa_py.support.endpoint import NotYetError, SettingError
from sherpa_py.support.tasks import wait_for

log = structlog.get_logger()

BACKLOG = 4096
ACCEPTS_AT_ONCE = 16
LOOK_EVERY = 0.5
# A client's own, the one to its allocation, and one that is kept open to another allocation.
DESCRIPTORS_PER_CLIENT = 3
OTHER_DESCRIPTORS = 100


def open_ports(settings: GatewaySettings) -> list[socket.socket]:
    """Listens on every address of the host. Raises SettingError."""
    failure = f"can't listen on {settings.bind_address} (--bind-addr, --bind-port)"
    ports = []
    try:
        host = settings.host or None
        found = set(socket.getaddrinfo(host, settings.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE))
        for family, *_, address in found:
            try:
                ports.append(socket.create_server(address, family=family, backlog=BACKLOG))
            except OSError as error:
                # A name may also have an IPv6 address on a host without IPv6.
                if error.errno != errno.EAFNOSUPPORT or len(found) == 1:
                    raise
    except OSError as error:
        raise NotYetError(f"{failure}: {error}") from None
    except UnicodeError as error:
        raise SettingError(f"{failure}: {error}") from None
    for port in ports:  # Connections inherit these options.
        notice_a_vanished_peer(port)
        # Left alone, the kernel takes megabytes of a response that nobody reads.
        port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * PIECE)
    return ports


def affordable_connections(wanted: int) -> int:
    """Raises the limit on descriptors as far as is needed and allowed, and returns how many clients fit."""
    needed = wanted * DESCRIPTORS_PER_CLIENT + OTHER_DESCRIPTORS
    allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed != resource.RLIM_INFINITY and allowed < needed:
        raised = needed if ceiling == resource.RLIM_INFINITY else min(needed, ceiling)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, ceiling))
        return max((raised - OTHER_DESCRIPTORS) // DESCRIPTORS_PER_CLIENT, 8)
    return wanted


class Door:
    def __init__(
        self,
        ports: Sequence[socket.socket],
        settings: GatewaySettings,
        sites: Sites,
        seating: Seating,
        own_routes: OwnRoutes,
    ) -> None:
        self._ports = ports
        self._settings = settings
        self._sites = sites
        self._seating = seating
        self._own_routes = own_routes
        self._loop = asyncio.get_running_loop()
        self._is_open = False
        for port in ports:
            port.setblocking(False)

    def set_open(self, is_open: bool) -> None:
        """While it is not open, new clients wait in the backlog, or go to another process."""
        if is_open == self._is_open:
            return
        self._is_open = is_open
        for port in self._ports:
            if is_open:
                self._loop.add_reader(port.fileno(), self._accept, port, ACCEPTS_AT_ONCE)
            else:
                self._loop.remove_reader(port.fileno())

    async def keep_watch(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY)
            self._seating.look_at_everyone(monotonic())
            for site in self._sites:
                site.tidy()

    def close(self) -> None:
        """Stops accepting for good, and has each connection end after its request."""
        if self._is_open:
            for port in self._ports:
                self._accept(port, BACKLOG)  # Closing the port would reset those that have connected.
        self.set_open(False)
        for port in self._ports:
            port.close()
        self._ports = ()
        for client in self._seating.everyone:
            client.take_no_more()

    async def see_everyone_out(self, seconds: float) -> None:
        """Waits so long for the connections to end, and then cuts the rest."""
        if await wait_for(self._seating.is_empty, seconds):
            return
        log.warning("cutting the connections that are left", connections=len(self._seating.everyone))
        for client in list(self._seating.everyone):
            self._seating.drop(client, "stopping")
        await asyncio.sleep(0.01)  # for their tasks to end

    def _accept(self, port: socket.socket, most: int) -> None:
        for _ in range(most):
            try:
                connection, address = port.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError as error:
                self._pause(error)
                return
            visitor = Visitor(
                connection, address[0], self._settings, self._sites, self._seating, self._own_routes
            )
            self._seating.enter(visitor)

    def _pause(self, error: OSError) -> None:
        """The port stays readable while descriptors are short, so trying on would take a whole core."""
        log.warning("can't accept a connection", error=str(error))
        self.set_open(False)
        self._loop.call_later(LOOK_EVERY, self.set_open, True)
