"""The only code that writes to Nomad: record the intent, make the call, record the outcome."""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

import structlog
from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.reasons import Reason
from sherpa_py.engine.facts import Facts
from sherpa_py.engine.gate import BlockedError, Gate
from sherpa_py.engine.jobs import JobView
from sherpa_py.nomad.calls import CALL_TIMEOUT
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.model import GroupKey, JobKey
from sherpa_py.store.backend import StoreError
from sherpa_py.store.records import COMPLETED, FAILED, Event, EventDetails, Intent, Name, group_of

log = structlog.get_logger()

ATTEMPTS = 3


class Step(Struct, frozen=True):
    count: int
    source: str
    message: str
    meta: dict[str, str]


# Called with the job's turn taken and the job freshly read. It says what to do now, if anything.
Plan = Callable[[], Awaitable[Step | None]]
# Told each outcome, with the group's event before it.
Listener = Callable[[GroupKey, Event, Intent, Event | None], None]


class Scaler:
    def __init__(self, gate: Gate, facts: Facts, on_event: Listener) -> None:
        self._gate = gate
        self._facts = facts
        self._fleet, self._state = facts.fleet, facts.state
        self._on_event = on_event
        self._turns: WeakValueDictionary[JobKey, asyncio.Lock] = WeakValueDictionary()
        self._slots = asyncio.Semaphore(facts.settings.jobs_at_once)
        self._in_flight: set[asyncio.Task[Event | None]] = set()

    async def scale(self, key: GroupKey, plan: Plan) -> Event | None:
        """Raises BlockedError. Once begun, the action is finished even if the caller goes away."""
        task = asyncio.create_task(self._scale(key, plan), name=f"scale {key.label}")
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
            await asyncio.wait(self._in_flight, timeout=2 * CALL_TIMEOUT)

    async def abandon(self) -> None:
        """The term is over. Open intents are the next leader's to settle."""
        for task in self._in_flight:
            task.cancel()
        await asyncio.gather(*self._in_flight, return_exceptions=True)

    async def settle(self) -> None:
        """Close the intents whose job has moved on. Until it does, their call could still land."""
        for name, intent in list(self._state.intents.items()):
            key = group_of(name).job_key
            view = self._fleet.jobs.get(key)
            if not self._fleet.nomad.settings.watches(key.namespace) or self._turn(key).locked():
                continue
            if name in self._state.intents and not (
                view and view.job.modify_index == intent.job_modify_index
            ):
                async with self._turn(key):
                    await self._settle(key, await self._fleet.refresh(key))

    def _turn(self, key: JobKey) -> asyncio.Lock:
        return self._turns.setdefault(key, asyncio.Lock())

    async def _scale(self, key: GroupKey, plan: Plan) -> Event | None:
        try:
            async with self._turn(key.job_key), self._slots:
                for _ in range(ATTEMPTS):
                    self._gate.check_open()
                    view = await self._fleet.refresh(key.job_key)
                    await self._settle(key.job_key, view)
                    step = await plan()
                    if not step or not view:
                        return None
                    # If the job has changed meanwhile, the plan is not about the index that we hold.
                    if self._fleet.jobs.get(key.job_key) is view and (
                        event := await self._act(key, view, step)
                    ):
                        return event
        except NomadError as error:
            raise BlockedError(Reason.NOMAD_FAILED, str(error)) from None
        except StoreError as error:
            raise BlockedError(Reason.STORE_FAILED, str(error)) from None
        raise BlockedError(Reason.DEPLOYING, "the job keeps changing")

    async def _act(self, key: GroupKey, view: JobView, step: Step) -> Event | None:
        """None when the plan must be made again."""
        self._gate.check(key)
        job, now = view.job, self._facts.now()
        previous = job.groups[key.group].count
        intent = Intent(now, previous, step.count, job.modify_index, job.version, step.source, step.meta)
        name: Name = (*key, str(uuid.uuid4()))
        for open_name, earlier in self._open_intents(job.key):
            if abs(now - earlier.time) < CALL_TIMEOUT:
                raise BlockedError(Reason.UNSETTLED)
            # Of calls with one index at most one lands, so a repeat is the same event.
            if group_of(open_name) == key and (earlier.count, earlier.source) == (step.count, step.source):
                name = open_name
        repeat = name in self._state.intents
        await self._state.write(self._state.intents.put(name, intent))

        try:
            eval_id = await self._fleet.nomad.scale(
                key, step.count, job.modify_index, name[3], step.message, step.meta, self._gate.check_lease
            )
        except NomadError as error:
            if limit := error.job_max_count:
                self._fleet.learn_limit(limit)
            # A count that was too high already can't be planned around, so that is a failure like any other.
            replan = error.conflict or bool(limit and step.count > previous)
            waits = replan or error.deploying
            if error.refused and not repeat and waits:
                await self._state.write(self._state.intents.drop(name))
            elif error.refused and not repeat:
                await self._record(name, intent, FAILED, self._facts.now(), error=str(error))
            if replan:
                return None
            reason = Reason.NOMAD_FAILED if error.refused else Reason.UNSETTLED
            raise BlockedError(Reason.DEPLOYING if waits else reason, str(error), sent=not waits) from None
        finally:
            self._fleet.want(job.key)
        now = self._facts.now()
        # The intent is still stored if this fails, so whoever leads next records the event.
        with contextlib.suppress(StoreError):
            await self._record(name, intent, COMPLETED, now, eval_id)
        return _event(name, intent, COMPLETED, now, eval_id)

    def _open_intents(self, key: JobKey) -> list[tuple[Name, Intent]]:
        return [(name, intent) for name, intent in self._state.intents.items() if name[:2] == key]

    async def _settle(self, key: JobKey, view: JobView | None) -> None:
        for name, intent in self._open_intents(key):
            scalings = (view.scalings or {}) if view else {}
            if landed := next((s for s in scalings.get(name[2], ()) if s.event_id == name[3]), None):
                await self._record(name, intent, COMPLETED, landed.time, landed.eval_id)
            elif view and view.job.modify_index == intent.job_modify_index:
                continue
            elif view and await self._applied_without_event(view, name[2], intent):
                await self._record(name, intent, COMPLETED, view.job.submitted_at)
            else:
                await self._record(name, intent, FAILED, intent.time, error="the call never reached Nomad")

    async def _applied_without_event(self, view: JobView, group: str, intent: Intent) -> bool:
        """Nomad writes the job and then the event, and can be stopped in between."""
        job, now = view.job, view.job.groups.get(group)
        if job.version != intent.job_version + 1 or not now or now.count != intent.count:
            return False
        if view.made_by_scaling(view.scalings or {}):
            return False
        # A release can happen to carry the same count.
        return any(r.version == job.version and r.scaled for r in await self._fleet.nomad.releases(job.key))

    async def _record(
        self, name: Name, intent: Intent, status: str, time: float, eval_id: str = "", error: str = ""
    ) -> None:
        state, key = self._state, group_of(name)
        event = _event(name, intent, status, time, eval_id)
        if error:
            event = replace(event, Meta={**intent.meta, "error": error})
        edits = [state.intents.drop(name), state.events.put(name, event)]
        before = state.latest.get(key)
        if not before or not event.Time < before.Time <= self._facts.now() * 1e9:
            edits.append(state.latest.put(key, event))
        await state.write(*edits)
        self._on_event(key, event, intent, before)


def _event(name: Name, intent: Intent, status: str, time: float, eval_id: str) -> Event:
    change = intent.count - intent.previous
    details = EventDetails(abs(change), "in" if change < 0 else "out")
    return Event(name[3], eval_id, intent.source, int(time * 1e9), status, details, intent.meta)
