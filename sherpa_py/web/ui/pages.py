"""The fleet and a group. The server searches and pages, so a page's size is fixed."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from aiohttp import web

from sherpa_py.control import commands
from sherpa_py.core.term import Term
from sherpa_py.kinds.listed import own_namespaces
from sherpa_py.model.report import Overview, Report
from sherpa_py.reporting import status
from sherpa_py.support.text import plural
from sherpa_py.web import discretion, rights
from sherpa_py.web.context import ENGINE
from sherpa_py.web.operating import explanation
from sherpa_py.web.ui import actions
from sherpa_py.web.ui.asking import job_asked_for, matches, on_the_leader, search_words
from sherpa_py.web.ui.chart import RANGES, USUAL_RANGE, draw
from sherpa_py.web.ui.chart_marks import marks_of
from sherpa_py.web.ui.render import HEADERS, page_of, render
from sherpa_py.web.ui.times import reader_zone

routes = web.RouteTableDef()

_STATIC = {
    "style.css": "text/css",
    "live.js": "text/javascript",
    "actions.js": "text/javascript",
    "chart.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


@routes.get("/")
@routes.get("/ui/")
@routes.get("/ui/events/")
@routes.get("/ui/sizes/")
async def home(request: web.Request) -> web.Response:
    page = request.rel_url.with_path(request.path.rstrip("/") or "/ui", keep_query=True)
    return web.Response(status=302, headers={"Location": str(page)})


@routes.get("/ui/static/{name}")
async def static(request: web.Request) -> web.StreamResponse:
    name = request.match_info["name"]
    if name not in _STATIC:
        raise web.HTTPNotFound
    headers = HEADERS | {"Content-Type": _STATIC[name], "Cache-Control": "no-cache"}
    return web.FileResponse(Path(__file__).with_name("static") / name, headers=headers)


@routes.get("/ui")
@on_the_leader
async def fleet(request: web.Request, term: Term, overview: Overview) -> web.Response:
    # Only the rows on the page are put into words, since that is most of the work.
    words = search_words(request)
    sight = await rights.sight(request)
    every_namespace = request.app[ENGINE].cache.nomad.settings.listed
    watched = every_namespace if sight.everything else sorted(sight.namespaces)
    found = list(overview.reports)
    if words:
        found = [one for one in found if matches(words, one.key.namespace, one.key.label, *_states(one))]
    found.sort(key=status.trouble_first)
    subsets = {
        "": found,
        "trouble": [report for report in found if report.troubled],
        "paused": [report for report in found if report.pause],
        "pinned": [report for report in found if report.is_pinned],
    }
    show = request.query.get("show", "")
    if show not in subsets:
        show = ""
    return render(
        request,
        "fleet.html",
        overview,
        watched=[name for name in watched if name not in (*own_namespaces(), rights.ANY_OTHER)],
        actions=actions.of_fleet({report.key.namespace for report in overview.reports}, sight.everything),
        tally=_tally(overview.reports),
        has_policies=any(report.logic.unit for report in overview.reports),
        page=page_of(request, subsets[show]),
        show=show,
        counts={name: len(rows) for name, rows in subsets.items()},
    )


@routes.get("/ui/group")
@on_the_leader
async def group(request: web.Request, term: Term, overview: Overview) -> web.Response:
    job, name = await job_asked_for(request)
    every_key = list(map(job.group, commands.known_groups(term, job, name)))
    with_a_report = [key for key in every_key if key in term.reports]
    keys = with_a_report or every_key
    if len(keys) > 1:
        return render(request, "error.html", overview, refusal="The job has several groups.", choices=keys)
    (key,) = keys
    report = await discretion.for_the_caller(request, term.report(key))
    events = term.events.of(key)
    shown = request.query.get("range", "")
    if shown not in RANGES:
        shown = USUAL_RANGE
    now = term.now()
    since = now - RANGES[shown]
    slots = term.reporter.history.of(key, since)
    return render(
        request,
        "group.html",
        overview,
        report=report,
        actions=actions.of_target(report),
        row=explanation(term, key, report),
        chart=draw(report, slots, marks_of(events), since, now, reader_zone(request)),
        ranges=RANGES,
        range_shown=shown,
        has_whole_history=term.reporter.history.is_whole.is_set(),
        events=len(events),
    )


def _tally(reports: Sequence[Report]) -> str:
    """Says how many rows the fleet has of each kind. A kind that has no count may have no policy either."""
    groups = sum(report.logic.name == "group" for report in reports)
    pools = sum(report.logic.name == "pool" for report in reports)
    dispatched = sum(report.logic.name == "dispatch" for report in reports)
    others = Counter(report.logic.name for report in reports if not report.logic.unit)
    words = plural(groups, "group")
    if pools:
        words += f"{',' if dispatched else ' and'} {plural(pools, 'node pool')}"
    if dispatched:
        words += f" and {plural(dispatched, 'parameterized job')}"
    words += " with a policy"
    for name, number in sorted(others.items()):
        words += f" and {plural(number, f'{name} report')}"
    return words


def _states(report: Report) -> list[str]:
    """Returns the words of a report's badges, by which a search can find it."""
    spec = report.policy.parsed.spec
    states = {
        "trouble": report.troubled,
        "paused": report.pause,
        "pinned": report.is_pinned,
        "dry run": spec and spec.dry_run,
    }
    return [report.reason, *(finding.kind for finding in report.findings), *filter(states.get, states)]
