"""Opens connections to one allocation, without being held up by a small listen backlog.

A server whose backlog is full drops a new connection's first packet, and the kernel sends it again only after
a second, and then after two more. Python's http.server has a backlog of 5, so 200 requests that are released
together would take many seconds. So few connections are opened at once, and one that is not answered within
a few round trips is given up and opened anew. Nothing has been sent on it.
"""

import asyncio
import contextlib
import os
import socket
from time import monotonic

from sherpa_py.gateway.wire import Wire, notice_a_vanished_peer
from sherpa_py.support.tasks import wait_for

CONNECT_TIMEOUT = 2
AT_ONCE = 4
_SHORTEST_PATIENCE = 0.003
_LONGEST_PATIENCE = 0.1


class Dialer:
    def __init__(self, address: str, port: int) -> None:
        self._address = (address, port)
        self._family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._round_trip: float = CONNECT_TIMEOUT  # the quickest so far

    async def dial(self) -> Wire:
        """Raises OSError, which is a TimeoutError if the allocation does not answer."""
        deadline = monotonic() + CONNECT_TIMEOUT
        patience = _SHORTEST_PATIENCE
        while (left := deadline - monotonic()) > 0:
            if wire := await self._try(min(2 * self._round_trip + patience, left)):
                return wire
            patience = min(2 * patience, _LONGEST_PATIENCE)
        self._round_trip = CONNECT_TIMEOUT  # The way there may have become longer.
        raise TimeoutError("it did not accept a connection in time")

    async def _try(self, seconds: float) -> Wire | None:
        with contextlib.ExitStack() as unless_connected:
            connection = unless_connected.enter_context(socket.socket(self._family))
            connection.setblocking(False)
            notice_a_vanished_peer(connection)
            began = monotonic()
            with contextlib.suppress(BlockingIOError):
                connection.connect(self._address)
            if not _is_connected(connection):
                await _until_writable(connection, seconds)
            if not _is_connected(connection):
                return None
            self._round_trip = min(self._round_trip, monotonic() - began)
            unless_connected.pop_all()
        _, wire = await asyncio.get_running_loop().create_connection(Wire, sock=connection)
        return wire


def _is_connected(connection: socket.socket) -> bool:
    """Raises OSError if the attempt has failed."""
    if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        raise OSError(code, os.strerror(code))
    try:
        connection.getpeername()
    except OSError:
        return False
    return True


async def _until_writable(connection: socket.socket, seconds: float) -> None:
    loop = asyncio.get_running_loop()
    writable = asyncio.Event()
    loop.add_writer(connection.fileno(), writable.set)
    try:
        await wait_for(writable, seconds)
    finally:
        loop.remove_writer(connection.fileno())
