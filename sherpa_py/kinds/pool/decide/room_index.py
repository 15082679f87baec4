"""Packs queued work into the first rooms that take it, without looking at those that don't."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sherpa_py.kinds.pool.decide.bitsets import Amounts, Bitset, positions_in
from sherpa_py.kinds.pool.decide.devices import assign
from sherpa_py.kinds.pool.decide.room import Holding, Room, exclusive_holdings, holdings
from sherpa_py.model.nodes import Devices, Shape, Work


class RoomIndex:
    """Rooms by position, indexed by what is free and what is held in each.

    It answers only for the queue that it was made for. Its rooms must be packed through it.
    """

    def __init__(self, queue: Sequence[Work]) -> None:
        self.rooms: dict[int, Room] = {}
        self._usable: Bitset = 0  # the rooms that have a slot left, and are not overbooked
        self._cpu = Amounts(max(work.shape.size.cpu for work in queue))
        self._memory = Amounts(max(work.shape.size.memory for work in queue))
        self._disk = Amounts(max(work.shape.size.disk for work in queue))
        self._contested = {holding for work in queue for holding in exclusive_holdings(work.shape)}
        self._holders: defaultdict[Holding, Bitset] = defaultdict(int)  # of each contested holding
        self._devices = _FreeDevices() if any(work.shape.devices for work in queue) else None

    def add(self, position: int, room: Room) -> None:
        self.rooms[position] = room
        self._usable |= 1 << position
        self._note_free(position)
        if self._contested:
            self._note_held(position, room.held)

    def fill(self, work: Work, number: int, among: Bitset | None = None) -> int:
        """Packs this many allocations, lowest position first, and returns how many found no room."""
        return number - sum(self.spread(work, number, among).values())

    def spread(self, work: Work, number: int, among: Bitset | None = None) -> dict[int, int]:
        """Packs as `fill` does, and returns how many went to each position."""
        packed: dict[int, int] = {}
        candidates = self._usable if among is None else self._usable & among
        if not number or not candidates:
            return packed
        for position in positions_in(self._with_room_for(work.shape, candidates)):
            taken = min(self.rooms[position].takes(work), number)
            if not taken:
                continue
            self.pack(position, work, taken)
            packed[position] = taken
            number -= taken
            if not number:
                break
        return packed

    def pack(self, position: int, work: Work, number: int) -> None:
        room = self.rooms[position]
        room.pack(work, number)
        if room.is_trial_for(work.shape):
            return
        self._note_free(position)
        self._note_held(position, holdings(work))

    def _with_room_for(self, shape: Shape, candidates: Bitset) -> Bitset:
        for holding in exclusive_holdings(shape):
            candidates &= ~self._holders[holding]
        if shape.devices and self._devices:
            candidates &= self._devices.serving(shape.devices)
        candidates = self._cpu.at_least(shape.size.cpu, candidates)
        candidates = self._memory.at_least(shape.size.memory, candidates)
        return self._disk.at_least(shape.size.disk, candidates)

    def _note_held(self, position: int, held: Iterable[Holding]) -> None:
        for holding in self._contested.intersection(held):
            self._holders[holding] |= 1 << position

    def _note_free(self, position: int) -> None:
        room = self.rooms[position]
        if room.slots <= 0 or min(room.cpu, room.memory, room.disk) < 0:
            self._usable &= ~(1 << position)
            return
        self._cpu.set(position, room.cpu)
        self._memory.set(position, room.memory)
        self._disk.set(position, room.disk)
        if self._devices:
            self._devices.set(position, room.devices)


class _FreeDevices:
    """Positions by the devices that are free there. However many nodes a pool has, those take few forms."""

    def __init__(self) -> None:
        self._free: dict[int, Devices | None] = {}
        self._positions: defaultdict[Devices | None, Bitset] = defaultdict(int)

    def set(self, position: int, free: Devices | None) -> None:
        bit = 1 << position
        if position in self._free:
            self._positions[self._free[position]] &= ~bit
        self._free[position] = free
        self._positions[free] |= bit

    def serving(self, requests: Devices) -> Bitset:
        """Returns the positions whose devices are enough for one allocation, or are not known."""
        serving = 0
        for free, positions in self._positions.items():
            if free is None or assign(free, requests):
                serving |= positions
        return serving
