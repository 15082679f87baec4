"""The API's OpenAPI description. Its schemas come from the types that the routes answer with."""

import re
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web
from msgspec import UNSET, Meta, defstruct

from sherpa_py import __version__
from sherpa_py.policy.keys import KEYS
from sherpa_py.store.records import Event
from sherpa_py.web.context import json_reply
from sherpa_py.web.operating import Audit, Explanations, FleetStatus, Paused, Pinned, Resumed
from sherpa_py.web.scaling import Scaled
from sherpa_py.web.system import Info, Leader

routes = web.RouteTableDef()
Count = Annotated[int, Meta(ge=0)]


@routes.get("/v1/openapi.json")
async def serve(request: web.Request) -> web.Response:
    return json_reply(description())


def _optional(name: str, /, **fields: Any) -> Any:
    """Bodies are read by hand, as people type them, so their types are only described."""
    return defstruct(name, [(field, kind, UNSET) for field, kind in fields.items()])


def _map_of(kind: str, depth: int) -> dict[str, Any]:
    if not depth:
        return {"$ref": f"#/components/schemas/{kind}"}
    return {"type": "object", "additionalProperties": _map_of(kind, depth - 1)}


def _operations() -> dict[str, tuple[str, int, Any, Any, dict[str, Any]]]:
    """By route: the summary, the status, the reply, the body and the query."""
    check = _optional(
        "ExternalCheck",
        Enabled=bool,
        Provider=Literal["prometheus"],
        Query=str,
        ComparisonOperator=Literal["greater-than", "less-than"],
        ComparisonValue=float,
        Action=Literal["scale-in", "scale-out"],
    )
    of: Any = dict  # mypy takes `dict[str, check]` for an annotation
    kinds = {"bool": bool, "int": Count, "float": float, "str": str, "tuple": of[str, check]}
    keys = {key.in_json: Annotated[kinds[key.kind], Meta(description=key.meaning)] for key in KEYS}
    policy = _optional("Policy", **keys, ScaleToZero=bool, Schedules=dict[str, str])
    policies, events, ns = of[str, policy], dict[str, Event], {"namespace": str}
    how = {"count": Count, "force": bool, **ns}
    scale = ("Scale a group", 201, Scaled, _optional("Scaling", Meta=dict[str, str]), how)
    pause = ("Pause scaling", 201, Paused, _optional("Pause", For=float | str, Reason=str), ns)
    pin = _optional("Pin", Min=Count, Max=Count, For=float | str, Reason=str)
    why = {"reason": str, **ns}
    # With the namespace `*`, a list has one more level. JSON Schema can say so, and msgspec can't.
    all_policies, all_events = (
        Annotated[dict, Meta(extra_json_schema={"anyOf": [_map_of(kind, depth) for depth in (2, 3)]})]
        for kind in ("Policy", "Event")
    )
    scopes = ("", "/{job}", "/{job}/{group}")
    return {
        "get /v1/openapi.json": ("This description", 200, dict, None, {}),
        "get /v1/system/health": ("Health", 200, dict[str, str], None, {}),
        "get /v1/system/info": ("How the server is set up", 200, Info, None, {}),
        "get /v1/system/leader": ("Who leads", 200, Leader, None, {}),
        "get /v1/system/metrics": ("Metrics", 200, dict, None, {"format": Literal["prometheus"]}),
        "get /v1/policies": ("Valid policies by job and group", 200, all_policies, None, ns),
        "get /v1/policy/{job}": ("A job's policies by group", 200, policies, None, ns),
        "post /v1/policy/{job}": ("Write the named groups' policies", 201, None, policies, why),
        "delete /v1/policy/{job}": ("Delete a job's API policies", 204, None, None, why),
        "get /v1/policy/{job}/{group}": ("A group's policy", 200, policy, None, ns),
        "post /v1/policy/{job}/{group}": ("Write a group's policy", 201, None, policy, why),
        "delete /v1/policy/{job}/{group}": ("Delete a group's API policy", 204, None, None, why),
        **{f"{method} /v1/scale/{{direction}}/{{job}}/{{group}}": scale for method in ("post", "put")},
        "get /v1/scale/status": ("Events, or the latest", 200, all_events, None, {"latest": bool, **ns}),
        "get /v1/scale/status/{id}": ("One event, by job:group", 200, events, None, {}),
        "get /v1/status": ("Every group, trouble first", 200, FleetStatus, None, ns),
        **{
            f"get /v1/explain{s}": ("Why a group is as it is", 200, Explanations, None, ns)
            for s in scopes[1:]
        },
        **{f"post /v1/pause{scope}": pause for scope in scopes},
        **{
            f"post /v1/{verb}{scope}": (f"End {what}", 200, Resumed, None, why)
            for verb, what in (("resume", "pauses and pins"), ("unpause", "pauses"), ("unpin", "pins"))
            for scope in scopes
        },
        "post /v1/pin/{job}": ("Pin a pool, or a job's only group with a policy", 201, Pinned, pin, ns),
        "post /v1/pin/{job}/{group}": ("Pin a group's bounds", 201, Pinned, pin, ns),
        "get /v1/audit": ("Who changed what, newest first", 200, Audit, None, {"job": str, **ns}),
    }


@cache
def description() -> dict[str, Any]:
    components: dict[str, Any] = {}

    def schema(kind: Any) -> dict[str, Any]:
        (found,), more = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
        components.update(more)
        return {"schema": found}

    paths: dict[str, Any] = {}
    text, name = {"text/plain": schema(str)}, Annotated[str, Meta(min_length=1)]
    for route, (summary, status, reply, body, query) in _operations().items():
        method, path = route.split()
        content = ({"application/json": schema(reply)} if reply else {}) | (text if "format" in query else {})
        in_path = {
            part: Literal["in", "out"] if part == "direction" else name
            for part in re.findall(r"{(\w+)}", path)
        }
        parameters = [
            {"name": part, "in": "path", "required": True, **schema(kind)} for part, kind in in_path.items()
        ]
        paths.setdefault(path, {"parameters": parameters})[method] = {
            "summary": summary,
            "parameters": [{"name": part, "in": "query", **schema(kind)} for part, kind in query.items()],
            "responses": {
                str(status): {"description": summary} | ({"content": content} if content else {}),
                "default": {"description": "A refusal or a redirect to the leader", "content": text},
            },
        } | ({"requestBody": {"content": {"application/json": schema(body)}}} if body else {})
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
