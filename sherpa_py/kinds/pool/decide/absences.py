"""Keeps the stored state's notes on what gives no node, and since when.

An instance without a node is either booting or lost, and one look can't tell which. Nor can it tell who
ordered the instance. Both follow from what changed since the last look, so they are stored for the next
leader.
"""

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.matching import Matching
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.state import PoolWatch
from sherpa_py.kinds.pool.decide.stored import StoredPool

MOST_DOWN = 200  # instances whose time of going down is stored, since the checkpoint must fit in any store


def note_absences(
    seen: PoolObservation,
    matching: Matching,
    stored: StoredPool,
    before: PoolWatch,
    fit: Fit | None,
    since_scaled: float,
    now: float,
) -> tuple[StoredPool, set[str]]:
    """Returns the stored state brought up to date, and the instances that have lost their node."""
    join_timeout = (fit or Fit()).join_timeout
    just_ordered = now - seen.last_order.time < join_timeout
    appeared = _appeared(seen, stored, before, matching.listed, just_ordered)
    known_up_to = stored.newest_node if before.newest_node is None else before.newest_node

    may_all_be_new = before.listed is None and since_scaled < join_timeout
    maybe_new = matching.listed if may_all_be_new else appeared
    lost = _lost(seen, matching, stored, maybe_new, known_up_to)
    unjoined = (matching.nodeless - lost) | matching.initializing

    # An instance is ours if it appears for our order, for the provider's min, or in the place of a node.
    raised_by_others = seen.count > max(seen.last_order.count, seen.machines.floor or 0, before.filled)
    newly_ours = set() if raised_by_others else appeared

    stored = _note_unjoined(stored, unjoined, newly_ours, now)
    stored = _note_lookalikes(stored, seen, known_up_to, matching.listed)
    stored = _note_down(stored, seen, lost, fit, now)
    stored = _note_shortfall(stored, before, matching.launched, seen.machines.desired, raised_by_others, now)
    return stored, lost


def _appeared(
    seen: PoolObservation, stored: StoredPool, before: PoolWatch, listed: set[str], just_ordered: bool
) -> set[str]:
    """Returns the instances that are new since the last look, which may have been another leader's."""
    if before.listed is not None:
        return listed - before.listed
    was_watched = just_ordered or stored.node_size is not None
    if was_watched and not seen.unbriefed:
        return listed - stored.booting.keys() - {seen.instance(node) for node in seen.members}
    return set()


def _lost(
    seen: PoolObservation,
    matching: Matching,
    stored: StoredPool,
    maybe_new: set[str],
    known_up_to: int | None,
) -> set[str]:
    """Returns the instances whose node is down. `known_up_to` is the index of the last look's newest node."""
    had_node = {seen.instance(node) for node in matching.members}
    # A new instance may have the name of a node that went down long ago.
    had_node = had_node - maybe_new - stored.booting.keys()
    if known_up_to is not None:
        # A node may have joined, and gone down again, since the last look.
        had_node.update(seen.instance(node) for node in matching.members if node.created > known_up_to)
    return matching.nodeless & (had_node | stored.down.keys())


def _note_unjoined(stored: StoredPool, unjoined: set[str], newly_ours: set[str], now: float) -> StoredPool:
    ours = {*stored.ours, *newly_ours}
    booting = {instance: min(stored.booting.get(instance, now), now) for instance in sorted(unjoined)}
    return replace(stored, booting=booting, ours=tuple(instance for instance in booting if instance in ours))


def _note_lookalikes(
    stored: StoredPool, seen: PoolObservation, known_up_to: int | None, listed: set[str]
) -> StoredPool:
    """A node of no instance and no other pool, which registers while an instance has none, may be its node.

    That is remembered, so the instance stays although the node misses a heartbeat.
    """
    if not stored.booting:
        return replace(stored, lookalikes={}, newest_node=None)
    if known_up_to is None:
        known_up_to = max((node.created for node in seen.members if seen.instance(node) in listed), default=0)
    lookalikes = {
        instance: lookalike
        for instance, lookalike in stored.lookalikes.items()
        if instance in stored.booting and lookalike not in listed
    }
    if stranger := _new_stranger(seen, known_up_to, listed):
        lookalikes = dict.fromkeys(stored.booting, stranger) | lookalikes
    return replace(stored, lookalikes=lookalikes, newest_node=seen.newest_node())


def _new_stranger(seen: PoolObservation, known_up_to: int, listed: set[str]) -> str:
    """Names a node that has just registered, and is of no instance and no other pool, if there is one."""
    for node in seen.cluster.nodes.values():
        if node.created <= known_up_to or node.status == "down":
            continue
        if node.id not in seen.others and seen.instance(node) not in listed:
            return seen.instance(node) or node.name
    return ""


def _note_down(
    stored: StoredPool, seen: PoolObservation, lost: set[str], fit: Fit | None, now: float
) -> StoredPool:
    """A lost instance is remembered, since Nomad forgets a node that has been down for a day."""
    oldest_first = sorted((min(stored.down.get(instance, now), now), instance) for instance in lost)
    down = {instance: since for since, instance in oldest_first[:MOST_DOWN]}
    takes_ineligible = seen.pool.may_take_ineligible(with_fit=fit is not None)
    kept = set(stored.kept) - {seen.instance(node) for node in seen.members}
    for node in seen.members:
        is_set_aside = not node.eligible and not takes_ineligible
        if node.keep or is_set_aside:
            kept.add(seen.instance(node))
    return replace(stored, down=down, kept=tuple(instance for instance in down if instance in kept))


def _note_shortfall(
    stored: StoredPool, before: PoolWatch, launched: int, desired: int, raised_by_others: bool, now: float
) -> StoredPool:
    """Notes since when the provider has launched fewer than it is set to, and whose order that is."""
    missing = desired - launched
    if missing <= 0:
        return replace(stored, short_since=None, others_order=0)
    is_new_order = stored.short_since is None  # That is all that a new leader can go by.
    if before.desired is not None:
        is_new_order = desired > before.desired
    others_order = min(stored.others_order, missing)
    if is_new_order and raised_by_others:
        others_order = missing
    if is_new_order or stored.short_since is None:  # Each order gets its full time.
        return replace(stored, short_since=now, others_order=others_order)
    return replace(stored, short_since=min(stored.short_since, now), others_order=others_order)
