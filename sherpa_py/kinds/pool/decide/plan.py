"""One plan for all the pools with the strategy `fit`: which pool gets each piece of queued work.

Every pool's decision makes this same plan, from the same cluster and the pools' standings (peers.py), and
goes on with its own share alone (growth.py). So there is no plan to store, or to hand to a new leader.

Work goes first to room that exists in any pool, then to the nodes on the way, and then to new nodes: those of
the highest priority, and among them the cheapest (cheapest.py). A pool that is set aside comes last. Work
that no pool can order a node for stays with all that it suits, so that each says what stands in its way.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.backlog import Backlog, QueueIndex
from sherpa_py.kinds.pool.decide.bitsets import Bitset, positions_in
from sherpa_py.kinds.pool.decide.cheapest import NodeKind, PlannedNode, cheapest_nodes
from sherpa_py.kinds.pool.decide.node_index import NodeIndex
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.queue_packing import MOST_NEW, ExistingRooms
from sherpa_py.kinds.pool.decide.suppliers import Supplier, costs_of, pools_that_suit, work_suited_by
from sherpa_py.model.nodes import Node, Work

Shares = Mapping[str, Counter[str]]  # by group, how many of its allocations each pool gets


class Plan(Struct, frozen=True, kw_only=True):
    queue: Sequence[Work] = ()  # in the order of packing
    on_nodes: Shares = {}  # that exist
    on_the_way: Shares = {}  # on nodes that were ordered before the rest of the work was known
    on_new_nodes: Shares = {}
    left_over: Shares = {}  # that no node can be ordered for; several pools may have the same
    orders: Mapping[str, int] = {}  # by pool, the nodes that it needs beyond those on the way

    def pools_of(self, work: Work) -> Counter[str]:
        """Returns how many of the group's allocations each pool gets."""
        pools: Counter[str] = Counter()
        for shares in (self.on_nodes, self.on_the_way, self.on_new_nodes, self.left_over):
            pools.update(shares.get(work.name, ()))
        return pools

    def share_of(self, pool: str) -> list[Work]:
        """Returns the groups that the pool gets any of, each with that many queued."""
        share = []
        for work in self.queue:
            number = 0
            for shares in (self.on_nodes, self.on_the_way, self.on_new_nodes, self.left_over):
                number += shares[work.name][pool] if work.name in shares else 0
            if number:
                share.append(replace(work, queued=number))
        return share


def make_plan(suppliers: Sequence[Supplier], seen: PoolObservation, refused_room: Collection[str]) -> Plan:
    """`refused_room` are the groups that Nomad has left queued although the nodes have not changed."""
    queued = [work for work in seen.cluster.work.values() if work.queued]
    if not queued:
        return Plan()
    suppliers = sorted(suppliers, key=lambda supplier: (supplier.rank, supplier.name))
    queue, suiting = _in_order_of_packing(suppliers, queued)
    planner = _Planner(suppliers, queue, suiting)
    on_nodes = planner.pack_existing_nodes(seen, refused_room)
    return replace(planner.pack_new_nodes(), on_nodes=on_nodes)


def _in_order_of_packing(
    suppliers: Sequence[Supplier], queued: list[Work]
) -> tuple[list[Work], list[Bitset]]:
    """Work that few pools suit goes first, so that other work does not take its room. Then the largest."""
    most_cpu = max(work.shape.size.cpu for work in queued) or 1
    most_memory = max(work.shape.size.memory for work in queued) or 1

    def place(entry: tuple[Work, Bitset]) -> tuple[int, float, str]:
        work, pools = entry
        size = work.shape.size
        return pools.bit_count(), -(size.cpu / most_cpu + size.memory / most_memory), work.name

    entries = sorted(zip(queued, pools_that_suit(suppliers, queued), strict=True), key=place)
    return [work for work, _ in entries], [pools for _, pools in entries]


