"""Which nodes could go, and why the others stay.

Nodes are tried in the policy's order, each on the room that those before it left, so any of the ones that
pass can go together. Whatever can't be judged keeps its node. Above a ceiling it is `urgent`: `fit` then
stops asking whether a node is worth keeping, but still asks whether its removal would do harm.
"""

from math import ceil

from msgspec import Struct

from sherpa_py.kinds.pool.decide.account import Cause
from sherpa_py.kinds.pool.decide.census import Census
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.observation import PoolObservation, PoolWatch
from sherpa_py.kinds.pool.decide.refuge import Refuge
from sherpa_py.kinds.pool.decide.settings import Pick
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.model.nodes import KEEP, Node, total
from sherpa_py.support.text import quoted

MOST_BUSY = 20  # nodes with work that are found room for in one decision
EFFORT = 600_000  # looks at a node in one decision, which bounds its time


class Shrinkage(Struct):
    going: list[Node] = []
    held: list[Node] = []  # that stay only for queued work
    uneven: list[Node] = []  # that stay only for the provider's zones
    staying: dict[str, Cause] = {}  # by node ID
    examined: set[str] = set()  # in vain, in a round that takes several decisions


def shrink(
    fit: Fit | None,
    urgent: bool,
    seen: PoolObservation,
    census: Census,
    record: StoredPool,
    before: PoolWatch,
) -> Shrinkage:
    """Without `fit`, any node whose work has room may go."""
    leaving = {name for name, left in record.leaving.items() if left.under_way}
    found, cluster, closed, known = Shrinkage(), seen.cluster, set(leaving), before.unneeded_since
    candidates = []
    for node in census.nodes:
        # One that is being put back would look as if someone else had closed it, and then stay closed.
        if node.id not in record.leaving:
            if why := spared(seen, census, node) or unsuited(fit, urgent, seen, node):
                found.staying[node.id] = why
            else:
                candidates.append(node)
    candidates.sort(key=lambda n: _rank(seen, n))
    # Those that were unneeded stay so, and a few that can't go must not use up every decision's effort.
    candidates.sort(key=lambda n: (bool(fit and cluster.load(n)), n.id not in known, n.id in before.examined))
    if fit and fit.spare_nodes and not urgent:
        idle = [node for node in census.nodes if node.open and not cluster.load(node)]
        idle.sort(key=lambda node: (node.id not in found.staying, node.id in known))
        for node in [node for node in idle if node.id not in closed][: fit.spare_nodes]:
            found.staying.setdefault(node.id, Cause("it is a spare"))
            closed.add(node.id)
    if not candidates:
        return found
    refuge, busy, unfinished = Refuge(seen, closed, fit), 0, False
    for node in census.nodes:
        if node.draining or node.id in leaving:
            refuge.reserve_for(node)
    for node in candidates:
        if node.id in closed:
            continue
        if (loaded := bool(cluster.load(node))) and (busy >= MOST_BUSY or refuge.effort > EFFORT):
            found.staying[node.id] = Cause("other nodes are looked at first")
            unfinished |= busy < MOST_BUSY and node.id not in before.examined
        elif refuge.was_given_work(node):
            found.staying[node.id] = Cause("it has the room that another node's work needs")
        elif why := refuge.take_in(node):
            found.staying[node.id] = why
            found.examined.add(node.id)
        else:
            found.going.append(node)
            busy += loaded
    found.examined = found.examined | before.examined if unfinished else set()
    return found


def spared(seen: PoolObservation, census: Census, node: Node) -> Cause | None:
    """Why no strategy may remove it."""
    cluster = seen.cluster
    if node.id in seen.others:
        return Cause(f"the pool {quoted(seen.others[node.id])} selects it too")
    if node.id not in census.instance_of:
        return Cause("it matches no instance")
    if node.id in cluster.own_nodes:
        return Cause("Sherpa runs on it, or reaches Nomad through it")
    if census.instance_of[node.id] in seen.machines.protected:
        return Cause("the provider protects its instance")
    if node.keep:
        return Cause(f"its meta has {KEEP}")
    for allocation in cluster.allocations.get(node.id, ()):
        if (work := cluster.work.get(allocation.work)) and work.keeps_node:
            return Cause(f"the meta of {quoted(work.name, 200)} has {KEEP}", work.name)
    return None if node.status == "ready" else Cause(f"it is {node.status}")


def unsuited(fit: Fit | None, urgent: bool, seen: PoolObservation, node: Node) -> Cause | None:
    """Why this policy does not pick it."""
    pool, load = seen.pool, seen.cluster.load(node)
    if node.draining:
        return Cause("someone else is draining it")
    if not node.eligible and not pool.may_take_ineligible(with_fit=fit is not None):
        return Cause("someone else made it ineligible")
    if pool.pick is Pick.EMPTY and seen.cluster.allocations.get(node.id):
        return Cause("it is not empty")
    if pool.pick is Pick.EMPTY_IGNORE_SYSTEM and load:
        return Cause("it is not empty")
    if fit and load and not urgent:
        if any(allocation.type != "service" for allocation in load):
            return Cause("it runs batch work")
        used = total([allocation.size for allocation in load])
        if 2 * used.cpu >= node.size.cpu or 2 * used.memory >= node.size.memory:
            return Cause("half of it or more is reserved")
    return None


def _rank(seen: PoolObservation, node: Node) -> tuple[int, int]:
    if seen.pool.pick in (Pick.NEWEST_CREATE_INDEX, Pick.OLDEST_CREATE_INDEX):
        return 0, node.created if seen.pool.pick is Pick.OLDEST_CREATE_INDEX else -node.created
    used, size = seen.cluster.reserved(node), node.size
    return ceil(100 * used.cpu / (size.cpu or 1)) + ceil(100 * used.memory / (size.memory or 1)), node.created
