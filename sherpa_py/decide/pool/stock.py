"""Everything that is worked out about a pool before its rules vote."""

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.pool import removal
from sherpa_py.decide.pool.census import Census, take_census
from sherpa_py.decide.pool.fit import Fit, fit_of
from sherpa_py.decide.pool.growth import Growth, grow
from sherpa_py.decide.pool.model import Node, Resources
from sherpa_py.decide.pool.observation import PoolObservation, PoolState
from sherpa_py.decide.pool.packing import Template, likeness, selected, template
from sherpa_py.decide.pool.shrinkage import Shrinkage, shrink
from sherpa_py.decide.pool.stored import PoolRecord
from sherpa_py.decide.spec import Spec


class Stock(Struct, frozen=True):
    fit: Fit | None
    census: Census
    new: Template
    growth: Growth
    shrinkage: Shrinkage
    record: PoolRecord
    state: PoolState

    def any_with_room(self, seen: PoolObservation) -> list[Node]:
        return shrink(None, seen, self.census, (), PoolState()).going


def take_stock(
    spec: Spec, seen: PoolObservation, record: PoolRecord, before: PoolState, since_scaled: float, now: float
) -> Stock:
    fit, instances = fit_of(spec), seen.machines.instances
    settings, listed = fit or Fit(), None if instances is None else frozenset(instances)
    if seen.unbriefed and before.listed is None:
        record = removal.inherit(record, seen, now)
    record = removal.review(record, seen.cluster, listed, seen.removed, now)
    census, record = take_census(seen, record, before, settings.join_timeout, since_scaled, now)

    # A node that the provider did not make says little about the next one that it will.
    ready = [node for node in census.nodes if node.status == "ready"]
    models = [node for node in ready if node.id in census.instance_of] or (ready if listed is None else [])
    host = likeness(models) if models else before.likeness
    if models:
        cpu, memory, disk = map(min, zip(*(node.size for node in models), strict=True))
        # Free disk differs a little at each start, which is no reason to write to the store.
        record = replace(record, node_size=(cpu, memory, disk - disk % 100))
    learnt = Resources(*record.node_size) if record.node_size else None
    new = template(settings, host or selected(seen.pool), learnt, seen.cluster)

    growth = grow(settings, seen, census, new, record.tried, before.queued_since, now)
    record = replace(record, tried=growth.tried)
    shrinkage = Shrinkage()
    if not (growth.waiting or growth.nodes or seen.provider_drains or seen.cluster.hidden):
        shrinkage = shrink(fit, seen, census, removal.under_way(record), before)
    unneeded = {node.id: before.unneeded_since.get(node.id, now) for node in shrinkage.going if fit}
    state = PoolState(
        unneeded, growth.queued_since, listed, before.ordered, host, frozenset(shrinkage.examined)
    )
    return Stock(fit, census, new, growth, shrinkage, record, state)
