import socket
import ssl
from unittest.mock import Mock

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from devcluster.process import free_port, wait_until
from devcluster.proxy import Reply, Server
from devcluster.sherpa import Sherpa, run_cli
from devcluster.tls import Certificates
from sherpa_py.support.endpoint import Setting, secret
from sherpa_py.web.access import check_write, may_read_everything
from sherpa_py.web.context import SETTINGS, ReplyError, WebSettings

TOKEN = "s3cret-t0ken"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
SECRET = secret(Setting("token", TOKEN))
REMOTE = "192.0.2.7"  # only ever a mocked request's peer
# A page's own request, after a proxy that changes the host.
REWRITTEN = {"Host": "localhost:8000", "Origin": "https://site.test", "Sec-Fetch-Site": "same-origin"}


def mocked(method, path, peer, headers, settings):
    app = web.Application()
    app[SETTINGS] = WebSettings("http://sherpa.test", **settings)
    transport = Mock(get_extra_info={"peername": (peer, 1)}.get)
    return make_mocked_request(method, path, headers, app=app, transport=transport).clone(remote=peer)


@pytest.mark.parametrize(
    ("peer", "headers", "settings", "may"),
    [
        ("127.0.0.1", {"Host": "127.0.0.1:8000"}, {}, True),
        ("::1", {"Host": "[::1]:8000"}, {}, True),
        ("127.0.0.1", {"Host": "LocalHost"}, {}, True),
        (REMOTE, {"Host": "localhost"}, {}, False),
        (REMOTE, {"Host": "localhost"}, {"anonymous_writes": True}, False),
        ("127.0.0.1", {"Host": "localhost", "X-Real-IP": REMOTE}, {}, False),
        ("127.0.0.1", {"Host": "localhost", "Via": "1.1 proxy"}, {}, False),
        ("127.0.0.1", {"Host": "localhost.site.test"}, {}, False),
        ("127.0.0.1", {"Host": "localhost"}, {"token": SECRET}, False),
        (REMOTE, BEARER, {"token": SECRET}, True),
        (REMOTE, {}, {"token": SECRET, "open_reads": True}, True),
        ("127.0.0.1", {"Host": "localhost"}, {"nomad_acls": True, "open_reads": True}, False),
    ],
)
def test_who_may_read_whatever_nomad_says(peer, headers, settings, may):
    assert may_read_everything(mocked("GET", "/v1/status", peer, headers, settings)) == may


@pytest.mark.parametrize(
    ("peer", "headers", "settings", "status"),
    [
        ("127.0.0.1", {}, {}, None),
        ("::1", {}, {}, None),
        ("::ffff:127.0.0.1", {}, {}, None),
        (REMOTE, {}, {}, 403),
        (REMOTE, {"X-Forwarded-For": "127.0.0.1"}, {}, 403),
        ("127.0.0.1", {"X-Forwarded-For": REMOTE}, {}, 403),
        ("127.0.0.1", {"X-Real-IP": REMOTE}, {}, 403),
        (REMOTE, {}, {"anonymous_writes": True}, None),
        (REMOTE, BEARER, {"token": SECRET}, None),
        ("127.0.0.1", {}, {"token": SECRET, "anonymous_writes": True}, 401),
        ("127.0.0.1", {"Authorization": "Bearer wröng"}, {"token": SECRET}, 401),
        ("127.0.0.1", {"Host": "localhost:8000", "Origin": "http://localhost:8000"}, {}, None),
        ("127.0.0.1", {"Host": "localhost:8000", "Origin": "http://localhost:3000"}, {}, 403),
        ("127.0.0.1", {"Host": "site.test", "Origin": "http://site.test"}, {}, 403),
        ("127.0.0.1", {"Host": "localhost", "Origin": "null"}, {"anonymous_writes": True}, 403),
        (REMOTE, {"Host": "site.test", "Origin": "http://site.test"}, {"anonymous_writes": True}, 403),
        (REMOTE, {"Host": "sherpa.test", "Origin": "http://sherpa.test"}, {"anonymous_writes": True}, None),
        (
            REMOTE,
            {"Host": "[2001:db8::1]", "Origin": "http://[2001:db8::1]"},
            {"anonymous_writes": True},
            None,
        ),
        (REMOTE, {**REWRITTEN, **BEARER}, {"token": SECRET}, None),
        (REMOTE, REWRITTEN, {"anonymous_writes": True}, 403),
        ("127.0.0.1", {"Sec-Fetch-Site": "cross-site", **BEARER}, {"token": SECRET}, 403),
    ],
)
def test_who_may_write(peer, headers, settings, status):
    try:
        check_write(mocked("POST", "/v1/pause", peer, headers, settings))
        refusal = None
    except ReplyError as error:
        refusal = error.status
    assert refusal == status


