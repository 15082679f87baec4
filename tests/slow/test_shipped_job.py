"""config/sherpa.nomad.hcl and its ACL policy, as they are shipped, under ACLs and mutual TLS."""

import sys
from pathlib import Path

import pytest

import sherpa_py
from devcluster.jobs import group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import HttpProcess, wait_until
from devcluster.tls import Certificates

CONFIG = Path(__file__).parents[2] / "config"


def without_docker(spec):
    (task,) = spec["TaskGroups"][0]["Tasks"]
    task |= {
        "Driver": "raw_exec",
        "Config": {"command": sys.executable, "args": ["-m", "sherpa_py", "server"]},
    }
    task["Env"] |= {"PYTHONPATH": str(Path(sherpa_py.__file__).parents[1]), "SHERPA_BIND_ADDR": "127.0.0.1"}
    return spec


def shipped_job(nomad, variables=""):
    source = {"JobHCL": (CONFIG / "sherpa.nomad.hcl").read_text(), "Canonicalize": True}
    return without_docker(nomad.call("POST", "/v1/jobs/parse", source | {"Variables": variables}))


def api_of(nomad, allocation, folder):
    (port,) = nomad.get(f"/v1/allocation/{allocation}", namespace="ops")["AllocatedResources"]["Shared"][
        "Ports"
    ]
    api = HttpProcess(folder, [], f"http://{port['HostIP']}:{port['Value']}")
    api.http.headers["X-Nomad-Token"] = nomad.http.headers.get("X-Nomad-Token")
    api.http.headers["Authorization"] = "Bearer by-hand"
    return api


@pytest.mark.parametrize(
    ("variables", "watched"),
    [("", "ops"), ('namespaces = "ops,default"\napi_auth = "nomad"', "default")],
    ids=["an API token", "two namespaces and Nomad's ACLs"],
)
def test_two_copies_scale_a_job_and_go_on_when_the_leaders_allocation_is_stopped(
    stack, folders, tmp_path, variables, watched
):
    nomad = stack.enter_context(Nomad(folders("job"), acl=True, tls=Certificates(tmp_path / "tls")))

    def logs():
        return "".join(file.read_text() for file in nomad.folder.glob("alloc/*/alloc/logs/sherpa.stderr.*"))

    stack.callback(lambda: print(logs(), nomad.log[-3000:]))
    nomad.create_namespace("ops")
    rules = (CONFIG / "sherpa-job-acl.hcl").read_text().replace('namespace "default"', 'namespace "ops"')
    attached = {"Namespace": "ops", "JobID": "sherpa"}
    if watched == "default":
        rules += (CONFIG / "nomad-acl.hcl").read_text().partition("node {")[0]  # its namespace block
    nomad.call("POST", "/v1/acl/policy/sherpa", {"Name": "sherpa", "Rules": rules, "JobACL": attached})
    if not variables:
        nomad.call("PUT", "/v1/var/nomad/jobs/sherpa", {"Items": {"api_token": "by-hand"}}, namespace="ops")
    copies = nomad.run(shipped_job(nomad, variables), "ops")
    wait_until(lambda: len(copies.running("server")) == 2, "two copies")
    apis = {allocation: api_of(nomad, allocation, tmp_path) for allocation in copies.by_index("server")}

    def leaders():
        return [name for name, api in apis.items() if api.get("/v1/system/leader")["IsSelf"]]

    (first,) = wait_until(leaders, "a leader")
    meta = policy(min_count=1, cooldown=0, warmup=0, scale_out_memory_percentage_threshold=90)
    shop = nomad.run(job("shop", group("web", 0, meta)), watched)
    shop.wait_for_count(1)
    shop.wait_until_settled()
    wait_until(
        lambda: apis[first].get("/v1/status")["Groups"][0]["MemoryPercent"] is not None,
        "stats from the socket",
    )
    assert (
        "sherpa_event_stream_up 1.0"
        in apis[first].request("GET", "/v1/system/metrics?format=prometheus").text
    )

    nomad.call("POST", f"/v1/allocation/{first}/stop", namespace="ops")
    del apis[first]
    nomad.run(job("shop", group("web", 1, meta | policy(min_count=2))), watched)
    shop.wait_for_count(2)
    (standby,) = apis.values()
    wait_until(
        lambda: len(standby.get("/v1/scale/status", namespace=watched)) == 2, "the events of both leaders"
    )
    assert shop.counts_sent() == [1, 2]
    assert {variable["Namespace"] for variable in nomad.get("/v1/vars", namespace="*")} == {"ops"}
    assert standby.request("POST", "/v1/pause").status_code == 201
    for wrong in (None, "mistyped"):
        headers = {"X-Nomad-Token": wrong, "Authorization": None}
        assert standby.request("GET", "/v1/status", headers=headers).status_code == 401
    assert not any(word in logs() for word in ("Traceback", "another store", "is not a setting"))


@pytest.mark.parametrize(
    ("guard", "variables", "status"),
    [(None, "", 200), ("tls", "", 403), ("acl", "", 403), ("acl", 'api_protect_reads = "false"', 200)],
)
def test_with_no_token_a_stranger_reads_only_where_nomad_is_open(
    stack, folders, tmp_path, guard, variables, status
):
    tls = Certificates(tmp_path / "tls") if guard == "tls" else None
    nomad = stack.enter_context(Nomad(folders("job"), acl=guard == "acl", tls=tls))
    nomad.create_namespace("ops")
    spec = shipped_job(nomad, variables)
    spec["TaskGroups"][0]["Count"] = 1
    copies = nomad.run(spec, "ops")
    wait_until(lambda: copies.running("server"), "a copy")
    api = api_of(nomad, copies.by_index("server")[0], tmp_path)
    wait_until(lambda: api.get("/v1/system/info"), "an answer on loopback")
    assert (
        api.request("GET", "/v1/system/info", headers={"X-Forwarded-For": "192.0.2.7"}).status_code == status
    )
