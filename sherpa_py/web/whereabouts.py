"""Says where a job or a namespace is that a request did not find.

Nomad is asked with Sherpa's own token, which may see more than the caller. So whatever it answers is cut to
the namespaces that the caller may read. It is only a hint: if Nomad does not answer in time, there is none.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from aiohttp import web

from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import ALL_NAMESPACES
from sherpa_py.support.text import did_you_mean, quoted
from sherpa_py.web import rights
from sherpa_py.web.context import CALLER, ENGINE

T = TypeVar("T")

# Such calls are made one at a time, so that no number of requests takes the connections that scaling needs.
ASKING = web.AppKey("asking", asyncio.Lock)
LONGEST_WAIT = 3
MOST_NAMESPACES = 100  # that a caller's rights are checked in, for one hint


async def ask_nomad(request: web.Request, call: Callable[[NomadCalls], Awaitable[T]], otherwise: T) -> T:
    cache = request.app[ENGINE].cache
    if cache.failure:
        return otherwise
    try:
        async with asyncio.timeout(LONGEST_WAIT), request.app[ASKING]:
            return await call(cache.nomad)
    except (NomadError, TimeoutError):
        return otherwise


async def readable(request: web.Request, namespaces: Iterable[str]) -> list[str]:
    """Those of the namespaces that the caller may read, whether or not they are watched."""
    names = sorted(namespaces)
    if CALLER not in request:
        return names
    needed = {name: rights.right_to(name) for name in names[:MOST_NAMESPACES]}
    try:
        lacking = await request[CALLER].lacks(set(needed.values()))
    except NomadError:
        return []
    return [name for name in needed if needed[name] not in lacking]


async def watched_with(request: web.Request, job: str) -> list[str]:
    """The watched namespaces that have a job of this name. A policy that waits for its job is none."""
    engine = request.app[ENGINE]
    named = [key for key in engine.term.keys(None) if key.job == job] if engine.term else []
    existing = [key for key in named if key.job_key in engine.cache.jobs or not key.is_in_nomad]
    return await readable(request, {key.namespace for key in existing})


async def unwatched_with(request: web.Request, job: str) -> str:
    """Names a namespace that has the job and is not watched, with the fix. It is empty if none is known."""
    settings = request.app[ENGINE].cache.nomad.settings
    if settings.watches(ALL_NAMESPACES):
        return ""
    jobs: list[JobKey] = await ask_nomad(request, lambda nomad: nomad.jobs_anywhere(job), [])
    homes = {key.namespace for key in jobs if key.job == job and not settings.watches(key.namespace)}
    for name in await readable(request, homes):
        return f"the namespace {quoted(name)}, which this server does not watch; {to_watch(request, name)}"
    return ""


def to_watch(request: web.Request, namespace: str) -> str:
    """How to have a namespace watched. Only a caller who reads everything learns which are watched now."""
    settings = request.app[ENGINE].cache.nomad.settings
    return settings.to_watch(namespace, with_the_others=CALLER not in request)


async def no_such_namespace(request: web.Request, name: str) -> str:
    """Says so, with the nearest name, if Nomad has no such namespace. Otherwise it is empty."""
    if not await ask_nomad(request, lambda nomad: nomad.lacks_namespace(name), False):
        return ""
    known = await readable(request, await ask_nomad(request, lambda nomad: nomad.namespace_names(), []))
    return f"Nomad has no namespace {quoted(name)}{did_you_mean(name, known)}"
