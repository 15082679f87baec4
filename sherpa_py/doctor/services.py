"""Checks of Consul and Prometheus."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping

from sherpa_py.decide.readings import Answer, AtLeast, Series, Unknown
from sherpa_py.decide.spec import Signal, Spec
from sherpa_py.decide.strategies.tracking import Tracking
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.policy.model import GroupKey
from sherpa_py.signals.prometheus import NOT_CONFIGURED
from sherpa_py.signals.sources import metric_sources, read_all
from sherpa_py.store.backend import StoreError
from sherpa_py.store.consul_api import ConsulApi
from sherpa_py.store.places import InConsul, Place
from sherpa_py.support.endpoint import Endpoint
from sherpa_py.support.text import quoted


async def check_store(place: Place) -> tuple[list[Result], dict[str, bytes]]:
    """Also returns what is stored."""
    if isinstance(place, InConsul):
        with contextlib.closing(ConsulApi(place.endpoint)) as consul:
            return await _check_consul(consul, place)
    try:
        values = await place.copy()
    except StoreError as error:
        return [
            Result(FAULT, "State file", str(error), "Run as the server's user, or set --storage-path.")
        ], {}
    return [Result(OK, "State file", f"{place.path} can be read")] if values else [], values


async def _check_consul(consul: ConsulApi, place: InConsul) -> tuple[list[Result], dict[str, bytes]]:
    path = place.path
    try:
        leader = await consul.get("/v1/status/leader")
    except StoreError as error:
        return [Result(FAULT, "Consul", str(error), "Check CONSUL_HTTP_ADDR and the TLS variables.")], {}
    if not leader:
        return [Result(FAULT, "Consul", "it has no leader", "Bring its servers back to a quorum.")], {}
    version = "its version is not shown to this token"
    with contextlib.suppress(StoreError):
        version = f"version {(await consul.get('/v1/agent/self'))['Config']['Version']}"
    results = [Result(OK, "Consul", f"{consul.endpoint.url} answers; {version}")]
    try:
        for what, rule, allowed in (
            (f"write under {path}", f'key_prefix "{path}"', await consul.may_write(f"{path}cluster/lock")),
            ("create sessions", 'session_prefix ""', await consul.may_create_sessions()),
        ):
            fix = f'Give CONSUL_HTTP_TOKEN the rule {rule} {{ policy = "write" }}.'
            finding = f"the token may {'' if allowed else 'not '}{what}"
            results.append(
                Result(OK, "Consul ACL", finding) if allowed else Result(FAULT, "Consul ACL", finding, fix)
            )
        return results, await place.copy()
    except StoreError as error:
        return [*results, Result(FAULT, "Consul ACL", str(error), "Check CONSUL_HTTP_TOKEN.")], {}


async def check_prometheus(endpoint: Endpoint | None, policies: Mapping[GroupKey, Spec]) -> list[Result]:
    sources = metric_sources(endpoint, fresh_for=60, count=lambda worked: None)
    results = []
    try:
        if endpoint:
            if isinstance(answer := await sources[PROMETHEUS].read(Signal(PROMETHEUS, "vector(1)")), Unknown):
                return [Result(FAULT, "Prometheus", answer.cause, "Check its address, credentials and CA.")]
            results.append(Result(OK, "Prometheus", f"{endpoint.url} answers"))
        answers = await asyncio.gather(*(read_all(sources, spec.queries) for spec in policies.values()))
    finally:
        await asyncio.gather(*(source.close() for source in sources.values()))
    for (key, spec), read in zip(policies.items(), answers, strict=True):
        totals = {rule.signal for rule in spec.rules if isinstance(rule.strategy, Tracking)}
        if NOT_CONFIGURED in read.values():
            fix = "Set SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR, for the server and for this command."
            results.append(Result(FAULT, key.label, NOT_CONFIGURED.cause, fix))
            continue
        for signal, answer in read.items():
            results += _of_query(key.label, quoted(signal.query, 200), answer, signal in totals)
    return results


def _of_query(group: str, query: str, answer: Answer, is_total: bool) -> Iterator[Result]:
    if isinstance(answer, Unknown):
        fix = "Make it return one number; `or vector(0)` stands in for series that are rightly absent."
        yield Result(FAULT, group, f"{query}: {answer.cause}", fix)
        return
    if isinstance(answer, AtLeast):
        fix = "Mend what Prometheus names. Until then the query can scale the group out, but not in."
        yield Result(WARNING, group, f"{query}: {answer.cause}", fix)
        answer = answer.value
    if is_total and not isinstance(answer, Series) and answer < 0:
        fix = "Make it return the whole load; `clamp_min(…, 0)` suits one that may rightly dip below 0."
        yield Result(
            FAULT, group, f"{query}: its total is negative ({answer:g}), which counts as unknown", fix
        )
