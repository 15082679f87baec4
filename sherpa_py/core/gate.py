"""The one gate that every action and every drain passes: leadership, pauses and dry run.

A decision is told of a pause beforehand, in its inputs, so that it can say why it waits.
"""

from collections.abc import Callable, Iterable

from sherpa_py.core.target import BlockedError
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Override, Pause, longest
from sherpa_py.model.policy import Spec
from sherpa_py.model.reasons import Reason
from sherpa_py.store.backend import NotLeaderError
from sherpa_py.store.schema import key_of
from sherpa_py.store.view import StoreView
from sherpa_py.support.tasks import Clock


class Gate:
    def __init__(self, leads: Callable[[], bool], store: StoreView, dry_run: bool, now: Clock) -> None:
        self.closed = False  # the server is stopping, or this term is over
        self._leads = leads
        self._store = store
        self._dry_run = dry_run
        self._now = now
        # By target, the times of actions that were stamped in the future, and when each was first seen.
        self._ahead: dict[TargetKey, dict[float, float]] = {}

    def check_lease(self) -> None:
        """Runs in the thread that makes the call, as the last thing before it."""
        if not self._leads():
            raise NotLeaderError

    def check_open(self) -> None:
        if self.closed:
            raise NotLeaderError
        self.check_lease()

    def check(self, key: TargetKey, spec: Spec | None) -> None:
        self.check_open()
        if self.pause(key):
            raise BlockedError(Reason.PAUSED, "now")
        if self._dry_run or (spec and spec.dry_run):
            raise BlockedError(Reason.DRY_RUN)

    def allows_without_intent(self, key: TargetKey, despite_pause: bool) -> bool:
        """Whether a write that is no action may be made, such as a drain.

        A pause does not forbid undoing a drain, which it asks for, nor purging a node that has gone.
        """
        if self.closed or self._dry_run or not self._leads():
            return False
        return despite_pause or not self.pause(key)

    def made(self, key: TargetKey, event_id: str) -> bool:
        """Whether a scale call came from this store. A dry run works on a copy, and competes with nobody."""
        name = (*key, event_id)
        if self._dry_run or name in self._store.intents or name in self._store.events:
            return True
        latest = self._store.latest.get(key)
        return latest is not None and event_id == latest.ID

    def pause(self, key: TargetKey) -> Override | None:
        """Of the pauses that cover the target, the one that lasts longest."""
        return longest(self.pauses(key)) if self._store.pauses else None

    def pauses(self, key: TargetKey) -> tuple[Pause, ...]:
        """The pauses that cover the target, narrowest first."""
        if not self._store.pauses:
            return ()
        return self._lasting(key.scopes)

    def wide_pauses(self) -> tuple[Pause, ...]:
        """The pause of everything, and those of whole namespaces."""
        scopes = map(key_of, sorted(self._store.pauses))
        return self._lasting(scope for scope in scopes if not scope.job)

    def _lasting(self, scopes: Iterable[TargetKey]) -> tuple[Pause, ...]:
        stored = self._store.pauses
        pauses = [Pause(scope, stored[scope]) for scope in scopes if scope in stored]
        return tuple(pause for pause in pauses if pause.override.lasts(self._now()))

    def pin(self, key: TargetKey) -> Override | None:
        pin = self._store.pins.get(key)
        return pin if pin and pin.lasts(self._now()) else None

    def latest_of(self, key: TargetKey, *times: float) -> float:
        """The latest time of a target's actions. One from the future counts from when it was first seen."""
        now = self._now()
        if key not in self._ahead and max(times) <= now:
            return max(times)
        known = self._ahead.get(key, {})
        first_seen = {time: seen for time, seen in known.items() if time > now or time in times}
        for time in times:
            if time > now:
                first_seen.setdefault(time, now)
        self._ahead[key] = first_seen
        return max(first_seen.get(time, time) for time in times)

    def forget(self, key: TargetKey) -> None:
        self._ahead.pop(key, None)
