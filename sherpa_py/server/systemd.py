"""systemd's notify protocol."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Mapping

import structlog

log = structlog.get_logger()


def _watchdog_limit(environ: Mapping[str, str]) -> float:
    """The seconds within which this process must feed the watchdog, or 0 if it need not."""
    own_pid = str(os.getpid())
    if environ.get("WATCHDOG_PID", own_pid) != own_pid:
        return 0
    microseconds = environ.get("WATCHDOG_USEC", "")
    return int(microseconds) / 1e6 if microseconds.isdecimal() else 0


class Systemd:
    """Tells systemd how the daemon is. It does nothing outside a `Type=notify` unit."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        path = environ.get("NOTIFY_SOCKET", "")
        # An @ stands for the NUL that opens the name of an abstract socket.
        self._path = f"\0{path[1:]}" if path.startswith("@") else path
        self._limit = _watchdog_limit(environ) if path else 0

    def notify(self, message: str) -> None:
        if not self._path:
            return
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
            sender.setblocking(False)
            sender.sendto(message.encode(), self._path)

    async def feed_watchdog(self, stuck: Callable[[], str | None]) -> None:
        """Feeds the watchdog only while evaluations finish, so that systemd restarts a stuck loop."""
        if not self._limit:
            await asyncio.Event().wait()
        while True:
            if cause := stuck():
                log.error("the evaluation loop is stuck, so the watchdog is not fed", error=cause)
            else:
                self.notify("WATCHDOG=1")
            await asyncio.sleep(self._limit / 3)
