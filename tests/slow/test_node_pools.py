"""Node pools whose instances are real Nomad clients."""

import signal
import threading
from datetime import datetime
from pathlib import Path

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, SECOND, group, job, task
from devcluster.nomad import Nomad
from devcluster.pool import LoopbackPool
from devcluster.process import wait_until
from devcluster.sherpa import run_cli

CONFIG = Path(__file__).parents[2] / "config"
PATIENT = 180


@pytest.fixture
def server(request, stack, folders):
    return stack.enter_context(Nomad(folders("nomad"), heartbeat="4s", acl=hasattr(request, "param")))


@pytest.fixture
def pool(stack, folders, server):
    return stack.enter_context(LoopbackPool(folders("pool"), server))


def service(name, count, memory, **more):
    tasks = [task(memory=memory)]
    return job(name, group("web", count, None, tasks, Update=NO_DEPLOYMENTS, **more), NodePool="workers")


def row(sherpa):
    return sherpa.status("workers", "nodes") or {"Findings": [], "Reason": None}


def wait_for_finding(sherpa, text):
    wait_until(lambda: any(text in finding for finding in row(sherpa)["Findings"]), text, PATIENT)


def test_a_pool_grows_for_what_fits_shrinks_with_its_job_and_returns_to_zero(server, pool, launch):
    pool.write_policy()
    server.run(service("giant", 1, 5000))
    sherpa = launch(server.client_env, "--policy-dir", str(pool.policies))
    wait_for_finding(sherpa, "each needs 5000 MiB, and a new node has 1000 free")
    assert pool.writes == []

    shop = server.run(service("shop", 3, 600)).wait_until_settled(PATIENT)
    windows = {"LTarget": "${attr.kernel.name}", "Operand": "=", "RTarget": "windows"}
    server.run(service("desktop", 1, 600, Constraints=[windows]))
    wait_for_finding(sherpa, "1 other group")
    assert (
        "would not meet the constraint ${attr.kernel.name} = windows"
        in sherpa.cli("explain", "workers").stdout
    )
    assert pool.writes == ["resize 3"]

    kept = shop.by_index()[0]
    shop.scale(1)
    wait_until(lambda: len(pool.instances) == 1, "two instances to go", PATIENT)
    assert shop.by_index() == [kept]
    shop.scale(0)
    wait_until(lambda: not pool.instances and not pool.nodes(), "every node to be purged", PATIENT)
    assert [call.split()[0] for call in pool.writes].count("resize") == 1


def half_empty_nodes(server, pool, meta=None):
    """Two nodes with a small allocation each. Returns its job."""
    pool.resize(2)
    wait_until(lambda: sum(bool(node["Drivers"]) for node in pool.nodes()) == 2, "two nodes", PATIENT)
    spread = [{"Attribute": "${node.unique.id}", "Weight": 100}]
    shop = server.run(service("shop", 2, 200, Spreads=spread) | {"Meta": meta}).wait_until_settled(PATIENT)
    assert len({allocation["NodeID"] for allocation in shop.running()}) == 2
    return shop


def test_a_spread_keeps_its_nodes_until_the_job_allows_otherwise_and_a_drain_needs_no_deadline(
    server, pool, launch
):
    shop = half_empty_nodes(server, pool)
    pool.write_policy()
    policy = pool.policies / "pool.hcl"
    policy.write_text(policy.read_text().replace("node_purge", 'node_drain_deadline = "0s"\n node_purge'))
    sherpa = launch(server.client_env, "--policy-dir", str(pool.policies))

    def explained():
        return " ".join(sherpa.cli("explain", "workers").stdout.split())

    wait_until(lambda: 'would lose its spread over "node.unique.id"' in explained(), "the cause", PATIENT)
    assert pool.writes == ["resize 2"]

    server.run(shop.get() | {"Meta": {"allow_disruption": "true"}})
    wait_until(lambda: len(pool.instances) == 1, "an instance to go", PATIENT)


def test_nomad_starts_a_replacement_only_once_the_drained_allocation_has_ended(server, pool):
    """So docs/pools.md can't offer `shutdown_delay`, of a task or of a group, to overlap the two."""
    delay, services = 10 * SECOND, [{"Name": "shop", "Provider": "nomad"}]
    specs = [service("task", 1, 200), service("group", 1, 200, ShutdownDelay=delay, Services=services)]
    specs[0]["TaskGroups"][0]["Tasks"][0]["ShutdownDelay"] = delay
    pool.resize(1)
    jobs = [server.run(spec).wait_until_settled(PATIENT) for spec in specs]
    (node,) = pool.nodes()
    pool.resize(2)
    wait_until(lambda: sum(bool(node["Drivers"]) for node in pool.nodes()) == 2, "two nodes", PATIENT)
    server.call("POST", f"/v1/node/{node['ID']}/drain", {"DrainSpec": {"Deadline": 900 * SECOND}})

    def states():
        return [{a["ClientStatus"]: a["TaskStates"] for a in each.get("/allocations")} for each in jobs]

    wait_until(lambda: all(s.keys() == {"complete", "running"} for s in states()), "the moves", PATIENT)
    for state in states():
        ended, started = state["complete"]["app"]["FinishedAt"], state["running"]["app"]["StartedAt"]
        assert datetime.fromisoformat(ended) < datetime.fromisoformat(started)


