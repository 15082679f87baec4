"""One node pool, as the core observes it and acts on it.

Each evaluation asks the provider for its status, and takes the cluster from the cache. An action is a call to
the provider, which provider_calls.py makes. A removal's stages come from the stored checkpoint, and
stages.py carries them out. What a drain or a call would rest on is read from Nomad itself, since the cache
may be behind.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from msgspec import json
from msgspec.structs import replace

from sherpa_py.cluster.reader import Recheck
from sherpa_py.core.target import BlockedError, ConflictError, Guard, Lapse, Outcome, Revision
from sherpa_py.kinds.counted import CountTarget
from sherpa_py.kinds.pool.decide.decision import FreshListing
from sherpa_py.kinds.pool.decide.explanation import ScopedText
from sherpa_py.kinds.pool.decide.fit import Fit, fit_of
from sherpa_py.kinds.pool.decide.observation import OpenCall, PoolInputs, PoolObservation, look_at
from sherpa_py.kinds.pool.decide.removal import call_off, review_removals
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.kinds.pool.decide.stored import PoolCheckpoint, Stage, StoredPool
from sherpa_py.kinds.pool.decide.trust import Belief, weigh
from sherpa_py.kinds.pool.live.others import OthersWatch
from sherpa_py.kinds.pool.live.policies import PoolPolicies
from sherpa_py.kinds.pool.live.provider_calls import ProviderCalls, instances_of
from sherpa_py.kinds.pool.live.provider_status import ProviderStatus
from sherpa_py.kinds.pool.live.stages import Stages
from sherpa_py.kinds.pool.live.standings import Standings
from sherpa_py.kinds.providers import Provider
from sherpa_py.kinds.services import Services
from sherpa_py.model.decision import Evaluation, Hold, Step
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.nodes import Cluster, Machines
from sherpa_py.model.policy import Resolved
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.policy.autoscaler.pool_names import instances_named
from sherpa_py.scaling.inputs import Estimating
from sherpa_py.scaling.window import Window
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.store.schema import COMPLETED, Intent, key_of
from sherpa_py.support.tasks import in_thread, monotonic

BRIEF_GAP = 60  # seconds without readings that a removal waits out, before it is undone
SHARED_FOR = 0.5  # of the interval: how old a listing may be, while there is no event stream
_NOT_READ = Unknown("")


@dataclass(frozen=True)
class PoolServices:
    """What all pools share, beside what every kind is given."""

    policies: PoolPolicies
    standings: Standings
    scaled_at: float  # the latest time at which another leader may have scaled a pool unrecorded


class PoolTarget(CountTarget[PoolSpec, PoolInputs, PoolState]):
    def __init__(self, key: TargetKey, services: Services, pools: PoolServices) -> None:
        super().__init__(key, services)
        self._pools = pools
        self._now = services.now
        self._status = ProviderStatus(services.now)
        self._calls = ProviderCalls(self._status, services.now, services.store.latest.get(key))
        self._others = OthersWatch(key, services)
        self._stages = Stages(key, services.nodes, services.gate)
        self._leaving = self._stored_checkpoint().stored.leaving  # as far as it has been carried out
        self._stored = StoredPool()  # as the evaluation under way found it
        self._cluster: Cluster | Unknown = _NOT_READ
        self._read_for: tuple[Provider, PoolSettings] | None = None
        self._blind_since: float | None = None
        self._readable_since = -inf
        self._needs_a_listing = False
        self._belief = Belief()
        self._orders_seen = 0  # of all pools, when this one last looked at their standings
        self._has_ordered = False  # in the evaluation under way

    @property
    def undo_failure(self) -> str | None:
        return self._stages.undo_failure

    def policy(self) -> Resolved:
        return self._pools.policies.of(self.key)

    def first_state(self) -> PoolState:
        return PoolState(stored=self._stored_checkpoint().stored)

    def _stored_checkpoint(self) -> PoolCheckpoint:
        return read_checkpoint(self._services.store, self.key, PoolCheckpoint)

    def revision(self) -> Revision | None:
        """Never unknown: its checkpoint must be kept up even then, to undo a removal.

        A provider has no index, so each reading of its status is a revision.
        """
        machines = self._status.machines
        if not isinstance(machines, Machines):
            return None
        return Revision(index=int(self._status.read_at * 1000), count=machines.desired)

    # Reading

    async def _collect_own(self, spec: PoolSpec | None, state: PoolState) -> None:
        """Reads the provider and the cluster, and then tries again to put back or purge the nodes due."""
        interval = min(self._services.settings.interval, (spec and spec.interval) or inf)
        since = max(monotonic() - SHARED_FOR * interval, self._stages.wrote_at)
        self._stored = state.stored
        self._needs_a_listing = False
        await self._read(spec, since, self._recheck_before_deciding())
        await self._tidy_up()

    async def _reread(self) -> Revision | None:
        spec = self.policy().running_as(PoolSpec)
        await self._read(spec, monotonic(), self._recheck_before_a_call(spec))
        self._needs_a_listing = self._read_for is not None and self._read_for[0].drains
        return self.revision()

    async def fetch(self, need: Any) -> None:
        if isinstance(need, FreshListing):
            self._cluster = await self._services.cluster.read(monotonic(), Recheck(everything=True))
            self._needs_a_listing = False
        else:
            await super().fetch(need)

    def _recheck_before_deciding(self) -> Recheck:
        """The nodes that we have written to. One that is closed may be drained by this very decision."""
        leaving = self._leaving | self._stored.leaving
        may_drain = any(left.stage is Stage.CLOSE for left in leaving.values())
        return Recheck(nodes=leaving.keys(), removal=may_drain)

    def _recheck_before_a_call(self, spec: PoolSpec | None) -> Recheck:
        """All that an order or the ending of an instance may rest on."""
        stored = self._stored
        going = stored.removals_under_way().values()
        may_end_a_dead_instance = self._has_long_lacked_a_node(spec)
        return Recheck(
            nodes=(self._leaving | stored.leaving).keys(),
            queues=True,
            node_list=may_end_a_dead_instance,
            removal=bool(going) or may_end_a_dead_instance,
            moved_work={work for left in going for work in left.work},
        )

    def _has_long_lacked_a_node(self, spec: PoolSpec | None) -> bool:
        """Whether any instance has. Half of the time before one may be ended leaves a margin."""
        fit = (fit_of(spec) if spec else None) or Fit()
        since = min([*self._stored.booting.values(), *self._stored.down.values()], default=inf)
        return self._now() - since >= min(fit.join_timeout, fit.longest_down) / 2

    async def _read(self, spec: PoolSpec | None, since: float, recheck: Recheck) -> None:
        """Reads the provider, and the cluster as it has been at some time after `since`."""
        pool = spec.pool if spec else None
        if self._read_for and self._read_for[1] != pool:
            self._belief = Belief()  # The new policy may be for other instances.
            self._others.forget()
        if pool:
            self._read_for = self._services.providers[pool.provider], pool
            # The provider first: a node that joins in between is then still counted as on its way.
            await self._status.read(*self._read_for)
        else:
            self._read_for = None
            self._status.forget()
        if pool or self._leaving:
            cluster = self._services.cluster
            cluster.expect_a_reading(within=(spec and spec.interval) or self._services.settings.interval)
            self._cluster = await cluster.read(since, recheck)
        else:
            self._cluster = _NOT_READ

    async def observe(self, spec: PoolSpec, state: PoolState, barred: Hold | None) -> PoolInputs:
        try:
            seen = await self._look(spec)
            self._check_belief(seen, state.stored)
        except BlockedError:
            if self._blind_since is None:
                self._blind_since = self._now()
            raise
        if self._blind_since is not None and not self._is_briefly_blind():
            self._readable_since = self._now()
        self._blind_since = None
        if seen.call or self._calls.is_running:
            self._others.forget()
        else:
            self._others.review(seen.machines.desired, is_exact=not seen.provider_drains)
        inputs = self._inputs(PoolInputs, spec, replace(seen, readable_since=self._readable_since), barred)
        return replace(inputs, needs_a_listing_to_shrink=self._needs_a_listing)

    def _is_briefly_blind(self) -> bool:
        return self._blind_since is not None and self._now() - self._blind_since < BRIEF_GAP

    def _check_belief(self, seen: PoolObservation, stored: StoredPool) -> None:
        """Raises BlockedError if the provider's status can't be believed."""
        why, self._belief = weigh(seen, stored, self._belief, self._now())
        if why:
            why = f"its status can't be believed: {why}"
            self._status.disbelieve(seen.machines, why)
            raise BlockedError(Reason.PROVIDER_FAILED, why)

    async def _look(self, spec: PoolSpec) -> PoolObservation:
        cluster = self._cluster
        if not self._read_for or self._read_for[1] != spec.pool:
            raise BlockedError(Reason.PENDING)  # The policy changed during the read.
        if isinstance(cluster, Unknown):
            raise BlockedError(Reason.NOMAD_FAILED if cluster.cause else Reason.PENDING, cluster.cause)
        provider, pool = self._read_for
        machines = self._status.counted(self._calls.is_running)
        other_specs = self._pools.policies.others(self.key)
        others = {key.job: other.pool for key, other in other_specs.items()}
        seen = await in_thread(
            partial(look_at, pool, others, machines, cluster, provider.id_key, provider.drains)
        )
        self._orders_seen = self._pools.standings.orders
        return replace(
            seen,
            name=self.key.job,
            peers=self._pools.standings.peers_of(self.key, spec, other_specs),
            call=self._open_call(),
            removed=self._removed(),
            last_order=self._calls.last_order,
            setbacks=self._calls.setbacks,
            scaled_at=max(seen.scaled_at, self._pools.scaled_at),
            scaled_out=seen.scaled_out and seen.scaled_at > self._pools.scaled_at,
            unbriefed=self._services.unbriefed,
        )

    def _open_call(self) -> OpenCall | None:
        for name, intent in self._services.store.intents.items():
            if key_of(name) == self.key:
                return self._calls.open_call(name[-1], intent)
        return None

    def _removed(self) -> Mapping[str, float]:
        """A provider may list an instance for a while after ending it. It must not be removed again."""
        latest = self._services.store.latest.get(self.key)
        if not latest or latest.Status != COMPLETED:
            return {}
        return dict.fromkeys(instances_of(latest.Meta), latest.seconds)

    # Acting

    async def act(self, step: Step, event_id: str, intent: Intent, guard: Guard) -> str:
        assert self._read_for
        guard()
        if step.evaluation and intent.count > intent.previous:
            self._announce_order(step.evaluation, intent.count - intent.previous)
        self._belief = replace(self._belief, count=min(intent.previous, intent.count))
        provider, pool = self._read_for
        await self._calls.send(provider, pool, step.action, event_id, intent)
        return ""

    def _announce_order(self, evaluation: Evaluation, nodes: int) -> None:
        """Tells the other pools, before the call. Raises ConflictError if one of them has just done so."""
        assert evaluation.basis
        standings = self._pools.standings
        standing = evaluation.state.watch.standing
        if not standing or not evaluation.basis.inputs.seen.peers:
            return
        if standings.orders != self._orders_seen:
            raise ConflictError(Reason.UNREADY, "another pool has just ordered nodes")
        standings.post_order(self.key, standing, nodes)
        self._has_ordered = True

    async def conclude(self, evaluation: Evaluation) -> None:
        await super().conclude(evaluation)
        standing = evaluation.state.watch.standing
        if self._has_ordered:
            self._services.inbox.put(
                self.key.job_key
            )  # If the order has failed, the others should soon know.
        elif evaluation.decision and standing:
            self._pools.standings.post(self.key, standing)
        self._has_ordered = False

    async def finish(self) -> None:
        await self._calls.finish()

    async def settle(self, event_id: str, intent: Intent) -> Outcome | None:
        if not self.policy().running:
            self._status.forget()  # No loop may be left to note that time has passed.
        return self._calls.outcome(event_id, intent)

    # Keeping its state

    def stand_down(self, state: PoolState, lapse: Lapse) -> PoolState:
        now = self._now()
        cluster = None if isinstance(self._cluster, Unknown) else self._cluster
        stored = review_removals(state.stored, cluster, None, self._removed(), now)
        if lapse is Lapse.LEFT_ALONE:
            return PoolState(stored=StoredPool(self._called_off(stored).leaving))
        if not self._is_briefly_blind():
            stored = self._called_off(stored)
        if lapse is Lapse.GAP:
            return PoolState(stored=stored)
        return replace(state, stored=stored, lowest=Window(), estimating=Estimating())

    def _called_off(self, stored: StoredPool) -> StoredPool:
        """Calls off every removal, but for those whose instances a call may be ending right now."""
        call = self._open_call()
        ending = call.instances if call else ()
        nodes = [node for node, left in stored.removals_under_way().items() if left.instance not in ending]
        causes = dict.fromkeys(nodes, ScopedText("the pool could not be evaluated"))
        return call_off(stored, causes, self._now())

    def has_loose_ends(self, state: PoolState) -> bool:
        """A pool first puts its nodes back."""
        return state.stored != StoredPool()

    def checkpoint(self, evaluation: Evaluation) -> bytes:
        """A pool's name stands for the same instances until both its policy and its removals are gone."""
        state: PoolState = evaluation.state
        instances = None
        if evaluation.basis:
            pool: PoolSettings = evaluation.basis.spec.pool
            instances = instances_named(pool.provider, pool.config)
        elif self.policy().origin or self.has_loose_ends(state):
            instances = self._stored_checkpoint().instances
        return json.encode(PoolCheckpoint.of(state.stored, instances))

    def state_if_unstored(self, evaluation: Evaluation) -> PoolState:
        """Even the undoing of a removal is a stage, so nothing happens before it is stored."""
        state: PoolState = evaluation.state
        return replace(state, stored=self._stored_checkpoint().stored)

    async def follow(self, evaluation: Evaluation) -> None:
        """Carries out the stages that are new."""
        before = self._leaving
        self._leaving = evaluation.state.stored.leaving
        new = {node: left for node, left in self._leaving.items() if left != before.get(node)}
        if any(not left.under_way for left in new.values()):
            await self._tidy_up()
        for node, left in new.items():
            if not (left.under_way and self._read_for):
                continue
            self._cluster = _NOT_READ  # It predates the stage, and would show nothing to undo.
            if error := await self._stages.begin(node, left, self._read_for[1]):
                self._calls.set_back(Reason.NOMAD_FAILED, error)
                return

    async def _tidy_up(self) -> None:
        nodes = {} if isinstance(self._cluster, Unknown) else self._cluster.nodes
        await self._stages.tidy_up(self._leaving, nodes)
