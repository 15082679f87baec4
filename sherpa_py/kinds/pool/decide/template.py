"""What a new node would be like, from the policy and from the nodes that the pool has or had."""

from collections.abc import Sequence

from msgspec import Struct

from sherpa_py.kinds.pool.decide.constraints import Host, judge
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.packing import UNLIMITED, Room
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.model.nodes import Cluster, Node, Resources, Work, total

_ANY_SIZE = Resources(UNLIMITED, UNLIMITED, UNLIMITED)


class Template(Struct, frozen=True):
    """A new node, with its system jobs running. One of unknown size holds anything, so one is ordered."""

    host: Host
    size: Resources
    system: tuple[Work, ...] = ()
    max_allocations: int = 0

    @property
    def free(self) -> Resources:
        used = total([work.shape.size for work in self.system])
        return Resources(*(a - b for a, b in zip(self.size, used, strict=True)))

    def room(self) -> Room:
        room = Room(self.free, (self.max_allocations or UNLIMITED) - len(self.system), self.host)
        room.held.update(port for work in self.system for port in work.shape.demands.ports)
        return room

    def misfit(self, work: Work) -> str:
        """Why it could not take the work."""
        verdict = judge(work.shape.demands, self.host)
        if verdict.meets is False:
            return f"a new node would not meet {verdict.cause}"
        for needs, free, unit in zip(work.shape.size, self.free, ("MHz", "MiB", "MiB of disk"), strict=True):
            if needs > free:
                return f"each needs {needs} {unit}, and a new node has {max(free, 0)} free"
        room = self.room()
        if room.slots <= 0:
            return "system jobs use up a new node's node_max_allocs"
        return "" if room.takes(work) else "a system job holds its port on every node"


class NewNode(Struct, frozen=True):
    expected: Template  # like the smallest of the pool's nodes
    at_best: Template  # like the largest
    stated: Template  # all that the policy says, and nothing that was learnt
    models: int  # the nodes that show all this now


def likeness(nodes: Sequence[Node]) -> Host:
    """What all these nodes have in common, and so a new one too."""
    facts: dict[str, str | None] = dict.fromkeys({name for node in nodes for name in node.facts})
    shared = set(nodes[0].facts.items())
    for node in nodes:
        shared.intersection_update(node.facts.items())
    facts.update((name, value) for name, value in shared if "unique." not in name)
    ports = tuple(span for span in nodes[0].reserved_ports if all(span in n.reserved_ports for n in nodes))
    return Host(facts, frozenset().union(*(node.drivers for node in nodes)), ports)


def selected(pool: PoolSettings) -> Host:
    return Host(pool.selector, complete=False)


def new_node(
    fit: Fit,
    pool: PoolSettings,
    host: Host | None,
    record: StoredPool,
    models: Sequence[Node],
    cluster: Cluster,
) -> NewNode:
    host = host or selected(pool)
    smallest = Resources(*record.node_size) if record.node_size else _ANY_SIZE
    largest = Resources(*map(max, zip(smallest, *(node.size for node in models), strict=True)))
    candidates = [work for work in cluster.work.values() if _is_on_every_node(work, host, models, cluster)]

    def template(learnt: Resources) -> Template:
        size = _with_stated(fit, learnt)
        return Template(host, size, _with_room(candidates, size, host), record.node_max_allocs)

    stated = Template(selected(pool), _with_stated(fit, _ANY_SIZE))
    return NewNode(template(smallest), template(largest), stated, len(models))


def _with_stated(fit: Fit, learnt: Resources) -> Resources:
    return Resources(fit.node_cpu or learnt.cpu, fit.node_memory or learnt.memory, learnt.disk)


def _is_on_every_node(work: Work, host: Host, models: Sequence[Node], cluster: Cluster) -> bool:
    """Whether this is a system job that a new node will surely run.

    To leave one out orders too few nodes, which the next decision makes up for. To count one wrongly could
    rule out all work for good.
    """
    if work.type != "system" or not work.count:
        return False
    demands = work.shape.demands
    meets = judge(demands, host).meets
    in_datacenter = "*" in demands.datacenters or host.facts.get("node.datacenter") is not None
    if meets and in_datacenter and not work.shape.unjudged:
        return True
    if meets is False or len(models) < 2:  # one node may be the very one that it is meant for
        return False
    return all(any(a.work == work.name for a in cluster.allocations.get(node.id, ())) for node in models)


def _with_room(system: Sequence[Work], size: Resources, host: Host) -> tuple[Work, ...]:
    room = Room(size, UNLIMITED, host)
    placed = []
    for work in system:
        if room.takes(work):
            room.pack(work, 1)
            placed.append(work)
    return tuple(placed)
