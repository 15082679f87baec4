"""The only code that carries out an action.

An action locks its job, reads the target afresh and has the decision made again, so that a write always
rests on the revision that it names. It then stores an intent, makes the call, and replaces the intent with an
event. A slow call, a timeout or a crash leaves the intent open. `settle` then asks the target what became of
it: the term calls that in every interval, and so does the next leader's. That is how each change gets exactly
one event, and is never made twice.
"""

import asyncio
import contextlib
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from math import inf
from weakref import WeakValueDictionary

import structlog
from msgspec import UNSET
from msgspec.structs import replace

from sherpa_py.core.gate import Gate
from sherpa_py.core.target import AnyTarget, BlockedError, CallUnderWayError, ConflictError, Outcome, Revision
from sherpa_py.model.decision import Step
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.reasons import Reason
from sherpa_py.reporting.events.accounts import hider_for
from sherpa_py.reporting.reporter import Reporter
from sherpa_py.store.backend import StoreError
from sherpa_py.store.schema import (
    COMPLETED,
    DEED,
    FAILED,
    FROM_API,
    FROM_AUTOSCALER,
    Event,
    EventDetails,
    Intent,
    Name,
    key_of,
)
from sherpa_py.store.view import StoreView
from sherpa_py.support.priority import PrioritySemaphore
from sherpa_py.support.tasks import CALL_TIMEOUT, Clock

log = structlog.get_logger()

ATTEMPTS = 3


class CallFailedError(BlockedError):
    """The call was made, so the next one should wait."""


# Called with the job locked and the target freshly read. It says what to do now, if anything.
Plan = Callable[[], Awaitable[Step | None]]


