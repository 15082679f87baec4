"""The calls that change a pool at its provider, and what became of them.

A provider has no index that would void a late call. So while an intent is open nothing else is asked of it,
and the intent is closed only when the provider's status shows the change, or the call's time is up. That
holds for a call that ends well too, since it may have changed nothing. A call runs as a task of its own,
since it may take minutes.
"""

import asyncio
from collections.abc import Awaitable
from math import inf
from typing import NamedTuple

from sherpa_py.core.target import BlockedError, CallUnderWayError, Outcome
from sherpa_py.kinds.pool.decide.decision import EndInstances, PoolAction
from sherpa_py.kinds.pool.decide.observation import LastOrder, OpenCall, Setback
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.kinds.pool.live.provider_status import LONGEST_UNREADY, ProviderStatus
from sherpa_py.kinds.providers import Provider, ProviderError
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.store.schema import COMPLETED, Event, Intent
from sherpa_py.support.tasks import Clock, backoff

QUICK = 5  # seconds that an evaluation waits for a call
SHOWS_WITHIN = 120  # seconds that a status gets to show a call that ended well
FIRST_PAUSE = 30  # seconds after a failure before its direction is tried again
LONGEST_PAUSE = 900

_CallTask = asyncio.Task[ProviderError | None]


class _SentCall(NamedTuple):
    event_id: str
    task: _CallTask


def instances_of(meta: dict[str, str] | None) -> tuple[str, ...]:
    """Returns the instances that an intent or an event says it ends."""
    return tuple((meta or {}).get("instances", "").split())


