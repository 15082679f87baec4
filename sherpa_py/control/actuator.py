"""The only code that changes a count.

An action takes its job's turn, reads the target afresh and has the decision made again, so that a write
always rests on the revision that it names. It then stores an intent, makes the call, and replaces the intent
with an event. A crash or a timeout leaves the intent open, and whoever leads next asks the target what became
of it. That is how each change gets exactly one event, and is never made twice.
"""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable
from math import inf
from weakref import WeakValueDictionary

import structlog
from msgspec import Struct

from sherpa_py.control.gate import Gate
from sherpa_py.decide.model import ScaleInRequest
from sherpa_py.decide.reasons import Reason
from sherpa_py.nomad.client import CALL_TIMEOUT
from sherpa_py.policy.model import GroupKey, JobKey
from sherpa_py.reporting.reporter import Reporter
from sherpa_py.store.backend import StoreError
from sherpa_py.store.records import COMPLETED, FAILED, FROM_API, Event, EventDetails, Intent, Name, group_of
from sherpa_py.store.state import State
from sherpa_py.support.priority import PrioritySemaphore
from sherpa_py.support.tasks import Clock
from sherpa_py.targets.base import BlockedError, ConflictError, Outcome, Revision, Target

log = structlog.get_logger()

ATTEMPTS = 3


class Step(Struct, frozen=True):
    count: int
    source: str
    message: str
    meta: dict[str, str]
    event_id: str | None = None  # if one has been promised


class CallFailedError(BlockedError):
    """The call was made, so the next one should wait."""


# Called with the job's turn taken and the target freshly read. It says what to do now, if anything.
Plan = Callable[[], Awaitable[Step | None]]


