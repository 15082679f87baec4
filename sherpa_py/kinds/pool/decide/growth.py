"""How many new nodes the queued work needs, and which of the pool's nodes it needs to stay.

Work is packed, largest first, onto the room that exists, then onto the nodes on the way, and then onto new
ones (queue_packing.py). Work that no new node could take orders nothing, and nor does work that Nomad has
just refused a whole node for (offers.py).
"""

from collections import defaultdict
from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.kinds.pool.decide.bitsets import Bitset, positions_in
from sherpa_py.kinds.pool.decide.constraints import facts_read_by, judge, required_value
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.inventory import Inventory
from sherpa_py.kinds.pool.decide.node_index import NodeIndex
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.offers import Offers
from sherpa_py.kinds.pool.decide.queue_packing import ExistingRooms, ImaginedRooms
from sherpa_py.kinds.pool.decide.room import UNLIMITED
from sherpa_py.kinds.pool.decide.state import PoolWatch, QueueWait
from sherpa_py.kinds.pool.decide.stored import NodeOffer
from sherpa_py.kinds.pool.decide.template import NewNode
from sherpa_py.model.nodes import Cluster, Node, Shape, Work
from sherpa_py.support.text import moment, quoted


class HopelessWork(NamedTuple):
    """Queued work that no node is ordered for."""

    work: Work
    why: str


class GrowthPlan(Struct, frozen=True, kw_only=True):
    new_nodes: int  # to order
    lacks_spares: bool
    surplus_on_the_way: int  # nodes that neither the work nor the spares need
    needed_nodes: set[str]  # IDs of those that queued work, or the number of spares, is worse off without
    usable_nodes: set[str]  # those, and any that queued work could go to
    waiting: list[Work] = []  # for room that this pool has or can get
    hopeless: list[HopelessWork] = []
    waits: Mapping[str, QueueWait] = {}  # by group, for all queued work
    offers: dict[str, NodeOffer] = {}  # to be stored
    offers_if_ordered: dict[str, NodeOffer] = {}  # to be stored too, if the order is made
    queued_since: dict[str, float] = {}

    @property
    def waiting_allocations(self) -> int:
        return sum(work.queued for work in self.waiting)


def plan_growth(
    fit: Fit,
    seen: PoolObservation,
    inventory: Inventory,
    new_node: NewNode,
    stored_offers: Mapping[str, NodeOffer],
    before: PoolWatch,
    waits: Mapping[str, QueueWait],
    share: list[Work] | None,
    now: float,
) -> GrowthPlan:
    """`share` is what the plan gives this pool of the queue (plan.py), or None if the pool is alone."""
    spares = spares_wanted(fit, seen, inventory)
    empty_nodes = [node for node in inventory.nodes if node.open and not seen.cluster.load(node)]
    queue = _queue(seen.cluster, new_node)
    if not queue:
        unused = len(empty_nodes) + inventory.coming
        missing_spares = max(spares - unused, 0)
        needed = {node.id for node in inventory.nodes} if missing_spares else set()
        return GrowthPlan(
            new_nodes=missing_spares,
            lacks_spares=missing_spares > 0,
            surplus_on_the_way=min(inventory.coming, max(unused - spares, 0)),
            needed_nodes=needed,
            usable_nodes=needed,
            waits=waits,
        )

    last_placed = _last_placed_by_group(seen.cluster)
    newest_node = max((node.created for node in seen.members), default=0)
    last_placed_by_shape = _last_placed_by_shape(queue, last_placed, seen.cluster)
    offers = Offers(fit, last_placed_by_shape, stored_offers, before.queued_since, newest_node, now)
    planner = _QueuePlanner(seen, inventory, new_node, empty_nodes, queue, offers)
    for work in queue if share is None else _within_selector(share, new_node):
        planner.consider(work)
    return planner.finish(spares, waits)


def spares_wanted(fit: Fit, seen: PoolObservation, inventory: Inventory) -> int:
    """Returns how many empty nodes the pool keeps."""
    if not fit.spare_percentage:
        return fit.spare_nodes
    busy_nodes = sum(1 for node in inventory.nodes if node.open and seen.cluster.load(node))
    return max(fit.spare_nodes, ceil(busy_nodes * fit.spare_percentage / 100))


def queue_waits(cluster: Cluster, before: PoolWatch, now: float) -> dict[str, QueueWait]:
    """Returns how long each queued group has waited. That goes on while the work is given up on."""
    queue = [work for work in cluster.work.values() if work.queued]
    last_placed = _last_placed_by_group(cluster) if queue else {}
    return {work.name: _wait_of(work, last_placed, before, now) for work in queue}


