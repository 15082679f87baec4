import json

from devcluster.jobs import group, job, policy
from devcluster.process import free_port, wait_until
from devcluster.prometheus import Prometheus
from devcluster.proxy import Reply, Server


def check(query, operator, value, action):
    return {
        "Enabled": True,
        "Provider": "prometheus",
        "Query": query,
        "ComparisonOperator": operator,
        "ComparisonValue": value,
        "Action": action,
    }


def test_a_real_prometheus_drives_checks_and_targets_and_scrapes_sherpa(deploy, serve, stack, folders):
    gauges = {"backlog": 50, "requests": 50}

    def export(request):
        lines = [f"{name} {value}" for name, value in gauges.items()] + ['pair{n="1"} 1', 'pair{n="2"} 2']
        return Reply(200, "\n".join([*lines, ""]).encode(), {"Content-Type": "text/plain"})

    exporter, port = stack.enter_context(Server(export)), free_port()
    targets = {"app": exporter.url, "sherpa": f"http://127.0.0.1:{port}/v1/system/metrics?format=prometheus"}
    prometheus = stack.enter_context(Prometheus(folders("prometheus"), targets, prefix="/prom"))
    quick = {"cooldown": 1, "warmup": 0, "scale_in_delay": 2}
    checks = {
        "long": check("sum(backlog)", "greater-than", 100, "scale-out"),
        "short": check("scalar(backlog)", "less-than", 10, "scale-in"),
    }
    causes = {
        "nothing": "is empty",
        "pair": "2 series",
        "0/0": "NaN",
        "sum(": "parse error",
        "pair[1m]": "instant",
    }
    unknown = {query: check(query, "less-than", 10, "scale-in") for query in causes}
    worker = deploy(
        job(
            "worker",
            group("web", 1, policy(min_count=1, max_count=2, external_checks=json.dumps(checks), **quick)),
        )
    )
    api = deploy(
        job(
            "api",
            group("web", 1, policy(min_count=0, target_query="requests", target_query_value=100, **quick)),
        )
    )
    blind = deploy(
        job("blind", group("web", 2, policy(min_count=1, external_checks=json.dumps(unknown), **quick)))
    )
    sherpa = serve(SHERPA_BIND_PORT=str(port), SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR=prometheus.url)

    gauges.update(backlog=500, requests=0)
    worker.wait_for_count(2)
    api.wait_for_count(0)
    gauges.update(backlog=0, requests=140)
    worker.wait_for_count(1)
    api.wait_for_count(2)

    assert [event["Meta"].get("long-value") for event in worker.scalings()] == ["500.00", None]
    assert worker.scalings()[1]["Meta"]["short-threshold"] == "10.00"
    why = sherpa.wait_for_reason("blind", "no_data")["Summary"]
    assert [cause for cause in causes.values() if cause not in why] == []
    assert blind.count() == 2
    wait_until(lambda: prometheus.query("sherpa_autoscale_trigger_success >= 4"), "Sherpa's counter")
    assert prometheus.query(
        "sherpa_autoscale_prometheus_success > 0 and sherpa_autoscale_prometheus_error > 0"
    )
    wait_until(lambda: prometheus.query('sherpa_group_count{job_id="api", group="web"} == 2'), "the count")
