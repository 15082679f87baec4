"""`sherpa agent` with the token that can't list jobs: scaling, its routes, and reloads."""

import signal

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.process import wait_until
from tests.support.agents import SCALE, following, guarded, nomad_block, start_agent  # noqa: F401
from tests.support.fake_datadog import API_KEY, Datadog
from tests.support.sources import apm

FIXED = """
scaling "plain" {
  enabled = true
  type    = "horizontal"
  min     = 1
  max     = 5
  policy {
    evaluation_interval = "1s"
    check "three" {
      strategy "fixed-value" {
        value = 3
      }
    }
    target "nomad-target" {
      Namespace = "default"
      Job       = "plain"
      Group     = "web"
    }
  }
}
"""


def test_it_scales_and_a_reload_takes_a_new_source_and_token_or_changes_nothing(guarded, start_agent, stack):  # noqa: F811
    first, second = (stack.enter_context(Datadog()) for _ in range(2))
    first.series["a{*}"], second.series["a{*}"] = [[2.0]], [[4.0]]
    old, new = guarded.create_token(SCALE), guarded.create_token(SCALE)
    shop = guarded.run(following("shop", "datadog", "a{*}"))
    unused = 'policy_eval { ack_timeout = "1m" }\n'
    agent = start_agent(nomad_block(guarded, old) + first.block() + unused)
    shop.wait_for_count(2)
    assert agent.log.count("has no meaning here") == 1
    assert agent.request("GET", "/v1/health").content == b""
    assert "sherpa_leader 1.0" in agent.request("GET", "/v1/metrics?format=prometheus").text
    assert agent.get("/v1/metrics")["Gauges"]

    agent.configure(nomad_block(guarded, new) + second.block() + 'apm "broken" { driver = "influxdb" }')
    refused = agent.request("POST", "/v1/agent/reload")
    assert refused.status_code == 400 and "address is missing" in refused.text
    first.series["a{*}"] = [[3.0]]
    shop.wait_for_count(3)
    assert not second.requests

    agent.configure(nomad_block(guarded, new) + second.block() + "enable_debug = true")
    agent.send(signal.SIGHUP)
    wait_until(lambda: "enable_debug takes effect only after a restart" in agent.log, "the reload")
    accessor = guarded.request("GET", "/v1/acl/token/self", headers={"X-Nomad-Token": old}).json()[
        "AccessorID"
    ]
    guarded.call("DELETE", f"/v1/acl/token/{accessor}")
    second.series["a{*}"] = [[5.0]]
    shop.wait_for_count(5)
    assert agent.request("PUT", "/v1/agent/reload").ok
    assert not any(secret in agent.log for secret in (old, new, API_KEY))


def test_a_source_with_no_host_is_unknown_and_a_config_that_is_cut_short_is_not_taken(
    guarded,  # noqa: F811
    start_agent,  # noqa: F811
    tmp_path,
):
    guarded.run(following("shop", "prometheus", "up"))
    plain = guarded.run(job("plain", group(Update=NO_DEPLOYMENTS)))
    (folder := tmp_path / "policies").mkdir()
    (folder / "plain.hcl").write_text(FIXED)
    start = nomad_block(guarded, guarded.create_token(SCALE)) + apm("prometheus", address="http://")
    agent = start_agent(start + f'policy {{ dir = "{folder}" }}')
    plain.wait_for_count(3)
    assert "address names no host" in agent.wait_for_reason("shop", "no_data")["Summary"]

    for cut, cause in (("", "is empty"), (start, "policy.dir has gone")):
        agent.configure(cut)
        refused = agent.request("POST", "/v1/agent/reload")
        assert (refused.status_code, cause in refused.text) == (400, True)
    assert agent.status("plain")["PolicySource"] == "file"


def test_a_policy_file_that_is_added_finds_a_job_with_no_scaling_block(guarded, start_agent, tmp_path):  # noqa: F811
    plain = guarded.run(job("plain", group(Update=NO_DEPLOYMENTS)))
    meta = guarded.run(job("meta", group(meta=policy(min_count=2), Update=NO_DEPLOYMENTS)))
    (folder := tmp_path / "policies").mkdir()
    flags = ("-nomad-address", guarded.url, f"-policy-dir={folder}", "-log-json")
    agent = start_agent("", *flags, NOMAD_TOKEN=guarded.create_token(SCALE))
    wait_until(lambda: "read the fleet" in agent.log, "the fleet")
    (folder / "plain.hcl").write_text(FIXED)
    plain.wait_for_count(3)
    assert [row["Job"] for row in agent.get("/v1/status")["Groups"]] == ["plain"] and meta.count() == 1
    assert agent.log_lines()[0]["message"] == "started"


def test_with_nowhere_to_keep_a_pause_it_refuses_one(guarded, start_agent):  # noqa: F811
    guarded.run(following("shop", "nomad-apm", "avg_cpu"))
    nowhere = {"STATE_DIRECTORY": "", "XDG_STATE_HOME": "/proc/sys/kernel"}  # not even for root
    agent = start_agent(nomad_block(guarded, guarded.create_token(SCALE)), **nowhere)
    wait_until(lambda: agent.status("shop"), "the job")
    refused = agent.cli("pause", "shop")
    assert (refused.returncode, "set --storage-path" in refused.stderr) == (70, True)
