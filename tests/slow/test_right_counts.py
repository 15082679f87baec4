"""Schedules, scaling to zero and count restore end at the count that an operator expects."""

import signal

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.process import wait_until
from devcluster.prometheus import Prometheus
from devcluster.proxy import Reply, Server
from devcluster.stats import CpuReadings
from devcluster.workers import Demand, following

ALWAYS = "cron=* * * * *; for=1h"


def service(count, meta, name="shop"):
    return job(name, group("web", count, meta, Update=NO_DEPLOYMENTS))


def test_a_schedule_with_a_max_of_0_parks_a_busy_group(nomad, deploy, serve, stack):
    meta = policy(
        warmup=0, scale_in_delay=1, target_cpu_percentage=70, schedule_night=f"{ALWAYS}; min=0; max=0"
    )
    shop = deploy(service(2, meta))
    sherpa = serve(**stack.enter_context(CpuReadings(nomad.url, 90)).env)

    shop.wait_for_count(0, timeout=30)
    sherpa.wait_for_evaluations("shop", 4)
    assert shop.counts_sent() == [0]
    assert not sherpa.status("shop")["Trouble"]


def test_another_ceiling_is_forced_only_when_the_schedule_says_so(deploy, serve, stack):
    forced = deploy(service(3, following(schedule_x=f"{ALWAYS}; max=2; force=true"), "forced"))
    gentle = deploy(service(3, following(schedule_x=f"{ALWAYS}; max=2"), "gentle"))
    sherpa = serve(**stack.enter_context(Demand(web=3)).env)

    forced.wait_for_count(2, timeout=30)
    sherpa.wait_for_reason("gentle", "above_max")
    sherpa.wait_for_evaluations("gentle", 3)
    assert (forced.counts_sent(), gentle.counts_sent()) == ([2], [])


def test_a_schedule_with_only_a_max_is_no_way_to_wake(deploy, serve):
    quick = {"warmup": 0, "scale_in_delay": 1, "cooldown": 0}
    meta = policy(min_count=0, scale_in_cpu_percentage_threshold=30, schedule_x=f"{ALWAYS}; max=5", **quick)
    shop = deploy(service(2, meta))
    sherpa = serve()

    wait_until(shop.counts_sent, "a scale-in")
    sherpa.wait_for_evaluations("shop", 6)
    assert shop.counts_sent() == [1]
    assert sherpa.status("shop")["Reason"] == "at_min"


def test_a_group_whose_series_ends_with_it_is_woken_once_and_stays_awake(deploy, serve, stack, folders):
    def export(request):
        return Reply(body=b"requests 0\n") if shop.running() else Reply(503)

    shop = deploy(service(1, following("requests", min_count=0, fallback_after=2)))
    exporter = stack.enter_context(Server(export))
    prometheus = stack.enter_context(Prometheus(folders("prometheus"), {"shop": exporter.url}))
    wait_until(lambda: prometheus.query("requests"), "the first scrape")
    sherpa = serve(SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR=prometheus.url)

    wait_until(lambda: len(shop.counts_sent()) >= 2, "the group to sleep and wake")
    wait_until(lambda: prometheus.query("requests"), "the series to return")
    sherpa.wait_for_evaluations("shop", 6)
    assert shop.counts_sent() == [0, 1]
    assert sherpa.status("shop")["Findings"]

    sherpa.stop()
    sherpa.start()
    sherpa.wait_for_evaluations("shop", 5)
    assert shop.counts_sent() == [0, 1]


@pytest.mark.parametrize("meanwhile", ["between two evaluations", "down"])
def test_a_job_that_is_purged_and_run_again_has_no_count_to_restore(deploy, serve, meanwhile):
    meta = policy(min_count=1, warmup=0, restore_count=True)
    shop = deploy(service(3, meta))
    sherpa = serve()
    sherpa.wait_for_evaluations("shop", 2)

    sherpa.stop() if meanwhile == "down" else sherpa.send(signal.SIGSTOP)
    shop.stop(purge=True)
    deploy(service(1, meta))
    sherpa.start() if meanwhile == "down" else sherpa.send(signal.SIGCONT)

    sherpa.wait_for_evaluations("shop", 5)
    assert shop.counts_sent() == []
    row = sherpa.status("shop")
    assert (row["Count"], row["Min"], row["Findings"]) == (1, 1, [])