class _QueuePlanner:
    """One decision's pass over the queue."""

    def __init__(
        self,
        seen: PoolObservation,
        inventory: Inventory,
        new_node: NewNode,
        empty_nodes: list[Node],
        queue: list[Work],
        offers: Offers,
    ) -> None:
        self._inventory = inventory
        self._new_node = new_node
        self._empty_nodes = empty_nodes
        self._newest_empty = max((node.created for node in empty_nodes), default=0)
        self._offers = offers
        self._waiting: list[Work] = []
        self._hopeless: list[HopelessWork] = []
        self._named_nodes = _NamedNodes(seen.cluster)
        self._node_index = NodeIndex(inventory.nodes)

        # Positions in `inventory.nodes`. A node is needed only if it is newer than the index that is the key.
        self._needed_after: defaultdict[int, Bitset] = defaultdict(int)  # by work that has no room
        self._usable: Bitset = 0  # by work that has room
        self._awaited_after = UNLIMITED  # work is expected on the empty nodes that are newer than this index

        # A node that has just joined may not have found its drivers yet, so it still counts as a new one.
        open_offers = [offer for offer in offers.standing.values() if not offer.in_vain]
        self._offered_after = min((offer.after for offer in open_offers), default=UNLIMITED)
        just_joined = {node.id for node in empty_nodes if node.created > self._offered_after}
        self._existing = ExistingRooms(inventory.nodes, self._node_index, seen, queue, without=just_joined)
        self._imagined = ImaginedRooms(new_node.expected, queue, inventory.coming + len(just_joined))

    def consider(self, work: Work) -> None:
        """Finds room for one group's queued allocations, or notes why no node is ordered for them."""
        if node := self._named_nodes.only_node_for(work):
            self._hopeless.append(HopelessWork(work, f"it can run only on the node {quoted(node.name)}"))
            self._note_needed(work)
            return
        misfit = self._new_node.expected.why_misfit(work)
        is_ruled_out = bool(misfit) and self._new_node.rules_out(work)
        offer = self._review_offer(work, bool(misfit), is_ruled_out)
        if is_ruled_out:
            self._hopeless.append(HopelessWork(work, misfit))
            return
        if offer and offer.in_vain:
            why = (
                f"{misfit or _why_in_vain(work.shape)}; one more node is tried after {moment(offer.retry_at)}"
            )
            self._hopeless.append(HopelessWork(work, why))
            return

        self._waiting.append(work)
        has_failed_before = offer is not None and offer.failures > 0
        if offer and self._has_arrived(offer):
            self._awaited_after = min(self._awaited_after, offer.after)
        elif misfit or has_failed_before:
            self._imagined.try_one_node(work)
            trial = self._offers.make_unless_standing(work.shape, after=self._offers.newest_node)
            self._note_needed(work, after=trial.after)
        else:
            self._pack(work)

    def _review_offer(self, work: Work, is_misfit: bool, is_ruled_out: bool) -> NodeOffer | None:
        """Returns the work's offer, having given up on the work or taken it up again if it is time to."""
        offers = self._offers
        shape = work.shape
        offer = offers.to(shape)
        if not offer:
            is_in_doubt = is_misfit and not is_ruled_out
            if is_in_doubt and self._new_node.at_best.why_misfit(work):
                # No node that we know of would do, but the next machine may differ.
                return offers.give_up(shape, offers.make(shape, after=offers.newest_node))
            return None
        if offer.in_vain:
            if is_ruled_out or offers.is_pausing(offer):
                return offer
            return offers.take_up_again(shape, offer)
        if self._has_arrived(offer) and offers.watch_for_refusal(shape, beside_empty_node=True):
            return offers.give_up(shape, offer)
        return offer

    def _has_arrived(self, offer: NodeOffer) -> bool:
        """Whether a node on offer stands empty, with no other on the way."""
        return not self._inventory.booting and self._newest_empty > offer.after

    def _pack(self, work: Work) -> None:
        offers = self._offers
        shape = work.shape
        was_refused_room = offers.watch_for_refusal(shape, beside_empty_node=False)
        packed = self._existing.pack(work, only_empty_nodes=was_refused_room or bool(shape.unjudged))
        if packed.unplaced:
            self._imagined.pack(work, packed.unplaced)
            offers.make_if_ordered(shape)
            self._note_needed(work)
        else:
            self._usable |= self._node_index.meeting(shape.demands).possibly

        if packed.used_empty_node and not self._inventory.coming:
            offers.make(shape, after=0)  # That holds whatever was ordered for it before.
        elif packed.used_empty_node:
            offers.make_unless_standing(shape, after=0)
        elif packed.unplaced and self._imagined.on_the_way:
            offers.make_unless_standing(shape, after=min(self._offered_after, offers.newest_node))

    def _note_needed(self, work: Work, after: int = 0) -> None:
        """Work that has no room needs every node that it could run on, of those newer than `after`."""
        self._needed_after[after] |= self._node_index.meeting(work.shape.demands).possibly

    def finish(self, spare_nodes: int, waits: Mapping[str, QueueWait]) -> GrowthPlan:
        unused = self._existing.count_unused() + self._imagined.count_unused()
        missing_spares = max(spare_nodes - unused, 0)
        needed = self._existing.empty_nodes_used()
        needed.update(node.id for node in self._empty_nodes if node.created > self._awaited_after)
        for after, positions in self._needed_after.items():
            needed |= self._node_ids(positions, after)
        if missing_spares:
            needed.update(node.id for node in self._inventory.nodes)
        return GrowthPlan(
            new_nodes=self._imagined.count_to_order() + missing_spares,
            lacks_spares=missing_spares > 0,
            surplus_on_the_way=min(self._imagined.count_unused(), max(unused - spare_nodes, 0)),
            needed_nodes=needed,
            usable_nodes=needed | self._node_ids(self._usable, after=0),
            waiting=self._waiting,
            hopeless=self._hopeless,
            waits=waits,
            offers=self._offers.standing,
            offers_if_ordered=self._offers.if_ordered,
            queued_since=self._offers.queued_since,
        )

    def _node_ids(self, positions: Bitset, after: int) -> set[str]:
        nodes = [self._inventory.nodes[position] for position in positions_in(positions)]
        return {node.id for node in nodes if node.created > after}


