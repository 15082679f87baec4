"""Policies that are valid, and can't do what they seem to."""

import json

import pytest

from devcluster.jobs import group, job, policy, task
from sherpa_py.nomad.calls import read_job
from sherpa_py.policy import parse
from sherpa_py.policy.autoscaler.model import NO_CONFIG
from sherpa_py.policy.autoscaler.sources import Blocks
from sherpa_py.policy.files import read_policy_file
from sherpa_py.policy.resolver import ApiPolicies, MetaPolicies, Resolver
from sherpa_py.policy.waking import cannot_wake
from tests.support.blocks import compiled, scaling, target_value, threshold
from tests.support.virtual import WEB

CPU = {"target_cpu_percentage": 70}
OWN_CPU = {"source": "nomad-apm", "query": "avg_cpu-allocated"}
CHECK = {"Query": "q", "ComparisonOperator": "greater-than", "ComparisonValue": 1, "Action": "scale-out"}


def resolved(meta=None, job_meta=None, task_meta=None, stored=None, **more):
    web = group("web", 1, meta, [task() | {"Meta": task_meta}], **more)
    sources = [
        ApiPolicies({WEB: parse.from_json(stored)} if stored else {}),
        MetaPolicies(),
        Blocks(NO_CONFIG),
    ]
    return Resolver(sources).resolve(WEB, read_job(job("shop", web, Meta=job_meta)))


def kinds(found):
    return {pitfall.kind for pitfall in found.pitfalls}


@pytest.mark.parametrize("place", ["job_meta", "task_meta"])
@pytest.mark.parametrize("keys", [policy(**CPU), {"sherpa-enabled": "true"}, {"sherpa_resize": "up"}])
def test_a_policy_in_another_meta_is_listed_and_not_applied(place, keys):
    found = resolved(**{place: keys})
    assert (kinds(found), found.is_listed, found.running) == ({"misplaced_key"}, True, None)


@pytest.mark.parametrize(
    "where",
    [
        {"job_meta": {"sherpa_version": "1"}},
        {"job_meta": {"sherpa_enabled": "false", "sherpa_max_count": "3"}},
        {"job_meta": policy(**CPU), "meta": policy(**CPU)},
        {"job_meta": policy(**CPU), "meta": {"sherpa_enabled": "false"}},
        {"job_meta": policy(**CPU), "stored": {"Enabled": True}},
    ],
)
def test_a_misplaced_key_that_would_change_nothing_is_only_a_warning(where):
    found = resolved(**where)
    assert (kinds(found), "in the job's meta" in found.warnings[0]) == (set(), True)


@pytest.mark.parametrize(
    "typed",
    [
        *("sherpa-max-count", "sherpa_max-count", "sherpa.max_count", "sherpa.max.count", "SherpaMaxCount"),
        *(
            "sherpa_maxCount",
            "SHERPA-MAX-COUNT",
            "max_count",
            "MaxCount",
            "shepra_max_count",
            "sherpa:max_count",
        ),
    ],
)
def test_a_misspelt_key_is_named_with_the_right_one_and_the_policy_runs_without_it(typed):
    found = resolved(policy(**CPU) | {typed: "50"})
    assert [pitfall.fix for pitfall in found.pitfalls] == [f'rename "{typed}" to "sherpa_max_count"']
    assert found.running.max_count == 10


@pytest.mark.parametrize("typed", ["sherpa-enabled", "target_cpu_percentage", "sherpa-schedule-office"])
def test_a_group_with_misspelt_keys_alone_is_listed(typed):
    found = resolved({typed: "1"})
    assert (kinds(found), found.is_listed) == ({"ignored_key"}, True)


