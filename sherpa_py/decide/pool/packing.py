"""Room on nodes, real or imagined, and what a new node would be like."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from sherpa_py.decide.pool.constraints import Host, judge
from sherpa_py.decide.pool.fit import Fit
from sherpa_py.decide.pool.model import Cluster, Node, Resources, Work, total
from sherpa_py.decide.pool.settings import PoolSpec

UNLIMITED = 2**62


class Room:
    """What is free on one node. It changes as work is packed, within one decision."""

    __slots__ = ("cpu", "disk", "held", "host", "memory", "node", "packed")

    def __init__(self, size: Resources, host: Host, node: Node | None = None) -> None:
        self.cpu, self.memory, self.disk = size
        self.host, self.node = host, node
        self.held: Counter[str | int] = Counter()  # ports, and the names of jobs and groups
        self.packed = 0

    @classmethod
    def on(cls, node: Node, cluster: Cluster) -> "Room":
        used = cluster.reserved(node)
        room = cls(Resources(*(a - b for a, b in zip(node.size, used, strict=True))), Host.of(node), node)
        wanted = [a for a in cluster.allocations.get(node.id, ()) if a.wanted]
        room.held.update(name for a in wanted for name in (a.work, a.job))
        room.held.update(port for a in wanted for port in a.ports)
        return room

    def takes(self, work: Work) -> int:
        """How many more of this work there is room for."""
        shape, held = work.shape, self.held
        cpu, memory, disk = shape.size
        if cpu > self.cpu or memory > self.memory or disk > self.disk:
            return 0
        if shape.apart_from or shape.demands.ports:
            return 0 if held[shape.apart_from] or any(held[port] for port in shape.demands.ports) else 1
        pairs = ((self.cpu, cpu), (self.memory, memory), (self.disk, disk))
        return min((free // needed for free, needed in pairs if needed), default=1)

    def pack(self, work: Work, number: int) -> None:
        """A negative number takes it out again."""
        cpu, memory, disk = work.shape.size
        self.cpu -= cpu * number
        self.memory -= memory * number
        self.disk -= disk * number
        self.packed += number
        names: tuple[str | int, ...] = (work.name, work.job, *work.shape.demands.ports)
        for name in names:
            self.held[name] += number


class Template(Struct, frozen=True):
    """A new node, with its system jobs running."""

    host: Host
    size: Resources | None  # None until the policy or a node has told it
    system: tuple[Work, ...]

    @property
    def free(self) -> Resources:
        """A node of unknown size is taken to hold anything, so that one is ordered and shows it."""
        used = total([work.shape.size for work in self.system])
        size = self.size or Resources(UNLIMITED, UNLIMITED, UNLIMITED)
        return Resources(*(a - b for a, b in zip(size, used, strict=True)))

    def room(self) -> Room:
        room = Room(self.free, self.host)
        room.held.update(port for work in self.system for port in work.shape.demands.ports)
        return room


def likeness(nodes: Sequence[Node]) -> Host:
    """What all these nodes have in common, and so a new one too."""
    facts: dict[str, str | None] = dict.fromkeys({name for node in nodes for name in node.facts})
    shared = set(nodes[0].facts.items())
    for node in nodes:
        shared.intersection_update(node.facts.items())
    facts.update((name, value) for name, value in shared if "unique." not in name)
    return Host(facts, frozenset().union(*(node.drivers for node in nodes)), nodes[0].reserved_ports)


def selected(pool: PoolSpec) -> Host:
    return Host(pool.selector, complete=False)


def template(fit: Fit, host: Host, learnt: Resources | None, cluster: Cluster) -> Template:
    size = learnt
    if fit.node_cpu or fit.node_memory:
        known = learnt or Resources(UNLIMITED, UNLIMITED, UNLIMITED)
        size = Resources(fit.node_cpu or known.cpu, fit.node_memory or known.memory, known.disk)
    system = (work for work in cluster.work.values() if work.type == "system")
    return Template(host, size, tuple(w for w in system if judge(w.shape.demands, host).meets is not False))
