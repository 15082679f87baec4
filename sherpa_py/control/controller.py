"""One target's evaluation: collect, decide, act, and store what must outlast this leader.

Deciding changes no state, so the actuator can have it repeated on a fresh read just before a write. Only the
last decision's state is carried to the next evaluation.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from functools import partial
from math import inf

from msgspec.structs import replace

from sherpa_py.control.actuator import Actuator, CallFailedError, Step
from sherpa_py.control.estimates import Estimates
from sherpa_py.control.forecasts import Forecast
from sherpa_py.control.gate import Gate
from sherpa_py.control.pace import Pace
from sherpa_py.control.queries import QueryReadings
from sherpa_py.control.settings import EngineSettings
from sherpa_py.decide.model import (
    ControllerState,
    Decision,
    Evaluation,
    Observation,
    ScaleInRequest,
    StoredState,
    Window,
    rank,
)
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.spec import Spec
from sherpa_py.decide.wording import causes, summary
from sherpa_py.policy.autoscaler.pool_names import instances_named
from sherpa_py.policy.resolver import MetaPolicies, Resolved
from sherpa_py.signals.sources import Sources
from sherpa_py.store.backend import StoreError
from sherpa_py.store.records import FROM_API, FROM_AUTOSCALER, GroupRecord
from sherpa_py.store.state import State
from sherpa_py.support.tasks import Clock, backoff, in_thread, monotonic
from sherpa_py.targets.base import BlockedError, Revision, Sampled, StatsBudget, Target

LONGEST_BACKOFF = 120
FRESH_FOR = 10  # seconds; samples that have waited longer for an action are taken again
NO_POLICY = "the group has no policy"


@dataclass(eq=False)
class Controller:
    target: Target
    _settings: EngineSettings
    _store: State
    _sources: Sources
    _gate: Gate
    _actuator: Actuator
    _pace: Pace
    _budget: StatsBudget
    _now: Clock

    def __post_init__(self) -> None:
        self._key = self.target.key
        self._record = self._store.groups.get(self._key, GroupRecord())
        self._state = ControllerState(_not_after(self._record.kept, self._now()))
        self._failures, self._retry_at = 0, -inf
        self._failed: BlockedError | None = None
        self._scalings_read_at: Revision | Unknown | None = None
        self._forecast = Forecast(self._key, self._store, self._sources)
        self._wanted = 0  # by the last evaluation, if it had a full reading
        self._sampled = self.target if isinstance(self.target, Sampled) else None
        self._estimates = Estimates(self._sampled, self._budget, self._settings.interval)

    def close(self) -> None:
        self._forecast.close()
        if self._sampled:
            self._sampled.close()

    def forget_readings(self) -> None:
        """After a gap in the watching, nothing is known to have been low, so no drain goes on either."""
        self._state = ControllerState(self.target.stand_down(self._state.stored, for_good=False))

    async def evaluate(self) -> Evaluation:
        request = self._store.requests.get(self._key)
        with self._pace.deciding(self._key.job_key):
            readings = await self._collect(self._active(self.target.policy()))
            await self._pace.join_batch()
            evaluation = await self._decide(readings)
            if evaluation.estimated:
                evaluation = await self._estimates.settled(
                    evaluation,
                    self._state.stored,
                    partial(self._decide, readings),
                    partial(self._read_in_full, readings),
                    self._barred(evaluation),
                )
            if self._sampled and self._rests_on_one_sample(evaluation.decision):
                await self._sampled.sample_again()
                evaluation = await self._confirm(readings)
        if evaluation.decision.acts:
            evaluation = await self._act(evaluation, readings)
        self._state, self._wanted = (
            evaluation.state,
            0 if evaluation.estimated else evaluation.decision.wanted,
        )
        if (failure := await self._keep(evaluation)) and not evaluation.decision.acts:
            unstored = replace(evaluation.decision, reason=Reason.STORE_FAILED, detail=failure)
            evaluation = replace(evaluation, decision=unstored)
        if request:
            await self._end_if_overtaken(request, evaluation)
        if evaluation.forecast:
            await self._forecast.learn(evaluation)
        if overdue := self._estimates.overdue(evaluation):
            evaluation = replace(evaluation, findings=(*evaluation.findings, overdue))
        return evaluation

    async def _end_if_overtaken(self, request: ScaleInRequest, evaluation: Evaluation) -> None:
        decision = evaluation.decision
        undecided = decision.reason in (Reason.PENDING, Reason.NOMAD_FAILED, Reason.READING)
        if decision.request or undecided:
            return
        with contextlib.suppress(StoreError):  # the next evaluation tries again
            why = f"the request was called off before its drain ended. {summary(evaluation)}".rstrip(".")
            await self._actuator.call_off(self._key, request, why)

    def _rests_on_one_sample(self, decision: Decision) -> bool:
        """Whether neither a query nor the last evaluation asks for as much as this scale-out."""
        if decision.reason is not Reason.SCALE_OUT or self._wanted >= decision.count:
            return False
        enough = [vote for vote in causes(decision) if (vote.wants or 0) >= decision.count]
        return bool(enough) and all(vote.rule.signal.own for vote in enough)

    async def _confirm(self, readings: QueryReadings) -> Evaluation:
        """The second sample can call a scale-out off. But the first was high, so load has not been low."""
        self._state = replace(self._state, lowest=Window())
        evaluation = await self._decide(readings)
        decision = evaluation.decision
        if decision.request or decision.reason not in (Reason.SCALE_IN, Reason.DRAINING):
            return evaluation
        count = decision.previous
        still = Decision(count, Reason.STEADY, count, count, decision.bounds, decision.votes)
        return replace(evaluation, decision=still, state=self._state)

    def _active(self, policy: Resolved) -> Spec | None:
        """With the autoscaler off, a policy applies only to drain for a request."""
        spec = policy.running
        if self._settings.autoscale:
            return spec
        if spec and self._key in self._store.requests:
            return replace(spec, rules=(), forecast=(), schedules=(), min_count=0, restores=False)
        return None

    async def _collect(self, spec: Spec | None) -> QueryReadings:
        readings = QueryReadings(self._sources, self._count)
        collecting = self.target.collect(spec, self._state.stored)
        if spec and spec.queries:
            await asyncio.gather(readings.read(spec.queries), collecting)
        else:
            await collecting
        return readings

    def _count(self) -> int | None:
        revision = self.target.revision()
        return revision.count if isinstance(revision, Revision) else None

    async def _read_in_full(self, readings: QueryReadings) -> None:
        if self._sampled:
            await self._sampled.sample_all()
        await readings.read_in_full()

    async def _decide(self, readings: QueryReadings, seen: Observation | None = None) -> Evaluation:
        """A decision that heads for a scale-in is made again, once the queries' targets have been checked."""
        evaluation = await self._decide_once(readings, seen)
        if _heads_in(evaluation.decision) and await readings.check_targets():
            return await self._decide_once(readings, seen)
        return evaluation

    async def _decide_once(self, readings: QueryReadings, seen: Observation | None) -> Evaluation:
        policy = self.target.policy()
        if not (spec := self._active(policy)):
            return self._left_alone(policy)
        try:
            seen = seen or await self.target.observe(spec, self._state.stored)
        except BlockedError as error:
            held = self.hold(error.reason, error.detail)
            stored = self.target.stand_down(held.state.stored, for_good=False)  # the load may be back, unseen
            return replace(held, state=replace(held.state, stored=stored))
        constraints, now = self._gate.constraints(self._key, spec, seen), self._now()
        if outlook := self._forecast.outlook(spec, now) if spec.forecast else None:
            constraints = replace(constraints, limits=[*constraints.limits, outlook.limit])
        decide = partial(self.target.decide, spec, seen, readings.answers, constraints, self._state, now)
        decision, state = await in_thread(decide) if self.target.heavy else decide()
        if not (self._settings.autoscale or decision.request):
            return self._left_alone(policy)
        return Evaluation(
            now,
            decision,
            state,
            spec,
            seen,
            forecast=outlook,
            findings=readings.findings,
            queries_estimated=readings.estimated,
        )

    def _left_alone(self, policy: Resolved) -> Evaluation:
        spec = policy.parsed.spec
        if isinstance(unread := self.target.revision(), Unknown):
            return self.hold(Reason.NOMAD_FAILED if unread.cause else Reason.PENDING, unread.cause)
        if policy.parsed.faults:
            held = self.hold(Reason.INVALID_POLICY, policy.parsed.problem)
        elif not spec or not spec.enabled:
            held = self.hold(Reason.DISABLED, "the policy is disabled" if spec else NO_POLICY)
        elif policy.unscalable:
            held = self.hold(Reason.NOT_SCALABLE, policy.unscalable)
        else:
            held = self.hold(Reason.DISABLED, "the server runs with --autoscaler-enabled=false")
        return replace(held, state=ControllerState(self.target.stand_down(self._state.stored, for_good=True)))

    def hold(self, reason: Reason, detail: str = "") -> Evaluation:
        """An evaluation that got no readings."""
        revision = self.target.revision()
        count = revision.count if isinstance(revision, Revision) else 0
        decision, state = (
            Decision(count, reason, count, count, detail=detail),
            replace(self._state, lowest=Window()),
        )
        return Evaluation(self._now(), decision, state, counted=isinstance(revision, Revision))

    def _barred(self, evaluation: Evaluation) -> BlockedError | None:
        """Why an action would not be tried, whatever is decided."""
        if self._failed and monotonic() < self._retry_at:
            return self._failed
        if evaluation.spec and evaluation.spec.dry_run and self._scalings_read_at == self.target.revision():
            return BlockedError(Reason.DRY_RUN)  # as the gate would, after three reads
        return None

    async def _act(self, evaluation: Evaluation, readings: QueryReadings) -> Evaluation:
        if barred := self._barred(evaluation):
            return _blocked(evaluation, barred)
        sampled_at = monotonic()
        if evaluation.decision.count < evaluation.decision.previous:
            await self._pace.let_siblings_decide(self._key.job_key)

        async def plan() -> Step | None:
            nonlocal evaluation, sampled_at
            if monotonic() - sampled_at > FRESH_FOR:
                await self._read_in_full(readings)
                sampled_at = monotonic()
            evaluation, self._scalings_read_at = await self._decide(readings), self.target.revision()
            return _step(evaluation) if evaluation.decision.acts else None

        try:
            await self._actuator.scale(self.target, plan, rank(evaluation.decision.overload, sampled_at))
        except BlockedError as error:
            if isinstance(error, CallFailedError):
                self._failures += 1
                pause = backoff(self._failures, LONGEST_BACKOFF, self._settings.interval)
                self._failed, self._retry_at = error, monotonic() + pause
            return _blocked(evaluation, error)
        self._failures, self._failed = 0, None
        return evaluation

    async def _keep(self, evaluation: Evaluation) -> str | None:
        """Returns the store's failure, if that keeps a drain from starting."""
        if isinstance(self.target.revision(), Unknown):
            return None
        stored, policy, before = evaluation.state.stored, self.target.policy(), self._record
        spec = policy.parsed.spec
        document = policy.parsed.document if policy.origin is MetaPolicies.origin else None
        record = GroupRecord(
            document, stored, spec.drain_at if stored.waiting and spec and not spec.dry_run else None
        )
        record = replace(record, instances=_instances(evaluation, policy, before))
        in_store = self._store.groups.get(self._key, GroupRecord())
        if record == before == in_store:
            return None
        # No drain starts that a successor would not know of, nor does its timeout run.
        known = before.kept.waiting if record.drain_at == before.drain_at else {}
        waiting = {name: at for name, at in stored.waiting.items() if name in known}
        going_on = replace(stored, waiting=waiting, pool=before.kept.pool)
        self._record = replace(before, kept=going_on)
        await self.target.follow(self._record)
        try:
            if record != in_store:
                await self._store.write(self._store.groups.put(self._key, record))
        except StoreError as error:
            self._state = replace(self._state, stored=going_on)  # the next evaluation tries again
            return None if going_on == stored else str(error)
        self._record = record
        await self.target.follow(record)
        return None


