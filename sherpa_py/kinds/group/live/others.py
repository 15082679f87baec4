"""Notices the changes of a group's count that did not come from this store, for their events.

Nomad records each scale call. It records nothing for a new version of the job that has another count, so
that is told from the count that was last seen. All the times are Nomad's, so every leader gives the same.
"""

from collections.abc import Iterator, Sequence

from sherpa_py.cluster.jobs import JobView
from sherpa_py.kinds.group.decide.stored import StoredGroup
from sherpa_py.kinds.services import Services
from sherpa_py.model.allocations import Scaling
from sherpa_py.model.keys import TargetKey
from sherpa_py.reporting.events.log import OthersScaling
from sherpa_py.store.schema import COMPLETED, key_of
from sherpa_py.support.text import quoted

_NEVER_REVIEWED = object()


class OthersWatch:
    __slots__ = ("_count", "_job_created", "_key", "_scalings", "_services", "_submitted_at")

    def __init__(self, key: TargetKey, services: Services, stored: StoredGroup) -> None:
        self._key = key
        self._services = services
        # These three are of the version of the job that was last seen, by this leader or an earlier one.
        self._count = stored.count
        self._submitted_at = stored.submitted_at
        self._job_created = stored.job_created
        self._scalings = _NEVER_REVIEWED  # that were last gone through

    def lacks_scalings(self, view: JobView) -> bool:
        """Whether the job has changed, and Nomad's record of its scale calls has not been read since."""
        has_changed = self._count is not None and view.job.submitted_at != self._submitted_at
        return has_changed and view.scalings is None

    def review(self, view: JobView) -> None:
        """Notes what others have done since the last review."""
        is_reviewed = view.scalings is self._scalings and view.job.submitted_at == self._submitted_at
        if is_reviewed or self.lacks_scalings(view):
            return
        scalings = (view.scalings or {}).get(self._key.group, ())
        for scaling in (*self._scale_calls(scalings), *self._redeploy(view, scalings)):
            self._services.events.note_scaling(self._key, scaling)
        self._scalings = view.scalings
        self._count = view.job.groups[self._key.group].count
        self._submitted_at = view.job.submitted_at
        self._job_created = view.job.create_index

    def _scale_calls(self, scalings: Sequence[Scaling]) -> Iterator[OthersScaling]:
        for scaling in scalings:
            who = self._who_made(scaling)
            if who and scaling.count != scaling.previous:
                said = f": {quoted(scaling.message, 500)}" if scaling.message else ""
                summary = f"{who} scaled it in Nomad from {scaling.previous} to {scaling.count}{said}."
                yield OthersScaling(scaling.time, scaling.previous, scaling.count, "scale_call", summary)

    def _who_made(self, scaling: Scaling) -> str | None:
        """Returns None for a call that may be our own. An old one's event may have expired."""
        if not scaling.event_id:
            return "Someone else"
        is_new = self._count is not None and scaling.time > self._submitted_at
        if not is_new or not self._services.events.is_whole:
            return None
        is_ours = self._services.gate.made(self._key, scaling.event_id)
        return None if is_ours else "A Sherpa server with another store"

    def _redeploy(self, view: JobView, scalings: Sequence[Scaling]) -> Iterator[OthersScaling]:
        job = view.job
        is_a_later_version = job.create_index == self._job_created and job.submitted_at > self._submitted_at
        if self._count is None or not is_a_later_version:
            return
        if job.type == "batch" and self._scalings is _NEVER_REVIEWED:
            return  # A checkpoint's count leaves out what has finished.
        previous = self._count
        if scalings and scalings[0].time >= job.submitted_at:
            return  # A scale call made this version, or a later one.
        if scalings and scalings[0].time > self._submitted_at:
            previous = scalings[0].count
        count = job.groups[self._key.group].count
        if count != previous and not self._may_be_ours(count):
            summary = f"Version {job.version} of the job changed the count from {previous} to {count}."
            yield OthersScaling(job.submitted_at, previous, count, "redeploy", summary)

    def _may_be_ours(self, count: int) -> bool:
        """Nomad writes the job and then its record of the call, and can be stopped in between."""
        store = self._services.store
        if any(key_of(name) == self._key and intent.count == count for name, intent in store.intents.items()):
            return True
        latest = store.latest.get(self._key)
        if not latest or latest.Status != COMPLETED:
            return False
        return count == latest.To and latest.seconds > self._submitted_at
