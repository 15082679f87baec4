"""A stand-in for a Nomad of any size, with the routes that the daemon uses."""

import asyncio
import gzip
import json
import sys
from collections.abc import Iterable
from email.utils import formatdate
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from msgspec.json import encode

from benchmarks.cost.cluster import GROUP_SIZE, HOT, Cluster
from benchmarks.cost.tally import STATS, Counted, Counter, Meter, Request, listen, reply

LATENCY = 0.02
HEARTBEAT = 30
_HEADERS = f"Content-Type: application/json\r\nVary: Accept-Encoding\r\nDate: {formatdate(usegmt=True)}\r\n"
_QUERY_HEADERS = _HEADERS + "X-Nomad-Index: 100\r\nX-Nomad-Knownleader: true\r\nX-Nomad-Lastcontact: 0\r\n"
_NOT_FOUND = reply(b"not found", status="404 Not Found")


class StandIn(Meter):
    def __init__(self, folder: Path, allocations: int, group_size: int = GROUP_SIZE, noise: int = 0) -> None:
        super().__init__(folder, __name__, allocations, group_size, noise)

    def heat(self, *names: str, percent: int = HOT) -> None:
        """Jobs or single allocations, until the job is scaled."""
        self.order("heat", dict.fromkeys(names, percent))

    def hang(self, nodes: Iterable[int]) -> None:
        """From now on, stats calls to these nodes, and to no others, are never answered."""
        self.order("hang", list(nodes))


class _Nomad:
    def __init__(self, cluster: Cluster) -> None:
        self.counter = Counter()
        self.hanging: set[int] = set()
        self.streams: set[_Connection] = set()
        self.cluster = cluster
        self.cluster.publish = self._publish

    def _publish(self, frame: bytes) -> None:
        for stream in self.streams:
            asyncio.get_running_loop().call_later(LATENCY, stream.send, frame)

    def answer(self, request: Request) -> bytes | None:
        cluster, name = self.cluster, request.name
        if request.route == STATS and (place := cluster.places.get(name)):
            return None if place.node in self.hanging else reply(cluster.stats(place), _HEADERS)
        headers = _QUERY_HEADERS
        if (listed := cluster.lists.get(request.route.removeprefix("GET /v1/"))) is not None:
            query = dict(parse_qsl(urlsplit(request.target).query))
            first = int(query.get("next_token", 0))
            end = first + (int(query.get("per_page", 0)) or len(listed))
            body = b"[%b]" % b",".join(islice(listed.values(), first, end))
            if end < len(listed):
                headers += f"X-Nomad-Nexttoken: {end}\r\n"
        elif name not in cluster.jobs:
            return _NOT_FOUND
        elif request.route == "GET /v1/job/*":
            body = encode(cluster.jobs[name])
        elif request.route == "GET /v1/job/*/deployment":
            body = encode(cluster.deployments[name])
        elif request.route == "GET /v1/job/*/scale":
            body = encode(cluster.scale_status(name))
        elif request.route == "POST /v1/job/*/scale":
            body = encode(cluster.scale_out(name, json.loads(request.body)))
        else:
            return _NOT_FOUND
        if b"gzip" in request.head:
            body, headers = gzip.compress(body, 1), headers + "Content-Encoding: gzip\r\n"
        return reply(body, headers)


class _Connection(Counted):
    def __init__(self, nomad: _Nomad) -> None:
        super().__init__(nomad.counter)
        self._nomad = nomad

    def control(self, order: str, body: bytes) -> object:
        if order == "heat":
            self._nomad.cluster.hot.update(json.loads(body))
        elif order == "hang":
            self._nomad.hanging = set(json.loads(body))
        else:
            return super().control(order, body)
        return None

    def serve(self, request: Request) -> None:
        if request.route == "GET /v1/event/stream":
            self.send(f"HTTP/1.1 200 OK\r\n{_HEADERS}Connection: close\r\n\r\n".encode())
            self._nomad.streams.add(self)
            self._beat()
        elif answer := self._nomad.answer(request):
            asyncio.get_running_loop().call_later(LATENCY, self.send, answer)

    def _beat(self) -> None:
        if self in self._nomad.streams:
            self.send(b"{}\n")
            asyncio.get_running_loop().call_later(HEARTBEAT, self._beat)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._nomad.streams.discard(self)


if __name__ == "__main__":
    listen(int(sys.argv[1]), partial(_Connection, _Nomad(Cluster(*map(int, sys.argv[2:])))))
