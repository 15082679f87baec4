"""Gives each group's models the time before their first sample, from Prometheus."""

import asyncio
from collections.abc import Mapping
from math import inf

from sherpa_py.kinds.services import Services
from sherpa_py.kinds.size.decide.days import DAY, DAYS_KEPT
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.kinds.size.live.models import Models
from sherpa_py.kinds.size.live.past import Point, past_use
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import Unknown
from sherpa_py.support.tasks import breathing, monotonic

# These queries are heavy. After each, Prometheus rests so many times as long as it took, and at least 1 s.
REST = 4
RETRIED_AFTER = 60  # intervals


class Backfill:
    def __init__(self, services: Services, models: Models) -> None:
        self.failure: str | None = None  # of the last query
        self._services = services
        self._models = models
        self._retry_at: dict[TargetKey, float] = {}

    async def run_once(self) -> None:
        """Asks for each group that has been sampled, and has no past yet."""
        lacking = [key for key, use in self._models.groups.items() if not use.has_past]
        self._retry_at = {key: self._retry_at[key] for key in lacking if key in self._retry_at}
        for key in lacking:
            began = monotonic()
            if began < self._retry_at.get(key, -inf):
                continue
            now = self._services.now()
            past = await past_use(self._services.sources, key, now - DAYS_KEPT * DAY, now)
            if past is None:
                return  # There is no Prometheus.
            if isinstance(past, Unknown):
                self.failure = past.cause
                self._retry_at[key] = monotonic() + RETRIED_AFTER * self._services.settings.interval
            else:
                self.failure = None
                await self._extend_back(key, past)
            await asyncio.sleep(max(REST * (monotonic() - began), 1))

    async def _extend_back(self, key: TargetKey, past: Mapping[str, list[Point]]) -> None:
        for task, points in past.items():
            older = UsageModel()
            async for time, cpu, memory in breathing(points, 200):
                older.add(time, cpu, memory)
            self._models.task_to_change(key, task).extend_back(older)
        self._models.to_change(key).has_past = True