class Actuator:
    def __init__(
        self, gate: Gate, store: StoreView, reporter: Reporter, jobs_at_once: int, now: Clock
    ) -> None:
        self._gate = gate
        self._store = store
        self._reporter = reporter
        self._now = now
        self._locks: WeakValueDictionary[JobKey, asyncio.Lock] = WeakValueDictionary()
        # Each kind has slots of its own, so that a slow cloud holds up no task group.
        self._slots: defaultdict[type, PrioritySemaphore] = defaultdict(
            lambda: PrioritySemaphore(jobs_at_once)
        )
        self._in_flight: set[asyncio.Task[Event | None]] = set()

    async def act(self, target: AnyTarget, plan: Plan, rank: float = -inf) -> Event | None:
        """Raises BlockedError. Once begun, the action is finished even if the caller goes away.

        Of those that wait, the lowest rank goes first: by default, an operator's request.
        """
        task = asyncio.create_task(self._act(target, plan, rank), name=f"scale {target.key.label}")
        self._in_flight.add(task)
        task.add_done_callback(self._forget)
        await asyncio.wait([task])
        if task.cancelled():
            raise BlockedError(Reason.UNSETTLED, "this server lost the lead")
        return task.result()

    def _forget(self, task: asyncio.Task[Event | None]) -> None:
        self._in_flight.discard(task)
        error = None if task.cancelled() else task.exception()
        # Its caller, who would report the error, may be gone.
        if error and not isinstance(error, BlockedError):
            log.debug("a scaling ended early", task=task.get_name(), error=repr(error))

    async def finish(self) -> None:
        """Begins nothing more, and waits for the calls under way."""
        self._gate.closed = True
        if self._in_flight:
            await asyncio.wait(self._in_flight)

    async def abandon(self) -> None:
        """Ends the calls under way, as the term is over. Open intents are the next leader's to settle."""
        for task in self._in_flight:
            task.cancel()
        await asyncio.gather(*self._in_flight, return_exceptions=True)

    async def settle(self, target: AnyTarget) -> None:
        """Closes the intents whose target has moved on. Until it does, their call could still land."""
        revision = target.revision()
        indexes = {intent.index for intent in self._open_intents(target.key.job_key).values()}
        has_not_moved = isinstance(revision, Revision) and indexes == {revision.index}
        lock = self._lock(target.key)
        if has_not_moved or lock.locked():
            return
        async with lock:
            await self._settle(target)

    async def call_off(self, target: AnyTarget, event_id: str, intent: Intent, why: str) -> None:
        """Records a promised event as failed, unless its call has been made. Raises StoreError."""
        name = (*target.key, event_id)
        async with self._lock(target.key):
            was_called = name in self._store.intents or name in self._store.events
            if not was_called:
                await self._store_event(target, event_id, intent, Outcome(self._now(), error=why))

    def _lock(self, key: TargetKey) -> asyncio.Lock:
        """A write to one of a job's groups changes the revision of all."""
        return self._locks.setdefault(key.job_key, asyncio.Lock())

    async def _act(self, target: AnyTarget, plan: Plan, rank: float) -> Event | None:
        conflict = BlockedError(Reason.DEPLOYING, "the job keeps changing")
        try:
            async with self._lock(target.key), self._slots[type(target)].turn(rank):
                for _ in range(ATTEMPTS):
                    self._gate.check_open()
                    revision = await target.refresh()
                    await self._settle(target)
                    step = await plan()
                    if not step or not revision:
                        return None
                    # If the target has changed meanwhile, the plan is not about the revision that we hold.
                    if target.revision() == revision:
                        try:
                            return await self._write(target, revision, step)
                        except ConflictError as error:
                            conflict = error
        except StoreError as error:
            raise BlockedError(Reason.STORE_FAILED, str(error)) from None
        raise conflict

    async def _write(self, target: AnyTarget, revision: Revision, step: Step) -> Event:
        """Passes the gate, stores the intent, makes the call, and records the event."""
        self._gate.check(target.key, target.policy().parsed.spec)
        intent = _intent(step, revision, self._now())
        event_id = self._repeated_event(target.key, intent) or step.event_id or str(uuid.uuid4())
        name: Name = (*target.key, event_id)
        is_repeat = name in self._store.intents
        await self._store.write(self._store.intents.put(name, intent))
        if step.evaluation:
            self._reporter.acting(target.key, event_id, step.evaluation, target.policy())

        try:
            eval_id = await target.act(step, event_id, intent, self._gate.check_lease)
        except CallUnderWayError:
            raise
        except BlockedError as error:
            # An earlier call with this intent may still land, so a repeat leaves it open.
            is_only_a_wait = error.reason is Reason.DEPLOYING or isinstance(error, ConflictError)
            if is_only_a_wait:
                if not is_repeat:
                    self._reporter.recorder.forget_action(target.key, event_id)
                    await self._store.write(self._store.intents.drop(name))
                raise
            if error.reason is not Reason.UNSETTLED and not is_repeat:
                await self._store_event(target, event_id, intent, Outcome(self._now(), error=error.detail))
            raise CallFailedError(error.reason, error.detail) from None
        outcome = Outcome(self._now(), eval_id)
        # The intent is still stored if this fails, so whoever leads next records the event.
        with contextlib.suppress(StoreError):
            await self._store_event(target, event_id, intent, outcome)
        return _event(event_id, intent, outcome)

    def _repeated_event(self, key: TargetKey, intent: Intent) -> str | None:
        """The ID of an open intent for the same change. Raises BlockedError if a call may be in flight."""
        repeated = None
        for name, earlier in self._open_intents(key.job_key).items():
            if earlier.index == intent.index and abs(intent.time - earlier.time) < CALL_TIMEOUT:
                raise BlockedError(Reason.UNSETTLED)
            # Of calls with one index at most one lands, so a repeat is the same event.
            if key_of(name) == key and earlier.is_for_the_same_as(intent):
                repeated = name[-1]
        return repeated

    def _open_intents(self, job: JobKey) -> dict[Name, Intent]:
        return {name: intent for name, intent in self._store.intents.items() if key_of(name).job_key == job}

    async def _settle(self, target: AnyTarget) -> None:
        for name, intent in self._open_intents(target.key.job_key).items():
            if key_of(name) != target.key:
                continue
            event_id = name[-1]
            if outcome := await target.settle(event_id, intent):
                await self._store_event(target, event_id, intent, outcome)

    async def _store_event(self, target: AnyTarget, event_id: str, intent: Intent, outcome: Outcome) -> None:
        """Replaces the intent with its event, in one write."""
        store = self._store
        name = (*target.key, event_id)
        if outcome.error:
            outcome = replace(outcome, error=hider_for(target.policy()).cleaned(outcome.error))
        event = _event(event_id, intent, outcome)
        edits = [store.intents.drop(name), store.events.put(name, event), *target.edits_with(event_id)]
        before = store.latest.get(target.key)
        # One that is stamped in the future came from a clock that was wrong, and is no later event.
        has_a_later = before and event.Time < before.Time <= self._now() * 1e9
        if not has_a_later:
            edits.append(store.latest.put(target.key, event))
        await store.write(*edits)
        self._reporter.acted(target.key, event, before)


def _intent(step: Step, revision: Revision, now: float) -> Intent:
    source = FROM_API if step.requested else FROM_AUTOSCALER
    intent = Intent(now, 0, 0, revision.index, revision.version, source, step.meta, step.account)
    if step.count is None or revision.count is None:
        return replace(intent, meta=step.meta | {DEED: step.message})
    return replace(intent, previous=revision.count, count=step.count)


def _event(event_id: str, intent: Intent, outcome: Outcome) -> Event:
    event = Event(
        ID=event_id,
        EvalID=outcome.eval_id,
        Source=intent.source,
        Time=int(outcome.time * 1e9),
        Status=FAILED if outcome.error else COMPLETED,
        Details=EventDetails(0, ""),
        Meta={**intent.meta, "error": outcome.error} if outcome.error else intent.meta,
        Why=intent.why or UNSET,
    )
    if intent.deed:
        return event
    count = intent.count if outcome.count is None else outcome.count
    change = count - intent.previous
    details = EventDetails(abs(change), "in" if change < 0 else "out")
    return replace(event, Details=details, From=intent.previous, To=count)
