"""The http driver, on a small server of the test's own."""

import asyncio
import json
import ssl

import pytest

from devcluster.proxy import Reply, Server
from devcluster.tls import Certificates
from sherpa_py.model.readings import Series, Unknown
from sherpa_py.signals.http_json import JsonApi
from sherpa_py.signals.json_number import number_in, parse
from sherpa_py.signals.sources import unread_keys
from sherpa_py.support.endpoint import SettingError
from tests.support.one_source import ask_once, asking, follow_files, service_of
from tests.support.sources import apm, config_of

DOCUMENT = {
    "queues": [{"name": "mail", "size": 3}, {"name": "sms", "size": 4.5}],
    "a-b": 7,
    "text": "12",
    "private": "hunter2",
    "on": True,
    "huge": 10**400,
}
BODY = json.dumps(DOCUMENT).encode()


@pytest.fixture
def server():
    with Server(lambda request: Reply(200, BODY)) as running:
        yield running


@pytest.mark.parametrize(
    ("query", "target", "number"),
    [
        ("/stats queues[0].size", "/api/stats", 3),
        (' "/stats   sum(queues[].size)";\n', "/api/stats", 7.5),
        ("/stats\nqueues[?name == 'sms'].size | [0]", "/api/stats", 4.5),
        ("/q/a%2Fb?state=new&x=a%26b to_number(text)", "/api/q/a%2Fb?state=new&x=a%26b", 12),
        ("?v=2&v=3 length(queues)", "/api?v=2&v=3", 2),
        ('"a-b"', "/api", 7),
    ],
)
async def test_a_query_gets_a_path_under_the_address_and_takes_a_number(server, query, target, number):
    assert await ask_once("http", {"address": f"{server.url}/api/"}, query) == number
    assert [(request.method, request.target) for request in server.requests] == [("GET", target)]


async def test_a_reply_that_is_a_number_needs_no_expression_and_has_no_past():
    with Server(lambda request: Reply(200, b"\xef\xbb\xbf5\r\n")) as server:
        async with asking("http", {"address": server.url}) as ask:
            assert await ask("/depth", window=60) == Series((5,), only_present=True)
            assert "only the present" in await ask("/depth", offset=60)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("absent", "null"),
        ("on", "true or false"),
        ("text", "to_number()"),
        ("private", "to_number()"),
        ("to_number(private)", "null"),
        ("queues[].size", "a list"),
        ("@", "an object"),
        ("to_number('nan')", "NaN"),
        ("huge", "does not fit"),
        ("abs(private)", "abs() takes the type number"),
        ("abs(on, on)", "number of arguments"),
        ("private > `1`", "does not fit"),
        ("queues[::0]", "does not fit"),
        ("&private", "does not fit"),
    ],
)
def test_what_is_not_a_number_is_unknown_and_is_not_repeated(expression, cause):
    answer = number_in(BODY, parse(expression))
    assert cause in answer.cause
    assert "hunter2" not in answer.cause


@pytest.mark.parametrize(
    "expression",
    [
        "[@,@]|" * 60 + "length(to_string(@))",
        "[@,@][]|" * 60 + "length(@)",
        "{a:@,b:@}|" * 60 + "a == b",
        "to_string([@])|" * 60 + "length(@)",
    ],
    ids=["walked", "flattened", "compared", "escaped"],
)
def test_an_expression_that_doubles_its_work_is_stopped(expression):
    assert "steps" in number_in(BODY, parse(expression)).cause


async def test_a_cheap_expression_does_not_wait_for_costly_ones(server):
    async with asking("http", {"address": server.url}) as ask:
        async with ask.source.service._evaluating:  # as while a costly one runs
            costly = asyncio.create_task(ask("[@,@]|" * 60 + "length(@)"))
            assert await ask("length(queues)") == 2
            assert not costly.done()
        assert "steps" in await costly


def test_the_budget_allows_a_filter_over_thousands_of_rows_but_not_endless_sorting():
    rows = json.dumps([{"state": "new", "size": 1}] * 10_000).encode()
    assert number_in(rows, parse("sum([?state == 'new'].size)")) == 10_000
    assert "steps" in number_in(rows, parse("[].size|" + "sort(@)|" * 100 + "[0]")).cause
    assert number_in(b"[" * 100_000, parse("@")) == Unknown("the reply is not JSON")


@pytest.mark.parametrize(
    "path",
    [
        *("/../x", "/a/../../x", "/%2e%2E/x", "/.%2e/x", "/..%2fx", "/%252e%252e/x", "/..;/x", "/.;a/x"),
        *(
            "/a\\x",
            "/%5cx",
            "/%c0%ae%c0%ae/x",
            "/%u002e%u002e/x",
            "/\uff0e\uff0e/x",
            "/.%09./x",
            "/%00",
            "/a#b",
        ),
        *("//localhost/x", "http://localhost/x", "@localhost/x", ".localhost/x", ":1/x"),
    ],
)
async def test_a_path_that_could_leave_the_address_is_not_sent(server, path):
    assert JsonApi.objection(f"{path} size")
    assert isinstance(await ask_once("http", {"address": f"{server.url}/api"}, f"{path} size"), str)
    assert server.requests == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("", "not a JMESPath expression"),
        ("/stats $.size", "not a JMESPath expression"),
        ("/stats " + "(" * 900, "not a JMESPath expression"),
        ("/stats lenght(a)", 'did you mean "length"'),
        ("/stats a[1:2] | length(join('', @))", 'function "join"'),
        ("/stats " + "a" * 1000, "over 1,000 characters"),
    ],
)
def test_a_query_that_cannot_work_is_named_without_a_call(query, cause):
    assert cause in JsonApi.objection(query)


