"""Whether a node's work could move to the nodes that stay, and without harm to its services."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from sherpa_py.kinds.pool.decide.account import Cause
from sherpa_py.kinds.pool.decide.constraints import Host, judge
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.packing import Room
from sherpa_py.model.nodes import DISRUPTABLE, Node, NodeAllocation, Work
from sherpa_py.support.text import quoted

JUDGING = 40  # the looks at a node that judging constraints is worth
_UNLESS = f"{DISRUPTABLE} in its meta or in `fit` would allow that"


class Refuge:
    """The room on the nodes that stay: this pool's, and those that no policy could remove."""

    def __init__(self, seen: PoolObservation, without: Iterable[str], fit: Fit | None) -> None:
        self._cluster = cluster = seen.cluster
        self._guards_services = fit is not None and not fit.allow_disruption
        self._forces_drains = seen.pool.drain_deadline < 0
        excluded = {*without, *seen.others}
        rooms = (Room.on(n, cluster) for n in cluster.nodes.values() if n.open and n.id not in excluded)
        # Fullest first, as Nomad packs them, which also leaves the emptiest free to go.
        ordered = sorted(rooms, key=lambda room: (room.memory, room.cpu))
        self._rooms = {room.node.id: room for room in ordered if room.node}
        self._spread: dict[tuple[str, str], set[str | None]] = {}  # by group and fact, the values in use
        self.effort = 0

    def was_given_work(self, node: Node) -> bool:
        return node.id in self._rooms and self._rooms[node.id].packed > 0

    def reserve_for(self, node: Node) -> None:
        """Sets room aside, where there is any, for the services on a node that is leaving already."""
        for allocation in self._cluster.load(node):
            work = self._cluster.work.get(allocation.work)
            if work and work.type == "service":
                room, _ = self._find(work, node)
                if room:
                    room.pack(work, 1)

    def take_in(self, node: Node) -> Cause | None:
        """Packs the node's work onto the others, or packs nothing and says why not."""
        load = self._cluster.load(node)
        for allocation in load:
            if why := self._immovable(allocation):
                return Cause(why, allocation.work)
        moved: list[tuple[Room, Work]] = []
        for allocation in sorted(load, key=lambda a: (a.size.memory, a.size.cpu), reverse=True):
            work = self._cluster.work[allocation.work]
            room, why = self._find(work, node)
            if not room:
                for taken, placed in moved:
                    taken.pack(placed, -1)
                return Cause(why, work.name)
            room.pack(work, 1)
            moved.append((room, work))
            for fact in work.spread:
                self._values_in_use(work, fact).add(room.host.facts.get(fact))
        for _, work in moved:
            if self._would_pause(work, node):
                for taken, placed in moved:
                    taken.pack(placed, -1)
                text = f"a drain would leave {quoted(work.name, 200)} with nothing running; {_UNLESS}"
                return Cause(text, work.name)
        self._rooms.pop(node.id, None)
        return None

    def _immovable(self, allocation: NodeAllocation) -> str:
        work, name = self._cluster.work.get(allocation.work), quoted(allocation.work, 200)
        if not work or work.version != allocation.version:
            return f"{name} does not run its job's latest version"
        if work.shape.unjudged:
            return f"{name} needs {work.shape.unjudged[0]}, which only Nomad can find"
        return ""

    def _find(self, work: Work, node: Node) -> tuple[Room | None, str]:
        """Room for one allocation that leaves the node, or why there is none."""
        name, source, own = quoted(work.name, 200), Host.of(node), self._rooms.get(node.id)
        why = f"{name} has no room elsewhere"
        cpu, memory, _ = work.shape.size
        for room in self._rooms.values():
            self.effort += 1
            if room.memory < memory or room.cpu < cpu or room is own or not room.takes(work):
                continue
            self.effort += JUDGING
            verdict = judge(work.shape.demands, room.host, source)
            if verdict.meets is None:
                why = f"only Nomad can judge {verdict.cause} of {name}"
            elif verdict.meets:
                fact = self._narrowed_spread(work, node, room)
                if not fact:
                    return room, ""
                why = f"{name} would lose its spread over {quoted(fact)}; {_UNLESS}"
        return None, why

    def _is_guarded(self, work: Work) -> bool:
        return self._guards_services and work.type == "service" and not work.disruptable

    def _narrowed_spread(self, work: Work, node: Node, room: Room) -> str:
        """A spread is kept by a move to a node with the same value, or with one that is not in use yet."""
        for fact in work.spread if self._is_guarded(work) else ():
            value = room.host.facts.get(fact)
            if value != node.facts.get(fact) and (value is None or value in self._values_in_use(work, fact)):
                return fact
        return ""

    def _values_in_use(self, work: Work, fact: str) -> set[str | None]:
        if (work.name, fact) not in self._spread:
            nodes = (self._cluster.nodes.get(a.node) for a in self._allocations[work.name])
            self._spread[work.name, fact] = {node.facts.get(fact) for node in nodes if node}
        return self._spread[work.name, fact]

    def _would_pause(self, work: Work, node: Node) -> bool:
        """Nomad stops an allocation before it starts the replacement."""
        if not self._is_guarded(work):
            return False
        running = [a for a in self._allocations[work.name] if a.running]
        if not running or any(a.node != node.id for a in running):
            return False
        return self._forces_drains or len(running) <= work.moves_at_once

    @cached_property
    def _allocations(self) -> defaultdict[str, list[NodeAllocation]]:
        """Those that are meant to run, by group."""
        by_work = defaultdict(list)
        for allocations in self._cluster.allocations.values():
            for allocation in allocations:
                if allocation.wanted:
                    by_work[allocation.work].append(allocation)
        return by_work
