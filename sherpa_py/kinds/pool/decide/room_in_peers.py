"""Which of the other pools' nodes a pool may count on, when it moves work to free a node of its own."""

from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.observation import PoolObservation


def usable_in_other_pools(seen: PoolObservation, fit: Fit | None) -> set[str]:
    """Returns the IDs of the other pools' nodes that this pool's work may move to.

    Those are the busy nodes of pools with at least its priority. Two nodes may each have room for the other's
    work, and then the dearer pool's goes.
    """
    if not fit:
        return set()
    usable: set[str] = set()
    for peer in seen.peers:
        if peer.fit.priority < fit.priority or peer.standing.instances is None:
            continue
        spoken_for = set(peer.stored.leaving)
        if peer.stored.replacement:
            spoken_for.update(peer.stored.replacement.nodes)
        if _order_of_going(peer.name, peer.fit) < _order_of_going(seen.name, fit):
            spoken_for.update(peer.standing.removable)
        nodes = [node for node in seen.nodes_of(peer.name) if node.id not in spoken_for]
        usable.update(node.id for node in nodes if seen.cluster.load(node))
    return usable


def _order_of_going(pool: str, fit: Fit) -> tuple[int, float, str]:
    return fit.priority, -(fit.node_price or 0), pool
