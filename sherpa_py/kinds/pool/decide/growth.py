"""How many nodes the queued work needs.

Work is packed, largest first, onto the room that exists, then onto the nodes on the way, and then onto new
ones. Nomad knows things that this model doesn't, so its refusals are believed over the model: work that stays
queued beside room is offered a whole node, and work that stays queued beside a whole node is given up on.

That node may have been a bad one, and the next machine may differ from the last. So giving up only lasts for
a pause, which doubles each time. After it, a single new node is tried.
"""

import zlib
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.census import Census
from sherpa_py.kinds.pool.decide.constraints import Host, judge
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.observation import PoolObservation, PoolWatch, Wait
from sherpa_py.kinds.pool.decide.packing import UNLIMITED, Room
from sherpa_py.kinds.pool.decide.stored import Tried
from sherpa_py.kinds.pool.decide.template import NewNode, Template
from sherpa_py.model.nodes import Cluster, Demands, Node, Shape, Work
from sherpa_py.support.text import moment, quoted

PATIENCE = 30  # seconds that Nomad gets to use room
FIRST_PAUSE, LONGEST_PAUSE = 600, 4 * 3600  # before work that was given up on is tried again
MOST_NEW = 1000  # nodes in one step; a count of a million must not be packed

Claim = tuple[Demands, int]  # on the nodes that meet these demands, and are newer than this index


class Growth(Struct):
    nodes: int = 0  # to order
    waiting: list[Work] = []  # for room that this pool has or can get
    longest_wait: tuple[float, Work] | None = None  # of those, and since when none of it has been placed
    hopeless: list[tuple[Work, str]] = []
    tried: dict[str, Tried] = {}
    on_order: dict[str, Tried] = {}  # joins `tried` if the order is made
    queued_since: dict[object, float] = {}
    waits: dict[str, Wait] = {}
    offered: set[str] = set()  # the empty nodes that waiting work is expected on
    claims: set[Claim] = set()  # of waiting work that has room
    urgent_claims: set[Claim] = set()  # of work that has none
    lacks_spares: bool = False

    def needs(self, node: Node) -> bool:
        """Whether queued work, or the number of spares, would be worse off without the node."""
        return self.lacks_spares or node.id in self.offered or _is_claimed(node, self.urgent_claims)

    def may_use(self, node: Node) -> bool:
        return self.needs(node) or _is_claimed(node, self.claims)


def _is_claimed(node: Node, claims: set[Claim]) -> bool:
    host = Host.of(node)
    return any(node.created > after and judge(demands, host).meets is not False for demands, after in claims)


class _Rooms:
    """Existing nodes first, and then imagined ones, of which the first `blanks` need no order."""

    def __init__(self, existing: list[Room], empty: list[Room], blanks: int, new: Template) -> None:
        self.existing, self.empty, self._new, self.blanks = existing, empty, new, blanks
        self.imagined = [new.room() for _ in range(min(blanks, MOST_NEW))]
        self._suitable: dict[tuple[Demands, bool], list[Room]] = {}
        self._full: set[Shape] = set()
        self._trial: Room | None = None

    def pack_existing(self, work: Work, whole_nodes: bool) -> int:
        """Returns how many are left."""
        if work.shape in self._full:
            return work.queued
        key = (work.shape.demands, whole_nodes)
        if key not in self._suitable:
            self._suitable[key] = self._find_suitable(*key)
        if left := _fill(self._suitable[key], work, work.queued):
            self._full.add(work.shape)
        return left

    def _find_suitable(self, demands: Demands, whole_nodes: bool) -> list[Room]:
        """An empty node gets the benefit of any doubt, as a new one would."""
        empty = [room for room in self.empty if judge(demands, room.host).meets is not False]
        if whole_nodes:
            return empty
        busy = {*self.existing} - {*self.empty}
        return [room for room in self.existing if room in busy and judge(demands, room.host).meets] + empty

    def pack_imagined(self, work: Work, left: int) -> None:
        left = _fill(self.imagined, work, left)
        while left and len(self.imagined) < self.blanks + MOST_NEW:
            self.imagined.append(room := self._new.room())
            left = _fill([room], work, left)

    def try_one_node(self, work: Work) -> None:
        """All the work that is in doubt shares one new node, whether or not it seems to fit."""
        if not self._trial:
            if all(room.packed for room in self.imagined):
                self.imagined.append(self._new.room())
            self._trial = next(room for room in self.imagined if not room.packed)
            self._trial.pack(work, 1)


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
    new: NewNode,
    tried: Mapping[str, Tried],
    before: PoolWatch,
    now: float,
) -> Growth:
    idle = [node for node in census.nodes if node.open and not seen.cluster.load(node)]
    queue = _queue(seen, new)
    if not queue:
        spares = max(fit.spare_nodes - len(idle) - census.coming, 0)
        return Growth(nodes=spares, lacks_spares=spares > 0)
    plan = _Plan(fit, seen, census, new, idle, queue, tried, before, now)
    for work in queue:
        plan.consider(work)
    return plan.finish(fit.spare_nodes)


