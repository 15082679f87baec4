"""A removal's stages: close the node, drain it, see its work run elsewhere, end its instance, purge it.

Each stage is stored, then carried out once, and the next evaluation looks at what came of it. A stage that
did not take effect, because a call failed or the leader died first, is undone and not tried again. So any
leader can take over at any point. An entry is dropped only when Nomad shows that nothing is left to undo.
Each node goes through the stages by itself, so one that is stuck holds up no other.
"""

import contextlib
from collections import Counter
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.account import Cause
from sherpa_py.kinds.pool.decide.census import Census
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.refuge import Refuge
from sherpa_py.kinds.pool.decide.shrinkage import spared, unsuited
from sherpa_py.kinds.pool.decide.stored import Leaving, Stage, StoredPool
from sherpa_py.model.nodes import Cluster, Node
from sherpa_py.support.text import quoted

GRACE = 300  # seconds past the drain's deadline for the work to run again
RESPITE = 900  # after a drain that moved work in vain, before the next
SHUTDOWN = 300  # an instance that was ended may be listed, and its node ready, for this long
LONGEST_SHUTDOWN = 900  # a node that outlives its instance by this long was never that instance


def begin(seen: PoolObservation, census: Census, nodes: list[Node], now: float) -> dict[str, Leaving]:
    purge = seen.pool.purge
    return {
        n.id: Leaving(n.name, census.instance_of[n.id], Stage.CLOSE, now, now, n.eligible, purge)
        for n in nodes
    }


def inherit(record: StoredPool, seen: PoolObservation, now: float) -> StoredPool:
    """The removals of a leader whose store we lack, known by the marks of their drains.

    The instance of a drained node may be ending, so it counts as gone until it proves to be running.
    """
    found, pool = {}, seen.pool
    for node in seen.members:
        with contextlib.suppress(ValueError):  # no mark of ours
            began = float(node.last_drain)
            # A mark outlasts its removal, and someone else may have closed the node since.
            recent = abs(now - began) < pool.drain_time + GRACE + LONGEST_SHUTDOWN
            still_draining = node.draining and pool.drain_deadline == 0
            if (recent or still_draining) and not node.eligible and (node.draining or node.drained):
                stage = Stage.UNDO if node.draining else Stage.GONE
                found[node.id] = Leaving(node.name, seen.instance(node), stage, began, now, purge=pool.purge)
    return replace(record, leaving=found | record.leaving)


def under_way(record: StoredPool) -> dict[str, Leaving]:
    return {node: left for node, left in record.leaving.items() if left.under_way}


def spoken_for(record: StoredPool) -> set[str]:
    """The instances that are being removed, or have been."""
    return {left.instance for left in record.leaving.values() if left.stage is not Stage.UNDO}


def to_undo(left: Leaving, node: Node) -> bool:
    """Whether the node still shows anything of ours."""
    return node.last_drain == left.mark if node.draining else left.reopen and not node.eligible


def review(
    record: StoredPool,
    cluster: Cluster | None,
    listed: Collection[str] | None,
    removed: Mapping[str, float],
    now: float,
) -> StoredPool:
    """Notes the instances that have gone, and drops what is finished. None stands for not known."""
    leaving = {}
    for name, left in record.leaving.items():
        ended = removed.get(left.instance, 0) >= left.began or (
            listed is not None and left.instance not in listed
        )
        if left.under_way and ended:
            left = replace(left, stage=Stage.GONE, since=now)
        node = cluster.nodes.get(name) if cluster else None
        if cluster and (not node or (left.stage is Stage.UNDO and not to_undo(left, node))):
            continue
        if node and left.stage is Stage.GONE:
            # One that is not purged is reopened, or its machine would be useless if it were started again.
            over = not left.purge if node.status == "down" else abs(now - left.since) > LONGEST_SHUTDOWN
            back = listed is not None and not ended and node.status == "ready"
            if over or (back and abs(now - left.since) > SHUTDOWN):
                left = replace(left, stage=Stage.UNDO, since=now)
        leaving[name] = left
    return replace(record, leaving=leaving)


