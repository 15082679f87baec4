"""The room on one node, real or imagined."""

from collections import Counter

from sherpa_py.kinds.pool.decide.constraints import NodeTraits
from sherpa_py.model.nodes import Cluster, Node, Resources, Shape, Work

UNLIMITED = 2**62

Holding = str | int  # what an allocation holds on its node: a port, or the name of its job or group


class Room:
    """What is free on one node. It changes as work is packed, within one decision."""

    __slots__ = ("cpu", "disk", "held", "memory", "packed", "slots", "traits")

    def __init__(self, free: Resources, slots: int, traits: NodeTraits) -> None:
        self.cpu = free.cpu
        self.memory = free.memory
        self.disk = free.disk
        self.slots = slots  # how many more allocations the node accepts
        self.traits = traits
        self.held: Counter[Holding] = Counter()
        self.packed = 0  # allocations that this decision has put here

    @classmethod
    def on(cls, node: Node, cluster: Cluster) -> "Room":
        room = cls(node.size, node.max_allocations or UNLIMITED, NodeTraits.of(node))
        held: list[Holding] = []
        for allocation in cluster.allocations.get(node.id, ()):
            if allocation.wanted:
                room._use(allocation.size, 1)
                held += (allocation.work, allocation.job, *allocation.ports)
        room.held.update(held)
        return room

    def takes(self, work: Work) -> int:
        """Returns how many more allocations of this work there is room for."""
        shape = work.shape
        cpu, memory, disk = shape.size
        is_too_small = cpu > self.cpu or memory > self.memory or disk > self.disk
        if is_too_small or self.slots <= 0:
            return 0
        if exclusive := exclusive_holdings(shape):
            return 0 if any(holding in self.held for holding in exclusive) else 1
        amounts = ((self.cpu, cpu), (self.memory, memory), (self.disk, disk))
        fitting = [free // needed for free, needed in amounts if needed]
        return min(self.slots, min(fitting, default=1))

    def pack(self, work: Work, number: int) -> None:
        """Puts this many allocations here. A negative number takes them out again."""
        self._use(work.shape.size, number)
        self.packed += number
        for holding in holdings(work):
            self.held[holding] = self.held.get(holding, 0) + number
            if not self.held[holding]:
                del self.held[holding]

    def _use(self, size: Resources, number: int) -> None:
        self.cpu -= size.cpu * number
        self.memory -= size.memory * number
        self.disk -= size.disk * number
        self.slots -= number


def holdings(work: Work) -> tuple[Holding, ...]:
    """Returns what an allocation of the work holds on its node."""
    return (work.name, work.job, *work.shape.demands.ports)


def exclusive_holdings(shape: Shape) -> tuple[Holding, ...]:
    """Returns what nothing else on the node may hold: static ports, and the name in `distinct_hosts`."""
    if shape.apart_from:
        return (shape.apart_from, *shape.demands.ports)
    return shape.demands.ports
