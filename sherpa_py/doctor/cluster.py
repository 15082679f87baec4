"""Checks of Nomad, and of the policies against the jobs that it runs."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping

from sherpa_py.decide.spec import Spec
from sherpa_py.doctor.clients import check_clients
from sherpa_py.doctor.regions import check_regions
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.doctor.supersede import check_supersede
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import ALL_NAMESPACES, NomadSettings
from sherpa_py.nomad.survey import NomadSurvey
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.model import GroupKey, JobKey
from sherpa_py.policy.resolver import MetaPolicies, Resolved, Resolver, overflow_target
from sherpa_py.support.text import plural, quoted
from sherpa_py.targets.group.budget import over_budget

CONNECTIONS = 8
_RIGHTS = (
    "Give NOMAD_TOKEN the capabilities list-jobs, read-job and scale-job in that namespace. "
    'For `sherpa agent`, policy = "scale" is enough.'
)


async def check_nomad(
    settings: NomadSettings, resolver: Resolver, interval: float, stats_rate: float
) -> tuple[list[Result], dict[GroupKey, Spec]]:
    """Also returns the policies that would run."""
    nomad, feeds = NomadSurvey(settings, CONNECTIONS), NomadFeeds(settings, CONNECTIONS)
    results: list[Result] = []
    running: dict[GroupKey, Spec] = {}
    try:
        listed = [seen.key for seen in await nomad.jobs()]
        results.append(await _version(nomad))
        results += await _namespaces(nomad, {key.namespace for key in listed})
        named = _groups(settings, resolver.keys(()))
        if settings.by_policies:
            listed = sorted({*listed, *(key.job_key for key in named)})
        jobs = await _jobs(nomad, listed, {key.job_key for key in named}, results)
        unread = set(listed) - jobs.keys()
        keys = (key for key in _groups(settings, resolver.keys(jobs.values())) if key.job_key not in unread)
        policies = {key: resolver.resolve(key, jobs.get(key.job_key)) for key in sorted(keys)}
        running = {key: policy.running for key, policy in policies.items() if policy.running}
        spelt_out = set(settings.namespaces) - {ALL_NAMESPACES}
        for namespace in sorted(({key.namespace for key in running} | spelt_out) or {settings.home}):
            allowed = await nomad.may_scale(namespace)
            finding = f"the token may {'' if allowed else 'not '}scale jobs in the namespace {namespace}"
            results.append(Result(OK if allowed else FAULT, "Nomad ACL", finding, "" if allowed else _RIGHTS))
        results += await check_supersede(nomad, running)
        results += _policies(policies, running, has_pools=any(key.is_pool for key in resolver.keys(())))
        fix = "See docs/switching.md, or leave them to nomad-autoscaler."
        results += (Result(WARNING, "Policies", hint, fix) for hint in resolver.hints(jobs.values()))
        results += _budget(running, jobs, interval, stats_rate)
        results += await check_regions(settings, running, jobs)
        results += await check_clients(nomad, feeds, running)
        histories = await asyncio.gather(
            *(_history(nomad, key) for key in sorted({k.job_key for k in running}))
        )
        results += filter(None, histories)
    except NomadError as error:
        denied = error.status == 403
        fix = _RIGHTS if denied else "Check NOMAD_ADDR and the TLS variables, and that Nomad has a leader."
        results.append(Result(FAULT, "Nomad ACL" if denied else "Nomad", error.for_the_operator, fix))
    finally:
        nomad.close()
        await feeds.close()
    return results, running


def _groups(settings: NomadSettings, keys: Iterable[GroupKey]) -> set[GroupKey]:
    """The task groups in the watched namespaces. Pools are in none, and have checks of their own."""
    return {key for key in keys if not key.is_pool and settings.watches(key.namespace)}


async def _version(nomad: NomadSurvey) -> Result:
    answers = f"{nomad.settings.endpoint.shown} answers"
    version = await nomad.server_version()
    if not version:
        return Result(OK, "Nomad", f"{answers}; its servers' version is not shown to this token")
    answers += f"; version {version}"
    if version < (1, 8, 2):
        finding = f"{answers} ignores the job's modify index, so a scale call can race a release"
        return Result(
            WARNING, "Nomad", finding, "Upgrade to Nomad 1.8.2 or later; 2.0.1 closes the race fully."
        )
    if version < (2, 0, 1):
        answers += ", which checks the job's modify index, though not atomically as 2.0.1 does"
    return Result(OK, "Nomad", answers)


async def _namespaces(nomad: NomadSurvey, with_jobs: set[str]) -> list[Result]:
    """Nomad lists the jobs of a namespace that doesn't exist as none."""
    fix = "Correct NOMAD_NAMESPACE, or create it with `nomad namespace apply`."
    return [
        Result(FAULT, "Nomad", f"the namespace {quoted(name)} doesn't exist", fix)
        for name in nomad.settings.listed
        if name not in (*with_jobs, "*") and await nomad.lacks_namespace(name)
    ]


