"""Words a refusal so that it helps its caller, and tells of no namespace that the caller may not read."""

from aiohttp import web

from sherpa_py.control.commands import RefusedError
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import ALL_NAMESPACES
from sherpa_py.support.text import quoted
from sherpa_py.web import context, rights, whereabouts
from sherpa_py.web.context import CALLER, ENGINE, ReplyError, UnwatchedError


async def for_the_caller(request: web.Request, error: RefusedError) -> ReplyError:
    if isinstance(error, UnwatchedError):
        error = await _lack_of_rights(request) or await _with_the_fix(request, error)
    return ReplyError(error.status, await _with_hint(request, error), error.headers)


async def _lack_of_rights(request: web.Request) -> ReplyError | None:
    """Whoever has no right in a namespace gets the same answer whether or not it is watched."""
    right = rights.right_to(context.namespace_meant(request), writing=not context.is_read(request))
    try:
        await rights.require(request, [right])
    except ReplyError as denial:
        return denial
    except NomadError as error:
        return without_a_verdict(error)
    return None


async def _with_the_fix(request: web.Request, error: UnwatchedError) -> ReplyError:
    name = context.namespace_meant(request)
    if name.startswith("@") or not await whereabouts.readable(request, [name]):
        return error
    if missing := await whereabouts.no_such_namespace(request, name):
        return ReplyError(error.status, f"{error}; {missing}")
    return ReplyError(error.status, f"{error}; to watch it, {whereabouts.to_watch(request, name)}")


def without_a_verdict(error: NomadError) -> ReplyError:
    return ReplyError(503, f"Nomad can't vouch for the caller: {error}")


async def _with_hint(request: web.Request, error: RefusedError) -> str:
    """Returns a refusal's text, with the namespace in which the caller may have meant the job."""
    name = request.match_info.get("job") or request.query.get("job")
    if not name or error.status not in (403, 404):
        return str(error)
    watched = await whereabouts.watched_with(request, name)
    if context.namespace_meant(request) in watched:
        return str(error)
    where = (
        f"the namespace {quoted(watched[0])}" if watched else await whereabouts.unwatched_with(request, name)
    )
    text, _, guess = str(error).partition("; did you mean")
    is_about_the_job = text.startswith("there is no job")
    if where:
        what = "one" if is_about_the_job else f"a job {quoted(name)}"
        return f"{text}; there is {what} in {where}"
    if is_about_the_job and not guess:
        return text + _if_it_runs_elsewhere(request)
    return str(error)


def _if_it_runs_elsewhere(request: web.Request) -> str:
    """Sherpa's token often has no right in the namespaces that are not watched, and so can't look there."""
    settings = request.app[ENGINE].cache.nomad.settings
    if CALLER in request or settings.watches(ALL_NAMESPACES):
        return ""
    watches = f"this server watches only {', '.join(map(quoted, settings.namespaces))}"
    return f"; {watches}, so if the job is in another namespace, {settings.to_watch('NAME')}"
