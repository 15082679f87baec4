"""The server as a process: a log that fails, clients that never leave, and what systemd makes of an exit."""

import fcntl
import json
import os
import re
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from devcluster.jobs import group, job, policy
from devcluster.process import free_port, wait_until
from devcluster.sherpa import COMMAND, Sherpa, run_cli
from devcluster.tls import Certificates

ROOT = Path(__file__).parents[2]


def dropped(sherpa):
    return float(re.search(r"^sherpa_log_lines_dropped_total (.*)", sherpa.metrics(), re.M)[1])


def redirected(how):
    return ["sh", "-c", f'exec "$@" {how}', "sh", *COMMAND]


@pytest.fixture
def full_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    held = os.open(path, os.O_RDWR)
    os.write(held, b"\n" * fcntl.fcntl(held, fcntl.F_SETPIPE_SZ, 4096))
    yield path
    os.close(held)


@pytest.mark.parametrize("how", ["2>/dev/full", "2>&-", "2>{full_pipe}"])
def test_a_log_that_takes_nothing_stops_neither_scaling_nor_the_exit(
    nomad, namespace, launch, full_pipe, how
):
    shop = nomad.run(job("shop", group("web", 0, policy(min_count=1))), namespace)
    env = nomad.client_env | {"NOMAD_NAMESPACE": namespace}
    sherpa = launch(env, command=redirected(how.format(full_pipe=full_pipe)))
    shop.wait_for_count(1)
    assert (dropped(sherpa) > 0) == ("pipe" not in how)  # for the pipe, the lines still wait
    assert sherpa.stop() == 0


def test_a_refused_start_ends_although_nobody_reads_the_log(full_pipe):
    command = [*redirected(f"2>{full_pipe}"), "server", "--api-protect-reads"]
    assert subprocess.run(command, env={}, cwd=ROOT, timeout=30).returncode == 64


def test_a_log_that_works_again_says_how_much_is_missing(launch, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    env = {"NOMAD_ADDR": f"http://127.0.0.1:{free_port()}"}
    sherpa = launch(env, command=redirected(f"3<>{pipe} 2>{pipe} 3<&-"))
    wait_until(lambda: dropped(sherpa) >= 2, "the first lines to be dropped")
    with pipe.open() as log:
        notice = json.loads(log.readline())
        assert (notice["level"], notice["dropped"]) == ("warn", dropped(sherpa))
        assert sherpa.stop() == 0
        assert "stopping" in [json.loads(line)["message"] for line in log]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_idle_connections_leave_room_for_scaling_and_commands(nomad, namespace, stack, tmp_path, scheme):
    certificates = Certificates(tmp_path / "tls")
    env = nomad.client_env | {"NOMAD_NAMESPACE": namespace}
    if scheme == "https":
        cert, key = map(str, certificates.server)
        env |= {"SHERPA_TLS_CERT_PATH": cert, "SHERPA_TLS_CERT_KEY_PATH": key}
    limited = ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", *COMMAND]
    sherpa = Sherpa(tmp_path / "sherpa", env, command=limited, scheme=scheme)
    sherpa.http.verify = certificates.ca
    stack.enter_context(sherpa)

    for number in range(300):
        idle = stack.enter_context(
            socket.create_connection(("127.0.0.1", int(sherpa.env["SHERPA_BIND_PORT"])))
        )
        idle.sendall(b"" if number % 2 else b"\x16\x03" if scheme == "https" else b"GET / HTTP/1.1\r\nHo")
    assert sherpa.cli("status", "--client-ca-path", certificates.ca).returncode == 0
    assert psutil.Process(sherpa.pid).num_fds() < 128
    nomad.run(job("shop", group("web", 0, policy(min_count=1))), namespace).wait_for_count(1)
    assert sherpa.stop() == 0
    assert sherpa.log.count("to make room") == 1 and "Traceback" not in sherpa.log


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({}, "--bind-port"),
        ({"SHERPA_API_TOKEN_FILE": "/absent"}, "--api-token-file"),
        ({"SHERPA_API_TOKEN_FILE": "/dev/null"}, "empty"),
        ({"NOMAD_CACERT": "/absent.pem"}, "NOMAD_CACERT"),
        ({"NOMAD_CACERT": "/dev/null"}, "NOMAD_CACERT"),
        ({"NOMAD_CAPATH": "/absent"}, "NOMAD_CAPATH"),
        (
            {"SHERPA_STORAGE_CONSUL_ENABLED": "1", "CONSUL_HTTP_TOKEN_FILE": "/absent"},
            "CONSUL_HTTP_TOKEN_FILE",
        ),
        ({"SHERPA_TLS_CERT_PATH": "/absent", "SHERPA_TLS_CERT_KEY_PATH": "/absent"}, "--tls-cert-path"),
        ({"NOMAD_CLIENT_CERT": "/dev/null", "NOMAD_CLIENT_KEY": "/dev/null"}, "NOMAD_CLIENT_KEY"),
    ],
)
def test_systemd_tries_again_after_what_a_later_start_may_mend(env, named, tmp_path):
    nowhere = f"http://127.0.0.1:{free_port()}"
    safe = {"NOMAD_ADDR": nowhere, "CONSUL_HTTP_ADDR": nowhere, "STATE_DIRECTORY": str(tmp_path)}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run_cli("server", "--bind-port", taken.getsockname()[1], env=safe | env)
    assert (done.returncode, done.stderr.count("\n"), named in done.stderr) == (75, 1, True), done.stderr
    unit = (ROOT / "systemd/sherpa.service").read_text()
    assert re.findall(r"^Restart(?:PreventExitStatus)?=(.*)", unit, re.M) == ["always", "64"]


@pytest.mark.parametrize("rate", ["-1", "0.5", "fast", "1,200", "nan", "inf"])
def test_a_stats_rate_that_is_no_rate_is_refused_by_name(rate):
    done = run_cli(
        "server", f"--nomad-stats-rate={rate}", env={"NOMAD_ADDR": f"http://127.0.0.1:{free_port()}"}
    )
    assert (done.returncode, "--nomad-stats-rate" in done.stderr) == (64, True), done.stderr


def test_other_commands_take_a_missing_file_for_a_usage_error():
    env = {"SHERPA_ADDR": f"http://127.0.0.1:{free_port()}", "SHERPA_API_TOKEN_FILE": "/absent"}
    assert run_cli("status", env=env).returncode == 64
