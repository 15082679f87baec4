"""The keys that let Sherpa resize tasks, in each syntax."""

import json

import pytest

from devcluster.jobs import group, job, policy
from sherpa_py.doctor.files import check_file
from sherpa_py.model.policy import FROM_META
from sherpa_py.model.sizes import ResizePolicy
from sherpa_py.nomad.calls import read_job
from sherpa_py.policy.autoscaler.model import NO_CONFIG
from sherpa_py.policy.autoscaler.sources import Blocks
from sherpa_py.policy.parse import from_json, from_meta
from sherpa_py.policy.resizing import Resizing, never_resized
from sherpa_py.policy.resolver import ApiPolicies, MetaPolicies, Resolver
from tests.support.blocks import compiled, scaling, target_value
from tests.support.virtual import EPOCH, WEB

KEYS = {
    "resize": "both",
    "resize_min_cpu": "50",
    "resize_max_cpu": "4000",
    "resize_min_memory": "64",
    "resize_max_memory": "2048",
    "resize_window": "cron=0 8 * * FRI; for=1h",
}


def meta(**keys):
    return {f"sherpa_{name}": value for name, value in keys.items()}


def resolved(of_meta, api=None, dry_run=False, block=None, **more):
    shop = read_job(job("shop", group("web", 1, of_meta, Scaling=block), **more))
    stored = {WEB: from_json(api)} if api else {}
    resolver = Resolver([ApiPolicies(stored), MetaPolicies(), Blocks(NO_CONFIG)], dry_run)
    return resolver.resolve(WEB, shop), resolver.resizing(WEB, shop)


def test_every_syntax_gives_the_same_policy():
    in_meta = from_meta(policy(**KEYS))
    others = (from_meta(meta(**KEYS)), from_json(in_meta.document), compiled(scaling(sherpa=[KEYS])))
    assert [other.resize for other in others] == [in_meta.resize] * 3
    window = in_meta.resize.window
    assert in_meta.resize == ResizePolicy(True, 50, 4000, 64, 2048, window)
    assert (window.ends(EPOCH + 60), window.ends(EPOCH + 3600)) == (EPOCH + 3600, None)


@pytest.mark.parametrize("kind", ["service", "system"])
@pytest.mark.parametrize("dry_run", [False, True])
def test_in_meta_they_need_no_policy_and_make_none(kind, dry_run):
    scaled, resizing = resolved(meta(resize=" Up", dry_run=str(dry_run)), Type=kind)
    assert (scaled.is_listed, scaled.running, scaled.warnings) == (False, None, ())
    assert resizing == Resizing(ResizePolicy(lowers=False, dry_run=dry_run), (), FROM_META)


def test_a_key_for_scaling_beside_them_still_gets_its_warning():
    scaled, resizing = resolved(meta(resize="up", max_count="x"))
    assert scaled.is_listed and "no policy" in scaled.warnings[0]
    assert resizing.policy


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("max_memory", "2 GiB", 2048),
        ("max_memory", "512MB", 512),
        ("max_memory", "1,5gb", 1536),
        ("max_memory", "2000000", 2_000_000),
        ("max_cpu", "1.5GHz", 1500),
        ("max_cpu", " 500 mhz", 500),
        ("max_cpu", "off", None),
    ],
)
def test_an_amount_is_read_as_people_type_it(key, typed, value):
    assert getattr(from_meta(meta(resize="up", **{f"resize_{key}": typed})).resize, key) == value


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"resize": "true"}, "write up"),
        ({"resize_max_cpu": "0"}, "above 0"),
        ({"resize_max_cpu": "0.5"}, "whole MHz"),
        ({"resize_max_cpu": "500m"}, "whole MHz"),
        ({"resize_max_cpu": "2.000"}, "thousands"),
        ({"resize_max_memory": "1,024"}, "thousands"),
        ({"resize_max_memory": "2"}, "from 10"),
        ({"resize_min_memory": "1GiB", "resize_max_memory": "512"}, "the min is above the max"),
        ({"resize_window": "cron=0 2 * * *"}, "for is missing"),
        ({"resize_window": "cron=0 2 * * *; for=1h; min=2"}, '"min" is unknown'),
        ({"dry_run": "perhaps"}, "true or false"),
    ],
)
@pytest.mark.parametrize("make", [meta, policy])
def test_a_bad_value_is_a_fault_and_nothing_is_resized(make, keys, said):
    scaled, resizing = resolved(make(**{"resize": "both", **keys}))
    assert resizing.policy is None
    assert [said in fault.message for fault in resizing.faults] == [True]
    assert scaled.is_listed == (make is policy)


