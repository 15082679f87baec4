"""nomad-autoscaler's metric and strategy plugins.

A check with a strategy plugin is read in two steps: its query like any other, and then, once the count is
known, the plugin's advice on those points. The plugin is a source too, so reloads and time limits cover it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from msgspec.structs import replace

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig, Plugin
from sherpa_py.compat.nomad_autoscaler.plugin_host import DOWN, NONE, UP, PluginError, PluginHost, pairs
from sherpa_py.model.namespaces import EVERY_NAMESPACE, Namespaces
from sherpa_py.model.readings import Advice, Answer, AtLeast, Qualified, Series, Unknown
from sherpa_py.policy.autoscaler.model import EXTERNAL, NOMAD_APM
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.drivers import driver_of
from sherpa_py.signals.query_cache import QueryCache, Terms
from sherpa_py.signals.remote import reading
from sherpa_py.signals.sources import MetricSource, Sources
from sherpa_py.support.endpoint import Endpoint
from sherpa_py.support.text import quoted
from sherpa_py.support.values import MAX_COUNT

_STRATEGY = "strategy "  # before its label, among the sources


class _Hosted(QueryCache):
    """A source whose answers come from a plugin's process."""

    def __init__(
        self,
        host: PluginHost,
        ask: Callable[[PluginHost, Signal], Awaitable[Answer]],
        interval: float,
        namespaces: Namespaces = EVERY_NAMESPACE,
    ) -> None:
        super().__init__(partial(self._answer, ask), Terms(host.name, namespaces=namespaces), interval)
        self._host = host

    async def _answer(self, ask: Callable[[PluginHost, Signal], Awaitable[Answer]], signal: Signal) -> Answer:
        try:
            return await ask(self._host, signal)
        except PluginError as error:
            return Unknown(str(error))

    async def close(self) -> None:
        await super().close()
        await self._host.close()


def source_blocks(config: AgentConfig) -> dict[str, Plugin]:
    """Returns the configuration's blocks that are sources, by the label that each has among the sources."""
    strategies = {_STRATEGY + label: block for label, block in config.strategy_plugins.items()}
    return {**config.apms, **_external_nomad_apms(config), **strategies}


def _external_nomad_apms(config: AgentConfig) -> dict[str, Plugin]:
    """Returns the blocks for which a plugin called nomad-apm answers the queries that Sherpa's own lacks."""
    if not config.dialect.external_nomad_apm:
        return {}
    return {EXTERNAL + label: block for label, block in config.apms.items() if block.driver == NOMAD_APM}


def plugin_sources(config: AgentConfig, nomad: Endpoint, interval: float) -> dict[str, MetricSource]:
    """Makes a source for each block whose driver is not ours. None starts its program before it is read."""
    sources: dict[str, MetricSource] = {}
    for label, block in config.apms.items():
        if block.driver != NOMAD_APM and not driver_of(config, block):
            host = PluginHost(config, "apm", block, nomad)
            sources[label] = _Hosted(host, _query, interval, block.namespaces)
    for label, block in _external_nomad_apms(config).items():
        sources[label] = _Hosted(PluginHost(config, "apm", block, nomad), _query, interval)
    for label, block in config.strategy_plugins.items():
        sources[_STRATEGY + label] = _Hosted(PluginHost(config, "strategy", block, nomad), _run, interval)
    return sources


async def advised(sources: Sources, readings: Mapping[Signal, Answer], count: int) -> dict[Signal, Answer]:
    """Returns the readings, with a strategy plugin's advice in place of each that is meant for one."""

    answers = await asyncio.gather(
        *(_advice(sources, signal, answer, count) for signal, answer in readings.items())
    )
    return dict(zip(readings, answers, strict=True))


async def _advice(sources: Sources, signal: Signal, answer: Answer, count: int) -> Answer:
    if not signal.question:
        return answer
    points: tuple[float, ...]
    if not signal.query:
        points = ()
    elif isinstance(answer, Unknown | Advice):
        return answer
    elif isinstance(answer, AtLeast):  # nothing says that a plugin asks for more as the value grows
        return Unknown(f"the value is only a lower bound: {answer.cause}")
    else:
        points = answer.values if isinstance(answer, Series) else (answer,)
    source = sources.get(_STRATEGY + signal.question.strategy)
    if not source:
        return Unknown(f"there is no strategy {quoted(signal.question.strategy)} any more")
    question = replace(signal.question, points=points, count=count)
    reply = await source.read(replace(signal, question=question))
    return reply.answer if isinstance(reply, Qualified) else reply


async def _query(host: PluginHost, signal: Signal) -> Answer:
    end = time.time() - signal.offset
    span = {"start": _time(end - signal.window), "end": _time(end)}
    found = await host.call("Query", query=signal.query, range=span)
    points = sorted(found.points, key=lambda point: (point.time.seconds, point.time.nanos))
    return reading(signal, [[point.value for point in points]], "")


async def _run(host: PluginHost, signal: Signal) -> Answer:
    """Asks a strategy plugin the signal's question, and returns its advice."""
    asked = signal.question
    has_points = asked is not None and bool(asked.points)
    lacks_points = signal.query and not has_points
    if not asked or lacks_points:
        return Unknown(f"{host.name} is a strategy, and no source")
    # Readings keep no times, so the points are spread over the window.
    end = time.time() - signal.offset
    step = signal.window / max(len(asked.points), 1)
    points = [
        {"time": _time(end - step * age), "value": value} for age, value in enumerate(reversed(asked.points))
    ]
    points.reverse()
    settings = dict(asked.settings)
    check = {
        "name": asked.check,
        "source": signal.source,
        "query": signal.query,
        "window": _time(signal.window),
        "strategy": {"name": asked.strategy, "config": pairs(settings)},
    }
    reply = await host.call("Run", settings, action={}, check=check, points=points, count=asked.count)
    action = reply.action
    if action.error:
        return Unknown(f"{host.name} gave an error")
    start = asked.count
    wanted = {NONE: start, UP: max(action.count, start), DOWN: min(action.count, start)}.get(action.direction)
    if wanted is None:
        return Unknown(f"{host.name} gave no direction")
    if not 0 <= wanted <= MAX_COUNT:
        return Unknown(f"{host.name} gave a count of {wanted}")
    value = asked.points[-1] if asked.points else wanted
    return Advice(value, start, wanted, insists=wanted == start and action.direction != NONE)


def _time(seconds: float) -> dict[str, int]:
    return {"seconds": int(seconds), "nanos": int(seconds % 1 * 1e9)}
