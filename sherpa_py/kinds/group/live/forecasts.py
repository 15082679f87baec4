"""The I/O of a group's forecast: filling its history from Prometheus, and storing it hourly."""

import asyncio
import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf
from statistics import fmean

import structlog

from sherpa_py.kinds.group.decide.forecast import Forecast, Learned, Past
from sherpa_py.kinds.group.decide.observation import GroupInputs
from sherpa_py.kinds.group.decide.prediction import DAY, KEPT_DAYS, SLOT
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.kinds.services import Services
from sherpa_py.model.decision import Basis
from sherpa_py.model.keys import TargetKey
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.scaling.spec import Rule
from sherpa_py.signals.prometheus import Prometheus
from sherpa_py.signals.ranges import Recorded, read_range
from sherpa_py.signals.remote import Remote
from sherpa_py.signals.sources import open_to
from sherpa_py.store.backend import StoreError
from sherpa_py.store.tables import Edit
from sherpa_py.store.view import StoreView

log = structlog.get_logger()

STORED_EVERY = 3600  # a new leader loses no more than this, and the forecast bears such gaps
RETRY_AFTER = 300
SEED_STEP = 150  # seconds between the points that are asked of Prometheus


class ForecastKeeper:
    def __init__(self, key: TargetKey, services: Services) -> None:
        self.past: Past | None = None  # for the next decision's inputs
        self._key = key
        self._store = services.store
        self._sources = services.sources
        self._seeding: asyncio.Task[None] | None = None
        self._made_for: object = None  # the parts of the policy that the forecast was last seen to rest on
        self._store_at = inf  # when the next write is due

    async def keep(self, basis: Basis[GroupSpec, GroupInputs, GroupState], state: GroupState) -> None:
        """Is told each decision of a policy with a forecast, and the state that it left."""
        forecast = state.forecast
        if not isinstance(forecast, Forecast):
            return
        now = basis.now
        if forecast.made_for != self._made_for:
            self._start(forecast, basis.spec, now)
        elif self.past and basis.inputs.seen.past is self.past:
            self.past = None
            self._store_at = now
        if now < self._store_at:
            return
        self._store_at = now + RETRY_AFTER
        with contextlib.suppress(StoreError):  # The store reports its own failures.
            await self._store.write(self._store.forecasts.put(self._key, forecast.learned(now)))
            self._store_at = now + STORED_EVERY

    def _start(self, forecast: Forecast, spec: GroupSpec, now: float) -> None:
        self._made_for = forecast.made_for
        stored = self._store.forecasts.get(self._key, Learned())
        # Counted from the last write, so that leaders which come and go still add to it.
        self._store_at = max(min(stored.time, now) + STORED_EVERY, now + 3 * RETRY_AFTER)
        self.close()
        self.past = None
        self._seeding = asyncio.create_task(self._seed(forecast, spec, now), name="forecast seed")

    def close(self) -> None:
        if self._seeding:
            self._seeding.cancel()

    async def _seed(self, forecast: Forecast, spec: GroupSpec, now: float) -> None:
        """Reads the past from Prometheus. It runs beside the evaluations, as a range query can be slow."""
        sources = open_to(self._key.namespace, self._sources)
        for learner in forecast.learners:
            rule = learner.rule
            source = sources.get(PROMETHEUS if rule.signal.own else rule.signal.source)
            if not (isinstance(source, Remote) and isinstance(source.service, Prometheus)):
                continue
            # A query over all regions says nothing of this region's share.
            if not learner.lacks_history or rule.signal.of_all_regions:
                continue
            series = await self._read(source, _total_query(rule, self._key, spec.task), now)
            if len(series) == 1:
                (totals,) = series.values()
                self.past = {**(self.past or {}), rule: _means_by_slot(totals)}

    async def _read(self, source: Remote, query: str, now: float) -> Recorded:
        while True:
            try:
                async with source.long_calls:
                    return await read_range(source.service, query, now - KEPT_DAYS * DAY, now, SEED_STEP)
            except ValueError as error:
                log.warning("the forecast can't be seeded yet", error=str(error), **self._key._asdict())
            await asyncio.sleep(STORED_EVERY)


def _means_by_slot(totals: Iterable[tuple[float, float]]) -> dict[int, float]:
    by_slot = defaultdict(list)
    for time, total in totals:
        by_slot[int(time // SLOT)].append(max(total, 0))
    return {slot: fmean(values) for slot, values in by_slot.items()}


def _total_query(rule: Rule, key: TargetKey, task: str | None) -> str:
    """Returns the rule's query, or one that sums the allocations' CPU percentages from Nomad's metrics."""
    if not rule.signal.own:
        return rule.signal.query
    used = _by_allocation("nomad_client_allocs_cpu_total_ticks", key, task)
    allocated = _by_allocation("nomad_client_allocs_cpu_allocated", key, task)
    return f"100 * sum({used} / {allocated})"


def _by_allocation(metric: str, key: TargetKey, task: str | None) -> str:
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


def forgotten(store: StoreView, now: float) -> Iterator[Edit]:
    """Drops the histories that are too old to be of use. Until then, one outlasts its policy and its job."""
    oldest = now - KEPT_DAYS * DAY
    return (store.forecasts.drop(name) for name, learned in store.forecasts.items() if learned.time < oldest)