class Actuator:
    def __init__(self, gate: Gate, state: State, reporter: Reporter, jobs_at_once: int, now: Clock) -> None:
        self._gate, self._state, self._reporter, self._now = gate, state, reporter, now
        self._turns: WeakValueDictionary[JobKey, asyncio.Lock] = WeakValueDictionary()
        # Pools have slots of their own, so that slow providers hold up no group.
        self._slots = {is_pool: PrioritySemaphore(jobs_at_once) for is_pool in (False, True)}
        self._in_flight: set[asyncio.Task[Event | None]] = set()

    async def scale(self, target: Target, plan: Plan, rank: float = -inf) -> Event | None:
        """Raises BlockedError. Once begun, the action is finished even if the caller goes away.

        Of those that wait, the lowest rank goes first: by default, an operator's request.
        """
        task = asyncio.create_task(self._scale(target, plan, rank), name=f"scale {target.key.label}")
        self._in_flight.add(task)
        task.add_done_callback(self._forget)
        await asyncio.wait([task])
        if task.cancelled():
            raise BlockedError(Reason.UNSETTLED, "this server lost the lead")
        return task.result()

    def _forget(self, task: asyncio.Task[Event | None]) -> None:
        self._in_flight.discard(task)
        if not task.cancelled() and not isinstance(error := task.exception(), BlockedError | None):
            log.debug(
                "a scaling ended early", task=task.get_name(), error=repr(error)
            )  # its caller may be gone

    async def finish(self) -> None:
        """Begin nothing more, and wait for the calls under way."""
        self._gate.closed = True
        if self._in_flight:
            await asyncio.wait(self._in_flight)

    async def abandon(self) -> None:
        """The term is over. Open intents are the next leader's to settle."""
        for task in self._in_flight:
            task.cancel()
        await asyncio.gather(*self._in_flight, return_exceptions=True)

    async def settle(self, target: Target) -> None:
        """Close the intents whose target has moved on. Until it does, their call could still land."""
        revision, turn = target.revision(), self._turn(target.key)
        indexes = {intent.job_modify_index for intent in self._open_intents(target.key.job_key).values()}
        if not turn.locked() and not (isinstance(revision, Revision) and indexes == {revision.index}):
            async with turn:
                await self._settle(target)

    async def call_off(self, key: GroupKey, request: ScaleInRequest, why: str) -> None:
        """Ends a request with a failed event, unless its call has been made. Raises StoreError."""
        async with self._turn(key):
            called = (*key, request.event_id) in self._state.intents
            if called or self._state.requests.get(key) != request:
                return
            intent = Intent(request.time, request.previous, request.count, 0, 0, FROM_API, request.meta)
            await self._record(key, request.event_id, intent, Outcome(self._now(), error=why))

    def _turn(self, key: GroupKey) -> asyncio.Lock:
        return self._turns.setdefault(key.job_key, asyncio.Lock())

    async def _scale(self, target: Target, plan: Plan, rank: float) -> Event | None:
        try:
            async with self._turn(target.key), self._slots[target.key.is_pool].turn(rank):
                for _ in range(ATTEMPTS):
                    self._gate.check_open()
                    revision = await target.refresh()
                    await self._settle(target)
                    step = await plan()
                    if not step or not revision:
                        return None
                    # If the target has changed meanwhile, the plan is not about the revision that we hold.
                    if target.revision() == revision:
                        with contextlib.suppress(ConflictError):
                            return await self._act(target, revision, step)
        except StoreError as error:
            raise BlockedError(Reason.STORE_FAILED, str(error)) from None
        raise BlockedError(Reason.DEPLOYING, "the job keeps changing")

    async def _act(self, target: Target, revision: Revision, step: Step) -> Event:
        key, now, event_id = target.key, self._now(), step.event_id or str(uuid.uuid4())
        self._gate.check(key, target.policy().parsed.spec)
        intent = Intent(
            now, revision.count, step.count, revision.index, revision.version, step.source, step.meta
        )
        for (*group, open_id), earlier in self._open_intents(key.job_key).items():
            if earlier.job_modify_index == revision.index and abs(now - earlier.time) < CALL_TIMEOUT:
                raise BlockedError(Reason.UNSETTLED)
            # Of calls with one index at most one lands, so a repeat is the same event.
            if tuple(group) == key and (earlier.count, earlier.source) == (step.count, step.source):
                event_id = open_id
        name: Name = (*key, event_id)
        repeat = name in self._state.intents
        await self._state.write(self._state.intents.put(name, intent))

        try:
            eval_id = await target.apply(event_id, intent, step.message, self._gate.check_lease)
        except BlockedError as error:
            if error.reason is Reason.UNREADY:  # the call goes on, and so its intent stays
                raise
            if error.reason is Reason.DEPLOYING:  # a wait, and no failure
                if not repeat:
                    await self._state.write(self._state.intents.drop(name))
                raise
            if error.reason is not Reason.UNSETTLED and not repeat:
                await self._record(key, event_id, intent, Outcome(self._now(), error=error.detail))
            raise CallFailedError(error.reason, error.detail) from None
        outcome = Outcome(self._now(), eval_id)
        # The intent is still stored if this fails, so whoever leads next records the event.
        with contextlib.suppress(StoreError):
            await self._record(key, event_id, intent, outcome)
        return _event(event_id, intent, outcome)

    def _open_intents(self, job: JobKey) -> dict[Name, Intent]:
        return {name: intent for name, intent in self._state.intents.items() if group_of(name).job_key == job}

    async def _settle(self, target: Target) -> None:
        for (*group, event_id), intent in self._open_intents(target.key.job_key).items():
            if tuple(group) == target.key and (outcome := await target.settle(event_id, intent)):
                await self._record(target.key, event_id, intent, outcome)

    async def _record(self, key: GroupKey, event_id: str, intent: Intent, outcome: Outcome) -> None:
        state, event = self._state, _event(event_id, intent, outcome)
        edits = [state.intents.drop((*key, event_id)), state.events.put((*key, event_id), event)]
        request = state.requests.get(key)
        if request and request.event_id == event_id:
            edits.append(state.requests.drop(key))
        before = state.latest.get(key)
        if not before or not event.Time < before.Time <= self._now() * 1e9:
            edits.append(state.latest.put(key, event))
        await state.write(*edits)
        self._reporter.scaled(key, event, intent, before)


def _event(event_id: str, intent: Intent, outcome: Outcome) -> Event:
    change = intent.count - intent.previous
    details = EventDetails(abs(change), "in" if change < 0 else "out")
    status, meta = (
        (FAILED, {**intent.meta, "error": outcome.error}) if outcome.error else (COMPLETED, intent.meta)
    )
    return Event(
        event_id,
        outcome.eval_id,
        intent.source,
        int(outcome.time * 1e9),
        status,
        details,
        meta,
        intent.previous,
        intent.count,
    )
