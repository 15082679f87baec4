"""Checks of Nomad: its version, the token's rights and its jobs. The checks that need those jobs follow."""

import asyncio
from collections.abc import Iterable, Mapping

from sherpa_py.cluster.cache import JOBS_NOT_LISTED
from sherpa_py.doctor.clients import check_clients
from sherpa_py.doctor.dispatching import check_dispatching
from sherpa_py.doctor.gateways import check_gateways
from sherpa_py.doctor.policies import check_defaults, check_policies, check_stats_budget
from sherpa_py.doctor.regions import check_regions
from sherpa_py.doctor.resizing import check_resize_keys, check_resize_rights
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result, permission
from sherpa_py.doctor.supersede import check_supersede
from sherpa_py.kinds.dispatch.decide.spec import DispatchSpec
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.commands import nomad_command, shell_word
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.policy import Resolved, SpecT
from sherpa_py.model.pool_keys import is_pool
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import ALL_NAMESPACES, NomadSettings
from sherpa_py.nomad.survey import NomadSurvey
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.resolver import Resolver
from sherpa_py.scaling.spec import CountSpec
from sherpa_py.store.tables import Tables
from sherpa_py.support.text import quoted

CONNECTIONS = 8
CHECK_THE_WAY = "Check NOMAD_ADDR and the TLS variables, and that Nomad has a leader."
_RIGHTS = (
    "Give NOMAD_TOKEN the capabilities list-jobs, read-job and scale-job in that namespace. "
    'For `sherpa agent`, policy = "scale" is enough.'
)


async def check_nomad(
    settings: NomadSettings,
    resolver: Resolver,
    interval: float,
    stats_rate: float,
    stored: Tables | None = None,
) -> tuple[list[Result], dict[TargetKey, CountSpec]]:
    """Returns the results, and the policies that would run. A failure of Nomad ends the checks early."""
    nomad = NomadSurvey(settings, CONNECTIONS)
    feeds = NomadFeeds(settings, CONNECTIONS)
    results: list[Result] = []
    running: dict[TargetKey, GroupSpec] = {}
    dispatched: dict[TargetKey, DispatchSpec] = {}
    try:
        listed = [seen.key for seen in await nomad.jobs()]
        results.append(await _check_version(nomad))
        results += await _check_namespaces(nomad, {key.namespace for key in listed})

        if settings.by_policies and resolver.defaults.selectors:
            try:
                listed += (seen.key for seen in await nomad.every_job())
            except NomadError as error:
                if error.status != 403:
                    raise
                results.append(Result(FAULT, "Nomad ACL", JOBS_NOT_LISTED, "Give it list-jobs."))

        # A policy that stands outside its job names that job, which the list may lack.
        named = {key.job_key for key in _groups(settings, resolver.keys(()))}
        if settings.by_policies:
            listed = sorted({*listed, *named})
        jobs, of_unread_jobs = await _read_jobs(nomad, listed, named)
        results += of_unread_jobs
        policies = _resolve(settings, resolver, jobs, unread=set(listed) - jobs.keys())
        running = _running_as(GroupSpec, policies)
        dispatched = _running_as(DispatchSpec, policies)

        namespaces = _namespaces_to_scale_in(settings, running)
        for namespace in namespaces:
            allowed = await nomad.may_scale(namespace)
            results.append(
                permission("Nomad ACL", f"scale jobs in the namespace {namespace}", allowed, _RIGHTS)
            )
        results += await check_supersede(nomad, running)
        resizings = {key: resolver.resizing(key, jobs.get(key.job_key)) for key in policies}
        has_pools = any(is_pool(key) for key in resolver.keys(()))
        resizes = any(resizing.policy for resizing in resizings.values())
        results += check_defaults(resolver.defaults, jobs.values())
        results += check_policies(policies, running, has_other_work=has_pools or resizes or bool(dispatched))
        results += await check_dispatching(nomad.dispatching, dispatched)
        results += check_gateways(policies, jobs, stored or Tables(settings.home))
        results += check_resize_keys(resizings, policies)
        if not settings.by_policies:  # The agent advises no sizes.
            results += await check_resize_rights(nomad.resizing, namespaces, resizings)
        fix = "See docs/switching.md, or leave them to nomad-autoscaler."
        results += (Result(WARNING, "Policies", hint, fix) for hint in resolver.hints(jobs.values()))
        results += check_stats_budget(running, jobs, interval, stats_rate)
        results += await check_regions(settings, running, jobs)
        results += await check_clients(nomad, feeds, running)
        scaled_jobs = sorted({key.job_key for key in running})
        results += filter(None, await asyncio.gather(*(_check_history(nomad, job) for job in scaled_jobs)))
    except NomadError as error:
        results.append(_of_failure(error))
    finally:
        nomad.close()
        await feeds.close()
    return results, {**running, **dispatched}


