"""A pool's calls to its provider, and what became of them.

A provider has no index that would void a late call. So while an intent is open nothing else is asked of it,
and the intent is closed only when the provider's status shows the change, or the call's time is up. A write
runs as a task of its own, since it may take minutes.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any

from sherpa_py.decide.pool.model import Machines
from sherpa_py.decide.pool.observation import Call, Setback
from sherpa_py.decide.pool.settings import PoolSpec
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.reasons import Reason
from sherpa_py.store.records import Intent
from sherpa_py.support.tasks import Clock, backoff
from sherpa_py.targets.base import BlockedError, Outcome
from sherpa_py.targets.pool.providers.base import Provider, ProviderError

STATUS_LIMIT = 30
QUICK = 5  # seconds that an evaluation waits for a write
FIRST_PAUSE, LONGEST_PAUSE = 30, 900


def instances_of(meta: dict[str, str] | None) -> tuple[str, ...]:
    return tuple((meta or {}).get("instances", "").split())


class Orders:
    def __init__(self, now: Clock) -> None:
        self.machines: Machines | Unknown = Unknown("")
        self.read_at = 0.0  # when that read began
        self._now = now
        self._setback: Setback | None = None
        self._failures = 0
        self._call: tuple[str, asyncio.Task[ProviderError | None]] | None = None  # with its event's ID
        self._ended_at = 0.0
        self._patience: float = 60

    async def read(self, provider: Provider, pool: PoolSpec) -> None:
        began = self._now()
        self._patience = pool.call_timeout + (pool.drain_deadline if provider.drains else 0)
        try:
            async with asyncio.timeout(STATUS_LIMIT):
                self.machines = await provider.status(pool.config)
        except (ProviderError, TimeoutError) as error:
            self.machines = Unknown(str(error) or f"its status took over {STATUS_LIMIT} s")
        self.read_at = began

    def forget(self) -> None:
        self.machines, self.read_at = Unknown(""), self._now()

    @property
    def setback(self) -> Setback | None:
        return self._setback if self._setback and self._now() < self._setback.until else None

    def set_back(self, reason: Reason, cause: str, outward: bool = False) -> None:
        self._failures += 1
        until = self._now() + backoff(self._failures, LONGEST_PAUSE, FIRST_PAUSE)
        self._setback = Setback(reason, cause, until, outward)

    def _succeeded(self) -> None:
        self._failures, self._setback = 0, None

    async def send(self, provider: Provider, pool: PoolSpec, event_id: str, intent: Intent) -> None:
        """Raises BlockedError unless the provider has said that it is done."""
        outward, instances = intent.count > intent.previous, instances_of(intent.meta)
        if outward or provider.drains:
            write = provider.resize(pool.config, intent.count, intent.previous)
        elif instances:
            write = provider.remove(pool.config, instances)
        else:
            raise BlockedError(Reason.NOT_SCALABLE, "a pool shrinks only by its policy or a pin")
        task = asyncio.create_task(self._write(write, outward), name="provider call")
        self._call = event_id, task
        await asyncio.wait([task], timeout=QUICK)
        if not task.done():
            raise BlockedError(Reason.UNREADY, f"the provider's change to {intent.count} is not over yet")
        if error := task.result():
            raise BlockedError(Reason.PROVIDER_FAILED if error.refused else Reason.UNSETTLED, str(error))

    async def _write(self, write: Coroutine[Any, Any, None], outward: bool) -> ProviderError | None:
        try:
            await write
        except Exception as error:
            fault = ProviderError(f"Sherpa failed ({type(error).__name__}); report this")
            failure = error if isinstance(error, ProviderError) else fault
            self.set_back(Reason.PROVIDER_FAILED, str(failure), outward)
            return failure
        finally:
            self._ended_at = self._now()
        self._succeeded()
        return None

    async def finish(self) -> None:
        if self._call:
            await asyncio.wait([self._call[1]])

    def _task(self, event_id: str) -> asyncio.Task[ProviderError | None] | None:
        return self._call[1] if self._call and self._call[0] == event_id else None

    def call(self, event_id: str, intent: Intent) -> Call:
        task = self._task(event_id)
        error = task.result() if task and task.done() else None
        return Call(intent.count, instances_of(intent.meta), str(error or ""))

    def outcome(self, event_id: str, intent: Intent) -> Outcome | None:
        """From the last status, so that a provider which hangs holds up no other target's intents."""
        task, now = self._task(event_id), self._now()
        if task and not task.done():
            return None
        if task and not task.result():
            return Outcome(self._ended_at)
        if task and self.read_at < self._ended_at:
            return None
        if isinstance(self.machines, Machines) and _shows(self.machines, intent):
            self._succeeded()
            return Outcome(now)
        if task:
            return Outcome(now, error=str(task.result()))
        # The last leader's call may still be running.
        if not self.read_at or abs(self.read_at - intent.time) < self._patience:
            return None
        return Outcome(now, error="the provider does not show the change")


def _shows(machines: Machines, intent: Intent) -> bool:
    if intent.count > intent.previous:
        return machines.desired >= intent.count
    if machines.instances is None:
        return machines.desired <= intent.count
    return machines.desired <= intent.count or not {*instances_of(intent.meta)} & {*machines.instances}
