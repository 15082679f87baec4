"""Dispatching on a real Nomad: its calls, its rights, the commands and pages, and a node pool."""

import asyncio
import json
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.faults.load import Gauges
from devcluster.jobs import parameterized, policy, task
from devcluster.nomad import Nomad
from devcluster.pool import LoopbackPool
from devcluster.process import wait_until
from devcluster.sherpa import run_cli
from sherpa_py.model.children import ChildState
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import nomad_settings
from tests.support.fake_nomad import FakeNomad

CONFIG = Path(__file__).parents[2] / "config"
BACKLOG = {"target_query": "backlog", "target_query_value": 10}
AWKWARD = 'render/ä "x" (1)?&'


@pytest.fixture
def gauges(stack):
    return stack.enter_context(Gauges())


@pytest.fixture
def calls(nomad):
    with closing(NomadCalls(nomad_settings(nomad.client_env))) as opened:
        yield opened.dispatching


def children(nomad, namespace="default"):
    return nomad.get("/v1/jobs", namespace=namespace, prefix="render/")


def unguarded():
    pass


@pytest.mark.parametrize("is_real", [True, False])
async def test_each_number_makes_one_child_whoever_asks(nomad, namespace, calls, is_real):
    job = JobKey(namespace, AWKWARD.replace(" ", ""))
    if is_real:
        nomad.run(parameterized(job.job, None), namespace)
    else:
        calls = FakeNomad(lambda: 0).dispatching
    first = await calls.dispatch(job, 7, "aaaaaaaa", unguarded)
    again = await calls.dispatch(job, 7, "aaaaaaaa", unguarded)
    anothers = await calls.dispatch(job, 7, "bbbbbbbb", unguarded)
    assert first.is_new and first.eval_id
    assert (again, anothers) == (("", True), ("", False))
    for ended in (None, (), (7,)):
        (child,) = await calls.children(job, ended)
        assert (child.number, child.batch, child.is_active) == (7, "aaaaaaaa", True)


async def test_a_child_is_read_in_each_of_its_states(nomad, namespace, calls):
    tasks = {
        ChildState.SUCCEEDED: task("/bin/sleep", 0),
        ChildState.FAILED: task("/bin/sh", "-c", "exit 3"),
        ChildState.RUNNING: task(),
        ChildState.STOPPED: task(),
        ChildState.UNPLACED: task(memory=10**6),
    }
    jobs = {state: JobKey(namespace, state) for state in tasks}
    for state, job in jobs.items():
        nomad.run(parameterized(state, None, [tasks[state]]), namespace)
        await calls.dispatch(job, 1, "aaaaaaaa", unguarded)
    (to_stop,) = await calls.children(jobs[ChildState.STOPPED])
    nomad.call("DELETE", f"/v1/job/{to_stop.id}", namespace=namespace)

    for state, job in jobs.items():
        async with asyncio.timeout(90):
            while (child := (await calls.children(job))[0]).state is not state:
                await asyncio.sleep(0.2)
        assert await calls.children(job, [1]) == [child]
        if state is ChildState.SUCCEEDED:
            assert (await calls.children(job, places=2))[0].state is ChildState.FAILED
        assert await calls.children(job, [11, 2]) == ([child] if child.is_active else [])


async def test_a_dispatch_that_nomad_refuses_is_known_to_have_changed_nothing(nomad, namespace, calls):
    nomad.run(parameterized("stopped", None), namespace).stop()
    nomad.run(parameterized("payload", None, ParameterizedJob={"Payload": "required"}), namespace)
    nomad.run(parameterized("meta", None, ParameterizedJob={"MetaRequired": ["file"]}), namespace)
    for name in ("missing", "stopped", "payload", "meta"):
        with pytest.raises(NomadError) as raised:
            await calls.dispatch(JobKey(namespace, name), 1, "aaaaaaaa", unguarded)
        assert raised.value.refused, raised.value


def test_the_commands_the_pages_and_the_metrics_know_a_dispatched_job(
    nomad, namespace, gauges, serve, tmp_path
):
    gauges.levels["backlog"] = 25
    spec = parameterized("render", policy(dry_run="true", **BACKLOG))
    nomad.run(spec, namespace)
    sherpa = serve(**gauges.env, SHERPA_UI="true")
    row = sherpa.wait_for_reason("render", "dry_run", "@dispatch")
    assert (row["Kind"], row["Count"], row["Wanted"]) == ("dispatch", 0, 3)
    assert "it would dispatch 3 children" in sherpa.cli("status").stdout
    assert list(json.loads(sherpa.request("GET", "/v1/policy/render").text)) == ["work"]

    assert sherpa.cli("pause", "render", "--group-name", "work").returncode == 0
    nomad.run(parameterized("render", policy(**BACKLOG)), namespace)
    sherpa.wait_for_reason("render", "paused", "@dispatch")
    assert sherpa.cli("pin", "render", "--max", 2).returncode == 0
    assert children(nomad, namespace) == []
    assert sherpa.cli("unpause", "render", "--group-name", "work").returncode == 0
    sherpa.wait_for_reason("render", "at_max", "@dispatch")
    assert len(children(nomad, namespace)) == 2

    explained = " ".join(sherpa.cli("explain", "render", "--group-name", "work").stdout.split())
    assert "The backlog is 25, which at 10 for each child needs 3." in explained
    assert "UTC: Dispatching 2 children" in explained
    record = tmp_path / "record.json"
    record.write_text(sherpa.cli("explain", "render", "--record").stdout)
    assert "Dispatching 2 children" in run_cli("replay", record).stdout
    assert "nomad job dispatch" in sherpa.cli("scale", "out", "render", "--group-name", "work").stderr

    assert "1 parameterized job with a policy" in sherpa.request("GET", "/ui").text
    assert "Pending: " in sherpa.request("GET", "/ui/group?job=render").text
    assert "2 dispatched jobs" in sherpa.request("GET", "/ui/events").text
    labels = f'group="@dispatch",job_id="render",namespace="{namespace}"'
    assert f"sherpa_group_count{{{labels}}} 2" in sherpa.metrics()
    assert 'sherpa_queries_total{outcome="known",source="prometheus"}' in sherpa.metrics()


