"""`sherpa policy validate` reports every fault at once, and none that only follows from another."""

import json

import pytest
from click.testing import CliRunner

from devcluster.jobs import group, job, policy
from sherpa_py.cli.main import sherpa
from tests.support.blocks import check, scaling

OTHER_NAMESPACE = "taskgroup_avg_cpu/web/bank@finance"
JSON_POLICY = {
    "Enabled": True,
    "Cooldown": "soon",
    "Schedules": {"day": "cron=0 99 * * *; for=ever; tz=Mars; min=1"},
    "ExternalChecks": {"a": {"Query": "q", "ComparisonValue": 1, "ComparisonOperator": "<", "Action": "up"}},
}
META = policy(max_count="many", task="ap", drain_port="admin", overflow_group="spare")
JOB = job(
    "shop",
    group("web", 1, META | {"sherpa_target_query": OTHER_NAMESPACE, "sherpa_target_query_value": "1"}),
    group(
        "api",
        1,
        Scaling=scaling(check(settings={"threshold": -1}, query_window="long"), sherpa=[{"task": "x"}]),
    ),
)
POLICY_FILE = """
interval = 3
scaling "web" {
  enabled = true
  max     = lots
  policy {
    cooldown = "5"
    check "a" {
      query = "avg_cpu"
      strategy "threshold" {
        lower_bound = "low"
        delta       = 0.5
      }
    }
  }
}
scaling "pool" {
  enabled = true
  max     = 3
  policy {
    check "a" {
      strategy "fit" {
        spare_node = 1
        max_drains = 99
      }
    }
    target "command" {
      node_purge = "perhaps"
      colour     = "red"
    }
  }
}
"""
CONFIG = """
log_levle = "info"
log_json  = maybe
http {
  bind_port = "http"
  bind_adress = "127.0.0.1"
}
telemetrie {}
apm "a" {
  args = 1
}
apm "b" {
  driver = "prometheus"
}
apm "c" {
  driver = "prometheus"
}
"""


def validate(tmp_path, *flags, **files):
    for name, content in files.items():
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    paths = [str(tmp_path / name) for name in files]
    return json.loads(
        CliRunner().invoke(sherpa, ["policy", "validate", "--format=json", *flags, *paths]).output
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (JSON_POLICY, ["Cooldown", "part cron", "part for", "part tz", "ComparisonOperator", "Action"]),
        (
            {"Job": JOB},
            [
                *("sherpa_max_count", "no such task", "no such port", "sherpa_overflow_group", '"finance"'),
                *("target is missing", "threshold = ", "query_window", "no such task"),
            ],
        ),
        (
            POLICY_FILE,
            [
                *("line 5: max", '"interval" is out of place', 'a target "NAME" block', "cooldown"),
                *("lower_bound", "delta", '"spare_node"', "max_drains", '"colour"', "needs its program"),
                *("must name its nodes", "node_purge"),
            ],
        ),
        (
            CONFIG,
            [
                *("line 3: log_json", '"log_levle"', '"bind_adress"', "http.bind_port", '"telemetrie"'),
                *("needs a driver", "write args", 'apm "b"', 'apm "c"'),
            ],
        ),
    ],
    ids=["policy", "job", "policy file", "config"],
)
def test_each_fault_has_its_own_line(tmp_path, content, expected):
    (checked,) = validate(tmp_path, file=content)
    assert len(checked["Faults"]) == len(expected), checked["Faults"]
    for fault, words in zip(checked["Faults"], expected, strict=True):
        assert words in fault


def test_a_file_with_very_many_faults_says_that_some_are_not_shown(tmp_path):
    keys = "".join(f"key{number} = 1\n" for number in range(80))
    (checked,) = validate(tmp_path, file=f'scaling "web" {{\n{keys}}}')
    assert (len(checked["Faults"]), checked["Faults"][-1]) == (51, "more faults are not shown")


def test_overflow_from_a_job_in_another_file_wakes_a_group(tmp_path):
    reserve = job("reserve", group("web", 0, policy(min_count=0, target_cpu_percentage=70)))
    spot = job("spot", group("web", 1, policy(overflow_job="reserve", overflow_group="web")))
    assert "nothing could wake" in validate(tmp_path, reserve=reserve)[0]["Warnings"][0]
    assert [one["Warnings"] for one in validate(tmp_path, reserve=reserve, spot=spot)] == [[], []]
