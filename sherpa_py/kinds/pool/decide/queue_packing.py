"""The rooms that queued work is packed into: busy nodes first, then empty ones, and then imagined ones."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sherpa_py.kinds.pool.decide.bitsets import Bitset, bitset_of
from sherpa_py.kinds.pool.decide.node_index import NodeIndex
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.room import Room
from sherpa_py.kinds.pool.decide.room_index import RoomIndex
from sherpa_py.kinds.pool.decide.template import NodeTemplate
from sherpa_py.model.nodes import Node, Shape, Work

MOST_NEW = 1000  # nodes in one step; a count of a million must not be packed


class Packed(NamedTuple):
    unplaced: int  # allocations that found no room
    used_empty_node: bool = False
    positions: Mapping[int, int] = {}  # how many went to each node


class ExistingRooms:
    """The room on the pool's open nodes."""

    def __init__(
        self,
        nodes: Sequence[Node],
        node_index: NodeIndex,
        seen: PoolObservation,
        queue: Sequence[Work],
        without: Collection[str],
    ) -> None:
        """`node_index` is over `nodes`. `without` are the IDs of nodes to leave out."""
        self._node_index = node_index
        self._index = RoomIndex(queue)
        self._empty_rooms: dict[str, Room] = {}  # by node ID
        self._shapes_without_room: set[Shape] = set()
        empty_positions = []
        for position, node in enumerate(nodes):
            if not node.open or node.id in without:
                continue
            room = Room.on(node, seen)
            self._index.add(position, room)
            if not seen.cluster.load(node):
                self._empty_rooms[node.id] = room
                empty_positions.append(position)
        self._empty = bitset_of(empty_positions)

    def pack(self, work: Work, only_empty_nodes: bool, left_out: Bitset = 0) -> Packed:
        """An empty node gets the benefit of any doubt about the work's demands, as a new one would."""
        if work.shape in self._shapes_without_room:
            return Packed(work.queued)
        meeting = self._node_index.meeting(work.shape.demands)
        on_busy_nodes = {}
        if not only_empty_nodes:
            on_busy_nodes = self._index.spread(work, work.queued, meeting.surely & ~self._empty & ~left_out)
        unplaced = work.queued - sum(on_busy_nodes.values())
        on_empty_nodes = self._index.spread(work, unplaced, meeting.possibly & self._empty & ~left_out)
        unplaced -= sum(on_empty_nodes.values())
        if unplaced:
            self._shapes_without_room.add(work.shape)
        return Packed(unplaced, bool(on_empty_nodes), on_busy_nodes | on_empty_nodes)

    def empty_nodes_used(self) -> set[str]:
        return {node_id for node_id, room in self._empty_rooms.items() if room.packed}

    def count_unused(self) -> int:
        return sum(not room.packed for room in self._empty_rooms.values())


class ImaginedRooms:
    """The room on new nodes: first on those that are on the way, and then on those that must be ordered."""

    def __init__(self, template: NodeTemplate, queue: Sequence[Work], on_the_way: int) -> None:
        self.on_the_way = on_the_way
        self._template = template
        self._index = RoomIndex(queue)
        self._has_trial_node = False
        for _ in range(min(on_the_way, MOST_NEW)):
            self._add_node()

    def pack(self, work: Work, number: int) -> None:
        unplaced = self._index.fill(work, number)
        while unplaced and self.count_to_order() < MOST_NEW:
            position = self._add_node()
            unplaced = self._index.fill(work, unplaced, among=bitset_of([position]))

    def try_one_node(self, work: Work) -> None:
        """All the work that is in doubt shares one new node, whether or not it seems to fit."""
        if self._has_trial_node:
            return
        self._has_trial_node = True
        unused = [position for position, room in self._index.rooms.items() if not room.packed]
        position = unused[0] if unused else self._add_node()
        self._index.pack(position, work, 1)

    def count_to_order(self) -> int:
        return max(len(self._index.rooms) - self.on_the_way, 0)

    def count_unused(self) -> int:
        return sum(not room.packed for room in self._index.rooms.values())

    def _add_node(self) -> int:
        position = len(self._index.rooms)
        self._index.add(position, self._template.room())
        return position