def test_a_leader_killed_at_each_step_loses_no_node_and_no_allocation(server, pool, launch):
    shop = half_empty_nodes(server, pool, meta={"allow_disruption": "true"})
    pool.write_policy(timeout="10s")
    steps = {
        "closed": lambda call, done: any(n["SchedulingEligibility"] != "eligible" for n in pool.nodes()),
        "drain begun": lambda call, done: any(n["LastDrain"] for n in pool.nodes()),
        "removal on its way": lambda call, done: call.startswith("remove") and not done,
        "removed": lambda call, done: call.startswith("remove") and done,
        "before the purge": lambda call, done: any(n["Status"] == "down" for n in pool.nodes()),
        "order on its way": lambda call, done: call.startswith("resize") and not done,
        "ordered": lambda call, done: call.startswith("resize") and done,
    }
    placed, started, killed = [], threading.Event(), threading.Event()

    def kill_at_the_next_step(call, done):
        started.wait(PATIENT)
        if steps and next(iter(steps.values()))(call, done):
            del steps[next(iter(steps))]
            sherpa.send(signal.SIGKILL)
            killed.set()
            return "the leader has died"
        return None

    def reached(condition):
        if killed.is_set():
            killed.clear()
            started.clear()
            sherpa.stop()
            sherpa.start()
            started.set()
        live = [a for a in shop.get("/allocations") if a["DesiredStatus"] == "run"]
        placed.append(sum(a["ClientStatus"] in ("pending", "running") for a in live))
        return condition()

    pool.intercept = kill_at_the_next_step
    sherpa = launch(server.client_env, "--policy-dir", str(pool.policies))
    started.set()
    wait_until(lambda: reached(lambda: len(pool.nodes()) == 1), "one node to be purged", 2 * PATIENT)
    big = server.run(service("big", 1, 900))
    wait_until(lambda: reached(big.running), "a new node", PATIENT)
    sherpa.wait_for_reason("workers", "steady", "nodes", PATIENT)

    assert not steps
    assert set(placed) == {2}
    assert [call.split()[0] for call in pool.writes] == ["resize", "remove", "resize"]
    assert [node["SchedulingEligibility"] for node in pool.nodes()] == ["eligible"] * 2
    events = sherpa.get("/v1/explain/workers/nodes", namespace="@pools")["Groups"][0]["Events"]
    assert [e["Details"]["Direction"] for e in events if e["Status"] == "Completed"] == ["out", "in"]


@pytest.mark.parametrize("server", ["with ACLs"], indirect=True)
def test_only_a_token_that_sees_every_namespace_removes_nodes(server, pool, launch):
    pool.resize(1)
    pool.write_policy()
    ordinary, rights = ((CONFIG / name).read_text() for name in ("nomad-acl.hcl", "nomad-acl-pools.hcl"))
    flags = ("--policy-dir", str(pool.policies))
    for rules, namespace in (
        (ordinary.replace('policy = "read"', 'policy = "write"'), "*"),
        (f'{rights}\nnamespace "secret" {{ policy = "deny" }}', "secret"),
    ):
        env = server.client_env | {"NOMAD_TOKEN": server.create_token(rules)}
        sherpa = launch(env, *flags)
        wait_for_finding(sherpa, "lacks list-jobs or read-job in a namespace")
        wait_until(pool.nodes, "the node")
        sherpa.wait_for_evaluations("workers", 5, "nodes")
        sherpa.stop()
        assert "no pool removes a node" in sherpa.log
        said = " ".join(run_cli("doctor", *flags, env=env).stdout.split())
        assert f'in the namespace "{namespace}", so Sherpa removes no node' in said
    assert (pool.writes, pool.nodes()[0]["SchedulingEligibility"]) == (["resize 1"], "eligible")

    policies = {"sherpa": ordinary, "sherpa-pools": rights}
    for name, rules in policies.items():
        server.call("POST", f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules})
    token = server.call("POST", "/v1/acl/token", {"Type": "client", "Policies": list(policies)})["SecretID"]
    launch(server.client_env | {"NOMAD_TOKEN": token}, *flags)
    wait_until(lambda: not pool.instances, "the instance to go", PATIENT)
