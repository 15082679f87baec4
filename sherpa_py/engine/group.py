"""One group's evaluation: collect, decide, act."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.census import Allocation, Answer, Sample, Unknown, take_census
from sherpa_py.decide.decision import decide
from sherpa_py.decide.model import Decision, Evaluation, Kept, Memory, Window
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.wording import causes, summary
from sherpa_py.engine.drain import IDLE_FOR, Drainer
from sherpa_py.engine.facts import FROM_META, Facts, Source
from sherpa_py.engine.gate import BlockedError
from sherpa_py.engine.overflow import Overflow
from sherpa_py.engine.pace import Pace
from sherpa_py.engine.sampler import Sampler, Track
from sherpa_py.engine.scaler import Scaler, Step
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.model import GroupKey, Policy
from sherpa_py.policy.parse import to_json
from sherpa_py.prometheus import NOT_CONFIGURED, Prometheus
from sherpa_py.store.backend import StoreError
from sherpa_py.store.records import FROM_AUTOSCALER, GroupRecord
from sherpa_py.support.tasks import backoff, monotonic

LONGEST_BACKOFF = 120
SIBLING_WAIT = 2
NO_POLICY = "the group has no policy"


@dataclass(frozen=True)
class Services:
    facts: Facts
    sampler: Sampler
    prometheus: Prometheus | None
    scaler: Scaler
    drainer: Drainer
    overflow: Overflow
    pace: Pace


class _Readings(Struct, frozen=True):
    samples: Mapping[str, Sample | Unknown] = {}
    queries: Mapping[str, Answer] = {}
    drained: frozenset[str] = frozenset()
    asked_at: float = -inf


class Evaluator:
    def __init__(self, key: GroupKey, services: Services) -> None:
        self.key = key
        self.decided = asyncio.Event()  # clear while the group's wish is being worked out
        self._services = services
        self._facts = services.facts
        self._record = self._facts.state.groups.get(key, GroupRecord())
        self.memory = Memory(kept=_not_after(self._record.kept, self._facts.now()))
        self._tracks: dict[str, Track] = {}
        self._silent_since: Mapping[str, float] = {}
        self._stored_policy: Policy | None = None
        self._failures = 0
        self._failed: BlockedError | None = None
        self._retry_at = -inf

    def forget_readings(self) -> None:
        """After a gap in the watching, nothing is known to have been low, so no drain goes on either."""
        self.memory = _undrained(Memory(kept=self.memory.kept))

    async def evaluate(self, siblings: list["Evaluator"]) -> Evaluation:
        self.decided.clear()
        try:
            readings = await self._collect()
            await self._services.pace.join_batch()
            evaluation = await self._decide(readings)
        finally:
            self.decided.set()
        if evaluation.decision.acts:
            evaluation = await self._act(evaluation, readings, siblings)
        self.memory = evaluation.memory
        await self._keep(evaluation)
        return evaluation

    def _active_policy(self, source: Source) -> Policy | None:
        policy = source.parsed.policy
        if (
            policy
            and policy.enabled
            and self._facts.settings.autoscale
            and not self._facts.unscalable(self.key)
        ):
            return self._facts.as_run(policy)
        return None

    async def _collect(self) -> _Readings:
        policy, services = self._active_policy(self._facts.source(self.key)), self._services
        if not policy:
            self._tracks.clear()
            return _Readings()
        allocations = self._facts.allocations(self.key)
        sampling = services.sampler.sample(allocations if policy.needs_stats else (), self._tracks)
        if not policy.queries and not self._record.drain_at:
            return _Readings(await sampling)
        samples, queries = await asyncio.gather(sampling, self._query(policy))
        asked_at = monotonic()
        return _Readings(samples, queries, await self._ask_again(), asked_at)

    async def _query(self, policy: Policy) -> dict[str, Answer]:
        if not (prometheus := self._services.prometheus):
            return dict.fromkeys(policy.queries, NOT_CONFIGURED)
        answers = await asyncio.gather(*map(prometheus.query, policy.queries))
        return dict(zip(policy.queries, answers, strict=True))

    async def _ask_again(self) -> frozenset[str]:
        if not self._record.drain_at:
            return frozenset()
        return await self._services.drainer.ask(
            self.key, self._waited(self.memory.kept), self._record.drain_at
        )

    def _waited(self, kept: Kept) -> list[Allocation]:
        return [a for a in self._facts.allocations(self.key) if a.id in kept.waiting]

    async def _decide(self, readings: _Readings) -> Evaluation:
        """Changes no memory, so the scaler can have it repeated on a fresh read of the job."""
        facts, key = self._facts, self.key
        source, view = facts.source(key), facts.fleet.jobs.get(key.job_key)
        policy = self._active_policy(source)
        if not policy or not view:
            return self._left_alone(source)
        kept = self.memory.kept
        try:
            if (
                view.scalings is None
                and kept.count is not None
                and kept.submitted_at != view.job.submitted_at
            ):
                await view.read_scalings(facts.fleet.nomad)
            census, self._silent_since = take_census(
                policy, facts.allocations(key), readings.samples, self._silent_since, facts.now()
            )
            snapshot = await facts.snapshot(view, key, census, readings.queries)
        except NomadError as error:
            held = self.hold(Reason.NOMAD_FAILED, str(error))
            return replace(held, memory=_undrained(held.memory))  # the load may have returned unseen
        drained = readings.drained if monotonic() - readings.asked_at < IDLE_FOR else frozenset()
        snapshot = replace(snapshot, overflow=self._services.overflow.into(key), drained=drained)
        now = facts.now()
        decision, memory = decide(policy, snapshot, self.memory, now)
        return Evaluation(now, decision, memory, policy, snapshot)

    def _left_alone(self, source: Source) -> Evaluation:
        facts, policy = self._facts, source.parsed.policy
        if facts.fleet.has_unread(self.key.job_key):
            failure = facts.fleet.failure or facts.fleet.unreadable.get(self.key.job_key)
            return self.hold(Reason.NOMAD_FAILED if failure else Reason.PENDING, failure or "")
        if source.parsed.faults:
            held = self.hold(Reason.INVALID_POLICY, source.parsed.problem)
        elif not policy or not policy.enabled:
            held = self.hold(Reason.DISABLED, "the policy is disabled" if policy else NO_POLICY)
        elif why := facts.unscalable(self.key):
            held = self.hold(Reason.NOT_SCALABLE, why)
        else:
            held = self.hold(Reason.DISABLED, "the server runs with --autoscaler-enabled=false")
        return replace(held, memory=Memory())

    def hold(self, reason: Reason, detail: str) -> Evaluation:
        """An evaluation that got no readings."""
        view = self._facts.fleet.jobs.get(self.key.job_key)
        group = view.job.groups.get(self.key.group) if view else None
        count, now = group.count if group else 0, self._facts.now()
        policy = self._facts.source(self.key).parsed.policy
        memory = replace(self.memory, lowest=Window())
        return Evaluation(
            now, Decision(count, reason, count, count, detail=detail), memory, policy, counted=bool(group)
        )

    async def _act(
        self, evaluation: Evaluation, readings: _Readings, siblings: list["Evaluator"]
    ) -> Evaluation:
        if self._failed and monotonic() < self._retry_at:
            return _blocked(evaluation, self._failed)
        if evaluation.decision.count < evaluation.decision.previous and siblings:
            # The first call locks the whole job, so a sibling that needs capacity gets to go first.
            waits = [asyncio.create_task(sibling.decided.wait()) for sibling in siblings]
            try:
                await asyncio.wait(waits, timeout=SIBLING_WAIT)
            finally:
                for wait in waits:
                    wait.cancel()

        async def plan() -> Step | None:
            nonlocal evaluation
            evaluation = await self._decide(readings)
            return _step(evaluation) if evaluation.decision.acts else None

        try:
            dry_run = evaluation.policy and evaluation.policy.dry_run
            view = self._facts.fleet.jobs.get(self.key.job_key)
            if dry_run and view and view.scalings is not None:
                raise BlockedError(Reason.DRY_RUN)  # the gate would say the same, after three more reads
            await self._services.scaler.scale(self.key, plan)
        except BlockedError as error:
            if error.sent:
                self._failures += 1
                pause = backoff(self._failures, LONGEST_BACKOFF, self._facts.settings.interval)
                self._failed, self._retry_at = error, monotonic() + pause
            return _blocked(evaluation, error)
        self._failures, self._failed = 0, None
        return evaluation

    async def _keep(self, evaluation: Evaluation) -> None:
        """Store what must outlast this leader, and start and end drains to match."""
        facts, drainer, before = self._facts, self._services.drainer, self._record
        if facts.fleet.has_unread(self.key.job_key):
            return
        kept, policy, source = evaluation.memory.kept, evaluation.policy, facts.source(self.key)
        in_force = source.parsed.policy if source.origin == FROM_META else None
        stored = before.policy
        if in_force is not self._stored_policy or not in_force:
            stored = to_json(in_force) if in_force else None
        drain_at = None
        if kept.waiting and policy and policy.drain_port and not policy.dry_run:
            drain_at = (policy.drain_port, policy.drain_path)
        record = GroupRecord(stored, kept, drain_at)

        continuing = kept.waiting.keys() & before.kept.waiting if drain_at == before.drain_at else set()
        if before.drain_at:
            released = [a for a in self._waited(before.kept) if a.id not in continuing]
            await drainer.release(self.key, released, before.drain_at)
        if record != facts.state.groups.get(self.key, GroupRecord()):
            try:
                await facts.state.write(facts.state.groups.put(self.key, record))
            except StoreError:
                # No drain starts that a successor would not know of. The next evaluation tries again.
                waiting = {name: kept.waiting[name] for name in continuing}
                self._record = replace(before, kept=replace(before.kept, waiting=waiting))
                # Nor does the timeout run for an allocation that has not been asked.
                self.memory = replace(self.memory, kept=replace(kept, waiting=waiting))
                return
        self._record, self._stored_policy = record, in_force
        if drain_at:
            await drainer.ask(self.key, [a for a in self._waited(kept) if a.id not in continuing], drain_at)


def _not_after(kept: Kept, now: float) -> Kept:
    """A wait that another clock began in the future would otherwise last until then."""
    waiting = {name: min(since, now) for name, since in kept.waiting.items()}
    return replace(
        kept, waiting=waiting, unplaced_since=kept.unplaced_since and min(kept.unplaced_since, now)
    )


def _undrained(memory: Memory) -> Memory:
    return replace(memory, kept=replace(memory.kept, waiting={}))


def _blocked(evaluation: Evaluation, error: BlockedError) -> Evaluation:
    decision = evaluation.decision
    held = replace(
        decision, count=decision.previous, wanted=decision.count, reason=error.reason, detail=error.detail
    )
    return replace(evaluation, decision=held)


def _step(evaluation: Evaluation) -> Step:
    decision = evaluation.decision
    meta = {"reason": decision.reason.value}
    for check in causes(decision):
        if not isinstance(check.value, Unknown):
            meta |= {
                f"{check.name}-value": f"{check.value:.2f}",
                f"{check.name}-threshold": f"{check.limit:.2f}",
            }
    if decision.timed_out:
        meta["drain-timeout"] = "an allocation was still busy when the drain timed out"
    return Step(decision.count, FROM_AUTOSCALER, f"Sherpa: {summary(evaluation)}", meta)