class _Planner:
    def __init__(self, suppliers: Sequence[Supplier], queue: list[Work], suiting: list[Bitset]) -> None:
        """The suppliers are in the order of their rank. `suiting` is as `pools_that_suit` returns it."""
        self._suppliers = suppliers
        self._queue = queue
        self._suiting = suiting
        self._suits = {each.name: work_suited_by(number, suiting) for number, each in enumerate(suppliers)}
        self._costs = costs_of(suppliers)
        self._unplaced = [work.queued for work in queue]
        self._on_the_way = {supplier.name: supplier.on_the_way for supplier in suppliers}

    def pack_existing_nodes(self, seen: PoolObservation, refused_room: Collection[str]) -> Shares:
        nodes: list[Node] = []
        owners = []  # of those nodes
        positions_by_pool: dict[str, Bitset] = {}
        for supplier in self._suppliers:
            own = [node for node in supplier.nodes if node.open]
            # As in growth.py, a node that has just joined still counts as a new one.
            after = supplier.offered_after
            settled = [node for node in own if node.created <= after or seen.cluster.load(node)]
            self._on_the_way[supplier.name] += len(own) - len(settled)
            positions_by_pool[supplier.name] = (2 ** len(settled) - 1) << len(nodes)
            nodes += settled
            owners += [supplier.name] * len(settled)

        rooms = ExistingRooms(nodes, NodeIndex(nodes), seen, self._queue, without=())
        shares: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for position, work in enumerate(self._queue):
            was_refused = work.name in refused_room
            left_out = 0
            for supplier in self._suppliers:
                # A pool that is unable would never find out that its empty nodes are refused too.
                if supplier.has_given_up_on(work) or (was_refused and supplier.standing.unable):
                    left_out |= positions_by_pool[supplier.name]
            packed = rooms.pack(work, was_refused or bool(work.shape.unjudged), left_out)
            self._unplaced[position] = packed.unplaced
            for node_position, number in packed.positions.items():
                shares[work.name][owners[node_position]] += number
        return dict(shares)

    def pack_new_nodes(self) -> Plan:
        """The pools order one after another, and each must find that the others' orders fit its own.

        So the nodes are first planned as if none were on the way. Only if those on the way are not a part of
        that plan, because the queue has changed, are they filled before the rest is planned.
        """
        on_the_way = self._on_the_way
        unplaced = Backlog(QueueIndex(self._queue), self._unplaced)
        backlog = unplaced.copy()
        filled: list[PlannedNode] = []
        new = self._fill(backlog, lambda each: on_the_way[each.name] + each.standing.can_order)
        orders = Counter(node.pool for node in new)
        if orders >= Counter(on_the_way):
            orders -= Counter(on_the_way)
        else:
            backlog = unplaced.copy()
            filled = self._fill(backlog, lambda each: on_the_way[each.name], most=sum(on_the_way.values()))
            new = self._fill(backlog, lambda each: each.standing.can_order)
            orders = Counter(node.pool for node in new)

        on_new_nodes = self._shares_of(new)
        left_over = {}
        is_cut_short = len(new) >= MOST_NEW  # The next decisions plan the rest.
        for position in positions_in(backlog.left):
            work = self._queue[position]
            if is_cut_short and self._suiting[position]:
                continue
            if pool := self._pool_to_try(position):
                on_new_nodes[work.name][pool] += backlog.counts[position]
            else:
                numbers = positions_in(self._suiting[position] or 2 ** len(self._suppliers) - 1)
                pools = [self._suppliers[number].name for number in numbers]
                left_over[work.name] = Counter(dict.fromkeys(pools, backlog.counts[position]))
        return Plan(
            queue=self._queue,
            on_the_way=dict(self._shares_of(filled)),
            on_new_nodes=dict(on_new_nodes),
            left_over=left_over,
            orders=orders,
        )

    def _fill(
        self, backlog: Backlog, most_of: Callable[[Supplier], int], most: int = MOST_NEW
    ) -> list[PlannedNode]:
        """Takes work out of the backlog with the nodes of one rank after another."""
        nodes: list[PlannedNode] = []
        for _, suppliers in groupby(self._suppliers, key=lambda supplier: supplier.rank):
            kinds = [
                NodeKind(
                    each.name, each.template, self._costs[each.name], self._suits[each.name], most_of(each)
                )
                for each in suppliers
            ]
            nodes += cheapest_nodes(kinds, backlog, most - len(nodes))
        return nodes

    def _pool_to_try(self, position: int) -> str:
        """Returns the first pool that does not seem to suit the work, but whose next node might."""
        work = self._queue[position]
        for number, supplier in enumerate(self._suppliers):
            seems_to_suit = self._suiting[position] >> number & 1
            has_a_node_to_try = supplier.standing.can_order or self._on_the_way[supplier.name]
            if seems_to_suit or not has_a_node_to_try or supplier.has_given_up_on(work):
                continue
            if not supplier.new_node.rules_out(work):
                return supplier.name
        return ""

    def _shares_of(self, nodes: list[PlannedNode]) -> defaultdict[str, Counter[str]]:
        shares: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for node in nodes:
            for position, number in node.load.items():
                shares[self._queue[position].name][node.pool] += number
        return shares