class ProviderCalls:
    def __init__(self, status: ProviderStatus, now: Clock, latest: Event | None) -> None:
        """`latest` is the pool's last event, which may be another leader's."""
        self.last_order = _last_order_in(latest)
        self._status = status
        self._now = now
        self._setbacks: dict[bool, Setback] = {}  # by whether it is outward
        self._failures = {False: 0, True: 0}  # in a row, by whether they were outward
        self._last_call: _SentCall | None = None
        self._ended_at = 0.0  # of the last call

    # Making a call

    async def send(
        self, provider: Provider, pool: PoolSettings, action: PoolAction, event_id: str, intent: Intent
    ) -> None:
        """Makes the action's call. Raises BlockedError unless the provider's status soon shows it done."""
        if isinstance(action, EndInstances):
            call = provider.remove(pool.config, action.instances)
        else:
            self._refuse_to_end_undrained(provider, action.count)
            call = provider.resize(pool.config, action.count, intent.previous)
        task = asyncio.create_task(self._run(call, intent), name="provider call")
        self._last_call = _SentCall(event_id, task)

        await asyncio.wait([task], timeout=QUICK)
        not_over = CallUnderWayError(f"the provider's change to {intent.count} is not over yet")
        if not task.done():
            raise not_over
        if error := task.result():
            raise BlockedError(Reason.PROVIDER_FAILED if error.refused else Reason.UNSETTLED, str(error))
        await self._status.read(provider, pool)
        if not self._is_shown(intent):
            raise not_over
        self._note_success(intent)

    def _refuse_to_end_undrained(self, provider: Provider, count: int) -> None:
        """Under its instances, the provider would choose which to end, and without a drain."""
        if provider.drains:
            return
        if count < len(self._status.counted(self.is_running).instances or ()):
            raise BlockedError(Reason.NOT_SCALABLE, "a resize never lowers a pool under its instances")

    async def _run(self, call: Awaitable[None], intent: Intent) -> ProviderError | None:
        """Waits for the call to end, and returns its failure."""
        failure = None
        try:
            await call
        except ProviderError as error:
            failure = error
        except Exception as error:
            failure = ProviderError(f"Sherpa failed ({type(error).__name__}); report this")
        finally:
            self._ended_at = self._now()
        if failure:
            self.set_back(Reason.PROVIDER_FAILED, str(failure), _is_outward(intent))
        was_refused = failure is not None and failure.refused
        if _is_outward(intent) and not was_refused:
            self.last_order = LastOrder(intent.count, self._ended_at)
        return failure

    @property
    def is_running(self) -> bool:
        return self._last_call is not None and not self._last_call.task.done()

    async def finish(self) -> None:
        """Waits for a call that is still running."""
        if self._last_call:
            await asyncio.wait([self._last_call.task])

    # Finding out what became of it

    def open_call(self, event_id: str, intent: Intent) -> OpenCall:
        """Describes an open intent for the decision."""
        task = self._task_of(event_id)
        error = task.result() if task and task.done() else None
        return OpenCall(intent.count, instances_of(intent.meta), str(error or ""))

    def outcome(self, event_id: str, intent: Intent) -> Outcome | None:
        """Returns what became of an intent, or None if that is not known yet.

        It goes by the last status, so that a provider which hangs holds up no other target's intents.
        """
        task = self._task_of(event_id)
        if not task:
            return self._outcome_of_inherited(intent)
        if not task.done() or self._status.read_at < self._ended_at:
            return None
        if self._is_shown(intent):
            self._note_success(intent)
            return Outcome(self._ended_at)
        if error := task.result():
            return Outcome(self._now(), error=str(error))
        return self._outcome_of_unshown(intent)

    def _outcome_of_unshown(self, intent: Intent) -> Outcome | None:
        """The call ended well, but no status has shown its change."""
        machines = self._status.machines
        waited = self._status.read_at - self._ended_at
        if isinstance(machines, Unknown):
            # In the end, the provider's word is all that there is.
            return Outcome(self._ended_at) if waited >= LONGEST_UNREADY else None
        if waited < SHOWS_WITHIN:
            return None
        why = f"it took the change to {intent.count}, but its status still says {machines.desired}"
        self.set_back(Reason.PROVIDER_FAILED, why, _is_outward(intent))
        return Outcome(self._now(), error=why)

    def _outcome_of_inherited(self, intent: Intent) -> Outcome | None:
        """The intent is the last leader's, whose call may still be running."""
        now = self._now()
        if _is_outward(intent):
            self.last_order = LastOrder(intent.count, now)
        if self._is_shown(intent):
            self._note_success(intent)
            return Outcome(now)
        read_at = self._status.read_at
        if not read_at or abs(read_at - intent.time) < self._status.longest_call:
            return None
        return Outcome(now, error="the provider does not show the change")

    def _is_shown(self, intent: Intent) -> bool:
        """Whether the last status shows the intent's change."""
        machines = self._status.machines
        if isinstance(machines, Unknown):
            return False
        if _is_outward(intent):
            return machines.desired >= intent.count
        if machines.instances is None:  # A plugin takes a shorter step if it finds too few nodes.
            return machines.desired < intent.previous
        to_end = set(instances_of(intent.meta))
        if to_end and to_end.isdisjoint(machines.instances):
            return True
        return machines.desired <= intent.count

    def _task_of(self, event_id: str) -> _CallTask | None:
        if self._last_call and self._last_call.event_id == event_id:
            return self._last_call.task
        return None

    # What a call leaves for later decisions

    @property
    def setbacks(self) -> tuple[Setback, ...]:
        return tuple(setback for setback in self._setbacks.values() if self._now() < setback.until)

    def set_back(self, reason: Reason, cause: str, outward: bool = False) -> None:
        """Holds back one direction, for longer with each failure in a row."""
        self._failures[outward] += 1
        until = self._now() + backoff(self._failures[outward], LONGEST_PAUSE, FIRST_PAUSE)
        self._setbacks[outward] = Setback(reason, cause, until, outward)

    def _note_success(self, intent: Intent) -> None:
        outward = _is_outward(intent)
        self._failures[outward] = 0
        self._setbacks.pop(outward, None)
        if not outward:
            # An order that no status shows yet may still stand, less this change.
            still_ordered = self.last_order.count - (intent.previous - intent.count)
            self.last_order = LastOrder(max(still_ordered, intent.count), self.last_order.time)


def _is_outward(intent: Intent) -> bool:
    return intent.count > intent.previous


def _last_order_in(event: Event | None) -> LastOrder:
    if not event or not isinstance(event.To, int):
        return LastOrder()
    if event.Details.Direction == "out":
        return LastOrder(event.To, event.seconds)
    if event.Status == COMPLETED:
        return LastOrder(event.To, -inf)
    return LastOrder(event.To + event.Details.Count, -inf)  # The scale-in did not happen.