@pytest.mark.parametrize(
    ("of_meta", "api", "origin"),
    [
        (meta(resize="up"), {"Enabled": True}, "meta"),
        (meta(resize="up"), {"Enabled": True, "Resize": "up"}, "api"),
        (meta(resize="up"), {"Enabled": True, "Resize": "off"}, None),
        (meta(resize="up"), {"Enabled": False}, None),
        (policy(resize="up"), {"Enabled": True}, None),
        (policy(resize="up", enabled="false"), None, None),
        (policy(max_count="x"), None, None),
        (meta(resize="off", resize_max_cpu="5"), None, None),
    ],
)
def test_the_winning_policy_decides_or_else_a_meta_with_no_policy(of_meta, api, origin):
    _, resizing = resolved(of_meta, api)
    assert (resizing.origin and resizing.origin.name, bool(resizing.policy)) == (origin, bool(origin))
    assert not resizing.faults


def test_nothing_is_resized_beside_an_invalid_policy_whose_rules_are_not_known():
    _, resizing = resolved(meta(resize="up"), {"Enabled": True, "TargetCPUPercentage": "x"})
    assert (resizing.policy, resizing.faults[0].key) == (None, "TargetCPUPercentage")


def test_a_dry_run_of_the_server_or_of_the_winning_policy_covers_resizing():
    assert resolved(meta(resize="up"), dry_run=True)[1].policy.dry_run
    assert resolved(meta(resize="up"), {"Enabled": True, "DryRun": True})[1].policy.dry_run


def test_a_batch_job_gets_a_fault_and_a_stopped_one_nothing():
    _, resizing = resolved(meta(resize="up"), Type="batch")
    assert resizing.policy is None and "batch job" in resizing.faults[0].message
    assert resolved(None, {"Enabled": True, "Resize": "up"}, Stop=True)[1] == Resizing()


def test_a_mistyped_key_is_warned_of_whichever_policy_wins():
    scaled, _ = resolved(meta(resize="up", resize_maxcpu="5"), block=scaling(target_value()))
    assert 'did you mean "sherpa_resize_max_cpu"' in scaled.warnings[0]


@pytest.mark.parametrize(
    ("query", "held"), [("avg_cpu-allocated", "CPU"), ("max_memory-allocated", "memory"), ("avg_cpu", None)]
)
def test_only_a_rule_on_a_share_of_the_reservation_holds_a_resource(query, held):
    parsed = compiled(scaling(target_value(source="nomad-apm", query=query), sherpa=[{"resize": "both"}]))
    assert [warning.split()[0] for warning in never_resized(parsed)] == ([held] if held else [])


@pytest.mark.parametrize(
    ("document", "fault", "warning"),
    [
        (job("a", group("web", 1, meta(**KEYS)), Type="system"), None, None),
        (job("a", group("web", 1, meta(resize="down"))), 'sherpa_resize = "down"', None),
        (job("a", group("web", 1, policy(resize="down"))), 'sherpa_resize = "down"', None),
        (job("a", group("web", 1, meta(resize="up")), Type="batch"), "batch job", None),
        (job("a", group("web", 1, meta(resize_max_cpu="5"))), None, "no effect without sherpa_resize"),
        (job("a", group("web", 1, policy(resize="up", target_cpu_percentage=70))), None, "CPU will never"),
        ({"Enabled": True, "Resize": "up", "TargetMemoryPercentage": 70}, None, "memory will never"),
        ({"Resize": "up"}, None, "set Enabled to true"),
    ],
)
def test_validate_says_each_thing_once(tmp_path, document, fault, warning):
    (file := tmp_path / "job.json").write_text(json.dumps(document))
    checked = check_file(str(file))
    assert [fault in said for said in checked.faults] == [True] * bool(fault)
    assert [warning in said for said in checked.warnings] == [True] * bool(warning)
