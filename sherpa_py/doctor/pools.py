"""Checks of node pools: the token's rights, each provider, and whether nodes and instances match."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from msgspec.structs import replace

from sherpa_py.cluster.reader import read_cluster
from sherpa_py.doctor.policies import check_warnings
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.kinds.pool.decide.fit import fit_of
from sherpa_py.kinds.pool.decide.observation import look_at
from sherpa_py.kinds.pool.decide.remedies import FOR_FINDINGS
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.state import PoolWatch
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.kinds.pool.decide.survey import survey_pool
from sherpa_py.kinds.pool.decide.trust import contradiction, with_all_instances
from sherpa_py.kinds.pool.decide.wording import findings
from sherpa_py.kinds.pool.live.policies import lacking
from sherpa_py.kinds.providers import Provider, ProviderError, Providers
from sherpa_py.model.nodes import Cluster, Machines
from sherpa_py.model.pool_keys import is_pool
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.nomad.visibility import lacks_rights_in
from sherpa_py.policy.resolver import Resolver
from sherpa_py.policy.waking import cannot_wake
from sherpa_py.support.text import plural, quoted

_RIGHTS = FOR_FINDINGS["hidden_work"]
_MEND = "Mend the provider, or the policy's target block."


async def check_pools(settings: NomadSettings, files: Resolver, providers: Providers) -> list[Result]:
    """It asks each provider for its status, and changes nothing."""
    results: list[Result] = []
    specs = {}
    for key in sorted(key for key in files.keys(()) if is_pool(key)):
        policy = replace(files.resolve(key, None), unscalable=None)  # A pool has no job to lack.
        parsed = policy.parsed
        subject = f"Pool {quoted(key.job)}"
        results += check_warnings(subject, policy.with_pitfalls(cannot_wake(parsed)))
        problem = lacking(parsed.spec, providers) if parsed.spec else parsed.problem
        if problem:
            results.append(Result(FAULT, subject, problem, "Correct it and save the file."))
        elif isinstance(parsed.spec, PoolSpec) and parsed.spec.enabled:
            specs[key.job] = parsed.spec
    if not specs:
        return results
    with closing(NodeCalls(settings)) as nomad:
        try:
            cluster = await read_cluster(settings)
            may_drain = await nomad.may_write_nodes()
        except NomadError as error:
            return [*results, Result(FAULT, "Pools", str(error), _RIGHTS if error.status == 403 else "")]
    fault = _lacking_rights(cluster, may_drain)
    if fault:
        results.append(Result(FAULT, "Nomad ACL", f"{fault}, so Sherpa removes no node", _RIGHTS))
    results += _doubts_about_the_plan(specs)
    for name, spec in specs.items():
        provider = providers[spec.pool.provider]
        try:
            machines = with_all_instances(await provider.status(spec.pool.config))
            results += _matching(name, specs, provider, machines, cluster)
        except ProviderError as error:
            results.append(Result(FAULT, f"Pool {quoted(name)}", f"its provider failed: {error}", _MEND))
    return results


def _lacking_rights(cluster: Cluster, may_drain: bool) -> str:
    if cluster.hidden_namespace:
        return lacks_rights_in(cluster.hidden_namespace)
    if cluster.hidden:
        return cluster.hidden
    return "" if may_drain else "the token may not drain nodes"


def _doubts_about_the_plan(specs: Mapping[str, PoolSpec]) -> Iterator[Result]:
    """Finds settings of `fit` that the other pools' policies leave without their effect."""
    fits = {name: fit for name, spec in specs.items() if (fit := fit_of(spec))}
    for name, fit in fits.items():
        subject = f"Pool {quoted(name)}"
        others = [other for other_name, other in fits.items() if other_name != name]
        equals = [other for other in others if other.priority == fit.priority]
        if fit.node_price is None and any(other.node_price for other in equals):
            text = "it has no node_price, so it gets only the work that the pools with one can't take"
            yield Result(WARNING, subject, text, "Give it a node_price, or another priority.")
        if equals and not (fit.node_cpu and fit.node_memory):
            text = "until it has had a node, it gets only the work that the pools of a known size can't take"
            yield Result(WARNING, subject, text, "Give it node_cpu and node_memory.")
        could_supply = [other for other in others if other.node_price and other.priority >= fit.priority]
        if fit.replace_nodes and not could_supply:
            text = "no other pool has a node_price and as high a priority, so replace_nodes can save nothing"
            yield Result(WARNING, subject, text, "Give another pool a node_price, or remove replace_nodes.")


def _matching(
    name: str, specs: Mapping[str, PoolSpec], provider: Provider, machines: Machines, cluster: Cluster
) -> Iterator[Result]:
    subject = f"Pool {quoted(name)}"
    now = time.time()
    others = {other: spec.pool for other, spec in specs.items() if other != name}
    seen = look_at(specs[name].pool, others, machines, cluster, provider.id_key, provider.drains)
    if not machines.counted:
        yield Result(WARNING, subject, f"{machines.unready}, so it gives no count", "Run this again later.")
        return
    if why := contradiction(seen, StoredPool()):
        yield Result(FAULT, subject, f"its provider's status can't be believed: {why}", _MEND)
        return
    survey = survey_pool(specs[name], seen, StoredPool(), PoolWatch(), float("inf"), now)
    nodes = plural(len(survey.inventory.nodes), "node")
    yield Result(OK, subject, f"its provider is set to {machines.desired}, and Nomad has {nodes} of it")
    if machines.sold_out:
        text = f"its provider is sold out: {machines.launch_error}"
        yield Result(WARNING, subject, text, FOR_FINDINGS["launch_failed"])
    for kind, text in findings(seen, survey, now):
        is_told_above = kind == "hidden_work" or (kind == "launch_failed" and machines.sold_out)
        if not is_told_above:
            yield Result(WARNING, subject, text.removesuffix("."), FOR_FINDINGS[kind])
