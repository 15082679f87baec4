"""Matches a pool's nodes with its provider's instances, and finds what is still on the way."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.pool.model import Node
from sherpa_py.decide.pool.observation import PoolObservation, PoolState
from sherpa_py.decide.pool.stored import PoolRecord, Stage


class Census(Struct, frozen=True):
    nodes: list[Node]  # of the pool, but for those that are down or whose instance we removed
    instance_of: dict[str, str]  # by node ID, where the match is beyond doubt
    unmatched: list[Node]
    lost: list[str]  # instances whose node is down
    astray: list[str]  # instances whose node is outside the pool
    overdue: list[str]
    unlisted: int  # desired, and overdue even as an instance
    booting: int  # on the way, and not overdue
    coming: int  # those, and the ones that another order would be no better than


def take_census(
    seen: PoolObservation,
    record: PoolRecord,
    before: PoolState,
    join_timeout: float,
    since_scaled: float,
    now: float,
) -> tuple[Census, PoolRecord]:
    """An instance is ours if it appears while the pool fills up to the very count that we ordered."""
    machines, cluster = seen.machines, seen.cluster
    gone = {name: left.instance for name, left in record.leaving.items() if left.stage is Stage.GONE}
    members = [node for node in seen.members if node.id not in gone]
    nodes = [node for node in members if node.status != "down"]
    joined = [node for node in nodes if node.status != "initializing"]
    listed = set(machines.instances or ()) - set(gone.values())

    names = {node.id: seen.instance(node) for node in cluster.nodes.values() if node.status != "down"}
    claims = Counter(name for node, name in names.items() if node not in gone)
    instance_of = {n.id: name for n in nodes if (name := names[n.id]) in listed and claims[name] == 1}
    unmatched = [n for n in nodes if n.id not in instance_of] if machines.instances is not None else []
    ours = {names[node.id] for node in nodes}
    astray = sorted(listed & claims.keys() - ours)
    unclaimed = listed - claims.keys()
    appeared = set() if before.listed is None else listed - before.listed
    # A new instance may have the name of a node that went down long ago.
    new = listed if before.listed is None and since_scaled < join_timeout else appeared
    lost = (unclaimed & {seen.instance(node) for node in members}) - new - record.booting.keys()

    present = len(joined) if machines.instances is None else len(listed)
    ordered = appeared if before.ordered == machines.desired else set()
    record = _noted(record, seen, unclaimed - lost, ordered, present, now)
    overdue = [name for name, since in record.booting.items() if now - since >= join_timeout]
    late = record.short_since is not None and now - record.short_since >= join_timeout
    unlisted = machines.desired - present if late else 0
    arrived = present if machines.instances is None else len(listed & {names[n.id] for n in joined})
    missing = max(machines.desired - arrived - len(lost), 0)
    # With a wrong mapping, the overdue instances are the unmatched nodes.
    written_off = min(len(overdue), len(unmatched)) if unmatched else len({*overdue} - {*record.ours})
    booting = max(missing - len(overdue) - unlisted - len(astray), 0)
    coming = max(missing - written_off, 0)
    census = Census(nodes, instance_of, unmatched, sorted(lost), astray, overdue, unlisted, booting, coming)
    return census, record


def _noted(
    record: PoolRecord, seen: PoolObservation, unjoined: set[str], ordered: set[str], present: int, now: float
) -> PoolRecord:
    booting = {name: min(record.booting.get(name, now), now) for name in sorted(unjoined)}
    return replace(
        record,
        booting=booting,
        ours=tuple(name for name in booting if name in record.ours or name in ordered),
        short_since=min(record.short_since or now, now) if present < seen.machines.desired else None,
    )
