"""Keeps a target's forecast: reads it from the store, tells it each evaluation, and stores it hourly."""

import contextlib
from collections.abc import Iterator
from math import inf

from sherpa_py.decide.forecast import DAY, KEPT_DAYS, Forecaster, Learned, Outlook
from sherpa_py.decide.model import Evaluation
from sherpa_py.decide.spec import Spec
from sherpa_py.policy.model import GroupKey
from sherpa_py.store.backend import StoreError
from sherpa_py.store.state import State
from sherpa_py.store.tables import Edit

STORED_EVERY = 3600  # a new leader loses no more than this, and the forecast bears such gaps
RETRY_AFTER = 300


class Forecast:
    def __init__(self, key: GroupKey, store: State) -> None:
        self._key, self._store = key, store
        self._forecaster: Forecaster | None = None
        self._made_for: object = None
        self._store_at = inf

    def outlook(self, spec: Spec, now: float) -> Outlook:
        if not self._forecaster or self._made_for != (spec.forecast, spec.task, spec.warmup):
            stored = self._store.forecasts.get(self._key, Learned())
            self._forecaster = Forecaster(spec, self._forecaster.learned(now) if self._forecaster else stored)
            self._made_for = spec.forecast, spec.task, spec.warmup
            # Counted from the last write, so that leaders which come and go still add to it.
            self._store_at = max(min(stored.time, now) + STORED_EVERY, now + 3 * RETRY_AFTER)
        return self._forecaster.outlook(now)

    async def learn(self, evaluation: Evaluation) -> None:
        if not (self._forecaster and evaluation.observation):
            return
        self._forecaster.learn(evaluation.decision.votes, evaluation.observation.startup)
        if (now := evaluation.time) >= self._store_at:
            self._store_at = now + RETRY_AFTER
            with contextlib.suppress(StoreError):  # the store reports its own failures
                await self._store.write(self._store.forecasts.put(self._key, self._forecaster.learned(now)))
                self._store_at = now + STORED_EVERY


def forgotten(store: State, now: float) -> Iterator[Edit]:
    """A history outlasts its policy and its job, for as long as it could still be of use."""
    oldest = now - KEPT_DAYS * DAY
    return (store.forecasts.drop(name) for name, learned in store.forecasts.items() if learned.time < oldest)
