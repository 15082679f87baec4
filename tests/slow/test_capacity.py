"""Nodes that leave, allocations that find no room, and overflow."""

import json
import signal

import psutil
import pytest

from devcluster.jobs import SECOND, WARMUP, Load, group, job, policy, task
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.workers import Demand, following
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.settings import nomad_settings

BIG = [task(memory=45_000)]  # four of these fill the node
IMPATIENT = {"HealthyDeadline": 3 * SECOND, "ProgressDeadline": 4 * SECOND}
NO_DEPLOYMENTS = {"MaxParallel": 0}


@pytest.fixture
def demand(stack):
    return stack.enter_context(Demand())


@pytest.fixture
def cluster(stack, folders):
    """A server whose own client is on demand, and a spot client."""
    server = stack.enter_context(Nomad(folders("nomad"), meta={"pool": "demand"}, heartbeat="4s"))
    spot = stack.enter_context(Nomad(folders("spot"), meta={"pool": "spot"}, join=server))
    # Tasks on a dead client never report their end, so they are not waited for.
    stack.callback(server.stop)
    return server, spot


def on(pool):
    return [{"LTarget": "${meta.pool}", "Operand": "=", "RTarget": pool}]


def pull_the_plug(client):
    client.stop(signal.SIGKILL)
    client.end_tasks()


def explained(sherpa, name):
    return json.dumps(sherpa.get(f"/v1/explain/{name}/web")["Groups"][0]["Explanation"])


def finding(sherpa, name, text, group="web"):
    def found():
        return next((f for f in (sherpa.status(name, group) or {}).get("Findings", ()) if text in f), None)

    return wait_until(found, f"{name}:{group} to report {text!r}")


def deployment(running, status):
    """The deployment of the job's latest version, once it has this status."""

    def reached():
        latest = running.get("/deployment")
        return (latest["Status"], latest["JobVersion"]) == (status, running.get()["Version"]) and latest

    return wait_until(reached, f"the deployment to be {status}")


def test_a_group_is_evaluated_at_once_when_its_node_is_drained_lost_or_disconnected(cluster, launch):
    server, spot = cluster
    sherpa = launch(server.client_env | {"SHERPA_AUTOSCALER_EVALUATION_INTERVAL": "3600"})
    wait_until(lambda: "read the fleet" in sherpa.log, "the first listing")
    hour = 3600 * SECOND
    old = server.get("/v1/agent/self")["member"]["Tags"]["build"].startswith("1.7.")
    patient = {"MaxClientDisconnect": hour} if old else {"Disconnect": {"LostAfter": hour}}
    meta = policy(min_count=1, warmup=0)
    lost = server.run(job("lost", group(meta=meta, Constraints=on("spot"))))
    disconnected = server.run(job("disconnected", group(meta=meta, Constraints=on("spot"), **patient)))
    server.run(job("drained", group(meta=meta, Constraints=on("demand"))))

    def serving(number, *names):
        text = f"{number} of 1 allocation running"
        wait_until(lambda: all(text in explained(sherpa, name) for name in names), f"{names}: {text}")

    serving(1, "lost", "disconnected", "drained")
    pull_the_plug(spot)
    serving(0, "lost", "disconnected")
    assert [a["ClientStatus"] for a in lost.get("/allocations")] == ["lost"]
    assert [a["ClientStatus"] for a in disconnected.get("/allocations")] == ["unknown"]

    serving(1, "drained")
    server.call("POST", f"/v1/node/{server.node()['ID']}/drain", {"DrainSpec": {"Deadline": hour}})
    serving(0, "drained")


