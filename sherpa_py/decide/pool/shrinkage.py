"""Which nodes could go, and why the others stay.

Nodes are tried in the policy's order, each on the room that those before it left, so any of the ones that
pass can go together. Whatever can't be judged keeps its node.
"""

from collections.abc import Iterable
from math import ceil

from msgspec import Struct

from sherpa_py.decide.pool.census import Census
from sherpa_py.decide.pool.constraints import Host, judge
from sherpa_py.decide.pool.fit import Fit
from sherpa_py.decide.pool.model import KEEP, Allocation, Cluster, Node, Work, total
from sherpa_py.decide.pool.observation import PoolObservation, PoolState
from sherpa_py.decide.pool.packing import Room
from sherpa_py.decide.pool.settings import Pick
from sherpa_py.support.text import quoted

MOST_BUSY = 20  # nodes with work that are found room for in one decision
EFFORT = 600_000  # looks at a node in one decision, which bounds its time
JUDGING = 40  # the looks that judging constraints is worth


class Shrinkage(Struct):
    going: list[Node] = []
    staying: dict[str, str] = {}  # by node ID, why
    examined: set[str] = set()  # in vain, in a round that takes several decisions


class Refuge:
    """The room on the nodes that stay: this pool's, and those that no policy could remove."""

    def __init__(self, seen: PoolObservation, without: Iterable[str]) -> None:
        self._cluster = cluster = seen.cluster
        excluded = {*without, *seen.others}
        rooms = (Room.on(n, cluster) for n in cluster.nodes.values() if n.open and n.id not in excluded)
        # Fullest first, as Nomad packs them, which also leaves the emptiest free to go.
        ordered = sorted(rooms, key=lambda room: (room.memory, room.cpu))
        self._rooms = {room.node.id: room for room in ordered if room.node}
        self.effort = 0

    def was_given_work(self, node: Node) -> bool:
        return node.id in self._rooms and self._rooms[node.id].packed > 0

    def take_in(self, node: Node) -> str:
        """Packs the node's work onto the others, or changes nothing and says why not."""
        load = self._cluster.load(node)
        if obstacle := next(filter(None, (_immovable(a, self._cluster) for a in load)), ""):
            return obstacle
        moved: list[tuple[Room, Work]] = []
        source = Host.of(node)
        for allocation in sorted(load, key=lambda a: (a.size.memory, a.size.cpu), reverse=True):
            work = self._cluster.work[allocation.work]
            room, doubt = self._find(work, node, source)
            if not room:
                for taken, placed in moved:
                    taken.pack(placed, -1)
                name = quoted(work.name, 200)
                return f"only Nomad can judge {doubt} of {name}" if doubt else f"{name} has no room elsewhere"
            room.pack(work, 1)
            moved.append((room, work))
        self._rooms.pop(node.id, None)
        return ""

    def _find(self, work: Work, node: Node, source: Host) -> tuple[Room | None, str]:
        doubt, own, (cpu, memory, _) = "", self._rooms.get(node.id), work.shape.size
        for room in self._rooms.values():
            self.effort += 1
            if room.memory >= memory and room.cpu >= cpu and room is not own and room.takes(work):
                self.effort += JUDGING
                verdict = judge(work.shape.demands, room.host, source)
                if verdict.meets:
                    return room, ""
                doubt = verdict.cause if verdict.meets is None else doubt
        return None, doubt


def _immovable(allocation: Allocation, cluster: Cluster) -> str:
    work, name = cluster.work.get(allocation.work), quoted(allocation.work, 200)
    if not work or work.version != allocation.version:
        return f"{name} does not run its job's latest version"
    if work.shape.unjudged:
        return f"{name} needs {work.shape.unjudged[0]}, which only Nomad can find"
    return ""


