"""The room on one node, real or imagined."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from sherpa_py.kinds.pool.decide.constraints import NodeTraits
from sherpa_py.kinds.pool.decide.devices import allocations_served, assign, without
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.model.nodes import Devices, Node, NodeAllocation, Resources, Shape, Work, total, total_devices

UNLIMITED = 2**62

Holding = str | int  # what an allocation holds on its node: a port, or the name of its job or group


class Room:
    """What is free on one node. It changes as work is packed, within one decision."""

    def __init__(
        self,
        free: Resources,
        slots: int,
        traits: NodeTraits,
        allocations: Sequence[NodeAllocation] = (),
        devices: Devices | None = (),
    ) -> None:
        """`free`, `slots` and `devices` are what the node's allocations leave."""
        self.cpu = free.cpu
        self.memory = free.memory
        self.disk = free.disk
        self.slots = slots  # how many more allocations the node accepts
        self.devices = devices  # None on a new node whose devices are not known
        self.traits = traits
        self.packed = 0  # allocations that this decision has put here
        self._allocations = allocations

    @classmethod
    def on(cls, node: Node, seen: PoolObservation) -> "Room":
        allocations = seen.cluster.allocations.get(node.id, ())
        slots = UNLIMITED
        if node.max_allocations:
            slots = node.max_allocations - sum(allocation.wanted for allocation in allocations)
        devices = node.devices
        if devices:
            devices = without(devices, _devices_of([each for each in allocations if each.wanted]))
        return cls(less(node.size, seen.reserved[node.id]), slots, NodeTraits.of(node), allocations, devices)

    @cached_property
    def held(self) -> Counter[Holding]:
        """What is held on the node, and by how many. Most rooms are never asked, so it is counted late."""
        held: list[Holding] = []
        for allocation in self._allocations:
            if allocation.wanted:
                held += (allocation.work, allocation.job, *allocation.ports)
        return Counter(held)

    @cached_property
    def _assigned(self) -> defaultdict[str, list[Devices]]:
        """By group, the devices of each allocation that this decision has put here."""
        return defaultdict(list)

    def is_trial_for(self, shape: Shape) -> bool:
        """Whether the shape needs devices, and nobody knows if this node has any.

        One such node is tried for all of that work, so the work uses up nothing on it.
        """
        return self.devices is None and bool(shape.devices)

    def takes(self, work: Work) -> int:
        """Returns how many more allocations of this work there is room for."""
        cpu, memory, disk = work.shape.size
        is_too_small = cpu > self.cpu or memory > self.memory or disk > self.disk
        if is_too_small or self.slots <= 0:
            return 0
        most = self.slots
        if work.shape.devices:
            if self.devices is None:
                return UNLIMITED  # See `is_trial_for`.
            most = min(most, allocations_served(self.devices, work.shape.devices))
        if exclusive := exclusive_holdings(work.shape):
            return min(most, 1) if self.held.keys().isdisjoint(exclusive) else 0
        amounts = ((self.cpu, cpu), (self.memory, memory), (self.disk, disk))
        fitting = [free // needed for free, needed in amounts if needed]
        return min(most, min(fitting, default=1))

    def pack(self, work: Work, number: int) -> None:
        self.packed += number
        if self.is_trial_for(work.shape):
            return
        self._use(work.shape.size, number)
        self.held.update(holdings(work))
        if work.shape.devices:
            self._take_devices(work, number)

    def unpack(self, work: Work) -> None:
        """Takes out an allocation that was packed by itself."""
        self.packed -= 1
        if self.is_trial_for(work.shape):
            return
        self._use(work.shape.size, -1)
        self.held -= Counter(holdings(work))
        if work.shape.devices:
            self._give_back_devices(work)

    def _use(self, size: Resources, number: int) -> None:
        self.cpu -= size.cpu * number
        self.memory -= size.memory * number
        self.disk -= size.disk * number
        self.slots -= number

    def _take_devices(self, work: Work, number: int) -> None:
        """Work that is packed although its devices don't fit takes none."""
        free = self.devices or ()
        for _ in range(number):
            taken = assign(free, work.shape.devices) or ()
            self._assigned[work.name].append(taken)
            free = without(free, taken)
        self.devices = free

    def _give_back_devices(self, work: Work) -> None:
        free = self.devices or ()
        self.devices = total_devices(free + self._assigned[work.name].pop())


def share_reserved(node: Node, allocations: Sequence[NodeAllocation]) -> float:
    """Returns how much these allocations reserve of the resource that they take the most of, from 0 to 1."""
    used = total([allocation.size for allocation in allocations])
    share = max(used.cpu / (node.size.cpu or 1), used.memory / (node.size.memory or 1))
    if not node.devices and not node.unhealthy_devices:
        return share
    healthy = dict(node.devices)
    for device, held in _devices_of(allocations):
        share = max(share, held / max(healthy.get(device, 0), held))
    return share


def _devices_of(allocations: Sequence[NodeAllocation]) -> Devices:
    return total_devices(held for allocation in allocations for held in allocation.devices)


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
