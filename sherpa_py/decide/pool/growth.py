"""How many nodes the queued work needs.

Work is packed, largest first, onto the room that exists, then onto the nodes on the way, and then onto new
ones. Nomad knows things that this model doesn't, so its refusals are believed over the model: work that stays
queued beside room is offered a whole node, and work that stays queued beside a whole node is given up on.
"""

import zlib
from collections.abc import Mapping

from msgspec import Struct

from sherpa_py.decide.pool.census import Census
from sherpa_py.decide.pool.constraints import judge
from sherpa_py.decide.pool.fit import Fit
from sherpa_py.decide.pool.model import Cluster, Demands, Shape, Work
from sherpa_py.decide.pool.observation import PoolObservation
from sherpa_py.decide.pool.packing import UNLIMITED, Room, Template, selected
from sherpa_py.decide.pool.stored import Tried

PATIENCE = 30  # seconds that Nomad gets to use room
MOST_NEW = 1000  # nodes in one step; a count of a million must not be packed


class Growth(Struct):
    nodes: int = 0  # to order
    waiting: list[Work] = []  # for room that this pool has or can get
    hopeless: list[tuple[Work, str]] = []
    tried: dict[str, Tried] = {}
    on_order: dict[str, Tried] = {}  # joins `tried` if the order is made
    queued_since: dict[object, float] = {}


class _Rooms:
    """Existing nodes first, and then imagined ones."""

    def __init__(self, existing: list[Room], idle: list[Room], blanks: int, new: Template) -> None:
        self.existing, self.idle, self._new, self.blanks = existing, idle, new, blanks
        self.imagined = [new.room() for _ in range(min(blanks, MOST_NEW))]
        self._suitable: dict[tuple[Demands, bool], list[Room]] = {}
        self._full: set[Shape] = set()

    def pack_existing(self, work: Work, whole_nodes: bool) -> int:
        """Returns how many are left."""
        demands = work.shape.demands
        if work.shape in self._full:
            return work.queued
        if (demands, whole_nodes) not in self._suitable:
            rooms = self.idle if whole_nodes else self.existing
            self._suitable[demands, whole_nodes] = [r for r in rooms if judge(demands, r.host).meets]
        if left := _fill(self._suitable[demands, whole_nodes], work, work.queued):
            self._full.add(work.shape)
        return left

    def pack_imagined(self, work: Work, left: int) -> None:
        left = _fill(self.imagined, work, left)
        while left and len(self.imagined) < self.blanks + MOST_NEW:
            self.imagined.append(room := self._new.room())
            left = _fill([room], work, left)


def _fill(rooms: list[Room], work: Work, left: int) -> int:
    cpu, memory, _ = work.shape.size
    for room in rooms:
        # Most rooms are too full, and finding that without a call is ten times as fast.
        if room.memory >= memory and room.cpu >= cpu and (number := min(room.takes(work), left)):
            room.pack(work, number)
            if not (left := left - number):
                break
    return left


