"""The shipped files for the gateway: its Nomad job, its unit, and the examples for nginx and Traefik."""

import shlex
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import sherpa_py
from devcluster.fronts import Nginx, Traefik
from devcluster.gateway import Gateway
from devcluster.jobs import policy, web_service
from devcluster.nomad import Nomad
from devcluster.process import free_port, wait_until
from tests.support.front import HOST, ask, wait_for_route

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "config"
SLEEPING = web_service("shop", 0, policy(min_count=0, http_host=HOST, http_port="http"))


def behind_nginx(folder, gateway):
    port = free_port()
    text = (CONFIG / "gateway-nginx.conf").read_text().replace("127.0.0.1:8080", f"127.0.0.1:{gateway.port}")
    assert "listen      80;" in text
    return Nginx(folder, port, text.replace("listen      80;", f"listen 127.0.0.1:{port};"))


def behind_traefik(folder, gateway):
    text = (CONFIG / "gateway-traefik.yml").read_text()
    return Traefik(folder, text.replace("127.0.0.1:8080", f"127.0.0.1:{gateway.port}"))


@pytest.mark.parametrize("behind", [behind_nginx, behind_traefik])
def test_requests_through_the_proxy_wake_a_service(nomad, namespace, serve, stack, folders, behind):
    service = nomad.run(SLEEPING, namespace)
    sherpa = serve()
    gateway = stack.enter_context(Gateway(folders("gateway"), nomad.client_env | {"SHERPA_ADDR": sherpa.url}))
    wait_for_route(sherpa)
    proxy = stack.enter_context(behind(folders("proxy"), gateway))
    wait_until(lambda: "Sherpa-Reason" in ask(proxy.url, "/", Host="other.example.com").headers, "its router")
    sherpa.wait_for_evaluations("shop", 3)
    assert service.counts_sent() == []

    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(lambda number: ask(proxy.url, f"/{number}"), range(10)))
    (allocation,) = wait_until(service.by_index, "Nomad to call it running")
    assert [reply.text for reply in replies] == [f"{allocation} /{number}\n" for number in range(10)]
    gateway.stop()


def test_the_units_command_tells_systemd_that_it_is_ready(stack, folders):
    unit = (ROOT / "systemd/sherpa-gateway.service").read_text().splitlines()
    (start,) = [shlex.split(line.partition("=")[2]) for line in unit if line.startswith("ExecStart=")]
    assert (start[:3], "Type=notify" in unit) == (["/usr/bin/env", "sherpa", "gateway"], True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path := str(folders("notify")))
        systemd.settimeout(60)
        env = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "600000"}
        stack.enter_context(Gateway(folders("gateway"), env, *start[3:]))
        assert [systemd.recv(100) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]


def without_docker(nomad, file, command, variables):
    source = {"JobHCL": (CONFIG / file).read_text(), "Canonicalize": True, "Variables": variables}
    spec = nomad.call("POST", "/v1/jobs/parse", source)
    (group,) = spec["TaskGroups"]
    (task,) = group["Tasks"]
    assert task["Config"].get("args", ["server"]) == [command]
    group |= {"Count": 1, "ShutdownDelay": 0}
    task |= {
        "Driver": "raw_exec",
        "Config": {"command": sys.executable, "args": ["-m", "sherpa_py", command]},
    }
    task["Env"] |= {name: "127.0.0.1" for name in task["Env"] if name.endswith("BIND_ADDR")}
    task["Env"]["PYTHONPATH"] = str(Path(sherpa_py.__file__).parents[1])
    return spec


@pytest.mark.parametrize("api_auth", ["sherpa", "nomad"])
def test_the_shipped_job_finds_the_servers_and_goes_on_without_them(stack, folders, api_auth):
    nomad = stack.enter_context(Nomad(folders("job"), acl=True))
    stack.callback(
        lambda: print([log.read_text() for log in nomad.folder.glob("alloc/*/alloc/logs/*stderr.0")])
    )
    for name, file in (("sherpa", "sherpa-job-acl.hcl"), ("sherpa-gateway", "sherpa-gateway-acl.hcl")):
        rules = (CONFIG / file).read_text()
        if api_auth == "nomad":
            rules = rules.replace('["read-job"]', '["read-job", "scale-job"]')
        else:
            nomad.call("PUT", f"/v1/var/nomad/jobs/{name}", {"Items": {"api_token": "0123456789abcdef"}})
        attached = {"Namespace": "default", "JobID": name}
        nomad.call("POST", f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules, "JobACL": attached})
    nomad.run(without_docker(nomad, "sherpa-gateway.nomad.hcl", "gateway", ""))
    servers = nomad.run(without_docker(nomad, "sherpa.nomad.hcl", "server", f'api_auth = "{api_auth}"'))
    service = nomad.run(SLEEPING)

    (registered,) = wait_until(lambda: nomad.get("/v1/service/sherpa-gateway"), "the gateway's service")
    url = f"http://{registered['Address']}:{registered['Port']}"
    wait_until(lambda: ask(url, "/").ok, "an answer")
    (first,) = service.wait_until_settled().by_index()

    servers.stop()
    wait_until(lambda: not servers.running("server"), "the server to stop")
    nomad.call("POST", f"/v1/allocation/{first}/stop")
    wait_until(lambda: (reply := ask(url, "/")).ok and first not in reply.text, "its replacement's answer")
