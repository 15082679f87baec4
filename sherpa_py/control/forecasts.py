"""Keeps a target's forecast: reads it from the store, tells it each evaluation, and stores it hourly."""

import asyncio
import contextlib
import json
from collections.abc import Iterator
from math import inf

import structlog

from sherpa_py.decide.forecast import DAY, KEPT_DAYS, Forecaster, Learned, Outlook
from sherpa_py.decide.model import Evaluation
from sherpa_py.decide.spec import Rule, Spec
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.policy.model import GroupKey
from sherpa_py.signals.prometheus import Prometheus
from sherpa_py.signals.ranges import Recorded, read_range
from sherpa_py.signals.remote import Remote
from sherpa_py.signals.sources import Sources
from sherpa_py.store.backend import StoreError
from sherpa_py.store.state import State
from sherpa_py.store.tables import Edit

log = structlog.get_logger()

STORED_EVERY = 3600  # a new leader loses no more than this, and the forecast bears such gaps
RETRY_AFTER = 300
SEED_STEP = 150  # seconds between the points that are asked of Prometheus


class Forecast:
    def __init__(self, key: GroupKey, store: State, sources: Sources) -> None:
        self._key = key
        self._store = store
        self._sources = sources
        self._seeding: asyncio.Task[None] | None = None
        self._forecaster: Forecaster | None = None
        self._made_for: object = None  # the parts of the policy that the forecaster depends on
        self._store_at = inf  # when the next write is due

    def outlook(self, spec: Spec, now: float) -> Outlook:
        settings = (spec.forecast, spec.task, spec.warmup)
        if not self._forecaster or self._made_for != settings:
            self._forecaster = self._start(spec, now)
            self._made_for = settings
        return self._forecaster.outlook(now)

    def _start(self, spec: Spec, now: float) -> Forecaster:
        """Makes a forecaster from what has been learnt so far, and starts to fill the gaps in its history."""
        stored = self._store.forecasts.get(self._key, Learned())
        learned = self._forecaster.learned(now) if self._forecaster else stored
        forecaster = Forecaster(spec, learned)
        # Counted from the last write, so that leaders which come and go still add to it.
        self._store_at = max(min(stored.time, now) + STORED_EVERY, now + 3 * RETRY_AFTER)
        self.close()
        self._seeding = asyncio.create_task(self._seed(forecaster, spec, now), name="forecast seed")
        return forecaster

    def close(self) -> None:
        if self._seeding:
            self._seeding.cancel()

    async def _seed(self, forecaster: Forecaster, spec: Spec, now: float) -> None:
        """Fills the history from Prometheus. It runs beside the evaluations, as a range query can be slow."""
        source = self._sources.get(PROMETHEUS)
        if not (isinstance(source, Remote) and isinstance(source.service, Prometheus)):
            return
        for rule in spec.forecast:
            # A query over all regions says nothing of this region's share.
            if not forecaster.lacks_history(rule) or rule.signal.of_all_regions:
                continue
            series = await self._past(source, _total_query(rule, self._key, spec.task), now)
            if len(series) == 1:
                (totals,) = series.values()
                forecaster.seed(rule, totals)
                self._store_at = now

    async def _past(self, source: Remote, query: str, now: float) -> Recorded:
        while True:
            try:
                async with source.long_calls:
                    return await read_range(source.service, query, now - KEPT_DAYS * DAY, now, SEED_STEP)
            except ValueError as error:
                log.warning("the forecast can't be seeded yet", error=str(error), **self._key._asdict())
            await asyncio.sleep(STORED_EVERY)

    async def learn(self, evaluation: Evaluation) -> None:
        if not (self._forecaster and evaluation.observation):
            return
        self._forecaster.learn(evaluation.decision.votes, evaluation.observation.startup)
        now = evaluation.time
        if now < self._store_at:
            return
        self._store_at = now + RETRY_AFTER
        with contextlib.suppress(StoreError):  # the store reports its own failures
            await self._store.write(self._store.forecasts.put(self._key, self._forecaster.learned(now)))
            self._store_at = now + STORED_EVERY


def _total_query(rule: Rule, key: GroupKey, task: str | None) -> str:
    """Returns the rule's query, or one that sums the allocations' CPU percentages from Nomad's metrics."""
    if not rule.signal.own:
        return rule.signal.query
    used = _by_allocation("nomad_client_allocs_cpu_total_ticks", key, task)
    allocated = _by_allocation("nomad_client_allocs_cpu_allocated", key, task)
    return f"100 * sum({used} / {allocated})"


def _by_allocation(metric: str, key: GroupKey, task: str | None) -> str:
    labels = {"namespace": key.namespace, "task_group": key.group}
    if task:
        labels["task"] = task
    # Prometheus renames Nomad's `job` label, unless it is told to honour it.
    renamed = _selector(metric, labels | {"exported_job": key.job})
    honoured = _selector(metric, labels | {"job": key.job})
    return f"sum by (alloc_id) ({renamed} or {honoured})"


def _selector(metric: str, labels: dict[str, str]) -> str:
    matchers = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items()]
    return metric + "{" + ",".join(matchers) + "}"


def forgotten(store: State, now: float) -> Iterator[Edit]:
    """Drops the histories that are too old to be of use. Until then, one outlasts its policy and its job."""
    oldest = now - KEPT_DAYS * DAY
    return (store.forecasts.drop(name) for name, learned in store.forecasts.items() if learned.time < oldest)
