"""One spell of leadership: a loop for every target with a policy.

Loops read only each other's reports, so a hung node or an exception holds up no other. A change to a job, a
policy or an override only wakes the loops that it concerns; they read the rest themselves.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import structlog

from sherpa_py.control.actuator import Actuator
from sherpa_py.control.controller import NO_POLICY, Controller
from sherpa_py.control.gate import Gate
from sherpa_py.control.housekeeping import tidy
from sherpa_py.control.pace import Pace
from sherpa_py.control.settings import EngineSettings
from sherpa_py.decide.model import Evaluation, StoredState
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.wording import lasting
from sherpa_py.nomad.client import CALL_TIMEOUT
from sherpa_py.policy.model import EVERYTHING, GroupKey, JobKey
from sherpa_py.policy.resolver import Resolved
from sherpa_py.reporting.report import Overview, Report, reported
from sherpa_py.reporting.reporter import Reporter
from sherpa_py.signals.sources import Sources
from sherpa_py.store.backend import StoreError
from sherpa_py.store.records import GroupRecord, group_of
from sherpa_py.store.state import State
from sherpa_py.support.clock import SteadyClock
from sherpa_py.support.tasks import monotonic, wait_for
from sherpa_py.support.text import duration, quoted, sentence
from sherpa_py.targets.base import BlockedError, Inbox, StatsBudget, Target, TargetKind

log = structlog.get_logger()

LISTED_PROBLEMS = 40
REPORTED_JUMP = 60


def _listed(policy: Resolved) -> bool:
    """A group whose keys make no policy is listed too, since its author thinks that it has one."""
    return bool(policy.origin or policy.parsed.ignored)


@dataclass(eq=False)
class Term:
    settings: EngineSettings
    state: State
    gate: Gate
    budget: StatsBudget
    _kinds: Sequence[TargetKind]
    _sources: Sources
    _reporter: Reporter
    _inbox: Inbox
    now: SteadyClock
    _watchers: Mapping[str, Callable[[], Coroutine[None, None, None]]]  # that the targets read from, by name
    forgets: str | None = None  # when the store would lose a pause or a pin, and the fix

    def __post_init__(self) -> None:
        self.actuator = Actuator(self.gate, self.state, self._reporter, self.settings.jobs_at_once, self.now)
        self.pace = Pace(self.settings.interval)
        self.reports = self._reporter.reports
        self._loops: dict[JobKey, dict[GroupKey, tuple[Target, asyncio.Event]]] = {}
        self._tasks = asyncio.TaskGroup()
        self._tidy_now = asyncio.Event()

    async def run(self, started: asyncio.Event) -> None:
        inbox = self._inbox
        try:
            async with self._tasks:
                self._tasks.create_task(self._keep_spread(), name="spread")
                self._tasks.create_task(self._keep_house(), name="housekeeping")
                for name, watch in self._watchers.items():
                    self._tasks.create_task(watch(), name=name)
                inbox.open = True
                self.reconsider(None)
                started.set()
                try:
                    while True:
                        for job in await inbox.take():
                            self.reconsider(job)
                finally:
                    inbox.open, self.gate.closed = False, True
        finally:
            await self.actuator.abandon()

    async def finish(self) -> None:
        """Begin nothing more, and wait for the calls under way, as long as a supervisor would."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2 * CALL_TIMEOUT):
                await self.actuator.finish()
                for kind in self._kinds:
                    await kind.finish()

    def watches(self, key: GroupKey) -> bool:
        return any(kind.watches(key) for kind in self._kinds)

    def target(self, key: GroupKey) -> Target:
        """One for a single use, apart from its loop's."""
        return next(kind for kind in self._kinds if kind.watches(key)).target(
            key, self.state.groups.get(key, GroupRecord())
        )

    def keys(self, job: JobKey | None) -> set[GroupKey]:
        """The targets that exist or have a loop, of one job or of all."""
        return {
            *(self._loops.get(job, ()) if job else self.reports),
            *(k for of in self._kinds for k in of.keys(job)),
        }

    def reconsider(self, job: JobKey | None, also: Iterable[GroupKey] = ()) -> None:
        """A job changed, or its policies or overrides did. None stands for every job."""
        if self.gate.closed:
            return
        recorded = filter(self.watches, map(group_of, () if job else self.state.groups))
        keys = {*also, *recorded, *self.keys(job)}
        urgent = job in self._loops or (job is not None and self._loaded)
        warnings: dict[JobKey, set[tuple[str, str]]] = {job: set()} if job else {}
        for key in sorted(keys):
            target, wake = self._loops.get(key.job_key, {}).get(key) or (self.target(key), None)
            policy, record = target.policy(), self.state.groups.get(key)
            warnings.setdefault(key.job_key, set()).update(
                (key.group, warning) for warning in policy.warnings
            )
            if wake:
                self._reporter.amend(key, policy, self.gate.pause(key), self.gate.pin(key))
            # A target that lost its policy while nobody led is evaluated once more, to end its drains.
            elif _listed(policy) or (record and (record.policy or record.kept != StoredState())):
                wake = self._watch(target)
            if wake and urgent:
                wake.set()
        self._reporter.warn(warnings)
        if self.state.intents:
            self._tidy_now.set()

    @property
    def _loaded(self) -> bool:
        return all(kind.loaded for kind in self._kinds)

    def _controller(self, target: Target) -> Controller:
        return Controller(
            target,
            self.settings,
            self.state,
            self._sources,
            self.gate,
            self.actuator,
            self.pace,
            self.budget,
            self.now,
        )

    def _watch(self, target: Target) -> asyncio.Event:
        key, controller, wake = target.key, self._controller(target), asyncio.Event()
        if not self.reports:
            self.pace.note_progress()
        self._publish(target, controller.hold(Reason.PENDING))
        if key.job_key not in self._loops:
            self.pace.add(key.job_key, self.reports[key].evaluation.count or 0)
        self._loops.setdefault(key.job_key, {})[key] = target, wake
        loop = self._tasks.create_task(self._loop(controller, wake), name=f"group {key.label}")
        loop.add_done_callback(lambda _: controller.close())
        return wake

    def _publish(self, target: Target, evaluation: Evaluation) -> None:
        key = target.key
        self._reporter.publish(key, evaluation, target.policy(), self.gate.pause(key), self.gate.pin(key))

    async def _loop(self, controller: Controller, wake: asyncio.Event) -> None:
        target, key = controller.target, controller.target.key
        due = self.pace.first_tick(key.job_key)
        finished = ticked = None
        while True:
            woken = await self.pace.wait(wake, due)
            wake.clear()
            began = monotonic()
            spec = self.reports[key].policy.parsed.spec
            own = spec.interval if spec and spec.interval != self.pace.interval else None
            if finished is not None and self.pace.is_gap(began - finished - (own or 0)):
                controller.forget_readings()
            if own:
                due, ticked = began + own, None
            elif not woken or began >= due or (ticked is None and due > began + self.pace.interval):
                if ticked is None:
                    due = began
                else:
                    self.pace.note_period(began - ticked)
                ticked = began
                # After a first evaluation or a move, a tick may be just ahead; it would only add load.
                due = self.pace.next_tick(key.job_key, max(began, due + self.pace.interval / 2))
            try:
                evaluation = await controller.evaluate()
                if own and (evaluation.state.stored.waiting or evaluation.decision.reason is Reason.READING):
                    # Or the drains' leases would run out, and it would lose its place in the line.
                    due = min(due, began + self.pace.interval)
                orphaned = evaluation.decision.reason is Reason.DISABLED and not _listed(target.policy())
                if orphaned and not evaluation.state.stored.pool:  # a pool first puts its nodes back
                    break
                self._publish(target, evaluation)
            except Exception as error:
                # A fault of ours in one target must not stop the others.
                if self.reports[key].reason is not Reason.ERROR:
                    log.exception("an evaluation failed", **key._asdict())
                controller.forget_readings()
                self._publish(target, controller.hold(Reason.ERROR, type(error).__name__))
            finished = monotonic()
            self.pace.note_progress()
            self._reporter.timed(finished - began)
        self._reporter.drop(key)
        self.gate.forget(key)
        del self._loops[key.job_key][key]
        if not self._loops[key.job_key]:
            del self._loops[key.job_key]
            self.pace.remove(key.job_key)

    async def _keep_spread(self) -> None:
        while True:
            sizes: Counter[JobKey] = Counter()
            for key, report in self.reports.items():
                sizes[key.job_key] += report.evaluation.decision.count
            self.pace.spread(sizes)
            self.pace.review()
            await asyncio.sleep(self.pace.interval)

    async def _keep_house(self) -> None:
        while True:
            self._tidy_now.clear()
            for chore in (self.state.repair, self._settle, self._tidy):
                try:
                    await chore()
                except StoreError as error:
                    log.debug("housekeeping failed, and will be tried again", error=str(error))
                except Exception:
                    log.exception("housekeeping failed, and will be tried again")
            await wait_for(self._tidy_now, self.settings.interval)

    async def _settle(self) -> None:
        for key in filter(self.watches, set(map(group_of, self.state.intents))):
            try:
                await self.actuator.settle(self.target(key))
            except BlockedError as error:  # one that can't be read must not keep the others' intents open
                log.debug("an intent can't be settled yet", **key._asdict(), error=str(error))

    async def _tidy(self) -> None:
        unwatched = filter(self.watches, map(group_of, self.state.groups.keys() - self.reports.keys()))
        revisions = {key: self.target(key).revision() for key in unwatched}
        exists = {
            key: bool(revision) for key, revision in revisions.items() if not isinstance(revision, Unknown)
        }
        await tidy(self.state, exists, self.settings.retention, self.now())

    def report(self, key: GroupKey) -> Report:
        if key in self.reports:
            return self.reports[key]
        target = self.target(key)
        held = self._controller(target).hold(Reason.DISABLED, target.policy().unscalable or NO_POLICY)
        return reported(key, held, target.policy(), self.gate.pause(key), self.gate.pin(key))

    def overview(self) -> Overview:
        found = [sentence(problem) for problem in self._problems()]
        if len(found) > LISTED_PROBLEMS:
            found[LISTED_PROBLEMS:] = [f"There are {len(found) - LISTED_PROBLEMS} more."]
        paused = self.gate.pause(EVERYTHING)
        return Overview(
            self.now(),
            tuple(self.reports.values()),
            tuple(found),
            paused,
            self._loaded,
            self.pace.period,
            self.budget.notes(),
        )

    def _problems(self) -> Iterator[str]:
        state = self.state
        yield from filter(None, (state.failure, *state.notices))
        if abs(jump := self.now.jump) >= REPORTED_JUMP:
            yield (
                f"the time of day has jumped {'forward' if jump > 0 else 'back'} by {duration(abs(jump))}; "
                "only schedules follow it, so if the new time is right, a restart corrects the times shown"
            )
        yield from (problem for kind in self._kinds for problem in kind.problems())
        yield from (
            f"the stored value at {key} can't be read, and is left in place" for key in state.unreadable
        )
        # Overrides that no report shows would still hold a job that is run again.
        for noun, table in (("pause", state.pauses), ("pin", state.pins)) if self._loaded else ():
            for name, override in table.items():
                key = group_of(name)
                shown = key in self.reports if key.group else key.job_key in self._loops
                if key.job and not shown and override.lasts(self.now()):
                    scope = f"{quoted(key.label.removesuffix(':'))} in {quoted(key.namespace)}"
                    fault = "covers no running group with a policy; `sherpa resume` ends it"
                    yield f"the {noun} of {scope} lasts {lasting(override)}, but {fault}"
