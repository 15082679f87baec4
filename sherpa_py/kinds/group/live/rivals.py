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
        self._since = inf  # scale calls from this time on are yet to be judged
        self._noticed_at = -inf
        self._rival: Rival | None = None

    def latest(self, view: JobView, now: float) -> Rival | None:
        """The last call that another server made for any of the job's groups, if that is recent."""
        if self._first_index is None:
            self._first_index = view.job.modify_index
        elif self._since == inf and view.job.modify_index != self._first_index:
            self._since = view.job.submitted_at
        if view.scalings:
            self._judge_new_calls(view, now)
        return self._rival if now - self._noticed_at < REPORTED_FOR else None

    def _judge_new_calls(self, view: JobView, now: float) -> None:
        since = self._since
        for group in view.scalings or ():
            last = view.last_scaling(group)
            if not last or last.time < since:
                continue
            self._since = max(self._since, nextafter(last.time, inf))
            if last.event_id and not self._ours(view.job.key.group(group), last.event_id):
                self._rival = Rival(group, last)
                self._noticed_at = now
