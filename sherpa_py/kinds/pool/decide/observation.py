"""A pool at one moment, and what its decision leaves for the next and for reports."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct

from sherpa_py.kinds.pool.decide.account import Account
from sherpa_py.kinds.pool.decide.constraints import Host
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.model.limits import Limit, Rank
from sherpa_py.model.nodes import Cluster, Machines, Node
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import Observation
from sherpa_py.scaling.inputs import CountInputs, CountState


class Call(Struct, frozen=True):
    """A call to the provider whose outcome is not recorded yet."""

    count: int
    instances: tuple[str, ...] = ()  # that it removes
    error: str = ""


class Order(Struct, frozen=True):
    """The count that we last set the pool to, and when we last raised it."""

    count: int = 0
    time: float = -inf


class Setback(Struct, frozen=True):
    """A write that failed. Its direction is not tried again for a while."""

    reason: Reason
    cause: str
    until: float
    outward: bool = False


class Wait(Struct, frozen=True):
    since: float
    placed: int  # Nomad's index of the group's newest allocation at that time


class PoolWatch(Struct, frozen=True):
    """What this leader has seen of a pool over time. It outlasts an evaluation that got no readings."""

    seen_at: float = -inf
    watched_since: float = -inf  # without a long gap
    unneeded_since: Mapping[str, float] = {}  # by node ID
    surplus_since: Mapping[str, float] = {}  # by node ID, for those that should be gone soon
    unsteady_since: Mapping[str, float] = {}  # by node ID, for those that initialize or drain
    disconnected_since: Mapping[str, float] = {}  # by node ID
    newest_node: int | None = None  # Nomad's index of it, in any pool
    queued_since: Mapping[object, float] = {}  # by the work's shape and the nodes on offer
    waits: Mapping[str, Wait] = {}  # by group
    desired: int | None = None
    filled: int = 0  # how much of that has been ready nodes at one time
    listed: frozenset[str] | None = None
    likeness: Host | None = None  # of the nodes that the pool last had
    examined: frozenset[str] = frozenset()
    account: Account = Account()


class PoolObservation(Observation, frozen=True, kw_only=True):
    pool: PoolSettings
    machines: Machines
    cluster: Cluster
    members: list[Node]
    others: Mapping[str, str] = {}  # by node ID, another pool that selects it
    id_key: str | None = None
    provider_drains: bool = False
    percent: Mapping[str, float] = {}  # reserved, of the nodes that take work
    call: Call | None = None
    removed: Mapping[str, float] = {}  # the instances of the latest scale-in, and its time
    last_order: Order = Order()
    setbacks: tuple[Setback, ...] = ()  # one for each direction at most
    readable_since: float = -inf  # when readings came back, after failing for more than a moment
    unbriefed: bool = False  # the last leader kept its records where this one can't read them

    def instance(self, node: Node) -> str:
        if not self.id_key:
            return node.name
        return node.facts.get(f"attr.{self.id_key}") or node.facts.get(f"meta.{self.id_key}", "")

    def setback(self, outward: bool) -> Setback | None:
        return next((setback for setback in self.setbacks if setback.outward == outward), None)

    def usage(self) -> dict[str, float]:
        return dict(self.percent)


class PoolInputs(CountInputs, frozen=True, kw_only=True):
    seen: PoolObservation


class PoolState(CountState, frozen=True, kw_only=True):
    """What one decision for a pool passes to the next."""

    stored: StoredPool = StoredPool()
    watch: PoolWatch = PoolWatch()


def look_at(
    pool: PoolSettings,
    others: Mapping[str, PoolSettings],
    machines: Machines,
    cluster: Cluster,
    id_key: str | None = None,
    provider_drains: bool = False,
) -> PoolObservation:
    """The last two are the provider's."""
    nodes = cluster.nodes.values()
    members = [node for node in nodes if pool.selects(node)]
    return PoolObservation(
        count=machines.desired,
        limits=(Limit(Rank.PLATFORM, "the provider's own limit", machines.floor, machines.ceiling),),
        scaled_at=machines.changed_at,
        scaled_out=machines.changed_outward,
        pool=pool,
        machines=machines,
        cluster=cluster,
        members=members,
        others={node.id: name for name, other in others.items() for node in nodes if other.selects(node)},
        id_key=pool.id_key or id_key,
        provider_drains=provider_drains,
        percent=percent_reserved(cluster, [node for node in members if node.open]),
    )


def percent_reserved(cluster: Cluster, nodes: list[Node], booting: int = 0) -> dict[str, float]:
    """Instances on the way count as empty nodes of the mean size."""
    used = [cluster.reserved(node) for node in nodes]
    share = 100 * len(nodes) / (len(nodes) + booting or 1)
    sums = {
        "cpu": (sum(size.cpu for size in used), sum(node.size.cpu for node in nodes)),
        "memory": (sum(size.memory for size in used), sum(node.size.memory for node in nodes)),
    }
    return {name: share * part / whole for name, (part, whole) in sums.items() if whole > 0}