def _running_as(shape: type[SpecT], policies: Mapping[TargetKey, Resolved]) -> dict[TargetKey, SpecT]:
    specs = {key: policy.running_as(shape) for key, policy in policies.items()}
    return {key: spec for key, spec in specs.items() if spec}


def _of_failure(error: NomadError) -> Result:
    if error.status == 403:
        return Result(FAULT, "Nomad ACL", error.for_the_operator, _RIGHTS)
    return Result(FAULT, "Nomad", error.for_the_operator, CHECK_THE_WAY)


def _resolve(
    settings: NomadSettings, resolver: Resolver, jobs: Mapping[JobKey, Job], unread: set[JobKey]
) -> dict[TargetKey, Resolved]:
    """The policy of each watched group, except in the jobs that could not be read."""
    keys = sorted(_groups(settings, resolver.keys(jobs.values())))
    return {key: resolver.resolve(key, jobs.get(key.job_key)) for key in keys if key.job_key not in unread}


def _namespaces_to_scale_in(settings: NomadSettings, running: Iterable[TargetKey]) -> list[str]:
    """The namespaces that are watched by name or hold a running policy, or else the default one."""
    by_name = set(settings.namespaces) - {ALL_NAMESPACES}
    with_policies = {key.namespace for key in running}
    return sorted(by_name | with_policies) or [settings.home]


def _groups(settings: NomadSettings, keys: Iterable[TargetKey]) -> set[TargetKey]:
    """The task groups in the watched namespaces. Pools are in none, and have checks of their own."""
    return {key for key in keys if not is_pool(key) and settings.watches(key.namespace)}


async def _check_version(nomad: NomadSurvey) -> Result:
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


async def _check_namespaces(nomad: NomadSurvey, with_jobs: set[str]) -> list[Result]:
    """Finds the watched namespaces that don't exist. Nomad lists their jobs as none, with no error."""
    return [
        Result(
            FAULT,
            "Nomad",
            f"the namespace {quoted(name)} doesn't exist",
            f"Correct NOMAD_NAMESPACE, or create it with `nomad namespace apply {shell_word(name)}`.",
        )
        for name in nomad.settings.listed
        if name not in (*with_jobs, ALL_NAMESPACES) and await nomad.lacks_namespace(name)
    ]


async def _read_jobs(
    nomad: NomadSurvey, keys: list[JobKey], with_policies: set[JobKey]
) -> tuple[dict[JobKey, Job], list[Result]]:
    """Returns the jobs that can be read, and the results that say why the others can't."""
    failures = []

    async def read(key: JobKey) -> Job | None:
        try:
            return await nomad.job(key)
        except NomadError as error:
            failures.append(_of_unread_job(key, error, has_policy=key in with_policies))
            return None

    jobs = await asyncio.gather(*map(read, keys))
    return {job.key: job for job in jobs if job}, list(dict.fromkeys(failures))


def _of_unread_job(key: JobKey, error: NomadError, has_policy: bool) -> Result:
    if error.status == 403:
        finding = f"the token may not read jobs in the namespace {key.namespace}"
        return Result(FAULT, "Nomad ACL", finding, _RIGHTS)
    # Whether its meta holds a policy can't be told.
    nomad_failed = (error.status or 0) >= 500
    level = FAULT if has_policy or nomad_failed else WARNING
    fix = "Sherpa can't scale it. If its ID is the cause, run it under another."
    return Result(level, key.job, f"it can't be read: {error}", fix)


async def _check_history(nomad: NomadSurvey, key: JobKey) -> Result | None:
    """Each scale call makes a version of the job, and Nomad keeps only the latest few."""
    try:
        releases = await nomad.releases(key)
    except NomadError as error:
        history = nomad_command("job history", key.namespace, key.job)
        return Result(WARNING, key.job, f"its history can't be read: {error}", f"Try {history}.")
    if not releases or releases[-1].version == 0:
        return None  # Nomad has dropped no version yet.
    has_a_tag = any(release.tagged for release in releases)
    # The oldest version has none before it to differ from.
    all_from_scaling = all(release.scaled for release in releases[:-1])
    if has_a_tag or not all_from_scaling:
        return None
    tag = nomad_command(f"job tag apply -name release-{releases[0].version}", key.namespace, key.job)
    return Result(
        WARNING,
        key.job,
        "scaling has pushed every earlier release out of Nomad's history, so there is none to revert to",
        "Raise job_tracked_versions on the Nomad servers, or keep releases with version tags: "
        f"{tag} keeps this one.",
    )