def grow(
    fit: Fit,
    seen: PoolObservation,
    census: Census,
    new: Template,
    tried: Mapping[str, Tried],
    queued_since: Mapping[object, float],
    now: float,
) -> Growth:
    cluster, growth = seen.cluster, Growth()
    queue = _queue(seen, new)
    idle = [node for node in census.nodes if node.open and not cluster.load(node)]
    if not queue:
        growth.nodes = max(fit.spare_nodes - len(idle) - census.coming, 0)
        return growth
    placed = _newest_allocations(cluster)
    digests = {shape: _digest(shape, fit) for shape in {work.shape for work in queue}}
    for shape, digest in digests.items():
        if digest in tried and placed.get(shape, 0) <= tried[digest].placed:
            growth.tried[digest] = tried[digest]
    # A node that has just joined may not have found its drivers yet, so it still counts as a new one.
    after = min((t.after for t in growth.tried.values() if not t.in_vain), default=UNLIMITED)
    arrived = {node.id for node in idle if node.created > after}
    existing = {n.id: Room.on(n, cluster) for n in census.nodes if n.open and n.id not in arrived}
    empty = [existing[node.id] for node in idle if node.id in existing]
    rooms = _Rooms(list(existing.values()), empty, census.coming + len(arrived), new)
    newest = max((node.created for node in seen.members), default=0)
    newest_idle = max((node.created for node in idle), default=0)
    misfits: dict[Shape, str] = {}

    for work in queue:
        shape, digest = work.shape, digests[work.shape]
        offer, last = growth.tried.get(digest), placed.get(shape, 0)
        passed_over = bool(offer and not census.coming and newest_idle > offer.after)
        spell = (digest, last, newest, passed_over)
        growth.queued_since[spell] = since = queued_since.get(spell, now)
        refused = now - since >= PATIENCE
        if offer and passed_over and refused:
            growth.tried[digest] = offer = Tried(offer.placed, offer.after, in_vain=True)
        if shape not in misfits:
            misfits[shape] = _misfit(work, new)
        if offer and offer.in_vain:
            growth.hopeless.append((work, misfits[shape] or _in_vain(shape)))
        elif passed_over:
            growth.waiting.append(work)
        elif misfits[shape]:
            growth.hopeless.append((work, misfits[shape]))
        else:
            growth.waiting.append(work)
            packed = sum(room.packed for room in empty)
            if left := rooms.pack_existing(work, refused or bool(shape.unjudged)):
                rooms.pack_imagined(work, left)
                growth.on_order[digest] = Tried(last, newest)
            if sum(room.packed for room in empty) > packed:
                growth.tried.setdefault(digest, Tried(last, 0))
            elif left and rooms.blanks:
                growth.tried.setdefault(digest, Tried(last, min(after, newest)))
    unused = sum(not room.packed for room in (*empty, *rooms.imagined))
    growth.nodes = max(len(rooms.imagined) - rooms.blanks, 0) + max(fit.spare_nodes - unused, 0)
    return growth


def _queue(seen: PoolObservation, new: Template) -> list[Work]:
    """Largest first. Work that the pool's selector rules out is another pool's concern."""
    selector, free = selected(seen.pool), new.free
    queued = (work for work in seen.cluster.work.values() if work.queued)
    return sorted(
        (work for work in queued if judge(work.shape.demands, selector).meets is not False),
        key=lambda w: -max(w.shape.size.cpu / (free.cpu or 1), w.shape.size.memory / (free.memory or 1)),
    )


def _newest_allocations(cluster: Cluster) -> dict[Shape, int]:
    newest: dict[Shape, int] = {}
    for allocations in cluster.allocations.values():
        for allocation in allocations:
            if (work := cluster.work.get(allocation.work)) and allocation.created > newest.get(work.shape, 0):
                newest[work.shape] = allocation.created
    return newest


def _digest(shape: Shape, fit: Fit) -> str:
    """Editing the work's needs or the size of a node makes it worth another try."""
    return f"{zlib.crc32(ascii((shape, fit.node_cpu, fit.node_memory)).encode()):08x}"


def _misfit(work: Work, new: Template) -> str:
    """Why no new node could take it."""
    verdict = judge(work.shape.demands, new.host)
    if verdict.meets is False:
        return f"a new node would not meet {verdict.cause}"
    for needs, free, unit in zip(work.shape.size, new.free, ("MHz", "MiB", "MiB of disk"), strict=True):
        if needs > free:
            return f"each needs {needs} {unit}, and a new node has {max(free, 0)} free"
    return "" if new.room().takes(work) else "a system job holds its port on every node"


def _in_vain(shape: Shape) -> str:
    needs = f"; it needs {', '.join(shape.unjudged)}" if shape.unjudged else ""
    return f"Nomad did not place it on an empty node (`nomad job status` says why){needs}"
