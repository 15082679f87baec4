"""Lets the jobs that Sherpa resizes by itself go one at a time."""

from sherpa_py.kinds.services import Services
from sherpa_py.kinds.size.decide.spec import SIZES, sizes_key
from sherpa_py.kinds.size.decide.stored import order_in
from sherpa_py.kinds.size.decide.trials import ROLLOUT_SHOWS_WITHIN
from sherpa_py.model.keys import JobKey
from sherpa_py.store.schema import COMPLETED, key_of
from sherpa_py.support.tasks import CALL_TIMEOUT

LONGEST_TURN = 3600  # seconds; a rollout that takes longer no longer holds the others up


class Rollouts:
    def __init__(self, services: Services) -> None:
        self._services = services
        store = services.store
        keys = map(key_of, (*store.latest, *store.intents))
        self._resized = {key.job_key for key in keys if key.group == SIZES}  # whose resize may be under way
        self._claimed: list[JobKey] = []  # The first may call.

    def claim(self, job: JobKey) -> None:
        """Comes before the job's last decision, so that no other can slip in before its intent is stored."""
        self._resized.add(job)
        if job not in self._claimed:
            self._claimed.append(job)

    def release(self, job: JobKey) -> None:
        if job in self._claimed:
            self._claimed.remove(job)

    def has_another(self, job: JobKey) -> bool:
        """Whether the resize of any other job is under way."""
        if self._claimed and self._claimed[0] != job:
            return True
        for other in self._resized - {job}:
            if self._is_under_way(other):
                return True
            if other not in self._claimed:
                self._resized.remove(other)
        return False

    def _is_under_way(self, job: JobKey) -> bool:
        services = self._services
        key = sizes_key(job)
        now = services.now()
        shows_within = ROLLOUT_SHOWS_WITHIN * services.settings.interval
        for name, intent in services.store.intents.items():
            if name[:3] == key and now - intent.time < CALL_TIMEOUT + shows_within:
                return True
        event = services.store.latest.get(key)
        order = order_in(event.Meta) if event and event.Status == COMPLETED else None
        if not event or not order or now - event.seconds > LONGEST_TURN:
            return False
        deployment = services.cache.deployments.get(job)
        if deployment and deployment.job_version == order.version:
            return deployment.active
        return now - event.seconds < shows_within
