"""A group that needs capacity gets it, or says why it doesn't."""

import json
import signal
from collections import Counter

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, NO_RESTARTS, SECOND, group, job, policy, rescheduled_after, task
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.proxy import Proxy
from devcluster.stats import CpuReadings
from devcluster.workers import Demand, following

FIRST_RETRY = 15  # seconds, and so evaluations


def said(row):
    return " ".join([row["Summary"], *row["Findings"]])


def test_a_group_fills_up_when_a_dependency_returns_after_our_scale_outs_deployment_failed(
    deploy, serve, stack, tmp_path
):
    dependency = tmp_path / "dependency"
    dependency.touch()
    tasks = [task("/bin/sh", "-c", f"test -e {dependency} && exec sleep 86400")]
    # With no progress deadline, the first unhealthy allocation fails the deployment.
    hasty = {"ProgressDeadline": 0, "MinHealthyTime": 2 * SECOND}
    failing = {"Update": hasty, "RestartPolicy": NO_RESTARTS, "ReschedulePolicy": rescheduled_after(5)}
    shop = deploy(job("shop", group("web", 1, following(max_count=2), tasks, **failing)))
    dependency.unlink()
    sherpa = serve(**stack.enter_context(Demand(web=2)).env)

    shop.wait_for_count(2)
    shop.wait_for_deployment("failed")
    sherpa.wait_for_evaluations("shop", 2)
    meanwhile = sherpa.status("shop")
    assert len(shop.running()) == 1

    dependency.touch()
    shop.wait_until_settled(timeout=4 * FIRST_RETRY)
    assert shop.counts_sent() == [2, 2]
    assert meanwhile["Trouble"]
    assert meanwhile["Reason"] == "failing"
    assert shop.scalings()[-1]["Time"] / SECOND >= meanwhile["Until"]


