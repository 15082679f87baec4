"""Readings that are partial or seldom, from real agents."""

import json
import threading

from devcluster.jobs import group, job, policy, task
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


def test_raw_exec_at_work_in_short_lived_children_is_not_scaled_in(deploy, serve):
    meta = policy(min_count=1, warmup=0, scale_in_delay=1, target_cpu_percentage=70)
    children = task("/bin/sh", "-c", "while :; do sleep 1; done", cpu=10_000)
    forking = deploy(job("forking", group("web", 2, meta, [children])))
    idle = deploy(job("idle", group("web", 2, meta, [task("/bin/sh", "-c", "sleep 86400; :", cpu=10_000)])))
    sherpa = serve()
    idle.wait_for_count(1)
    assert "keeps starting processes" in sherpa.wait_for_reason("forking", "no_data", timeout=30)["Summary"]
    sherpa.wait_for_evaluations("forking", 6)
    assert forking.counts_sent() == []


def test_dockers_cpu_is_unknown_where_the_clients_version_says_so(nomad, deploy, serve, stack):
    def as_docker_on_1_9_3(request):
        reply = proxy.forward(request)
        if request.path == "/v1/nodes":
            return Reply(200, json.dumps([n | {"Version": "1.9.3"} for n in nomad.get("/v1/nodes")]).encode())
        if request.path.endswith("/stats") and reply and reply.status == 200:
            reply.body = reply.body.replace(
                b'"System Mode","User Mode"', b'"Throttled Periods","Throttled Time"'
            )
        return reply

    proxy = stack.enter_context(Proxy(nomad.url))
    proxy.answer = as_docker_on_1_9_3
    meta = policy(min_count=1, warmup=0, scale_in_delay=1, target_cpu_percentage=70)
    shop = deploy(job("shop", group("web", 2, meta)))
    sherpa = serve(NOMAD_ADDR=proxy.url)
    wait_until(lambda: "Nomad 1.9.3 reports wrong CPU" in str(sherpa.status("shop")), "the cause", 30)
    assert shop.count() == 2


def test_events_that_are_replayed_after_an_outage_bring_back_no_allocation(launch, stack, folders):
    nomad = stack.enter_context(Nomad(folders("replay"), dev=False))
    meta = policy(min_count=1, warmup=0, scale_in_delay="1h", target_cpu_percentage=70)
    stream = nomad.http.get(f"{nomad.url}/v1/event/stream?topic=Allocation", stream=True, timeout=20)
    first = nomad.run(job("shop", group("web", 3, meta)))
    old_events, running = [], set()
    for line in stream.iter_lines(chunk_size=1):
        old_events.append(line + b"\n")
        seen = (event["Payload"]["Allocation"] for event in json.loads(line).get("Events", ()))
        running |= {allocation["ID"] for allocation in seen if allocation["ClientStatus"] == "running"}
        if len(running) == 3:
            break
    stream.close()
    first.stop(purge=True)
    nomad.purge_all("default")
    nomad.run(job("shop", group("web", 2, meta))).wait_until_settled()

    listed, replayed = threading.Event(), threading.Event()

    def replay():
        yield b"{}\n"
        listed.wait()
        yield from old_events
        replayed.set()
        proxy.closing.wait()

    proxy = stack.enter_context(Proxy(nomad.url))
    proxy.answer = lambda request: (
        Reply(200, replay()) if "/event/" in request.path else proxy.forward(request)
    )
    sherpa = launch({"NOMAD_ADDR": proxy.url})
    sherpa.wait_for_evaluations("shop", 2)
    listed.set()
    wait_until(replayed.is_set, "the replay")
    sherpa.wait_for_evaluations("shop", 3)
    assert "2 of 2 allocations running" in sherpa.cli("explain", "shop").stdout
