"""Status and explanations, pauses and pins, and the audit trail."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, replace

from sherpa_py.control import commands
from sherpa_py.core.term import Term
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Override
from sherpa_py.model.report import Overview, Report
from sherpa_py.reporting import overrides, status
from sherpa_py.store.schema import AuditEntry
from sherpa_py.support import values
from sherpa_py.support.tasks import breathing
from sherpa_py.support.text import did_you_mean, plural, quoted, sentence
from sherpa_py.web import context, discretion, rights, whereabouts
from sherpa_py.web.access import actor
from sherpa_py.web.context import ENGINE, GROUP, JOB, NAMESPACE, ReplyError, json_reply

routes = web.RouteTableDef()
LONGEST_REASON = 500
ENDINGS: dict[str, tuple[commands.OverrideKind, ...]] = {
    "resume": commands.BOTH,
    "unpause": ("pause",),
    "unpin": ("pin",),
}


class FleetStatus(Struct):
    Groups: list[status.GroupStatus]
    Problems: tuple[str, ...]
    DryRun: bool
    Notes: tuple[str, ...]
    Pauses: list[status.PauseStatus]  # of everything, and of whole namespaces
    Pins: list[commands.Held]  # also of groups that have no policy now, and so no row


class Explanations(Struct):
    Groups: list[status.Explained]


class Resumed(Struct):
    Ended: int
    StillPaused: bool
    Overrides: list[commands.Held]  # those that were ended


class Paused(Override, frozen=True):
    pass


class Pinned(Override, frozen=True, kw_only=True):
    group: str
    waits: str | UnsetType = UNSET  # why the count does not move at once


class Audit(Struct):
    Entries: list[AuditEntry]


def explanation(term: Term, key: TargetKey, report: Report | None = None) -> status.Explained:
    """The report is the target's whole one, unless the caller's view of it is given."""
    events = term.events
    report = report or term.report(key)
    return status.explanation(report, events.of(key), events.actions_of(key), term.now() + term.now.jump)


def _concerns(namespace: str, sight: rights.Sight) -> bool:
    """An empty namespace stands for all. What is done to all concerns whoever reads any."""
    return sight.covers(namespace) if namespace else sight != rights.Sight()


async def seen_overview(request: web.Request, term: Term, sight: rights.Sight) -> Overview:
    overview = term.overview()
    reports = [
        await discretion.for_the_caller(request, report)
        for report in overview.reports
        if sight.covers(report.key.namespace)
    ]
    pauses = tuple(pause for pause in overview.wide_pauses if _concerns(pause.scope.namespace, sight))
    overview = replace(overview, reports=tuple(reports), wide_pauses=pauses)
    if sight.everything:
        return overview
    # Any other problem may name any job.
    shown = [sentence(failure) for failure in [request.app[ENGINE].cache.failure] if failure]
    if hidden := sum(problem not in shown for problem in overview.problems):
        shown.append(
            f"The server has {plural(hidden, 'problem')} that only a caller who reads everything sees."
        )
    return replace(overview, problems=tuple(shown))


@routes.get("/v1/status")
async def fleet_status(request: web.Request) -> web.Response:
    term = await context.leading(request)
    rows = []
    listed = await rights.listed(request, context.one_or_all(request, "*"))
    overview = await seen_overview(request, term, await rights.sight(request))
    async for report in breathing(sorted(overview.reports, key=status.trouble_first), 100):
        if listed.covers(report.key.namespace):
            rows.append(status.row(report))
    pauses = [
        status.pause_status(pause, overrides.wide_pause_in_words(pause))
        for pause in overview.wide_pauses
        if _concerns(pause.scope.namespace, listed)
    ]
    every_pin = commands.in_force(term, TargetKey("", "", ""), ("pin",))
    pins = [pin for pin in every_pin if listed.covers(pin.Namespace)]
    dry_run = term.settings.dry_run
    return json_reply(FleetStatus(rows, overview.problems, dry_run, overview.notes, pauses, pins))


@routes.get(f"/v1/explain{JOB}")
@routes.get(f"/v1/explain{GROUP}")
async def explain(request: web.Request) -> web.Response:
    term = await context.leading(request)
    job = context.job_key(request)
    keys = list(map(job.group, commands.known_groups(term, job, context.group_name(request))))
    reports = [await discretion.for_the_caller(request, term.report(key)) for key in keys]
    return json_reply(Explanations([explanation(term, report.key, report) for report in reports]))


@routes.get("/v1/audit")
async def audit(request: web.Request) -> web.Response:
    term = await context.leading(request)
    job = request.query.get("job")
    sight = await rights.listed(request, context.one_or_all(request, "*"))

    def is_shown(entry: AuditEntry) -> bool:
        is_about_the_job = not entry.Job or job in (None, entry.Job)
        return _concerns(entry.Namespace, sight) and is_about_the_job

    entries = filter(is_shown, term.store.audit.values())
    return json_reply(Audit(sorted(entries, key=lambda entry: -entry.Time)))


async def _override(request: web.Request, now: float, known: tuple[str, ...]) -> Override:
    fields = await context.json_fields(request)

    def read(name: str, reader: Callable[[object], Any]) -> Any:
        raw = fields.pop(name.lower(), None) if name in known else None
        return None if raw is None else context.read(name, raw, reader)

    lasts = read("For", values.seconds)
    reason = read("Reason", values.text) or ""
    low = read("Min", values.count)
    high = read("Max", values.count)
    for unknown in fields:
        raise ReplyError(400, f"the field {quoted(unknown)} is unknown{did_you_mean(unknown, known, 0)}")
    if lasts == 0:
        raise ReplyError(400, "For must be above 0; leave it out for no end")
    if len(reason) > LONGEST_REASON:
        raise ReplyError(400, f"Reason is over {LONGEST_REASON} characters")
    if low is not None and high is not None and low > high:
        raise ReplyError(400, f"Min {low} is above Max {high}")
    return Override(now, lasts and now + lasts, actor(request).hide(reason), low, high)


async def _read_job_if_new(request: web.Request) -> None:
    """A script may pause or pin a job that it has just run, before Nomad's event about it has arrived."""
    key = context.group_key(request)
    cache = request.app[ENGINE].cache
    names_a_job = bool(key.job) and key.is_in_nomad
    if names_a_job and cache.loaded and key.job_key not in cache.jobs:
        await whereabouts.ask_nomad(request, lambda _: cache.refresh(key.job_key), None)


