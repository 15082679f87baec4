"""Checks of the metric sources, and of the policies' queries."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, closing, suppress

from msgspec.structs import replace

from sherpa_py.cluster.sampler import Sampler
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.live.neighbours import Neighbours
from sherpa_py.model.allocations import Allocation
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import Answer, AtLeast, Unknown
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.policy.autoscaler.model import NOMAD_APM
from sherpa_py.scaling.spec import Signal
from sherpa_py.scaling.strategies.tracking import Tracking
from sherpa_py.signals.plugins import advised
from sherpa_py.signals.service import Service, Source
from sherpa_py.signals.sources import (
    CHECK_THE_SERVICE,
    NOT_CONFIGURED,
    MetricServices,
    MetricSource,
    Sources,
    Unusable,
    open_source,
    read_all,
)
from sherpa_py.support.text import quoted

SHARED_FOR = 60  # seconds for which policies with the same query share its answer


async def check_sources(
    services: MetricServices, policies: Mapping[TargetKey, GroupSpec], others: Sources | None = None
) -> list[Result]:
    """Probes each service, and then runs each policy's queries. It closes the `others` too."""
    sources = dict(others or {})
    sources |= {label: open_source(service, SHARED_FOR) for label, service in services.items()}
    try:
        results = await asyncio.gather(*(_probe(sources[label]) for label in services))
        # Each of their queries would only say the same again.
        down = {label for label, result in zip(services, results, strict=True) if result.level == FAULT}
        answers = await asyncio.gather(*(_run_queries(sources, spec, down) for spec in policies.values()))
    finally:
        await asyncio.gather(*(source.close() for source in sources.values()))
    for (key, spec), readings in zip(policies.items(), answers, strict=True):
        results += _of_policy(key, spec, readings, services)
    return results


async def _run_queries(sources: Sources, spec: GroupSpec, down: set[str]) -> dict[Signal, Answer]:
    """Reads a policy's queries carefully, as before a scale-in, except those of sources that are `down`."""
    signals = [signal for signal in spec.queries if signal.source not in down]
    careful = await read_all(sources, [replace(signal, careful=True) for signal in signals])
    readings = dict(zip(signals, careful.values(), strict=True))
    return await advised(sources, readings, max(spec.min_count, 1))


def _of_policy(
    key: TargetKey, spec: GroupSpec, readings: Mapping[Signal, Answer], services: MetricServices
) -> Iterator[Result]:
    if NOT_CONFIGURED in readings.values():
        fix = "Set SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR or --config, for the server and for this command."
        yield Result(FAULT, key.label, NOT_CONFIGURED.cause, fix)
    totals = {rule.signal for rule in spec.rules if isinstance(rule.strategy, Tracking)}
    for signal, answer in readings.items():
        if answer is not NOT_CONFIGURED:
            yield from _of_query(key.label, signal, services.get(signal.source), answer, signal in totals)


async def other_groups(
    nomad: NomadSettings, policies: Mapping[TargetKey, GroupSpec], stack: AsyncExitStack
) -> dict[str, MetricSource]:
    """Opens the source nomad-apm, if a policy asks it about another group."""
    if not any(signal.source == NOMAD_APM for spec in policies.values() for signal in spec.queries):
        return {}
    placed: dict[TargetKey, list[Allocation]] = {}
    with closing(NomadCalls(nomad)) as calls, suppress(NomadError):  # the checks of Nomad report that
        for placement in await calls.allocations():
            if placement.allocation:
                placed.setdefault(placement.key, []).append(placement.allocation)
    feeds = NomadFeeds(nomad)
    stack.push_async_callback(feeds.close)
    sampler = Sampler(feeds, on_silence=lambda: None)
    return {NOMAD_APM: Neighbours(nomad, lambda key: placed.get(key, ()), sampler, SHARED_FOR, time.time)}


async def _probe(source: MetricSource) -> Result:
    """Asks a service something that it can answer whatever data it holds."""
    if isinstance(source, Unusable):
        return Result(FAULT, source.name, source.cause, source.fix)
    assert isinstance(source, Source)
    terms = source.service.terms
    try:
        async with asyncio.timeout(terms.timeout):
            trouble = await source.probe()
    except TimeoutError:
        trouble = terms.too_slow
    if trouble:
        return Result(FAULT, terms.name, trouble.cause, CHECK_THE_SERVICE)
    return Result(OK, terms.name, f"{source.service.shown} answers")


def _of_query(
    group: str, signal: Signal, service: Service | Unusable | None, answer: Answer, is_total: bool
) -> Iterator[Result]:
    query = quoted(signal.query, 200)
    if isinstance(answer, Unknown):
        fix = service.advice if isinstance(service, Service) else "Correct the check's source or its query."
        yield Result(FAULT, group, f"{query}: {answer.cause}", fix)
        return
    if isinstance(answer, AtLeast):
        fix = "Mend what is named here. Until then the query can scale the group out, but not in."
        yield Result(WARNING, group, f"{query}: {answer.cause}", fix)
    total = answer.value if isinstance(answer, AtLeast) else answer
    is_negative = isinstance(total, int | float) and total < 0
    if is_total and is_negative:
        fix = "Make it return the whole load; `clamp_min(…, 0)` suits one that may rightly dip below 0."
        yield Result(
            FAULT, group, f"{query}: its total is negative ({total:g}), which counts as unknown", fix
        )
