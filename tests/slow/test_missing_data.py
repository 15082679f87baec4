"""What is not known is never taken for idleness, for a purge or for 0."""

import re

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.process import wait_until
from devcluster.proxy import Proxy, Reply
from devcluster.stats import CpuReadings
from devcluster.workers import Demand, following


def test_silent_allocations_never_argue_for_a_scale_in_under_a_target_above_100(nomad, deploy, serve, stack):
    meta = policy(min_count=1, warmup=0, scale_in_delay=1, target_cpu_percentage=200)
    shop = deploy(job("shop", group("web", 4, meta, Update=NO_DEPLOYMENTS)))
    readings = stack.enter_context(CpuReadings(nomad.url, 190))
    readings.exceptions = dict.fromkeys(shop.by_index()[:2])
    sherpa = serve(**readings.env)

    wait_until(lambda: (sherpa.status("shop") or {}).get("CPUPercent") == 190, "the other two's readings")
    sherpa.wait_for_evaluations("shop", 6)
    assert shop.counts_sent() == []

    readings.percent, readings.exceptions = 10, {}
    shop.wait_for_count(1)


def test_a_negative_total_is_unknown(deploy, serve, stack):
    demand = stack.enter_context(Demand(web=-1))
    shop = deploy(job("shop", group("web", 3, following(min_count=0), Update=NO_DEPLOYMENTS)))
    sherpa = serve(**demand.env)

    sherpa.wait_for_evaluations("shop", 5)
    assert shop.counts_sent() == []
    assert sherpa.status("shop")["Reason"] == "no_data"

    demand.needs["web"] = 0
    shop.wait_for_count(0)


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_a_proxys_404_is_no_purge(nomad, deploy, serve, stack, consul, consul_path, in_consul, restart):
    def answer(request):
        if request.path == "/v1/event/stream":
            return Reply(500, b"no streams")  # so the jobs are listed every few seconds
        if misrouted and request.path.startswith("/v1/job/"):
            refused.append(request)
            return Reply(404, b"404 page not found\n")
        return proxy.forward(request)

    def release(count):
        meta = policy(min_count=1, warmup=0, restore_count=True)
        return deploy(job("shop", group("web", count, meta, Update=NO_DEPLOYMENTS)))

    def stored():
        return consul.tree(f"{consul_path}ext/groups/")

    misrouted, refused = False, []
    proxy = stack.enter_context(Proxy(nomad.url))
    proxy.answer = answer
    shop = release(4)
    sherpa = serve(NOMAD_ADDR=proxy.url, **in_consul)
    sherpa.wait_for_evaluations("shop", 2)
    before = wait_until(stored, "the group's state to be stored")

    misrouted = True
    release(2)
    if restart:
        sherpa.stop()
        refused.clear()
        sherpa.start()
    wait_until(lambda: len(refused) >= 4, "the job to be asked for again and again")
    row = sherpa.status("shop")
    assert row, "the group has left the status"
    assert row["Reason"] != "not_scalable"
    assert stored() == before

    misrouted = False
    shop.wait_for_count(4)


def test_a_count_that_is_not_known_is_not_shown_as_0(nomad, namespace, deploy, serve, stack):
    def shown():
        """The count in the status, the metric, the CLI's table and the two pages."""
        metric = re.search(r"^sherpa_group_count\{.*\} (.*)$", sherpa.metrics(), re.MULTILINE)
        table = re.search(r"^shop:web\s+(\S+)", sherpa.cli("status").stdout, re.MULTILINE)
        fleet = sherpa.request("GET", "/ui").text
        where = {"namespace": namespace, "job": "shop", "group": "web"}
        page = sherpa.request("GET", "/ui/group", params=where).text
        cells = (
            re.search(r'(?s)data-label="Count">(.*?)(?:<small|</td)', fleet),
            re.search(r"(?s)<dt>Count</dt>(.*?)</dd>", page),
        )
        numbers = [re.findall(r"\d+|None", re.sub(r"<.*?>", " ", cell[1])) for cell in cells]
        return sherpa.status("shop")["Count"], metric and float(metric[1]), table[1], *numbers

    proxy = stack.enter_context(Proxy(nomad.url))
    deploy(job("shop", group("web", 3, policy(min_count=1, warmup=0), Update=NO_DEPLOYMENTS)))
    sherpa = serve("--ui", NOMAD_ADDR=proxy.url)
    sherpa.wait_for_evaluations("shop", 2)

    sherpa.stop()
    proxy.answer = lambda request: None
    sherpa.start()
    sherpa.wait_for_reason("shop", "nomad_failed")
    assert shown() == (None, None, "-", [], [])

    proxy.answer = proxy.forward
    sherpa.wait_for_reason("shop", "steady")
    assert shown() == (3, 3, "3", ["3"], ["3"])
