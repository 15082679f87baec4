"""The API's OpenAPI description. Its schemas come from the types that the routes answer with."""

import re
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from aiohttp import web
from msgspec import UNSET, Meta, defstruct

from sherpa_py import __version__
from sherpa_py.kinds.size.decide.documents import Resized, ResizePlan, SizeList, TaskChange
from sherpa_py.model.gateways import GatewayReply, GatewayReport
from sherpa_py.policy.keys import KEYS
from sherpa_py.store.schema import Event
from sherpa_py.web.context import json_reply
from sherpa_py.web.events import EventList
from sherpa_py.web.gateways import GatewayList
from sherpa_py.web.history import FleetTotals, Histories
from sherpa_py.web.operating import Audit, Explanations, FleetStatus, Paused, Pinned, Resumed
from sherpa_py.web.policies import WrittenPolicies
from sherpa_py.web.records import RecordList
from sherpa_py.web.scaling import Scaled
from sherpa_py.web.system import Info, Leader

routes = web.RouteTableDef()
Count = Annotated[int, Meta(ge=0)]


@routes.get("/v1/openapi.json")
async def serve(request: web.Request) -> web.Response:
    return json_reply(description())


class _Operation(NamedTuple):
    summary: str
    status: int
    reply: Any  # a type, or None for a reply with no body
    body: Any  # likewise, for the request
    query: dict[str, Any]  # the type of each parameter


def _optional(name: str, /, **fields: Any) -> Any:
    """Makes a type whose fields are all optional. It only describes a body, which routes read by hand."""
    return defstruct(name, [(field, kind, UNSET) for field, kind in fields.items()])


def _map_of(kind: str, depth: int) -> dict[str, Any]:
    if not depth:
        return {"$ref": f"#/components/schemas/{kind}"}
    return {"type": "object", "additionalProperties": _map_of(kind, depth - 1)}


def _dict_of(kind: Any) -> Any:
    """Returns `dict[str, kind]`, for a type that is made at run time."""
    return dict[str, kind]


def _listing(kind: str) -> Any:
    """Returns the type of a list, which has one more level with the namespace `*`.

    JSON Schema can say so, and msgspec can't.
    """
    return Annotated[dict, Meta(extra_json_schema={"anyOf": [_map_of(kind, 2), _map_of(kind, 3)]})]


def _policy_type() -> Any:
    check = _optional(
        "ExternalCheck",
        Enabled=bool,
        Provider=Literal["prometheus"],
        Query=str,
        ComparisonOperator=Literal["greater-than", "less-than"],
        ComparisonValue=float,
        Action=Literal["scale-in", "scale-out"],
    )
    kinds = {"bool": bool, "int": Count, "float": float, "str": str, "tuple": _dict_of(check)}
    keys = {key.in_json: Annotated[kinds[key.kind], Meta(description=key.meaning)] for key in KEYS}
    return _optional("Policy", **keys, ScaleToZero=bool, Schedules=dict[str, str])


