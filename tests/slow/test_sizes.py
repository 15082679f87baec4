"""Advice and resizing on a real Nomad with ACLs, with the state in its variables."""

import json
import signal
import time
from pathlib import Path

import msgspec
import pytest

from devcluster.jobs import group, job, task
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.proxy import Proxy
from devcluster.sherpa import run_cli
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.kinds.size.live.models import GroupUse

CONFIG = Path(__file__).parents[2] / "config"
FAST = {"SHERPA_AUTOSCALER_EVALUATION_INTERVAL": "0.2", "SHERPA_STORAGE_NOMAD_ENABLED": "true"}


@pytest.fixture
def secured(stack, folders):
    return stack.enter_context(Nomad(folders("acl"), acl=True))


def token(nomad, *policies):
    names = []
    for name in policies:
        names.append(name.removesuffix(".hcl"))
        nomad.call(
            "POST", f"/v1/acl/policy/{names[-1]}", {"Name": names[-1], "Rules": (CONFIG / name).read_text()}
        )
    return nomad.call("POST", "/v1/acl/token", {"Type": "client", "Policies": names})["SecretID"]


def may_resize(nomad):
    return (
        nomad.client_env | FAST | {"NOMAD_TOKEN": token(nomad, "sherpa-job-acl.hcl", "nomad-acl-sizes.hcl")}
    )


def shop(meta=None, memory=1000, **more):
    return job("shop", group("web", 2, meta, [task(cpu=1000, memory=memory)], **more))


def resources(running):
    return running.get()["TaskGroups"][0]["Tasks"][0]["Resources"]


def advised(server):
    """The task's row, once it has a figure for memory."""

    def row():
        reply = server.request("GET", "/v1/sizes/shop")
        rows = reply.json()["Tasks"] if reply.ok else []
        return next((row for row in rows if row["MemoryMB"]), None)

    return wait_until(row, "advice")


def seed(env, tmp_path, mhz, mib):
    """Stores two days of history, as a server that had run for them would have."""
    model = UsageModel()
    for minutes in range(-2 * 24 * 60, 0, 5):
        model.add(time.time() + 60 * minutes, mhz, mib)
    values = {"ext/sizes/default/shop/web": msgspec.json.encode(GroupUse({"app": model})).decode()}
    values |= {"ext/format": "1", "cluster/info": '{"ID": "a", "Name": "b"}'}
    (tmp_path / "state.json").write_text(json.dumps({"SherpaExport": 1, "Values": values}))
    run_cli("store", "import", tmp_path / "state.json", env=env).check_returncode()


def test_a_task_that_reserves_ten_times_its_use_is_applied_once_and_keeps_its_count(
    secured, launch, tmp_path
):
    running = secured.run(shop()).wait_until_settled()
    running.scale(3)
    running.wait_until_settled()
    env = may_resize(secured)
    seed(env, tmp_path, 100, 100)
    server = launch(env)
    row = advised(server)
    assert (row["Verdict"], row["CPU"] < 200, row["MemoryMB"] < 200) == ("oversized", True, True)

    applied = server.cli("sizes", "apply", "shop", "--yes", "--reason", "too large")
    assert applied.returncode == 0, applied.stderr
    running.wait_until_settled()
    assert (resources(running)["CPU"] < 200, resources(running)["MemoryMB"]) == (True, row["MemoryMB"])
    assert (running.count(), running.get()["Version"]) == (3, 2)
    assert [(e["Action"], e["Reason"]) for e in server.get("/v1/audit")["Entries"]] == [
        ("resize", "too large")
    ]
    assert server.cli("sizes", "apply", "shop", "--yes").returncode == 0
    assert running.get()["Version"] == 2


def test_real_samples_survive_a_killed_leader_and_a_token_that_cannot_submit_gets_advice(secured, launch):
    running = secured.run(shop()).wait_until_settled()
    env = secured.client_env | FAST | {"NOMAD_TOKEN": token(secured, "sherpa-job-acl.hcl")}
    first = launch(env)
    wait_until(first.leads, "the first server to lead")
    wait_until(lambda: advised(first)["Provisional"]["MemoryMB"], "a provisional figure", 400)
    wait_until(lambda: secured.get("/v1/vars", prefix="sherpa/sizes"), "the model to be stored")
    refused = first.cli("sizes", "apply", "shop", "--yes", "--provisional")
    assert (refused.returncode != 0, "submit-job" in refused.stderr) == (True, True)

    # From here on there is nothing to sample, so all that the second knows is from the store.
    running.scale(0)
    running.wait_until_settled()
    second = launch(env)
    first.stop(signal.SIGKILL)
    wait_until(second.leads, "the second server to lead")
    used = wait_until(lambda: second.get("/v1/sizes/shop")["Tasks"][0]["Used"]["MemoryMB"], "the stored use")
    assert used < 100


def test_a_release_in_the_same_moment_is_not_overwritten(secured, launch, stack, tmp_path):
    running = secured.run(shop()).wait_until_settled()
    env = may_resize(secured)
    seed(env, tmp_path, 100, 100)
    proxy = stack.enter_context(Proxy(secured.url))
    server = launch(env | {"NOMAD_ADDR": proxy.url})
    advised(server)

    def release_first(request):
        is_a_write = request.method != "GET"
        if is_a_write and request.path in ("/v1/jobs", "/v1/job/shop"):
            secured.run(shop(memory=2000))
        return proxy.forward(request)

    proxy.answer = release_first
    applied = server.cli("sizes", "apply", "shop", "--yes")
    assert (applied.returncode != 0, "has changed" in applied.stderr) == (True, True)
    assert (resources(running)["MemoryMB"], running.get()["Version"]) == (2000, 1)


def test_a_raise_that_finds_no_room_is_taken_back_and_not_repeated(secured, launch, tmp_path):
    running = secured.run(shop({"sherpa_resize": "up"}, memory=90_000)).wait_until_settled()
    env = may_resize(secured)
    seed(env, tmp_path, 900, 190_000)
    server = launch(env)
    wait_until(lambda: running.get()["Version"] == 2, "the resize and its taking back")
    running.wait_until_settled()
    server.wait_for_evaluations("shop", 3, "@sizes")
    assert (resources(running)["MemoryMB"], running.get()["Version"]) == (90_000, 2)
    assert "no room" in server.status("shop", "@sizes")["Findings"][0]


def test_a_resize_whose_deployment_is_failed_is_taken_back(secured, launch, tmp_path):
    running = secured.run(shop(Update={"Canary": 1})).wait_until_settled()
    env = may_resize(secured)
    seed(env, tmp_path, 100, 100)
    server = launch(env)
    advised(server)
    server.cli("sizes", "apply", "shop", "--yes").check_returncode()
    secured.call("POST", f"/v1/deployment/fail/{running.wait_for_deployment('running')['ID']}", {})
    wait_until(lambda: running.get()["Version"] == 2, "the taking back")
    running.wait_until_settled()
    assert (resources(running)["CPU"], resources(running)["MemoryMB"]) == (1000, 1000)
    wait_until(lambda: advised(server)["MemoryMB"] == 1000, "the advice to leave it")
