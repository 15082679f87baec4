"""One target's evaluation: collect, decide, act, and store what must outlast this leader.

The controller knows nothing of what is decided. It hands the kind's pure `decide` what the target observed,
fetches whatever more a decision needs, and passes an action to the actuator. Deciding has no effects, so the
actuator can have it repeated on a fresh read just before a write. Only the last decision counts.
"""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from msgspec.structs import replace

from sherpa_py.core.actuator import Actuator, CallFailedError
from sherpa_py.core.pace import Pace
from sherpa_py.core.settings import CoreSettings
from sherpa_py.core.target import AnyTarget, BlockedError, Lapse, Revision
from sherpa_py.model.decision import Basis, Evaluation, Hold, Step, rank
from sherpa_py.model.logic import Logic
from sherpa_py.model.policy import AUTOSCALER_OFF, NO_POLICY, Resolved, Spec
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.model.report import first_report
from sherpa_py.reporting.events.accounts import account_of
from sherpa_py.store.backend import StoreError
from sherpa_py.store.schema import NO_CHECKPOINT
from sherpa_py.store.view import StoreView
from sherpa_py.support.tasks import Clock, backoff, in_thread, monotonic

LONGEST_BACKOFF = 120
MOST_NEEDS = 10  # in one decision; a kind that never has enough must not stall in silence


@dataclass(frozen=True)
class Shared:
    """What all the controllers of a term have in common."""

    settings: CoreSettings
    store: StoreView
    actuator: Actuator
    pace: Pace
    now: Clock