class _NamedNodes:
    """Finds the node that a constraint names by one of its unique facts, such as its name or its ID."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_fact: dict[str, dict[str | None, list[Node]]] = {}

    def only_node_for(self, work: Work) -> Node | None:
        """Returns the one node that the work can run on, if no new node could take its place."""
        for constraint in work.shape.demands.constraints:
            if "unique." not in constraint.left:
                continue
            value = required_value(constraint)
            if value is None:
                continue
            (fact,) = facts_read_by(constraint)
            nodes = self._live_nodes_by(fact).get(value, [])
            if len(nodes) == 1:
                return nodes[0]
        return None

    def _live_nodes_by(self, fact: str) -> dict[str | None, list[Node]]:
        if fact not in self._by_fact:
            by_value = defaultdict(list)
            for node in self._cluster.nodes.values():
                if node.status != "down":
                    by_value[node.facts.get(fact)].append(node)
            self._by_fact[fact] = by_value
        return self._by_fact[fact]


def _queue(cluster: Cluster, new_node: NewNode) -> list[Work]:
    """Returns the queued work, largest first."""
    ours = _within_selector([work for work in cluster.work.values() if work.queued], new_node)
    return sorted(ours, key=lambda work: new_node.expected.share_taken_by(work.shape), reverse=True)


def _within_selector(queue: list[Work], new_node: NewNode) -> list[Work]:
    """What the selector rules out is another pool's concern."""
    return [work for work in queue if judge(work.shape.demands, new_node.stated.traits).meets is not False]


def _last_placed_by_group(cluster: Cluster) -> dict[str, int]:
    """Returns Nomad's index of each group's newest allocation."""
    newest: dict[str, int] = {}
    for allocations in cluster.allocations.values():
        for allocation in allocations:
            if allocation.created > newest.get(allocation.work, 0):
                newest[allocation.work] = allocation.created
    return newest


def _last_placed_by_shape(
    queue: list[Work], by_group: Mapping[str, int], cluster: Cluster
) -> dict[Shape, int]:
    """Returns Nomad's index of the newest allocation of each queued shape, in any group, or 0 for none."""
    newest = {work.shape: 0 for work in queue}
    for name, index in by_group.items():
        work = cluster.work.get(name)
        if work and work.shape in newest:
            newest[work.shape] = max(newest[work.shape], index)
    return newest


def _wait_of(work: Work, last_placed: Mapping[str, int], before: PoolWatch, now: float) -> QueueWait:
    """A group's wait starts again whenever one of its allocations is placed."""
    newest = last_placed.get(work.name, 0)
    wait = before.waits.get(work.name)
    if wait and newest <= wait.placed:
        return wait
    return QueueWait(now, newest)


def _why_in_vain(shape: Shape) -> str:
    why = "Nomad did not place it on an empty node"
    if shape.unjudged:
        return f"{why}; it needs {', '.join(shape.unjudged)}"
    return why
