"""One TCP connection, to a client or to an allocation, with back-pressure both ways.

It does the job of asyncio's streams, with less work for each request and a far smaller buffer. It has no time
limits of its own, since a timer for each read is costly: door.py looks at every client twice a second.
"""

import asyncio
import contextlib
import fcntl
import os
import select
import socket
import struct
import sys
import termios
from collections.abc import Callable

PIECE = 2**16  # the most that one read takes
_ENOUGH = 2**15  # With this much in the buffer, the rest stays in the socket.
_ON_LINUX = sys.platform == "linux"

# All connections read into this, and copy from it at once.
_SPACE = memoryview(bytearray(PIECE))


class WireEndedError(Exception):
    """The connection has ended, and more was to be read from it or written to it."""


class Wire(asyncio.BufferedProtocol):
    """One task at a time may read, and one may write."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.on_lost: Callable[[], None] | None = None
        self.buffer = b""  # what has come, and has not been taken
        self.received = 0
        self.written = 0
        self.is_made = False
        self.has_ended = False  # nothing more will come
        self.was_reset = False  # it ended without the peer's orderly close
        self.is_blocked = False  # the peer has not made room for what was written
        self._is_lost = False
        self._loop = asyncio.get_running_loop()
        self._is_tls = False
        self._is_paused = False
        self._reader: asyncio.Future[None] | None = None
        self._writer: asyncio.Future[None] | None = None

    @property
    def is_awaited(self) -> bool:
        """Whether a task waits for the peer to send more."""
        return self._reader is not None and not self._reader.done()

    def more(self) -> asyncio.Future[None]:
        """Waits until the buffer has grown, or the connection has ended. Raises if it had ended before."""
        if self.has_ended:
            raise WireEndedError
        if self._is_paused:
            self._resume()
        self._reader = self._loop.create_future()
        return self._reader

    def take(self, size: int) -> bytes:
        """Removes at most so many bytes from the buffer's start."""
        taken = self.buffer[:size]
        self.buffer = self.buffer[size:]
        if self._is_paused and len(self.buffer) < _ENOUGH:
            self._resume()
        return taken

    def write(self, data: bytes) -> None:
        """Never waits or raises. Call `drain` before writing more."""
        self.written += len(data)
        if not self.transport.is_closing():
            self.transport.write(data)

    async def drain(self) -> None:
        """Waits until the kernel has taken what was written."""
        if self.is_blocked:
            self._writer = self._loop.create_future()
            await self._writer
        if self.transport.is_closing():
            raise WireEndedError

    async def until_lost(self) -> None:
        while not self._is_lost:
            self._writer = self._loop.create_future()
            await self._writer

    def end_writing(self) -> None:
        """Tells the peer that nothing more will come, unless this is TLS, which can't close one way."""
        if not self._is_tls and not self.transport.is_closing():
            self.transport.write_eof()

    def reset(self) -> None:
        """Closes so that the peer sees an error, where an orderly close would pass for the end of a body."""
        if not self.transport.is_closing():
            no_lingering = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, no_lingering
            )
            self.transport.abort()

    def peer_has_closed(self) -> bool:
        """Unlike `has_ended`, this also sees a close that lies behind unread bytes in the socket."""
        if self.has_ended or self.transport.is_closing():
            return True
        if not (self._is_paused and _ON_LINUX):
            return False
        poll = select.poll()
        poll.register(self._descriptor(), select.POLLRDHUP)
        return bool(poll.poll(0))

    def never_received(self, size: int) -> bool:
        """Whether it is certain that the peer closed before any of the last `size` bytes had reached it.

        An orderly close acknowledges all that came before it, and Linux tells how much is unacknowledged.
        A reset proves nothing, since the peer may have read bytes whose acknowledgement it had put off.
        """
        closed_in_order = self.has_ended and not self.transport.is_closing()
        if not (closed_in_order and _ON_LINUX):
            return False
        try:
            answer = fcntl.ioctl(self._descriptor(), termios.TIOCOUTQ, bytes(4))  # also named SIOCOUTQ
        except OSError:
            return False
        unacknowledged = int.from_bytes(answer, sys.byteorder)
        return unacknowledged + self.transport.get_write_buffer_size() >= size

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        self.is_made = True
        self._is_tls = not transport.can_write_eof()
        transport.set_write_buffer_limits(high=1, low=0)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _SPACE

    def buffer_updated(self, nbytes: int) -> None:
        self.buffer += _SPACE[:nbytes]
        self.received += nbytes
        if len(self.buffer) >= _ENOUGH and not self._is_paused:
            self._is_paused = True
            self.transport.pause_reading()
        _wake(self._reader)

    def eof_received(self) -> bool:
        self.has_ended = True
        _wake(self._reader)
        return not self._is_tls  # which keeps the other direction open

    def connection_lost(self, exc: Exception | None) -> None:
        self.was_reset = not self.has_ended
        self.has_ended = True
        self.is_blocked = False
        self._is_lost = True
        if self.on_lost:
            self.on_lost()
        if exc and not self._is_tls:
            self._read_last_words()
        _wake(self._reader)
        _wake(self._writer)

    def pause_writing(self) -> None:
        self.is_blocked = True

    def resume_writing(self) -> None:
        self.is_blocked = False
        _wake(self._writer)

    def _read_last_words(self) -> None:
        """An application that refuses an upload answers and closes, so our write may fail before our read."""
        with contextlib.suppress(OSError):
            self.buffer += os.read(self._descriptor(), PIECE)

    def _resume(self) -> None:
        self._is_paused = False
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def _descriptor(self) -> int:
        own_socket = self.transport.get_extra_info("socket")
        return own_socket.fileno() if own_socket else -1


def notice_a_vanished_peer(connection: socket.socket) -> None:
    """Has the kernel end a quiet connection whose peer is gone, or it would keep its group awake for good."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if _ON_LINUX:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)


def _wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter is not None and not waiter.done():
        waiter.set_result(None)
