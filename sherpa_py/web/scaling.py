"""Scale requests, and the record of events."""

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
    key, given = context.group_key(request), set(request.query.getall("count", ["0"]))
    if len(given) > 1:
        raise ReplyError(400, "count is given more than once")
    by = context.read("count", given.pop(), values.count)
    meta, who = _meta((await context.json_fields(request)).get("meta")), actor(request)
    meta = {name: who.hide(text) for name, text in meta.items()}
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
    if not isinstance(raw, dict | None) or any(isinstance(v, dict | list) for v in (raw or {}).values()):
        raise ReplyError(400, "Meta must be an object that maps names to text")
    meta = {name: str(value) for name, value in (raw or {}).items() if value is not None}
    try:
        check_request_meta(meta)
    except ValueError as error:
        raise ReplyError(413, str(error)) from None
    return meta


@routes.get("/v1/scale/status")
async def list_events(request: web.Request) -> web.Response:
    state, namespace = (await context.leading(request)).state, context.one_or_all(request)
    sight = await rights.listed(request, namespace)
    latest = context.read("latest", request.query.get("latest") or "false", values.boolean)
    found: dict[str, dict[str, dict[str, Event]]] = {}
    for name, event in (state.latest if latest else state.events).items():
        if sight.covers(name[0]):
            found.setdefault(name[0], {}).setdefault(event.ID, {})[key_of(name).label] = event
    return json_reply(found.get(namespace, {}) if namespace else found)


@routes.get("/v1/scale/status/{id:[^/]+}")
async def read_event(request: web.Request) -> web.Response:
    """An ID is unique, so it is found in whichever namespace it is."""
    state, wanted = (await context.leading(request)).state, request.match_info["id"].lower()
    sight = await rights.sight(request)
    known = (*state.latest.items(), *state.events.items())
    if found := {
        key_of(name).label: event for name, event in known if wanted == event.ID and sight.covers(name[0])
    }:
        return json_reply(found)
    raise ReplyError(404, NOT_FOUND)
