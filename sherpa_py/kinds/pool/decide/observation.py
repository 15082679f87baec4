"""A pool at one moment: its provider's status, Nomad's nodes and work, and our own recent calls."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct

from sherpa_py.kinds.pool.decide.peers import Peer
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.model.limits import Limit, Rank
from sherpa_py.model.nodes import Cluster, Machines, Node, Resources, total
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import Observation
from sherpa_py.scaling.inputs import CountInputs


class OpenCall(Struct, frozen=True):
    """A call to the provider whose outcome is not known yet."""

    count: int
    instances: tuple[str, ...] = ()  # that it removes
    error: str = ""


class LastOrder(Struct, frozen=True):
    """The count that we last set the pool to, and when we last raised it."""

    count: int = 0
    time: float = -inf


class Setback(Struct, frozen=True):
    """A write that failed. Its direction is not tried again for a while."""

    reason: Reason
    cause: str
    until: float
    outward: bool = False


class PoolObservation(Observation, frozen=True, kw_only=True):
    """All that a decision sees of a pool. Its `count` is what the provider is set to."""

    pool: PoolSettings
    machines: Machines
    cluster: Cluster
    members: list[Node]  # the nodes that the pool's policy selects
    reserved: Mapping[str, Resources]  # by node ID, for every node; it is slow to add up, and often needed
    name: str = ""  # of the pool
    peers: tuple[Peer, ...] = ()  # the other pools with `fit`, if this one has it
    others: Mapping[str, str] = {}  # by node ID, another pool that selects it
    id_key: str | None = None  # the node attribute or meta key that holds an instance's ID
    provider_drains: bool = False  # the provider is a plugin, which picks and drains nodes by itself
    percent: Mapping[str, float] = {}  # reserved, of the nodes that take work
    call: OpenCall | None = None
    removed: Mapping[str, float] = {}  # the instances of the latest scale-in, and its time
    last_order: LastOrder = LastOrder()
    setbacks: tuple[Setback, ...] = ()  # one for each direction at most
    readable_since: float = -inf  # when readings came back, after failing for more than a moment
    unbriefed: bool = False  # the last leader kept its checkpoints where this one can't read them

    def instance(self, node: Node) -> str:
        """Returns the ID of the instance that the node says it runs on, or "" if it does not say."""
        if not self.id_key:
            return node.name
        return node.facts.get(f"attr.{self.id_key}") or node.facts.get(f"meta.{self.id_key}", "")

    def peer(self, name: str) -> Peer | None:
        return next((peer for peer in self.peers if peer.name == name), None)

    def nodes_of(self, pool: str) -> list[Node]:
        """Returns the nodes of this pool or of another."""
        if pool == self.name:
            return self.members
        return [self.cluster.nodes[node_id] for node_id, name in self.others.items() if name == pool]

    def setback(self, outward: bool) -> Setback | None:
        return next((setback for setback in self.setbacks if setback.outward == outward), None)

    def usage(self) -> dict[str, float]:
        return dict(self.percent)

    @property
    def above_providers_floor(self) -> int:
        """How far the provider's own minimum lets the count fall."""
        return max(self.count - (self.machines.floor or 0), 0)

    def newest_node(self) -> int:
        """Returns Nomad's index of the node that registered last, in any pool."""
        return max((node.created for node in self.cluster.nodes.values()), default=0)


class PoolInputs(CountInputs, frozen=True, kw_only=True):
    seen: PoolObservation
    needs_a_listing_to_shrink: bool = False  # a call is next, and its provider drains nodes by itself


def look_at(
    pool: PoolSettings,
    others: Mapping[str, PoolSettings],
    machines: Machines,
    cluster: Cluster,
    id_key: str | None = None,
    provider_drains: bool = False,
) -> PoolObservation:
    """Picks the pool's nodes out of the cluster. `id_key` and `provider_drains` describe its provider."""
    nodes = cluster.nodes.values()
    members = [node for node in nodes if pool.selects(node)]
    reserved = {node.id: cluster.reserved(node) for node in nodes}
    selected_by_others = {}
    for name, other in others.items():
        selected_by_others.update({node.id: name for node in nodes if other.selects(node)})
    return PoolObservation(
        count=machines.desired,
        limits=(Limit(Rank.PLATFORM, "the provider's own limit", machines.floor, machines.ceiling),),
        scaled_at=machines.changed_at,
        scaled_out=machines.changed_outward,
        pool=pool,
        machines=machines,
        cluster=cluster,
        members=members,
        reserved=reserved,
        others=selected_by_others,
        id_key=pool.id_key or id_key,
        provider_drains=provider_drains,
        percent=percent_reserved(reserved, [node for node in members if node.open]),
    )


def percent_reserved(
    reserved_by_node: Mapping[str, Resources], nodes: list[Node], booting: int = 0
) -> dict[str, float]:
    """Returns how much of these nodes is reserved. Booting instances count as empty nodes of mean size."""
    if not nodes:
        return {}
    reserved = total([reserved_by_node[node.id] for node in nodes])
    size = total([node.size for node in nodes])
    percent_joined = 100 * len(nodes) / (len(nodes) + booting)
    percent = {}
    if size.cpu > 0:
        percent["cpu"] = percent_joined * reserved.cpu / size.cpu
    if size.memory > 0:
        percent["memory"] = percent_joined * reserved.memory / size.memory
    return percent
