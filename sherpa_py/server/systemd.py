"""systemd's notify protocol."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Mapping

import structlog

log = structlog.get_logger()


class Systemd:
    """Does nothing outside a `Type=notify` unit."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        path = environ.get("NOTIFY_SOCKET", "")
        self._path = f"\0{path[1:]}" if path.startswith("@") else path
        micros = environ.get("WATCHDOG_USEC", "")
        ours = environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._limit = int(micros) / 1e6 if path and ours and micros.isdecimal() else 0

    def notify(self, message: str) -> None:
        if self._path:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
                sender.setblocking(False)
                sender.sendto(message.encode(), self._path)

    async def feed_watchdog(self, stuck: Callable[[], str | None]) -> None:
        """Feeds it only while evaluations finish, so that systemd restarts a stuck loop."""
        if not self._limit:
            await asyncio.Event().wait()
        while True:
            if cause := stuck():
                log.error("the evaluation loop is stuck, so the watchdog is not fed", error=cause)
            else:
                self.notify("WATCHDOG=1")
            await asyncio.sleep(self._limit / 3)