async def test_a_query_cannot_replace_a_parameter_of_the_address(server):
    async with asking("http", {"address": f"{server.url}?tenant=shop"}) as ask:
        assert 'sets the parameter "Tenant"' in await ask("/s?Tenant=bank length(queues)")
        assert await ask("/s?a=1 length(queues)") == 2
    assert [request.target for request in server.requests] == ["/s?tenant=shop&a=1"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(302, b"hunter2", {"Location": "/other"}), "follows no redirect"),
        (Reply(401, b"hunter2"), "check its credentials"),
        (Reply(404, b"0"), "no such path"),
        (Reply(500, b"hunter2"), "answered 500"),
        (Reply(200, b"<p>hunter2"), "not JSON"),
        (Reply(200, b" " * 2**20 + b"1"), "over 1 MiB"),
        (None, "can't reach"),
    ],
)
async def test_a_failure_is_unknown_without_the_body_and_passes(reply, cause):
    with Server(lambda request: reply) as server:
        async with asking("http", {"address": server.url}) as ask:
            answer = await ask("/depth")
            assert cause in answer and "hunter2" not in answer
            server.answer = lambda request: Reply(200, b"1")
            assert await ask("/depth") == 1
    assert {request.path for request in server.requests} == {"/depth"}


@pytest.mark.parametrize(("status", "is_fine"), [(200, True), (404, True), (401, False), (503, False)])
async def test_the_probe_needs_no_page_at_the_address(status, is_fine):
    with Server(lambda request: Reply(status)) as server:
        async with asking("http", {"address": server.url}) as ask:
            assert (await ask.source.probe() is None) == is_fine


@pytest.mark.parametrize(
    ("key", "more", "header", "values"),
    [
        ("token_file", {}, "Authorization", ["Bearer one", "Bearer two"]),
        ("header_X-Api-Key_file", {}, "X-Api-Key", ["one", "two"]),
        (
            "basic_auth_password_file",
            {"basic_auth_user": "u"},
            "Authorization",
            ["Basic dTpvbmU=", "Basic dTp0d28="],
        ),
    ],
)
async def test_a_credential_follows_its_file(server, tmp_path, key, more, header, values):
    file = tmp_path / "secret"
    file.write_text("one\n")
    async with asking("http", {"address": server.url, "header_X-Team": "a b", key: file, **more}) as ask:
        await ask("length(@)")
        file.write_text("two\r\n")
        follow_files(tmp_path)
        await ask("length(@)")
    assert [request.headers[header] for request in server.requests] == values
    assert server.requests[0].headers["X-Team"] == "a b"


@pytest.mark.parametrize(
    ("key", "more", "header", "value"),
    [
        ("token_env", {}, "Authorization", "Bearer one"),
        ("header_X-Api-Key_env", {}, "X-Api-Key", "one"),
        ("basic_auth_password_env", {"basic_auth_user": "u"}, "Authorization", "Basic dTpvbmU="),
    ],
)
async def test_a_credential_comes_from_the_variable_that_the_block_names(server, key, more, header, value):
    config = {"address": server.url, key: "SHOP_SECRET", **more}
    await ask_once("http", config, "length(@)", {"SHOP_SECRET": "one\n"})
    assert server.requests[0].headers.get(header) == value
    assert list(unread_keys(config_of(apm("http", **config)))) == []


async def test_tls_takes_a_ca_and_a_client_certificate(tmp_path, monkeypatch):
    certificates = Certificates(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates.ca)
    context.load_cert_chain(*certificates.server)
    context.verify_mode = ssl.CERT_REQUIRED
    server = Server(lambda request: Reply(200, b"1"))
    server.listener.socket = context.wrap_socket(server.listener.socket, server_side=True)
    cert, key = certificates.client
    config = {"address": server.url.replace("http", "https"), "client_cert": cert, "client_key": key}
    with server:
        assert "certificate verify failed" in await ask_once("http", config, "/")
        assert await ask_once("http", config | {"ca_cert": certificates.ca}, "/") == 1
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))
        assert await ask_once("http", config, "/") == 1


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"token": "hunter2", "basic_auth_user": "u"}, "exclude each other"),
        ({"basic_auth_password": "hunter2"}, "basic_auth_user is missing"),
        ({"token": "hunter2", "header_authorization": "hunter2"}, "a second time"),
        ({"token_env": "hunter2"}, "token_env must name a variable that is set"),
        ({"token": "hunter2", "token_env": "SHOP_SECRET"}, "exclude each other"),
        ({"skip_verify": "true"}, "must begin with https://"),
        ({"address": "http://u:hunter2/x@127.0.0.1"}, "%2F"),
        ({"address": "http://u:hunter2?x=@127.0.0.1"}, "%3F"),
    ],
)
def test_a_block_that_cannot_work_is_refused_without_its_secret(config, cause):
    with pytest.raises(SettingError, match=cause) as raised:
        service_of("http", {"address": "http://127.0.0.1:1", **config})
    assert "hunter2" not in str(raised.value)
