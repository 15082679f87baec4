"""A node pool as a target.

Each evaluation reads the provider and the cluster. A removal's stages come from the stored record, as a
group's drains do, so no evaluation waits for one: `follow` carries out a stage that has just been stored, and
whatever is left to undo or purge is tried again at every evaluation, even once the policy has gone.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from math import inf

from msgspec.structs import replace

from sherpa_py.decide.model import StoredState
from sherpa_py.decide.pool import removal
from sherpa_py.decide.pool.account import Cause
from sherpa_py.decide.pool.decision import decide
from sherpa_py.decide.pool.model import Cluster, Machines
from sherpa_py.decide.pool.observation import Call, PoolObservation, look_at
from sherpa_py.decide.pool.settings import PoolSpec
from sherpa_py.decide.pool.stored import Leaving, PoolRecord, Stage
from sherpa_py.decide.pool.trust import Belief, weigh
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.spec import Spec
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.nodes import Guard, NodeCalls
from sherpa_py.policy.model import POOLS, GroupKey, JobKey
from sherpa_py.policy.resolver import Resolved, Resolver
from sherpa_py.store.backend import NotLeaderError
from sherpa_py.store.records import COMPLETED, GroupRecord, Intent, group_of
from sherpa_py.store.state import State
from sherpa_py.support.tasks import Clock, in_thread, monotonic
from sherpa_py.support.text import did_you_mean, quoted
from sherpa_py.targets.base import BlockedError, Outcome, Revision
from sherpa_py.targets.pool.orders import Orders, instances_of
from sherpa_py.targets.pool.providers.base import Provider, Providers

Write = Callable[[Guard], Awaitable[None]]

READ_LIMIT = 30
BRIEF_GAP = 60  # seconds without readings that a removal waits out, before it is undone
SHARED_FOR = 0.5  # of the interval: how old another pool's read of the cluster may be


class Pools:
    """Every pool that a policy file names. They share one read of the cluster."""

    loaded = True

    def __init__(
        self,
        nomad: NodeCalls,
        providers: Providers,
        resolver: Resolver,
        state: State,
        allows: Callable[[GroupKey, bool], bool],
        interval: float,
        now: Clock,
        unbriefed: bool,
    ) -> None:
        """`unbriefed` if the last leader had a store of its own. It may then have scaled a moment ago."""
        self.unbriefed, self.scaled_at = unbriefed, now() if unbriefed else -inf
        self.nomad, self.providers, self.state, self.allows, self.now = nomad, providers, state, allows, now
        self.interval = interval
        self.undo_failures: dict[GroupKey, str] = {}
        self._resolver = resolver
        self._targets: dict[GroupKey, PoolTarget] = {}
        self._reading = asyncio.Lock()
        self._cluster: Cluster | Unknown = Unknown("")
        self._read_at = -inf

    def watches(self, key: GroupKey) -> bool:
        return key.is_pool

    def keys(self, job: JobKey | None) -> Iterable[GroupKey]:
        if job and job.namespace != POOLS:
            return ()
        return [key for key in self._resolver.keys(()) if key.is_pool and job in (None, key.job_key)]

    def target(self, key: GroupKey, record: GroupRecord) -> "PoolTarget":
        """Intents are settled on what the pool's loop has read, so all its users get the same one."""
        target = self._targets.get(key) or PoolTarget(key, self, record)
        if record.kept.pool or self.policy(key).origin:
            self._targets[key] = target
        return target

    def problems(self) -> list[str]:
        return [f"the pool {quoted(key.job)} {text}" for key, text in self.undo_failures.items()]

    async def finish(self) -> None:
        for target in list(self._targets.values()):
            await target.finish()

    def policy(self, key: GroupKey) -> Resolved:
        policy = self._resolver.resolve(key, None)
        spec = policy.parsed.spec
        return replace(
            policy, unscalable=lacking(spec.pool if spec else None, self.providers) if spec else None
        )

    def others(self, key: GroupKey) -> dict[str, PoolSpec]:
        specs = {other.job: self.policy(other).parsed.spec for other in self.keys(None) if other != key}
        return {name: spec.pool for name, spec in specs.items() if spec and spec.enabled and spec.pool}

    async def cluster(self, since: float) -> Cluster | Unknown:
        """From a read that began no earlier than that."""
        try:
            async with asyncio.timeout(READ_LIMIT), self._reading:
                if self._read_at <= since:
                    began = monotonic()
                    try:
                        self._cluster = await self.nomad.cluster()
                    except NomadError as error:
                        self._cluster = Unknown(str(error))
                    self._read_at = began
        except TimeoutError:
            return Unknown(f"reading its nodes and jobs took over {READ_LIMIT} s, and will go on")
        return self._cluster


