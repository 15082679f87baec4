"""Accounts for every instance that the provider is set to: what has joined, is on the way, or never will.

Each instance is one of: a node that has joined; booting; overdue, or not even listed, after `join_timeout`;
lost, as its node is down; or astray, as its node is outside the pool.
"""

from msgspec import Struct

from sherpa_py.kinds.pool.decide.absences import note_absences
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.matching import Matching, match_nodes
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.state import PoolWatch
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.model.nodes import Node


class Inventory(Struct, frozen=True):
    nodes: list[Node]  # of the pool, but for those that are down or whose instance we removed
    instance_of: dict[str, str]  # by node ID, where the match is beyond doubt
    unmatched: list[Node]
    ready: int  # the provider's nodes that are ready, which is what the floor is held against
    lost: list[str]
    astray: list[str]
    overdue: list[str]
    doubted: list[str]  # those of the overdue that may be running a node that can't be matched
    disconnected: list[Node]  # for longer than `join_timeout`
    launched: int  # instances that exist
    unfilled: int  # instances that are ordered, and not launched
    unlisted: int  # those, once they are overdue
    booting: int
    coming: int  # those booting, and the ones that another order would be no better than
    written_off: int  # instances that give no node, and that others may be ordered for


def take_inventory(
    seen: PoolObservation,
    stored: StoredPool,
    before: PoolWatch,
    fit: Fit | None,
    since_scaled: float,
    now: float,
) -> tuple[Inventory, StoredPool]:
    """Returns the inventory, and the stored state with its notes on instances brought up to date."""
    desired = seen.machines.desired
    join_timeout = (fit or Fit()).join_timeout
    matching = match_nodes(seen, stored)
    stored, lost = note_absences(seen, matching, stored, before, fit, since_scaled, now)

    overdue = [instance for instance, since in stored.booting.items() if now - since >= join_timeout]
    doubted = [instance for instance in overdue if instance in stored.lookalikes]
    unlisted = 0
    if stored.short_since is not None and now - stored.short_since >= join_timeout:
        unlisted = desired - matching.launched
    disconnected = [
        node
        for node in matching.matched
        if node.status == "disconnected" and now - before.disconnected_since.get(node.id, now) >= join_timeout
    ]

    if matching.unmatched:
        # With a wrong mapping, the overdue instances are the unmatched nodes.
        given_up = 0
        not_coming = min(len(overdue), len(matching.unmatched))
    else:
        given_up = len(overdue) - _soon_replaced(seen, stored, overdue) - _not_bettered(matching, doubted)
        not_coming = given_up
    yet_to_join = max(desired - matching.joined - len(lost), 0)
    inventory = Inventory(
        nodes=matching.nodes,
        instance_of=matching.instance_of,
        unmatched=matching.unmatched,
        ready=sum(node.status == "ready" for node in matching.matched),
        lost=sorted(lost),
        astray=sorted(matching.astray),
        overdue=overdue,
        doubted=doubted,
        disconnected=disconnected,
        launched=matching.launched,
        unfilled=max(desired - matching.launched, 0),
        unlisted=unlisted,
        booting=max(yet_to_join - len(overdue) - unlisted - len(matching.astray), 0),
        coming=max(yet_to_join - not_coming, 0),
        written_off=len(lost) + len(disconnected) + given_up,
    )
    return inventory, stored


def _soon_replaced(seen: PoolObservation, stored: StoredPool, overdue: list[str]) -> int:
    """Counts our overdue instances, which end before others are ordered, except at the provider's min."""
    endable = set(stored.ours) - stored.lookalikes.keys()
    return min(len(endable.intersection(overdue)), seen.above_providers_floor)


def _not_bettered(matching: Matching, doubted: list[str]) -> int:
    """Counts the doubted instances, unless a matched node shows that another order could turn out better."""
    return 0 if matching.instance_of else len(doubted)