def test_a_survivor_that_runs_hot_while_replacements_start_orders_nothing_more(cluster, launch, tmp_path):
    server, spot = cluster
    load, gate = Load(tmp_path / "load", demand=2.1), tmp_path / "gate"
    gate.touch()
    slow_start = task("/bin/sh", "-c", f"until [ -e {gate} ]; do sleep 0.5; done", name="start", cpu=1)
    tasks = [slow_start | {"Lifecycle": {"Hook": "prestart"}}, load.task()]
    meta = policy(min_count=1, cooldown=0, warmup=WARMUP, scale_out_cpu_percentage_threshold=140)

    def allow(node, eligibility):
        server.call("POST", f"/v1/node/{node.node()['ID']}/eligibility", {"Eligibility": eligibility})

    allow(spot, "ineligible")
    shop = server.run(job("shop", group("web", 1, meta, tasks))).wait_until_settled()
    allow(spot, "eligible")
    allow(server, "ineligible")
    shop.scale(3)
    shop.wait_until_settled()
    allow(server, "eligible")
    sherpa = launch(server.client_env)
    gate.unlink()

    pull_the_plug(spot)
    wait_until(lambda: sum(a["ClientStatus"] == "lost" for a in shop.get("/allocations")) == 2, "the loss")
    sherpa.wait_for_evaluations("shop", 2)
    for worker in (tmp_path / "load" / "alive").iterdir():
        pid = int(worker.name)
        if not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            worker.unlink()  # its share moves to the survivor
    wait_until(lambda: (sherpa.status("shop")["CPUPercent"] or 0) > 140, "the survivor to run hot")
    sherpa.wait_for_evaluations("shop", 4)
    assert sherpa.status("shop")["Reason"] == "starting"

    gate.touch()
    wait_until(lambda: len(list((tmp_path / "load" / "alive").iterdir())) == 3, "the replacements")
    sherpa.wait_for_evaluations("shop", 2)
    assert [event["Count"] for event in shop.scalings()] == [3]


def test_unplaced_allocations_stop_growth_and_nomads_reason_is_given(deploy, serve, demand):
    shop = deploy(job("shop", group("web", 4, following(max_scale_out_step=1), BIG, Update=NO_DEPLOYMENTS)))
    demand.needs["web"] = 5
    sherpa = serve(**demand.env)

    row = sherpa.wait_for_reason("shop", "unplaced")
    assert row["Summary"] == "Staying at 5: 1 allocation can't be placed (memory exhausted on 1 node)."
    assert row["Trouble"]
    demand.needs["web"] = 9
    sherpa.wait_for_evaluations("shop", 3)
    assert shop.count() == 5

    demand.needs["web"] = 2
    shop.wait_for_count(2)


def test_a_group_fills_up_when_room_returns_after_our_scale_outs_deployment_failed(
    nomad, namespace, deploy, serve, demand
):
    hog = deploy(job("hog", group("web", 3, tasks=BIG)))
    shop = nomad.run(job("shop", group("web", 1, following(max_count=2), BIG, Update=IMPATIENT)), namespace)
    wait_until(shop.running, "the first allocation")
    demand.needs["web"] = 2
    sherpa = serve(**demand.env)

    shop.wait_for_count(2)
    deployment(shop, "failed")
    row = wait_until(lambda: (row := sherpa.status("shop"))["Until"] and row, "the next try to be set")
    sherpa.call("POST", "/v1/pause", {})
    assert row["Reason"] == "unplaced"
    assert "memory exhausted on 1 node; the deployment has failed" in row["Summary"]

    # Nothing short of a new version makes Nomad place it: not room, an evaluation or the same job again.
    hog.stop()
    wait_until(lambda: all(a["ClientStatus"] == "complete" for a in hog.get("/allocations")), "room")
    forced = {"JobID": "shop", "EvalOptions": {"ForceReschedule": True}}
    for path, body in (("/v1/job/shop/evaluate", forced), ("/v1/jobs", {"Job": shop.get()})):
        route = f"/v1/evaluation/{nomad.call('POST', path, body, namespace=namespace)['EvalID']}"
        wait_until(lambda route=route: nomad.get(route, namespace=namespace)["Status"] != "pending", route)
    assert len(shop.get("/allocations")) == 1

    sherpa.call("POST", "/v1/resume", {})
    wait_until(lambda: len(shop.running()) == 2, "the group to fill up")
    sent = [(event["Count"], event["Meta"]["reason"]) for event in shop.scalings()]
    assert sent == [(2, "scale_out"), (2, "retry_placement")]
    assert shop.scalings()[-1]["Time"] / SECOND >= row["Until"]
    assert "failed_release" not in sherpa.log


