"""Runs a gateway as several processes, for more cores.

The supervisor opens the port and runs its own command again for each process, which inherits the port. So a
process that dies takes only its own clients with it. Each also inherits a socket to the supervisor. On that
it sends its metrics every second, and gets those of all processes back. When it closes, the process ends.
"""

import asyncio
import contextlib
import signal
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import NamedTuple

import msgspec
import structlog

from sherpa_py.gateway.metrics import SeriesValue, added_up
from sherpa_py.server.systemd import Systemd
from sherpa_py.support.tasks import backoff, first_of, wait_for

log = structlog.get_logger()

_VARIABLE = "_SHERPA_GATEWAY_DESCRIPTORS"
_LONGEST_LINE = 2**28
# These are in seconds.
EXCHANGE_EVERY = 1
STUCK_AFTER = 60
LONGEST_BACKOFF = 10


class Inheritance(NamedTuple):
    parent: socket.socket
    ports: list[socket.socket]

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "Inheritance | None":
        """None unless a supervisor has started this process."""
        if _VARIABLE not in environ:
            return None
        parent, *ports = (socket.socket(fileno=int(number)) for number in environ[_VARIABLE].split())
        return cls(parent, ports)


async def exchange_figures(
    parent: socket.socket, own: Callable[[], list[SeriesValue]], on_all: Callable[[list[SeriesValue]], None]
) -> None:
    """Returns as soon as the supervisor is gone."""
    reader, writer = await asyncio.open_connection(sock=parent, limit=_LONGEST_LINE)

    async def send() -> None:
        while True:
            await _send(writer, own())
            await asyncio.sleep(EXCHANGE_EVERY)

    async def receive() -> None:
        while True:
            on_all(await _receive(reader))

    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
        await first_of(send=send(), receive=receive())


async def _send(writer: asyncio.StreamWriter, figures: list[SeriesValue]) -> None:
    writer.write(msgspec.json.encode(figures) + b"\n")
    await writer.drain()


async def _receive(reader: asyncio.StreamReader) -> list[SeriesValue]:
    return msgspec.json.decode(await reader.readuntil(), type=list[SeriesValue])


class Supervisor:
    def __init__(self, processes: int, ports: Sequence[socket.socket], environ: Mapping[str, str]) -> None:
        self._processes = processes
        self._ports = ports
        self._environ = {name: value for name, value in environ.items() if name != "NOTIFY_SOCKET"}
        self._stopping = asyncio.Event()
        self._figures: dict[asyncio.subprocess.Process, list[SeriesValue]] = {}  # of each one that runs
        self._counted_by_the_dead: list[SeriesValue] = []  # so that no counter falls

    async def run(self, systemd: Systemd) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop, systemd)
        loop.add_signal_handler(signal.SIGHUP, self._hang_up)
        systemd.notify("READY=1")
        await first_of(processes=self._keep_all_running(), watchdog=systemd.feed_watchdog(lambda: None))

    def _stop(self, systemd: Systemd) -> None:
        systemd.notify("STOPPING=1")
        self._stopping.set()
        for port in self._ports:
            port.close()
        for child in self._figures:
            _signal(child, signal.SIGTERM)

    def _hang_up(self) -> None:
        for child, figures in self._figures.items():
            if figures:  # One that is still starting would die of it.
                _signal(child, signal.SIGHUP)

    async def _keep_all_running(self) -> None:
        await asyncio.gather(*(self._keep_one_running() for _ in range(self._processes)))

    async def _keep_one_running(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            began = monotonic()
            try:
                cause = f"its exit code is {await self._run_one()}"
            except OSError as error:
                cause = str(error)
            if self._stopping.is_set():
                return
            log.error("a process of the gateway has ended; starting another", error=cause)
            failures = 1 if monotonic() - began > LONGEST_BACKOFF else failures + 1
            await wait_for(self._stopping, backoff(failures, LONGEST_BACKOFF, first=0.1))

    async def _run_one(self) -> int:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                descriptors = [theirs.fileno(), *(port.fileno() for port in self._ports)]
                environ = {**self._environ, _VARIABLE: " ".join(map(str, descriptors))}
                command = (sys.executable, *sys.orig_argv[1:])
                child = await asyncio.create_subprocess_exec(*command, env=environ, pass_fds=descriptors)
            self._figures[child] = []
            if self._stopping.is_set():
                _signal(child, signal.SIGTERM)
            await self._answer(child, ours)
        counters = [figure for figure in self._figures.pop(child) if figure.is_counter]
        self._counted_by_the_dead = added_up([*self._counted_by_the_dead, *counters])
        return await child.wait()

    async def _answer(self, child: asyncio.subprocess.Process, connection: socket.socket) -> None:
        """Returns when the process is ending."""
        reader, writer = await asyncio.open_connection(sock=connection, limit=_LONGEST_LINE)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, EOFError):
            try:
                while True:
                    async with asyncio.timeout(STUCK_AFTER):
                        self._figures[child] = await _receive(reader)
                        await _send(writer, self._figures_of_all())
            except TimeoutError:
                log.error("a process of the gateway is stuck; killing it", pid=child.pid)
                _signal(child, signal.SIGKILL)

    def _figures_of_all(self) -> list[SeriesValue]:
        of_the_living = [figure for figures in self._figures.values() for figure in figures]
        return added_up([*of_the_living, *self._counted_by_the_dead])


def _signal(child: asyncio.subprocess.Process, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        child.send_signal(number)