def call_off(record: StoredPool, causes: Mapping[str, Cause], now: float) -> StoredPool:
    """The causes are by node ID."""
    undone = {}
    for node, why in causes.items():
        left = record.leaving[node]
        undone[node] = replace(left, stage=Stage.UNDO, since=now)
        if left.work:
            record = replace(record, undone=why.text, undone_work=why.work, undone_at=now)
    return replace(record, leaving=record.leaving | undone)


def obstacles(
    fit: Fit | None, urgent: bool, seen: PoolObservation, census: Census, record: StoredPool, now: float
) -> dict[str, Cause]:
    """By node ID, why its removal can't go on, as far as the nodes and their work show."""
    cluster, going = seen.cluster, under_way(record)
    found = {}
    for name, left in going.items():
        if why := _obstacle(seen, census, cluster.nodes[name], left, now):
            found[name] = why
    # Work may have been placed on a node between the decision and its closing.
    closed = [name for name, left in going.items() if left.stage is Stage.CLOSE and name not in found]
    if not closed:
        return found
    refuge = Refuge(seen, going, fit)
    for name, left in going.items():
        if left.stage is Stage.DRAIN:
            refuge.reserve_for(cluster.nodes[name])
    for name in closed:
        node = cluster.nodes[name]
        if why := unsuited(fit, urgent, seen, replace(node, eligible=True)) or refuge.take_in(node):
            found[name] = _must_stay(node, why)
    return found


def _obstacle(seen: PoolObservation, census: Census, node: Node, left: Leaving, now: float) -> Cause | None:
    cluster, label = seen.cluster, f"the node {quoted(left.name)}"
    if why := spared(seen, census, node):
        return _must_stay(node, why)
    if census.instance_of[node.id] != left.instance:
        return Cause(f"{label} matches another instance now")
    if node.eligible:
        return Cause(f"{label} is eligible")
    if left.stage is Stage.CLOSE:
        return None
    if node.last_drain != left.mark or not (node.draining or node.drained):
        return Cause(f"the drain of {label} did not start, or was cancelled")
    for work in left.work:
        if work in cluster.work and cluster.work[work].queued:
            return Cause(f"{quoted(work, 200)} found no room", work)
    if abs(now - left.since) <= seen.pool.drain_time + GRACE:
        return None
    if not finished(cluster, {node.id: left}):
        if seen.pool.drain_deadline == 0:
            return None
        return Cause(f"the work of {label} was not running elsewhere in time")
    return Cause(seen.machines.unready) if seen.machines.unready else None


def _must_stay(node: Node, why: Cause) -> Cause:
    return Cause(f"the node {quoted(node.name)} must stay, as {why.text}", why.work)


def drain_closed(record: StoredPool, cluster: Cluster, now: float) -> StoredPool:
    """Takes the nodes that have been closed to their next stage."""
    closed = {name: left for name, left in record.leaving.items() if left.stage is Stage.CLOSE}
    if not closed:
        return record
    running = _running(cluster)
    for name, left in closed.items():
        services = {a.work: running[a.work] for a in cluster.load(cluster.nodes[name]) if a.type == "service"}
        closed[name] = replace(left, stage=Stage.DRAIN, since=now, work=services)
    return replace(record, leaving=record.leaving | closed)


def finished(cluster: Cluster, going: Mapping[str, Leaving]) -> dict[str, Leaving]:
    """Those whose drain is over, and whose services run elsewhere.

    Nomad calls a drain complete while allocations still stop, and whether or not they were replaced.
    """
    drained = {
        name: left
        for name, left in going.items()
        if left.stage is Stage.DRAIN and not cluster.nodes[name].draining and not _holds_work(cluster, name)
    }
    running = _running(cluster) if any(left.work for left in drained.values()) else Counter()

    def has_moved(work: str, before: int) -> bool:
        return work not in cluster.work or running[work] >= min(before, cluster.work[work].count)

    return {name: left for name, left in drained.items() if all(has_moved(*w) for w in left.work.items())}


def _holds_work(cluster: Cluster, node: str) -> bool:
    return any(allocation.type != "system" for allocation in cluster.allocations.get(node, ()))


def _running(cluster: Cluster) -> Counter[str]:
    return Counter(a.work for on in cluster.allocations.values() for a in on if a.running and a.wanted)
