"""The steps of a replacement: new nodes are ordered, and once they are ready, the old ones are removed.

1. `begin_replacement` stores which nodes are to go (replaceable.py), and which pool supplies the new ones.
2. That raises the supplier's floor (`replacement_floors`), so its own decisions order the nodes. A floor is
   met only once, whoever leads and however often it is looked at.
3. `propose_moving` finds the new nodes ready, and room on them for the work. It begins ordinary removals
   (removal.py), and stores the new nodes' IDs. From then on the supplier keeps those, and has its own floor.
4. `review_replacement` forgets it once the removals are over.

Until step 3 nothing has been disturbed, so it can be dropped at any time, and the new nodes then go as any
unneeded ones do. One that fails is not tried again for a while. A pool has one replacement at a time, and
supplies one at a time.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.assessment import Assessment
from sherpa_py.kinds.pool.decide.explanation import name_some
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.proposal import MOST_AT_ONCE, PoolProposal
from sherpa_py.kinds.pool.decide.removal import DRAIN_RESPITE, begin_removals
from sherpa_py.kinds.pool.decide.replaceable import OldNodes, Saving, find_old_nodes, why_irreplaceable
from sherpa_py.kinds.pool.decide.spare_capacity import SpareCapacity
from sherpa_py.kinds.pool.decide.state import PoolWatch
from sherpa_py.kinds.pool.decide.stored import FailedReplacement, Replacement, Stage, StoredPool
from sherpa_py.kinds.pool.decide.suppliers import Supplier
from sherpa_py.kinds.pool.decide.waits import unless_waiting
from sherpa_py.model.limits import Limit, Rank
from sherpa_py.model.nodes import Node
from sherpa_py.model.reasons import Reason
from sherpa_py.support.text import moment, quoted

FIRST_PAUSE = 1800  # seconds after a failure, which doubles with each one in a row
LONGEST_PAUSE = 24 * 3600
SETTLING = 120  # seconds that a new node gets to find its drivers and devices


def replacement_floors(seen: PoolObservation, stored: StoredPool) -> Iterator[Limit]:
    """Yields the floors that replacements set for this pool, while they wait for its nodes."""
    replacements = {seen.name: stored.replacement} | {
        peer.name: peer.stored.replacement for peer in seen.peers
    }
    for pool, replacement in replacements.items():
        if replacement and replacement.supplier == seen.name and not replacement.onto:
            cause = "old nodes" if pool == seen.name else f"nodes of the pool {quoted(pool)}"
            yield Limit(Rank.NEED, f"the replacement of {cause}", replacement.floor)


# Step 1


def why_none_begins(assessment: Assessment) -> str:
    """Returns why no replacement may begin now, or "" if one may."""
    seen = assessment.seen
    survey = assessment.survey
    stored = survey.stored
    failed = stored.failed_replacement
    if failed and is_pausing(failed, assessment.now):
        return f"the next try is at {moment(failed.retry_at)}"
    if assessment.spec.dry_run:
        return "this is a dry run"
    if why := assessment.why_no_drain or seen.cluster.hidden:
        return why
    if seen.provider_drains:
        return "the provider picks the nodes that go"
    if assessment.now < stored.undone_at + DRAIN_RESPITE:
        return "a drain has lately been called off"
    if survey.growth.waiting or survey.growth.new_nodes:
        return "the pool needs more room"
    if not _is_at_rest(survey.suppliers[0], survey.suppliers):
        return "the pool is changing"
    if any(peer.is_awaited for peer in seen.peers):
        return "another pool has not been evaluated yet"
    removal = PoolProposal(Reason.SCALE_IN, seen.count - 1)
    if not assessment.votes or not unless_waiting(assessment, removal).can_go_ahead:
        return "no node can be removed just now"
    return ""


def begin_replacement(assessment: Assessment, old: OldNodes, saving: Saving | None) -> Replacement | None:
    """Returns the replacement to begin, if it is time for one. Old nodes go first."""
    if not (old.replaceable or saving) or why_none_begins(assessment):
        return None
    survey = assessment.survey
    own = survey.suppliers[0]
    number = min(assessment.most_drains, own.standing.can_order, MOST_AT_ONCE)
    if old.replaceable and number and not own.standing.hindrance:
        return _replacement(assessment, old.replaceable[:number], own, for_age=True)
    if not saving or not _is_at_rest(saving.supplier, survey.suppliers):
        return None
    since = max(survey.watch.replaceable_since.get(node.id, assessment.now) for node in saving.nodes)
    if assessment.now - max(since, survey.watch.watched_since) < own.fit.unneeded_for:
        return None
    return _replacement(assessment, saving.nodes, saving.supplier, for_age=False)


def _replacement(assessment: Assessment, nodes: list[Node], supplier: Supplier, for_age: bool) -> Replacement:
    return Replacement(
        nodes=tuple(node.id for node in nodes),
        supplier=supplier.name,
        floor=supplier.standing.ready + (len(nodes) if for_age else 1),
        after=assessment.seen.newest_node(),
        began=assessment.now,
        for_age=for_age,
    )


def _is_at_rest(pool: Supplier, pools: list[Supplier]) -> bool:
    """Whether no node of the pool is coming or going, and no replacement involves it."""
    if pool.standing.on_the_way or pool.stored.removals_under_way() or pool.stored.replacement:
        return False
    return not any(
        each.stored.replacement and each.stored.replacement.supplier == pool.name for each in pools
    )


# Step 3


def propose_moving(assessment: Assessment) -> tuple[PoolProposal | None, StoredPool]:
    """Proposes to remove the nodes of a replacement whose new nodes are ready, or gives it up.

    The stored state that it returns holds if there is no proposal, or if the proposal goes ahead.
    """
    seen = assessment.seen
    survey = assessment.survey
    stored = survey.stored
    replacement = stored.replacement
    if not replacement or replacement.onto:
        return None, stored
    if seen.cluster.hidden:
        return None, replace(stored, replacement=None)
    if survey.growth.new_nodes:
        return None, stored  # The removals would be called off at once.
    new_nodes = [node for node in seen.nodes_of(replacement.supplier) if node.created > replacement.after]
    new_nodes = [node for node in new_nodes if node.open]
    if len(new_nodes) < (len(replacement.nodes) if replacement.for_age else 1):
        return None, stored

    if replacement.for_age:
        nodes = _old_nodes_to_move(assessment, replacement)
    else:
        nodes, new_nodes = _move_onto_one(assessment, replacement, new_nodes)
    if not nodes:
        if assessment.now - survey.watch.newest_node_at < SETTLING:
            return None, stored
        return None, _failed(stored, "the work could not move once the new node had joined", assessment.now)
    proposal = PoolProposal(
        Reason.SCALE_IN,
        seen.count - len(nodes),
        f"{name_some([node.name for node in nodes])} can be replaced",
        begins=begin_removals(seen, survey.inventory, nodes, assessment.now),
        prompt=True,  # The order of the new nodes may have begun a cooldown.
    )
    onto = tuple(node.id for node in new_nodes[:MOST_AT_ONCE])
    moving = replace(replacement, nodes=tuple(proposal.begins), onto=onto)
    return proposal, replace(stored, replacement=moving)


def _old_nodes_to_move(assessment: Assessment, replacement: Replacement) -> list[Node]:
    """They are picked anew, since the new nodes have changed which zones can spare one."""
    added = len(replacement.nodes)
    most = min(added, assessment.survey.inventory.ready - (replacement.floor - added))
    nodes = assessment.in_even_order(find_old_nodes(assessment).replaceable)[: max(most, 0)]
    leaving = {*assessment.survey.stored.leaving, *(node.id for node in nodes)}
    capacity = SpareCapacity.of_cluster(assessment.seen, assessment.survey.fit, without=leaving)
    return assessment.in_even_order([node for node in nodes if not capacity.move_load_of(node)])


def _move_onto_one(
    assessment: Assessment, replacement: Replacement, new_nodes: list[Node]
) -> tuple[list[Node], list[Node]]:
    """Returns the replacement's nodes and the one new node that holds all their work, or neither.

    Then there is room for each allocation, wherever Nomad puts the others.
    """
    seen = assessment.seen
    protections = assessment.protections()
    nodes = [seen.cluster.nodes[node_id] for node_id in replacement.nodes]
    if any(why_irreplaceable(assessment, protections, node) for node in nodes):
        return [], []
    if len(nodes) > assessment.nodes_above_floor or len(assessment.in_even_order(nodes)) < len(nodes):
        return [], []
    for new_node in new_nodes:
        capacity = SpareCapacity(seen, assessment.survey.fit, [new_node])
        if not any(capacity.move_load_of(node) for node in nodes):
            return nodes, [new_node]
    return [], []


# Step 4


def review_replacement(
    seen: PoolObservation, stored: StoredPool, before: PoolWatch, fit: Fit | None, now: float
) -> StoredPool:
    """Forgets a replacement that is over, or that can't go on.

    `fit` is None while the policy lets no work move, as in a pause. That is no failure.
    """
    replacement = stored.replacement
    if not replacement:
        return stored
    dropped = replace(stored, replacement=None)
    if replacement.onto:
        return _review_moving(seen, stored, replacement, fit, now)
    is_wanted = fit is not None and (fit.max_node_age if replacement.for_age else fit.replace_nodes)
    if not fit or not is_wanted or _must_give_way(seen, replacement):
        return dropped
    if any(node_id not in seen.cluster.nodes or node_id in stored.leaving for node_id in replacement.nodes):
        return dropped

    if replacement.supplier == seen.name:
        standing = before.standing
    elif peer := seen.peer(replacement.supplier):
        standing = None if peer.is_awaited else peer.standing
        fit = peer.fit
    else:
        return dropped
    supplier = f"the pool {quoted(replacement.supplier)}"
    if standing and standing.hindrance:
        return _failed(stored, f"{supplier} gave no node: {standing.hindrance}", now)
    if abs(now - replacement.began) > fit.join_timeout + SETTLING:
        return _failed(stored, f"{supplier} gave no node in time", now)
    return stored


def _review_moving(
    seen: PoolObservation, stored: StoredPool, replacement: Replacement, fit: Fit | None, now: float
) -> StoredPool:
    for node_id in stored.leaving.keys() & replacement.nodes:
        removal = stored.leaving[node_id]
        is_being_put_back = removal.stage is Stage.UNDO and abs(now - removal.since) < SETTLING
        if removal.under_way or is_being_put_back:
            return stored

    if not fit:
        return replace(stored, replacement=None)
    if not _has_work(seen, replacement.nodes):
        if replacement.for_age or _has_work(seen, replacement.onto) or not fit.keeps_spares:
            return replace(stored, replacement=None, failed_replacement=None)
        # The work may be on a spare of this pool now, which would be replaced in its turn, without end.
        return _failed(stored, "Nomad moved the work to other nodes than the new one", now)
    if replacement.retried or _has_work(seen, replacement.onto):
        return _failed(stored, "a node's removal was called off", now)
    # No work has moved, as when a leader dies between two steps. The new nodes get a second try.
    return replace(stored, replacement=replace(replacement, onto=(), began=now, retried=True))


def _has_work(seen: PoolObservation, node_ids: tuple[str, ...]) -> bool:
    nodes = seen.cluster.nodes
    return any(seen.cluster.load(nodes[node_id]) for node_id in node_ids if node_id in nodes)


def _must_give_way(seen: PoolObservation, ours: Replacement) -> bool:
    """Two that began at once may involve the same pool. The one that is further on goes on."""
    involved = {seen.name, ours.supplier}
    for peer in seen.peers:
        theirs = peer.stored.replacement
        if not theirs or involved.isdisjoint((peer.name, theirs.supplier)):
            continue
        if theirs.onto or (theirs.began, peer.name) < (ours.began, seen.name):
            return True
    return False


def _failed(stored: StoredPool, why: str, now: float) -> StoredPool:
    times = stored.failed_replacement.times if stored.failed_replacement else 0
    pause = min(FIRST_PAUSE * 2 ** min(times, 20), LONGEST_PAUSE)
    return replace(
        stored, replacement=None, failed_replacement=FailedReplacement(why, times + 1, now + pause)
    )


def is_pausing(failed: FailedReplacement, now: float) -> bool:
    """A time too far ahead comes from a clock that has jumped, and is not waited for."""
    return now < failed.retry_at <= now + LONGEST_PAUSE
