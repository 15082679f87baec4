"""Picks a cheap set of new nodes for a backlog, from pools that rank alike.

The cheapest set of all can't be found in time, so this is greedy. Each allocation has a *worth*: what its
share of a node costs in the pool that suits it best. One node of each pool is filled on trial, and the one
that holds the most worth for its cost is taken. That does badly only with the last few nodes, which are not
full. So near the end, it also tries other ways to finish, and keeps whichever is cheapest.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from sherpa_py.kinds.pool.decide.backlog import Backlog, NodeLoad
from sherpa_py.kinds.pool.decide.bitsets import Bitset, positions_in
from sherpa_py.kinds.pool.decide.template import NodeTemplate

LAST_FEW = 4  # nodes that a try to finish in one pool may take
GOOD_ENOUGH = 0.95  # of the value that a pool won with, down to which it goes on without another trial


class NodeKind(NamedTuple):
    """The new nodes that one pool offers."""

    pool: str
    template: NodeTemplate
    cost: float
    suits: Bitset  # the positions of the queued work that such a node could take
    most: int


class PlannedNode(NamedTuple):
    pool: str
    load: NodeLoad


def cheapest_nodes(kinds: Sequence[NodeKind], backlog: Backlog, most: int) -> list[PlannedNode]:
    """Returns up to `most` nodes, and takes their work out of the backlog."""
    kinds = [kind for kind in kinds if kind.most > 0 and kind.suits & backlog.left]
    if not kinds:
        return []
    nodes = _Search(kinds, backlog.copy(), most).run()
    for node in nodes:
        backlog.take(node.load)
    return nodes


class _Search:
    def __init__(self, kinds: Sequence[NodeKind], backlog: Backlog, most: int) -> None:
        self._kinds = kinds
        self._backlog = backlog
        self._most = most
        self._suited: Bitset = 0  # the work that any of these pools could take
        for kind in kinds:
            self._suited |= kind.suits
        self._worth = _worth_of_each(kinds, backlog)
        self._worth_left = sum(worth * backlog.counts[position] for position, worth in self._worth.items())
        self._nodes: list[PlannedNode] = []
        self._cost = 0.0
        self._taken: Counter[str] = Counter()  # nodes, by pool
        self._finished: list[PlannedNode] = []  # the cheapest set so far that holds all the work
        self._finished_cost = inf

    def run(self) -> list[PlannedNode]:
        while len(self._nodes) < self._most:
            kinds = [kind for kind in self._kinds if self._can_give_another(kind)]
            trials = [(kind, self._load_of(kind)) for kind in kinds]
            trials = [(kind, load) for kind, load in trials if load]
            if not trials:
                break
            self._try_to_finish([(kind, load) for kind, load in trials if self._is_near_the_end(kind)])
            kind, load = max(trials, key=lambda trial: self._value(*trial))
            self._take_while_good(kind, load)
        if self._suited & self._backlog.left:
            return self._finished or self._nodes
        return self._finished if self._finished_cost <= self._cost else self._nodes

    def _can_give_another(self, kind: NodeKind) -> bool:
        return self._taken[kind.pool] < kind.most and len(self._nodes) < self._most

    def _is_near_the_end(self, kind: NodeKind) -> bool:
        return self._worth_left <= LAST_FEW * kind.cost

    def _load_of(self, kind: NodeKind) -> NodeLoad:
        return self._backlog.load_for(kind.template.room(), kind.suits)

    def _worth_of(self, load: NodeLoad) -> float:
        return sum(self._worth[position] * number for position, number in load.items())

    def _value(self, kind: NodeKind, load: NodeLoad) -> float:
        return self._worth_of(load) / kind.cost

    def _take_while_good(self, kind: NodeKind, load: NodeLoad) -> None:
        least_value = GOOD_ENOUGH * self._value(kind, load)
        while load and self._value(kind, load) >= least_value:
            self._nodes.append(PlannedNode(kind.pool, load))
            self._cost += kind.cost
            self._taken[kind.pool] += 1
            self._worth_left -= self._worth_of(load)
            self._backlog.take(load)
            if self._is_near_the_end(kind) or not self._can_give_another(kind):
                return
            load = self._load_of(kind)

    def _try_to_finish(self, trials: Sequence[tuple[NodeKind, NodeLoad]]) -> None:
        """Tries each pool's node as the next one, with all the work that it leaves in any one pool."""
        for first, load in trials:
            rest = self._backlog.copy()
            rest.take(load)
            for kind, _ in trials:
                most = kind.most - self._taken[kind.pool] - (kind is first)
                self._try_rest_in(kind, min(most, LAST_FEW), rest, PlannedNode(first.pool, load), first.cost)

    def _try_rest_in(
        self, kind: NodeKind, most: int, rest: Backlog, first: PlannedNode, first_cost: float
    ) -> None:
        if self._suited & rest.left & ~kind.suits:
            return
        rest = rest.copy()
        last_nodes: list[PlannedNode] = []
        cost = self._cost + first_cost
        while kind.suits & rest.left:
            cost += kind.cost
            if len(last_nodes) >= most or cost >= self._finished_cost:
                return
            load = rest.load_for(kind.template.room(), kind.suits)
            rest.take(load)
            last_nodes.append(PlannedNode(kind.pool, load))
        if cost < self._finished_cost:
            self._finished = [*self._nodes, first, *last_nodes]
            self._finished_cost = cost


def _worth_of_each(kinds: Sequence[NodeKind], backlog: Backlog) -> Mapping[int, float]:
    """Returns the worth of one allocation, by its position in the queue."""
    queue = backlog.index.queue
    worth: dict[int, float] = {}
    for kind in kinds:
        for position in positions_in(kind.suits & backlog.left):
            cost = kind.cost * kind.template.share_taken_by(queue[position].shape)
            if cost < worth.get(position, inf):
                worth[position] = cost
    return worth
