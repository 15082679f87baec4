"""What `sherpa policy list` says that a policy aims for."""

import pytest

from sherpa_py.policy.aims import aims_of
from sherpa_py.policy.parse import from_json
from tests.support.blocks import check, compiled, scaling, target_value, threshold

BACKLOG = {"Enabled": True, "Query": "q", "ComparisonOperator": "less-than", "ComparisonValue": 0.004}


@pytest.mark.parametrize(
    ("fields", "aims"),
    [
        ({}, ""),
        ({"TargetCPUPercentage": 70, "TargetMemoryPercentage": 82.5}, "CPU at 70%, memory at 82.5%"),
        ({"TargetQuery": "q", "TargetQueryValue": 50}, "query at 50"),
        ({"TargetConcurrency": 8, "HttpHost": "a.test", "HttpPort": "http"}, "requests in flight at 8"),
        (
            {"ScaleOutCPUPercentageThreshold": 70, "ScaleInCPUPercentageThreshold": 30},
            "CPU out above 70%, CPU in below 30%",
        ),
        ({"ExternalChecks": {"backlog": BACKLOG | {"Action": "scale-in"}}}, "backlog in below 0.004"),
        ({"Schedules": {"day": "cron=0 8 * * *; for=8h; min=5"}}, "1 schedule"),
    ],
)
def test_sherpas_keys(fields, aims):
    assert aims_of(from_json({"Enabled": True, **fields}).spec) == aims


@pytest.mark.parametrize(
    ("one", "aims"),
    [
        (target_value("cpu", 70, source="nomad-apm", query="avg_cpu-allocated"), "cpu at 70%"),
        (threshold("high", {"lower_bound": 70, "delta": 1}), "high out from 70"),
        (threshold("mid", {"lower_bound": 1, "upper_bound": 9, "value": 3}), "mid to 3 from 1 and below 9"),
        (check("night", "fixed-value", {"value": 2}), "night at a count of 2"),
        (check("need", "pass-through"), "need as the count"),
    ],
)
def test_checks_in_a_scaling_block(one, aims):
    assert compiled(scaling(one)).document["Targets"] == aims
