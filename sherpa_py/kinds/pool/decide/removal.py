"""The stages of a node's removal, as changes to the stored state.

A removal takes at least one decision for each of these steps.

1. `propose_removals` (scale_in.py) picks the node from those that candidates.py found removable, and
   `begin_removals` gives it the stage CLOSE. Once that is stored, live/stages.py makes the node ineligible.
2. `start_drains` gives it the stage DRAIN. Once that is stored, live/stages.py has Nomad drain it.
3. When `fully_drained` finds its work running elsewhere, `propose_ending_drained` (scale_in.py) names its
   instance. `decide` returns that as the action `EndInstances`, and `ProviderCalls.send`, in
   live/provider_calls.py, calls `Provider.remove`.
4. `review_removals` sees that the instance has ended, and gives it the stage GONE. When Nomad marks the node
   down, it is purged or made eligible again.

Before steps 2 and 3, objections.py may find that the removal must not go on. `call_off` then gives it the
stage UNDO, and live/stages.py puts the node back.

`PoolTarget.follow`, in live/target.py, hands each newly stored stage to live/stages.py.

Each stage is stored, then carried out, and the next evaluation looks at what came of it. CLOSE and DRAIN are
tried once. If one did not take effect, because a call failed or the leader died first, it is undone. UNDO and
the purge are tried again in every evaluation. So any leader can take over at any point. A removal is dropped
only when Nomad shows that nothing is left to undo.
Each node goes through the stages by itself, so one that is stuck holds up no other.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.explanation import ScopedText
from sherpa_py.kinds.pool.decide.inventory import Inventory
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.stored import NodeRemoval, Stage, StoredPool
from sherpa_py.model.nodes import Cluster, Node

DRAIN_GRACE = 300  # seconds past the drain's deadline for the work to run again
DRAIN_RESPITE = 900  # seconds from a drain that moved work in vain to the next
SHUTDOWN = 300  # an instance that was ended may be listed, and its node ready, for this long
LONGEST_SHUTDOWN = 900  # a node that outlives its instance by this long was never that instance


def begin_removals(
    seen: PoolObservation, inventory: Inventory, nodes: list[Node], now: float
) -> dict[str, NodeRemoval]:
    """Returns a removal at its first stage for each node, by node ID."""
    return {
        node.id: NodeRemoval(
            name=node.name,
            instance=inventory.instance_of[node.id],
            stage=Stage.CLOSE,
            began=now,
            since=now,
            reopen=node.eligible,
            purge=seen.pool.purge,
        )
        for node in nodes
    }


def start_drains(stored: StoredPool, cluster: Cluster, most: int, now: float) -> StoredPool:
    """Takes the nodes that have been closed to the stage DRAIN, and notes the services that must move.

    No more than `most` drains move work at once. The other nodes wait, closed, so that no work moves twice.
    """
    closed = stored.removals_at(Stage.CLOSE)
    if not closed:
        return stored
    running = _running_by_group(cluster)
    draining = {}
    moving_work = sum(bool(removal.work) for removal in stored.removals_at(Stage.DRAIN).values())
    for node_id, removal in closed.items():
        load = cluster.load(cluster.nodes[node_id])
        if load and moving_work >= most:
            continue
        moving_work += bool(load)
        services = [allocation.work for allocation in load if allocation.type == "service"]
        running_before = {service: running[service] for service in services}
        draining[node_id] = replace(removal, stage=Stage.DRAIN, since=now, work=running_before)
    return replace(stored, leaving=stored.leaving | draining)


def fully_drained(cluster: Cluster, removals: Mapping[str, NodeRemoval]) -> dict[str, NodeRemoval]:
    """Returns the removals whose drain is over, and whose services run elsewhere, by node ID.

    Nomad calls a drain complete while allocations still stop, and whether or not they were replaced.
    """
    emptied = {
        node_id: removal
        for node_id, removal in removals.items()
        if removal.stage is Stage.DRAIN and _is_emptied(cluster, node_id)
    }
    if not any(removal.work for removal in emptied.values()):
        return emptied
    running = _running_by_group(cluster)
    return {node_id: removal for node_id, removal in emptied.items() if _has_moved(removal, cluster, running)}


def _is_emptied(cluster: Cluster, node_id: str) -> bool:
    if cluster.nodes[node_id].draining:
        return False
    return all(allocation.type == "system" for allocation in cluster.allocations.get(node_id, ()))


def _has_moved(removal: NodeRemoval, cluster: Cluster, running: Counter[str]) -> bool:
    """Whether each of the node's services runs as many allocations as before, or as it now wants."""
    for service, running_before in removal.work.items():
        work = cluster.work.get(service)
        if work and running[service] < min(running_before, work.count):
            return False
    return True


