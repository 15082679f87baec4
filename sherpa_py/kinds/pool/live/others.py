"""Notices the changes of a pool's count that Sherpa did not ask for, for their events.

A provider keeps no record that Sherpa reads, so a change is told from the count that was last seen, and has
the time at which it was noticed.
"""

from sherpa_py.kinds.services import Services
from sherpa_py.model.events import EventKind
from sherpa_py.model.keys import TargetKey
from sherpa_py.reporting.events.log import OthersScaling

LANDS_WITHIN = 600  # seconds after its event in which a change may still be our own call's


class OthersWatch:
    def __init__(self, key: TargetKey, services: Services) -> None:
        self._key = key
        self._services = services
        self._count: int | None = None  # that was last seen, unless a call of ours has been made since
        self._latest = services.store.latest.get(key)
        self._is_first_look = True

    def forget(self) -> None:
        """The count is about to change by our own call, or to be that of other instances."""
        self._count = None
        self._is_first_look = False

    def review(self, count: int, is_exact: bool) -> None:
        """Takes the provider's count, while no call is open. `is_exact`: our calls set just what they say."""
        services = self._services
        latest = services.store.latest.get(self._key)
        if latest != self._latest:
            self._latest = latest
            self.forget()
        if self._is_first_look and not services.events.is_whole:
            return
        previous = self._count_in_events() if self._is_first_look and is_exact else self._count
        self._count = count
        self._is_first_look = False
        if previous is None or previous == count:
            return
        now = services.now()
        may_be_ours = latest is not None and count == latest.To and now - latest.seconds < LANDS_WITHIN
        if not may_be_ours:
            summary = f"The provider's count went from {previous} to {count}, which Sherpa did not ask for."
            services.events.note_scaling(
                self._key, OthersScaling(now, previous, count, "provider_change", summary)
            )

    def _count_in_events(self) -> int | None:
        """The count that the last scaling left, which an earlier leader made or saw."""
        scalings = (
            event for event in self._services.events.of(self._key) if event.Kind is not EventKind.HOLD
        )
        last = next(scalings, None)
        return last.To if last and not last.Error else None
