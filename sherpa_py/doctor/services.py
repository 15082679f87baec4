"""Checks of the metric sources, and of the policies' queries."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, closing, suppress

from msgspec.structs import replace

from sherpa_py.cluster.sampler import Sampler
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.kinds.dispatch.decide.spec import OneForEach
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.live.neighbours import Neighbours
from sherpa_py.model.allocations import Allocation
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import Answer, AtLeast, Qualified, Unknown
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.policy.autoscaler.model import NOMAD_APM
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.scaling.remedies import FOR_CAUTIONS
from sherpa_py.scaling.spec import CountSpec, Signal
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
    only_queue,
    open_source,
    open_to,
    read_qualified,
)
from sherpa_py.support.text import quoted

SHARED_FOR = 60  # seconds for which policies with the same query share its answer


async def check_sources(
    services: MetricServices, policies: Mapping[TargetKey, CountSpec], others: Sources | None = None
) -> list[Result]:
    """Probes each service, and then runs each policy's queries. It closes the `others` too."""
    sources = dict(others or {})
    sources |= {label: open_source(service, SHARED_FOR) for label, service in services.items()}
    try:
        results = await asyncio.gather(*(_probe(sources[label]) for label in services))
        # Each of their queries would only say the same again.
        down = {label for label, result in zip(services, results, strict=True) if result.level == FAULT}
        answers = await asyncio.gather(
            *(_run_queries(open_to(key.namespace, sources), spec, down) for key, spec in policies.items())
        )
    finally:
        await asyncio.gather(*(source.close() for source in sources.values()))
    for (key, spec), readings in zip(policies.items(), answers, strict=True):
        results += _of_policy(key, spec, readings, services)
    return results


async def _run_queries(sources: Sources, spec: CountSpec, down: set[str]) -> dict[Signal, Qualified]:
    """Reads a policy's queries carefully, as before a scale-in, except those of sources that are `down`."""
    signals = [signal for signal in spec.queries if signal.source not in down]
    careful = await asyncio.gather(*(read_qualified(sources, replace(one, careful=True)) for one in signals))
    replies = dict(zip(signals, careful, strict=True))
    readings = {signal: reply.answer for signal, reply in replies.items()}
    answers = await advised(sources, readings, max(spec.min_count, 1))
    return {signal: replace(reply, answer=answers[signal]) for signal, reply in replies.items()}


def _of_policy(
    key: TargetKey, spec: CountSpec, replies: Mapping[Signal, Qualified], services: MetricServices
) -> Iterator[Result]:
    if any(reply.answer is NOT_CONFIGURED for reply in replies.values()):
        fix = "Set SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR or --config, for the server and for this command."
        yield Result(FAULT, key.label, NOT_CONFIGURED.cause, fix)
    totals = {rule.signal for rule in spec.rules if isinstance(rule.strategy, Tracking | OneForEach)}
    for signal, reply in replies.items():
        if reply.answer is not NOT_CONFIGURED:
            service = _asked_for(signal, services)
            yield from _of_query(key, signal, service, reply.answer, signal in totals)
        if reply.caution:
            yield Result(WARNING, key.label, reply.caution.sentence, FOR_CAUTIONS[reply.caution.kind])
    yield from _of_work_in_progress(key, spec, services)


def _asked_for(signal: Signal, services: MetricServices) -> Service | Unusable | None:
    in_its_place = only_queue(services) if signal.source == PROMETHEUS else None
    return services.get(in_its_place or signal.source)


def _of_work_in_progress(key: TargetKey, spec: CountSpec, services: MetricServices) -> Iterator[Result]:
    """Warns where a queue looks empty while its last message is being worked on, and nothing drains."""
    if not isinstance(spec, GroupSpec) or spec.graceful or not spec.can_scale_in:
        return
    for signal in dict.fromkeys(rule.signal for rule in spec.rules):
        service = _asked_for(signal, services)
        how_to_add = service.misses_work_in_progress(signal.query) if isinstance(service, Service) else None
        if how_to_add:
            finding = (
                f"{quoted(signal.query, 200)} can't see work in progress, so a busy worker may be stopped"
            )
            fix = f"Give the group a drain, with {spec.key_for('drain_at')}. Or {how_to_add.rstrip('.')}."
            yield Result(WARNING, key.label, finding, fix)


async def other_groups(
    nomad: NomadSettings, policies: Mapping[TargetKey, CountSpec], stack: AsyncExitStack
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
    key: TargetKey, signal: Signal, service: Service | Unusable | None, answer: Answer, is_total: bool
) -> Iterator[Result]:
    group = key.label
    query = quoted(signal.query, 200)
    if isinstance(answer, Unknown):
        fix = "Correct the source or the query that the policy names."
        if isinstance(service, Service) and service.terms.namespaces.admit(key.namespace):
            fix = service.advice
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