class Controller:
    __slots__ = ("_checked_at", "_failure", "_failures", "_logic", "_retry_at", "_shared", "_state", "target")

    def __init__(self, logic: Logic[Any, Any, Any], target: AnyTarget, shared: Shared) -> None:
        self.target = target
        self._logic = logic
        self._shared = shared
        self._state = target.first_state()
        self._failures = 0  # of its calls, in a row
        self._failure: Hold | None = None  # the last of them
        self._retry_at = -inf
        self._checked_at: Revision | Unknown | None = None  # when an action was last decided on a fresh read

    async def evaluate(self) -> Evaluation:
        pace = self._shared.pace
        with pace.deciding(self.target.key.job_key):
            spec = self._spec(self.target.policy())
            await pace.collect_in_batch(self.target.collect(spec, self._state))
            evaluation = await self._decide()
        if evaluation.acts:
            evaluation = await self._act(evaluation)
        self._state = evaluation.state
        failure = await self._store_checkpoint(evaluation)
        if failure and not evaluation.acts:
            evaluation = replace(evaluation, hold=Hold(Reason.STORE_FAILED, failure))
        await self.target.conclude(evaluation)
        return evaluation

    def forget_readings(self) -> None:
        """After a gap in the watching, nothing is known to have been low, so no drain goes on either."""
        self._state = self.target.stand_down(self._state, Lapse.GAP)

    def held(self, hold: Hold, lapse: Lapse | None = None) -> Evaluation:
        """An evaluation with no decision."""
        revision = self.target.revision()
        count = revision.count if isinstance(revision, Revision) else None
        state = self.target.stand_down(self._state, lapse) if lapse else self._state
        return Evaluation(self._shared.now(), state, hold=hold, count=count)

    def _spec(self, policy: Resolved) -> Spec | None:
        """The policy to decide by, if there is one."""
        if self._shared.settings.autoscale:
            return policy.running
        spec: Spec | None = self.target.spec_without_autoscaler()
        return spec

    async def _decide(self) -> Evaluation:
        """Decides, and while the decision is a need for more data, fetches that and decides again."""
        for _ in range(MOST_NEEDS):
            evaluation = await self._decide_once()
            decision = evaluation.decision
            if not decision or decision.need is None:
                return evaluation
            self._state = decision.state
            await self.target.fetch(decision.need)
        raise RuntimeError(f"the decision still needs more data after {MOST_NEEDS} fetches")

    async def _decide_once(self) -> Evaluation:
        policy = self.target.policy()
        spec = self._spec(policy)
        if not spec:
            return self._left_alone(policy)
        state = self._state
        try:
            inputs = await self.target.observe(spec, state, self._barred(spec))
        except BlockedError as error:
            return self.held(error.hold, Lapse.FAILED_READ)
        now = self._shared.now()
        if self._logic.heavy:
            decision = await in_thread(partial(self._logic.decide, spec, inputs, state, now))
        else:
            decision = self._logic.decide(spec, inputs, state, now)
        return Evaluation(now, decision.state, Basis(spec, inputs, state, now), decision)

    def _left_alone(self, policy: Resolved) -> Evaluation:
        revision = self.target.revision()
        if not isinstance(revision, Unknown):
            return self.held(_why_left_alone(policy), Lapse.LEFT_ALONE)
        # Its policy may only not have been read yet, so nothing is given up.
        reason = Reason.NOMAD_FAILED if revision.cause else Reason.PENDING
        return self.held(Hold(reason, revision.cause))

    def _barred(self, spec: Spec) -> Hold | None:
        """Why an action would not be tried, whatever is decided."""
        if self._failure and monotonic() < self._retry_at:
            return self._failure
        if spec.dry_run and self._checked_at == self.target.revision():
            return Hold(Reason.DRY_RUN)  # as the gate would say, after three more reads
        return None

    async def _act(self, evaluation: Evaluation) -> Evaluation:
        """Returns the evaluation that the action was finally decided by, with a hold if it was not made."""
        assert evaluation.basis
        if barred := self._barred(evaluation.basis.spec):
            return replace(evaluation, hold=barred)
        step = self._logic.step(evaluation)
        place = rank(step.overload, monotonic())
        if step.gives_way:
            await self._shared.pace.let_siblings_decide(self.target.key.job_key)

        async def decide_again() -> Step | None:
            nonlocal evaluation
            evaluation = await self._decide()
            self._checked_at = self.target.revision()
            if not evaluation.acts:
                return None
            report = first_report(self.target.key, self._logic, evaluation, self.target.policy(), (), None)
            return replace(self._logic.step(evaluation), evaluation=evaluation, account=account_of(report))

        try:
            await self._shared.actuator.act(self.target, decide_again, place)
        except CallFailedError as error:
            self._failures += 1
            self._failure = error.hold
            pause = backoff(self._failures, LONGEST_BACKOFF, self._shared.settings.interval)
            self._retry_at = monotonic() + pause
            return replace(evaluation, hold=error.hold)
        except BlockedError as error:
            return replace(evaluation, hold=error.hold)
        self._failures = 0
        self._failure = None
        return evaluation

    async def _store_checkpoint(self, evaluation: Evaluation) -> str | None:
        """Returns the store's failure, if that keeps something from starting.

        Nothing starts that a successor would not know of. But what is called off ends at once.
        """
        target = self.target
        store = self._shared.store
        if isinstance(target.revision(), Unknown):
            return None
        checkpoint = target.checkpoint(evaluation)
        if checkpoint == store.checkpoints.get(target.key, NO_CHECKPOINT):
            return None
        if_unstored = target.state_if_unstored(evaluation)
        await target.end_called_off(if_unstored)
        try:
            await store.write(store.checkpoints.put(target.key, checkpoint))
        except StoreError as error:
            self._state = if_unstored  # The next evaluation tries again.
            return None if if_unstored == evaluation.state else str(error)
        await target.follow(evaluation)
        return None


def _why_left_alone(policy: Resolved) -> Hold:
    spec = policy.parsed.spec
    if policy.awaits_job:
        return Hold(Reason.NO_JOB, policy.unscalable or "")
    if policy.parsed.faults:
        return Hold(Reason.INVALID_POLICY, policy.parsed.problem)
    if not spec:
        return Hold(Reason.DISABLED, NO_POLICY)
    if not spec.enabled:
        return Hold(Reason.DISABLED, "the policy is disabled")
    if policy.unscalable:
        return Hold(Reason.NOT_SCALABLE, policy.unscalable)
    return Hold(Reason.DISABLED, AUTOSCALER_OFF)
