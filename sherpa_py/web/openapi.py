"""The API's OpenAPI description."""

import re
from functools import cache
from typing import Any

import msgspec
from aiohttp import web

from sherpa_py import __version__
from sherpa_py.decide.model import Override
from sherpa_py.decide.reasons import Reason
from sherpa_py.policy.model import KEYS
from sherpa_py.store.records import Event
from sherpa_py.web.context import json_reply

routes = web.RouteTableDef()
Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}
BOOLEAN: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object"}
COUNT: Schema = {"type": "integer", "minimum": 0}


@routes.get("/v1/openapi.json")
async def serve(request: web.Request) -> web.Response:
    return json_reply(description())


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(required: bool = True, /, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties) if required else []}


def _map(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def _policy() -> Schema:
    check = _object(
        Enabled=BOOLEAN,
        Provider={"enum": ["prometheus"]},
        Query=TEXT,
        ComparisonOperator={"enum": ["greater-than", "less-than"]},
        ComparisonValue=NUMBER,
        Action={"enum": ["scale-in", "scale-out"]},
    )
    kinds = {"bool": BOOLEAN, "int": COUNT, "float": NUMBER, "str": TEXT, "tuple": _map(check)}
    fields = {key.in_json: kinds[key.kind] | {"description": key.meaning} for key in KEYS}
    return _object(False, **fields, ScaleToZero=BOOLEAN, Schedules=_map(TEXT))


def _schemas() -> dict[str, Schema]:
    _, stored = msgspec.json.schema_components([Event, Override], ref_template="#/components/schemas/{name}")
    group = _object(
        **dict.fromkeys(("Namespace", "Job", "Group", "Summary"), TEXT),
        **dict.fromkeys(("Count", "Wanted", "Min", "Max"), _or_null(COUNT)),
        **dict.fromkeys(("CPUPercent", "MemoryPercent", "Until", "EvaluatedAt"), _or_null(NUMBER)),
        **dict.fromkeys(("Faults", "Findings", "Warnings"), _list(TEXT)),
        **dict.fromkeys(("Pause", "Pin"), _or_null(_ref("Override"))),
        Reason={"enum": list(Reason)},
        Trouble=BOOLEAN,
        Since=NUMBER,
        PolicySource={"enum": ["meta", "api", None]},
    )
    explained = _object(
        Explanation=_list(_object(Title=TEXT, Sentences=_list(TEXT))),
        Policy=_or_null(_ref("Policy")),
        Events=_list(_ref("Event")),
    )
    return {**stored, "Policy": _policy(), "Group": group, "Explained": {"allOf": [_ref("Group"), explained]}}


def _operation(
    summary: str, status: int, reply: Schema | None = None, body: Schema | None = None, **query: Schema
) -> Schema:
    error = {
        "description": "A refusal or a redirect to the leader",
        "content": {"text/plain": {"schema": TEXT}},
    }
    success: Schema = {"description": summary}
    if reply:
        success["content"] = {"application/json": {"schema": reply}}
    operation = {
        "summary": summary,
        "parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in query.items()],
        "responses": {str(status): success, "default": error},
    }
    return operation | ({"requestBody": {"content": {"application/json": {"schema": body}}}} if body else {})


def _operations() -> dict[str, Schema]:
    policy, events, override = _ref("Policy"), _map(_ref("Event")), _ref("Override")
    ns: Any = {"namespace": TEXT}
    info = _object(
        **dict.fromkeys(("NomadAddress", "PolicyEngine", "StorageBackend", "Namespace", "Version"), TEXT),
        **dict.fromkeys(("InternalAutoScalingEngine", "StrictPolicyChecking", "DryRun"), BOOLEAN),
        PolicyEngines=_list(TEXT),
    )
    leader = _object(IsSelf=BOOLEAN, HAEnabled=BOOLEAN, LeaderAddress=TEXT, LeaderClusterAddress=TEXT)
    series = _list(OBJECT)
    summary = _object(Timestamp=TEXT, Gauges=series, Points=series, Counters=series, Samples=series)
    metrics = _operation("Metrics", 200, summary, format={"enum": ["prometheus"]})
    metrics["responses"]["200"]["content"]["text/plain"] = {"schema": TEXT}
    scaled = _object(ID=TEXT, EvaluationID=TEXT)
    scale = _operation("Scale a group", 201, scaled, _object(False, Meta=_map(TEXT)), count=COUNT, **ns)
    fleet = _object(Groups=_list(_ref("Group")), Problems=_list(TEXT), DryRun=BOOLEAN)
    explain = _operation("Why a group is as it is", 200, _object(Groups=_list(_ref("Explained"))), **ns)
    lasting: Any = {"For": {"anyOf": [NUMBER, TEXT]}, "Reason": TEXT}
    pause = _operation("Pause scaling", 201, override, _object(False, **lasting), **ns)
    pin = _operation(
        "Pin a group's bounds", 201, override, _object(False, Min=COUNT, Max=COUNT, **lasting), **ns
    )
    resume = _operation("End pauses and pins", 200, _object(Ended=COUNT, StillPaused=BOOLEAN), **ns)
    scopes = ("", "/{job}", "/{job}/{group}")
    return {
        "get /v1/openapi.json": _operation("This description", 200, OBJECT),
        "get /v1/system/health": _operation("Health", 200, _object(status=TEXT)),
        "get /v1/system/info": _operation("How the server is set up", 200, info),
        "get /v1/system/leader": _operation("Who leads", 200, leader),
        "get /v1/system/metrics": metrics,
        "get /v1/policies": _operation("Valid policies by job and group", 200, _map(_map(policy)), **ns),
        "get /v1/policy/{job}": _operation("A job's policies by group", 200, _map(policy), **ns),
        "post /v1/policy/{job}": _operation(
            "Write the named groups' policies", 201, None, _map(policy), **ns
        ),
        "delete /v1/policy/{job}": _operation("Delete a job's API policies", 204, **ns),
        "get /v1/policy/{job}/{group}": _operation("A group's policy", 200, policy, **ns),
        "post /v1/policy/{job}/{group}": _operation("Write a group's policy", 201, None, policy, **ns),
        "delete /v1/policy/{job}/{group}": _operation("Delete a group's API policy", 204, **ns),
        "post /v1/scale/{direction}/{job}/{group}": scale,
        "put /v1/scale/{direction}/{job}/{group}": scale,
        "get /v1/scale/status": _operation(
            "Events, or each group's latest", 200, _map(events), latest=BOOLEAN, **ns
        ),
        "get /v1/scale/status/{id}": _operation("One event, by job:group", 200, events),
        "get /v1/status": _operation("Every group, trouble first", 200, fleet, **ns),
        **{f"get /v1/explain{scope}": explain for scope in scopes[1:]},
        **{f"post /v1/pause{scope}": pause for scope in scopes},
        **{f"post /v1/resume{scope}": resume for scope in scopes},
        "post /v1/pin/{job}/{group}": pin,
    }


@cache
def description() -> Schema:
    paths: dict[str, Schema] = {}
    for route, operation in _operations().items():
        method, path = route.split()
        parameters = [
            {"name": name, "in": "path", "required": True}
            | {"schema": {"enum": ["in", "out"]} if name == "direction" else TEXT | {"minLength": 1}}
            for name in re.findall(r"{(\w+)}", path)
        ]
        paths.setdefault(path, {"parameters": parameters})[method] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sherpa", "version": __version__},
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {
            "schemas": _schemas(),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
