"""Jobs and a config as nomad-autoscaler's documentation has them, on real Nomad, Prometheus and InfluxDB."""

import itertools
import time

from devcluster.influxdb import DATABASE, PASSWORD, USER
from devcluster.process import wait_until
from devcluster.prometheus import Prometheus
from devcluster.proxy import Reply, Server
from devcluster.sherpa import run_cli
from tests.support.agents import SCALE, guarded, nomad_block, start_agent  # noqa: F401
from tests.support.sources import apm

JOB = """
job "%s" {
  group "web" {
    count = 1
    scaling {
      enabled = true
      min     = 1
      max     = 6
      policy {
        evaluation_interval = "1s"
        cooldown            = "2s"
        %s
      }
    }
    update {
      min_healthy_time = "200ms"
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["86400"]
      }
      logs {
        disabled = true
      }
    }
  }
}
"""
CHECKS = {
    "shop": """
        check "connections" {
          source = "prometheus"
          query  = "sum(open_connections) / sum(shop_allocations)"
          strategy "target-value" {
            target = 10
          }
        }""",
    "mail": """
        check "queue" {
          source       = "prometheus"
          query        = "sum(open_connections) / 10"
          query_window = "instant"
          strategy "pass-through" {}
        }""",
    "search": """
        check "busy" {
          source = "metrics"
          group  = "load"
          query  = "SELECT busy FROM search WHERE time > now() - 1h ORDER BY time DESC LIMIT 2"
          strategy "threshold" {
            lower_bound           = 70
            within_bounds_trigger = 2
            value                 = 3
          }
        }
        check "idle" {
          source = "metrics"
          group  = "load"
          query  = "SELECT busy FROM search WHERE time > now() - 1h ORDER BY time DESC LIMIT 2"
          strategy "threshold" {
            upper_bound           = 30
            within_bounds_trigger = 2
            delta                 = -1
          }
        }""",
    "helper": """
        check "beside_search" {
          source = "nomad-apm"
          query  = "taskgroup_sum_memory/web/search@default"
          strategy "threshold" {
            lower_bound           = 1
            within_bounds_trigger = 1
            value                 = 2
          }
        }""",
}


def test_they_scale_out_and_in_with_the_documented_token(guarded, start_agent, influxdb, stack, folders):  # noqa: F811
    def run(name):
        parsed = guarded.call("POST", "/v1/jobs/parse", {"JobHCL": JOB % (name, CHECKS[name])})
        return guarded.run(parsed).wait_until_settled()

    seconds = itertools.count(int(time.time()) - 60)

    def busy(percent):
        influxdb.write(*(f"search busy={percent} {next(seconds)}" for _ in range(2)))

    shop, search, helper = map(run, ("shop", "search", "helper"))
    connections = [30]
    exporter = stack.enter_context(
        Server(
            lambda _: Reply(body=b"open_connections %d\nshop_allocations %d\n" % (*connections, shop.count()))
        )
    )
    prometheus = stack.enter_context(Prometheus(folders("prometheus"), {"shop": exporter.url}))
    busy(90)
    config = (
        nomad_block(guarded, guarded.create_token(SCALE))
        + apm("prometheus", address=prometheus.url)
        + apm(
            "influxdb", "metrics", address=influxdb.url, database=DATABASE, username=USER, password=PASSWORD
        )
        + 'strategy "target-value" {\n  driver = "target-value"\n}\n'
    )
    agent = start_agent(config)
    mail = run("mail")  # after the agent has listed the policies
    for job, count in ((shop, 3), (mail, 3), (search, 3), (helper, 2)):
        job.wait_for_count(count)

    doctor = run_cli("doctor", "--config", agent.config, env={"STATE_DIRECTORY": str(agent.folder)})
    assert doctor.returncode == 0, doctor.stdout
    assert "4 groups with a valid" in doctor.stdout and 'InfluxDB "metrics"' in doctor.stdout

    connections[0] = 20
    busy(10)
    for job, count in ((shop, 2), (mail, 2), (search, 1)):
        job.wait_for_count(count)

    prometheus.stop()
    wait_until(lambda: "can't reach" in agent.cli("explain", "mail").stdout, "the outage to be explained")
    busy(90)
    search.wait_for_count(3)
    assert mail.count() == 2
