"""What a new node would be like, from the policy and from the nodes that the pool has or had."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.constraints import NodeTraits, judge
from sherpa_py.kinds.pool.decide.devices import assign, count_suiting, installed_on
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.room import UNLIMITED, Room, less
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.model.nodes import Cluster, Devices, Node, Resources, Shape, Work, total, total_devices
from sherpa_py.support.text import quoted

_ANY_SIZE = Resources(UNLIMITED, UNLIMITED, UNLIMITED)
_UNITS = ("MHz", "MiB", "MiB of disk")  # of the fields of `Resources`


class NodeTemplate:
    """A new node, with its system jobs running. One of unknown size holds anything, so one is ordered.

    Likewise, one whose `devices` are None, for unknown, holds all the work that needs a device.
    """

    def __init__(
        self,
        traits: NodeTraits,
        size: Resources,
        system_jobs: Sequence[Work] = (),
        max_allocations: int = 0,
        devices: Devices | None = None,
    ) -> None:
        self.traits = traits
        self.size = size
        self.max_allocations = max_allocations
        self.devices = devices
        room = Room(size, UNLIMITED, traits, devices=devices or ())
        running = _pack_those_that_fit(system_jobs, room)
        self._free_devices = None if devices is None else room.devices
        used = total([work.shape.size for work in running])
        self.free = less(size, used)
        self._slots = (max_allocations or UNLIMITED) - len(running)
        self._held_ports = {port for work in running for port in work.shape.demands.ports}

    def room(self) -> Room:
        room = Room(self.free, self._slots, self.traits, devices=self._free_devices)
        room.held.update(self._held_ports)
        return room

    @property
    def is_sized(self) -> bool:
        return max(self.size.cpu, self.size.memory) < UNLIMITED

    @property
    def device_count(self) -> int:
        """How many devices the node has, or 0 if that is not known."""
        return sum(count for _, count in self.devices or ())

    def describe_devices(self) -> str:
        """Returns a text such as "4 nvidia/gpu", or "" if the node has none or that is not known."""
        return ", ".join(f"{count} {name}" for name, count in self.devices or ())

    def share_taken_by(self, shape: Shape) -> float:
        """Returns how much one allocation takes of the resource that it takes the most of."""
        share = max(shape.size.cpu / (self.free.cpu or 1), shape.size.memory / (self.free.memory or 1))
        if not shape.devices or self._free_devices is None:
            return share
        for request, needs in total_devices(shape.devices):
            free = count_suiting(self._free_devices, request)
            share = max(share, needs / (free or 1))
        return share

    def why_misfit(self, work: Work) -> str:
        """Returns why such a node could not take the work, or "" if it could."""
        verdict = judge(work.shape.demands, self.traits)
        if verdict.meets is False:
            return f"a new node would not meet {verdict.cause}"
        for needs, free, unit in zip(work.shape.size, self.free, _UNITS, strict=True):
            if needs > free:
                return f"each needs {needs} {unit}, and a new node has {max(free, 0)} free"
        if self._slots <= 0:
            return "system jobs use up a new node's node_max_allocs"
        if self._held_ports.intersection(work.shape.demands.ports):
            return "a system job holds its port on every node"
        return self._why_devices_misfit(work.shape.devices)

    def _why_devices_misfit(self, requests: Devices) -> str:
        free = self._free_devices
        if not requests or free is None or assign(free, requests):
            return ""
        needed = total_devices(requests)
        for request, needs in needed:
            has = count_suiting(free, request)
            if needs > has:
                return f"each needs {needs} of the device {quoted(request)}, and a new node has {has} free"
        listed = " and ".join(f"{needs} of the device {quoted(request)}" for request, needs in needed)
        return f"each needs {listed}, and a new node has too few of one model free"


class NewNode(Struct, frozen=True):
    """Three guesses at the next node that the provider makes."""

    expected: NodeTemplate  # like the smallest of the pool's nodes
    at_best: NodeTemplate  # like the largest
    stated: NodeTemplate  # all that the policy says, and nothing that was learnt
    examples: int  # how many nodes show all this now

    def rules_out(self, work: Work) -> bool:
        """Whether the policy, or several nodes, show that no new node could take the work.

        What only one node shows, or none any more, may not hold for the next.
        """
        if self.stated.why_misfit(work):
            return True
        return self.examples > 1 and bool(self.at_best.why_misfit(work))


def expect_new_node(
    fit: Fit,
    selector: Mapping[str, str],
    cluster: Cluster,
    traits: NodeTraits | None,
    stored: StoredPool,
    examples: Sequence[Node],
) -> NewNode:
    """`examples` are the provider's ready nodes, and `traits` what they, or the last ones, had in common."""
    selected = NodeTraits(selector, complete=False)
    traits = traits or selected
    smallest = Resources(*stored.node_size) if stored.node_size else _ANY_SIZE
    sizes = [smallest, *(node.size for node in examples)]
    largest = Resources(
        max(size.cpu for size in sizes), max(size.memory for size in sizes), max(size.disk for size in sizes)
    )
    system_jobs = [work for work in cluster.work.values() if work.type == "system" and work.count]
    system_jobs = [work for work in system_jobs if _runs_on_new_nodes(work, traits, examples, cluster)]
    fewest_devices = fit.node_devices
    most_devices = fit.node_devices
    if fit.node_devices is None and stored.node_size:
        fewest_devices = stored.node_devices
        most_devices = _most_of_each({stored.node_devices, *map(installed_on, examples)})
    max_allocations = stored.node_max_allocs
    return NewNode(
        expected=NodeTemplate(
            traits, _with_stated(fit, smallest), system_jobs, max_allocations, fewest_devices
        ),
        at_best=NodeTemplate(traits, _with_stated(fit, largest), system_jobs, max_allocations, most_devices),
        stated=NodeTemplate(selected, _with_stated(fit, _ANY_SIZE), devices=fit.node_devices),
        examples=len(examples),
    )