def test_children_that_fail_are_reported_until_the_job_is_mended(nomad, namespace, gauges, serve):
    gauges.levels["backlog"] = 30
    nomad.run(parameterized("render", policy(**BACKLOG), [task("/bin/sh", "-c", "exit 3")]), namespace)
    sherpa = serve(**gauges.env)
    row = sherpa.wait_for_reason("render", "failing", "@dispatch")
    assert "only one is dispatched every" in row["Findings"][0]
    assert "render/dispatch-sherpa-" in row["Remedies"][0]

    nomad.run(parameterized("render", policy(**BACKLOG)), namespace)
    row = sherpa.wait_for_reason("render", "steady", "@dispatch")
    assert (row["Count"], row["Findings"]) == (3, [])


def test_it_needs_the_right_to_dispatch_and_so_does_whoever_writes_its_policy(stack, folders, gauges, launch):
    nomad = stack.enter_context(Nomad(folders("acl"), acl=True))
    ordinary = (CONFIG / "nomad-acl.hcl").read_text()
    may_scale = nomad.create_token(ordinary)
    may_dispatch = nomad.create_token((CONFIG / "nomad-acl-dispatch.hcl").read_text())
    gauges.levels["backlog"] = 20
    nomad.run(parameterized("render", policy(**BACKLOG)))
    env = nomad.client_env | gauges.env

    def examined(token):
        return run_cli("doctor", env=env | {"NOMAD_TOKEN": token}).stdout

    assert "the token may not dispatch jobs in the namespace default" in examined(may_scale)
    assert "the token may dispatch jobs in the namespace default" in examined(may_dispatch)
    refused = launch(env | {"NOMAD_TOKEN": may_scale})
    assert "needs dispatch-job" in refused.wait_for_reason("render", "nomad_failed", "@dispatch")["Summary"]
    refused.stop()

    sherpa = launch(env | {"NOMAD_TOKEN": may_dispatch}, "--api-auth=nomad", "--policy-engine-api-enabled")
    document = {"Enabled": True, "MaxCount": 1, "TargetQuery": "backlog", "TargetQueryValue": 10}

    def write(token):
        headers = {"X-Nomad-Token": token}
        return sherpa.request("POST", "/v1/policy/render/work", json=document, headers=headers)

    wait_until(lambda: len(children(nomad)) == 2, "two children")
    assert write(may_dispatch).status_code == 201
    assert "lacks dispatch-job" in write(may_scale).text
    pinned = sherpa.request("POST", "/v1/pin/render", json={"Min": 6}, headers={"X-Nomad-Token": may_scale})
    assert "lacks dispatch-job" in pinned.text


def test_a_pool_orders_nodes_for_the_children_and_keeps_them_until_those_end(
    stack, folders, gauges, launch, tmp_path
):
    nomad = stack.enter_context(Nomad(folders("nomad"), heartbeat="4s"))
    pool = stack.enter_context(LoopbackPool(folders("pool"), nomad))
    pool.write_policy()
    done = tmp_path / "done"
    child = task("/bin/sh", "-c", f"until [ -e {done} ]; do sleep 0.2; done", memory=400)
    gauges.levels["backlog"] = 0
    nomad.run(parameterized("render", policy(**BACKLOG), [child], NodePool="workers"))
    sherpa = launch(nomad.client_env | gauges.env, "--policy-dir", str(pool.policies))
    sherpa.wait_for_evaluations("workers", 3, "nodes")
    assert pool.writes == []

    gauges.levels["backlog"] = 30
    wait_until(lambda: [one["Status"] for one in children(nomad)] == ["running"] * 3, "three to run", 180)
    gauges.levels["backlog"] = 0
    wait_until(lambda: "batch work" in sherpa.cli("explain", "workers").stdout, "a node to be kept")
    assert len(pool.instances) == 2

    done.touch()
    wait_until(lambda: not pool.instances, "the nodes to go", 180)
    summaries = [one["JobSummary"]["Summary"]["work"] for one in children(nomad)]
    assert [(one["Complete"], one["Failed"], one["Lost"]) for one in summaries] == [(1, 0, 0)] * 3
