"""A pool's policy as it is written, and constraints as Nomad reads them."""

import json

import pytest
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.constraints import NodeTraits, judge
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.model.nodes import Constraint, Demands
from sherpa_py.policy.autoscaler.documents import by_target
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.edits import edited
from sherpa_py.policy.files import read_policy_file
from sherpa_py.policy.fit import FIT_KEYS
from sherpa_py.policy.keys import KEYS
from sherpa_py.policy.pools import POOL_LABEL, command_arguments
from sherpa_py.support.hiding import Hider
from tests.support.constraints import CASES, META
from tests.support.fake_pool import FIT, WORKERS, at_percent, pool_policy

UNJUDGED = [("rack", "regexp", "^r", None), ("beta", "semver", ">= 1.0.0", None), ("rack", "new", "r", None)]


def read(text):
    (policy,) = read_policy_file(text.encode(), "pool.hcl", Dialect()).policies
    assert policy.key == WORKERS
    return policy.parsed


@pytest.mark.parametrize(("key", "operator", "value", "meets"), CASES + UNJUDGED)
def test_a_constraint_is_judged_or_left_to_nomad(key, operator, value, meets):
    demands = Demands(constraints=(Constraint(f"${{meta.{key}}}", operator, value),))
    assert judge(demands, NodeTraits({f"meta.{name}": text for name, text in META.items()})).meets is meets
    assert judge(demands, NodeTraits({}, complete=False)).meets is None


@pytest.mark.parametrize(
    ("glob", "meets"), [("*", True), ("eu-*-1", True), ("eu", False), ("eu-w*west-1", False)]
)
def test_datacenters_are_globs(glob, meets):
    assert judge(Demands(datacenters=(glob,)), NodeTraits({"node.datacenter": "eu-west-1"})).meets is meets


def test_only_fit_goes_without_the_default_cooldown():
    assert read(pool_policy()).spec.cooldown_after_out == 0
    assert read(pool_policy(at_percent(70))).spec.cooldown_after_out == 300
    assert read(pool_policy(f'cooldown = "1m"\n{FIT % ""}')).spec.cooldown_after_out == 60


def test_all_selectors_must_match_and_one_class_stands_for_none():
    pool = read(pool_policy(target='node_class = "autoscaler-default-pool"\n datacenter = "dc2"')).spec.pool
    assert pool.selector == {"node.pool": "workers", "node.class": "", "node.datacenter": "dc2"}


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        (pool_policy(FIT % "spare_node = 1"), 'did you mean "spare_nodes"'),
        (pool_policy(FIT % 'node_price = "$0.10"'), "a plain number"),
        (pool_policy(FIT % "node_price = 0"), "set priority"),
        (pool_policy(FIT % "priority = -1"), "priority"),
        (pool_policy(FIT % "spare_percentage = 120"), "from 0 to 100"),
        (pool_policy(FIT % "max_drains = 51"), "from 0 to 50"),
        (pool_policy(FIT % 'drain_window = "2-4"'), "cron=0 2"),
        (pool_policy(FIT % "max_node_age = 30"), "1h or more"),
        (pool_policy(FIT % "replace_nodes = true"), "needs node_price"),
        (pool_policy(FIT % "min_saving_percentage = 10"), "add replace_nodes"),
        (pool_policy(FIT % 'unneeded_for = "soon"'), "such as 90s"),
        (pool_policy(FIT % "join_timeout = 0"), "above 0"),
        (pool_policy(target="node_pruge = true"), 'did you mean "node_purge"'),
        (pool_policy(target='node_selector_strategy = "idle"'), "write one of least_busy"),
        (pool_policy().replace('node_pool = "workers"', ""), "add node_pool, node_class or datacenter"),
        (pool_policy().replace('command = "/pool"', ""), "needs its program"),
        (pool_policy(at_percent(70, "disk")), "write percentage-allocated_cpu"),
        (pool_policy("sherpa {\n target_cpu_percentage = 70\n}"), "only a task group"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_fix(text, fix):
    problem = read(text).problem
    assert fix in problem and "pool.hcl" in problem


def aws_policy(label, settings):
    block = f'target "{label}" {{\n node_pool = "workers"\n {settings}\n}}'
    text = f'scaling "workers" {{\n max = 5\n policy {{\n{FIT % ""}\n{block}\n}}\n}}\n'
    (policy,) = read_policy_file(text.encode(), "pool.hcl", Dialect(targets={"europe": "aws-asg"})).policies
    return policy.parsed


@pytest.mark.parametrize("label", ["aws-asg", "europe"])
@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ('aws_asg_name = "a"\n dry_run = true', 'did you mean "dry-run"'),
        ('aws_asg_name = "a"\n node_drain_dedline = "5m"', 'did you mean "node_drain_deadline"'),
        ('aws_asg_name = "a"\n scale_in_protection = "never"', "write true or false"),
        ("", "such as aws_asg_name"),
    ],
)
def test_a_mistake_in_an_aws_target_is_refused(label, settings, fix):
    parsed = aws_policy(label, settings)
    assert parsed.spec is None and fix in parsed.problem


