"""A stand-in for a Nomad of any size, with the routes that the daemon uses."""

import asyncio
import gzip
import json
import sys
from collections import Counter as Counts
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
_NO_ACLS = reply(b"ACL support disabled", status="400 Bad Request")


class StandIn(Meter):
    def __init__(self, folder: Path, allocations: int, group_size: int = GROUP_SIZE, noise: int = 0) -> None:
        super().__init__(folder, __name__, allocations, group_size, noise)

    def heat(self, *names: str, percent: int = HOT) -> None:
        """Jobs or single allocations, until the job is scaled."""
        self.order("heat", dict.fromkeys(names, percent))

    def hang(self, nodes: Iterable[int]) -> None:
        """From now on, stats calls to these nodes, and to no others, are never answered."""
        self.order("hang", list(nodes))

    def queue(self, job: str, count: int) -> None:
        """A new job whose allocations each wait for a new node."""
        self.order("queue", {"name": job, "count": count})

    def lists_begun(self) -> Counts[str]:
        """By its name, how often the first page of each list has been asked for."""
        return Counts(json.loads(self.order("lists_begun")))


class _Nomad:
    def __init__(self, cluster: Cluster) -> None:
        self.counter = Counter()
        self.hanging: set[int] = set()
        self.streams: dict[_Connection, set[str]] = {}  # with the topics of each
        self.lists_begun: Counts[str] = Counts()
        self.cluster = cluster
        self.cluster.publish = self._publish

    def _publish(self, topic: str, frame: bytes) -> None:
        for stream, topics in self.streams.items():
            if topic in topics:
                asyncio.get_running_loop().call_later(LATENCY, stream.send, frame)

    def _page(self, name: str, request: Request) -> tuple[bytes, str]:
        """One page of a list, and the header that leads to the next."""
        query = dict(parse_qsl(urlsplit(request.target).query))
        if 'Namespace != "default"' in query.get("filter", ""):
            return b"[]", ""  # It has no other.
        listed = self.cluster.lists[name]
        first = int(query.get("next_token", 0))
        end = first + (int(query.get("per_page", 0)) or len(listed))
        if first == 0:
            self.lists_begun[name] += 1
        body = b"[%b]" % b",".join(islice(listed.values(), first, end))
        return body, f"X-Nomad-Nexttoken: {end}\r\n" if end < len(listed) else ""

    def _document(self, request: Request) -> object:
        """The reply to a call for one thing, or None if there is no such thing."""
        cluster = self.cluster
        name = request.name
        node_id = request.route.removeprefix("GET /v1/node/")
        if node_id in cluster.nodes:
            return cluster.node(node_id)
        if request.route == "GET /v1/agent/self":
            return {"stats": {}}  # of a server that is no client
        if name not in cluster.jobs:
            return None
        match request.route:
            case "GET /v1/job/*":
                return cluster.jobs[name]
            case "GET /v1/job/*/deployment":
                return cluster.deployments[name]
            case "GET /v1/job/*/summary":
                return cluster.summary(name)
            case "GET /v1/job/*/scale":
                return cluster.scale_status(name)
            case "POST /v1/job/*/scale":
                return cluster.scale_out(name, json.loads(request.body))
        return None

    def answer(self, request: Request) -> bytes | None:
        """None stands for a call that hangs."""
        cluster = self.cluster
        if request.route == STATS and (place := cluster.places.get(request.name)):
            return None if place.node in self.hanging else reply(cluster.stats(place), _HEADERS)
        headers = _QUERY_HEADERS
        path = request.route.removeprefix("GET /v1/")
        if path == "acl/policies":
            return _NO_ACLS
        if path in cluster.lists:
            body, next_page = self._page(path, request)
            headers += next_page
        elif document := self._document(request):
            body = encode(document)
        else:
            return _NOT_FOUND
        if b"gzip" in request.head:
            body = gzip.compress(body, 1)
            headers += "Content-Encoding: gzip\r\n"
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
        elif order == "queue":
            self._nomad.cluster.queue(**json.loads(body))
        elif order == "lists_begun":
            return self._nomad.lists_begun
        else:
            return super().control(order, body)
        return None

    def serve(self, request: Request) -> None:
        if request.route == "GET /v1/event/stream":
            self.send(f"HTTP/1.1 200 OK\r\n{_HEADERS}Connection: close\r\n\r\n".encode())
            query = parse_qsl(urlsplit(request.target).query)
            self._nomad.streams[self] = {value for name, value in query if name == "topic"}
            self._beat()
        elif answer := self._nomad.answer(request):
            asyncio.get_running_loop().call_later(LATENCY, self.send, answer)

    def _beat(self) -> None:
        if self in self._nomad.streams:
            self.send(b"{}\n")
            asyncio.get_running_loop().call_later(HEARTBEAT, self._beat)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._nomad.streams.pop(self, None)


if __name__ == "__main__":
    listen(int(sys.argv[1]), partial(_Connection, _Nomad(Cluster(*map(int, sys.argv[2:])))))
