"""A removal's stages: close the node, drain it, see its work run elsewhere, end its instance, purge it.

Each stage is stored, then carried out once, and the next evaluation looks at what came of it. A stage that
did not take effect, because a call failed or the leader died first, is undone and not tried again. So any
leader can take over at any point. An entry is dropped only when Nomad shows that nothing is left to undo.
"""

import contextlib
from collections import Counter
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from sherpa_py.decide.pool.census import Census
from sherpa_py.decide.pool.fit import Fit
from sherpa_py.decide.pool.model import Cluster, Node
from sherpa_py.decide.pool.observation import PoolObservation
from sherpa_py.decide.pool.shrinkage import Refuge, spared, unsuited
from sherpa_py.decide.pool.stored import Leaving, PoolRecord, Stage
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


def inherit(record: PoolRecord, seen: PoolObservation, now: float) -> PoolRecord:
    """The removals of a leader whose store we lack, known by the marks of their drains.

    The instance of a drained node may be ending, so it counts as gone until it proves to be running.
    """
    found, pool = {}, seen.pool
    for node in seen.members:
        with contextlib.suppress(ValueError):  # no mark of ours
            began = float(node.last_drain)
            # A mark outlasts its removal, and someone else may have closed the node since.
            recent = abs(now - began) < pool.drain_deadline + GRACE + LONGEST_SHUTDOWN
            if recent and not node.eligible and (node.draining or node.drained):
                stage = Stage.UNDO if node.draining else Stage.GONE
                found[node.id] = Leaving(node.name, seen.instance(node), stage, began, now, purge=pool.purge)
    return replace(record, leaving=found | record.leaving)


def under_way(record: PoolRecord) -> dict[str, Leaving]:
    return {node: left for node, left in record.leaving.items() if left.under_way}


def to_undo(left: Leaving, node: Node) -> bool:
    """Whether the node still shows anything of ours."""
    return node.last_drain == left.mark if node.draining else left.reopen and not node.eligible


def review(
    record: PoolRecord,
    cluster: Cluster | None,
    listed: Collection[str] | None,
    removed: Mapping[str, float],
    now: float,
) -> PoolRecord:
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


def call_off(record: PoolRecord, why: str, now: float, but: Collection[str] = ()) -> PoolRecord:
    """`but` are instances that a call may be removing right now."""
    off = {node: left for node, left in under_way(record).items() if left.instance not in but}
    if any(left.work for left in off.values()):
        record = replace(record, undone=why, undone_at=now)
    undone = {node: replace(left, stage=Stage.UNDO, since=now) for node, left in off.items()}
    return replace(record, leaving=record.leaving | undone)


def obstacle(
    fit: Fit | None, seen: PoolObservation, census: Census, going: Mapping[str, Leaving], now: float
) -> str:
    """Why the removal can't go on, as far as the nodes and their work show."""
    cluster, refuge = seen.cluster, None
    for name, left in going.items():
        node, label = cluster.nodes[name], f"the node {quoted(left.name)}"
        if why := spared(seen, census, node):
            return f"{label} must stay, as {why}"
        if census.instance_of[name] != left.instance:
            return f"{label} matches another instance now"
        if node.eligible:
            return f"{label} is eligible"
        if left.stage is Stage.CLOSE:
            # Work may have been placed on it between the decision and its closing.
            refuge = refuge or Refuge(seen, going)
            if why := unsuited(fit, seen, replace(node, eligible=True)) or refuge.take_in(node):
                return f"{label} must stay, as {why}"
        elif node.last_drain != left.mark or not (node.draining or node.drained):
            return f"the drain of {label} did not start, or was cancelled"
        elif stranded := [work for work in left.work if work in cluster.work and cluster.work[work].queued]:
            return f"{quoted(stranded[0], 200)} found no room"
        elif abs(now - left.since) > seen.pool.drain_deadline + GRACE:
            if not has_moved(cluster, {name: left}):
                return f"the work of {label} was not running elsewhere in time"
            if seen.machines.unready:
                return seen.machines.unready
    return ""


def drain(cluster: Cluster, going: Mapping[str, Leaving], now: float) -> dict[str, Leaving]:
    running = _running(cluster)
    return {
        name: replace(
            left,
            stage=Stage.DRAIN,
            since=now,
            work={a.work: running[a.work] for a in cluster.load(cluster.nodes[name]) if a.type == "service"},
        )
        for name, left in going.items()
    }


def has_moved(cluster: Cluster, going: Mapping[str, Leaving]) -> bool:
    """Nomad calls a drain complete while allocations still stop, and whether or not they were replaced."""
    running = _running(cluster)
    for name, left in going.items():
        if cluster.nodes[name].draining or any(a.type != "system" for a in cluster.allocations.get(name, ())):
            return False
        for work, before in left.work.items():
            if work in cluster.work and running[work] < min(before, cluster.work[work].count):
                return False
    return True


def _running(cluster: Cluster) -> Counter[str]:
    return Counter(a.work for on in cluster.allocations.values() for a in on if a.running and a.wanted)
