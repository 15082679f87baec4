"""What a metric source is, and the list of those that exist."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from sherpa_py.decide.readings import Answer, Unknown
from sherpa_py.decide.spec import Signal
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.signals.prometheus import NOT_CONFIGURED, Prometheus
from sherpa_py.support.endpoint import Endpoint
from sherpa_py.support.text import quoted


class MetricSource(Protocol):
    async def read(self, signal: Signal) -> Answer:
        """Within a time limit of its own. Whatever goes wrong is an `Unknown` with the cause."""

    async def close(self) -> None: ...


Sources = Mapping[str, MetricSource]  # by label


def metric_sources(prometheus: Endpoint | None, fresh_for: float, count: Callable[[bool], None]) -> Sources:
    return {PROMETHEUS: Prometheus(prometheus, fresh_for, count)} if prometheus else {}


async def read_all(sources: Sources, signals: Sequence[Signal]) -> dict[Signal, Answer]:
    async def read(signal: Signal) -> Answer:
        if signal.source in sources:
            return await sources[signal.source].read(signal)
        if signal.source == PROMETHEUS:
            return NOT_CONFIGURED
        return Unknown(f"there is no source {quoted(signal.source)}")

    return dict(zip(signals, await asyncio.gather(*map(read, signals)), strict=True))
