"""Proposals that clear away what gives no node: instances that are dead, and orders that were never filled.

Nothing here is drained first, so each proposal must be sure that no work runs on what it ends. If what is
cleared away is still needed, the next decision orders it again.
"""

from math import inf

from sherpa_py.kinds.pool.decide.assessment import Assessment
from sherpa_py.kinds.pool.decide.explanation import name_some
from sherpa_py.kinds.pool.decide.proposal import MOST_AT_ONCE, PoolProposal
from sherpa_py.kinds.pool.decide.trust import undercuts_order
from sherpa_py.kinds.pool.decide.zones import keeping_zones_even
from sherpa_py.model.reasons import Reason
from sherpa_py.support.text import duration, plural

SLOWEST_BOOT = 45 * 60  # seconds


def propose_clearing(assessment: Assessment) -> PoolProposal | None:
    """Returns None if there is nothing to clear away now."""
    seen = assessment.seen
    if seen.provider_drains or seen.machines.instances is None:
        return None
    # A call that fails calls off every removal, so those that are about to end go first.
    for node_id in assessment.survey.stored.removals_under_way():
        if not seen.cluster.load(seen.cluster.nodes[node_id]):
            return None
    clearings = (_end_unjoined, _take_back_order, _withdraw_from_set_aside, _end_dead, _end_long_down)
    return next(filter(None, (propose(assessment) for propose in clearings)), None)


def _end_unjoined(assessment: Assessment) -> PoolProposal | None:
    """Ends our own instances that never joined."""
    survey = assessment.survey
    if not assessment.votes:
        return None
    ours = set(survey.stored.ours)
    instances = _endable(assessment, [instance for instance in _never_joined(assessment) if instance in ours])
    is_under_floor = survey.inventory.ready < assessment.fewest_nodes
    will_be_replaced = survey.growth.waiting or survey.growth.lacks_spares or is_under_floor
    if not will_be_replaced:
        instances = _keeping_zones_even(assessment, instances)
    return _end(assessment, instances, "did not join in time")


def _take_back_order(assessment: Assessment) -> PoolProposal | None:
    """Lowers the count to the instances that exist or that someone else ordered, which ends none."""
    seen = assessment.seen
    if not assessment.survey.inventory.unlisted:
        return None
    not_ours_to_take = len(seen.machines.instances or ()) + assessment.survey.stored.others_order
    count = max(not_ours_to_take, assessment.fewest_nodes)
    if count >= seen.count or undercuts_order(seen, count, assessment.now):
        return None
    detail = f"the provider did not launch {plural(seen.count - count, 'instance')} in time"
    return PoolProposal(Reason.SCALE_IN, count, detail, prompt=True)


def _withdraw_from_set_aside(assessment: Assessment) -> PoolProposal | None:
    """Takes back an order whose work has gone to another pool, or the provider would fill it late."""
    seen = assessment.seen
    survey = assessment.survey
    set_aside = survey.stored.set_aside
    if not set_aside or not assessment.votes:
        return None
    if not assessment.only_fit_voted and seen.last_order.time > set_aside.since:
        return None  # Another check has ordered what it needs, and would only do so again.
    ours = survey.inventory.unfilled - survey.stored.others_order
    count = max(seen.count - min(ours, survey.growth.surplus_on_the_way), assessment.bounds.floor)
    # A status that shows the whole order, and says that it can't be filled, is not one that lags.
    is_current = seen.machines.sold_out and seen.count >= seen.last_order.count
    if count >= seen.count or (undercuts_order(seen, count, assessment.now) and not is_current):
        return None
    detail = f"the order for {plural(seen.count - count, 'instance')} is taken back, as {set_aside.why}"
    return PoolProposal(Reason.SCALE_IN, count, detail, prompt=True)


