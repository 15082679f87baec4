"""Words a refusal so that it helps its caller, and tells of no namespace that the caller may not read."""

from aiohttp import web

from sherpa_py.control.commands import RefusedError
from sherpa_py.nomad.model import NomadError
from sherpa_py.support.text import quoted
from sherpa_py.web import context, rights
from sherpa_py.web.context import ENGINE, ReplyError, UnwatchedError


async def for_the_caller(request: web.Request, error: RefusedError) -> ReplyError:
    if isinstance(error, UnwatchedError):
        error = await _lack_of_rights(request) or error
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


def without_a_verdict(error: NomadError) -> ReplyError:
    return ReplyError(503, f"Nomad can't vouch for the caller: {error}")


async def _with_hint(request: web.Request, error: RefusedError) -> str:
    """Returns a refusal's text, with the namespace in which the caller may have meant the job."""
    name = request.match_info.get("job") or request.query.get("job")
    if not name or error.status not in (403, 404):
        return str(error)
    found = await _namespaces_with(request, name)
    if not found or context.namespace_meant(request) in found:
        return str(error)
    text, _, _ = str(error).partition("; did you mean")
    what = "one" if text.startswith("there is no job") else f"a job {quoted(name)}"
    return f"{text}; there is {what} in the namespace {quoted(min(found))}"


async def _namespaces_with(request: web.Request, job: str) -> set[str]:
    """Returns the namespaces that have a job of this name, and that the caller may read."""
    term = request.app[ENGINE].term
    if not term:
        return set()
    try:
        sight = await rights.sight(request)
    except NomadError:
        return set()
    return {key.namespace for key in term.keys(None) if key.job == job and sight.covers(key.namespace)}
