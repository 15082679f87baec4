"""The room on one node, real or imagined."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from sherpa_py.kinds.pool.decide.constraints import NodeTraits
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.model.nodes import Node, NodeAllocation, Resources, Shape, Work, total

UNLIMITED = 2**62

Holding = str | int  # what an allocation holds on its node: a port, or the name of its job or group


class Room:
    """What is free on one node. It changes as work is packed, within one decision."""

    def __init__(
        self, free: Resources, slots: int, traits: NodeTraits, allocations: Sequence[NodeAllocation] = ()
    ) -> None:
        """`free` and `slots` are what the node's allocations leave."""
        self.cpu = free.cpu
        self.memory = free.memory
        self.disk = free.disk
        self.slots = slots  # how many more allocations the node accepts
        self.traits = traits
        self.packed = 0  # allocations that this decision has put here
        self._allocations = allocations

    @classmethod
    def on(cls, node: Node, seen: PoolObservation) -> "Room":
        allocations = seen.cluster.allocations.get(node.id, ())
        slots = UNLIMITED
        if node.max_allocations:
            slots = node.max_allocations - sum(allocation.wanted for allocation in allocations)
        return cls(less(node.size, seen.reserved[node.id]), slots, NodeTraits.of(node), allocations)

    @cached_property
    def held(self) -> Counter[Holding]:
        """What is held on the node, and by how many. Most rooms are never asked, so it is counted late."""
        held: list[Holding] = []
        for allocation in self._allocations:
            if allocation.wanted:
                held += (allocation.work, allocation.job, *allocation.ports)
        return Counter(held)

    def takes(self, work: Work) -> int:
        """Returns how many more allocations of this work there is room for."""
        cpu, memory, disk = work.shape.size
        is_too_small = cpu > self.cpu or memory > self.memory or disk > self.disk
        if is_too_small or self.slots <= 0:
            return 0
        if exclusive := exclusive_holdings(work.shape):
            return 1 if self.held.keys().isdisjoint(exclusive) else 0
        amounts = ((self.cpu, cpu), (self.memory, memory), (self.disk, disk))
        fitting = [free // needed for free, needed in amounts if needed]
        return min(self.slots, min(fitting, default=1))

    def pack(self, work: Work, number: int) -> None:
        self._use(work.shape.size, number)
        self.held.update(holdings(work))

    def unpack(self, work: Work) -> None:
        """Takes out an allocation that was packed by itself."""
        self._use(work.shape.size, -1)
        self.held -= Counter(holdings(work))

    def _use(self, size: Resources, number: int) -> None:
        self.cpu -= size.cpu * number
        self.memory -= size.memory * number
        self.disk -= size.disk * number
        self.slots -= number
        self.packed += number


def share_reserved(node: Node, allocations: Sequence[NodeAllocation]) -> float:
    """Returns how much these allocations reserve of the resource that they take the most of, from 0 to 1."""
    used = total([allocation.size for allocation in allocations])
    return max(used.cpu / (node.size.cpu or 1), used.memory / (node.size.memory or 1))


def less(size: Resources, used: Resources) -> Resources:
    return Resources(size.cpu - used.cpu, size.memory - used.memory, size.disk - used.disk)


def holdings(work: Work) -> tuple[Holding, ...]:
    """Returns what an allocation of the work holds on its node."""
    return (work.name, work.job, *work.shape.demands.ports)


def exclusive_holdings(shape: Shape) -> tuple[Holding, ...]:
    """Returns what nothing else on the node may hold: static ports, and the name in `distinct_hosts`."""
    if shape.apart_from:
        return (shape.apart_from, *shape.demands.ports)
    return shape.demands.ports
