"""The records of decisions: a job's list of them, and one to download."""

from collections.abc import Sequence

from aiohttp import web
from msgspec import Struct

from sherpa_py.control import commands
from sherpa_py.core.term import Term
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.report import Report
from sherpa_py.record.file import Occasion
from sherpa_py.reporting.shelf import ShelvedRecord
from sherpa_py.store.schema import FROM_AUTOSCALER, Event
from sherpa_py.support.tasks import in_thread
from sherpa_py.support.text import moment, quoted
from sherpa_py.web import context, discretion
from sherpa_py.web.context import GROUP, JOB, ReplyError, json_reply

routes = web.RouteTableDef()
_OTHERS = "--which latest gives the latest decision's, and --list-records lists those that are kept"


class ListedRecord(Struct):
    Number: int
    Group: str
    Occasion: Occasion
    Time: float
    Reason: str
    EventID: str | None


class RecordList(Struct):
    Records: list[ListedRecord]  # newest first


@routes.get(f"/v1/records{JOB}")
@routes.get(f"/v1/records{GROUP}")
async def list_records(request: web.Request) -> web.Response:
    term = await context.leading(request)
    listed = [
        ListedRecord(entry.number, entry.key.group, entry.occasion, entry.time, entry.reason, entry.event_id)
        for entry in await _entries(term, _keys(request, term))
    ]
    return json_reply(RecordList(listed))


@routes.get(f"/v1/record{JOB}")
@routes.get(f"/v1/record{GROUP}")
async def download(request: web.Request) -> web.Response:
    term = await context.leading(request)
    entry = await record_of(term, _keys(request, term), request.query.get("which") or Occasion.ACTION)
    if entry.problem:
        raise ReplyError(404, f"the decision of {moment(entry.time)} has no record, as {entry.problem}")
    await discretion.require_for_a_record(request, entry.namespaces)
    return web.Response(
        body=await in_thread(entry.file),
        content_type="application/json",
        headers={"Content-Disposition": 'attachment; filename="sherpa-record.json"'},
    )


def _keys(request: web.Request, term: Term) -> list[TargetKey]:
    job = context.job_key(request)
    return [job.group(name) for name in commands.known_groups(term, job, context.group_name(request))]


async def _entries(term: Term, keys: Sequence[TargetKey]) -> list[ShelvedRecord]:
    """Newest first."""
    entries = [entry for key in keys for entry in await term.reporter.recorder.entries(key)]
    return sorted(entries, key=lambda entry: -entry.number)


async def record_of(term: Term, keys: Sequence[TargetKey], which: str) -> ShelvedRecord:
    """The record that `which` names, among those of a job's targets. Raises ReplyError with why not."""
    which = which.strip().lower()
    if which == Occasion.LATEST:
        return await term.reporter.recorder.latest(term.reports[_only_one(term, keys)])
    entries = await _entries(term, keys)
    if which == Occasion.ACTION:
        return _last_action(term, keys, entries)
    if which == Occasion.CHANGE:
        return _last_change(term, keys, entries)
    if not which.isdecimal():
        raise ReplyError(400, f"which is {quoted(which)}; write action, change, latest or a record's number")
    for entry in entries:
        if str(entry.number) == which:
            return entry
    raise ReplyError(404, f"this leader has no record {quoted(which)} of the job; {_OTHERS}")


def _with_a_policy(term: Term, keys: Sequence[TargetKey]) -> list[TargetKey]:
    evaluated = [key for key in keys if key in term.reports]
    if not evaluated:
        raise ReplyError(404, "it has no policy, so no decision is made or recorded")
    return evaluated


def _only_one(term: Term, keys: Sequence[TargetKey]) -> TargetKey:
    evaluated = _with_a_policy(term, keys)
    if len(evaluated) > 1:
        names = ", ".join(quoted(key.group) for key in evaluated)
        fix = "name one, with --group or in the route"
        raise ReplyError(400, f"several groups of this job have a policy: {names}; {fix}")
    return evaluated[0]


def _last_action(term: Term, keys: Sequence[TargetKey], entries: Sequence[ShelvedRecord]) -> ShelvedRecord:
    """An older record must not pass for that of the last action, so the last event says which it is."""
    actions = [entry for entry in entries if entry.occasion is Occasion.ACTION]
    if actions and (*actions[0].key, actions[0].event_id) in term.store.intents:
        return actions[0]  # Its call is under way, or its outcome is not known yet.
    events = {key: term.store.latest[key] for key in keys if key in term.store.latest}
    if not events:
        _with_a_policy(term, keys)
        raise ReplyError(404, f"Sherpa has not scaled it, so no action has a record; {_OTHERS}")
    key = max(events, key=lambda one: events[one].Time)
    last = events[key]
    for entry in actions:
        if entry.event_id == last.ID:
            return entry
    why = _why_unrecorded(last, term.reports.get(key))
    raise ReplyError(404, f"the last action, at {moment(last.seconds)}, has no record: {why}; {_OTHERS}")


def _why_unrecorded(event: Event, report: Report | None) -> str:
    if event.Source != FROM_AUTOSCALER:
        return "it was a request, and no decision of the autoscaler"
    if not report:
        return "a group's records go with its policy"
    if report.first_evaluated is None or event.seconds < report.first_evaluated:
        return "records are kept in the leader's memory, and this leader took the policy up later"
    return "it made way for newer ones, or an earlier leader made the call"


def _last_change(term: Term, keys: Sequence[TargetKey], entries: Sequence[ShelvedRecord]) -> ShelvedRecord:
    """The decision with which the present reason began, in the group whose reason changed last."""
    report = max((term.reports[key] for key in _with_a_policy(term, keys)), key=lambda one: one.since)
    for entry in entries:
        if (entry.key, entry.time) == (report.key, report.since):
            return entry
    why = "many reasons changed at once, as at a leader's start, or it made way for newer ones"
    change = f"the change to {report.reason}, at {moment(report.since)}"
    raise ReplyError(404, f"{change}, has no record: {why}; {_OTHERS}")