def test_an_aws_target_takes_nomad_autoscalers_keys():
    settings = 'aws_asg_name = "a"\n dry-run = "true"\n ignore_asg_events = true\n aws_region = "eu-west-1"'
    assert aws_policy("aws-asg", settings).spec.dry_run


@pytest.mark.parametrize(
    ("setting", "fix"),
    [
        ('args = "--token hunter2"', "args is not a list; write each argument by itself"),
        ('args = ""', "args is not a list"),
        ('args = { token = "hunter2" }', "args is not a list"),
        ('args {\n token = "hunter2"\n}', "args is a block; write a list"),
        ('args = ["hunter2", 3]', "item 2 of args is not text; write it in double quotes"),
        ('args = [["hunter2"]]', "item 1 of args is not text"),
        ('args = ["hunter2\\u0000"]', "item 1 of args has a NUL"),
        ('arg = ["hunter2"]', 'did you mean "args"'),
        (f'{POOL_LABEL} = "hunter2"', "has no setting"),
    ],
)
def test_bad_arguments_are_refused_and_not_repeated(setting, fix):
    problem = read(pool_policy(target=setting)).problem
    assert fix in problem and "pool.hcl" in problem and "hunter2" not in problem


def test_a_command_that_is_a_list_is_refused_and_not_repeated():
    problem = read(pool_policy().replace('"/pool"', '["/pool", "hunter2"]')).problem
    assert "add args" in problem and "hunter2" not in problem


def test_a_recorded_policy_has_no_arguments_and_can_be_tried_with_other_settings():
    written = read(pool_policy(target='args = ["--token", "hunter2"]')).written.masked(Hider())
    assert "hunter2" not in repr(written)
    assert edited(written, {"max": "3"}).spec.max_count == 3


@pytest.mark.parametrize("labels", [("spot", "steady"), ("workers", "workers")])
def test_pools_with_one_program_are_told_apart_and_each_has_its_label(labels):
    text = ""
    for label, zone in zip(labels, "ab", strict=True):
        text += pool_policy(target=f'node_class = "{zone}"\n args = ["{zone}"]', name=label)
    policies = by_target(read_policy_file(text.encode(), "pool.hcl", Dialect()).policies)
    configs = [parsed.spec.pool.config for parsed in policies.values()]
    assert tuple(config[POOL_LABEL] for config in configs) == labels
    assert [command_arguments(config) for config in configs] == [["a"], ["b"]]


def test_a_plugins_settings_reach_it_as_they_were_written():
    config = aws_policy("hetzner", 'args = "-v"\n priority = 1').spec.pool.config
    assert config == {"node_pool": "workers", "args": "-v", "priority": "1"}


@pytest.mark.parametrize("key", FIT_KEYS)
def test_a_setting_of_fit_in_a_target_is_sent_to_its_place(key):
    assert 'move it into the strategy "fit"' in read(pool_policy(target=f"{key} = 1")).problem
    assert 'move it into the strategy "fit"' in aws_policy("europe", f"{key} = 1").problem


@pytest.mark.parametrize("before", ["enabled =", "check ", "strategy "], ids=["scaling", "policy", "check"])
def test_a_setting_of_fit_in_an_outer_block_is_sent_to_its_place(before):
    problem = read(pool_policy().replace(before, f"\nnode_price = 1\n{before}")).problem
    assert '"node_price" is not a key here; move it into the strategy "fit"' in problem


CHECK = {"Query": "q", "ComparisonOperator": "less-than", "ComparisonValue": 1, "Action": "scale-in"}
# For a key whose type is not enough to go by, a value other than its default.
OTHER_VALUES = {
    "external_checks": json.dumps(json.dumps({"low": CHECK | {"Enabled": True}})),
    "scale_in_when": '"all"',
    "regions": '"a=1,b=1"',
    "drain_path": '"/other"',
}


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key.name)
def test_a_key_changes_a_pools_spec_or_is_refused(key):
    def with_keys(keys):
        lines = "\n".join(f"{name} = {value}" for name, value in keys.items())
        return read(pool_policy(f"sherpa {{\n{lines}\n}}"))

    usual = {"enabled": "true", "target_query": '"q"', "target_query_value": 5}
    flipped = "false" if key.name == "enabled" or key.default is True else "true"
    value = OTHER_VALUES.get(key.name) or {"bool": flipped, "str": '"other"'}.get(key.kind, 7)
    parsed = with_keys(usual | {key.name: value})
    if key.for_pools:
        assert isinstance(parsed.spec, PoolSpec), parsed.problem
        assert replace(parsed.spec, spelling={}) != replace(with_keys(usual).spec, spelling={})
    else:
        assert f"only a task group can use {key.name}" in parsed.problem