def test_overflow_moves_a_stopped_clients_share_and_gives_it_back(cluster, launch, demand):
    server, client = cluster
    meta = following("spot", overflow_job="reserve", overflow_group="web", overflow_after=2)
    spot = server.run(job("spot", group("web", 2, meta, Constraints=on("spot"))))
    reserve = server.run(job("reserve", group("web", 1, following("reserve"), Constraints=on("demand"))))
    spot.wait_until_settled()
    reserve.wait_until_settled()
    demand.needs |= {"spot": 2, "reserve": 1}
    sherpa = launch(server.client_env | demand.env)
    sherpa.wait_for_reason("spot", "steady")

    pull_the_plug(client)
    reserve.wait_for_count(3)
    reserve.wait_until_settled()
    assert "overflow" in sherpa.wait_for_reason("reserve", "at_min")["Summary"]
    assert "2 allocations can't be placed" in sherpa.status("spot")["Summary"]

    # The floor is counted from the same base after a restart.
    sherpa.stop()
    sherpa.start()
    assert sherpa.wait_for_reason("reserve", "at_min")["Min"] == 3

    client.start()
    reserve.wait_for_count(1)
    spot.wait_until_settled()
    assert [event["Count"] for event in wait_until(lambda: reserve.scalings()[1:], "the event")] == [1]
    assert spot.scalings() == []


def test_overflow_within_one_job_waits_for_its_deployment_and_the_short_group_still_fills_up(
    nomad, namespace, deploy, serve, demand
):
    def give_up():
        """As the progress deadline would."""
        name = deployment(shop, "running")["ID"]
        nomad.call("POST", f"/v1/deployment/fail/{name}", {"DeploymentID": name}, namespace=namespace)

    hog = deploy(job("hog", group("web", 3, tasks=BIG)))
    meta = following(max_count=2, overflow_group="reserve", overflow_after=0)
    groups = group("web", 1, meta, BIG), group("reserve", 1, following("reserve"))
    shop = deploy(job("shop", *groups))
    demand.needs["reserve"] = 1
    sherpa = serve(**demand.env)
    sherpa.wait_for_reason("shop", "no_data")

    # Not our call, so the retry below is owed to the overflow group's scaling alone.
    shop.scale(2)
    finding(sherpa, "shop", "move it to a job of its own")
    assert sherpa.wait_for_reason("shop", "deploying", "reserve")["Wanted"] == 2

    give_up()
    shop.wait_for_count(2, "reserve")
    give_up()
    hog.stop()
    shop.wait_for_count(1, "reserve")
    assert len(shop.wait_until_settled().running()) == 2
    assert "failed_release" not in sherpa.log


def test_overflow_within_one_job_works_when_no_group_makes_deployments(deploy, serve, demand):
    meta = following(max_count=6, overflow_group="reserve", overflow_after=0)
    web = group("web", 4, meta, BIG, Update=NO_DEPLOYMENTS)
    reserve = group("reserve", 0, following("reserve", min_count=0, max_count=1), Update=NO_DEPLOYMENTS)
    shop = deploy(job("shop", web, reserve))
    demand.needs |= {"web": 6, "reserve": 0}
    serve(**demand.env)

    shop.wait_for_count(1, "reserve")
    demand.needs["web"] = 4
    shop.wait_for_count(0, "reserve")


def test_an_overflow_loop_and_a_missing_target_are_reported(nomad, namespace, serve):
    targets = {"ping": "pong", "pong": "ping", "typo": "plian", "unmanaged": "plain"}
    groups = [group(name, 0, policy(min_count=0, overflow_group=to)) for name, to in targets.items()]
    away = group("away", 0, policy(min_count=0, overflow_job="gone", overflow_group="web"))
    nomad.run(job("shop", *groups, away, group("plain", 0)), namespace)
    sherpa = serve()

    assert finding(sherpa, "shop", "runs in a loop", "ping").count("shop:ping") == 2
    assert "plain" in finding(sherpa, "shop", "is missing: the job has no group", "typo")
    finding(sherpa, "shop", "is missing: Nomad has no job", "away")
    finding(sherpa, "shop", "has no enabled policy of its own", "unmanaged")
    assert sherpa.status("shop", "ping")["Trouble"]


async def test_a_group_that_has_found_room_is_not_blamed_for_its_siblings_shortage(nomad, namespace):
    calls, key = NomadCalls(nomad_settings(nomad.client_env)), JobKey(namespace, "shop")

    async def short_of_room(*names):
        constraints = {name: on("nowhere") if name in names else [] for name in ("web", "api")}
        groups = (group(name, Constraints=c, Update=NO_DEPLOYMENTS) for name, c in constraints.items())
        shop = nomad.run(job("shop", *groups), namespace)
        wait_until(lambda: all(e["Status"] != "pending" for e in shop.get("/evaluations")), "the scheduler")
        return set((await calls.placement_failures(key))[1])

    assert await short_of_room("web", "api") == {"web", "api"}
    assert await short_of_room("api") == {"api"}
    calls.close()
