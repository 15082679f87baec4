"""How Prometheus's answers are read. tests/e2e/test_external_checks.py asks a real one."""

import asyncio
import json
import ssl
from urllib.parse import parse_qs, urlsplit

import pytest

from devcluster.proxy import Reply, Server
from devcluster.tls import Certificates
from sherpa_py.cli.settings import read_settings
from sherpa_py.model.readings import AtLeast, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.prometheus import from_options
from sherpa_py.signals.remote import Remote
from sherpa_py.support.endpoint import SettingError

ONE = json.dumps({"status": "success", "data": {"resultType": "scalar", "result": [0, "1"]}}).encode()


async def ask(addr, *queries, environ=None, ca=None, headers=()):
    flags = {"addr": addr, "token_file": None, "ca_path": ca, "header": headers}
    flags = {f"metric_provider_prometheus_{name}": value for name, value in flags.items()}
    prometheus = Remote(from_options(read_settings(flags, environ or {}).prometheus), 1, lambda worked: None)
    try:
        return await asyncio.gather(*(prometheus.read(Signal("prometheus", query)) for query in queries))
    finally:
        await prometheus.close()


async def test_a_shared_query_is_run_once_and_arrives_as_written():
    query = 'sum(rate(x{a="b&c=d #+%2F é"}[1m]))'
    with Server(lambda request: Reply(200, ONE)) as server:
        assert await ask(f"{server.url}/prom/", query, query, query) == [1, 1, 1]
    (request,) = server.requests
    assert request.path == "/prom/api/v1/query"
    assert parse_qs(urlsplit(request.target).query)["query"] == [query]


@pytest.mark.parametrize(
    ("credentials", "environ", "header"),
    [
        ("me:s%40cret@", {}, "Basic bWU6c0BjcmV0"),
        ("", {"SHERPA_METRIC_PROVIDER_PROMETHEUS_TOKEN": "s3cret"}, "Bearer s3cret"),
    ],
)
async def test_credentials_are_sent_and_never_shown(credentials, environ, header):
    with Server(lambda request: Reply(401, request.headers["Authorization"].encode())) as server:
        (answer,) = await ask(server.url.replace("//", f"//{credentials}"), "up", environ=environ)
    assert server.requests[0].headers["Authorization"] == header
    assert answer.cause == f"Prometheus answered 401: {header.split()[0]} <hidden>"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(502, b"<html>Bad Gateway"), "answered 502"),
        (Reply(200, b"[]"), "answered 200"),
        (Reply(200, b" " * 2**21), "over 1 MiB"),
        (None, "can't reach"),
    ],
)
async def test_a_broken_reply_is_unknown_with_its_cause(reply, cause):
    with Server(lambda request: reply) as server:
        (answer,) = await ask(server.url, "up")
    assert cause in answer.cause


async def test_its_certificate_is_verified_against_the_given_ca(tmp_path):
    certificates = Certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificates.server)
    server = Server(lambda request: Reply(200, ONE))
    server.listener.socket = context.wrap_socket(server.listener.socket, server_side=True)
    with server:
        url = server.url.replace("http", "https")
        assert await ask(url, "up", ca=certificates.ca) == [1]
        assert "certificate verify failed" in (await ask(url, "up"))[0].cause


def vector(*values, data=None, **more):
    result = [{"metric": {}, "value": [0, value]} for value in values]
    data = {"resultType": "vector", "result": result, **(data or {})}
    return json.dumps({"status": "success", "data": data, **more}).encode()


async def answer_to(status, body, **options):
    with Server(lambda request: Reply(status, body)) as server:
        return (await ask(server.url, "up", **options))[0]


HINT = "PromQL info: metric might not be a counter"