class _Plan:
    """One decision's pass over the queue."""

    def __init__(
        self,
        fit: Fit,
        seen: PoolObservation,
        census: Census,
        new: NewNode,
        idle: list[Node],
        queue: list[Work],
        tried: Mapping[str, Tried],
        before: PoolWatch,
        now: float,
    ) -> None:
        self._cluster, self._census, self._new, self._idle = seen.cluster, census, new, idle
        self._before, self._now = before, now
        self._growth = growth = Growth()
        self._placed_of_group = _newest_allocations(seen.cluster)
        self._placed = _by_shape(self._placed_of_group, seen.cluster)
        self._digests = {shape: _digest(shape, fit) for shape in {work.shape for work in queue}}
        for shape, digest in self._digests.items():
            if digest in tried and self._placed.get(shape, 0) <= tried[digest].placed:
                growth.tried[digest] = tried[digest]
        self._newest = max((node.created for node in seen.members), default=0)
        self._newest_idle = max((node.created for node in idle), default=0)
        # A node that has just joined may not have found its drivers yet, so it still counts as a new one.
        self._after = min((t.after for t in growth.tried.values() if not t.in_vain), default=UNLIMITED)
        self._arrived = [node.id for node in idle if node.created > self._after]
        skipped = set(self._arrived)
        existing = {n.id: Room.on(n, seen.cluster) for n in census.nodes if n.open and n.id not in skipped}
        empty = [existing[node.id] for node in idle if node.id in existing]
        self._rooms = _Rooms(list(existing.values()), empty, census.coming + len(skipped), new.expected)

    def consider(self, work: Work) -> None:
        growth, digest = self._growth, self._digests[work.shape]
        if holder := _pinned_to(work, self._cluster):
            growth.hopeless.append((work, f"it can run only on {holder}"))
            growth.urgent_claims.add((work.shape.demands, 0))
            return
        misfit = self._new.expected.misfit(work)
        ruled_out = bool(misfit) and self._is_ruled_out(work)
        offer = self._review_offer(work, misfit, ruled_out)
        if ruled_out:
            growth.hopeless.append((work, misfit))
            return
        if offer and offer.in_vain:
            why = misfit or _in_vain(work.shape)
            growth.hopeless.append((work, f"{why}; one more node is tried after {moment(offer.retry_at)}"))
            return
        self._note_waiting(work)
        if offer and self._is_passed_over(offer):
            growth.offered.update(node.id for node in self._idle if node.created > offer.after)
        elif misfit or (offer and offer.failures):
            self._rooms.try_one_node(work)
            trial = growth.tried.setdefault(digest, Tried(self._placed.get(work.shape, 0), self._newest))
            growth.urgent_claims.add((work.shape.demands, trial.after))
        else:
            self._pack(work)

    def _is_ruled_out(self, work: Work) -> bool:
        """By the policy, or by several nodes. What one node shows, or none any more, may not hold."""
        new = self._new
        return bool(new.stated.misfit(work) or (new.models > 1 and new.at_best.misfit(work)))

    def _review_offer(self, work: Work, misfit: str, ruled_out: bool) -> Tried | None:
        """Gives up on the work, or takes it up again, if it is time to."""
        digest = self._digests[work.shape]
        offer = self._growth.tried.get(digest)
        if not offer:
            if ruled_out or not misfit or not self._new.at_best.misfit(work):
                return None
            offer = self._give_up(Tried(self._placed.get(work.shape, 0), self._newest))
        elif offer.in_vain:
            if not ruled_out and not self._now < offer.retry_at <= self._now + LONGEST_PAUSE:
                offer = Tried(offer.placed, self._newest, failures=max(offer.failures, 1))
        elif self._is_passed_over(offer) and self._is_refused(work, passed_over=True):
            offer = self._give_up(offer)
        self._growth.tried[digest] = offer
        return offer

    def _give_up(self, offer: Tried) -> Tried:
        pause = min(FIRST_PAUSE * 2 ** min(offer.failures, 20), LONGEST_PAUSE)
        return replace(offer, in_vain=True, failures=offer.failures + 1, retry_at=int(self._now) + pause)

    def _is_passed_over(self, offer: Tried) -> bool:
        return not self._census.booting and self._newest_idle > offer.after

    def _is_refused(self, work: Work, passed_over: bool) -> bool:
        """Whether Nomad has had its time with the nodes as they are."""
        spell = (self._digests[work.shape], self._placed.get(work.shape, 0), self._newest, passed_over)
        self._growth.queued_since[spell] = since = self._before.queued_since.get(spell, self._now)
        return self._now - since >= PATIENCE

    def _waits_since(self, work: Work) -> float:
        """Since when it has been queued, with none of it placed."""
        newest = self._placed_of_group.get(work.name, 0)
        wait = self._before.waits.get(work.name)
        if not wait or newest > wait.placed:
            wait = Wait(self._now, newest)
        self._growth.waits[work.name] = wait
        return wait.since

    def _note_waiting(self, work: Work) -> None:
        growth, since = self._growth, self._waits_since(work)
        growth.waiting.append(work)
        if not growth.longest_wait or since < growth.longest_wait[0]:
            growth.longest_wait = since, work

    def _pack(self, work: Work) -> None:
        growth, rooms, digest = self._growth, self._rooms, self._digests[work.shape]
        last, claim = self._placed.get(work.shape, 0), (work.shape.demands, 0)
        packed = sum(room.packed for room in rooms.empty)
        whole_nodes = self._is_refused(work, passed_over=False) or bool(work.shape.unjudged)
        left = rooms.pack_existing(work, whole_nodes)
        if left:
            rooms.pack_imagined(work, left)
            growth.on_order[digest] = Tried(last, self._newest)
            growth.urgent_claims.add(claim)
        else:
            growth.claims.add(claim)
        got_empty_node = sum(room.packed for room in rooms.empty) > packed
        if got_empty_node and not self._census.coming:  # whatever was ordered for it before
            growth.tried[digest] = Tried(last, 0)
        elif got_empty_node:
            growth.tried.setdefault(digest, Tried(last, 0))
        elif left and rooms.blanks:
            growth.tried.setdefault(digest, Tried(last, min(self._after, self._newest)))

    def finish(self, spare_nodes: int) -> Growth:
        growth, rooms = self._growth, self._rooms
        for work, _ in growth.hopeless:
            self._waits_since(work)  # its wait goes on through a pause
        unused = sum(not room.packed for room in (*rooms.empty, *rooms.imagined))
        spares = max(spare_nodes - unused, 0)
        growth.lacks_spares = spares > 0
        growth.nodes = max(len(rooms.imagined) - rooms.blanks, 0) + spares
        growth.offered.update(room.node.id for room in rooms.empty if room.packed and room.node)
        return growth


