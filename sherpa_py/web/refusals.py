"""Words a refusal so that it helps its caller, and tells of no namespace that the caller may not read."""

import contextlib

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
    """A refusal's text, with the namespace in which the caller may have meant the job."""
    term = request.app[ENGINE].term
    name = request.match_info.get("job") or request.query.get("job")
    if term and name and error.status in (403, 404):
        with contextlib.suppress(NomadError):
            sight = await rights.sight(request)
            found = sorted(
                {k.namespace for k in term.keys(None) if k.job == name and sight.covers(k.namespace)}
            )
            if found and context.namespace_meant(request) not in found:
                text = str(error).partition("; did you mean")[0]
                what = "one" if text.startswith("there is no job") else f"a job {quoted(name)}"
                return f"{text}; there is {what} in the namespace {quoted(found[0])}"
    return str(error)