def test_listening_beyond_loopback_without_a_token_warns_and_the_refusal_names_both_options(serve):
    sherpa = serve("--bind-addr", "0.0.0.0")
    refusal = sherpa.request("POST", "/v1/pause", headers={"X-Forwarded-For": REMOTE})
    for text in (sherpa.log, refusal.text):
        assert "SHERPA_API_TOKEN" in text and "--api-allow-anonymous-writes" in text


def test_a_token_guards_writes_and_reads_and_the_cli_takes_it_to_the_leader(serve, in_consul, tmp_path):
    (token_file := tmp_path / "token").write_text(f"{TOKEN}\r\n")
    leader = serve("--api-token-file", str(token_file), "--log-level=debug", **in_consul)
    wait_until(leader.leads, "the lead")
    standby = serve("--api-protect-reads", SHERPA_API_TOKEN=TOKEN, **in_consul)

    for path in ("/v1/status", "/v1/policies", "/v1/system/info", "/v1/system/metrics"):
        assert leader.request("GET", path).status_code == 401
        assert leader.request("GET", path, headers=BEARER).status_code == 200
    assert standby.get("/v1/system/leader")["LeaderClusterAddress"] == leader.url
    assert leader.request("POST", "/v1/pause").status_code == 401
    assert leader.request("POST", "/v1/pause", auth=("", TOKEN)).status_code == 401
    assert standby.request("GET", "/v1/system/info").status_code == 401
    assert standby.request("GET", "/v1/system/info", auth=("", TOKEN)).status_code == 200
    assert standby.get("/v1/system/health") == {"status": "ok"}
    refused = standby.cli("pause", "--all")
    assert (refused.returncode, "SHERPA_API_TOKEN" in refused.stderr) == (70, True)
    assert standby.cli("pause", "--all", SHERPA_API_TOKEN=TOKEN).returncode == 0
    assert leader.request("POST", "/v1/resume", headers=BEARER).json()["Ended"] == 1

    with socket.create_connection(("127.0.0.1", int(leader.env["SHERPA_BIND_PORT"]))) as raw:
        raw.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    assert TOKEN not in leader.log + standby.log


def test_one_flag_opens_reads_and_leaves_writes_to_the_token(serve):
    sherpa = serve("--api-protect-reads=false", SHERPA_API_TOKEN=TOKEN)
    assert sherpa.request("GET", "/v1/system/info", headers={"X-Forwarded-For": REMOTE}).status_code == 200
    assert sherpa.request("POST", "/v1/pause").status_code == 401


def test_the_cli_never_takes_the_token_from_https_to_http(tmp_path):
    certificates, context = Certificates(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificates.server)
    plain = Server(lambda request: Reply(401, b"no token"))
    secure = Server(lambda request: Reply(307, headers={"Location": plain.url + request.target}))
    secure.listener.socket = context.wrap_socket(secure.listener.socket, server_side=True)
    with plain, secure:
        flags = ("--addr", secure.url.replace("http", "https"), "--client-ca-path", certificates.ca)
        done = run_cli(*flags, "pause", "--all", env={"SHERPA_API_TOKEN": TOKEN})
    assert secure.requests[0].headers["Authorization"] == BEARER["Authorization"]
    assert "Authorization" not in plain.requests[0].headers
    assert "the token was not sent" in done.stderr


def test_the_listener_serves_tls_and_the_cli_verifies_it(stack, tmp_path):
    certificates = Certificates(tmp_path / "tls")
    flags = ("--tls-cert-path", certificates.server[0], "--tls-cert-key-path", certificates.server[1])
    sherpa = Sherpa(
        tmp_path / "sherpa", {"NOMAD_ADDR": f"http://127.0.0.1:{free_port()}"}, *flags, scheme="https"
    )
    sherpa.http.verify = certificates.ca
    stack.enter_context(sherpa)
    assert sherpa.url in sherpa.cli("system", "leader", "--client-ca-path", certificates.ca).stdout
    assert "certificate verify failed" in sherpa.cli("system", "leader").stderr