def common_traits(nodes: Sequence[Node]) -> NodeTraits:
    """Returns what all these nodes have in common, and so a new one too."""
    names: set[str] = set()
    drivers: set[str] = set()
    shared_facts = dict(nodes[0].facts)
    shared_ports = nodes[0].reserved_ports
    for node in nodes:
        names.update(node.facts)
        drivers.update(node.drivers)
        if not shared_facts.items() <= node.facts.items():
            shared_facts = dict(shared_facts.items() & node.facts.items())
        shared_ports = tuple(ports for ports in shared_ports if ports in node.reserved_ports)
    facts = {name: None if "unique." in name else shared_facts.get(name) for name in sorted(names)}
    return NodeTraits(facts, frozenset(drivers), shared_ports)


def with_size_of(nodes: Sequence[Node], stored: StoredPool) -> StoredPool:
    """Stores the size and the devices of the smallest of these nodes, for when the pool is empty."""
    cpu = min(node.size.cpu for node in nodes)
    memory = min(node.size.memory for node in nodes)
    disk = min(node.size.disk for node in nodes)
    disk -= disk % 100  # Free disk differs a little at each start, which is no reason to write to the store.
    max_allocations = min((node.max_allocations for node in nodes if node.max_allocations), default=0)
    devices = _fewest_devices(nodes) or stored.node_devices
    return replace(
        stored, node_size=(cpu, memory, disk), node_max_allocs=max_allocations, node_devices=devices
    )


def _fewest_devices(nodes: Sequence[Node]) -> Devices:
    """Returns the devices of the newest node that has the fewest. One with none may yet find its own."""

    def rank(node: Node) -> tuple[int, int]:
        return sum(count for _, count in installed_on(node)), -node.created

    equipped = [node for node in nodes if installed_on(node)]
    if not equipped:
        return ()
    return installed_on(min(equipped, key=rank))


def _most_of_each(of_nodes: Iterable[Devices]) -> Devices:
    most: dict[str, int] = {}
    for devices in of_nodes:
        for name, count in devices:
            most[name] = max(count, most.get(name, 0))
    return tuple(sorted(most.items()))


def _with_stated(fit: Fit, learnt: Resources) -> Resources:
    return Resources(fit.node_cpu or learnt.cpu, fit.node_memory or learnt.memory, learnt.disk)


def _runs_on_new_nodes(work: Work, traits: NodeTraits, examples: Sequence[Node], cluster: Cluster) -> bool:
    """Whether a new node will surely run this system job.

    To leave one out orders too few nodes, which the next decision makes up for. To count one wrongly could
    rule out all work for good.
    """
    demands = work.shape.demands
    meets = judge(demands, traits).meets
    if meets is False:
        return False
    is_datacenter_sure = "*" in demands.datacenters or traits.facts.get("node.datacenter") is not None
    is_fully_judged = is_datacenter_sure and not work.shape.unjudged
    if meets and is_fully_judged:
        return True
    if len(examples) < 2:
        return False  # One node may be the very one that the job is meant for.
    return all(_runs_on(node, work, cluster) for node in examples)


def _runs_on(node: Node, work: Work, cluster: Cluster) -> bool:
    return any(allocation.work == work.name for allocation in cluster.allocations.get(node.id, ()))


def _pack_those_that_fit(system_jobs: Sequence[Work], room: Room) -> list[Work]:
    placed = []
    for work in system_jobs:
        if room.takes(work):
            room.pack(work, 1)
            placed.append(work)
    return placed