async def _jobs(
    nomad: NomadSurvey, keys: list[JobKey], with_policies: set[JobKey], results: list[Result]
) -> dict[JobKey, Job]:
    """Those that can be read. Each of the others adds to `results`."""

    async def read(key: JobKey) -> Job | None:
        try:
            return await nomad.job(key)
        except NomadError as error:
            if error.status == 403:
                finding = f"the token may not read jobs in the namespace {key.namespace}"
                result = Result(FAULT, "Nomad ACL", finding, _RIGHTS)
            else:
                # Whether its meta holds a policy can't be told.
                needed = (error.status or 0) >= 500 or key in with_policies
                fix = "Sherpa can't scale it. If its ID is the cause, run it under another."
                result = Result(FAULT if needed else WARNING, key.job, f"it can't be read: {error}", fix)
            if result not in results:
                results.append(result)
            return None

    return {job.key: job for job in await asyncio.gather(*map(read, keys)) if job}


def _policies(
    policies: Mapping[GroupKey, Resolved], running: Mapping[GroupKey, Spec], has_pools: bool
) -> Iterator[Result]:
    for key, policy in policies.items():
        origin, spec = policy.origin or MetaPolicies.origin, policy.parsed.spec
        fix = f"Correct it and {origin.to_change}."
        yield from (Result(FAULT, key.label, fault.message, fix) for fault in policy.parsed.faults)
        yield from (Result(WARNING, key.label, warning, fix) for warning in policy.warnings)
        if spec and policy.unscalable:
            finding = f"it has a policy, but {policy.unscalable}"
            yield Result(WARNING, key.label, finding, f"Run the job, or {origin.to_remove}.")
        target = overflow_target(key, policy.running)
        if spec and target and (target == key or target not in running):
            finding = f"its overflow group {target.label} is not another running group with an enabled policy"
            yield Result(
                FAULT, key.label, finding, f"Correct {spec.key_for('overflow_to')}, or the job that it names."
            )
    if running:
        yield Result(OK, "Policies", f"{plural(len(running), 'group')} with a valid, enabled policy")
    elif not has_pools:
        fix = 'Add sherpa_enabled = "true" to a task group\'s meta, or check NOMAD_NAMESPACE.'
        yield Result(WARNING, "Policies", "no group has a valid, enabled policy", fix)


def _budget(
    running: Mapping[GroupKey, Spec], jobs: Mapping[JobKey, Job], interval: float, rate: float
) -> Iterator[Result]:
    needed = sum(
        jobs[key.job_key].groups[key.group].count / (spec.interval or interval)
        for key, spec in running.items()
        if spec.needs_stats
    )
    if needed > rate > 0:
        fix = "Nothing is wrong. To find a single hot allocation sooner, raise the rate, if Nomad has room."
        yield Result(WARNING, "Stats", over_budget(needed, rate), fix)


async def _history(nomad: NomadSurvey, key: JobKey) -> Result | None:
    try:
        releases = await nomad.releases(key)
    except NomadError as error:
        return Result(WARNING, key.job, f"its history can't be read: {error}", "Try `nomad job history`.")
    # The oldest version has none before it to differ from.
    lost_some = releases and releases[-1].version > 0
    if not lost_some or any(r.tagged for r in releases) or not all(r.scaled for r in releases[:-1]):
        return None
    return Result(
        WARNING,
        key.job,
        "scaling has pushed every earlier release out of Nomad's history, so there is none to revert to",
        "Raise job_tracked_versions on the Nomad servers, or keep releases with version tags "
        "(`nomad job tag apply`).",
    )
