"""Sends the same metrics to statsd over UDP, or to statsite over TCP."""

import asyncio
import re
import socket
from collections.abc import Iterator

import structlog
from prometheus_client import CollectorRegistry

from sherpa_py.compat.sherpa_0_4 import counters
from sherpa_py.support.tasks import in_thread

log = structlog.get_logger()

DATAGRAM_BYTES = 1400


def dotted(name: str, labels: dict[str, str]) -> str:
    """Returns a series' name for statsd. Label values become further parts of it."""
    base = counters.statsd_name(name) or name.replace("sherpa_", "sherpa.")
    return ".".join([base, *(re.sub(r"[^A-Za-z0-9_-]", "_", value) for value in labels.values())])


class StatsdSink:
    def __init__(self, registry: CollectorRegistry, address: tuple[str, int], stream: bool) -> None:
        self._registry = registry
        self._address = address
        self._stream = stream
        self._totals: dict[str, float] = {}

    async def run(self, every: float) -> None:
        failing = False
        while True:
            await asyncio.sleep(every)
            try:
                await in_thread(self._flush)
                failing = False
            except OSError as error:
                if not failing:
                    host, port = self._address
                    log.warning("can't send metrics", address=f"{host}:{port}", error=str(error))
                failing = True

    def _flush(self) -> None:
        totals: dict[str, float] = {}
        lines = [f"{line}\n".encode() for line in self._lines(totals)]
        if self._stream:
            with socket.create_connection(self._address, timeout=3) as connection:
                connection.sendall(b"".join(lines))
        else:
            family, kind, _, _, target = socket.getaddrinfo(*self._address, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as sender:
                for datagram in _packed(lines):
                    sender.sendto(datagram, target)
        self._totals = totals  # Only now, so that an increase that could not be sent goes with the next.

    def _lines(self, totals: dict[str, float]) -> Iterator[str]:
        """Yields each gauge, and each counter's rise since the last flush. It fills in `totals` too."""
        for family in self._registry.collect():
            if not family.name.startswith("sherpa_") or family.name == "sherpa_group_policy_fault":
                continue
            for sample in family.samples:
                name = dotted(sample.name, sample.labels)
                if family.type == "gauge":
                    yield f"{name}:{_plain(sample.value)}|g"
                    continue
                if sample.name.endswith(("_bucket", "_created")):
                    continue
                totals[name] = sample.value
                increase = sample.value - self._totals.get(name, 0)
                if increase > 0:
                    yield f"{name}:{_plain(increase)}|c"


def _plain(value: float) -> str:
    return f"{value:f}".rstrip("0").rstrip(".")


def _packed(lines: list[bytes]) -> Iterator[bytes]:
    datagram = b""
    for line in lines:
        if datagram and len(datagram) + len(line) > DATAGRAM_BYTES:
            yield datagram
            datagram = b""
        datagram += line
    yield datagram
