"""Whether a provider's status can be believed.

`resize` sets an absolute count, so one that rests on too low a status makes the cloud end machines that were
never drained. A status is therefore held against Nomad's nodes, the last status that was believed, and our
own last order.
"""

from collections.abc import Mapping
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.model.nodes import Machines, Node
from sherpa_py.support.text import plural

LONGEST_LAG = 300  # seconds that an order may have taken effect without a status showing it
JUST_DOWN = 300  # seconds for which a node that went down still speaks for its machine


class Belief(Struct, frozen=True):
    """What earlier looks at a pool have shown."""

    count: int | None = None  # of the last status that was believed, or a lower one that we have ordered
    extra_nodes: int = 0  # that the pool then had beyond its count
    down_at: Mapping[str, float] = {}  # by node ID, for those that were seen up; inf while they are


def with_all_instances(machines: Machines) -> Machines:
    """A cloud keeps protected instances though it is set to fewer. They are then the count to scale out from.

    None may be removed meanwhile, since that would lower the cloud's own count further.
    """
    instances = machines.instances or ()
    if machines.first_hand and machines.desired < len(instances):
        return replace(machines, desired=len(instances), protected=frozenset(instances))
    return machines


def weigh(seen: PoolObservation, stored: StoredPool, before: Belief, now: float) -> tuple[str, Belief]:
    """Returns why the status can't be believed, or "" if it can, and what to hold the next one against."""
    down_at = {}
    for node in seen.members:
        if node.status != "down":
            down_at[node.id] = inf
        elif node.id in before.down_at:
            down_at[node.id] = min(before.down_at[node.id], now)
    lately_up = [node for node in seen.members if now - down_at.get(node.id, -inf) < JUST_DOWN]
    nodes = _count_providers_nodes(seen, stored, lately_up)
    why = contradiction(seen, stored) or _unexplained_drop(seen, before, nodes)
    if why:
        return why, replace(before, down_at=down_at)
    count = min(seen.count, seen.call.count) if seen.call else seen.count
    return "", Belief(count, max(nodes - seen.count, 0), down_at)


def _unexplained_drop(seen: PoolObservation, before: Belief, nodes: int) -> str:
    """Says how the count has fallen under the nodes without an order of ours, or returns "" if it has not."""
    if seen.machines.first_hand or seen.count >= nodes - before.extra_nodes:
        return ""
    up = f"{plural(nodes, 'node')} up, or only just down"
    if before.count is None and _is_comparable(seen.machines):
        return f"it is set to {seen.count}, but Nomad has {up}"
    if before.count is None or seen.count >= before.count:
        return ""
    return f"it fell from {before.count} to {seen.count} without an order of Sherpa's, but Nomad has {up}"


def contradiction(seen: PoolObservation, stored: StoredPool) -> str:
    """Says how the status falls short of the machines that are known to exist, or returns ""."""
    machines = seen.machines
    listed = set(machines.instances or ())
    nodes = _count_providers_nodes(seen, stored, [node for node in seen.members if node.status != "down"])
    fix = (
        "purge any whose machine is gone, and if the provider did not make them all, "
        "narrow the pool's selector, or set keep_node on the others"
    )
    if _is_comparable(machines) and machines.desired < nodes:
        return f"it is set to {machines.desired}, but Nomad has {plural(nodes, 'live node')}; {fix}"
    if machines.instances is not None and len(listed) < nodes:
        live = plural(nodes, "live node")
        return f"it lists {plural(len(listed), 'instance')}, but Nomad has {live}; {fix}"
    staying = listed - _ending(seen, stored)
    if machines.desired < len(staying):
        return f"it is set to {machines.desired}, but lists {plural(len(staying), 'instance')}"
    return ""


def _is_comparable(machines: Machines) -> bool:
    """A plugin names no instances, so its nodes can't be told from others, unless it claims none."""
    return machines.instances is not None or machines.desired == 0


def _ending(seen: PoolObservation, stored: StoredPool) -> set[str]:
    """Returns the instances that we have removed, or are removing now. A status may show them or not."""
    ending = stored.instances_gone().union(seen.removed)
    if seen.call:
        ending.update(seen.call.instances)
    return ending


def _count_providers_nodes(seen: PoolObservation, stored: StoredPool, nodes: list[Node]) -> int:
    """Returns how many of these nodes the provider's status must count."""
    listed = set(seen.machines.instances or ())
    ending = _ending(seen, stored)
    return sum(_must_be_counted(seen, node, listed, ending) for node in nodes)


def _must_be_counted(seen: PoolObservation, node: Node, listed: set[str], ending: set[str]) -> bool:
    instance = seen.instance(node)
    if instance in ending:
        return False
    if instance in listed:
        return True
    is_anothers = seen.machines.first_hand or node.keep or node.id in seen.others
    was_drained = not node.eligible and not seen.cluster.load(node)  # and its instance has just been ended
    return not is_anothers and not was_drained


def undercuts_order(seen: PoolObservation, count: int, now: float) -> bool:
    """Whether a resize to that count could lower the pool under an order that no status shows yet."""
    return count < seen.last_order.count and now < seen.last_order.time + LONGEST_LAG
