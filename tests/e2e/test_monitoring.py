"""The shipped dashboard and alerts, against a real Prometheus that scrapes a real server."""

import json
import re
import shlex
from pathlib import Path

from devcluster.jobs import group, job, policy, task
from devcluster.process import wait_until
from devcluster.prometheus import Prometheus

ROOT = Path(__file__).parents[2]
DASHBOARD = json.loads((ROOT / "config/grafana-dashboard.json").read_text())
AWKWARD = 'team\'s/"api":v2'
# What Grafana puts in with "All" chosen.
VARIABLES = {"job": "sherpa", "namespace": ".*", "job_id": ".*", "group": ".*", "__rate_interval": "1m"}


def filled(query):
    return re.sub(r"\$(\w+)", lambda found: VARIABLES[found[1]], query)


def metrics_in(expression):
    """The names that remain without strings, label lists, ranges, functions and operators."""
    bare = re.sub(r'"[^"]*"', "", expression)
    bare = re.sub(r"\{.*?\}|\[.*?\]|\b(by|without|on|ignoring) ?\(.*?\)", " ", bare)
    return set(re.findall(r"\b[a-z_]\w*\b(?! *\()", bare)) - {"and", "or", "unless"}


def test_the_dashboard_the_alerts_and_the_docs_fit_a_real_scrape(
    nomad, namespace, deploy, serve, stack, tmp_path
):
    blind = policy(min_count=1, warmup=0, target_query="q", target_query_value=1)
    deploy(job(AWKWARD, group(meta=blind)))
    nomad.run(job("typo", group(count=0, meta=policy(max_count="one"))), namespace)
    meta = policy(min_count=1, warmup=0, scale_out_memory_percentage_threshold=90)
    restarts = {"Attempts": 1000, "Interval": 3600 * 10**9, "Delay": 10**9, "Mode": "delay"}
    crashing = group("crashing", 1, meta, [task("/bin/false")], RestartPolicy=restarts)
    nomad.run(job("broken", crashing), namespace)
    deploy(job("shop", group(meta=meta)))
    sherpa = serve()
    target = {"sherpa": f"{sherpa.url}/v1/system/metrics?format=prometheus"}
    prometheus = stack.enter_context(
        Prometheus(tmp_path / "prometheus", target, rules=[ROOT / "config/prometheus-alerts.yml"])
    )

    def ask(route, **params):
        return prometheus.get(f"/api/v1/{route}", **params)["data"]

    def rules():
        return [rule for family in ask("rules")["groups"] for rule in family["rules"]]

    def alert(name, job_id):
        wanted = {"alertname": name, "job_id": job_id}.items()
        return next((a for a in ask("alerts")["alerts"] if wanted <= a["labels"].items()), None)

    # These two exist only while a group has a reading, and something to report.
    wait_until(lambda: prometheus.query("sherpa_group_utilisation_percent"), "a reading")
    wait_until(lambda: alert("SherpaGroupFinding", "broken"), "the crashing group's alert")
    invalid = wait_until(lambda: alert("SherpaInvalidPolicy", "typo"), "the invalid policy's alert")
    stuck = wait_until(lambda: alert("SherpaGroupStuck", AWKWARD), "the stuck group's alert")
    assert "sherpa_max_count" in invalid["annotations"]["description"]
    assert stuck["annotations"]["summary"] == f"{AWKWARD}:web in {namespace} is stuck: no_data."
    _, *arguments = shlex.split(stuck["annotations"]["description"].split("`")[1])
    assert "(no_data)" in sherpa.cli(*arguments).stdout
    assert not alert("SherpaGroupStuck", "typo")
    wait_until(lambda: all(rule["health"] == "ok" for rule in rules()), "every rule to be evaluated")

    scraped = set(ask("label/__name__/values"))
    panels = [filled(t["expr"]) for panel in DASHBOARD["panels"] for t in panel.get("targets", ())]
    for expression in (*panels, *(rule["query"] for rule in rules())):
        assert set() < metrics_in(expression) <= scraped, expression
    for expression in panels:
        wait_until(lambda e=expression: prometheus.query(e), f"data for {expression}", timeout=20)
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
            assert ask(f"label/{label}/values", **{"match[]": series}), variable["query"]

    manual = (ROOT / "docs/monitoring.md").read_text()
    served = re.findall(r"^# TYPE (sherpa_\w+)(?<!_created) ", sherpa.metrics(), re.MULTILINE)
    assert set(re.findall(r"^\| `(sherpa_\w+)`", manual, re.MULTILINE)) == set(served)
    assert set(re.findall(r"^\| `(Sherpa\w+)`", manual, re.MULTILINE)) == {rule["name"] for rule in rules()}

    sherpa.stop()
    for name in ("SherpaAbsent", "SherpaServerDown"):
        wait_until(lambda n=name: prometheus.query(f'ALERTS{{alertname="{n}"}}'), name)
