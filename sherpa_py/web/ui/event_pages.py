"""The page of events. The server searches and pages, so its size is fixed."""

from collections import Counter
from datetime import tzinfo
from functools import lru_cache
from typing import NamedTuple

from aiohttp import web

from sherpa_py.core.term import Term
from sherpa_py.kinds.listed import logic_of
from sherpa_py.model.events import EventKind, ListedEvent
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.report import Overview
from sherpa_py.reporting.events import wording
from sherpa_py.reporting.events.log import KeptEvent
from sherpa_py.support.tasks import breathing
from sherpa_py.support.text import moment, plural
from sherpa_py.web import context
from sherpa_py.web.events import scope_of, what_may_lack
from sherpa_py.web.ui.asking import matches, on_the_leader, search_words
from sherpa_py.web.ui.render import page_of, render
from sherpa_py.web.ui.times import localized, reader_zone

routes = web.RouteTableDef()

_KINDS = {
    EventKind.AUTOSCALER: "By the autoscaler",
    EventKind.REQUEST: "On request",
    EventKind.OTHER: "By others",
    EventKind.HOLD: "Holds",
}


class _Row(NamedTuple):
    """The words of an event's row. The template shows these, and a search reads the same."""

    event: ListedEvent
    place: str  # its namespace, or what stands for one
    change: str
    counts: str
    why: str
    notes: list[tuple[str, str]]  # each with its name, if it has one


def _row(event: ListedEvent) -> _Row:
    key = event.key
    logic = logic_of(key)
    change = wording.change_in_words(event).partition(",")[0]
    counts = "" if event.To is None else f"from {event.From} to {plural(event.To, logic.unit)}"
    notes = [("reason", event.Reason)] if event.Reason else []
    told = event.Summary.lower()
    notes += (("", reading) for reading in event.Readings if reading.lower().rstrip(".") not in told)
    notes += ((name[:100], text[:500]) for name, text in event.Meta.items())
    notes.append(("ID", event.ID))
    place = key.namespace if key.is_in_nomad else logic.title
    return _Row(event, place, change.capitalize(), counts, wording.why_in_words(event), notes)


def _searched(row: _Row, zone: tzinfo) -> str:
    notes = (text for note in row.notes for text in note)
    words = (row.event.key.label, row.place, moment(row.event.Time), row.change, row.counts, row.why, *notes)
    return localized(" ".join(words), zone)


@lru_cache(maxsize=2)
def _verdicts(words: tuple[str, ...], zone: tzinfo) -> dict[tuple[TargetKey, str], bool]:
    """What a search has found out, by target and event ID. An open page keeps repeating it."""
    return {}


async def _matching(events: list[KeptEvent], words: list[str], zone: tzinfo, now: float) -> list[KeptEvent]:
    def is_found(event: KeptEvent) -> bool:
        return matches(words, _searched(_row(event.listed(now)), zone))

    earlier = _verdicts(tuple(words), zone)
    verdicts = {}
    async for event in breathing(events, 200):
        name = (event.key, event.id)
        is_known = name in earlier and event.kind is not EventKind.HOLD  # A hold's length changes.
        verdicts[name] = earlier[name] if is_known else is_found(event)
    # Only this search's are kept, or a page that stays open would keep those of expired events for ever.
    earlier.clear()
    earlier.update(verdicts)
    return [event for event in events if verdicts[event.key, event.id]]


@routes.get("/ui/events")
@on_the_leader
async def events(request: web.Request, term: Term, overview: Overview) -> web.Response:
    namespace = context.one_or_all(request, "*")
    scope = await scope_of(request, term, namespace)
    found = await term.events.select(scope.covers)
    now = term.now()
    if words := search_words(request):
        found = await _matching(found, words, reader_zone(request), now)
    counts = Counter(event.kind for event in found)
    chips = [("", "All", len(found)), *((kind, title, counts[kind]) for kind, title in _KINDS.items())]
    show = request.query.get("show", "")
    if show in _KINDS:
        found = [event for event in found if event.kind == show]
    else:
        show = ""
    page = page_of(request, found)
    return render(
        request,
        "events.html",
        overview,
        page=page,
        rows=[_row(event.listed(now)) for event in page.rows],
        scope={"namespace": namespace, "job": scope.job, "group": scope.group},
        show=show,
        chips=chips,
        lacks=what_may_lack(term, scope.covers, 0),
        known=term.keys,
    )
