"""Checks of Consul and Prometheus."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping

from sherpa_py.decide.census import Answer, AtLeast, Unknown
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.policy.model import GroupKey, Policy
from sherpa_py.prometheus import NOT_CONFIGURED, Prometheus
from sherpa_py.store.backend import StoreError
from sherpa_py.store.consul_api import ConsulApi
from sherpa_py.store.records import CURRENT
from sherpa_py.support.endpoint import Endpoint
from sherpa_py.support.text import quoted


async def check_consul(consul: ConsulApi, path: str) -> tuple[list[Result], dict[str, bytes]]:
    """Also returns what is stored, but for past events, which can be too many to read at once."""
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
        stored = await consul.trees([path + prefix for prefix in CURRENT])
        return results, {key.removeprefix(path): value for key, value in stored.items()}
    except StoreError as error:
        return [*results, Result(FAULT, "Consul ACL", str(error), "Check CONSUL_HTTP_TOKEN.")], {}


async def check_prometheus(endpoint: Endpoint | None, policies: Mapping[GroupKey, Policy]) -> list[Result]:
    queries = [(key, query) for key, policy in policies.items() for query in sorted(policy.queries)]
    if not endpoint:
        fix = "Set SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR, for the server and for this command."
        return [Result(FAULT, key.label, NOT_CONFIGURED.cause, fix) for key in dict(queries)]
    prometheus = Prometheus(endpoint, fresh_for=60, observe=lambda worked: None)
    try:
        if isinstance(answer := await prometheus.query("vector(1)"), Unknown):
            return [Result(FAULT, "Prometheus", answer.cause, "Check its address, credentials and CA.")]
        answers = await asyncio.gather(*(prometheus.query(query) for _, query in queries))
    finally:
        await prometheus.close()
    results = [Result(OK, "Prometheus", f"{endpoint.url} answers")]
    for (key, query), answer in zip(queries, answers, strict=True):
        results += _of_query(key.label, quoted(query, 200), answer, query == policies[key].target_query)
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
    if is_total and answer < 0:
        fix = "Make it return the whole load; `clamp_min(…, 0)` suits one that may rightly dip below 0."
        yield Result(
            FAULT, group, f"{query}: its total is negative ({answer:g}), which counts as unknown", fix
        )