def _end_long_down(assessment: Assessment) -> PoolProposal | None:
    """Ends instances whose node has been down for `replace_down_after`, with the care that `_end_dead` takes.

    Their work, and the floor, have been made up for by then.
    """
    survey = assessment.survey
    inventory = survey.inventory
    limit = survey.fit.longest_down if survey.fit else inf
    if not assessment.votes or inventory.coming or survey.stored.short_since is not None:
        return None
    down = [instance for instance, since in survey.stored.down.items() if assessment.now - since >= limit]
    instances = _keeping_zones_even(assessment, _endable(assessment, down))
    if not instances:
        return None
    return _end(assessment, instances[: max(inventory.ready, 1)], f"had no node for over {duration(limit)}")


def _end_dead(assessment: Assessment) -> PoolProposal | None:
    """Ends instances that have long been without a node, but only where the ceiling leaves no other place.

    Such a machine may only be cut off from Nomad, and so may the whole pool. So the last replacements must
    have been launched and have joined first, and no more go at once than there are nodes that work.
    """
    inventory = assessment.survey.inventory
    wanted = max(assessment.higher_count_asked or 0, assessment.count)
    if assessment.fewest_nodes:
        wanted = max(wanted, assessment.fewest_nodes + inventory.written_off)
    places_needed = wanted - assessment.bounds.ceiling
    if places_needed <= 0 or assessment.count < assessment.bounds.ceiling:
        return None
    if inventory.booting or assessment.survey.stored.short_since is not None:
        return None
    instances = _endable(assessment, _dead(assessment))
    if assessment.above_ceiling:  # Nothing will take their place.
        instances = _keeping_zones_even(assessment, instances)
    most = min(places_needed, max(inventory.ready, 1))
    return _end(assessment, instances[:most], "gave no node, and the pool is at its ceiling")


def _dead(assessment: Assessment) -> list[str]:
    """Returns the instances that never joined, and then those whose node has long been down."""
    seen = assessment.seen
    survey = assessment.survey
    dead = _never_joined(assessment)
    # A node that matches its instance proves that these would have been matched too, had they joined.
    if not survey.inventory.instance_of:
        known = {*survey.stored.ours, *map(seen.instance, seen.members)}
        dead = [instance for instance in dead if instance in known]
    if survey.inventory.ready or not survey.inventory.overdue:
        for instance, since in survey.stored.down.items():
            if assessment.now - since >= survey.join_timeout:
                dead.append(instance)
    return dead


def _never_joined(assessment: Assessment) -> list[str]:
    """Returns the overdue instances. Only `fit` can be told of a slow boot, so others allow for one."""
    survey = assessment.survey
    overdue = survey.inventory.overdue
    if survey.fit:
        return list(overdue)
    booting_since = survey.stored.booting
    return [instance for instance in overdue if assessment.now - booting_since[instance] >= SLOWEST_BOOT]


def _endable(assessment: Assessment, instances: list[str]) -> list[str]:
    """Returns those of the instances that nothing protects, and that surely run no work."""
    seen = assessment.seen
    survey = assessment.survey
    if not instances:
        return []
    if survey.inventory.unmatched or seen.cluster.hidden:
        return []  # Any of them could be a node at work.
    watched_for = assessment.now - max(seen.readable_since, survey.watch.watched_since)
    if watched_for < survey.join_timeout:
        return []  # After an outage, nodes need time to come back.
    spared = {*seen.machines.protected, *seen.removed, *survey.stored.kept, *survey.inventory.doubted}
    for node in seen.members:
        is_protected = node.keep or node.id in seen.cluster.own_nodes
        if is_protected or seen.cluster.load(node):
            spared.add(seen.instance(node))
    return [instance for instance in instances if instance not in spared]


def _keeping_zones_even(assessment: Assessment, instances: list[str]) -> list[str]:
    gone = assessment.survey.stored.instances_going_or_gone()
    return keeping_zones_even(instances, assessment.seen.machines, gone)


def _end(assessment: Assessment, instances: list[str], why: str) -> PoolProposal | None:
    most = min(assessment.seen.above_providers_floor, MOST_AT_ONCE)
    ending = tuple(instances[:most])
    if not ending:
        return None
    count = assessment.count - len(ending)
    return PoolProposal(Reason.SCALE_IN, count, f"{name_some(ending)} {why}", instances=ending, prompt=True)
