"""Queued work that needs new nodes, indexed so that one node after another can be filled from it.

A node is filled in the queue's order, with whatever still fits. Sets of positions in the queue (bitsets.py)
skip the work that does not, so filling a node costs about as much as the work that it takes.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy

from sherpa_py.kinds.pool.decide.bitsets import Amounts, Bitset, bitset_of
from sherpa_py.kinds.pool.decide.room import Holding, Room, exclusive_holdings, holdings
from sherpa_py.model.nodes import Work

NodeLoad = dict[int, int]  # by position in the queue, how many allocations one node takes


class QueueIndex:
    """The queue's work by what it needs. It does not change."""

    def __init__(self, queue: Sequence[Work]) -> None:
        self.queue = queue
        self._largest = [max(amounts) for amounts in zip(*(work.shape.size for work in queue), strict=True)]
        self._amounts = [Amounts(largest) for largest in self._largest]
        self._excluded_by: defaultdict[Holding, Bitset] = defaultdict(int)
        self._with_devices: defaultdict[object, Bitset] = defaultdict(int)
        for position, work in enumerate(queue):
            for amounts, needed in zip(self._amounts, work.shape.size, strict=True):
                amounts.set(position, needed)
            for holding in exclusive_holdings(work.shape):
                self._excluded_by[holding] |= 1 << position
            self._with_devices[work.shape.devices] |= 1 << position

    def small_enough_for(self, room: Room, among: Bitset) -> Bitset:
        free = (room.cpu, room.memory, room.disk)
        for amounts, largest, amount in zip(self._amounts, self._largest, free, strict=True):
            if amount < largest:
                among &= ~amounts.at_least(max(amount + 1, 0), among)
        return among

    def fill(self, room: Room, counts: Sequence[int], among: Bitset) -> NodeLoad:
        """Packs the room with up to `counts` allocations of the work at these positions."""
        load = {}
        while among:
            first = among & -among
            position = first.bit_length() - 1
            work = self.queue[position]
            number = min(room.takes(work), counts[position])
            if number:
                room.pack(work, number)
                load[position] = number
                among ^= first
                for holding in holdings(work):
                    if holding in self._excluded_by:
                        among &= ~self._excluded_by[holding]
                continue
            among = self.small_enough_for(room, among)
            if among & first:  # So it is not for its size that there is no room.
                among &= ~self._with_devices[work.shape.devices]
        return load


class Backlog:
    """How many allocations of each of the queue's groups have no node yet."""

    def __init__(self, index: QueueIndex, counts: Sequence[int]) -> None:
        self.index = index
        self.counts = list(counts)
        self.left = bitset_of(position for position, count in enumerate(counts) if count)

    def copy(self) -> "Backlog":
        other = copy(self)
        other.counts = list(self.counts)
        return other

    def load_for(self, room: Room, among: Bitset) -> NodeLoad:
        """Returns what the room would take. The backlog stays as it is."""
        return self.index.fill(room, self.counts, among & self.left)

    def take(self, load: NodeLoad) -> None:
        for position, number in load.items():
            self.counts[position] -= number
            if not self.counts[position]:
                self.left &= ~(1 << position)
