"""One target's loop: wait until a decision is due or the target changes, evaluate it, and publish the report.

A target on the server's interval keeps to its job's ticks, which pace.py spreads evenly. While its decision
is not due, a tick is only a glance at it. A target whose policy has an interval of its own has no ticks.
"""

from collections.abc import Callable
from math import inf

import structlog

from sherpa_py.core.controller import Controller
from sherpa_py.core.pace import Pace
from sherpa_py.model.decision import Evaluation, Hold
from sherpa_py.model.reasons import Reason
from sherpa_py.reporting.reporter import Reporter
from sherpa_py.support.alarms import Alarm

log = structlog.get_logger()

Publish = Callable[[Controller, Evaluation], None]


class TargetLoop:
    __slots__ = (
        "_calm_until",
        "_finished_at",
        "_has_changed",
        "_job",
        "_key",
        "_next",
        "_pace",
        "_publish",
        "_reporter",
        "_ticked_at",
        "controller",
        "wake",
    )

    def __init__(self, controller: Controller, pace: Pace, reporter: Reporter, publish: Publish) -> None:
        self.controller = controller
        self.wake = Alarm(pace.timers)  # set to have the target evaluated at once
        self._key = controller.target.key
        self._job = self._key.job_key
        self._pace = pace
        self._reporter = reporter
        self._publish = publish
        self._next = -inf  # when to look at the target again; these four are on the event loop's clock
        self._calm_until = -inf  # ticks before this are glances
        self._ticked_at: float | None = None
        self._finished_at: float | None = None
        self._has_changed = False  # since the last evaluation began, which may not have seen that

    async def run(self) -> None:
        """Returns once the target has no policy, and nothing left to undo."""
        self._next = self._pace.first_tick(self._job)
        goes_on = True
        while goes_on:
            woken = await self._pace.wait(self.wake, self._next)
            self.wake.clear()
            began = self._pace.clock()
            own_interval = self._own_interval()
            if self._was_gap(began, own_interval):
                self.controller.forget_readings()
                self._calm_until = -inf
            self._plan_next(began, woken, own_interval)
            try:
                if woken or began >= self._calm_until or await self._glance():
                    goes_on = await self._evaluate(began, own_interval)
            except Exception as error:  # A fault of ours in one target must not stop the others.
                self._report_fault(error)
            self._finished_at = self._pace.clock()
            self._pace.note_progress()

    async def _glance(self) -> bool:
        # It may find a surge, which must go ahead of a sibling's scale-in.
        with self._pace.deciding(self._job):
            return await self.controller.target.glance()

    def end_calm(self) -> None:
        """Makes the next tick an evaluation, whenever the decision is due."""
        self._has_changed = True
        self._calm_until = -inf

    def _own_interval(self) -> float | None:
        """The policy's interval, if that is not the server's."""
        spec = self._reporter.reports[self._key].policy.parsed.spec
        if spec and spec.interval != self._pace.interval:
            return spec.interval
        return None

    def _was_gap(self, began: float, own_interval: float | None) -> bool:
        if self._finished_at is None:
            return False
        return self._pace.is_gap(began - self._finished_at - (own_interval or 0))

    def _plan_next(self, began: float, woken: bool, own_interval: float | None) -> None:
        interval = self._pace.interval
        if own_interval:
            self._next = began + own_interval
            self._ticked_at = None
            return
        left_own_interval = self._ticked_at is None and self._next > began + interval
        is_between_ticks = woken and began < self._next and not left_own_interval
        if is_between_ticks:
            return
        if self._ticked_at is None:
            self._next = began
        else:
            self._pace.note_period(began - self._ticked_at)
        self._ticked_at = began
        # After a first evaluation or a move, a tick may be just ahead; it would only add load.
        self._next = self._pace.next_tick(self._job, max(began, self._next + interval / 2))

    async def _evaluate(self, began: float, own_interval: float | None) -> bool:
        """Returns whether the loop goes on."""
        self._calm_until = -inf
        self._has_changed = False
        evaluation = await self.controller.evaluate()
        self._reporter.timed(self._pace.clock() - began)
        if self._is_orphaned(evaluation):
            return False
        self._publish(self.controller, evaluation)
        if not evaluation.decision:
            return True
        due_in = evaluation.decision.due - evaluation.time
        if own_interval:
            self._next = began + due_in
            return True
        still_stands = not evaluation.hold and not self._has_changed
        if still_stands and due_in > 1.5 * self._pace.interval:
            self._calm_until = began + due_in - self._pace.interval / 2  # The nearest tick will do.
        return True

    def _is_orphaned(self, evaluation: Evaluation) -> bool:
        target = self.controller.target
        if evaluation.reason is not Reason.DISABLED or target.policy().is_listed:
            return False
        return not target.has_loose_ends(evaluation.state)

    def _report_fault(self, error: Exception) -> None:
        if self._reporter.reports[self._key].reason is not Reason.ERROR:
            log.exception("an evaluation failed", **self._key._asdict())
        self._calm_until = -inf
        self.controller.forget_readings()
        self._publish(self.controller, self.controller.held(Hold(Reason.ERROR, type(error).__name__)))
