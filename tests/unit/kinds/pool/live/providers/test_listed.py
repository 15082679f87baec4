"""What holds of providers and plugins without the extras. The rest is in tests/debian."""

import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from sherpa_py.doctor.config import check_agent_config
from sherpa_py.doctor.files import policies_in
from sherpa_py.kinds.pool.live.providers.listed import open_providers
from sherpa_py.kinds.providers import ProviderError
from sherpa_py.model.readings import Advice, Unknown
from sherpa_py.scaling.spec import Question, Signal, Situation
from sherpa_py.support.endpoint import Endpoint
from tests.support.sources import config_of

CONFIG = """
plugin_dir = "%s"
target "aws" { driver = "aws-asg" }
target "hosted" { driver = "own" }
strategy "peak" { driver = "own" }
"""
POLICY = """
scaling "p" {
  type = "%s"
  max  = 5
  policy {
    check "busy" {
      query = "%s"
      strategy "peak" { each = 10 }
    }
    %s
  }
}
"""


def parsed(*parts):
    found = policies_in((POLICY % parts).encode(), "p.hcl", config_of(CONFIG % "plugins").dialect)
    (policy,) = found.policies.values()
    return policy


def test_the_extras_are_not_imported_until_they_are_used():
    script = "import sys, sherpa_py.server.run, sherpa_py.doctor.examine; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"boto3", "botocore", "grpclib", "google.protobuf"} & {*loaded.stdout.split()}


@pytest.mark.parametrize(
    ("label", "module", "extra"),
    [("aws", "boto3", "aws"), ("hosted", "sherpa_py.compat.nomad_autoscaler.plugin_wire", "plugins")],
)
async def test_a_missing_extra_is_named(tmp_path, monkeypatch, label, module, extra):
    (tmp_path / "own").touch(0o755)
    monkeypatch.setitem(sys.modules, module, None)
    async with AsyncExitStack() as stack:
        providers = open_providers(config_of(CONFIG % tmp_path), Endpoint("http://127.0.0.1:1"), stack)
        assert {*providers} == {"command", "aws", "hosted"}
        with pytest.raises(ProviderError, match=rf"install sherpa-py\[{extra}\]"):
            await providers[label].status({"aws_asg_name": "workers"})


def test_a_plugin_is_warned_of_until_its_program_is_there(tmp_path):
    config = (CONFIG % tmp_path).encode()
    assert ["is no program" in warning for warning in check_agent_config(config, "a.hcl")] == [True, True]
    (tmp_path / "own").touch(0o755)
    assert check_agent_config(config, "a.hcl") == []


def test_advice_counts_only_for_the_count_that_it_was_asked_about():
    target = 'target "nomad-target" {\n Job = "shop"\n Group = "web"\n}'
    (rule,) = parsed("horizontal", "avg_cpu", target).spec.rules
    asked = Question("peak", "busy", (("each", "10"),))
    query = "taskgroup_avg_cpu/web/shop@default"
    assert rule.signal == Signal("nomad-apm", query, interval=10, question=asked)
    same, moved = (rule.strategy.vote(rule, Advice(20, 3, 2), Situation(0, n), None)[0] for n in (3, 6))
    assert (same.wants, moved.wants, type(moved.value)) == (2, None, Unknown)


def test_a_plugin_on_a_pools_own_figures_is_refused():
    policy = parsed("cluster", "percentage-allocated_cpu", 'target "aws" { node_pool = "workers" }')
    assert "can't read a pool's own figures" in policy.problem
