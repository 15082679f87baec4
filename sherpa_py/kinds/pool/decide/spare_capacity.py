"""Whether a node's load could move to the nodes that stay, and without harm to its services."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from math import inf, pow

from sherpa_py.kinds.pool.decide.constraints import NodeTraits, judge
from sherpa_py.kinds.pool.decide.explanation import ScopedText
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.room import Room, exclusive_holdings
from sherpa_py.kinds.pool.decide.room_in_peers import usable_in_other_pools
from sherpa_py.kinds.pool.decide.stored import Stage
from sherpa_py.kinds.pool.decide.template import NodeTemplate
from sherpa_py.model.nodes import DISRUPTABLE, Node, NodeAllocation, Resources, Work
from sherpa_py.support.text import quoted

EFFORT_OF_JUDGING = 40  # the looks at a node that judging constraints is worth
_IMAGINED = ""  # in the place of a node's ID
_UNLESS = f"{DISRUPTABLE} in its meta or in `fit` would allow that"


class SpareCapacity:
    """The room on the nodes that stay. Work is moved onto it only in thought, within one decision."""

    def __init__(self, seen: PoolObservation, fit: Fit | None, nodes: Iterable[Node]) -> None:
        self.effort = 0  # the looks at a node so far
        self._cluster = seen.cluster
        self._drains_overlap = fit is not None and fit.max_drains > 1
        self._guards_services = fit is not None and not fit.allow_disruption
        self._stops_all_at_once = seen.pool.drain_deadline < 0
        self._spread_values: dict[tuple[str, str], set[str | None]] = {}  # by group and fact
        self._emptied: set[str] = set()  # the IDs of the nodes whose load is leaving, or has been moved
        self._emptied_by_peers: set[str] = set()
        self._gives_benefit_of_doubt = False
        self._seen = seen
        self._own_spares = _one_spare_of_each_size(seen, fit)
        self._imagined_size = Resources()
        rooms = {node.id: Room.on(node, seen) for node in nodes}
        # Fullest first, as Nomad packs them, which also leaves the emptiest free to go.
        fullest_first = sorted(rooms, key=lambda node_id: (rooms[node_id].memory, rooms[node_id].cpu))
        self._rooms = {node_id: rooms[node_id] for node_id in fullest_first}

    @classmethod
    def of_cluster(
        cls,
        seen: PoolObservation,
        fit: Fit | None,
        without: Collection[str],
        promised: Collection[str] = (),
        began: float = inf,
    ) -> "SpareCapacity":
        """The room of this pool, of the nodes that no policy could remove, and of other pools' busy nodes.

        `without` are the IDs of nodes whose room must not be counted on, and `promised` those of nodes that
        another pool keeps for this one. Room is set aside for the nodes that other pools are removing, but
        not for a closed one whose removal began after ours `began`. Or each would give way to the other.
        """
        not_ours = seen.others.keys() - usable_in_other_pools(seen, fit) - set(promised)
        nodes = [node for node in seen.cluster.nodes.values() if node.open and node.id not in not_ours]
        capacity = cls(seen, fit, [node for node in nodes if node.id not in without])
        for peer in seen.peers:
            for node_id, removal in peer.stored.removals_under_way().items():
                goes_first = removal.stage is Stage.DRAIN or (removal.began, peer.name) < (began, seen.name)
                if goes_first and node_id in seen.cluster.nodes:
                    capacity.reserve_for(seen.cluster.nodes[node_id])
                    capacity._emptied_by_peers.add(node_id)
        return capacity

    def start_over_with(self, template: NodeTemplate) -> Room:
        """Leaves only the room of a node that does not exist yet. What is unknown of it is taken to suit."""
        self._rooms = {_IMAGINED: template.room()}
        self._imagined_size = template.size
        self._gives_benefit_of_doubt = True
        self._spread_values.clear()
        self._emptied.clear()
        return self._rooms[_IMAGINED]

    def was_given_work(self, node: Node) -> bool:
        return node.id in self._rooms and self._rooms[node.id].packed > 0

    def reserve_for(self, node: Node) -> None:
        """Sets room aside, where there is any, for the services on a node that is leaving already."""
        self._emptied.add(node.id)
        for allocation in self._cluster.load(node):
            work = self._cluster.work.get(allocation.work)
            if not work or work.type != "service":
                continue
            room = self._find_room(work, node)
            if isinstance(room, Room):
                room.pack(work, 1)

    def move_load_of(self, node: Node) -> ScopedText | None:
        """Packs the node's whole load onto the others, or packs nothing and returns why not."""
        load = self._cluster.load(node)
        for allocation in load:
            if why_immovable := self._why_immovable(allocation):
                return ScopedText(why_immovable, allocation.work)
        load = sorted(
            load, key=lambda allocation: (allocation.size.memory, allocation.size.cpu), reverse=True
        )
        largest_first = [self._cluster.work[allocation.work] for allocation in load]

        moved: list[tuple[Room, Work]] = []
        why = self._pack_all(largest_first, node, moved) or self._why_a_service_pauses(largest_first, node)
        if why:
            for room, work in moved:
                room.unpack(work)
            return why
        self._rooms.pop(node.id, None)
        self._emptied.add(node.id)
        return None

    def _why_immovable(self, allocation: NodeAllocation) -> str:
        work = self._cluster.work.get(allocation.work)
        if not work or work.version != allocation.version:
            return f"{quoted(allocation.work, 200)} does not run its job's latest version"
        if work.shape.unjudged:
            return f"{quoted(allocation.work, 200)} needs {work.shape.unjudged[0]}, which only Nomad can find"
        return ""

    def _pack_all(self, load: list[Work], node: Node, moved: list[tuple[Room, Work]]) -> ScopedText | None:
        """Packs one allocation for each entry, and adds it to `moved`. Returns why it stopped, if it did."""
        for work in load:
            room = self._find_room(work, node)
            if not isinstance(room, Room):
                return room
            room.pack(work, 1)
            moved.append((room, work))
            for fact in work.spread:
                self._values_in_use(work, fact).add(room.traits.facts.get(fact))
        return None

    def _find_room(self, work: Work, node: Node) -> Room | ScopedText:
        """Returns room for one allocation that leaves the node, or why there is none."""
        name = quoted(work.name, 200)
        why = f"{name} has no room elsewhere"
        runs_on = NodeTraits.of(node)
        own_room = self._rooms.get(node.id)
        cpu = work.shape.size.cpu
        memory = work.shape.size.memory
        exclusive = exclusive_holdings(work.shape)
        for node_id, room in self._rooms.items():
            self.effort += 1
            # `takes` makes these two checks too. They rule out most rooms, much faster than a call does.
            if room.memory < memory or room.cpu < cpu:
                continue
            if exclusive and not room.held.keys().isdisjoint(exclusive):
                continue
            if room is own_room or not room.takes(work):
                continue
            self.effort += EFFORT_OF_JUDGING
            verdict = judge(work.shape.demands, room.traits, proven=runs_on)
            if verdict.meets is False:
                continue
            if verdict.meets is None and not self._gives_benefit_of_doubt:
                why = f"only Nomad can judge {verdict.cause} of {name}"
                continue
            if self._would_go_to_a_spare(work, node_id):
                why = f"Nomad would move {name} to a spare of this pool, which is the closer fit"
                continue
            fact = self._narrowed_spread(work, node, room)
            if not fact:
                return room
            why = f"{name} would lose its spread over {quoted(fact)}; {_UNLESS}"
        return ScopedText(why, work.name)

    def _would_go_to_a_spare(self, work: Work, node_id: str) -> bool:
        """Nomad prefers the node that the work fills most, and an empty small one may beat a busy large one.

        Nothing would be gained then: the emptied node would have to stay, as the new spare.
        """
        if not self._own_spares:
            return False
        size = self._imagined_size if node_id == _IMAGINED else self._cluster.nodes[node_id].size
        emptiness = _emptiness_with(work, self._rooms[node_id], size)
        for spare in self._own_spares:
            room = Room.on(spare, self._seen)
            could_take_it = room.takes(work) and judge(work.shape.demands, room.traits).meets is not False
            is_like_it = spare.size[:2] == size[:2]
            if could_take_it and not is_like_it and _emptiness_with(work, room, spare.size) < emptiness:
                return True
        return False

    def _is_guarded(self, work: Work) -> bool:
        """Whether the work is a service that must neither pause nor lose its spread."""
        if work.type != "service" or work.disruptable:
            return False
        return self._guards_services

    def _narrowed_spread(self, work: Work, node: Node, room: Room) -> str:
        """Returns the fact whose spread a move to this room would narrow, or "" if there is none.

        A spread is kept by a move to a node with the same value, or with one that is not in use yet.
        """
        if not self._is_guarded(work):
            return ""
        for fact in work.spread:
            value = room.traits.facts.get(fact)
            if value == node.facts.get(fact):
                continue
            if value is None or value in self._values_in_use(work, fact):
                return fact
        return ""

    def _values_in_use(self, work: Work, fact: str) -> set[str | None]:
        """Returns the fact's values on the nodes that run the work, or that it has been moved to."""
        key = (work.name, fact)
        if key not in self._spread_values:
            allocations = self._wanted_by_group[work.name]
            nodes = [self._cluster.nodes.get(allocation.node) for allocation in allocations]
            self._spread_values[key] = {node.facts.get(fact) for node in nodes if node}
        return self._spread_values[key]

    def _why_a_service_pauses(self, load: list[Work], node: Node) -> ScopedText | None:
        for work in load:
            if self._is_guarded(work) and self._would_pause(work, node):
                text = f"a drain would leave {quoted(work.name, 200)} with nothing running; {_UNLESS}"
                return ScopedText(text, work.name)
        return None

    def _would_pause(self, work: Work, node: Node) -> bool:
        """Nomad stops an allocation before it starts the replacement, so a drain can stop all that run."""
        running = [allocation for allocation in self._wanted_by_group[work.name] if allocation.running]
        drained = {node.id, *(self._emptied if self._drains_overlap else self._emptied_by_peers)}
        if not running or any(allocation.node not in drained for allocation in running):
            return False
        return self._stops_all_at_once or len(running) <= work.moves_at_once

    @cached_property
    def _wanted_by_group(self) -> defaultdict[str, list[NodeAllocation]]:
        """The allocations that are meant to run, by group."""
        by_group = defaultdict(list)
        for allocations in self._cluster.allocations.values():
            for allocation in allocations:
                if allocation.wanted:
                    by_group[allocation.work].append(allocation)
        return by_group


def _one_spare_of_each_size(seen: PoolObservation, fit: Fit | None) -> list[Node]:
    """Only with other pools can work be meant for a node that is unlike the pool's spares."""
    if not seen.peers or not fit or not fit.keeps_spares:
        return []
    empty = [node for node in seen.members if node.open and not seen.cluster.load(node)]
    return list({node.size[:2]: node for node in empty}.values())


def _emptiness_with(work: Work, room: Room, size: Resources) -> float:
    """Returns what Nomad's bin packing keeps lowest, for the room with one more allocation of the work."""
    free_cpu = (room.cpu - work.shape.size.cpu) / (size.cpu or 1)
    free_memory = (room.memory - work.shape.size.memory) / (size.memory or 1)
    return pow(10, free_cpu) + pow(10, free_memory)
