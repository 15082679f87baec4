"""Shares a bounded number of connections out, so that no client and no route can shut the others out.

A connection needs a seat. When all are taken, the one that has been without a request for longest loses its
seat to the newcomer. Refusing the newcomer would let silent clients shut everybody out.

Requests can't take all seats either. A route may have only a few times as many as there are seats without
one, so it gets 80% at most, and less when other routes are busy too. At that bound, a slow client of the same
route makes way. If there is none, the new request is refused.
"""

import asyncio
from collections import Counter, OrderedDict
from typing import Protocol

from sherpa_py.gateway.answers import unavailable
from sherpa_py.gateway.site import Site

REQUESTS_PER_SPARE_SEAT = 4


class Seated(Protocol):
    def drop(self) -> None: ...

    def look(self, now: float) -> None: ...

    def take_no_more(self) -> None: ...


class Seating:
    def __init__(self, seats: int) -> None:
        self.everyone: set[Seated] = set()
        self.dropped: Counter[str] = Counter()  # by reason
        self.is_empty = asyncio.Event()
        self.is_empty.set()
        self._seats = seats
        self._requests = 0
        self._without_request: OrderedDict[Seated, None] = OrderedDict()  # the longest comes first
        self._slow: dict[Site, set[Seated]] = {}  # at the last look

    def enter(self, newcomer: Seated) -> None:
        self.everyone.add(newcomer)
        self.is_empty.clear()
        self._without_request[newcomer] = None
        if len(self.everyone) > self._seats:
            self.drop(next(iter(self._without_request)), "crowded")

    def leave(self, client: Seated) -> None:
        self.everyone.discard(client)
        self._without_request.pop(client, None)
        if not self.everyone:
            self.is_empty.set()

    def drop(self, client: Seated, reason: str) -> None:
        self.dropped[reason] += 1
        self.leave(client)
        client.drop()

    def begin_request(self, client: Seated, site: Site) -> None:
        """Raises NotServedError."""
        if site.requests >= REQUESTS_PER_SPARE_SEAT * (self._seats - self._requests - 1):
            slow = self._slow.get(site)
            if not slow:
                raise unavailable("busy", "it has too many requests at once", 1)
            self.drop(slow.pop(), "crowded")
        del self._without_request[client]
        self._requests += 1
        site.requests += 1

    def end_request(self, client: Seated, site: Site) -> None:
        self._requests -= 1
        site.requests -= 1
        if site in self._slow:
            self._slow[site].discard(client)
        if client in self.everyone:
            self._without_request[client] = None

    def note_slow(self, client: Seated, site: Site) -> None:
        self._slow.setdefault(site, set()).add(client)

    def look_at_everyone(self, now: float) -> None:
        self._slow = {}
        for client in list(self.everyone):
            client.look(now)
