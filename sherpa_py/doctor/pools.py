"""Checks of node pools: the token's rights, each provider, and whether nodes and instances match."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from sherpa_py.decide.pool.model import Cluster, Machines
from sherpa_py.decide.pool.observation import PoolState, look_at
from sherpa_py.decide.pool.stock import take_stock
from sherpa_py.decide.pool.stored import PoolRecord
from sherpa_py.decide.pool.trust import contradiction, with_all_instances
from sherpa_py.decide.pool.wording import findings
from sherpa_py.decide.spec import Spec
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.nodes import NodeCalls, lacks_rights_in
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.policy.resolver import Resolver
from sherpa_py.reporting.remedies import REMEDIES
from sherpa_py.support.text import plural, quoted
from sherpa_py.targets.pool.providers.base import Provider, ProviderError, Providers
from sherpa_py.targets.pool.target import lacking

_RIGHTS = REMEDIES["hidden_work"]
_MEND = "Mend the provider, or the policy's target block."


async def check_pools(settings: NomadSettings, files: Resolver, providers: Providers) -> list[Result]:
    """It asks each provider for its status, and changes nothing."""
    results: list[Result] = []
    specs = {}
    for key in sorted(key for key in files.keys(()) if key.is_pool):
        parsed, subject = files.resolve(key, None).parsed, f"Pool {quoted(key.job)}"
        results += (Result(WARNING, subject, text, "Correct the file.") for text in parsed.warnings)
        if problem := lacking(parsed.spec.pool, providers) if parsed.spec else parsed.problem:
            results.append(Result(FAULT, subject, problem, "Correct it and save the file."))
        elif parsed.spec and parsed.spec.enabled:
            specs[key.job] = parsed.spec
    if not specs:
        return results
    with closing(NodeCalls(settings)) as nomad:
        try:
            cluster, writes = await nomad.cluster(), await nomad.may_write_nodes()
        except NomadError as error:
            return [*results, Result(FAULT, "Pools", str(error), _RIGHTS if error.status == 403 else "")]
    hidden = lacks_rights_in(cluster.hidden_namespace) if cluster.hidden_namespace else cluster.hidden
    if fault := hidden or ("" if writes else "the token may not drain nodes"):
        results.append(Result(FAULT, "Nomad ACL", f"{fault}, so Sherpa removes no node", _RIGHTS))
    for name, spec in specs.items():
        assert spec.pool
        provider = providers[spec.pool.provider]
        try:
            machines = with_all_instances(await provider.status(spec.pool.config))
            results += _matching(name, specs, provider, machines, cluster)
        except ProviderError as error:
            results.append(Result(FAULT, f"Pool {quoted(name)}", f"its provider failed: {error}", _MEND))
    return results


def _matching(
    name: str, specs: Mapping[str, Spec], provider: Provider, machines: Machines, cluster: Cluster
) -> Iterator[Result]:
    pools, subject, now = {n: s.pool for n, s in specs.items() if s.pool}, f"Pool {quoted(name)}", time.time()
    seen = look_at(pools.pop(name), pools, machines, cluster, provider.id_key, provider.drains)
    if not machines.counted:
        yield Result(WARNING, subject, f"{machines.unready}, so it gives no count", "Run this again later.")
        return
    if why := contradiction(seen, PoolRecord()):
        yield Result(FAULT, subject, f"its provider's status can't be believed: {why}", _MEND)
        return
    stock = take_stock(specs[name], seen, PoolRecord(), PoolState(), float("inf"), now)
    nodes = plural(len(stock.census.nodes), "node")
    yield Result(OK, subject, f"its provider is set to {machines.desired}, and Nomad has {nodes} of it")
    for kind, text in findings(seen, stock, stock.record, now):
        if kind != "hidden_work":
            yield Result(WARNING, subject, text.removesuffix("."), REMEDIES[kind])