@pytest.mark.parametrize(
    ("keys", "percent"),
    [
        ({"target_cpu_percentage": 70}, 250),
        ({"scale_out_cpu_percentage_threshold": 70}, None),
        ({"scale_out_cpu_percentage_threshold": 70, "warmup": 2}, None),
    ],
    ids=["target at 250%", "threshold with raw_exec's own 0%", "warm before each crash"],
)
def test_an_only_allocation_that_keeps_crashing_is_made_up_for_once(
    nomad, namespace, serve, stack, keys, percent
):
    def restarts():
        states = [(a["TaskStates"] or {}).get("app", {}) for a in shop.get("/allocations")]
        return [state.get("Restarts", 0) for state in states]

    sherpa = serve(**stack.enter_context(CpuReadings(nomad.url, percent)).env if percent else {})
    again = {"Attempts": 100, "Interval": 3600 * SECOND, "Delay": SECOND // 2, "Mode": "delay"}
    tasks = [task("/bin/sh", "-c", "sleep 4; exit 1")]
    meta = policy(min_count=1, cooldown=0, **keys)
    shop = nomad.run(job("shop", group("web", 1, meta, tasks, RestartPolicy=again)), namespace)

    shop.wait_for_count(2, timeout=45)
    wait_until(lambda: sum(number >= 3 for number in restarts()) >= 2, "the second to keep crashing too")
    sherpa.wait_for_evaluations("shop", 2)
    assert shop.counts_sent() == [2]
    row = sherpa.status("shop")
    assert row["Trouble"]
    assert "keeps restarting" in said(row)


def test_allocations_on_a_disconnected_node_are_not_unplaced(launch, stack, folders):
    server = stack.enter_context(Nomad(folders("nomad"), heartbeat="4s"))
    edge = stack.enter_context(Nomad(folders("edge"), join=server))
    stack.callback(server.stop)  # tasks on a dead client never report their end
    demand = stack.enter_context(Demand(web=1))

    def allow(eligibility):
        server.call("POST", f"/v1/node/{server.node()['ID']}/eligibility", {"Eligibility": eligibility})

    def run(name, replace):
        patient = {"LostAfter": 3600 * SECOND, "Replace": replace}
        web = group(
            "web", 1, following(max_count=2), Disconnect=patient, ReschedulePolicy=rescheduled_after(5)
        )
        return server.run(job(name, web)).wait_until_settled()

    allow("ineligible")
    jobs = replaced, kept = run("replaced", True), run("kept", False)
    allow("eligible")
    edge.stop(signal.SIGKILL)
    edge.end_tasks()
    sherpa = launch(server.client_env | demand.env)
    wait_until(lambda: any(a["NextAllocation"] for a in replaced.get("/allocations")), "the replacement")
    wait_until(replaced.running, "the replacement to run")

    demand.needs["web"] = 2
    for shop in jobs:
        shop.wait_for_count(2)
        # It waits for the disconnected allocation, until the progress deadline would do this.
        name = shop.wait_for_deployment("running")["ID"]
        server.call("POST", f"/v1/deployment/fail/{name}", {"DeploymentID": name})
    for _ in range(FIRST_RETRY // 3 + 2):
        sherpa.wait_for_evaluations("replaced", 3)
        rows = [sherpa.status(shop.id) for shop in jobs]
        assert not any(row["Reason"] == "unplaced" or "be placed" in said(row) for row in rows), rows
    assert (replaced.counts_sent(), kept.counts_sent()) == ([2], [2])
    assert all("disconnected" in said(row) for row in rows), rows


def test_job_max_count_is_a_ceiling(launch, stack, folders):
    def calls():
        return [json.loads(request.body)["Count"] for request in proxy.requests if request.method == "POST"]

    nomad = stack.enter_context(Nomad(folders("nomad"), server_options="job_max_count = 5"))
    proxy, demand = stack.enter_context(Proxy(nomad.url)), stack.enter_context(Demand(web=8))
    groups = group("web", 1, following()), group("api", 2)
    shop = nomad.run(job("shop", *groups)).wait_until_settled()
    sherpa = launch({"NOMAD_ADDR": proxy.url} | demand.env)

    shop.wait_for_count(3, timeout=30)  # the limit is on the sum of the groups
    assert sherpa.wait_for_reason("shop", "at_max")["Max"] == 3
    assert "job_max_count" in sherpa.cli("explain", "shop", "--group-name", "web").stdout
    assert "\nsherpa_open_intents 0.0\n" in sherpa.metrics()
    sherpa.wait_for_evaluations("shop", 3)
    assert calls()[1:] == [3]

    shop.scale(1, "api")
    shop.wait_for_count(4, timeout=30)


def test_jobs_whose_names_look_like_routes_are_scaled_or_listed_with_the_cause(launch, stack, folders):
    # Nomad can't purge some of them, so they get an agent of their own.
    nomad = stack.enter_context(Nomad(folders("nomad")))
    stack.callback(nomad.stop)
    # What the routes answer depends on whether the shorter name is a job too.
    names = {"x", "x/summary", "x/scale", "y/summary", "y/scale", ".", ".."}
    for name in names:
        nomad.run(job(name, group("web", 0, policy(min_count=1, warmup=0), Update=NO_DEPLOYMENTS)))
    sherpa = launch(nomad.client_env)

    def placed():
        return Counter(allocation["JobID"] for allocation in nomad.get("/v1/allocations"))

    def overlooked():
        status = sherpa.get("/v1/status")
        scaled = {row["Job"] for row in status["Groups"] if row["Count"] == 1} & set(placed())
        troubled = {row["Job"] for row in status["Groups"] if row["Trouble"]}
        named = {name for name in names if any(f'"{name}"' in line for line in status["Problems"])}
        return names - scaled - troubled - named

    wait_until(lambda: placed()["x"], "the ordinary job to be scaled")
    sherpa.wait_for_evaluations("x", 5)
    assert overlooked() == set()
    assert set(placed().values()) == {1}


def test_a_pause_whose_job_was_purged_is_shown_and_can_be_ended(nomad, namespace, deploy, serve):
    def mentions():
        return [line for line in sherpa.cli("status").stdout.splitlines() if "shop" in line]

    spec = job("shop", group("web", 1, policy(min_count=1, warmup=0), Update=NO_DEPLOYMENTS))
    shop = deploy(spec)
    deploy(spec | {"ID": "other"})
    sherpa = serve()
    sherpa.wait_for_reason("shop", "steady")
    assert sherpa.cli("pause", "shop").returncode == 0

    shop.stop(purge=True)
    wait_until(lambda: (sherpa.status("shop") or {}).get("Count") != 1, "the purge to be seen")
    sherpa.wait_for_evaluations("other", 3)
    assert any("pause" in line.lower() for line in mentions())

    assert sherpa.cli("resume", "shop").returncode == 0
    wait_until(lambda: not mentions(), "the pause to leave the status")
