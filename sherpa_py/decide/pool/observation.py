"""A pool at one moment, and what its decision leaves for the next and for reports."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from sherpa_py.decide.limits import Limit, Rank
from sherpa_py.decide.model import Evaluation, Finding, Observation
from sherpa_py.decide.pool.constraints import Host
from sherpa_py.decide.pool.model import Cluster, Machines, Node
from sherpa_py.decide.pool.settings import PoolSpec
from sherpa_py.decide.reasons import Reason


class Call(Struct, frozen=True):
    """A call to the provider whose outcome is not recorded yet."""

    count: int
    instances: tuple[str, ...] = ()  # that it removes
    error: str = ""


class Setback(Struct, frozen=True):
    """A write that failed. Its direction is not tried again for a while."""

    reason: Reason
    cause: str
    until: float
    outward: bool = False


class PoolState(Struct, frozen=True):
    unneeded_since: Mapping[str, float] = {}  # by node ID
    queued_since: Mapping[object, float] = {}
    listed: frozenset[str] | None = None
    ordered: int | None = None  # the count of an order whose instances are not all listed yet
    likeness: Host | None = None  # of the nodes that the pool last had
    examined: frozenset[str] = frozenset()
    findings: tuple[Finding, ...] = ()
    details: dict[str, list[str]] = {}


class PoolObservation(Observation, frozen=True, kw_only=True):
    pool: PoolSpec
    machines: Machines
    cluster: Cluster
    members: list[Node]
    others: Mapping[str, str] = {}  # by node ID, another pool that selects it
    id_key: str | None = None
    provider_drains: bool = False
    percent: Mapping[str, float] = {}  # reserved, of the nodes that take work
    call: Call | None = None
    removed: Mapping[str, float] = {}  # the instances of the latest scale-in, and its time
    setback: Setback | None = None
    unbriefed: bool = False  # the last leader kept its records where this one can't read them

    def instance(self, node: Node) -> str:
        if not self.id_key:
            return node.name
        return node.facts.get(f"attr.{self.id_key}") or node.facts.get(f"meta.{self.id_key}", "")

    def usage(self) -> dict[str, float]:
        return dict(self.percent)

    def findings(self, evaluation: Evaluation) -> Iterator[Finding]:
        return iter(state_of(evaluation.state.own).findings)

    def details(self, evaluation: Evaluation) -> dict[str, list[str]]:
        return state_of(evaluation.state.own).details


def look_at(
    pool: PoolSpec,
    others: Mapping[str, PoolSpec],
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
        pool=pool,
        machines=machines,
        cluster=cluster,
        members=members,
        others={node.id: name for name, other in others.items() for node in nodes if other.selects(node)},
        id_key=pool.id_key or id_key,
        provider_drains=provider_drains,
        percent=percent_reserved(cluster, [node for node in members if node.open]),
    )


def state_of(own: object) -> PoolState:
    return own if isinstance(own, PoolState) else PoolState()


def percent_reserved(cluster: Cluster, nodes: list[Node], booting: int = 0) -> dict[str, float]:
    """Instances on the way count as empty nodes of the mean size."""
    used = [cluster.reserved(node) for node in nodes]
    share = 100 * len(nodes) / (len(nodes) + booting or 1)
    sums = {
        "cpu": (sum(size.cpu for size in used), sum(node.size.cpu for node in nodes)),
        "memory": (sum(size.memory for size in used), sum(node.size.memory for node in nodes)),
    }
    return {name: share * part / whole for name, (part, whole) in sums.items() if whole > 0}