def _operations() -> dict[str, _Operation]:
    """Describes every route, by its method and path."""
    policy = _policy_type()
    policies = _dict_of(policy)
    all_policies = _listing("Policy")
    events = dict[str, Event]
    all_events = _listing("Event")
    ns = {"namespace": str}
    which_events = {"job": str, "group": str, "since": str, "limit": Count, **ns}
    which_scalings = {"latest": bool, "job": str, "group": str, **ns}
    how = {"reason": str, "count": Count, "force": bool, **ns}
    why = {"reason": str, **ns}
    writing = {"warnings": bool, **why}
    scale = ("Scale a group", 201, Scaled, _optional("Scaling", Meta=dict[str, str]), how)
    pausing = _optional("Pause", For=float | str, Reason=str)
    pause = ("Pause scaling", 201, Paused, pausing, ns)
    endings = {"resume": "pauses and pins", "unpause": "pauses", "unpin": "pins"}
    ending = {"reason": str, "only": bool}
    explain = ("Why a group is as it is", 200, Explanations, None, ns)
    history = ("Counts, use and reasons over time", 200, Histories, None, {"since": str, **ns})
    report = ("What that history adds up to", 200, FleetTotals, None, {"since": str, **ns})
    record = ("The record of a decision, for `sherpa replay`", 200, dict, None, {"which": str, **ns})
    records = ("The records that the leader has, newest first", 200, RecordList, None, ns)
    pin = _optional("Pin", Min=Count, Max=Count, For=float | str, Reason=str)
    priced = {"cpu_price": float, "memory_price": float, **ns}
    planning = _optional("Planning", Provisional=bool)
    applying = _optional(
        "Applying", JobModifyIndex=Count, Changes=list[TaskChange], Provisional=bool, Reason=str
    )
    scopes = ("", "/{job}", "/{job}/{group}")
    table: dict[str, tuple[str, int, Any, Any, dict[str, Any]]] = {
        "get /v1/openapi.json": ("This description", 200, dict, None, {}),
        "get /v1/system/health": ("Health", 200, dict[str, str], None, {}),
        "get /v1/system/info": ("How the server is set up", 200, Info, None, {}),
        "get /v1/system/leader": ("Who leads", 200, Leader, None, {}),
        "get /v1/system/metrics": ("Metrics", 200, dict, None, {"format": Literal["prometheus"]}),
        "get /v1/policies": ("Valid policies by job and group", 200, all_policies, None, ns),
        "get /v1/policy/{job}": ("A job's policies by group", 200, policies, None, ns),
        "post /v1/policy/{job}": (
            "Write the named groups' policies",
            201,
            WrittenPolicies,
            policies,
            writing,
        ),
        "delete /v1/policy/{job}": ("Delete a job's API policies", 204, None, None, why),
        "get /v1/policy/{job}/{group}": ("A group's policy", 200, policy, None, ns),
        "post /v1/policy/{job}/{group}": ("Write a group's policy", 201, WrittenPolicies, policy, writing),
        "delete /v1/policy/{job}/{group}": ("Delete a group's API policy", 204, None, None, why),
        "post /v1/scale/{direction}/{job}/{group}": scale,
        "put /v1/scale/{direction}/{job}/{group}": scale,
        "get /v1/events": ("Scalings and long holds, newest first", 200, EventList, None, which_events),
        "get /v1/scale/status": ("Our own scalings, or the latest", 200, all_events, None, which_scalings),
        "get /v1/scale/status/{id}": ("One event, by job:group", 200, events, None, {}),
        "get /v1/status": ("Every group, trouble first", 200, FleetStatus, None, ns),
        "get /v1/explain/{job}": explain,
        "get /v1/explain/{job}/{group}": explain,
        "get /v1/history/{job}": history,
        "get /v1/history/{job}/{group}": history,
        **{f"get /v1/report{scope}": report for scope in scopes},
        "get /v1/record/{job}": record,
        "get /v1/record/{job}/{group}": record,
        "get /v1/records/{job}": records,
        "get /v1/records/{job}/{group}": records,
        **{f"post /v1/pause{scope}": pause for scope in scopes},
        **{
            f"post /v1/{verb}{scope}": (f"End {what}", 200, Resumed, None, {**ending, **ns})
            for verb, what in endings.items()
            for scope in scopes
        },
        "post /v1/namespace/{namespace}/pause": ("Pause a whole namespace", 201, Paused, pausing, {}),
        **{
            f"post /v1/namespace/{{namespace}}/{verb}": (f"End {what} there", 200, Resumed, None, ending)
            for verb, what in endings.items()
        },
        "post /v1/pin/{job}": ("Pin a pool, or a job's only group with a policy", 201, Pinned, pin, ns),
        "post /v1/pin/{job}/{group}": ("Pin a group's bounds", 201, Pinned, pin, ns),
        "get /v1/sizes": ("Every task's advised size", 200, SizeList, None, priced),
        "get /v1/sizes/{job}": ("A job's advised sizes, with its use", 200, SizeList, None, priced),
        "post /v1/sizes/{job}/plan": ("What applying them would do", 200, ResizePlan, planning, ns),
        "post /v1/sizes/{job}/apply": ("Apply them", 201, Resized, applying, ns),
        "get /v1/gateways": ("The gateways", 200, GatewayList, None, {}),
        "post /v1/gateways/{id}": (
            "A gateway's report, for its routes",
            200,
            GatewayReply,
            GatewayReport,
            {},
        ),
        "get /v1/audit": ("Who changed what, newest first", 200, Audit, None, {"job": str, **ns}),
    }
    return {route: _Operation(*row) for route, row in table.items()}


def _schema(kind: Any, components: dict[str, Any]) -> dict[str, Any]:
    """Describes a type, and adds the named types that it refers to to `components`."""
    (found,), named = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    components.update(named)
    return {"schema": found}


def _path_parameters(path: str, components: dict[str, Any]) -> list[dict[str, Any]]:
    parameters = []
    for name in re.findall(r"{(\w+)}", path):
        kind = Literal["in", "out"] if name == "direction" else Annotated[str, Meta(min_length=1)]
        parameters.append({"name": name, "in": "path", "required": True, **_schema(kind, components)})
    return parameters


def _described(operation: _Operation, components: dict[str, Any]) -> dict[str, Any]:
    text = {"text/plain": _schema(str, components)}
    content = {}
    if operation.reply:
        content["application/json"] = _schema(operation.reply, components)
    if "format" in operation.query:
        content |= text
    success: dict[str, Any] = {"description": operation.summary}
    if content:
        success["content"] = content
    described = {
        "summary": operation.summary,
        "parameters": [
            {"name": name, "in": "query", **_schema(kind, components)}
            for name, kind in operation.query.items()
        ],
        "responses": {
            str(operation.status): success,
            "default": {"description": "A refusal or a redirect to the leader", "content": text},
        },
    }
    if operation.body:
        described["requestBody"] = {"content": {"application/json": _schema(operation.body, components)}}
    return described


@cache
def description() -> dict[str, Any]:
    components: dict[str, Any] = {}
    paths: dict[str, Any] = {}
    for route, operation in _operations().items():
        method, path = route.split()
        if path not in paths:
            paths[path] = {"parameters": _path_parameters(path, components)}
        paths[path][method] = _described(operation, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sherpa", "version": __version__},
        "paths": paths,
        "security": [{}, {"token": []}, {"nomad": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "nomad": {"type": "apiKey", "in": "header", "name": "X-Nomad-Token"},
            },
        },
    }
