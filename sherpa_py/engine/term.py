"""One spell of leadership: a loop for every group with a policy."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import aiohttp
import structlog

from sherpa_py.decide.model import Evaluation, Kept
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.wording import Finding, findings, sentence
from sherpa_py.engine.drain import Drainer
from sherpa_py.engine.facts import Facts
from sherpa_py.engine.gate import Gate
from sherpa_py.engine.group import NO_POLICY, Evaluator, Services
from sherpa_py.engine.history import points_each
from sherpa_py.engine.housekeeping import tidy
from sherpa_py.engine.notifier import Notifier
from sherpa_py.engine.overflow import Overflow
from sherpa_py.engine.pace import Pace
from sherpa_py.engine.report import Report
from sherpa_py.engine.sampler import Sampler
from sherpa_py.engine.scaler import Scaler
from sherpa_py.engine.telemetry import Telemetry
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.model import GroupKey, JobKey
from sherpa_py.prometheus import Prometheus
from sherpa_py.store.backend import Backend, StoreError
from sherpa_py.store.records import COMPLETED, FROM_AUTOSCALER, Event, Intent, group_of
from sherpa_py.support.tasks import monotonic, wait_for

log = structlog.get_logger()


@dataclass(frozen=True)
class Tools:
    """What outlasts a term."""

    backend: Backend
    sampler: Sampler
    prometheus: Prometheus | None
    drain_session: aiohttp.ClientSession
    notifier: Notifier
    telemetry: Telemetry


@dataclass(frozen=True, slots=True)
class Watched:
    evaluator: Evaluator
    report: Report
    wake: asyncio.Event


class Term:
    def __init__(self, facts: Facts, tools: Tools) -> None:
        self.facts = facts
        self.groups: dict[GroupKey, Watched] = {}
        self.pace = Pace(facts.settings.interval)
        gate = Gate(tools.backend, facts)
        self.scaler = Scaler(gate, facts, self._on_event)
        self._overflow = Overflow(facts, self._kept)
        drainer = Drainer(tools.drain_session, gate, facts.settings.interval)
        self._services = Services(
            facts, tools.sampler, tools.prometheus, self.scaler, drainer, self._overflow, self.pace
        )
        self._gate = gate
        self._tools = tools
        self._by_job: dict[JobKey, dict[str, Watched]] = {}
        self._warned: dict[JobKey, set[tuple[str, str]]] = {}
        self._tasks = asyncio.TaskGroup()
        self._tidy_now = asyncio.Event()

    async def run(self, started: asyncio.Event) -> None:
        fleet = self.facts.fleet
        try:
            async with self._tasks:
                self._tasks.create_task(self._keep_spread(), name="spread")
                fleet.on_change = self.reconsider
                self.reconsider(None)
                started.set()
                try:
                    await self._keep_house()
                finally:
                    fleet.on_change = lambda key: None
                    self._gate.closed = True
        finally:
            await self.scaler.abandon()

    def reconsider(self, key: JobKey | None, *also: str) -> None:
        """A job changed, or its policies or overrides did. None stands for every job."""
        facts, state = self.facts, self.facts.state
        if self._gate.closed:
            return
        if key is None:
            groups: dict[JobKey, list[str]] = {job: [] for job in (*facts.fleet.jobs, *self._by_job)}
            for group in map(group_of, (*state.policies, *state.groups)):
                if facts.fleet.nomad.settings.watches(group.namespace):
                    groups.setdefault(group.job_key, []).append(group.group)
            for job, names in groups.items():
                self._reconcile(job, names, urgent=False)
        else:
            self._reconcile(key, list(also), urgent=key in self._by_job or facts.fleet.loaded)
        if state.intents:
            self._tidy_now.set()

    def _reconcile(self, job: JobKey, also: list[str], urgent: bool) -> None:
        view = self.facts.fleet.jobs.get(job)
        names = {*also, *(view.job.groups if view else ()), *self._by_job.get(job, ())}
        for key in map(job.group, sorted(names)):
            self._overflow.update(key)
            record = self.facts.state.groups.get(key)
            # A group that lost its policy while nobody led is evaluated once more, to end its drains.
            leftover = record and (record.policy or record.kept != Kept())
            if key not in self.groups and (leftover or self.facts.source(key).origin):
                self._watch(key)
            if urgent and key in self.groups:
                self.groups[key].wake.set()
        warnings = {(name, w) for name in names for w in self.facts.warnings(job.group(name))}
        for name, warning in sorted(warnings - self._warned.pop(job, set())):
            log.warning(sentence(warning), namespace=job.namespace, job=job.job, group=name)
        if warnings:
            self._warned[job] = warnings

    def _watch(self, key: GroupKey) -> None:
        siblings = self._by_job.setdefault(key.job_key, {})
        if not siblings:
            self.pace.add(key.job_key, len(self.facts.allocations(key)))
        evaluator = Evaluator(key, self._services)
        report = self._new_report(evaluator, Reason.PENDING, "")
        if not self.groups:
            self.pace.note_progress()
        self.groups[key] = siblings[key.group] = Watched(evaluator, report, asyncio.Event())
        self._tasks.create_task(self._loop(key, self.groups[key]), name=f"group {key.label}")

    def report(self, key: GroupKey) -> Report:
        if key in self.groups:
            return self.groups[key].report
        return self._new_report(Evaluator(key, self._services), Reason.DISABLED, NO_POLICY)

    def _new_report(self, evaluator: Evaluator, reason: Reason, detail: str) -> Report:
        first = evaluator.hold(reason, detail)
        return Report(evaluator.key, first, self._tools.notifier, self.facts.settings.interval)

    async def _loop(self, key: GroupKey, watched: Watched) -> None:
        facts, evaluator = self.facts, watched.evaluator
        siblings = self._by_job[key.job_key]
        due = self.pace.first_tick(key.job_key)
        finished = ticked = None
        while True:
            woken = await wait_for(watched.wake, due - monotonic())
            watched.wake.clear()
            began = monotonic()
            if finished is not None and self.pace.is_gap(began - finished):
                evaluator.forget_readings()
            if not woken or began >= due:
                if ticked is None:
                    due = began
                else:
                    self.pace.note_period(began - ticked)
                ticked = began
                # After a first evaluation or a move, a tick may be just ahead; it would only add load.
                due = self.pace.next_tick(key.job_key, max(began, due + self.pace.interval / 2))
            try:
                evaluation = await evaluator.evaluate(
                    [w.evaluator for w in siblings.values() if w is not watched]
                )
                if evaluation.decision.reason is Reason.DISABLED and not facts.source(key).origin:
                    break
                self._publish(watched.report, evaluation)
            except Exception as error:
                # A fault of ours in one group must not stop the others.
                if watched.report.evaluation.decision.reason is not Reason.ERROR:
                    log.exception("an evaluation failed", **key._asdict())
                evaluator.forget_readings()
                watched.report.publish(evaluator.hold(Reason.ERROR, type(error).__name__), [], self._points)
            finished = monotonic()
            self.pace.note_progress()
            self._tools.telemetry.evaluated(finished - began)
        log.info("The group no longer has a policy.", **key._asdict())
        del self.groups[key], siblings[key.group]
        facts.ahead.pop(key, None)
        if not siblings:
            del self._by_job[key.job_key]
            self.pace.remove(key.job_key)

    @property
    def _points(self) -> int:
        return points_each(len(self.groups))

    def _publish(self, report: Report, evaluation: Evaluation) -> None:
        report.publish(evaluation, list(self._findings(report.key, evaluation)), self._points)

    def _findings(self, key: GroupKey, evaluation: Evaluation) -> Iterator[Finding]:
        yield from findings(evaluation)
        if problem := self._overflow.problem(key):
            yield Finding("overflow", sentence(problem))

    def _kept(self, key: GroupKey) -> Kept:
        return self.groups[key].evaluator.memory.kept if key in self.groups else Kept()

    async def _keep_spread(self) -> None:
        while True:
            sizes: Counter[JobKey] = Counter()
            for key in self.groups:
                sizes[key.job_key] += len(self.facts.fleet.placements.get(key, ()))
            self.pace.spread(sizes)
            await asyncio.sleep(self.pace.interval)

    async def _keep_house(self) -> None:
        while True:
            self._tidy_now.clear()
            self.pace.review()
            for chore in (self.facts.state.repair, self.scaler.settle, lambda: tidy(self.facts, self.groups)):
                try:
                    await chore()
                except (NomadError, StoreError) as error:
                    log.debug("housekeeping failed, and will be tried again", error=str(error))
                except Exception:
                    log.exception("housekeeping failed, and will be tried again")
            await wait_for(self._tidy_now, self.facts.settings.interval)

    def _on_event(self, key: GroupKey, event: Event, intent: Intent, before: Event | None) -> None:
        done, automatic = event.Status == COMPLETED, event.Source == FROM_AUTOSCALER
        if automatic:
            self._tools.telemetry.count("trigger", done)
        if key in self.groups:
            self.groups[key].report.actions[event.Details.Direction, event.Status] += 1
        meta = event.Meta or {}
        change = f"from {intent.previous} to {intent.count}"
        why = meta.get("reason") if automatic else "request"
        text = f"Scaled {change} ({why})." if done else f"Scaling {change} failed: {meta.get('error')}."
        if not (done and automatic):  # that one has been logged as a decision
            (log.info if done else log.error)(text, **key._asdict(), id=event.ID)
        if done or not before or before.Status == COMPLETED:
            self._tools.notifier.send("scaling" if done else "failure", text, key, why)
