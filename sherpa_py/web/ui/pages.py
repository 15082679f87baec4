"""The fleet, a group and the events. The server searches and pages, so a page's size is fixed."""

from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from sherpa_py.control import commands
from sherpa_py.control.term import Term
from sherpa_py.policy.model import GroupKey
from sherpa_py.reporting import status
from sherpa_py.store.records import Event, group_of
from sherpa_py.support.text import sentence
from sherpa_py.web import context
from sherpa_py.web.operating import explanation
from sherpa_py.web.ui.chart import draw
from sherpa_py.web.ui.render import HEADERS, page_of, render

routes = web.RouteTableDef()

MOST_WORDS = 10
_STATIC = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}


def _page(show: Callable[[web.Request, Term], Awaitable[web.Response]]) -> Handler:
    """Runs on the leader, and shows a refusal as a page that goes on refreshing."""

    @wraps(show)
    async def handler(request: web.Request) -> web.Response:
        try:
            return await show(request, await context.leading(request))
        except commands.RefusedError as error:
            if error.status < 400:
                raise
            return render(request, "error.html", error.status, refusal=sentence(str(error)))

    return handler


@routes.get("/")
@routes.get("/ui/")
async def home(request: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": "/ui"})


@routes.get("/ui/static/{name}")
async def static(request: web.Request) -> web.StreamResponse:
    if (name := request.match_info["name"]) not in _STATIC:
        raise web.HTTPNotFound
    headers = HEADERS | {"Content-Type": _STATIC[name], "Cache-Control": "no-cache"}
    return web.FileResponse(Path(__file__).with_name("static") / name, headers=headers)


@routes.get("/ui")
@_page
async def fleet(request: web.Request, term: Term) -> web.Response:
    # Only the rows on the page are put into words, since that is most of the work.
    overview, words = term.overview(), _words(request)
    found = [r for r in overview.reports if _matches(words, r.key.namespace, r.key.label, r.reason)]
    found.sort(key=status.trouble_first)
    subsets = {
        "": found,
        "trouble": [report for report in found if report.troubled],
        "paused": [report for report in found if report.pause],
        "pinned": [report for report in found if report.pin],
    }
    show = request.query.get("show", "") if request.query.get("show") in subsets else ""
    return render(
        request,
        "fleet.html",
        page=page_of(request, subsets[show]),
        show=show,
        counts={name: len(rows) for name, rows in subsets.items()},
    )


@routes.get("/ui/group")
@_page
async def group(request: web.Request, term: Term) -> web.Response:
    key = _asked_group(request)
    commands.known_groups(term, key.job_key, key.group)
    report, events = term.report(key), _newest_first(term, key)
    return render(
        request,
        "group.html",
        report=report,
        row=explanation(term, key),
        chart=draw(report, [event for _, event in events], term.now(), term.pace.period),
        events=len(events),
    )


@routes.get("/ui/events")
@_page
async def history(request: web.Request, term: Term) -> web.Response:
    only = _asked_group(request) if "job" in request.query else None
    events = _newest_first(term, only)
    if words := _words(request):
        events = [entry for entry in events if _matches(words, *_searched(*entry))]
    return render(request, "events.html", page=page_of(request, events), only=only, known=term.keys)


def _asked_group(request: web.Request) -> GroupKey:
    job = context.checked_name(request.query.get("job", ""), "job ID")
    name = context.checked_name(request.query.get("group", ""), "group name")
    return GroupKey(context.namespace(request), job, name)


def _words(request: web.Request) -> list[str]:
    return _folded(request.query.get("q", "")).split()[:MOST_WORDS]


def _matches(words: list[str], *fields: str) -> bool:
    text = _folded(" ".join(fields)) if words else ""
    return all(word in text for word in words)


def _folded(text: str) -> str:
    """A reason is `at_max` in logs and "at max" on a page, and both find it."""
    return text.casefold().replace("_", " ")


def _searched(key: GroupKey, event: Event) -> tuple[str, ...]:
    return key.namespace, key.label, event.ID, event.Status, *(event.Meta or {}).values()


def _newest_first(term: Term, only: GroupKey | None) -> list[tuple[GroupKey, Event]]:
    events = [
        (group_of(name), event) for name, event in term.state.events.items() if only in (None, name[:3])
    ]
    return sorted(events, key=lambda entry: -entry[1].Time)
