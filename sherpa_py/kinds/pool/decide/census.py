"""Matches a pool's nodes with its provider's instances, and finds what is on the way and what never will be.

Each instance that the provider is set to is one of: a node that has joined; booting; overdue, or not even
listed, after `join_timeout`; lost, as its node is down; or astray, as its node is outside the pool.
"""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.observation import PoolObservation, PoolWatch
from sherpa_py.kinds.pool.decide.stored import Stage, StoredPool
from sherpa_py.model.nodes import Node

MOST_DOWN = 200  # instances whose time of going down is stored, since the record must fit in any store


class Census(Struct, frozen=True):
    nodes: list[Node]  # of the pool, but for those that are down or whose instance we removed
    instance_of: dict[str, str]  # by node ID, where the match is beyond doubt
    unmatched: list[Node]
    ready: int  # the provider's nodes that are ready, which is what the floor is held against
    lost: list[str]
    astray: list[str]
    overdue: list[str]
    doubted: list[str]  # those of the overdue that may be running a node that can't be matched
    disconnected: list[Node]  # for longer than `join_timeout`
    unlisted: int
    booting: int
    coming: int  # those booting, and the ones that another order would be no better than
    written_off: int  # instances that give no node, and that others may be ordered for


def take_census(
    seen: PoolObservation,
    record: StoredPool,
    before: PoolWatch,
    fit: Fit | None,
    since_scaled: float,
    now: float,
) -> tuple[Census, StoredPool]:
    machines, join_timeout = seen.machines, (fit or Fit()).join_timeout
    gone = {name: left.instance for name, left in record.leaving.items() if left.stage is Stage.GONE}
    members = [node for node in seen.members if node.id not in gone]
    nodes = [node for node in members if node.status != "down"]
    joined = [node for node in nodes if node.status != "initializing"]
    listed = set(machines.instances or ()) - set(gone.values())

    names = {node.id: seen.instance(node) for node in seen.cluster.nodes.values() if node.status != "down"}
    claims = Counter(name for node, name in names.items() if node not in gone)
    instance_of = {n.id: name for n in nodes if (name := names[n.id]) in listed and claims[name] == 1}
    astray = sorted(listed & claims.keys() - {names[node.id] for node in nodes})
    if machines.instances is None:
        matched, unmatched = nodes, []
        present = arrived = len(joined)
    else:
        matched = [node for node in nodes if node.id in instance_of]
        unmatched = [node for node in nodes if node.id not in instance_of]
        present, arrived = len(listed), len(listed & {names[node.id] for node in joined})

    unclaimed = listed - claims.keys()
    appeared = _appeared(seen, record, before, listed, now - seen.last_order.time < join_timeout)
    # A new instance may have the name of a node that went down long ago.
    new = listed if before.listed is None and since_scaled < join_timeout else appeared
    went_down = {seen.instance(node) for node in members} - new - record.booting.keys()
    known_up_to = record.newest_node if before.newest_node is None else before.newest_node
    if known_up_to is not None:  # A node may have joined, and gone down again, since the last look.
        went_down.update(seen.instance(node) for node in members if node.created > known_up_to)
    lost = unclaimed & (went_down | record.down.keys())
    initializing = {instance_of[n.id] for n in nodes if n.status == "initializing" and n.id in instance_of}
    # An instance is ours if it appears for our order, for the provider's min, or in the place of a node.
    raised_by_others = seen.count > max(seen.last_order.count, machines.floor or 0, before.filled)
    ours = set() if raised_by_others else appeared
    record = _note_unjoined(record, (unclaimed - lost) | initializing, ours, now)
    record = _note_lookalikes(record, seen, known_up_to, listed)
    record = _note_down(record, seen, lost, fit, now)
    record = _note_shortfall(record, before, present, machines.desired, raised_by_others, now)

    overdue = [name for name, since in record.booting.items() if now - since >= join_timeout]
    late = record.short_since is not None and now - record.short_since >= join_timeout
    unlisted = machines.desired - present if late else 0
    missing = max(machines.desired - arrived - len(lost), 0)
    doubted = [name for name in overdue if name in record.lookalikes]
    if unmatched:  # With a wrong mapping, the overdue instances are the unmatched nodes.
        given_up, not_coming = 0, min(len(overdue), len(unmatched))
    else:
        given_up = not_coming = len(overdue) - _soon_replaced(seen, record, overdue)
    if not unmatched and not instance_of:  # Nothing shows that another order would turn out better.
        given_up = not_coming = given_up - len(doubted)
    disconnected = [
        node
        for node in matched
        if node.status == "disconnected" and now - before.disconnected_since.get(node.id, now) >= join_timeout
    ]
    census = Census(
        nodes=nodes,
        instance_of=instance_of,
        unmatched=unmatched,
        ready=sum(node.status == "ready" for node in matched),
        lost=sorted(lost),
        astray=astray,
        overdue=overdue,
        doubted=doubted,
        disconnected=disconnected,
        unlisted=unlisted,
        booting=max(missing - len(overdue) - unlisted - len(astray), 0),
        coming=max(missing - not_coming, 0),
        written_off=len(lost) + len(disconnected) + given_up,
    )
    return census, record


