"""No busy allocation is stopped, even where Nomad's choice can't be foretold."""

import pytest

from devcluster.jobs import NO_RESTARTS, group, job, rescheduled_after
from devcluster.process import wait_until
from devcluster.proxy import Reply, Server
from devcluster.stats import CpuReadings
from devcluster.workers import DRAIN_PORT, Demand, following


@pytest.fixture
def with_the_top_one_failed(nomad, namespace, deploy):
    """Four allocations. Nomad keeps `web[3]`, which awaits rescheduling, and would stop others at random."""

    def run(meta):
        unreplaced = {"RestartPolicy": NO_RESTARTS, "ReschedulePolicy": rescheduled_after(3600)}
        shop = deploy(job("shop", group("web", 4, meta, Networks=DRAIN_PORT, **unreplaced)))
        route = f"/v1/client/allocation/{shop.by_index()[3]}/signal"
        nomad.call("POST", route, {"Signal": "SIGKILL"}, namespace=namespace)
        wait_until(lambda: any(a["FollowupEvalID"] for a in shop.get("/allocations")), "web[3] to fail")
        return shop

    return run


@pytest.fixture
def demand(stack):
    return stack.enter_context(Demand(web=1))


def test_by_cpu_a_scale_in_waits_until_all_are_idle(nomad, with_the_top_one_failed, serve, stack, demand):
    shop = with_the_top_one_failed(following(busy_cpu_percentage=20))
    busy = shop.by_index()
    readings = stack.enter_context(CpuReadings(nomad.url, 90))
    sherpa = serve(**readings.env, **demand.env)

    sherpa.wait_for_evaluations("shop", 6)
    assert shop.by_index() == busy
    assert sherpa.status("shop")["Reason"] == "draining"

    readings.exceptions = dict.fromkeys(busy[1:], 0)
    sherpa.wait_for_evaluations("shop", 4)
    assert shop.counts_sent() == []

    readings.percent = 0
    shop.wait_for_count(2)


def test_with_a_drain_port_a_scale_in_waits_for_the_replacement(
    nomad, namespace, with_the_top_one_failed, serve, stack, demand
):
    def listen(allocation, status):
        whole = nomad.get(f"/v1/allocation/{allocation}", namespace=namespace)
        port = whole["AllocatedResources"]["Shared"]["Ports"][0]["Value"]
        return stack.enter_context(Server(lambda request: Reply(status), port))

    shop = with_the_top_one_failed(following(drain_port="drain"))
    busy = shop.by_index()
    applications = [listen(allocation, 202) for allocation in busy]
    sherpa = serve(**demand.env)

    sherpa.wait_for_evaluations("shop", 6)
    assert shop.by_index() == busy
    assert "waits until that is replaced" in sherpa.status("shop")["Summary"]
    assert not any(app.requests for app in applications)  # to drain them all would stop the service

    forced = {"JobID": "shop", "EvalOptions": {"ForceReschedule": True}}
    nomad.call("POST", "/v1/job/shop/evaluate", forced, namespace=namespace)
    listen(shop.wait_until_settled().by_index()[3], 200)
    shop.wait_for_count(3)
    sherpa.wait_for_reason("shop", "draining")
    assert shop.by_index() == busy
