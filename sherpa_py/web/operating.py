"""Status and explanations, pauses and pins."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiohttp import web
from msgspec import Struct

from sherpa_py.control import commands
from sherpa_py.control.term import Term
from sherpa_py.decide.limits import Override
from sherpa_py.policy.model import GroupKey
from sherpa_py.reporting import status
from sherpa_py.store.records import group_of
from sherpa_py.support import values
from sherpa_py.support.text import did_you_mean, quoted
from sherpa_py.web import context
from sherpa_py.web.context import GROUP, JOB, ReplyError, json_reply

routes = web.RouteTableDef()
LONGEST_REASON = 500


class FleetStatus(Struct):
    Groups: list[status.GroupStatus]
    Problems: tuple[str, ...]
    DryRun: bool


class Explanations(Struct):
    Groups: list[status.Explained]


class Resumed(Struct):
    Ended: int
    StillPaused: bool


def explanation(term: Term, key: GroupKey) -> status.Explained:
    events = [event for name, event in term.state.events.items() if group_of(name) == key]
    events = events or list(filter(None, [term.state.latest.get(key)]))
    return status.explanation(term.report(key), sorted(events, key=lambda event: -event.Time))


@routes.get("/v1/status")
async def fleet_status(request: web.Request) -> web.Response:
    term = await context.leading(request)
    namespace = None if request.query.get("namespace", "") in ("", "*") else context.namespace(request)
    overview, rows = term.overview(), []
    for number, report in enumerate(sorted(overview.reports, key=status.trouble_first), 1):
        if namespace in (None, report.key.namespace):
            rows.append(status.row(report))
        if not number % 100:
            await asyncio.sleep(0)  # thousands of rows must not hold up a health check
    return json_reply(FleetStatus(rows, overview.problems, term.settings.dry_run))


@routes.get(f"/v1/explain{JOB}")
@routes.get(f"/v1/explain{GROUP}")
async def explain(request: web.Request) -> web.Response:
    term, job = await context.leading(request), context.job_key(request)
    names = commands.known_groups(term, job, context.group_name(request))
    return json_reply(Explanations([explanation(term, job.group(name)) for name in names]))


async def _override(request: web.Request, now: float, known: tuple[str, ...]) -> Override:
    fields = await context.json_fields(request)

    def read(name: str, reader: Callable[[object], Any]) -> Any:
        raw = fields.pop(name.lower(), None) if name in known else None
        return None if raw is None else context.read(name, raw, reader)

    lasts, reason = read("For", values.seconds), read("Reason", values.text) or ""
    low, high = read("Min", values.count), read("Max", values.count)
    for unknown in fields:
        raise ReplyError(400, f"the field {quoted(unknown)} is unknown{did_you_mean(unknown, known, 0)}")
    if lasts == 0:
        raise ReplyError(400, "For must be above 0; leave it out for no end")
    if len(reason) > LONGEST_REASON:
        raise ReplyError(400, f"Reason is over {LONGEST_REASON} characters")
    if low is not None and high is not None and low > high:
        raise ReplyError(400, f"Min {low} is above Max {high}")
    return Override(now, lasts and now + lasts, reason, low, high)


@routes.post("/v1/pause")
@routes.post(f"/v1/pause{JOB}")
@routes.post(f"/v1/pause{GROUP}")
async def pause(request: web.Request) -> web.Response:
    term = await context.leading(request)
    override = await _override(request, term.now(), ("For", "Reason"))
    await commands.set_override(term, context.group_key(request), override)
    return json_reply(override, 201)


@routes.post(f"/v1/pin{GROUP}")
async def pin(request: web.Request) -> web.Response:
    term = await context.leading(request)
    override = await _override(request, term.now(), ("For", "Reason", "Min", "Max"))
    if override.min is None and override.max is None:
        raise ReplyError(400, "a pin needs Min, Max or both")
    await commands.set_override(term, context.group_key(request), override)
    return json_reply(override, 201)


@routes.post("/v1/resume")
@routes.post(f"/v1/resume{JOB}")
@routes.post(f"/v1/resume{GROUP}")
async def resume(request: web.Request) -> web.Response:
    term, scope = await context.leading(request), context.group_key(request)
    ended = await commands.resume(term, scope)
    return json_reply(Resumed(ended, term.gate.pause(scope) is not None))
