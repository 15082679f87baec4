"""Room on nodes, real or imagined."""

from collections import Counter

from sherpa_py.kinds.pool.decide.constraints import Host
from sherpa_py.model.nodes import Cluster, Node, Resources, Work

UNLIMITED = 2**62


class Room:
    """What is free on one node. It changes as work is packed, within one decision."""

    __slots__ = ("cpu", "disk", "held", "host", "memory", "node", "packed", "slots")

    def __init__(self, size: Resources, slots: int, host: Host, node: Node | None = None) -> None:
        self.cpu, self.memory, self.disk = size
        self.slots = slots  # how many more allocations the node accepts
        self.host, self.node = host, node
        self.held: Counter[str | int] = Counter()  # ports, and the names of jobs and groups
        self.packed = 0

    @classmethod
    def on(cls, node: Node, cluster: Cluster) -> "Room":
        used = cluster.reserved(node)
        free = Resources(*(a - b for a, b in zip(node.size, used, strict=True)))
        wanted = [a for a in cluster.allocations.get(node.id, ()) if a.wanted]
        room = cls(free, (node.max_allocations or UNLIMITED) - len(wanted), Host.of(node), node)
        room.held.update(name for a in wanted for name in (a.work, a.job))
        room.held.update(port for a in wanted for port in a.ports)
        return room

    def takes(self, work: Work) -> int:
        """How many more of this work there is room for."""
        shape, held = work.shape, self.held
        cpu, memory, disk = shape.size
        if cpu > self.cpu or memory > self.memory or disk > self.disk or self.slots <= 0:
            return 0
        if shape.apart_from or shape.demands.ports:
            return 0 if held[shape.apart_from] or any(held[port] for port in shape.demands.ports) else 1
        pairs = ((self.cpu, cpu), (self.memory, memory), (self.disk, disk))
        return min(self.slots, min((free // needed for free, needed in pairs if needed), default=1))

    def pack(self, work: Work, number: int) -> None:
        """A negative number takes it out again."""
        cpu, memory, disk = work.shape.size
        self.cpu -= cpu * number
        self.memory -= memory * number
        self.disk -= disk * number
        self.slots -= number
        self.packed += number
        names: tuple[str | int, ...] = (work.name, work.job, *work.shape.demands.ports)
        for name in names:
            self.held[name] += number