def shrink(
    fit: Fit | None, seen: PoolObservation, census: Census, leaving: Iterable[str], before: PoolState
) -> Shrinkage:
    """Without `fit`, any node whose work has room may go."""
    found, cluster, closed, known = Shrinkage(), seen.cluster, set(leaving), before.unneeded_since
    candidates = []
    for node in census.nodes:
        if node.id not in closed:
            if why := spared(seen, census, node) or unsuited(fit, seen, node):
                found.staying[node.id] = why
            else:
                candidates.append(node)
    candidates.sort(key=lambda n: _rank(seen, n))
    # Those that were unneeded stay so, and a few that can't go must not use up every decision's effort.
    candidates.sort(key=lambda n: (bool(fit and cluster.load(n)), n.id not in known, n.id in before.examined))
    if fit and fit.spare_nodes:
        idle = [node for node in census.nodes if node.open and not cluster.load(node)]
        idle.sort(key=lambda node: (node.id not in found.staying, node.id in known))
        for node in [node for node in idle if node.id not in closed][: fit.spare_nodes]:
            found.staying.setdefault(node.id, "it is a spare")
            closed.add(node.id)
    if not candidates:
        return found
    refuge, busy, unfinished = Refuge(seen, closed), 0, False
    for node in candidates:
        if node.id in closed:
            continue
        if (loaded := bool(cluster.load(node))) and (busy >= MOST_BUSY or refuge.effort > EFFORT):
            found.staying[node.id] = "other nodes are looked at first"
            unfinished |= busy < MOST_BUSY and node.id not in before.examined
        elif refuge.was_given_work(node):
            found.staying[node.id] = "it has the room that another node's work needs"
        elif why := refuge.take_in(node):
            found.staying[node.id] = why
            found.examined.add(node.id)
        else:
            found.going.append(node)
            busy += loaded
    found.examined = found.examined | before.examined if unfinished else set()
    return found


def spared(seen: PoolObservation, census: Census, node: Node) -> str:
    """Why no strategy may remove it."""
    cluster = seen.cluster
    if node.id in seen.others:
        return f"the pool {quoted(seen.others[node.id])} selects it too"
    if node.id not in census.instance_of:
        return "it matches no instance"
    if node.id in cluster.own_nodes:
        return "Sherpa runs on it, or reaches Nomad through it"
    if census.instance_of[node.id] in seen.machines.protected:
        return "the provider protects its instance"
    if node.keep:
        return f"its meta has {KEEP}"
    for allocation in cluster.allocations.get(node.id, ()):
        if (work := cluster.work.get(allocation.work)) and work.keeps_node:
            return f"the meta of {quoted(work.name, 200)} has {KEEP}"
    return "" if node.status == "ready" else f"it is {node.status}"


def unsuited(fit: Fit | None, seen: PoolObservation, node: Node) -> str:
    pool, load = seen.pool, seen.cluster.load(node)
    if node.draining:
        return "someone else is draining it"
    if not node.eligible and not (not fit if pool.takes_ineligible is None else pool.takes_ineligible):
        return "someone else made it ineligible"
    if (pool.pick is Pick.EMPTY and seen.cluster.allocations.get(node.id)) or (
        pool.pick is Pick.EMPTY_IGNORE_SYSTEM and load
    ):
        return "it is not empty"
    if fit and load:
        if any(allocation.type != "service" for allocation in load):
            return "it runs batch work"
        used = total([allocation.size for allocation in load])
        if 2 * used.cpu >= node.size.cpu or 2 * used.memory >= node.size.memory:
            return "half of it or more is reserved"
    return ""


def _rank(seen: PoolObservation, node: Node) -> tuple[int, int]:
    if seen.pool.pick in (Pick.NEWEST_CREATE_INDEX, Pick.OLDEST_CREATE_INDEX):
        return 0, node.created if seen.pool.pick is Pick.OLDEST_CREATE_INDEX else -node.created
    used, size = seen.cluster.reserved(node), node.size
    return ceil(100 * used.cpu / (size.cpu or 1)) + ceil(100 * used.memory / (size.memory or 1)), node.created
