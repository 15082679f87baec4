"""Readings that are partial or seldom, from real agents."""

import json

from devcluster.jobs import group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.prometheus import Prometheus
from devcluster.proxy import Proxy, Reply, Server
from devcluster.sherpa import run_cli


def test_a_partial_answer_scales_out_and_never_in(nomad, namespace, deploy, serve, stack, folders):
    gauges = {"requests": 50}
    exporter = stack.enter_context(
        Server(
            lambda request: Reply(200, b"requests %d\n" % gauges["requests"], {"Content-Type": "text/plain"})
        )
    )
    store, prometheus = Prometheus(folders("store"), {}), Prometheus(folders("prom"), {"app": exporter.url})
    config = prometheus.folder / "prometheus.yml"
    remote = {"remote_read": [{"url": f"{store.url}/api/v1/read", "read_recent": True}]}
    config.write_text(json.dumps(json.loads(config.read_text()) | remote))
    stack.enter_context(prometheus)
    wait_until(lambda: prometheus.query("requests"), "the first scrape")
    meta = policy(
        min_count=1,
        cooldown=1,
        warmup=0,
        scale_in_delay=2,
        target_query="sum(requests)",
        target_query_value=100,
    )
    shop = deploy(job("shop", group("web", 3, meta)))
    env = {"SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR": prometheus.url, "NOMAD_NAMESPACE": namespace}
    sherpa = serve(**env)

    sherpa.wait_for_evaluations("shop", 8)
    assert shop.count() == 3
    assert "remote_read" in sherpa.cli("explain", "shop", "--namespace", namespace).stdout
    doctor = run_cli("doctor", "--format", "json", env=nomad.client_env | env)
    assert [r["Level"] for r in json.loads(doctor.stdout) if "remote_read" in str(r)] == ["warning"]

    gauges["requests"] = 400
    wait_until(lambda: shop.count() > 3, "a scale-out", timeout=20)
    gauges["requests"] = 50
    stack.enter_context(store)
    shop.wait_for_count(1)


def test_a_client_that_collects_seldom_scales_in_and_a_freeze_still_shows(launch, stack, folders):
    nomad = Nomad(folders("seldom"), stats=False)
    with (nomad.folder / "nomad.hcl").open("a") as config:
        config.write('telemetry {\n publish_allocation_metrics = true\n collection_interval = "5s"\n}\n')
    stack.enter_context(nomad)
    meta = policy(min_count=1, cooldown=1, warmup=0, scale_in_delay=8, target_cpu_percentage=70)
    shop = nomad.run(job("shop", group("web", 2, meta))).wait_until_settled()
    proxy = stack.enter_context(Proxy(nomad.url))
    sherpa = launch({"NOMAD_ADDR": proxy.url})
    shop.wait_for_count(1, timeout=60)

    (left,) = shop.wait_until_settled().running()
    path = f"/v1/client/allocation/{left['ID']}/stats"
    frozen = Reply(200, nomad.request("GET", path).content)
    proxy.answer = lambda request: frozen if request.path == path else proxy.forward(request)
    assert "has not advanced" in sherpa.wait_for_reason("shop", "no_data", timeout=30)["Summary"]
