"""A pool's calls to its provider, and what became of them.

A provider has no index that would void a late call. So while an intent is open nothing else is asked of it,
and the intent is closed only when the provider's status shows the change, or the call's time is up. That
holds for a call that ends well too, since it may have changed nothing. A write runs as a task of its own,
since it may take minutes.
"""

import asyncio
from collections.abc import Coroutine
from math import inf
from typing import Any

from sherpa_py.core.target import BlockedError, Outcome
from sherpa_py.kinds.pool.decide.decision import EndInstances, PoolAction
from sherpa_py.kinds.pool.decide.observation import LastOrder, OpenCall, Setback
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.kinds.pool.decide.trust import with_all_instances
from sherpa_py.kinds.providers import Provider, ProviderError
from sherpa_py.model.nodes import Machines
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.store.schema import COMPLETED, Event, Intent
from sherpa_py.support.tasks import Clock, backoff
from sherpa_py.support.text import duration

STATUS_LIMIT = 30
QUICK = 5  # seconds that an evaluation waits for a write
FIRST_PAUSE, LONGEST_PAUSE = 30, 900
SHOWS_WITHIN = 120  # seconds that a status gets to show a write that ended well
LONGEST_UNREADY = 1200  # after which a provider that gives no count has failed


def instances_of(meta: dict[str, str] | None) -> tuple[str, ...]:
    return tuple((meta or {}).get("instances", "").split())


