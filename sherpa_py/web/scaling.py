"""Scale requests, and our own scalings as Sherpa 0.4.2 lists them."""

from typing import Any

from aiohttp import web
from msgspec import UNSET, Struct, UnsetType

from sherpa_py.control import scale_requests
from sherpa_py.store.room import check_request_meta
from sherpa_py.store.schema import Event, key_of
from sherpa_py.support import values
from sherpa_py.web import context, rights
from sherpa_py.web.access import actor
from sherpa_py.web.context import NOT_FOUND, ReplyError, json_reply
from sherpa_py.web.events import check_is_known, scope_of

routes = web.RouteTableDef()
SCALE = "/v1/scale/{direction:in|out}" + context.GROUP


class Scaled(Struct):
    ID: str
    EvaluationID: str
    Draining: str | UnsetType = UNSET  # says that the count has not changed yet, and why


@routes.post(SCALE)
@routes.put(SCALE)
async def scale(request: web.Request) -> web.Response:
    term = await context.leading(request)
    key = context.group_key(request)
    counts = set(request.query.getall("count", ["0"]))
    if len(counts) > 1:
        raise ReplyError(400, "count is given more than once")
    by = context.read("count", counts.pop(), values.count)
    fields = await context.json_fields(request)
    who = actor(request)
    meta = {name: who.hide(text) for name, text in _meta(fields.get("meta")).items()}
    force = context.read("force", request.query.get("force") or "false", values.boolean)
    direction = request.match_info["direction"]
    outcome = await scale_requests.scale(term, key, direction, by, meta, who, force)
    if isinstance(outcome, Event):
        return json_reply(Scaled(outcome.ID, outcome.EvalID), 201)
    draining = (
        f"The count goes from {outcome.previous} to {outcome.count} once the allocations that would stop "
        "have drained. The event is recorded then. To skip the drain, ask again with force."
    )
    # Not 202, which Sherpa 0.4.2's client would take for a failure.
    return json_reply(Scaled(outcome.event_id, "", draining), 201)


def _meta(raw: Any) -> dict[str, str]:
    """Reads the notes that a request wants kept with its event."""
    if raw is None:
        return {}
    if not isinstance(raw, dict) or any(isinstance(value, dict | list) for value in raw.values()):
        raise ReplyError(400, "Meta must be an object that maps names to text")
    meta = {name: str(value) for name, value in raw.items() if value is not None}
    try:
        check_request_meta(meta)
    except ValueError as error:
        raise ReplyError(413, str(error)) from None
    return meta


@routes.get("/v1/scale/status")
async def list_events(request: web.Request) -> web.Response:
    term = await context.leading(request)
    namespace = context.one_or_all(request)
    if namespace and request.query.get("job"):  # The name may be a pool's.
        namespace = context.job_key(request, request.query["job"]).namespace
    scope = await scope_of(request, term, namespace)
    latest = context.read("latest", request.query.get("latest") or "false", values.boolean)
    events = term.store.latest if latest else term.store.events
    found: dict[str, dict[str, dict[str, Event]]] = {}  # by namespace, ID and group
    for name, event in events.items():
        key = key_of(name)
        if scope.covers(key):
            by_id = found.setdefault(key.namespace, {})
            by_id.setdefault(event.ID, {})[key.label] = event.without_account()
    if not found:
        await check_is_known(request, scope)
    return json_reply(found.get(namespace, {}) if namespace else found)


@routes.get("/v1/scale/status/{id:[^/]+}")
async def read_event(request: web.Request) -> web.Response:
    """An ID is unique, so it is found in whichever namespace it is."""
    term = await context.leading(request)
    wanted = request.match_info["id"].lower()
    sight = await rights.sight(request)
    known = (*term.store.latest.items(), *term.store.events.items())
    with_that_id = [(key_of(name), event) for name, event in known if wanted == event.ID]
    found = {key.label: event.without_account() for key, event in with_that_id if sight.covers(key.namespace)}
    if not found:
        raise ReplyError(404, NOT_FOUND)
    return json_reply(found)
