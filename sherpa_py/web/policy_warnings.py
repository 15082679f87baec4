"""What the writer of a policy should know about the job that it is for.

None of it is a refusal, because a policy may be written before its namespace, job or group is there.
"""

from collections.abc import Mapping

from aiohttp import web

from sherpa_py.core.term import Term
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.policy import Parsed
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.obstacles import obstacle_to_scaling
from sherpa_py.support.text import did_you_mean, quoted
from sherpa_py.web import whereabouts
from sherpa_py.web.context import ENGINE


async def of_written(
    request: web.Request, term: Term, key: JobKey, written: Mapping[str, Parsed]
) -> list[str]:
    """The warnings for policies that have just been stored, by group."""
    if not await whereabouts.readable(request, [key.namespace]):
        return []
    cache = request.app[ENGINE].cache
    cached = cache.job(key)
    job = cached
    if not cached or written.keys() - cached.groups.keys():
        # The job may have been run a moment ago.
        job = await whereabouts.ask_nomad(request, lambda nomad: nomad.job(key), cached)
    if not job and (cache.failure or not cache.loaded):
        return [f"Nomad has not said whether it has a job {quoted(key.job)}"]
    if not job:
        return [await _no_such_job(request, key), "the policy is kept, and applies once that job is run"]
    warnings: list[str] = []
    for name, parsed in written.items():
        problems = _problems(term, key.group(name), job, is_cached=name in (cached.groups if cached else ()))
        warnings += (f"{name}: {text}" for text in dict.fromkeys((*parsed.warnings, *problems)))
    return warnings


def _problems(term: Term, key: TargetKey, job: Job, is_cached: bool) -> list[str]:
    obstacle = obstacle_to_scaling(job, key)
    if obstacle and key.group not in job.groups:
        return [obstacle.cause, "the policy is kept, and applies once the job has that group"]
    if not is_cached:
        return []
    policy = term.target(term.meant_by(key)).policy()
    problems = [f"the policy is invalid for this job: {fault.message}" for fault in policy.parsed.faults]
    if policy.unscalable:
        problems.append(f"nothing is scaled, since {policy.unscalable}")
    return [*problems, *policy.warnings]


async def _no_such_job(request: web.Request, key: JobKey) -> str:
    jobs = request.app[ENGINE].cache.jobs
    neighbours = [other.job for other in jobs if other.namespace == key.namespace]
    missing = f"Nomad has no job {quoted(key.job)} in the namespace {quoted(key.namespace)}"
    if not neighbours:
        missing = await whereabouts.no_such_namespace(request, key.namespace) or missing
    homes = await whereabouts.readable(request, {other.namespace for other in jobs if other.job == key.job})
    if homes:
        return f"{missing.partition('; did you mean')[0]}; the job is in the namespace {quoted(homes[0])}"
    if unwatched := await whereabouts.unwatched_with(request, key.job):
        return f"{missing}; the job is in {unwatched}"
    return missing + did_you_mean(key.job, neighbours)
