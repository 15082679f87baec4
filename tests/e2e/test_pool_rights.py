"""What a pool needs of Sherpa's token, and what it shows to a caller's, against a Nomad with ACLs."""

import asyncio
from pathlib import Path

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, task
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.proxy import Proxy, Reply
from devcluster.sherpa import run_cli
from sherpa_py.cluster.reader import read_cluster
from sherpa_py.nomad.settings import nomad_settings
from tests.support.fake_pool import FIT

RIGHTS = (Path(__file__).parents[2] / "config" / "nomad-acl-pools.hcl").read_text()
NODES = 'node { policy = "read" }\n'


def reads(namespace):
    return f'namespace "{namespace}" {{ capabilities = ["list-jobs", "read-job"] }}\n'


@pytest.fixture(scope="module")
def guarded(folders):
    with Nomad(folders("acl"), acl=True, memory=1000) as nomad:
        nomad.create_namespace("secret")
        yield nomad


def hidden(address, token, **more):
    cluster = asyncio.run(read_cluster(nomad_settings({"NOMAD_ADDR": address, "NOMAD_TOKEN": token, **more})))
    assert "secret" not in cluster.hidden  # any caller may be shown this text
    return cluster.hidden and (cluster.hidden_namespace or cluster.hidden)


def pool_folder(tmp_path, instances):
    """A pool of the one node, whose provider lists these instances."""
    status = f'{{"desired": {len(instances)}, "instances": {instances}}}'.replace("'", '"')
    program = tmp_path / "pool"
    program.write_text(f"#!/bin/sh\necho '{status}'\n")
    program.chmod(0o755)
    target = f'target "command" {{\n command = "{program}"\n node_pool = "default"\n}}'
    policy = f'policy {{\n evaluation_interval = "1s"\n {FIT % ""}\n {target}\n}}'
    (folder := tmp_path / "policies").mkdir()
    (folder / "pool.hcl").write_text(f'scaling "workers" {{\n enabled = true\n max = 1\n {policy}\n}}\n')
    return str(folder)


def test_no_node_is_removed_while_sherpa_cannot_tell_which_one_it_talks_to(guarded):
    assert "has no agent read" in hidden(guarded.url, guarded.create_token(NODES + reads("*")))
    assert hidden(guarded.url, guarded.create_token(RIGHTS)) == ""


def test_a_workload_identity_that_cannot_list_its_policies_has_its_rights_tried(guarded, stack, tmp_path):
    """Through the task's socket, as the shipped job asks, and through a proxy that acts as Nomad 1.9."""
    proxy = stack.enter_context(Proxy(guarded.url))
    refusal = Reply(500, b"acl token lookup failed: index error: UUID must be 36 characters")
    no_client = Reply(200, b'{"stats": {"vault": null}}')
    replies = {"/v1/acl/policies": refusal, "/v1/agent/self": no_client}
    proxy.answer = lambda request: replies.get(request.path) or proxy.forward(request)
    saved = tmp_path / "token"
    script = f'echo "$NOMAD_TOKEN" > {saved}.new; mv {saved}.new {saved}; exec sleep 600'
    holder = task("/bin/sh", "-c", script) | {"Identity": {"Name": "default", "Env": True}}
    running = guarded.run(job("holder", group("web", 1, None, [holder], Update=NO_DEPLOYMENTS)))
    stack.callback(running.stop)
    wait_until(saved.exists, "its token")
    (allocation,) = wait_until(running.by_index, "it to run")
    socket = f"unix://{guarded.folder}/alloc/{allocation}/app/secrets/api.sock"

    def with_rules(rules):
        attached = {"Name": "holder", "Rules": rules, "JobACL": {"Namespace": "default", "JobID": "holder"}}
        guarded.call("POST", "/v1/acl/policy/holder", attached)
        token = saved.read_text().strip()
        return {hidden(proxy.url, token), hidden(socket, token, NOMAD_ALLOC_ID=allocation)}

    assert with_rules(RIGHTS) == {""}
    assert with_rules(NODES + reads("default")) == {"*"}
    assert with_rules(RIGHTS + 'namespace "secret" { capabilities = ["list-jobs"] }') == {"secret"}


def test_doctor_finds_a_status_that_contradicts_nomad(guarded, tmp_path):
    env = guarded.client_env | {"NOMAD_TOKEN": guarded.http.headers["X-Nomad-Token"]}
    said = run_cli("doctor", "--policy-dir", pool_folder(tmp_path, []), env=env).stdout
    assert "it is set to 0, but Nomad has 1 live node" in " ".join(said.split())


def test_a_pool_counts_the_jobs_that_a_caller_may_not_read_and_does_not_name_them(guarded, launch, tmp_path):
    needs = [{"LTarget": "${meta.payroll}", "Operand": "=", "RTarget": "yes"}]
    for name, namespace in (("payroll-run", "secret"), ("payroll-check", "secret"), ("shop", "default")):
        groups = group("web", 2, None, [task(memory=9000 if name == "shop" else 10)], Update=NO_DEPLOYMENTS)
        guarded.run(job(name, groups, Constraints=[] if name == "shop" else needs), namespace)
    # Sherpa's groups are those of the default namespace alone, and the reader may read all of them.
    env = guarded.client_env | {"NOMAD_TOKEN": guarded.create_token(RIGHTS)}
    sherpa = launch(env, "--api-auth=nomad", "--ui", "--policy-dir", pool_folder(tmp_path, [guarded.name]))
    reader, admitted = (guarded.create_token(NODES + reads(name)) for name in ("default", "*"))
    paths = [
        "/v1/status",
        "/ui",
        "/v1/explain/workers?namespace=@pools",
        "/ui/group?job=workers&namespace=@pools",
    ]

    def page(path, token):
        return sherpa.request("GET", path, headers={"X-Nomad-Token": token}).text

    def names_all():
        return all(name in page(paths[2], admitted) for name in ("payroll-run", "payroll-check", "shop"))

    wait_until(names_all, "the queue")
    explained = page(paths[2], reader)
    assert "4 allocations queued in 2 groups that your token may not read" in explained
    assert "default/shop:web" in explained
    guarded.call("DELETE", "/v1/job/shop")
    wait_until(lambda: "shop" not in page(paths[2], admitted), "only the secret jobs to be left")
    for path in paths:
        assert "payroll" in page(path, admitted), path
        shown = page(path, reader)
        assert "No node is ordered for 1 group that your token may not read" in shown, path
        assert "payroll" not in shown and "secret" not in shown, path

    # A record can't be had in part, so it is only for a reader of every namespace.
    all_but_one = guarded.create_token(NODES + reads("*") + 'namespace "secret" { policy = "deny" }')
    record = "/v1/record/workers?which=latest"
    assert "payroll" in page(record, admitted)
    for token in (reader, all_but_one):
        assert page(record, token).startswith("permission denied: this record tells of all jobs")