def _running_by_group(cluster: Cluster) -> Counter[str]:
    return Counter(
        allocation.work
        for allocations in cluster.allocations.values()
        for allocation in allocations
        if allocation.running and allocation.wanted
    )


def review_removals(
    stored: StoredPool,
    cluster: Cluster | None,
    listed: Collection[str] | None,
    removed: Mapping[str, float],
    now: float,
) -> StoredPool:
    """Notes the instances that have ended, and drops the removals that are over.

    `listed` are the provider's instances, and `removed` those of our latest scale-in, with its time. None
    stands for what could not be read.
    """
    leaving = {}
    for node_id, removal in stored.leaving.items():
        is_unlisted = listed is not None and removal.instance not in listed
        has_ended = is_unlisted or removed.get(removal.instance, 0) >= removal.began
        if removal.under_way and has_ended:
            removal = replace(removal, stage=Stage.GONE, since=now)
        if cluster:
            node = cluster.nodes.get(node_id)
            if not node or _is_undone(removal, node):
                continue
            is_still_listed = listed is not None and not has_ended
            if removal.stage is Stage.GONE and _must_be_put_back(removal, node, is_still_listed, now):
                removal = replace(removal, stage=Stage.UNDO, since=now)
        leaving[node_id] = removal
    return replace(stored, leaving=leaving)


def _must_be_put_back(removal: NodeRemoval, node: Node, is_still_listed: bool, now: float) -> bool:
    """Whether a node whose instance counts as gone is to be made eligible again."""
    if node.status == "down":
        # One that is not purged is reopened, or its machine would be useless if it were started again.
        return not removal.purge
    gone_for = abs(now - removal.since)
    if is_still_listed and node.status == "ready":
        return gone_for > SHUTDOWN
    return gone_for > LONGEST_SHUTDOWN


def call_off(stored: StoredPool, causes: Mapping[str, ScopedText], now: float) -> StoredPool:
    """Takes removals to the stage UNDO. The causes are by node ID."""
    undone = {}
    for node_id, why in causes.items():
        removal = stored.leaving[node_id]
        undone[node_id] = replace(removal, stage=Stage.UNDO, since=now)
        if removal.work:
            stored = replace(stored, undone=why.text, undone_work=why.work, undone_at=now)
    return replace(stored, leaving=stored.leaving | undone)


def has_something_to_undo(removal: NodeRemoval, node: Node) -> bool:
    """Whether the node still shows our drain, or is still closed by us."""
    if node.draining:
        return node.last_drain == removal.mark
    return removal.reopen and not node.eligible


def _is_undone(removal: NodeRemoval, node: Node) -> bool:
    return removal.stage is Stage.UNDO and not has_something_to_undo(removal, node)


def inherit_removals(stored: StoredPool, seen: PoolObservation, now: float) -> StoredPool:
    """Adds the removals of a leader whose store we lack, which are known by the marks of their drains.

    The instance of a drained node may be ending, so it counts as gone until it proves to be running.
    """
    pool = seen.pool
    inherited = {}
    for node in seen.members:
        try:
            began = float(node.last_drain)
        except ValueError:
            continue  # It is no mark of ours.
        if node.eligible or not (node.draining or node.drained):
            continue
        # A mark outlasts its removal, and someone else may have closed the node since.
        is_recent = abs(now - began) < pool.drain_time + DRAIN_GRACE + LONGEST_SHUTDOWN
        drains_without_deadline = node.draining and pool.drain_deadline == 0
        if is_recent or drains_without_deadline:
            stage = Stage.UNDO if node.draining else Stage.GONE
            instance = seen.instance(node)
            inherited[node.id] = NodeRemoval(node.name, instance, stage, began, now, purge=pool.purge)
    return replace(stored, leaving=inherited | stored.leaving)
