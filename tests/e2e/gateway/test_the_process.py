"""A gateway's flags, its own routes, TLS, and its stop."""

import signal
import socket
import ssl
import threading

import click
import pytest

from devcluster.process import free_port
from devcluster.sherpa import run_cli
from devcluster.tls import Certificates
from sherpa_py.cli.gateway_flags import GATEWAY_FLAGS
from tests.support.gateway_rig import OK, Line, saying, soon


@pytest.mark.parametrize(
    ("host", "fields", "status"),
    [
        ("localhost:1", (), 200),
        ("[::1]", (), 200),
        ("rebound.test", (), 403),
        ("127.0.0.1", ("X-Forwarded-For: 192.0.2.1",), 403),
        ("shop.test", ("Authorization: Bearer wrong",), 403),
        ("shop.test", ("X-Forwarded-For: 192.0.2.1", "Authorization: Bearer the-token"), 200),
    ],
)
def test_the_metrics_are_for_this_machine_or_the_token(rig, host, fields, status):
    assert rig.get(host, "/.sherpa/metrics", *fields)[0] == status


def test_health_needs_no_host_and_other_paths_beside_it_are_the_applications(rig):
    host = rig.route(rig.app(saying("")))
    assert rig.client().send("GET /.sherpa/health HTTP/1.0\r\n\r\n").status() == 200
    assert rig.get(host, "/.sherpa/other")[2] == b"/.sherpa/other"
    assert rig.gateway.metric("responses_total", route=host, code="200") == 1


def refuses_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_a_stop_finishes_what_is_in_flight_or_held_and_then_says_goodbye(own_rig, stack, folders):
    systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    path = str(folders("notify"))
    systemd.bind(path)
    systemd.settimeout(30)
    rig = own_rig.start(NOTIFY_SOCKET=path)
    app = rig.app()
    in_flight = rig.client().ask(rig.route(app))
    served = app.next_line()
    asleep = rig.route()
    held = rig.client().ask(asleep)
    idle = rig.client()
    rig.leader.wait_for_held(asleep, 1)

    rig.gateway.send(signal.SIGTERM)
    soon(lambda: refuses_connections(rig.gateway.port), "the port to close")
    assert idle.is_cut()
    rig.leader.change(asleep, backends=(rig.app(saying("")).backend,))
    assert held.status() == 200
    assert not any(report.leaving for report in rig.leader.reports)

    served.send(OK)
    status, headers, _ = in_flight.response()
    assert (status, headers["Connection"]) == (200, "close")
    soon(lambda: not rig.gateway.running, "the exit")
    assert rig.gateway.stop() == 0
    assert rig.leader.reports[-1].leaving
    assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"STOPPING=1"]


def test_a_stop_fails_health_first_and_cuts_what_outlasts_its_limit(own_rig):
    rig = own_rig.start("--stop-delay", "1s", "--stop-timeout", "0.1s")
    app = rig.app()
    endless = rig.client().ask(rig.route(app))
    app.next_line()
    rig.gateway.send(signal.SIGTERM)
    soon(lambda: rig.gateway.request("GET", "/.sherpa/health").text == "stopping\n", "health to fail")
    assert endless.is_cut()
    soon(lambda: rig.leader.reports[-1].leaving, "the goodbye")


def test_it_serves_https_and_survives_clients_that_dont_speak_it(own_rig, tmp_path):
    certificates = Certificates(tmp_path / "tls")
    flags = ("--tls-cert-path", certificates.server[0], "--tls-cert-key-path", certificates.server[1])
    rig = own_rig.start(*flags, "--header-timeout", "1s", "--stop-timeout", "0", ca=certificates.ca)
    app = rig.app()
    host = rig.route(app)
    silent = rig.client()
    rig.client().ask(host)

    context = ssl.create_default_context(cafile=certificates.ca)
    client = Line(context.wrap_socket(rig.client().socket, server_hostname="localhost"))
    client.ask(host, "/", "Connection: close")
    served = app.next_line()
    assert b"X-Forwarded-Proto: https" in served.head()
    body = bytes(range(256)) * 40_000
    sender = threading.Thread(
        target=lambda: served.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
    )
    sender.start()
    assert client.response()[2] == body
    assert silent.is_cut()
    assert app.lines.empty()


def test_a_port_in_use_is_named_and_the_servers_variable_is_not_taken_for_its_own():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        nowhere = f"127.0.0.1:{free_port()}"
        env = {"SHERPA_ADDR": nowhere, "NOMAD_ADDR": nowhere, "SHERPA_BIND_PORT": "no port"}
        result = run_cli("gateway", env=env | {"SHERPA_GATEWAY_BIND_PORT": port})
    assert result.returncode == 75
    assert f"can't listen on 127.0.0.1:{port} (--bind-addr, --bind-port)" in result.stderr


def test_trusted_proxies_are_read_as_people_type_them():
    read = next(flag.type for flag in GATEWAY_FLAGS if flag.name == "trusted_proxies")
    assert list(map(str, read(" 10.1.2.3/8, ::1 192.0.2.1,"))) == ["10.0.0.0/8", "::1/128", "192.0.2.1/32"]
    assert read("None") == ()
    with pytest.raises(click.BadParameter, match="write addresses or networks"):
        read("proxy.example.com")