@pytest.mark.parametrize(
    ("status", "marks", "cause"),
    [
        (200, {"warnings": ["a store is away"]}, "a store is away"),
        (200, {"warnings": [HINT, "a store is away"]}, "a store is away"),
        (200, {"warnings": ["PromQL warning: a mix of histograms and floats"]}, "a mix of"),
        (200, {"data": {"warnings": ["no StoreAPIs matched"]}}, "no StoreAPIs matched"),
        (200, {"data": {"warnings": [{}]}}, "partial"),
        (200, {"isPartial": True}, "isPartial"),
        (206, {}, "206"),
    ],
)
async def test_a_partial_answer_is_a_lower_bound_and_an_empty_one_unknown(status, marks, cause):
    some = await answer_to(status, vector("7", **marks))
    none = await answer_to(status, vector(**marks))
    assert some == AtLeast(7, some.cause)
    assert isinstance(none, Unknown) and "empty" in none.cause and not none.empty
    assert cause in some.cause and cause in none.cause and HINT not in some.cause


@pytest.mark.parametrize(
    "marks",
    [{"warnings": [HINT]}, {"infos": [HINT]}, {"warnings": None, "isPartial": False}, {"warnings": []}],
)
async def test_a_hint_blocks_nothing(marks):
    assert await answer_to(200, vector("7", **marks)) == 7


async def test_a_whole_answer_with_no_number_is_marked_empty():
    answers = [await answer_to(200, vector(*values)) for values in ([], ["NaN"], ["+Inf"], ["1", "2"])]
    assert [answer.empty for answer in answers] == [True, True, False, False]


async def test_a_warning_is_quoted_short_and_without_secrets_or_control_characters():
    environ = {"SHERPA_METRIC_PROVIDER_PROMETHEUS_TOKEN": "s3cret"}
    answer = await answer_to(200, vector("7", warnings=["s3cret \x1b[2J" * 999]), environ=environ)
    assert "s3cret" not in answer.cause and answer.cause.isprintable() and len(answer.cause) < 600


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (503, b'{"status": "error", "error": "a vmstorage node is away"}', "503: a vmstorage node is away"),
        (500, vector("7"), "answered 500"),
        (200, vector("7", status="error", error="cut short"), "cut short"),
        (200, vector("1e999"), "infinite"),
        (200, vector(10**400), "not a query's result"),
        (200, vector(True), "not a query's result"),
        (200, vector(None), "not a query's result"),
        (200, vector("seven"), "not a query's result"),
        (200, vector("7", warnings="away"), "answered 200"),
        (200, vector(data={"result": [{"histogram": [0, {}]}]}), "histogram"),
        (200, vector(data={"resultType": "scalar", "result": "07"}), "answered 200"),
        (200, b'{"status": "success"}', "answered 200"),
        (200, b'{"status": "\xff"}', "answered 200"),
        (200, b"[" * 500_000, "answered 200"),
        (200, b'{"data": {"result": ' + b"[" * 500_000, "answered 200"),
    ],
    ids=lambda value: str(value)[-24:],
)
async def test_a_refusal_or_a_malformed_reply_is_unknown(status, body, cause):
    answer = await answer_to(status, body)
    assert isinstance(answer, Unknown) and cause in answer.cause


async def test_a_tenants_headers_and_the_addresss_parameters_go_with_every_query():
    with Server(lambda request: Reply(200, ONE)) as server:
        addr = f"{server.url}/select/?extra_label=team%3Da&extra_label=env=b&dedup"
        assert await ask(addr, "up", headers=["X-Scope-OrgID: a|b", " X-Note :at 10:30 "]) == [1]
    (request,) = server.requests
    sent = parse_qs(urlsplit(request.target).query, keep_blank_values=True)
    assert request.path == "/select/api/v1/query"
    assert (sent["extra_label"], sent["dedup"], sent["query"]) == (["team=a", "env=b"], [""], ["up"])
    assert (request.headers["X-Scope-OrgID"], request.headers["X-Note"]) == ("a|b", "at 10:30")


@pytest.mark.parametrize(
    "headers",
    [
        ["X-Key s3cret"],
        ["X-Key: s3cret\r\nHost: b"],
        [": s3cret"],
        ["A: s3cret", "a: b"],
        ["Connection: s3cret"],
    ],
)
async def test_a_bad_header_is_refused_without_being_shown(headers):
    with Server(lambda request: Reply(200, ONE)) as server, pytest.raises(SettingError) as refusal:
        await ask(server.url, "up", headers=headers)
    assert "--metric-provider-prometheus-header" in str(refusal.value) and "s3cret" not in str(refusal.value)
