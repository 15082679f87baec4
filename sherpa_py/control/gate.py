"""The one gate that every scale call and drain call passes: leadership, pauses and dry run.

A decision is told the same things beforehand, as its constraints, so that it can say why it waits.
"""

from collections.abc import Callable
from math import inf

from sherpa_py.decide.limits import Override
from sherpa_py.decide.model import Constraints, Observation
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.spec import Spec
from sherpa_py.policy.model import EVERYTHING, GroupKey
from sherpa_py.store.backend import NotLeaderError
from sherpa_py.store.records import COMPLETED
from sherpa_py.store.state import State
from sherpa_py.support.clock import SteadyClock
from sherpa_py.targets.base import BlockedError


class Gate:
    def __init__(self, leads: Callable[[], bool], state: State, dry_run: bool, now: SteadyClock) -> None:
        self.closed = False  # the server is stopping, or this term is over
        self._leads, self._state, self._dry_run, self._now = leads, state, dry_run, now
        # Scalings stamped in the future, and when first seen.
        self._ahead: dict[GroupKey, dict[float, float]] = {}

    def check_lease(self) -> None:
        """Runs in the thread that makes the call, as the last thing before it."""
        if not self._leads():
            raise NotLeaderError

    def check_open(self) -> None:
        if self.closed:
            raise NotLeaderError
        self.check_lease()

    def check(self, key: GroupKey, spec: Spec | None) -> None:
        self.check_open()
        if self.pause(key):
            raise BlockedError(Reason.PAUSED, "now")
        if self._dry_run or (spec and spec.dry_run):
            raise BlockedError(Reason.DRY_RUN)

    def allows_drain(self, key: GroupKey, undoing: bool) -> bool:
        """Calling one off is `undoing`: a pause asks for that, and can't forbid it."""
        return not self.closed and self._leads() and not self._dry_run and (undoing or not self.pause(key))

    def made(self, key: GroupKey, event_id: str) -> bool:
        """Whether a scale call came from this store. A dry run works on a copy, and competes with nobody."""
        state, name, latest = self._state, (*key, event_id), self._state.latest.get(key)
        recorded = name in state.events or bool(latest and event_id == latest.ID)
        return self._dry_run or name in state.intents or recorded

    def pause(self, key: GroupKey) -> Override | None:
        """Of the pauses that cover the target, the one that lasts longest."""
        if not self._state.pauses:
            return None
        pauses = (self._state.pauses.get(scope) for scope in (key, key.job_key.group(""), EVERYTHING))
        lasting = [pause for pause in pauses if pause and pause.lasts(self._now())]
        return max(lasting, key=lambda pause: pause.until or inf, default=None)

    def pin(self, key: GroupKey) -> Override | None:
        pin = self._state.pins.get(key)
        return pin if pin and pin.lasts(self._now()) else None

    def constraints(self, key: GroupKey, spec: Spec, seen: Observation) -> Constraints:
        limits = [*spec.limits_at(time_of_day := self._now.time_of_day()), *seen.limits]
        if pin := self.pin(key):
            limits.append(pin.limit)
        latest = self._state.latest.get(key)
        ours = latest if latest and latest.Status == COMPLETED else None
        was_out = (
            ours.Details.Direction == "out" if ours and ours.seconds > seen.scaled_at else seen.scaled_out
        )
        last_scaled = self._last_scaled(key, ours.seconds if ours else -inf, seen.scaled_at)
        request = self._state.requests.get(key)
        return Constraints(limits, self.pause(key), last_scaled, was_out, time_of_day, request)

    def _last_scaled(self, key: GroupKey, *stamps: float) -> float:
        """A time from the future counts from when it was first seen."""
        if (now := self._now()) >= max(stamps) and key not in self._ahead:
            return max(stamps)
        self._ahead[key] = seen = {
            t: at for t, at in self._ahead.get(key, {}).items() if t > now or t in stamps
        }
        return max(seen.setdefault(t, now) if t > now else seen.get(t, t) for t in stamps)

    def forget(self, key: GroupKey) -> None:
        self._ahead.pop(key, None)