@routes.post("/v1/pause")
@routes.post(f"{NAMESPACE}/pause")
@routes.post(f"/v1/pause{JOB}")
@routes.post(f"/v1/pause{GROUP}")
async def pause(request: web.Request) -> web.Response:
    term = await context.leading(request)
    override = await _override(request, term.now(), ("For", "Reason"))
    await _read_job_if_new(request)
    await commands.set_override(term, context.group_key(request), override, actor(request))
    return json_reply(Paused(**asdict(override)), 201)


def _group_to_pin(request: web.Request, term: Term) -> TargetKey:
    """The group that the route names, or else the job's only one with a policy.

    A policy that is disabled or invalid counts too. The caller may well mean its group, and the pin must not
    then go to another.
    """
    named = context.group_key(request)
    if named.group:
        return named
    job = named.job_key
    groups = commands.known_groups(term, job, None)
    groups = [name for name in groups if commands.has_a_count(term, job.group(name))]
    with_policy = [name for name in groups if term.target(job.group(name)).policy().parsed.present]
    if not with_policy:
        raise ReplyError(409, "a pin needs a valid, enabled policy, and no group of this job has one")
    if len(with_policy) > 1:
        names = ", ".join(map(quoted, with_policy))
        fix = "name one, with --group or in the route"
        raise ReplyError(400, f"several groups of this job have a policy: {names}; {fix}")
    return job.group(with_policy[0])


@routes.post(f"/v1/pin{JOB}")
@routes.post(f"/v1/pin{GROUP}")
async def pin(request: web.Request) -> web.Response:
    term = await context.leading(request)
    override = await _override(request, term.now(), ("For", "Reason", "Min", "Max"))
    if override.min is None and override.max is None:
        raise ReplyError(400, "a pin needs Min, Max or both")
    await _read_job_if_new(request)
    key = _group_to_pin(request, term)
    await rights.require(request, rights.to_act_on(key), ", which this pin uses")
    await commands.set_override(term, key, override, actor(request))
    cache = request.app[ENGINE].cache
    view = cache.jobs.get(key.job_key)
    waits = overrides.pin_waits(term.report(key), bool(view and view.deploying(cache.deployment(view))))
    return json_reply(Pinned(**asdict(override), group=key.group, waits=waits or UNSET), 201)


async def end(kinds: Sequence[commands.OverrideKind], request: web.Request) -> web.Response:
    term = await context.leading(request)
    scope = context.group_key(request)
    only = context.read("only", request.query.get("only") or "false", values.boolean)
    held = commands.in_force(term, scope, kinds, only)
    ended = await commands.resume(term, scope, kinds, actor(request), only)
    return json_reply(Resumed(ended, term.gate.pause(scope) is not None, held))


for _verb, _kinds in ENDINGS.items():
    for _path in (f"/v1/{_verb}", f"{NAMESPACE}/{_verb}", f"/v1/{_verb}{JOB}", f"/v1/{_verb}{GROUP}"):
        routes.post(_path)(partial(end, _kinds))
