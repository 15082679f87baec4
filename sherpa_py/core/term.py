"""One spell of leadership: a loop for every target with a policy.

No loop waits for another, so a hung node or an exception holds up one target alone. A change to a job, a
policy or an override only wakes the loops that it concerns; they read the rest themselves.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

import structlog

from sherpa_py.cluster.inbox import Inbox
from sherpa_py.core.actuator import Actuator
from sherpa_py.core.controller import Controller, Shared
from sherpa_py.core.gate import Gate
from sherpa_py.core.housekeeping import tidy
from sherpa_py.core.kind import Kind
from sherpa_py.core.loop import TargetLoop
from sherpa_py.core.pace import Pace
from sherpa_py.core.settings import CoreSettings
from sherpa_py.core.target import AnyTarget, BlockedError
from sherpa_py.model.commands import sherpa_command, unpause_command
from sherpa_py.model.decision import Evaluation, Hold
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.limits import lasting
from sherpa_py.model.policy import NO_POLICY
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.model.report import Overview, Report, first_report
from sherpa_py.reporting.events.log import EventLog
from sherpa_py.reporting.reporter import Reporter
from sherpa_py.store.backend import StoreError
from sherpa_py.store.checkpoints import holds_anything, set_aside_if_misshapen
from sherpa_py.store.schema import Name, key_of
from sherpa_py.store.view import StoreView
from sherpa_py.support.clock import SteadyClock
from sherpa_py.support.tasks import CALL_TIMEOUT, wait_for
from sherpa_py.support.text import duration, quoted, sentence

log = structlog.get_logger()

LISTED_PROBLEMS = 40
REPORTED_JUMP = 60
PAST_THE_END = 0.01  # seconds, since a timer may fire a little early


@dataclass(eq=False)
class Term:
    settings: CoreSettings
    store: StoreView
    gate: Gate
    actuator: Actuator
    reporter: Reporter
    events: EventLog
    kinds: Sequence[Kind]
    _inbox: Inbox
    now: SteadyClock
    _notes: Callable[[], tuple[str, ...]]  # what an operator should know, though nothing is wrong
    forgets: str | None = None  # when the store would lose a pause or a pin, and the fix

    def __post_init__(self) -> None:
        self.pace = Pace(self.settings.interval)
        self.reports = self.reporter.reports
        self._shared = Shared(self.settings, self.store, self.actuator, self.pace, self.now)
        self._loops: dict[JobKey, dict[TargetKey, TargetLoop]] = {}
        self._tasks = asyncio.TaskGroup()
        self._settle_now = asyncio.Event()
        self.override_set = asyncio.Event()  # so that its end is watched for

    async def run(self, started: asyncio.Event) -> None:
        for key in self._watched(self.store.checkpoints):
            set_aside_if_misshapen(self.store, key, self.kind(key).checkpoint_shape)
        try:
            async with self._tasks:
                self._tasks.create_task(self._keep_spread(), name="spread")
                self._tasks.create_task(self._keep_house(), name="housekeeping")
                self._tasks.create_task(self._notice_ended_overrides(), name="overrides")
                self._tasks.create_task(self.reporter.history.run(), name="history")
                self._tasks.create_task(self.events.run(), name="event log")
                for kind in self.kinds:
                    self._tasks.create_task(kind.run(), name=f"{kind.logic.name}s")
                await self._follow_changes(started)
        finally:
            await self.actuator.abandon()

    async def _follow_changes(self, started: asyncio.Event) -> None:
        self._inbox.open = True
        try:
            self.reconsider(None)
            started.set()
            while True:
                for job in await self._inbox.take():
                    self.reconsider(job)
        finally:
            self._inbox.open = False
            self.gate.closed = True

    async def finish(self) -> None:
        """Begins nothing more, and waits for the calls under way, as long as a supervisor would."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2 * CALL_TIMEOUT):
                await self.actuator.finish()
                for kind in self.kinds:
                    await kind.finish()
                await self.reporter.history.finish()
                await self.events.noted.finish()

    def watches(self, key: TargetKey) -> bool:
        return any(kind.watches(key) for kind in self.kinds)

    def kind(self, key: TargetKey) -> Kind:
        return next(kind for kind in self.kinds if kind.watches(key))

    def meant_by(self, key: TargetKey) -> TargetKey:
        """The target that a user means by this key. As a rule that is the key itself."""
        return next(filter(None, (kind.stands_for(key) for kind in self.kinds)), key)

    def target(self, key: TargetKey) -> AnyTarget:
        """A target for a single use, apart from the one that its loop has."""
        return self.kind(key).target(key)

    def keys(self, job: JobKey | None) -> set[TargetKey]:
        """The targets that exist or have a loop, of one job or of all."""
        keys = set(self._loops.get(job, ()) if job else self.reports)
        for kind in self.kinds:
            keys.update(kind.keys(job))
        return keys

    def reconsider(self, job: JobKey | None, also: Iterable[TargetKey] = ()) -> None:
        """Starts or wakes loops after a job, its policies or its overrides changed. None is every job."""
        if self.gate.closed:
            return
        for kind in self.kinds:
            kind.notice_change(job)
        keys = {*also, *self.keys(job)}
        if not job:
            keys.update(self._watched(self.store.checkpoints))
        # Jobs that are read for the first time, at the start, keep to their ticks.
        is_urgent = job is not None and (job in self._loops or self.loaded)
        warnings: dict[JobKey, set[tuple[str, str]]] = {job: set()} if job else {}
        for key in sorted(keys):
            loop = self._loops.get(key.job_key, {}).get(key)
            target = loop.controller.target if loop else self.target(key)
            policy = target.policy()
            warnings.setdefault(key.job_key, set()).update((key.group, text) for text in policy.warnings)
            if loop:
                self.reporter.amend(key, policy, self.gate.pauses(key), self.gate.pin(key))
                loop.end_calm()
            elif policy.is_listed or self._has_checkpoint(key):
                loop = self._start_loop(target)
            if loop and is_urgent:
                loop.wake.set()
        self.reporter.warn(warnings)
        if self.store.intents:
            self._settle_now.set()

    def _has_checkpoint(self, key: TargetKey) -> bool:
        """A target that lost its policy while nobody led is evaluated once more, to end its drains."""
        checkpoint = self.store.checkpoints.get(key)
        return checkpoint is not None and holds_anything(checkpoint)

    def _watched(self, names: Iterable[Name]) -> set[TargetKey]:
        return set(filter(self.watches, map(key_of, names)))

    @property
    def loaded(self) -> bool:
        return all(kind.loaded for kind in self.kinds)

    def _first_report(self, controller: Controller, hold: Hold) -> Report:
        target = controller.target
        key = target.key
        logic = self.kind(key).logic
        evaluation = controller.held(hold)
        return first_report(
            key, logic, evaluation, target.policy(), self.gate.pauses(key), self.gate.pin(key)
        )

    def _start_loop(self, target: AnyTarget) -> TargetLoop:
        key = target.key
        controller = Controller(self.kind(key).logic, target, self._shared)
        if not self.reports:
            self.pace.note_progress()
        report = self._first_report(controller, Hold(Reason.PENDING))
        self.reporter.add(report)
        if key.job_key not in self._loops:
            self.pace.add(key.job_key, report.description.count or 0)
        loop = TargetLoop(controller, self.pace, self.reporter, self._publish)
        self._loops.setdefault(key.job_key, {})[key] = loop
        self._tasks.create_task(self._run_loop(loop), name=f"{report.logic.name} {key.label}")
        return loop

    async def _run_loop(self, loop: TargetLoop) -> None:
        target = loop.controller.target
        try:
            await loop.run()
        finally:
            target.close()
        job = target.key.job_key
        self.reporter.drop(target.key)
        self.gate.forget(target.key)
        del self._loops[job][target.key]
        if not self._loops[job]:
            del self._loops[job]
            self.pace.remove(job)

    def _publish(self, controller: Controller, evaluation: Evaluation) -> None:
        key = controller.target.key
        policy = controller.target.policy()
        self.reporter.publish(key, evaluation, policy, self.gate.pauses(key), self.gate.pin(key))

    async def _keep_spread(self) -> None:
        while True:
            sizes: Counter[JobKey] = Counter()
            for key, report in self.reports.items():
                sizes[key.job_key] += report.description.count or 0
            self.pace.spread(sizes)
            self.pace.review()
            await asyncio.sleep(self.pace.interval)

    async def _notice_ended_overrides(self) -> None:
        """Reconsiders what a pause or a pin covered as it ends, since the next evaluation may be far off."""
        now = self.now()
        while True:
            self.override_set.clear()
            overrides = (*self.store.pauses.items(), *self.store.pins.items())
            ends = [(each.until, key_of(name)) for name, each in overrides if each.until and each.lasts(now)]
            waits = [until - now for until, _ in ends]
            await wait_for(self.override_set, min([self.settings.interval, *waits]) + PAST_THE_END)
            now = self.now()
            ended = {scope.job_key for until, scope in ends if until <= now}
            for job in ended:
                self.reconsider(job if job.job else None)

    async def _keep_house(self) -> None:
        """Settles intents whenever a job changes. Tidying looks at every target, so it is done seldom."""
        tidied_at = -inf
        while True:
            self._settle_now.clear()
            chores = [self.store.repair, self._settle]
            if self.pace.clock() >= tidied_at + self.settings.interval / 2:
                tidied_at = self.pace.clock()
                chores.append(self._tidy)
            for chore in chores:
                try:
                    await chore()
                except StoreError as error:
                    log.debug("housekeeping failed, and will be tried again", error=str(error))
                except Exception:
                    log.exception("housekeeping failed, and will be tried again")
            await wait_for(self._settle_now, self.settings.interval)

    async def _settle(self) -> None:
        for key in self._watched(self.store.intents):
            try:
                await self.actuator.settle(self.target(key))
            except BlockedError as error:  # One that can't be read must not keep the others' intents open.
                log.debug("an intent can't be settled yet", **key._asdict(), error=str(error))

    async def _tidy(self) -> None:
        exists = {}
        for key in self._watched(self.store.checkpoints.keys() - self.reports.keys()):
            revision = self.target(key).revision()
            if not isinstance(revision, Unknown):
                exists[key] = revision is not None
        now = self.now()
        of_kinds = [edit for kind in self.kinds for edit in kind.outdated(now)]
        await tidy(self.store, exists, self.settings.retention, now, of_kinds)

    def report(self, key: TargetKey) -> Report:
        """The latest report, or for a target with no loop, one that says why it has none."""
        if key in self.reports:
            return self.reports[key]
        target = self.target(key)
        controller = Controller(self.kind(key).logic, target, self._shared)
        return self._first_report(controller, Hold(Reason.DISABLED, target.policy().unscalable or NO_POLICY))

    def overview(self) -> Overview:
        problems = [sentence(problem) for problem in self._problems()]
        if len(problems) > LISTED_PROBLEMS:
            problems[LISTED_PROBLEMS:] = [f"There are {len(problems) - LISTED_PROBLEMS} more."]
        return Overview(
            now=self.now(),
            reports=tuple(self.reports.values()),
            problems=tuple(problems),
            wide_pauses=self.gate.wide_pauses(),
            loaded=self.loaded,
            period=self.pace.period,
            notes=(*self._notes(), *(note for kind in self.kinds for note in kind.notes())),
        )

    def _problems(self) -> Iterator[str]:
        if self.store.failure:
            yield self.store.failure
        elif self.reporter.history.failure:
            yield self.reporter.history.failure
        yield from self.store.notices
        jump = self.now.jump
        if abs(jump) >= REPORTED_JUMP:
            yield (
                f"the time of day has jumped {'forward' if jump > 0 else 'back'} by {duration(abs(jump))}; "
                "only schedules follow it, so if the new time is right, a restart corrects the times shown"
            )
        for kind in self.kinds:
            yield from kind.problems()
        for key in self.store.unreadable:
            yield f"the stored value at {key} can't be read, and is left in place"
        if self.loaded:
            yield from self._unseen_overrides()

    def _unseen_overrides(self) -> Iterator[str]:
        """Pauses and pins that no report shows would still hold a job that is run again."""
        for noun, table in (("pause", self.store.pauses), ("pin", self.store.pins)):
            for name, override in table.items():
                key = key_of(name)
                is_shown = key in self.reports if key.group else key.job_key in self._loops
                if key.job and not is_shown and override.lasts(self.now()):
                    scope = f"{key.scope_in_words} in {quoted(key.namespace)}"
                    end = unpause_command(key) if noun == "pause" else sherpa_command("unpin", key)
                    fault = f"covers no running group with a policy; {end} ends it"
                    yield f"the {noun} of {scope} lasts {lasting(override)}, but {fault}"
