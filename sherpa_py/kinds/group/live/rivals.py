"""Notices a Sherpa server that scales a job from another store.

Every scale call leaves its event's ID in Nomad, so an ID that our store doesn't know is another store's. That
holds only for a fresh call: an old one's event may have expired, or belong to a store that this one replaced.
So a call counts only if it came after the first version of the job that this term saw, and is judged once.
All of those times are Nomad's.
"""

from collections.abc import Callable
from math import inf, nextafter

from sherpa_py.cluster.jobs import JobView
from sherpa_py.kinds.group.decide.observation import Rival
from sherpa_py.model.keys import TargetKey

REPORTED_FOR = 3600

Ours = Callable[[TargetKey, str], bool]  # whether a group's event ID is known


class Rivals:
    __slots__ = ("_first_index", "_noticed_at", "_ours", "_rival", "_since")

    def __init__(self, ours: Ours) -> None:
        self._ours = ours
        self._first_index: int | None = None
        self._since, self._noticed_at = inf, -inf
        self._rival: Rival | None = None

    def latest(self, view: JobView, now: float) -> Rival | None:
        if self._first_index is None:
            self._first_index = view.job.modify_index
        elif self._since == inf and view.job.modify_index != self._first_index:
            self._since = view.job.submitted_at
        since = self._since
        for group, scalings in view.scalings.items() if view.scalings else ():
            if scalings and (last := scalings[0]).time >= since:
                self._since = max(self._since, nextafter(last.time, inf))
                if last.event_id and not self._ours(view.job.key.group(group), last.event_id):
                    self._rival, self._noticed_at = Rival(group, last), now
        return self._rival if now - self._noticed_at < REPORTED_FOR else None