def _heads_in(decision: Decision) -> bool:
    """Whether it is for fewer, now or after a wait. A pool's removal begins before its count falls."""
    return decision.wanted < decision.previous or decision.reason is Reason.DRAINING


def _instances(evaluation: Evaluation, policy: Resolved, before: GroupRecord) -> str | None:
    """A pool's name stands for the same instances until both its policy and its removals are gone."""
    if evaluation.spec and (pool := evaluation.spec.pool):
        return instances_named(pool.provider, pool.config)
    return before.instances if policy.origin or evaluation.state.stored.pool else None


def _not_after(stored: StoredState, now: float) -> StoredState:
    """A wait that another clock began in the future would otherwise last until then."""
    waiting = {name: min(since, now) for name, since in stored.waiting.items()}
    return replace(
        stored, waiting=waiting, unplaced_since=stored.unplaced_since and min(stored.unplaced_since, now)
    )


def _blocked(evaluation: Evaluation, error: BlockedError) -> Evaluation:
    decision = evaluation.decision
    held = replace(
        decision, count=decision.previous, wanted=decision.count, reason=error.reason, detail=error.detail
    )
    return replace(evaluation, decision=held)


def _step(evaluation: Evaluation) -> Step:
    decision = evaluation.decision
    timed_out = {"drain-timeout": "an allocation was still busy when the drain timed out"}
    notes = timed_out if decision.timed_out else {}
    if request := decision.request:
        return Step(
            decision.count, FROM_API, "Sherpa: scaling in on request", request.meta | notes, request.event_id
        )

    meta = {"reason": decision.reason.value}
    for vote in causes(decision):
        name, limit = vote.rule.name, vote.rule.strategy.limit
        meta |= {f"{name}-value": f"{vote.value:.2f}", f"{name}-threshold": f"{limit:.2f}"}
    if decision.instances:
        meta["instances"] = " ".join(decision.instances)
    return Step(decision.count, FROM_AUTOSCALER, f"Sherpa: {summary(evaluation)}", meta | notes)
