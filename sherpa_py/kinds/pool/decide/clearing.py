"""Moves that clear away what gives no node: instances that are dead, and orders that were never filled."""

from sherpa_py.kinds.pool.decide import removal
from sherpa_py.kinds.pool.decide.account import listed
from sherpa_py.kinds.pool.decide.case import MOST_AT_ONCE, Case, Move
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.trust import undercuts_order
from sherpa_py.kinds.pool.decide.zones import evenly
from sherpa_py.model.reasons import Reason
from sherpa_py.support.text import plural

SLOWEST_BOOT = 45 * 60  # seconds


def clear(case: Case) -> Move | None:
    """If what is cleared away is still needed, the next decision orders it again."""
    seen = case.seen
    if seen.provider_drains or seen.machines.instances is None:
        return None
    # A call that fails calls off every removal, so those that are about to end go first.
    if any(not seen.cluster.load(seen.cluster.nodes[name]) for name in removal.under_way(case.stock.record)):
        return None
    return _end_unjoined(case) or _take_back_order(case) or _end_dead(case)


def _end_unjoined(case: Case) -> Move | None:
    """Ends our own instances that never joined."""
    stock = case.stock
    if not case.votes:
        return None
    names = _endable(case, [name for name in _never_joined(case) if name in stock.record.ours])
    is_replaced = stock.growth.waiting or stock.growth.lacks_spares or stock.census.ready < case.fewest_nodes
    if not is_replaced:
        names = evenly(names, case.seen.machines, removal.spoken_for(stock.record))
    return _end(case, names, "did not join in time")


def _take_back_order(case: Case) -> Move | None:
    """Lowers the count to the instances that exist or that someone else ordered, which ends none."""
    seen = case.seen
    count = max(len(seen.machines.instances or ()) + case.stock.record.others_order, case.fewest_nodes)
    if not case.stock.census.unlisted or count >= seen.count or undercuts_order(seen, count, case.at.now):
        return None
    detail = f"the provider did not launch {plural(seen.count - count, 'instance')} in time"
    return Move(Reason.SCALE_IN, count, detail, prompt=True)


def _end_dead(case: Case) -> Move | None:
    """Ends instances that have long been without a node, but only where the ceiling leaves no other place.

    Such a machine may only be cut off from Nomad, and so may the whole pool. So the last replacements must
    have been launched and have joined first, and no more go at once than there are nodes that work.
    """
    seen, stock, census = case.seen, case.stock, case.stock.census
    wanted = max(case.asked or 0, seen.count)
    if case.fewest_nodes:
        wanted = max(wanted, case.fewest_nodes + census.written_off)
    places = wanted - case.bounds.ceiling
    if places <= 0 or seen.count < case.bounds.ceiling:
        return None
    if census.booting or stock.record.short_since is not None:
        return None
    timeout = _join_timeout(case)
    # A node that matches its instance proves that these would have been matched too, had they joined.
    known = {*stock.record.ours, *map(seen.instance, seen.members)}
    dead = [name for name in _never_joined(case) if name in known or census.instance_of]
    if census.ready or not census.overdue:
        dead += (name for name, since in stock.record.down.items() if case.at.now - since >= timeout)
    names = _endable(case, dead)
    if case.above_ceiling:  # nothing will take their place
        names = evenly(names, seen.machines, removal.spoken_for(stock.record))
    return _end(
        case, names[: min(places, max(census.ready, 1))], "gave no node, and the pool is at its ceiling"
    )


def _never_joined(case: Case) -> list[str]:
    """The overdue instances. Only `fit` can be told of a slow boot, so other policies allow for one."""
    stock = case.stock
    if stock.fit:
        return stock.census.overdue
    return [name for name in stock.census.overdue if case.at.now - stock.record.booting[name] >= SLOWEST_BOOT]


def _join_timeout(case: Case) -> float:
    return (case.stock.fit or Fit()).join_timeout


def _endable(case: Case, instances: list[str]) -> list[str]:
    seen, cluster = case.seen, case.seen.cluster
    if not instances or case.stock.census.unmatched or cluster.hidden:
        return []  # any of them could be a node at work
    if case.at.now - max(seen.readable_since, case.stock.state.watched_since) < _join_timeout(case):
        return []  # after an outage, nodes need time to come back
    spared = {*seen.machines.protected, *seen.removed, *case.stock.record.kept, *case.stock.census.doubted}
    for node in seen.members:
        if node.keep or node.id in cluster.own_nodes or cluster.load(node):
            spared.add(seen.instance(node))
    return [name for name in instances if name not in spared]


def _end(case: Case, instances: list[str], why: str) -> Move | None:
    above_floor = max(case.seen.count - (case.seen.machines.floor or 0), 0)
    names = tuple(instances[: min(above_floor, MOST_AT_ONCE)])
    if not names:
        return None
    count = case.seen.count - len(names)
    return Move(Reason.SCALE_IN, count, f"{listed(names)} {why}", instances=names, prompt=True)
