"""Datadog's `GET /api/v1/query`. tests/debian/test_datadog_reference.py holds it to Datadog's own client."""

import json
from urllib.parse import parse_qsl, urlsplit

from devcluster.proxy import Reply, Server

API_KEY, APP_KEY = "0123456789abcdef", "fedcba9876543210"


class Datadog(Server):
    """`series` has, by query, each series' values, oldest first."""

    def __init__(self):
        super().__init__(self._answer)
        self.series = {}
        self.limited_for = 0

    def block(self, label="datadog", app_key=APP_KEY):
        config = f'address = "{self.url}", dd_api_key = "{API_KEY}", dd_app_key = "{app_key}"'
        return f'apm "{label}" {{\n  driver = "datadog"\n  config = {{ {config} }}\n}}\n'

    def _answer(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        asked = dict(parse_qsl(urlsplit(request.target).query))
        if (request.method, request.path) != ("GET", "/api/v1/query"):
            return _json(404, errors=["Not found"])
        if (headers.get("dd-api-key"), headers.get("dd-application-key")) != (API_KEY, APP_KEY):
            return _json(403, errors=["Forbidden"])
        if self.limited_for:
            reply = _json(429, errors=["Too many requests"])
            reply.headers["X-RateLimit-Reset"] = str(self.limited_for)
            return reply
        if asked.keys() != {"from", "to", "query"} or not (asked["from"] + asked["to"]).isdecimal():
            return _json(400, errors=["The parameters from, to and query are required"])
        query, start, end = asked["query"], int(asked["from"]) * 1000, int(asked["to"]) * 1000
        whole = {
            "res_type": "time_series",
            "query": query,
            "from_date": start,
            "to_date": end,
            "group_by": [],
        }
        if "{" not in query:
            return _json(200, status="error", error="Error parsing query", series=[], **whole)
        series = [
            {
                "metric": query,
                "scope": f"host:{number}",
                "interval": 1,
                "length": len(values),
                "pointlist": [[end - 1000.0 * (len(values) - at), value] for at, value in enumerate(values)],
            }
            for number, values in enumerate(self.series.get(query, ()))
        ]
        return _json(200, status="ok", message="", series=series, **whole)


def _json(code, **fields):
    return Reply(code, json.dumps(fields).encode(), {"Content-Type": "application/json"})
