"""A pool's machines, nodes and work, as the decision sees them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import inf
from typing import NamedTuple

from msgspec import Struct

KEEP = "keep_node"  # the meta key, of a node or of work, that spares the node
DISRUPTABLE = "allow_disruption"  # the meta key of work that may pause, or lose its spread, to free a node

Devices = tuple[tuple[str, int], ...]  # names such as nvidia/gpu/T4, in order, each with how many


class Machines(Struct, frozen=True):
    """What a provider says of a pool."""

    desired: int
    instances: tuple[str, ...] | None = None  # booting ones too, but not those being ended; None if untold
    protected: frozenset[str] = frozenset()  # that must not be removed
    unready: str = ""  # why nothing may be changed just now
    floor: int | None = None  # the provider's own limits
    ceiling: int | None = None
    counted: bool = True  # False if the provider is not ready, and `desired` means nothing
    first_hand: bool = False  # it is the cloud's own answer, so a node that it omits is another group's
    zones: Mapping[str, str] = {}  # by instance, if the provider ends instances to even out its zones
    launch_error: str = ""  # why its last launch failed
    sold_out: bool = False  # it can't launch an instance just now
    changed_at: float = -inf  # its last scaling, by anyone
    changed_outward: bool = True


class Resources(NamedTuple):
    cpu: int = 0  # MHz
    memory: int = 0  # MiB
    disk: int = 0


class Constraint(NamedTuple):
    left: str
    operator: str
    right: str

    def __str__(self) -> str:
        return " ".join(filter(None, self))


class Demands(Struct, frozen=True, cache_hash=True):
    """What work asks of a node, apart from room."""

    node_pool: str = "default"
    datacenters: tuple[str, ...] = ("*",)
    constraints: tuple[Constraint, ...] = ()
    drivers: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()  # static ones


class Shape(Struct, frozen=True, cache_hash=True):
    """All that decides where one allocation can go. The many jobs of one batch share it."""

    size: Resources
    demands: Demands = Demands()
    apart_from: str = ""  # the job or group whose allocations it shares no node with
    unjudged: tuple[str, ...] = ()  # needs that only Nomad can weigh, such as volumes
    devices: Devices = ()  # one entry for each request, since Nomad serves each from a single model


class Work(Struct, frozen=True):
    """A task group, in its job's latest version."""

    name: str
    job: str
    shape: Shape
    type: str = "service"
    version: int = 0
    count: int = 1
    queued: int = 0
    keeps_node: bool = False
    disruptable: bool = False
    spread: tuple[str, ...] = ()  # the facts that its allocations are spread over
    moves_at_once: int = 1  # how many of its allocations a drain stops together


class NodeAllocation(Struct, frozen=True, gc=False):
    """An allocation that has not ended, as its node holds it."""

    id: str
    node: str
    work: str
    job: str
    size: Resources
    type: str = "service"
    version: int = 0
    created: int = 0  # Nomad's index
    running: bool = True
    wanted: bool = True  # Nomad has not told it to stop
    ports: tuple[int, ...] = ()
    disconnected: bool = False  # with its node, so Nomad may be replacing it
    devices: Devices = ()


class Node(Struct, frozen=True):
    id: str
    name: str
    size: Resources  # less what the node reserves for itself
    facts: Mapping[str, str]  # by the names that constraints use, such as node.class and meta.rack
    drivers: frozenset[str] = frozenset()
    status: str = "ready"
    eligible: bool = True
    draining: bool = False
    created: int = 0  # Nomad's index
    last_drain: str = ""  # its mark, if it was ours
    drained: bool = False  # the last drain ran to its end
    reserved_ports: tuple[range, ...] = ()
    keep: bool = False
    max_allocations: int = 0  # 0 is no limit
    devices: Devices = ()  # the healthy ones
    registered: float = inf  # the earliest time at which Nomad is known to have had it
    unhealthy_devices: Devices = ()

    @property
    def open(self) -> bool:
        return self.status == "ready" and self.eligible


class Cluster(Struct, frozen=True):
    """Every node and all work, since a pool's work may move to nodes outside it."""

    nodes: Mapping[str, Node]
    allocations: Mapping[str, list[NodeAllocation]]  # by node
    work: Mapping[str, Work]
    own_nodes: frozenset[str] = frozenset()  # that Sherpa runs on, or reaches Nomad through
    hidden: str = ""  # what the token can't see, if that makes it unsafe to remove a node
    hidden_namespace: str = ""  # one that it can't read, which only `doctor` and the log may name

    def load(self, node: Node) -> list[NodeAllocation]:
        """What would have to move if the node went."""
        return [a for a in self.allocations.get(node.id, ()) if a.wanted and a.type != "system"]

    def reserved(self, node: Node) -> Resources:
        return total([a.size for a in self.allocations.get(node.id, ()) if a.wanted])


def job_name(namespace: str, job: str) -> str:
    return f"{namespace}/{job}"


def total(sizes: list[Resources]) -> Resources:
    return Resources(*map(sum, zip(*sizes, strict=True)))


def total_devices(devices: Iterable[tuple[str, int]]) -> Devices:
    """Adds up the counts of each name, and leaves out a name that has none."""
    counts = Counter[str]()
    for name, count in devices:
        counts[name] += count
    return tuple(sorted((name, count) for name, count in counts.items() if count))
