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
SEED_STEP = 150


class Forecast:
    def __init__(self, key: GroupKey, store: State, sources: Sources) -> None:
        self._key, self._store, self._sources = key, store, sources
        self._seeding: asyncio.Task[None] | None = None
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
            self.close()
            self._seeding = asyncio.create_task(self._seed(self._forecaster, spec, now), name="forecast seed")
        return self._forecaster.outlook(now)

    def close(self) -> None:
        if self._seeding:
            self._seeding.cancel()

    async def _seed(self, forecaster: Forecaster, spec: Spec, now: float) -> None:
        """Beside the evaluations, since a range query can be slow."""
        source = self._sources.get(PROMETHEUS)
        if not (isinstance(source, Remote) and isinstance(source.service, Prometheus)):
            return
        # A query over all regions says nothing of this region's share.
        for rule in (r for r in spec.forecast if forecaster.lacks_history(r) and not r.signal.of_all_regions):
            if len(found := await self._past(source, _total(rule, self._key, spec.task), now)) == 1:
                forecaster.seed(rule, *found.values())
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
        if (now := evaluation.time) >= self._store_at:
            self._store_at = now + RETRY_AFTER
            with contextlib.suppress(StoreError):  # the store reports its own failures
                await self._store.write(self._store.forecasts.put(self._key, self._forecaster.learned(now)))
                self._store_at = now + STORED_EVERY


def _total(rule: Rule, key: GroupKey, task: str | None) -> str:
    """The rule's query, or the sum of the allocations' CPU percentages from Nomad's own metrics."""
    if not rule.signal.own:
        return rule.signal.query

    def by_allocation(metric: str) -> str:
        # Prometheus renames Nomad's `job` label, unless it is told to honour it.
        labels = {"namespace": key.namespace, "task_group": key.group, **({"task": task} if task else {})}
        sets = ({**labels, job: key.job} for job in ("exported_job", "job"))
        texts = (",".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in one.items()) for one in sets)
        either = " or ".join(f"nomad_client_allocs_cpu_{metric}{{{text}}}" for text in texts)
        return f"sum by (alloc_id) ({either})"

    return f"100 * sum({by_allocation('total_ticks')} / {by_allocation('allocated')})"


def forgotten(store: State, now: float) -> Iterator[Edit]:
    """A history outlasts its policy and its job, for as long as it could still be of use."""
    oldest = now - KEPT_DAYS * DAY
    return (store.forecasts.drop(name) for name, learned in store.forecasts.items() if learned.time < oldest)
