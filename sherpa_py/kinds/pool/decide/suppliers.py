"""The pools as the plan weighs them: what a new node of each is like, what work it suits, and its rank."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.bitsets import Bitset, bitset_of
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.offers import LONGEST_PAUSE, shape_digest
from sherpa_py.kinds.pool.decide.peers import Peer
from sherpa_py.kinds.pool.decide.room import UNLIMITED
from sherpa_py.kinds.pool.decide.template import NewNode, expect_new_node
from sherpa_py.model.nodes import Node, Resources, Work


class PoolRank(NamedTuple):
    """Pools of the lowest rank get work first. Among those of one rank, cost decides."""

    is_set_aside: bool
    lack_of_priority: int
    is_unsized: bool
    is_unpriced: bool


class Supplier:
    """One pool, for one decision."""

    def __init__(self, peer: Peer, seen: PoolObservation, now: float) -> None:
        self.name = peer.name
        self.fit = peer.fit
        self.stored = peer.stored
        self.standing = peer.standing
        # This reading of the cluster may be older than a standing, and lack the nodes that have just joined.
        nodes = seen.cluster.nodes
        unseen = [
            each
            for each in peer.standing.examples
            if each not in nodes or nodes[each].status == "initializing"
        ]
        self.on_the_way = peer.standing.on_the_way + len(unseen)
        self.nodes: list[Node] = seen.nodes_of(peer.name)
        examples = [node for node in self.nodes if node.id in peer.standing.examples]
        self.new_node: NewNode = expect_new_node(
            peer.fit, peer.selector, seen.cluster, peer.standing.traits, peer.stored, examples
        )
        self.template = self.new_node.expected
        self.rank = PoolRank(
            is_set_aside=bool(peer.standing.set_aside),
            lack_of_priority=-peer.fit.priority,
            is_unsized=not self.template.is_sized,
            is_unpriced=peer.fit.node_price is None,
        )
        self._given_up = {
            digest
            for digest, offer in peer.stored.tried.items()
            if offer.in_vain and now < offer.retry_at <= now + LONGEST_PAUSE
        }

    @property
    def offered_after(self) -> int:
        """The nodes that are newer than this index are on offer to queued work (offers.py)."""
        if self.standing.unable:
            return UNLIMITED
        open_offers = [offer for offer in self.stored.tried.values() if not offer.in_vain]
        return min((offer.after for offer in open_offers), default=UNLIMITED)

    def has_given_up_on(self, work: Work) -> bool:
        """Whether Nomad has lately left such work queued beside an empty node of this pool."""
        return bool(self._given_up) and shape_digest(work.shape, self.fit) in self._given_up


def costs_of(suppliers: Sequence[Supplier]) -> dict[str, float]:
    """Returns what a node costs, by pool. Without a price that is its size, so the cheapest wastes least."""
    sized = [supplier.template for supplier in suppliers if supplier.template.is_sized]
    most_cpu = max((template.size.cpu for template in sized), default=0) or 1
    most_memory = max((template.size.memory for template in sized), default=0) or 1
    costs = {}
    for supplier in suppliers:
        template = supplier.template
        if supplier.fit.node_price is not None:
            costs[supplier.name] = supplier.fit.node_price
        elif template.is_sized:
            size = template.size.cpu / most_cpu + template.size.memory / most_memory
            costs[supplier.name] = (size + template.device_count) or 1
        else:
            costs[supplier.name] = 1
    return costs


def pools_that_suit(suppliers: Sequence[Supplier], queue: Sequence[Work]) -> list[Bitset]:
    """Returns the positions of the suppliers whose new node could take it, for each group of the queue."""
    by_needs: defaultdict[object, list[int]] = defaultdict(list)
    for position, work in enumerate(queue):
        by_needs[work.shape.demands, work.shape.devices].append(position)

    suiting: list[Bitset] = [0] * len(queue)
    for positions in by_needs.values():
        for number in _meeting_needs(suppliers, queue[positions[0]]):
            supplier = suppliers[number]
            cpu, memory, disk = supplier.template.free
            for position in positions:
                work = queue[position]
                size = work.shape.size
                is_small_enough = size.cpu <= cpu and size.memory <= memory and size.disk <= disk
                if is_small_enough and not supplier.has_given_up_on(work):
                    suiting[position] |= 1 << number
    return suiting


def _meeting_needs(suppliers: Sequence[Supplier], work: Work) -> list[int]:
    """Returns the positions of the suppliers whose new node has all that the work needs, its size aside."""
    sizeless = replace(work, shape=replace(work.shape, size=Resources()))
    meeting = [number for number, each in enumerate(suppliers) if not each.template.why_misfit(sizeless)]
    if not work.shape.devices:
        return meeting
    # A pool that has never shown a node may have the devices, but one that is known to goes first.
    return [number for number in meeting if suppliers[number].template.device_count] or meeting


def work_suited_by(number: int, suiting: Sequence[Bitset]) -> Bitset:
    """Turns the result of `pools_that_suit` around, for the supplier at this position."""
    return bitset_of(position for position, pools in enumerate(suiting) if pools >> number & 1)
