"""False alarms, superseding and the forecast's seed, on real agents."""

import json
import time
from pathlib import Path

from devcluster.jobs import SECOND, group, job, policy, task
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.prometheus import Prometheus
from devcluster.proxy import Proxy, Reply
from devcluster.sherpa import run_cli
from devcluster.stats import CpuReadings
from devcluster.workers import Demand, following

CONFIG = Path(__file__).parents[2] / "config"
NEVER_ENDS = {"MinHealthyTime": 240 * SECOND, "AutoRevert": True}


class Once(dict):
    def get(self, key, default=None):
        return self.pop(key, default)


def test_one_high_sample_changes_nothing_and_two_do(nomad, deploy, serve, stack):
    shop = deploy(job("shop", group("web", 2, policy(target_cpu_percentage=70, warmup=0))))
    readings = stack.enter_context(CpuReadings(nomad.url, 1))
    sherpa = serve(**readings.env)
    sherpa.wait_for_reason("shop", "at_min")

    readings.exceptions = Once({shop.by_index()[0]: 400})
    wait_until(lambda: not readings.exceptions, "the high sample to be read")
    sherpa.wait_for_evaluations("shop", 3)
    assert shop.counts_sent() == []
    readings.percent = 200
    wait_until(lambda: shop.count() > 2, "a scale-out")


def test_a_boot_that_outlasts_the_warm_up_is_no_demand(nomad, deploy, serve, stack):
    shop = deploy(job("shop", group("web", 1, policy(min_count=1, target_cpu_percentage=70, warmup=2))))
    readings = stack.enter_context(CpuReadings(nomad.url, 250))
    readings.exceptions = dict.fromkeys(shop.by_index(), 90)
    sherpa = serve(**readings.env)

    wait_until(
        lambda: "sherpa_warmup" in str((sherpa.status("shop") or {}).get("Findings")), "the finding", 90
    )
    sherpa.wait_for_evaluations("shop", 3)
    readings.percent, readings.exceptions = 45, {}
    sherpa.wait_for_reason("shop", "steady")
    assert shop.counts_sent() == [2]


def test_steps_for_a_fixed_heap_are_given_back(nomad, deploy, serve, stack):
    def fixed_heap(request):
        reply = proxy.forward(request)
        if not (request.path.endswith("/stats") and reply and reply.status == 200):
            return reply
        stats = json.loads(reply.body)
        for one in (stats.get("Tasks") or {}).values():
            one["ResourceUsage"]["MemoryStats"]["RSS"] = 56 * 2**20  # of 64
        return Reply(200, json.dumps(stats).encode())

    meta = policy(min_count=1, target_memory_percentage=70, warmup=1, scale_in_delay=2)
    shop = deploy(job("shop", group("web", 1, meta)))
    proxy = stack.enter_context(Proxy(nomad.url))
    proxy.answer = fixed_heap
    sherpa = serve(NOMAD_ADDR=proxy.url)

    wait_until(lambda: shop.counts_sent() == [2, 3, 1], "the steps to be given back", 120)
    sherpa.wait_for_reason("shop", "memory_not_falling")
    sherpa.wait_for_evaluations("shop", 3)
    assert shop.count() == 1


def test_a_surge_ends_our_own_deployment_with_the_right_and_never_a_release(folders, stack, launch):
    nomad = stack.enter_context(Nomad(folders("rights"), dev=False, acl=True))
    least = (CONFIG / "nomad-acl.hcl").read_text()
    tokens = [
        nomad.create_token(rules)
        for rules in (least, least.replace('"scale-job"', '"scale-job", "submit-job"'))
    ]
    demand = stack.enter_context(Demand(web=1))
    meta = following(max_count=20, supersede=True, scale_in_delay="1h")
    shop = nomad.run(job("shop", group("web", 1, meta))).wait_until_settled()
    # Only the update block changes, so this release has nothing to wait for but the allocation's health.
    nomad.run(job("shop", group("web", 1, meta, Update=NEVER_ENDS)))
    (first,) = shop.by_index()
    update = shop.wait_for_deployment("running")["ID"]
    healthy = {"DeploymentID": update, "HealthyAllocationIDs": [first]}
    nomad.call("POST", f"/v1/deployment/allocation-health/{update}", healthy)
    shop.wait_until_settled()

    lacking, allowed = (nomad.client_env | demand.env | {"NOMAD_TOKEN": token} for token in tokens)
    assert "may not end deployments" in run_cli("doctor", env=lacking).stdout
    assert "may end deployments" in run_cli("doctor", env=allowed).stdout
    demand.needs["web"] = 2
    sherpa = launch(lacking)
    shop.wait_for_count(3)
    demand.needs["web"] = 4
    wait_until(lambda: "submit-job" in str(sherpa.status("shop")["Findings"]), "the finding")
    assert shop.count() == 3
    sherpa.stop()

    running = set(wait_until(lambda: len(shop.running()) == 3 and shop.by_index(), "three to run"))
    sherpa = launch(allowed)
    shop.wait_for_count(5)
    wait_until(lambda: len(shop.running()) == 5, "five to run")
    assert running < set(shop.by_index())
    assert shop.counts_sent() == [3, 5]

    nomad.run(job("shop", group("web", 5, meta, [task("/bin/sleep", 86401)], Update=NEVER_ENDS)))
    release = shop.wait_for_deployment("running")
    demand.needs["web"] = 9
    sherpa.wait_for_reason("shop", "deploying")
    sherpa.wait_for_evaluations("shop", 3)
    assert (shop.count(), shop.wait_for_deployment("running")["ID"]) == (5, release["ID"])


def test_prometheus_seeds_the_forecast_and_gives_a_trace(nomad, deploy, serve, stack, folders, tmp_path):
    prometheus = stack.enter_context(Prometheus(folders("prom"), {}))
    # Every day, six times the load for six hours from five minutes ahead.
    query = f"vector(1 + 5 * ((time() - {int(time.time()) + 300} + 864000 * 3) % 86400 < bool 21600))"
    shop = deploy(job("shop", group("web", 1, following(query, forecast=True))))
    sherpa = serve(SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR=prometheus.url)
    shop.wait_for_count(6)
    assert "set by the forecast" in sherpa.cli("explain", "shop", "--namespace", shop.namespace).stdout

    (file := tmp_path / "policy.json").write_text('{"MinCount": 1, "TargetCPUPercentage": 100}')
    options = ("--prometheus", prometheus.url, "--per-allocation=1", "--last=1d", "--step=5s")
    assert "Simulated       = 1d" in run_cli("simulate", file, query, *options).stdout
    assert "parse error" in run_cli("simulate", file, "sum(", *options).stderr
