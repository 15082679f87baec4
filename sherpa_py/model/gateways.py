"""What a gateway and the leader tell each other.

A gateway posts a `GatewayReport` to `/v1/gateways/{id}` every second, one at a time, and gets a
`GatewayReply`. It posts sooner when it begins to hold a route's requests, and when an allocation has drained.

Each process is a gateway of its own, with an ID that it makes up at its start. The leader stores that ID
before it sends any route, so every leader knows of every gateway that may be passing requests on.
"""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from sherpa_py.model.allocations import Allocation, Phase

# All of these are in seconds.
REPORT_EVERY = 1
SILENT_AFTER = 5  # without a report, after which a gateway's requests are unknown
GONE_AFTER = 60  # likewise, after which it is no longer waited for
DRAIN_LASTS = 30  # without a reply, after which a gateway uses draining allocations again
BURST_SPAN = 2
MEAN_SPAN = 10

GATEWAY_ID = r"^[0-9a-f]{8,32}$"

_Amount = Annotated[float, Meta(ge=0, le=1e9)]
_Count = Annotated[int, Meta(ge=0, le=10**9)]
_Text = Annotated[str, Meta(max_length=500)]


class HttpSettings(Struct, frozen=True, rename="pascal"):
    """What a group's policy says of its requests."""

    hosts: tuple[str, ...]  # in lower-case ASCII, with no port or last dot; the first names the route
    port: str  # a label
    ready_path: str = ""
    wait: float = 60  # the longest that a request is held
    # A request is quiet if its path is or lies under one of these, or its User-Agent has one in any case.
    # It is passed on if an allocation is ready, but is never held, and is no part of the route's `RouteLoad`.
    quiet_paths: tuple[str, ...] = ()
    quiet_agents: tuple[str, ...] = ()


class Backend(Struct, frozen=True, rename="pascal"):
    """Where one allocation listens."""

    allocation: str
    address: str
    port: int


class Route(Struct, frozen=True, rename="pascal"):
    namespace: str
    job: str
    group: str
    settings: HttpSettings
    backends: tuple[Backend, ...]  # as the leader has them, for a gateway that can't follow Nomad itself
    # By allocation, since when. They get no new requests. One that has left this goes on draining unless it
    # is among the `backends`, since it may have been stopped a moment before the gateway learns that.
    draining: dict[str, float] = {}
    # The scale-in is not to 0. So while no other allocation is ready, the draining ones go on serving.
    some_stay: bool = False
    port_is_dynamic: bool = False
    former_port: str = ""  # the label from before a release, for the allocations that lack the new one

    @property
    def name(self) -> str:
        return self.settings.hosts[0]


class RouteLoad(Struct, frozen=True, rename="pascal"):
    """One route's requests at one gateway, without the quiet ones."""

    held: _Count = 0  # now
    # The mean number in flight at allocations, over the last BURST_SPAN and MEAN_SPAN.
    burst: _Amount = 0
    mean: _Amount = 0
    idle_for: _Amount = 0  # since the last one ended; 0 while one is held or in flight
    queued: _Count = 0  # of the held ones, those that wait for an allocation which has been ready before


class GatewayReport(Struct, frozen=True, rename="pascal"):
    name: _Text  # for people: its host and its port
    sequence: _Count  # counts up, so that a report which was held up is passed over
    table: _Text = ""  # the version of the routes that it has
    # By the route's name. One is left out once its mean is 0 and the leader has heard of its last request.
    loads: dict[str, RouteLoad] = {}
    drained: dict[str, float] = {}  # those of the routes' `draining` that have no request in flight
    unready: dict[str, _Text] = {}  # by allocation, why it has not been ready for a long time
    nomad_problem: _Text = ""  # why it can't follow the allocations by itself
    leaving: bool = False  # its last report: it takes no more requests, and has none in flight


class Obstacle(Struct, frozen=True, rename="pascal"):
    """Why a group has no allocation to take requests."""

    cause: str  # a clause that anybody may be shown, such as "the cluster has no room for it"
    lasts: bool = False  # until an operator acts, so no request should be held


class GatewayReply(Struct, frozen=True, rename="pascal"):
    table: str
    routes: tuple[Route, ...] | None = None  # None if the gateway has this version, or must keep its own
    obstacles: dict[str, Obstacle] = {}  # by the route's name, for those that the report has a `RouteLoad` of


def backends_of(allocations: Iterable[Allocation], route: Route) -> tuple[Backend, ...]:
    """Those that may be listening on the route's port. A canary gets no requests until it has been promoted.

    A client takes up to a second to tell Nomad that an allocation runs, so a pending one is tried too. But
    on a static port, whoever listens then may still be the allocation that it replaces.
    """
    backends = []
    for allocation in allocations:
        is_running = allocation.phase in (Phase.RUNNING, Phase.MIGRATING)
        may_listen = is_running or (route.port_is_dynamic and allocation.phase is Phase.PENDING)
        if not may_listen or allocation.canary:
            continue
        places = {label: (address, port) for label, address, port in allocation.ports if address}
        place = places.get(route.settings.port) or places.get(route.former_port)
        if place:
            backends.append(Backend(allocation.id, *place))
    return tuple(backends)