def lacking(pool: PoolSpec | None, providers: Providers) -> str | None:
    if not pool:
        return "the policy names no pool"
    if pool.provider not in providers:
        hint = did_you_mean(pool.provider, providers) or "; give it a `target` block in the agent's config"
        return f"there is no target {quoted(pool.provider)}{hint}"
    return None


class PoolTarget:
    decide = staticmethod(decide)
    heavy = True

    def __init__(self, key: GroupKey, pools: Pools, record: GroupRecord) -> None:
        self.key, self._pools, self._now = key, pools, pools.now
        self._orders = Orders(pools.now, pools.state.latest.get(key))
        self._leaving = (record.kept.pool or PoolRecord()).leaving
        self._cluster: Cluster | Unknown = Unknown("")
        self._read_for: tuple[Provider, PoolSpec] | None = None
        self._wrote_at = -inf
        self._blind_since: float | None = None
        self._readable_since = -inf
        self._belief = Belief()

    def policy(self) -> Resolved:
        return self._pools.policy(self.key)

    def revision(self) -> Revision | None:
        """Never unknown: its record must be kept up even then, to undo a removal."""
        machines = self._orders.machines
        index = int(self._orders.read_at * 1000)
        return Revision(machines.desired, index, 0) if isinstance(machines, Machines) else None

    async def collect(self, spec: Spec | None, stored: StoredState) -> None:
        shared_for = SHARED_FOR * min(self._pools.interval, (spec and spec.interval) or inf)
        await self._read(spec, max(monotonic() - shared_for, self._wrote_at))
        await self._tidy_up()

    async def refresh(self) -> Revision | None:
        await self._read(self.policy().running, monotonic())
        return self.revision()

    async def _read(self, spec: Spec | None, since: float) -> None:
        if self._read_for and self._read_for[1] != (spec and spec.pool):
            self._belief = Belief()  # the new policy may be for other instances
        if spec and spec.pool:
            self._read_for = self._pools.providers[spec.pool.provider], spec.pool
            # The provider first: a node that joins in between is then still counted as on its way.
            await self._orders.read(*self._read_for)
        else:
            self._read_for = None
            self._orders.forget()
        wanted = self._read_for or self._leaving
        self._cluster = await self._pools.cluster(since) if wanted else Unknown("")

    async def observe(self, spec: Spec, stored: StoredState) -> PoolObservation:
        try:
            seen = await self._look(spec)
            why, self._belief = weigh(seen, stored.pool or PoolRecord(), self._belief, self._now())
            if why:
                why = f"its status can't be believed: {why}"
                self._orders.disbelieve(seen.machines, why)
                raise BlockedError(Reason.PROVIDER_FAILED, why)
        except BlockedError:
            self._blind_since = self._now() if self._blind_since is None else self._blind_since
            raise
        if self._blind_since is not None and self._now() - self._blind_since >= BRIEF_GAP:
            self._readable_since = self._now()
        self._blind_since = None
        return replace(seen, readable_since=self._readable_since)

    async def _look(self, spec: Spec) -> PoolObservation:
        cluster = self._cluster
        if not self._read_for or self._read_for[1] != spec.pool:
            raise BlockedError(Reason.PENDING)  # the policy changed during the read
        if isinstance(cluster, Unknown):
            raise BlockedError(Reason.NOMAD_FAILED if cluster.cause else Reason.PENDING, cluster.cause)
        machines, (provider, pool) = self._orders.counted(), self._read_for
        others = self._pools.others(self.key)
        seen = await in_thread(
            partial(look_at, pool, others, machines, cluster, provider.id_key, provider.drains)
        )
        return replace(
            seen,
            call=self._call(),
            removed=self._removed(),
            last_order=self._orders.last_order,
            setbacks=self._orders.setbacks,
            scaled_at=max(seen.scaled_at, self._pools.scaled_at),
            scaled_out=seen.scaled_out and seen.scaled_at > self._pools.scaled_at,
            unbriefed=self._pools.unbriefed,
        )

    def _call(self) -> Call | None:
        for name, intent in self._pools.state.intents.items():
            if group_of(name) == self.key:
                return self._orders.call(name[-1], intent)
        return None

    def _removed(self) -> Mapping[str, float]:
        """A provider may list an instance for a while after ending it. It must not be removed again."""
        latest = self._pools.state.latest.get(self.key)
        if not latest or latest.Status != COMPLETED:
            return {}
        return dict.fromkeys(instances_of(latest.Meta), latest.seconds)

    def stand_down(self, stored: StoredState, for_good: bool) -> StoredState:
        cluster = None if isinstance(self._cluster, Unknown) else self._cluster
        call, now = self._call(), self._now()
        spared = call.instances if call else ()  # that a call may be removing right now
        record = removal.review(stored.pool or PoolRecord(), cluster, None, self._removed(), now)
        is_brief = self._blind_since is not None and now - self._blind_since < BRIEF_GAP
        if for_good or not is_brief:
            nodes = [node for node, left in removal.under_way(record).items() if left.instance not in spared]
            record = removal.call_off(
                record, dict.fromkeys(nodes, Cause("the pool could not be evaluated")), now
            )
        record = PoolRecord(record.leaving) if for_good else record
        return StoredState(pool=record if record != PoolRecord() else None)

    async def apply(self, event_id: str, intent: Intent, message: str, guard: Callable[[], None]) -> str:
        assert self._read_for
        guard()
        self._belief = replace(self._belief, count=min(intent.previous, intent.count))
        await self._orders.send(*self._read_for, event_id, intent)
        return ""

    async def finish(self) -> None:
        await self._orders.finish()

    async def settle(self, event_id: str, intent: Intent) -> Outcome | None:
        if not self.policy().running:
            self._orders.forget()  # no loop may be left to note that time has passed
        return self._orders.outcome(event_id, intent)

    async def follow(self, record: GroupRecord) -> None:
        before, self._leaving = self._leaving, (record.kept.pool or PoolRecord()).leaving
        new = {node: left for node, left in self._leaving.items() if left != before.get(node)}
        if any(not left.under_way for left in new.values()):
            await self._tidy_up()
        nomad, pool = self._pools.nomad, self._read_for[1] if self._read_for else None
        for node, left in new.items():
            if not (left.under_way and pool):
                continue
            self._cluster = Unknown("")  # it predates the stage, and would show nothing to undo
            drain = partial(nomad.drain, node, left.mark, pool.drain_deadline, pool.drain_system_jobs)
            if error := await self._write(
                partial(nomad.close_node, node) if left.stage is Stage.CLOSE else drain
            ):
                self._orders.set_back(Reason.NOMAD_FAILED, error)
                return

    async def _tidy_up(self) -> None:
        nodes = {} if isinstance(self._cluster, Unknown) else self._cluster.nodes
        self._pools.undo_failures.pop(self.key, None)
        for name, left in self._leaving.items():
            if not (node := nodes.get(name)):
                continue
            if left.stage is Stage.UNDO and removal.to_undo(left, node):
                await self._mend(left, "put back", partial(self._pools.nomad.end_drain, name, left.reopen))
            elif left.stage is Stage.GONE and left.purge and node.status == "down":
                await self._mend(left, "purge", partial(self._pools.nomad.purge, name))

    async def _mend(self, left: Leaving, verb: str, call: Write) -> None:
        if error := await self._write(call, undoing=True):
            self._pools.undo_failures[self.key] = f"can't {verb} the node {quoted(left.name)}: {error}"

    async def _write(self, call: Write, undoing: bool = False) -> str:
        """Returns Nomad's error. What the gate forbids is left for the next decision to find undone."""

        def guard() -> None:
            if not self._pools.allows(self.key, undoing):
                raise NotLeaderError

        try:
            await call(guard)
        except NotLeaderError:
            return ""
        except NomadError as error:
            return str(error)
        finally:
            self._wrote_at = monotonic()
        return ""
