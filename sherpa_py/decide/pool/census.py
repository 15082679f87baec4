"""Matches a pool's nodes with its provider's instances, and finds what is on the way and what never will be.

Each instance that the provider is set to is one of: a node that has joined; booting; overdue, or not even
listed, after `join_timeout`; lost, as its node is down; or astray, as its node is outside the pool.
"""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.pool.fit import Fit
from sherpa_py.decide.pool.model import Node
from sherpa_py.decide.pool.observation import PoolObservation, PoolState
from sherpa_py.decide.pool.stored import PoolRecord, Stage

MOST_DOWN = 200  # instances whose time of going down is stored, since the record must fit in any store


class Census(Struct, frozen=True):
    nodes: list[Node]  # of the pool, but for those that are down or whose instance we removed
    instance_of: dict[str, str]  # by node ID, where the match is beyond doubt
    unmatched: list[Node]
    ready: int  # the provider's nodes that are ready, which is what the floor is held against
    lost: list[str]
    astray: list[str]
    overdue: list[str]
    unlisted: int
    booting: int
    coming: int  # those booting, and the ones that another order would be no better than
    written_off: int  # instances that give no node, and that others may be ordered for


def take_census(
    seen: PoolObservation,
    record: PoolRecord,
    before: PoolState,
    fit: Fit | None,
    since_scaled: float,
    now: float,
) -> tuple[Census, PoolRecord]:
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
    lost = unclaimed & (went_down | record.down.keys())
    initializing = {instance_of[n.id] for n in nodes if n.status == "initializing" and n.id in instance_of}
    # An instance is ours if it appears for our order, for the provider's min, or in the place of a node.
    raised_by_others = seen.count > max(seen.last_order.count, machines.floor or 0, before.filled)
    ours = set() if raised_by_others else appeared
    record = _note_unjoined(record, (unclaimed - lost) | initializing, ours, now)
    record = _note_down(record, seen, lost, now)
    record = _note_shortfall(record, before, present, machines.desired, now)

    overdue = [name for name, since in record.booting.items() if now - since >= join_timeout]
    late = record.short_since is not None and now - record.short_since >= join_timeout
    unlisted = machines.desired - present if late else 0
    missing = max(machines.desired - arrived - len(lost), 0)
    if unmatched:  # With a wrong mapping, the overdue instances are the unmatched nodes.
        given_up, not_coming = 0, min(len(overdue), len(unmatched))
    else:
        given_up = not_coming = len(overdue) - _soon_replaced(seen, record, overdue, fit)
    census = Census(
        nodes=nodes,
        instance_of=instance_of,
        unmatched=unmatched,
        ready=sum(node.status == "ready" for node in matched),
        lost=sorted(lost),
        astray=astray,
        overdue=overdue,
        unlisted=unlisted,
        booting=max(missing - len(overdue) - unlisted - len(astray), 0),
        coming=max(missing - not_coming, 0),
        written_off=len(lost) + given_up,
    )
    return census, record


def _appeared(
    seen: PoolObservation, record: PoolRecord, before: PoolState, listed: set[str], just_ordered: bool
) -> set[str]:
    """The instances that are new since the last look, which may have been another leader's."""
    if before.listed is not None:
        return listed - before.listed
    was_watched = just_ordered or record.node_size is not None
    if was_watched and not seen.unbriefed:
        return listed - record.booting.keys() - {seen.instance(node) for node in seen.members}
    return set()


def _soon_replaced(seen: PoolObservation, record: PoolRecord, overdue: list[str], fit: Fit | None) -> int:
    """`fit` ends our overdue instances, and then orders others. At the provider's min, it orders first."""
    if not fit:
        return 0
    above_floor = max(seen.count - (seen.machines.floor or 0), 0)
    return min(len({*overdue} & {*record.ours}), above_floor)


def _note_unjoined(record: PoolRecord, unjoined: set[str], newly_ours: set[str], now: float) -> PoolRecord:
    ours = {*record.ours, *newly_ours}
    booting = {name: min(record.booting.get(name, now), now) for name in sorted(unjoined)}
    return replace(record, booting=booting, ours=tuple(name for name in booting if name in ours))


def _note_down(record: PoolRecord, seen: PoolObservation, lost: set[str], now: float) -> PoolRecord:
    """It is remembered, since Nomad forgets a node that has been down for a day."""
    kept = {seen.instance(node) for node in seen.members if node.keep}
    since = sorted((min(record.down.get(name, now), now), name) for name in lost - kept)
    return replace(record, down={name: time for time, name in since[:MOST_DOWN]})


def _note_shortfall(
    record: PoolRecord, before: PoolState, present: int, desired: int, now: float
) -> PoolRecord:
    if present >= desired:
        return replace(record, short_since=None)
    raised = before.desired is not None and desired > before.desired  # each order gets its full time
    if raised or record.short_since is None:
        return replace(record, short_since=now)
    return replace(record, short_since=min(record.short_since, now))
