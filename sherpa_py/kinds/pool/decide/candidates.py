"""Which nodes could go, and why the others stay.

Nodes are tried in the policy's order, each on the room that those before it left, so any of the ones that
pass can go together. Whatever can't be judged keeps its node.

Finding room is slow in a large pool, so one decision spends only so much effort on it. The nodes that it
examined in vain go last in the next decisions, until every node has been examined once.
"""

from math import ceil

from msgspec import Struct

from sherpa_py.kinds.pool.decide.explanation import ScopedText
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.growth import spares_wanted
from sherpa_py.kinds.pool.decide.inventory import Inventory
from sherpa_py.kinds.pool.decide.keeping import Protections, why_not_picked
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.settings import NodeSelectorStrategy
from sherpa_py.kinds.pool.decide.spare_capacity import SpareCapacity
from sherpa_py.kinds.pool.decide.state import PoolWatch
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.model.nodes import Node

MOST_BUSY = 20  # nodes with a load that are found room for in one decision
MOST_EFFORT = 600_000  # looks at a node in one decision, which bounds its time


class RemovalCandidates(Struct, frozen=True):
    removable: list[Node] = []  # in the order in which they should go
    held_for_queue: list[Node] = []  # removable, but for queued work
    held_for_zones: list[Node] = []  # removable, but for the provider's zones
    staying: dict[str, ScopedText] = {}  # by node ID, why it stays
    examined: frozenset[str] = frozenset()  # in vain, in a round that takes several decisions


def find_candidates(
    seen: PoolObservation,
    inventory: Inventory,
    stored: StoredPool,
    before: PoolWatch,
    fit: Fit | None,
    above_ceiling: bool,
) -> RemovalCandidates:
    """Finds the nodes that nothing keeps, and whose load has room elsewhere."""
    if seen.provider_drains or seen.cluster.hidden:
        why_all_stay = ScopedText(seen.cluster.hidden or "the provider picks the nodes that go")
        return RemovalCandidates(staying={node.id: why_all_stay for node in inventory.nodes})
    staying = {}
    nodes = []
    protections = Protections(seen, inventory, stored)
    for node in inventory.nodes:
        if node.id in stored.leaving:
            # One that is being put back would look as if someone else had closed it, and stay closed.
            continue
        why = protections.why_protected(node) or why_not_picked(seen, node, fit, above_ceiling)
        if why:
            staying[node.id] = why
        else:
            nodes.append(node)

    under_way = stored.removals_under_way()
    spares = []
    if fit and not above_ceiling:
        open_nodes = [node for node in inventory.nodes if node.open and node.id not in under_way]
        spares = _pick_spares(seen, open_nodes, spares_wanted(fit, seen, inventory), staying, before)
    for node_id in spares:
        staying.setdefault(node_id, ScopedText("it is a spare"))
    if not nodes:
        return RemovalCandidates(staying=staying)

    spare_capacity = SpareCapacity.of_cluster(seen, fit, without={*under_way, *spares})
    for node in inventory.nodes:
        if node.draining or node.id in under_way:
            spare_capacity.reserve_for(node)
    nodes = _in_order_of_trial(seen, [node for node in nodes if node.id not in staying], before, fit)
    return _try_each(seen, nodes, spare_capacity, staying, before)


def _try_each(
    seen: PoolObservation,
    nodes: list[Node],
    spare_capacity: SpareCapacity,
    staying_anyway: dict[str, ScopedText],
    before: PoolWatch,
) -> RemovalCandidates:
    """Moves the load of one node after another onto the spare capacity, as far as there is room."""
    staying = dict(staying_anyway)
    removable = []
    busy_removable = 0
    examined = set(before.examined)
    is_round_over = True
    for node in nodes:
        is_busy = bool(seen.cluster.load(node))
        if is_busy and busy_removable >= MOST_BUSY:
            staying[node.id] = ScopedText("other nodes are looked at first")
        elif is_busy and spare_capacity.effort > MOST_EFFORT:
            staying[node.id] = ScopedText("other nodes are looked at first")
            is_round_over = is_round_over and node.id in before.examined
        elif spare_capacity.was_given_work(node):
            staying[node.id] = ScopedText("it has the room that another node's work needs")
        elif why := spare_capacity.move_load_of(node):
            staying[node.id] = why
            examined.add(node.id)
        else:
            removable.append(node)
            busy_removable += is_busy
    if is_round_over:
        examined.clear()
    return RemovalCandidates(removable, staying=staying, examined=frozenset(examined))


def _pick_spares(
    seen: PoolObservation, nodes: list[Node], number: int, staying: dict[str, ScopedText], before: PoolWatch
) -> list[str]:
    """Returns the IDs of the empty nodes to keep: first those that stay anyway, last the unneeded ones."""
    if not number:
        return []
    empty = [node.id for node in nodes if not seen.cluster.load(node)]
    empty.sort(key=lambda node_id: (node_id not in staying, node_id in before.unneeded_since))
    return empty[:number]


def _in_order_of_trial(
    seen: PoolObservation, nodes: list[Node], before: PoolWatch, fit: Fit | None
) -> list[Node]:
    def priority(node: Node) -> tuple[bool, bool, bool, tuple[int, int]]:
        return (
            bool(fit and seen.cluster.load(node)),  # `fit` takes empty nodes first.
            node.id not in before.unneeded_since,  # Those that were unneeded stay so.
            node.id in before.examined,  # A few that can't go must not use up every decision's effort.
            _rank_in_policy(seen, node),
        )

    return sorted(nodes, key=priority)


def _rank_in_policy(seen: PoolObservation, node: Node) -> tuple[int, int]:
    """Returns the node's place by `node_selector_strategy`. The lowest goes first."""
    if seen.pool.pick is NodeSelectorStrategy.OLDEST_CREATE_INDEX:
        return 0, node.created
    if seen.pool.pick is NodeSelectorStrategy.NEWEST_CREATE_INDEX:
        return 0, -node.created
    reserved = seen.reserved[node.id]
    cpu_percent = ceil(100 * reserved.cpu / (node.size.cpu or 1))
    memory_percent = ceil(100 * reserved.memory / (node.size.memory or 1))
    return cpu_percent + memory_percent, node.created
