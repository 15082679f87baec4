"""Why a node stays, whether or not its load has room elsewhere."""

from sherpa_py.kinds.pool.decide.explanation import ScopedText
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.inventory import Inventory
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.room import share_reserved
from sherpa_py.kinds.pool.decide.settings import NodeSelectorStrategy
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.model.nodes import KEEP, Node
from sherpa_py.support.text import quoted


class Protections:
    """What keeps a node whatever the policy is."""

    def __init__(self, seen: PoolObservation, inventory: Inventory, stored: StoredPool) -> None:
        self._seen = seen
        self._instance_of = inventory.instance_of
        self._groups_that_keep = {name for name, work in seen.cluster.work.items() if work.keeps_node}
        replacements = [stored.replacement, *(peer.stored.replacement for peer in seen.peers)]
        self._promised = {node_id for each in replacements if each for node_id in each.onto}

    def why_protected(self, node: Node) -> ScopedText | None:
        """Returns why no policy may remove the node, if that is so."""
        seen = self._seen
        if node.id in seen.others:
            return ScopedText(f"the pool {quoted(seen.others[node.id])} selects it too")
        if node.id not in self._instance_of:
            return ScopedText("it matches no instance")
        if node.id in seen.cluster.own_nodes:
            return ScopedText("Sherpa runs on it, or reaches Nomad through it")
        if self._instance_of[node.id] in seen.machines.protected:
            return ScopedText("the provider protects its instance")
        if node.keep:
            return ScopedText(f"its meta has {KEEP}")
        for allocation in seen.cluster.allocations.get(node.id, ()):
            if allocation.work in self._groups_that_keep:
                return ScopedText(f"the meta of {quoted(allocation.work, 200)} has {KEEP}", allocation.work)
        if node.status != "ready":
            return ScopedText(f"it is {node.status}")
        if node.id in self._promised:
            return ScopedText("it takes the work of a node that is being replaced")
        return None


def why_not_picked(
    seen: PoolObservation, node: Node, fit: Fit | None, above_ceiling: bool, to_replace: bool = False
) -> ScopedText | None:
    """Returns why this policy does not pick the node, if it doesn't.

    Above a ceiling, `fit` stops asking whether a node is worth keeping.
    A node that is to be replaced may be full.
    """
    pool = seen.pool
    load = seen.cluster.load(node)
    if node.draining:
        return ScopedText("someone else is draining it")
    if not node.eligible and not pool.may_take_ineligible(with_fit=fit is not None):
        return ScopedText("someone else made it ineligible")
    if pool.pick is NodeSelectorStrategy.EMPTY and seen.cluster.allocations.get(node.id):
        return ScopedText("it is not empty")
    if not load:
        return None
    if pool.pick is NodeSelectorStrategy.EMPTY_IGNORE_SYSTEM:
        return ScopedText("it is not empty")
    if not fit or above_ceiling:
        return None
    if any(allocation.type != "service" for allocation in load):
        return ScopedText("it runs batch work")
    if not to_replace and 100 * share_reserved(node, load) >= fit.unneeded_under_percentage:
        return ScopedText(f"{fit.unneeded_under_percentage:g}% of it or more is reserved")
    return None