def _queue(seen: PoolObservation, new: NewNode) -> list[Work]:
    """Largest first. Work that the pool's selector rules out is another pool's concern."""
    free = new.expected.free
    queued = (work for work in seen.cluster.work.values() if work.queued)
    return sorted(
        (work for work in queued if judge(work.shape.demands, new.stated.host).meets is not False),
        key=lambda w: -max(w.shape.size.cpu / (free.cpu or 1), w.shape.size.memory / (free.memory or 1)),
    )


def _pinned_to(work: Work, cluster: Cluster) -> str:
    """The node that the work names, if no new one could have that name."""
    for left, operator, right in work.shape.demands.constraints:
        if operator not in ("=", "==", "is") or not left.startswith("${") or "unique." not in left:
            continue
        fact = left[2:].removesuffix("}")
        holders = [n for n in cluster.nodes.values() if n.facts.get(fact) == right and n.status != "down"]
        if len(holders) == 1:
            return f"the node {quoted(holders[0].name)}"
    return ""


def _newest_allocations(cluster: Cluster) -> dict[str, int]:
    """Nomad's index of each group's newest."""
    newest: dict[str, int] = {}
    for allocations in cluster.allocations.values():
        for allocation in allocations:
            if allocation.created > newest.get(allocation.work, 0):
                newest[allocation.work] = allocation.created
    return newest


def _by_shape(newest: Mapping[str, int], cluster: Cluster) -> dict[Shape, int]:
    by_shape: dict[Shape, int] = {}
    for name, index in newest.items():
        if work := cluster.work.get(name):
            by_shape[work.shape] = max(index, by_shape.get(work.shape, 0))
    return by_shape


def _digest(shape: Shape, fit: Fit) -> str:
    """Editing the work's needs or the size of a node makes it worth another try."""
    return f"{zlib.crc32(ascii((shape, fit.node_cpu, fit.node_memory)).encode()):08x}"


def _in_vain(shape: Shape) -> str:
    needs = f"; it needs {', '.join(shape.unjudged)}" if shape.unjudged else ""
    return f"Nomad did not place it on an empty node (`nomad job status` says why){needs}"
