"""The list of events, and what the route and the page share in reading a request for it."""

from collections.abc import Callable
from typing import NamedTuple

from aiohttp import web
from msgspec import Struct

from sherpa_py.core.term import Term
from sherpa_py.model.commands import job_meant
from sherpa_py.model.events import ListedEvent
from sherpa_py.model.keys import TargetKey
from sherpa_py.support import values
from sherpa_py.support.tasks import breathing
from sherpa_py.support.text import did_you_mean, duration, moment, plural, quoted
from sherpa_py.web import context, rights
from sherpa_py.web.context import ENGINE, ReplyError, json_reply

routes = web.RouteTableDef()
USUAL_LIMIT = 1000
NAMED_AS_CROWDED = 3


class EventList(Struct):
    Events: list[ListedEvent]
    Older: int  # how many more there are, beyond the limit
    Notes: list[str]  # on what the list may lack


class Scope(NamedTuple):
    """The targets that a request asks about, and that its caller may read."""

    term: Term
    sight: rights.Sight
    job: str | None
    group: str | None

    def covers(self, key: TargetKey) -> bool:
        if self.job not in (None, key.job) or not self.sight.covers(key.namespace):
            return False
        if self.group is None or self.group == key.group:
            return True
        # A parameterized job's group stands for its dispatching.
        return key.group.startswith("@") and self.term.meant_by(key.job_key.group(self.group)) == key


async def scope_of(request: web.Request, term: Term, namespace: str | None) -> Scope:
    """`namespace` is None for all that the caller may read."""
    job = request.query.get("job")
    group = request.query.get("group")
    return Scope(
        term,
        await rights.listed(request, namespace),
        context.checked_name(job, "job ID") if job else None,
        context.checked_name(group, "group name") if group else None,
    )


async def check_is_known(request: web.Request, scope: Scope) -> None:
    """Refuses a job or a group that neither exists nor has events, since an empty list would hide a typo."""
    if not scope.job and not scope.group:
        return
    term = scope.term
    if not term.events.is_whole or not request.app[ENGINE].cache.loaded:
        return
    jobs = request.app[ENGINE].cache.jobs
    known = {*term.keys(None), *(event.key for event in await term.events.select(lambda _: True))}
    known.update(job.group(name) for job, view in jobs.items() for name in view.job.groups)
    visible = [key for key in known if scope.sight.covers(key.namespace)]
    if any(map(scope.covers, visible)):
        return
    of_the_job = [key for key in visible if scope.job in (None, key.job)]
    if scope.group and (of_the_job or not scope.job):
        raise _unknown("group", scope.group, did_you_mean(scope.group, (key.group for key in of_the_job)))
    job = scope.job or ""
    raise _unknown("job", job, job_meant(job, visible))


def _unknown(noun: str, name: str, hint: str) -> ReplyError:
    return ReplyError(404, f"there is no {noun} {quoted(name)} and no event of one{hint}")


def what_may_lack(term: Term, is_wanted: Callable[[TargetKey], bool], since: float) -> list[str]:
    """Says why a list of these targets' events from that time on may not be whole."""
    notes = []
    if not term.events.is_whole:
        notes.append("Past events are still being read, so the list is incomplete.")
    retention = term.settings.retention
    if since and term.now() - since > retention + 1:
        notes.append(f"Events are kept for {duration(retention)}, by --storage-event-retention.")
    crowded = [(key, time) for key, time in term.events.crowded.items() if time > since and is_wanted(key)]
    for key, time in sorted(crowded)[:NAMED_AS_CROWDED]:
        notes.append(
            f"The events of {quoted(key.label)} fill their share of the store, so those before "
            f"{moment(time)} may have been dropped."
        )
    if len(crowded) > NAMED_AS_CROWDED:
        notes.append(f"The same goes for {plural(len(crowded) - NAMED_AS_CROWDED, 'more target')}.")
    return notes


@routes.get("/v1/events")
async def list_events(request: web.Request) -> web.Response:
    term = await context.leading(request)
    scope = await scope_of(request, term, context.one_or_all(request, "*"))
    limit = context.read("limit", request.query.get("limit") or USUAL_LIMIT, values.count)
    now = term.now()
    since = context.since(request, now) or 0
    found = await term.events.select(scope.covers, since)
    if not found:
        await check_is_known(request, scope)
    shown = [event.listed(now) async for event in breathing(found[: limit or None], 500)]
    return json_reply(EventList(shown, len(found) - len(shown), what_may_lack(term, scope.covers, since)))