@pytest.mark.parametrize(
    "meta",
    [
        {"enabled": "1", "max_count": "3", "cooldown": "1", "sherpa-team": "x", "server_enabled": "1"},
        policy(**CPU) | {"http_port": "80", "task": "x", "dry_run": "1", "regions": "eu"},
        policy(max_count=4, **CPU) | {"max_count": "9"},
        {"SHERPA_ENABLED": "true", "Sherpa_Max_Count": "4"},
    ],
)
def test_other_peoples_keys_and_any_letter_case_are_no_trouble(meta):
    found = resolved(meta)
    assert (found.pitfalls, found.warnings) == ((), ())


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"drain_path": "/stop"}, "sherpa_drain_port"),
        ({"target_query_source": "redis"}, "sherpa_target_query"),
        ({"overflow_after": "5m"}, "sherpa_overflow_group"),
        ({"region_hold": "5m"}, "sherpa_regions"),
        ({"fallback_count": 20}, "sherpa_max_count"),
        ({"resize_max_cpu": 500}, "sherpa_resize"),
        ({"external_checks": json.dumps({"a": CHECK})}, '"Enabled": true'),
        ({"schedule_day": "cron=0 8 * * *; for=8h; min=5"}, "scale-in threshold"),
    ],
)
def test_a_key_that_the_others_defeat_is_a_pitfall(keys, named):
    found = resolved(policy(**keys))
    (pitfall,) = found.pitfalls
    assert (pitfall.kind, named in pitfall.fix, bool(found.running)) == ("no_effect", True, True)


def test_a_max_that_the_scaling_block_forbids_is_a_pitfall():
    assert kinds(resolved(policy(max_count=9), Scaling={"Min": 1, "Max": 5})) == {"no_effect"}


def test_a_check_that_can_never_act_is_a_pitfall():
    backwards = threshold("load", {"lower_bound": 9, "upper_bound": 1, "delta": 1})
    assert kinds(resolved(Scaling=scaling(backwards))) == {"no_effect"}


def test_checks_bring_the_count_down_after_a_schedule_in_the_sherpa_block():
    ours = [{"schedule_day": "cron=0 8 * * *; for=8h; min=5"}]
    assert resolved(Scaling=scaling(target_value(), sherpa=ours)).warnings == ()


@pytest.mark.parametrize(
    ("keys", "wakes"),
    [
        (CPU, False),
        ({"scale_in_memory_percentage_threshold": 20}, False),
        ({"external_checks": json.dumps({"a": CHECK | {"Enabled": True, "Action": "scale-in"}})}, False),
        (CPU | {"schedule_night": "cron=0 0 * * *; for=1h; max=2"}, False),
        (CPU | {"external_checks": json.dumps({"a": CHECK | {"Enabled": True}})}, True),
        (CPU | {"target_query": "q", "target_query_value": 1}, True),
        (CPU | {"http_host": "a.test", "http_port": "http"}, True),
        (CPU | {"schedule_day": "cron=0 8 * * *; for=8h; min=1"}, True),
        (CPU | {"schedule_night": "cron=0 0 * * *; for=6h; max=0"}, True),
        (CPU | {"enabled": "false"}, True),
        ({}, True),
    ],
)
def test_a_min_of_0_needs_something_to_wake_the_group(keys, wakes):
    parsed = parse.from_meta(policy(min_count=0, **keys))
    assert parsed.spec
    assert len(list(cannot_wake(parsed))) == (0 if wakes else 1)


def test_a_min_of_0_is_named_as_each_syntax_spells_it():
    as_json = parse.from_json({"Enabled": True, "ScaleToZero": True, "TargetCPUPercentage": 70})
    block = compiled(scaling(target_value(**OWN_CPU), low=0))
    pool = b"""scaling "p" {
      enabled = true
      max = 3
      policy {
        check "c" {
          query = "percentage-allocated_cpu"
          strategy "target-value" { target = 70 }
        }
        target "command" {
          command = "/bin/pool"
          node_pool = "p"
        }
      }
    }"""
    policies = (as_json, block, read_policy_file(pool, "p.hcl", NO_CONFIG).policies[0].parsed)
    assert [next(cannot_wake(one)).fix.split()[1] for one in policies] == ["MinCount", "min", "min"]
