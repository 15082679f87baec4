"""Whether a provider's status can be believed.

`resize` sets an absolute count, so one that rests on too low a status makes the cloud end machines that were
never drained. A status is therefore held against Nomad's nodes, and against our own last order.
"""

from sherpa_py.decide.pool.model import Node
from sherpa_py.decide.pool.observation import PoolObservation
from sherpa_py.decide.pool.stored import PoolRecord, Stage
from sherpa_py.support.text import plural

LONGEST_LAG = 300  # seconds that an order may have taken effect without a status showing it


def contradiction(seen: PoolObservation, record: PoolRecord) -> str:
    """How the status falls short of the machines that are known to exist, if it does."""
    machines = seen.machines
    ending = {left.instance for left in record.leaving.values() if left.stage is Stage.GONE}
    ending.update(seen.removed, seen.call.instances if seen.call else ())
    listed = set(machines.instances or ())
    nodes = sum(_must_be_counted(seen, node, listed, ending) for node in seen.members)
    fix = "if the provider did not make them all, narrow the pool's selector, or set keep_node on the others"
    # A plugin names no instances, so its nodes can't be told from others of the class, unless it claims none.
    is_comparable = machines.instances is not None or machines.desired == 0
    if is_comparable and machines.desired < nodes:
        return f"it is set to {machines.desired}, but Nomad has {plural(nodes, 'ready node')}; {fix}"
    if machines.instances is not None and len(listed) < nodes:
        ready = plural(nodes, "ready node")
        return f"it lists {plural(len(listed), 'instance')}, but Nomad has {ready}; {fix}"
    if machines.desired < len(listed - ending):
        return f"it is set to {machines.desired}, but lists {plural(len(listed - ending), 'instance')}"
    return ""


def _must_be_counted(seen: PoolObservation, node: Node, listed: set[str], ending: set[str]) -> bool:
    instance = seen.instance(node)
    if node.status != "ready" or instance in ending:
        return False
    if instance in listed:
        return True
    is_anothers = seen.machines.first_hand or node.keep or node.id in seen.others
    was_drained = not node.eligible and not seen.cluster.load(node)  # and its instance has just been ended
    return not is_anothers and not was_drained


def undercuts_order(seen: PoolObservation, count: int, now: float) -> bool:
    """Whether a resize to that count could lower the pool under an order that no status shows yet."""
    return count < seen.last_order.count and now < seen.last_order.time + LONGEST_LAG