def _appeared(
    seen: PoolObservation, record: StoredPool, before: PoolWatch, listed: set[str], just_ordered: bool
) -> set[str]:
    """The instances that are new since the last look, which may have been another leader's."""
    if before.listed is not None:
        return listed - before.listed
    was_watched = just_ordered or record.node_size is not None
    if was_watched and not seen.unbriefed:
        return listed - record.booting.keys() - {seen.instance(node) for node in seen.members}
    return set()


def newest_node(seen: PoolObservation) -> int:
    """Nomad's index of the node that registered last, in any pool."""
    return max((node.created for node in seen.cluster.nodes.values()), default=0)


def _soon_replaced(seen: PoolObservation, record: StoredPool, overdue: list[str]) -> int:
    """Our overdue instances are ended before others are ordered, except at the provider's min."""
    above_floor = max(seen.count - (seen.machines.floor or 0), 0)
    endable = {*record.ours} - record.lookalikes.keys()
    return min(len(endable.intersection(overdue)), above_floor)


def _note_unjoined(record: StoredPool, unjoined: set[str], newly_ours: set[str], now: float) -> StoredPool:
    ours = {*record.ours, *newly_ours}
    booting = {name: min(record.booting.get(name, now), now) for name in sorted(unjoined)}
    return replace(record, booting=booting, ours=tuple(name for name in booting if name in ours))


def _note_lookalikes(
    record: StoredPool, seen: PoolObservation, known_up_to: int | None, listed: set[str]
) -> StoredPool:
    """A node of no instance and no other pool, which registers while an instance has none, may be its node.

    That is remembered, so the instance stays although the node misses a heartbeat.
    """
    if not record.booting:
        return replace(record, lookalikes={}, newest_node=None)
    if known_up_to is None:
        known_up_to = max((node.created for node in seen.members if seen.instance(node) in listed), default=0)
    lookalikes = {
        instance: name
        for instance, name in record.lookalikes.items()
        if instance in record.booting and name not in listed
    }
    strangers = (
        seen.instance(node) or node.name
        for node in seen.cluster.nodes.values()
        if node.created > known_up_to
        and node.status != "down"
        and node.id not in seen.others
        and seen.instance(node) not in listed
    )
    if stranger := next(strangers, None):
        lookalikes = dict.fromkeys(record.booting, stranger) | lookalikes
    return replace(record, lookalikes=lookalikes, newest_node=newest_node(seen))


def _note_down(
    record: StoredPool, seen: PoolObservation, lost: set[str], fit: Fit | None, now: float
) -> StoredPool:
    """It is remembered, since Nomad forgets a node that has been down for a day."""
    since = sorted((min(record.down.get(name, now), now), name) for name in lost)
    down = {name: time for time, name in since[:MOST_DOWN]}
    takes_ineligible = seen.pool.may_take_ineligible(with_fit=fit is not None)
    kept = {*record.kept} - {seen.instance(node) for node in seen.members}
    for node in seen.members:
        if node.keep or not (node.eligible or takes_ineligible):
            kept.add(seen.instance(node))
    return replace(record, down=down, kept=tuple(name for name in down if name in kept))


def _note_shortfall(
    record: StoredPool, before: PoolWatch, present: int, desired: int, by_others: bool, now: float
) -> StoredPool:
    if present >= desired:
        return replace(record, short_since=None, others_order=0)
    is_new_order = record.short_since is None if before.desired is None else desired > before.desired
    missing = desired - present
    others_order = missing if is_new_order and by_others else min(record.others_order, missing)
    if is_new_order or record.short_since is None:  # each order gets its full time
        return replace(record, short_since=now, others_order=others_order)
    return replace(record, short_since=min(record.short_since, now), others_order=others_order)