class Orders:
    def __init__(self, now: Clock, latest: Event | None) -> None:
        """`latest` is the pool's last event, which may be another leader's."""
        self.machines: Machines | Unknown = Unknown("")
        self.read_at = 0.0  # when that read began
        self.last_order = _order_in(latest)
        self._now = now
        self._unready_since: float | None = None
        self._setbacks: dict[bool, Setback] = {}  # by whether it is outward, as are the failures
        self._failures = {False: 0, True: 0}
        self._call: tuple[str, asyncio.Task[ProviderError | None]] | None = None  # with its event's ID
        self._ended_at = 0.0
        self._patience: float = 60

    async def read(self, provider: Provider, pool: PoolSettings) -> None:
        began = self._now()
        self._patience = pool.call_timeout + (pool.drain_time if provider.drains else 0)
        machines: Machines | Unknown
        try:
            async with asyncio.timeout(STATUS_LIMIT):
                machines = with_all_instances(await provider.status(pool.config))
        except (ProviderError, TimeoutError) as error:
            machines = Unknown(str(error) or f"its status took over {STATUS_LIMIT} s")
        if began < self.read_at:
            return  # a later read has overtaken it
        if isinstance(machines, Machines) and not machines.counted:
            machines = Unknown(machines.unready)
            self._unready_since = began if self._unready_since is None else self._unready_since
        else:
            self._unready_since = None
        self.machines, self.read_at = machines, began

    def counted(self) -> Machines:
        """The last status. Raises BlockedError if it gave no count."""
        if isinstance(self.machines, Machines):
            return self.machines
        if self._unready_since is None:
            raise BlockedError(Reason.PROVIDER_FAILED, self.machines.cause)
        is_working = self._call and not self._call[1].done()
        if is_working or self._now() - self._unready_since < LONGEST_UNREADY:
            raise BlockedError(Reason.UNREADY, self.machines.cause)
        text = f"{self.machines.cause}, and has not been for over {duration(LONGEST_UNREADY)}"
        raise BlockedError(Reason.PROVIDER_FAILED, text)

    def disbelieve(self, machines: Machines, why: str) -> None:
        if self.machines is machines:
            self.machines = Unknown(why)

    def forget(self) -> None:
        self.machines, self.read_at, self._unready_since = Unknown(""), self._now(), None

    @property
    def setbacks(self) -> tuple[Setback, ...]:
        return tuple(setback for setback in self._setbacks.values() if self._now() < setback.until)

    def set_back(self, reason: Reason, cause: str, outward: bool = False) -> None:
        self._failures[outward] += 1
        until = self._now() + backoff(self._failures[outward], LONGEST_PAUSE, FIRST_PAUSE)
        self._setbacks[outward] = Setback(reason, cause, until, outward)

    async def send(
        self, provider: Provider, pool: PoolSettings, action: PoolAction, event_id: str, intent: Intent
    ) -> None:
        """Raises BlockedError unless the provider's status shows that it is done."""
        task = asyncio.create_task(
            self._write(self._call_for(provider, pool, action, intent.previous), intent), name="provider call"
        )
        self._call = event_id, task
        await asyncio.wait([task], timeout=QUICK)
        if task.done():
            if error := task.result():
                raise BlockedError(Reason.PROVIDER_FAILED if error.refused else Reason.UNSETTLED, str(error))
            await self.read(provider, pool)
            if self._is_shown(intent):
                self._completed(intent)
                return
        raise BlockedError(Reason.UNREADY, f"the provider's change to {intent.count} is not over yet")

    def _call_for(
        self, provider: Provider, pool: PoolSettings, action: PoolAction, previous: int
    ) -> Coroutine[Any, Any, None]:
        if isinstance(action, EndInstances):
            return provider.remove(pool.config, action.instances)
        # Under its instances, the provider would choose which to end, and without a drain.
        if not provider.drains and action.count < len(self.counted().instances or ()):
            raise BlockedError(Reason.NOT_SCALABLE, "a resize never lowers a pool under its instances")
        return provider.resize(pool.config, action.count, previous)

    async def _write(self, write: Coroutine[Any, Any, None], intent: Intent) -> ProviderError | None:
        failure = None
        try:
            await write
        except ProviderError as error:
            failure = error
        except Exception as error:
            failure = ProviderError(f"Sherpa failed ({type(error).__name__}); report this")
        finally:
            self._ended_at = self._now()
        if failure:
            self.set_back(Reason.PROVIDER_FAILED, str(failure), _is_outward(intent))
        if _is_outward(intent) and not (failure and failure.refused):
            self.last_order = LastOrder(intent.count, self._ended_at)
        return failure

    def _completed(self, intent: Intent) -> None:
        outward = _is_outward(intent)
        self._failures[outward] = 0
        self._setbacks.pop(outward, None)
        if not outward:  # an order that no status shows yet may still stand, less this change
            left = self.last_order.count - (intent.previous - intent.count)
            self.last_order = LastOrder(max(left, intent.count), self.last_order.time)

    async def finish(self) -> None:
        if self._call:
            await asyncio.wait([self._call[1]])

    def _task(self, event_id: str) -> asyncio.Task[ProviderError | None] | None:
        return self._call[1] if self._call and self._call[0] == event_id else None

    def call(self, event_id: str, intent: Intent) -> OpenCall:
        task = self._task(event_id)
        error = task.result() if task and task.done() else None
        return OpenCall(intent.count, instances_of(intent.meta), str(error or ""))

    def outcome(self, event_id: str, intent: Intent) -> Outcome | None:
        """From the last status, so that a provider which hangs holds up no other target's intents."""
        task, now = self._task(event_id), self._now()
        if not task:
            return self._outcome_of_inherited(intent)
        if not task.done() or self.read_at < self._ended_at:
            return None
        if self._is_shown(intent):
            self._completed(intent)
            return Outcome(self._ended_at)
        if error := task.result():
            return Outcome(now, error=str(error))
        waited = self.read_at - self._ended_at
        if isinstance(self.machines, Unknown):  # the provider's word is all that there is
            return Outcome(self._ended_at) if waited >= LONGEST_UNREADY else None
        if waited < SHOWS_WITHIN:
            return None
        why = f"it took the change to {intent.count}, but its status still says {self.machines.desired}"
        self.set_back(Reason.PROVIDER_FAILED, why, _is_outward(intent))
        return Outcome(now, error=why)

    def _outcome_of_inherited(self, intent: Intent) -> Outcome | None:
        """The last leader's call may still be running."""
        now = self._now()
        if _is_outward(intent):
            self.last_order = LastOrder(intent.count, now)
        if self._is_shown(intent):
            self._completed(intent)
            return Outcome(now)
        if not self.read_at or abs(self.read_at - intent.time) < self._patience:
            return None
        return Outcome(now, error="the provider does not show the change")

    def _is_shown(self, intent: Intent) -> bool:
        machines, instances = self.machines, instances_of(intent.meta)
        if isinstance(machines, Unknown):
            return False
        if _is_outward(intent):
            return machines.desired >= intent.count
        if machines.instances is None:  # a plugin takes a shorter step if it finds too few nodes
            return machines.desired < intent.previous
        if instances and {*instances}.isdisjoint(machines.instances):
            return True
        return machines.desired <= intent.count


def _is_outward(intent: Intent) -> bool:
    return intent.count > intent.previous


def _order_in(event: Event | None) -> LastOrder:
    if not event or not isinstance(event.To, int):
        return LastOrder()
    if event.Details.Direction == "out":
        return LastOrder(event.To, event.seconds)
    return LastOrder(event.To if event.Status == COMPLETED else event.To + event.Details.Count, -inf)
