"""Everything that is worked out about a pool before its rules vote."""

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide import removal
from sherpa_py.kinds.pool.decide.account import Cause
from sherpa_py.kinds.pool.decide.census import Census, newest_node, take_census
from sherpa_py.kinds.pool.decide.fit import Fit, fit_of
from sherpa_py.kinds.pool.decide.growth import Growth, grow
from sherpa_py.kinds.pool.decide.observation import PoolObservation, PoolWatch
from sherpa_py.kinds.pool.decide.shrinkage import Shrinkage, shrink
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.kinds.pool.decide.template import NewNode, likeness, new_node
from sherpa_py.kinds.pool.decide.zones import evenly
from sherpa_py.model.limits import Bounds
from sherpa_py.model.nodes import Node
from sherpa_py.support.values import MAX_COUNT

UNBOUNDED = Bounds(0, MAX_COUNT)
LONG_GAP = 300  # seconds without readings, beyond the interval, after which `unneeded_for` starts again


class Stock(Struct, frozen=True):
    fit: Fit | None
    census: Census
    new: NewNode
    growth: Growth
    shrinkage: Shrinkage
    record: StoredPool
    state: PoolWatch


def take_stock(
    spec: PoolSpec,
    seen: PoolObservation,
    record: StoredPool,
    before: PoolWatch,
    since_scaled: float,
    now: float,
    bounds: Bounds = UNBOUNDED,
) -> Stock:
    fit, instances = fit_of(spec), seen.machines.instances
    settings, listed = fit or Fit(), None if instances is None else frozenset(instances)
    if seen.unbriefed and before.desired is None:
        record = removal.inherit(record, seen, now)
    record = removal.review(record, seen.cluster, listed, seen.removed, now)
    census, record = take_census(seen, record, before, fit, since_scaled, now)

    # A node that the provider did not make says little about the next one that it will.
    ready = [node for node in census.nodes if node.status == "ready"]
    models = [node for node in ready if listed is None or node.id in census.instance_of]
    host = likeness(models) if models else before.likeness
    record = _with_size_of(models, record)
    new = new_node(settings, seen.pool, host, record, models, seen.cluster)
    growth = grow(settings, seen, census, new, record.tried, before, now)
    record = replace(record, tried=growth.tried)

    urgent = seen.count > bounds.ceiling
    shrinkage = Shrinkage()
    if not (seen.provider_drains or seen.cluster.hidden):
        shrinkage = shrink(fit, urgent, seen, census, record, before)
    # A node's time runs on while it is only held back, or each passing allocation would start it again.
    unneeded = {node.id: before.unneeded_since.get(node.id, now) for node in shrinkage.going if fit}
    if not (urgent and bounds.forced):
        _hold_for_queue(shrinkage, seen, growth)
    _hold_for_zones(shrinkage, seen, census, record)

    long_gap = now - before.seen_at > LONG_GAP + (spec.interval or 0)
    unsteady = (node for node in census.nodes if node.draining or node.status == "initializing")
    disconnected = (node for node in census.nodes if node.status == "disconnected")
    state = PoolWatch(
        seen_at=now,
        watched_since=now if long_gap else before.watched_since,
        unneeded_since=unneeded,
        surplus_since=before.surplus_since,
        unsteady_since={node.id: before.unsteady_since.get(node.id, now) for node in unsteady},
        disconnected_since={node.id: before.disconnected_since.get(node.id, now) for node in disconnected},
        newest_node=newest_node(seen),
        queued_since=growth.queued_since,
        waits=growth.waits,
        desired=seen.count,
        filled=min(max(before.filled, census.ready), seen.count),
        listed=listed,
        likeness=host,
        examined=frozenset(shrinkage.examined),
    )
    return Stock(fit, census, new, growth, shrinkage, record, state)


def _with_size_of(models: list[Node], record: StoredPool) -> StoredPool:
    if not models:
        return record
    cpu, memory, disk = map(min, zip(*(node.size for node in models), strict=True))
    most = min((node.max_allocations for node in models if node.max_allocations), default=0)
    # Free disk differs a little at each start, which is no reason to write to the store.
    return replace(record, node_size=(cpu, memory, disk - disk % 100), node_max_allocs=most)


def _hold_for_queue(shrinkage: Shrinkage, seen: PoolObservation, growth: Growth) -> None:
    for node in shrinkage.going:
        held = growth.may_use(node) if seen.cluster.load(node) else growth.needs(node)
        if held:
            shrinkage.staying[node.id] = Cause("queued work, or a spare, may need it")
            shrinkage.held.append(node)
    shrinkage.going = [node for node in shrinkage.going if node.id not in shrinkage.staying]


def _hold_for_zones(shrinkage: Shrinkage, seen: PoolObservation, census: Census, record: StoredPool) -> None:
    nodes = {census.instance_of[node.id]: node for node in shrinkage.going}
    shrinkage.going = [nodes.pop(name) for name in evenly(nodes, seen.machines, removal.spoken_for(record))]
    shrinkage.uneven = list(nodes.values())
    for node in shrinkage.uneven:
        shrinkage.staying[node.id] = Cause("its zone would be short, and the provider would end another node")
