"""Everything that is worked out about a pool before its checks vote."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.candidates import RemovalCandidates, find_candidates
from sherpa_py.kinds.pool.decide.explanation import ScopedText
from sherpa_py.kinds.pool.decide.fit import Fit, fit_of
from sherpa_py.kinds.pool.decide.growth import GrowthPlan, plan_growth, queue_waits
from sherpa_py.kinds.pool.decide.inventory import Inventory, take_inventory
from sherpa_py.kinds.pool.decide.late_devices import awaiting_devices, without_absent_devices
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.offers import PATIENCE
from sherpa_py.kinds.pool.decide.peers import Peer
from sherpa_py.kinds.pool.decide.plan import Plan, make_plan
from sherpa_py.kinds.pool.decide.removal import inherit_removals, review_removals
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.standing import review_set_aside, standing_of
from sherpa_py.kinds.pool.decide.state import PoolWatch, QueueWait
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.kinds.pool.decide.suppliers import Supplier
from sherpa_py.kinds.pool.decide.template import NewNode, common_traits, expect_new_node, with_size_of
from sherpa_py.kinds.pool.decide.zones import keeping_zones_even
from sherpa_py.model.limits import Bounds
from sherpa_py.model.nodes import Node
from sherpa_py.support.values import MAX_COUNT

UNBOUNDED = Bounds(0, MAX_COUNT)
LONG_GAP = 300  # seconds without readings, beyond the interval, after which `unneeded_for` starts again


class PoolSurvey(Struct, frozen=True):
    fit: Fit | None  # the policy's strategy `fit`, if it has one
    inventory: Inventory
    new_node: NewNode
    suppliers: list[Supplier]  # every pool with `fit`, this one first; none if this one lacks it
    plan: Plan  # empty if the pool is alone
    growth: GrowthPlan
    candidates: RemovalCandidates
    stored: StoredPool  # brought up to date with what was seen
    watch: PoolWatch  # likewise

    @property
    def join_timeout(self) -> float:
        return (self.fit or Fit()).join_timeout


def survey_pool(
    spec: PoolSpec,
    seen: PoolObservation,
    stored: StoredPool,
    before: PoolWatch,
    since_scaled: float,
    now: float,
    bounds: Bounds = UNBOUNDED,
    inactive: str = "",
) -> PoolSurvey:
    """Works out which instance is which node, what the queued work needs, and which nodes could go.

    `inactive` is why `fit` has no say just now, if that is so.
    """
    fit = fit_of(spec)
    listed = None if seen.machines.instances is None else frozenset(seen.machines.instances)

    is_first_look = before.desired is None
    if seen.unbriefed and is_first_look:
        stored = inherit_removals(stored, seen, now)
    stored = review_removals(stored, seen.cluster, listed, seen.removed, now)
    inventory, stored = take_inventory(seen, stored, before, fit, since_scaled, now)

    examples = [node for node in inventory.nodes if node.status == "ready"]
    if listed is not None:
        # A node that the provider did not make says little about the next one that it will.
        examples = [node for node in examples if node.id in inventory.instance_of]
    traits = before.common_traits
    if examples:
        traits = common_traits(examples)
        stored = without_absent_devices(examples, with_size_of(examples, stored), now)
    new_node = expect_new_node(fit or Fit(), seen.pool.selector, seen.cluster, traits, stored, examples)
    for_queue = awaiting_devices(inventory, new_node.expected, seen.cluster, now)

    suppliers = []
    standing = None
    stored = review_set_aside(seen, inventory, stored, before, fit or Fit(), now)
    if fit:
        standing = standing_of(seen, for_queue, stored, bounds.ceiling, inactive, now)
        standing = replace(standing, traits=traits, examples=frozenset(node.id for node in examples))
        own = Peer(name=seen.name, fit=fit, selector=seen.pool.selector, stored=stored, standing=standing)
        suppliers = [Supplier(peer, seen, now) for peer in (own, *seen.peers)]

    newest_node = seen.newest_node()
    newest_node_at = before.newest_node_at if newest_node == before.newest_node else now
    waits = queue_waits(seen.cluster, before, now)
    plan = Plan()
    share = None
    if seen.peers and fit:
        plan = make_plan(suppliers, seen, _refused_room(waits, newest_node_at, now))
        share = plan.share_of(seen.name)
    growth = plan_growth(fit or Fit(), seen, for_queue, new_node, stored.tried, before, waits, share, now)
    stored = replace(stored, tried=growth.offers)

    above_ceiling = seen.count > bounds.ceiling
    candidates = find_candidates(seen, inventory, stored, before, fit, above_ceiling)
    # A node's time runs on while it is only held back, or each passing allocation would start it again.
    unneeded = candidates.removable if fit else []
    if not (above_ceiling and bounds.forced):
        candidates = _holding_for_queue(candidates, seen, growth)
    candidates = _holding_for_zones(candidates, seen, inventory, stored)

    had_long_gap = now - before.seen_at > LONG_GAP + (spec.interval or 0)
    unsteady = [node for node in inventory.nodes if node.draining or node.status == "initializing"]
    disconnected = [node for node in inventory.nodes if node.status == "disconnected"]
    watch = PoolWatch(
        seen_at=now,
        watched_since=now if had_long_gap else before.watched_since,
        unneeded_since=since_each(unneeded, before.unneeded_since, now),
        surplus_since=before.surplus_since,
        unsteady_since=since_each(unsteady, before.unsteady_since, now),
        disconnected_since=since_each(disconnected, before.disconnected_since, now),
        newest_node=newest_node,
        newest_node_at=newest_node_at,
        unordered_since=before.unordered_since,
        replaceable_since=before.replaceable_since,
        standing=standing and replace(standing, removable=frozenset(node.id for node in unneeded)),
        queued_since=growth.queued_since,
        waits=growth.waits,
        desired=seen.count,
        filled=min(max(before.filled, inventory.ready), seen.count),
        listed=listed,
        common_traits=traits,
        examined=candidates.examined,
    )
    return PoolSurvey(fit, inventory, new_node, suppliers, plan, growth, candidates, stored, watch)


def _refused_room(waits: Mapping[str, QueueWait], newest_node_at: float, now: float) -> set[str]:
    """Returns the groups that Nomad has had its time to place on the nodes that there are."""
    return {group for group, wait in waits.items() if now - max(wait.since, newest_node_at) >= PATIENCE}


def since_each(nodes: Iterable[Node], before: Mapping[str, float], now: float) -> dict[str, float]:
    """Returns since when each node has been in some state, given the same from the last decision."""
    return {node.id: before.get(node.id, now) for node in nodes}


def _holding_for_queue(
    candidates: RemovalCandidates, seen: PoolObservation, growth: GrowthPlan
) -> RemovalCandidates:
    """Keeps an empty node that queued work needs, and a busy one that it could use at all."""
    removable = []
    held = []
    for node in candidates.removable:
        wanted_nodes = growth.usable_nodes if seen.cluster.load(node) else growth.needed_nodes
        if node.id in wanted_nodes:
            held.append(node)
        else:
            removable.append(node)
    why = ScopedText("queued work, or a spare, may need it")
    staying = candidates.staying | {node.id: why for node in held}
    return replace(candidates, removable=removable, held_for_queue=held, staying=staying)


def _holding_for_zones(
    candidates: RemovalCandidates, seen: PoolObservation, inventory: Inventory, stored: StoredPool
) -> RemovalCandidates:
    """Keeps the nodes without which the provider's zones would be uneven."""
    by_instance = {inventory.instance_of[node.id]: node for node in candidates.removable}
    endable = keeping_zones_even(by_instance, seen.machines, stored.instances_going_or_gone())
    removable = [by_instance.pop(instance) for instance in endable]
    held = list(by_instance.values())
    why = ScopedText("its zone would be short, and the provider would end another node")
    staying = candidates.staying | {node.id: why for node in held}
    return replace(candidates, removable=removable, held_for_zones=held, staying=staying)
