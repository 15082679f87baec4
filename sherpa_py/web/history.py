"""The history of counts, use and reasons, and what it adds up to."""

from aiohttp import web
from msgspec import Struct

from sherpa_py.control import commands
from sherpa_py.core.term import Term
from sherpa_py.kinds.listed import logic_of
from sherpa_py.model.history import DAY, KEPT_FOR, Slot
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.reporting.totals import Totals, totals
from sherpa_py.support.tasks import breathing
from sherpa_py.support.text import duration, quoted
from sherpa_py.web import context, rights
from sherpa_py.web.context import GROUP, JOB, ReplyError, json_reply

routes = web.RouteTableDef()
USUAL_SPAN = 7 * DAY


class TargetHistory(Struct):
    Namespace: str
    Job: str
    Group: str
    Kind: str
    Slots: list[Slot]


class Histories(Struct):
    Groups: list[TargetHistory]


class FleetTotals(Struct):
    Since: float
    Until: float
    Groups: list[Totals]
    Notes: list[str]  # on what the totals lack


@routes.get(f"/v1/history{JOB}")
@routes.get(f"/v1/history{GROUP}")
async def history(request: web.Request) -> web.Response:
    term = await _with_whole_history(request)
    since = _since(request, term.now())
    found = [
        TargetHistory(*key, logic_of(key).name, term.reporter.history.of(key, since))
        async for key in breathing(_keys_of_route(request, term), 1)
    ]
    return json_reply(Histories(found))


@routes.get("/v1/report")
@routes.get(f"/v1/report{JOB}")
@routes.get(f"/v1/report{GROUP}")
async def report(request: web.Request) -> web.Response:
    term = await _with_whole_history(request)
    now = term.now()
    since = _since(request, now)
    if "job" in request.match_info:
        keys = _keys_of_route(request, term)
    else:
        sight = await rights.listed(request, context.one_or_all(request, "*"))
        keys = sorted(key for key in term.reporter.history.targets() if sight.covers(key.namespace))
    rows = [
        totals(key, logic_of(key).name, term.reporter.history.of(key, since), since)
        async for key in breathing(keys, 1)
    ]
    notes = []
    if (context.since(request, now) or since) < since:
        notes.append(f"The history is kept for {duration(KEPT_FOR)}, so it starts later than asked.")
    return json_reply(FleetTotals(since, now, [row for row in rows if row], notes))


async def _with_whole_history(request: web.Request) -> Term:
    """A part of the history would give wrong totals, so none is given until all has been read."""
    term = await context.leading(request)
    if not await term.reporter.history.until_whole():
        raise ReplyError(503, "this leader is still reading the stored history; try again in a moment")
    return term


def _since(request: web.Request, now: float) -> float:
    return max(context.since(request, now) or now - USUAL_SPAN, now - KEPT_FOR)


def _keys_of_route(request: web.Request, term: Term) -> list[TargetKey]:
    """The route's targets that have a history. A job that has been purged may still have one."""
    named = context.group_key(request)
    keys = [key for key in term.reporter.history.targets() if _is_within(key, named.job_key, named.group)]
    if keys:
        return sorted(keys)
    commands.known_groups(term, named.job_key, named.group or None)
    name = quoted(named.label if named.group else named.job)
    raise ReplyError(404, f"{name} has no history, which is kept only of what has a policy for its count")


def _is_within(key: TargetKey, job: JobKey, group: str) -> bool:
    return key.job_key == job and group in ("", key.group)
