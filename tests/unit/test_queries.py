"""How Prometheus's answers are read. tests/e2e/test_external_checks.py asks a real one."""

import asyncio
import json
import ssl
from urllib.parse import parse_qs, urlsplit

import pytest

from devcluster.proxy import Reply, Server
from devcluster.tls import Certificates
from sherpa_py.prometheus import Prometheus, prometheus_endpoint

ONE = json.dumps({"status": "success", "data": {"resultType": "scalar", "result": [0, "1"]}}).encode()


async def ask(addr, *queries, environ=None, ca=None):
    flags = {"addr": addr, "token_file": None, "ca_path": ca}
    flags = {f"metric_provider_prometheus_{name}": value for name, value in flags.items()}
    prometheus = Prometheus(prometheus_endpoint(flags, environ or {}), 1, lambda worked: None)
    try:
        return await asyncio.gather(*map(prometheus.query, queries))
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
    certificates, context = Certificates(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificates.server)
    server = Server(lambda request: Reply(200, ONE))
    server.listener.socket = context.wrap_socket(server.listener.socket, server_side=True)
    with server:
        url = server.url.replace("http", "https")
        assert await ask(url, "up", ca=certificates.ca) == [1]
        assert "certificate verify failed" in (await ask(url, "up"))[0].cause
