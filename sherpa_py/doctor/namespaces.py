"""Finds the jobs and policies that Sherpa would never see, because their namespace is not watched."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import closing

from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import ALL_NAMESPACES, NomadSettings
from sherpa_py.policy.resolver import Resolver, targets_of
from sherpa_py.support.text import did_you_mean, plural, quoted, sentence

CONNECTIONS = 8
MOST_JOBS = 1000  # of the namespaces that are not watched, so many are read
_NAMED = 3
_SUBJECT = "Namespaces"


async def check_unwatched(settings: NomadSettings, resolver: Resolver) -> list[Result]:
    """Warns of each namespace that has policies and is not watched, as far as the token may see."""
    if settings.watches(ALL_NAMESPACES):
        return []
    named = {key.job_key for key in resolver.keys(()) if key.is_in_nomad}
    with closing(NomadCalls(settings, CONNECTIONS)) as nomad:
        listed = [key for key in await _visible_jobs(nomad) if not settings.watches(key.namespace)]
        read = listed[:MOST_JOBS]
        verdicts = await asyncio.gather(*(_has_a_policy(nomad, resolver, key) for key in read))
    with_policies = {key for key, has_one in zip(read, verdicts, strict=True) if has_one}
    with_policies.update(key for key in named if not settings.watches(key.namespace))
    results = list(_by_namespace(settings, with_policies))
    others = sorted({key.namespace for key in listed} - {key.namespace for key in with_policies})
    if others:
        looked = f"the first {MOST_JOBS:,} of their jobs" if len(listed) > MOST_JOBS else "their jobs"
        finding = f"not watched: {_some_of(others)}; no policy was found in {looked}"
        results.append(Result(OK, _SUBJECT, finding))
    return results


async def check_is_watched(settings: NomadSettings, job: str | None, namespace: str | None) -> list[Result]:
    """Says whether Sherpa would see the job, or the namespace, that the user has named."""
    if namespace == ALL_NAMESPACES:
        namespace = None
    if not job and not namespace:
        return []
    with closing(NomadCalls(settings)) as nomad:
        if namespace and await nomad.lacks_namespace(namespace):
            finding = f"Nomad has no namespace {quoted(namespace)}"
            return [Result(FAULT, _SUBJECT, finding, "`nomad namespace list` shows those that it has.")]
        if namespace and not settings.watches(namespace):
            finding = f"the namespace {quoted(namespace)} is not watched"
            return [Result(FAULT, job or _SUBJECT, finding, sentence(settings.to_watch(namespace)))]
        if not job:
            return [Result(OK, _SUBJECT, f"the namespace {quoted(namespace)} is watched")]
        try:
            jobs = await nomad.jobs_anywhere()
        except NomadError as error:
            fix = "Check the way to Nomad, and that the token has list-jobs."
            return [Result(WARNING, job, f"it can't be looked for: {error}", fix)]
    return [_of_the_job(settings, job, [key for key in jobs if namespace in (None, key.namespace)])]


def _of_the_job(settings: NomadSettings, job: str, jobs: list[JobKey]) -> Result:
    homes = sorted(key.namespace for key in jobs if key.job == job)
    watched = list(filter(settings.watches, homes))
    if watched:
        return Result(OK, job, f"it is in the namespace {quoted(watched[0])}, which is watched")
    if homes:
        finding = f"it is in the namespace {quoted(homes[0])}, which is not watched"
        return Result(FAULT, job, finding, sentence(settings.to_watch(homes[0])))
    finding = f"the token sees no such job{did_you_mean(job, (key.job for key in jobs))}"
    fix = "Run the job. If it runs in another namespace, give the token rights there, and have that watched."
    return Result(FAULT, job, finding, fix)


async def _visible_jobs(nomad: NomadCalls) -> list[JobKey]:
    try:
        return sorted(await nomad.jobs_anywhere())
    except NomadError:
        return []  # The token need not list other namespaces, and a failure of Nomad has its own result.


async def _has_a_policy(nomad: NomadCalls, resolver: Resolver, key: JobKey) -> bool:
    try:
        job = await nomad.job(key)
    except NomadError:
        return False
    if not job or job.stopped:
        return False
    has_a_block = any(group.block for group in job.groups.values())
    resizes = any(resolver.resizing(key.group(name), job).origin for name in job.groups)
    return has_a_block or resizes or any(resolver.resolve(one, job).is_listed for one in targets_of(job))


def _by_namespace(settings: NomadSettings, jobs: set[JobKey]) -> Iterator[Result]:
    for namespace in sorted({key.namespace for key in jobs}):
        names = sorted(key.job for key in jobs if key.namespace == namespace)
        finding = (
            f"the namespace {quoted(namespace)} is not watched, so this server would not scale its "
            f"{plural(len(names), 'job')} with a policy: {_some_of(names)}"
        )
        fix = f"Unless another server scales it, {settings.to_watch(namespace)}."
        yield Result(WARNING, _SUBJECT, finding, fix)


def _some_of(names: Iterable[str]) -> str:
    shown = list(map(quoted, names))
    more = f" and {len(shown) - _NAMED} more" if len(shown) > _NAMED else ""
    return ", ".join(shown[:_NAMED]) + more
