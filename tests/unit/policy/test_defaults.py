"""Which groups a `defaults` block matches, and what becomes of its keys beside others."""

import gc
import json
import tracemalloc

import pytest
from click.testing import CliRunner

from devcluster.jobs import group, job, policy
from sherpa_py.cli.main import sherpa
from sherpa_py.doctor.files import check_file, refuse_clashes
from sherpa_py.model.keys import TargetKey
from sherpa_py.nomad.calls import read_job
from sherpa_py.policy.autoscaler.model import NO_CONFIG
from sherpa_py.policy.defaults.reading import MOST_BLOCKS
from sherpa_py.policy.files import read_policy_file
from sherpa_py.policy.kept_meta import LONGEST_VALUE
from sherpa_py.policy.parse import from_json
from tests.support.blocks import check, scaling
from tests.support.defaults import TRACKING, defaults, resolved, resolver_of

WEB = TargetKey("default", "shop", "web")
BLOCK = 'defaults "web-tier" of web.hcl'
FILE = defaults(**TRACKING)
OF_ANOTHER = "taskgroup_avg_cpu/web/billing@finance"
SCALING = """
scaling "shop" {
  enabled = true
  max     = 7
  policy {
    sherpa { target_cpu_percentage = 50 }
    target "nomad-target" {
      Job   = "shop"
      Group = "web"
    }
  }
}
"""


def shop(meta=None, **more):
    return job("shop", group("web", 2, meta, **more))


def own(**keys):
    return shop({f"sherpa_{name}": str(value) for name, value in keys.items()})


def faults_of(text, name="web.hcl"):
    with pytest.raises(ValueError, match=name) as error:
        read_policy_file(text.encode(), name, NO_CONFIG)
    return str(error.value)


@pytest.mark.parametrize(
    ("match", "matches"),
    [
        ('job = "api-cart"', True),
        ('job = "api"', False),
        ('job = "API-*"', False),
        ('job = "api-???t"', True),
        ('job = ["mail", "api-*"]', True),
        ('job = "api.cart"', False),
        ('job = "api-[a-z]*"', False),
        ('namespace = "te*"', True),
        ('namespace = "default"', False),
        ('job = "api-*"\ngroup = "worker"', False),
        ('group = "web[1]"', True),
        ('meta = { team = "pay*" }', True),
        ('meta { team = "payments" }', True),
        ('meta = { tier = "front" }', True),
        ('meta = { tier = "back" }', False),
        ('meta = { tier = "front", team = "mail" }', False),
        ('meta = { absent = "*" }', False),
        ('meta = { "example.com/scaled" = true }', True),
    ],
)
def test_a_match_holds_if_all_its_conditions_do(match, matches):
    of_group = {"tier": "front", "example.com/scaled": "true"}
    of_job = {"team": "payments", "tier": "back"}
    spec = job("api-cart", group("web[1]", 2, of_group), Namespace="teams", Meta=of_job)
    assert bool(resolved(defaults(match=match, **TRACKING), spec, "web[1]").running) is matches


def test_any_match_block_will_do_and_an_except_block_leaves_a_group_out():
    assert resolved(defaults(match='job = "a"', more='match { job = "shop" }', **TRACKING), shop()).running
    assert not resolved(defaults(more='except { group = "web" }', **TRACKING), shop()).is_listed


def test_many_stars_against_a_long_name_come_to_an_end():
    file = defaults(match=f'meta = {{ note = "{"*a" * 100}b" }}', **TRACKING)
    assert not resolved(file, shop({"note": "a" * LONGEST_VALUE})).is_listed


def test_json_and_a_file_with_both_kinds_of_block_give_the_same_policy():
    as_json = json.dumps({"defaults": {"web-tier": {"match": {"job": "*"}, "sherpa": TRACKING}}})
    as_lists = json.dumps({"defaults": [{"web-tier": [{"match": [{"job": "*"}], "sherpa": [TRACKING]}]}]})
    expected = resolved(FILE, shop()).parsed.spec
    assert expected.max_count == 20
    for text in (as_json, as_lists, SCALING.replace('"shop"', '"mail"') + FILE):
        assert resolved(text, shop()).parsed.spec == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('defaults "a" {\n sherpa { enabled = true }\n}', "add a match block"),
        (defaults(match="", **TRACKING), "it has no condition"),
        (defaults(match='job = ""'), "it is empty"),
        (defaults(match="job = []"), "the list is empty"),
        (defaults(match="meta = {}"), "write meta once, with its keys"),
        (defaults(match='jobs = "a"'), 'did you mean "job"?'),
        (defaults(match=f'job = "{"a" * 300}"'), "over the limit of 256"),
        (defaults(match=f"job = {json.dumps(list(map(str, range(201))))}"), "the limit is 200"),
        (defaults(more="max_count = 3"), "move it into the sherpa block"),
        ('defaults "a" {\n match { job = "*" }\n}', "add a sherpa block"),
        (FILE.replace('"web-tier" ', ""), "give it one name"),
        (FILE + FILE, "another block of this file has that name"),
        (
            defaults(max_cuont=3),
            'web.hcl:7: sherpa: "max_cuont" is not a policy key; did you mean "max_count"',
        ),
        (defaults(max_count="many"), "write a whole number"),
        (defaults(max_count=3, sherpa_max_count=4), "is given twice"),
        (defaults(min_count=5, max_count=3), "the min is above the max"),
        (defaults(schedule_day="cron=never"), "schedule_day"),
        (defaults(http_quiet_paths=["/a"]), "one text with commas"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_in_a_block_is_a_fault_of_its_file(text, said):
    assert said in faults_of(text)


def test_a_fault_in_json_names_its_block():
    text = json.dumps({"defaults": {"a": {"match": {"job": "*"}, "sherpa": {"max_count": "many"}}}})
    assert faults_of(text, "web.json").startswith('web.json: defaults "a": sherpa: max_count = "many"')


def test_too_many_blocks_are_refused():
    blocks = {str(number): {"match": {"job": "*"}, "sherpa": {}} for number in range(MOST_BLOCKS + 1)}
    assert "limit is 500" in faults_of(json.dumps({"defaults": blocks}), "web.json")


def test_a_lone_key_of_the_group_wins_and_is_no_pitfall():
    found = resolved(FILE, own(max_count=5))
    assert (found.running.max_count, len(found.running.rules)) == (5, 1)
    assert (found.warnings, found.pitfalls, found.shadows) == ((), (), ())


def test_a_misspelt_key_of_the_group_is_still_a_pitfall():
    found = resolved(FILE, own(max_cuont=5))
    assert [pitfall.fix for pitfall in found.pitfalls] == ['rename "sherpa_max_cuont" to "sherpa_max_count"']
    assert "for a key in the group's meta, run the job again" in found.origin.to_change


@pytest.mark.parametrize("meta", [True, False])
def test_a_group_or_its_job_opts_out(meta):
    file = defaults(**TRACKING, resize="both")
    for spec in (own(enabled="false"), shop() | {"Meta": {"sherpa_enabled": "false"}}):
        assert not resolved(file, spec, meta=meta).running
        assert not resolver_of(file, meta=meta).resizing(WEB, read_job(spec)).policy


def test_a_server_that_reads_no_meta_takes_no_key_from_it():
    assert resolved(FILE, own(max_count=99), meta=False).running.max_count == 20


def test_a_block_that_enables_nothing_is_for_groups_that_opt_in():
    file = defaults(max_count=20, target_cpu_percentage=70)
    assert not resolved(file, shop()).is_listed
    assert resolved(file, shop(policy())).running.max_count == 20


@pytest.mark.parametrize(
    ("given", "spec", "bounds"),
    [
        ({"max_count": 20}, own(min_count=25), (25, 25)),
        ({"min_count": 3}, own(max_count=1), (1, 1)),
        ({}, own(max_count=1), (1, 1)),
        ({"min_count": 15}, shop(), (15, 15)),
        ({}, shop(Scaling={"Min": 1, "Max": 40}), (2, 40)),
        ({"max_count": 20}, shop(Scaling={"Min": 1, "Max": 5}), (2, 20)),
    ],
)
def test_a_bound_gives_way_to_one_that_is_nearer_the_group(given, spec, bounds):
    found = resolved(defaults(enabled=True, target_cpu_percentage=70, **given), spec)
    assert ((found.running.min_count, found.running.max_count), found.warnings) == (bounds, ())


def test_the_groups_own_way_to_scale_on_a_resource_replaces_the_files():
    thresholds = {"scale_out_cpu_percentage_threshold": 90, "scale_in_cpu_percentage_threshold": 20}
    found = resolved(defaults(**TRACKING, target_memory_percentage=80), own(**thresholds))
    assert [rule.strategy.limit for rule in found.running.rules] == [90, 20, 80]
    assert any(
        note.startswith(f"target_cpu_percentage in {BLOCK} is left out") for note in found.parsed.notes
    )
    found = resolved(defaults(enabled=True, **thresholds), own(target_cpu_percentage=50))
    assert [rule.strategy.limit for rule in found.running.rules] == [50]


def test_any_other_contradiction_names_both_places():
    file = defaults(enabled=True, scale_in_cpu_percentage_threshold=50)
    problem = resolved(file, own(scale_out_cpu_percentage_threshold=40)).parsed.problem
    assert f"scale_in_cpu_percentage_threshold in {BLOCK} = 50" in problem
    assert "sherpa_scale_out_cpu_percentage_threshold in the group's meta = 40" in problem
    file = defaults(**TRACKING, schedule_day="cron=0 8 * * *; for=1h; min=9")
    problem = resolved(file, own(max_count=4)).parsed.problem
    assert f"schedule_day in {BLOCK}" in problem
    assert "sherpa_max_count in the group's meta" in problem


def test_a_key_that_adjusts_another_applies_only_to_groups_that_have_the_other():
    file = defaults(
        **TRACKING, target_query_value=50, drain_path="/bye", http_port="http", resize_max_cpu=900
    )
    found = resolved(file, shop())
    assert (len(found.running.rules), found.warnings) == (1, ())
    rules = resolved(file, own(target_query="jobs")).running.rules
    assert [rule.strategy.limit for rule in rules] == [70, 50]


def test_every_kind_of_key_gives_the_policy_that_it_gives_in_a_meta():
    comparison = {"ComparisonOperator": "greater-than", "ComparisonValue": 5, "Action": "scale-out"}
    checks = {"lag": {"Enabled": True, "Provider": "prometheus", "Query": "lag", **comparison}}
    keys = {
        **TRACKING,
        "min_count": 1,
        "schedule_day": "cron=0 8 * * *; for=1h; min=3",
        "target_query": "jobs",
        "target_query_value": 0.5,
        "max_count_query": "room",
        "drain_port": "http",
        "regions": "east, west",
        "resize": "up",
    }
    ports = [{"DynamicPorts": [{"Label": "http"}]}]
    in_meta = resolved({}, shop(policy(**keys, external_checks=json.dumps(checks)), Networks=ports)).parsed
    in_a_file = resolved(defaults(**keys, external_checks=checks), shop(Networks=ports)).parsed
    assert {"ExternalChecks", "Schedules", "DrainPort"} <= in_meta.document.keys()
    assert (in_a_file.document, in_a_file.resize) == (in_meta.document, in_meta.resize)
    assert f"drain_port in {BLOCK}" in resolved(defaults(**keys), shop()).parsed.problem


def test_blocks_combine_unless_they_disagree_on_a_key_that_the_group_leaves_to_them():
    files = {
        "a.hcl": defaults("a", **TRACKING, cooldown="3m"),
        "b.hcl": defaults("b", cooldown=180, min_count=4),
    }
    assert resolved(files, shop()).running.min_count == 4
    files["c.hcl"] = defaults("c", max_count=9)
    problem = resolved(files, shop()).parsed.problem
    assert problem.startswith('max_count is "20" in defaults "a" of a.hcl, and "9" in defaults "c" of c.hcl')
    assert resolved(files, own(max_count=5)).running.max_count == 5


def test_blocks_that_disagree_on_resizing_resize_nothing():
    files = {"a.hcl": defaults("a", resize="up"), "b.hcl": defaults("b", resize="both")}
    resizing = resolver_of(files).resizing(WEB, read_job(shop()))
    assert (resizing.policy, [fault.key[:6] for fault in resizing.faults]) == (None, ["resize"])


def test_a_policy_that_names_the_group_takes_the_place_of_the_defaults():
    stored = {WEB: from_json({"Enabled": True, "MaxCount": 7})}
    in_a_job = shop(Scaling=scaling(check(settings={"target": 1.0}), high=7))
    for found in (
        resolved(FILE, own(min_count=1), stored=stored),
        resolved(FILE + SCALING, own(min_count=1)),
        resolved(FILE, in_a_job),
    ):
        assert (found.running.max_count, [origin.place for origin in found.shadows]) == (7, [BLOCK])
    # As without defaults, a meta's policy wins over a scaling block.
    assert resolved(FILE + SCALING, shop(policy())).running.max_count == 20


def test_a_group_that_another_autoscaler_may_scale_is_left_alone():
    assert not resolved(FILE, shop(Scaling=scaling(check())), blocks=False).is_listed


def test_only_the_files_queries_may_read_another_namespace():
    file = defaults(enabled=True, target_query=OF_ANOTHER, target_query_value=1)
    assert resolved(file, own(max_count=5)).running
    for key in ("target_query", "max_count_query"):
        found = resolved(file, own(**{key: OF_ANOTHER.replace("billing", "payroll")}))
        assert "may read only the job's namespace" in found.parsed.problem


def test_a_job_is_matched_once_and_groups_that_are_alike_share_a_policy():
    resolver = resolver_of(FILE)
    one, other = read_job(shop()), read_job(job("mail", group()))
    assert resolver.defaults.of_job(one) is resolver.defaults.of_job(one)
    assert resolver.defaults.of_job(one)["web"] is resolver.defaults.of_job(other)["web"]


def test_validate_finds_without_a_cluster_what_needs_none(tmp_path):
    texts = {
        "a.hcl": FILE,
        "b.hcl": defaults("b", max_count=9),
        "c.hcl": defaults("c", 'job = "api-.*"', enabled=True, target_query="jobs"),
        "d.json": json.dumps({"defaults": {"d": {"match": {"job": "d"}, "sherpa": {"cooldown": 5}}}}),
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    checked = [check_file(str(tmp_path / name), strict=True) for name in texts]
    refuse_clashes(checked)
    assert [(len(one.faults), len(one.warnings)) for one in checked] == [(1, 0), (1, 0), (0, 2), (0, 0)]
    assert "only * and ? are special" in checked[2].warnings[0]
    assert "unless a group or another block adds to it" in checked[2].warnings[1]


def test_validate_checks_a_job_together_with_the_folders_blocks(tmp_path):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies" / "web.hcl").write_text(FILE)
    (file := tmp_path / "shop.json").write_text(json.dumps(own(max_count=5)))
    codes = [
        CliRunner().invoke(sherpa, ["policy", "validate", "--strict", *flags, str(file)]).exit_code
        for flags in ([], ["--policy-dir", str(tmp_path / "policies")])
    ]
    assert codes == [1, 0]


def test_a_group_with_no_policy_is_told_why_no_block_gives_it_one():
    assert resolved(defaults(match='job = "mail"', **TRACKING), shop()).parsed.notes == (
        "no defaults block in the policy folder matches it",
    )
    assert resolved(defaults(max_count=3), shop()).parsed.notes == (
        f"it is matched by {BLOCK}, but nothing sets enabled to true",
    )


def test_a_dry_run_or_an_off_switch_in_another_block_holds_for_resizing_too():
    logs = read_job(shop() | {"Type": "system"})
    resizes = defaults("a", resize="up")
    assert resolver_of(resizes + defaults("b", dry_run=True)).resizing(WEB, logs).policy.dry_run
    assert not resolver_of(resizes + defaults("b", enabled=False)).resizing(WEB, logs).policy


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_read_alike(encoding):
    (selector,) = read_policy_file(
        FILE.replace("\n", "\r\n").encode(encoding), "web.hcl", NO_CONFIG
    ).selectors
    assert {name: value.text for name, value in selector.keys.items()} == {
        "enabled": "true",
        "max_count": "20",
        "target_cpu_percentage": "70",
    }


@pytest.mark.parametrize("meta", [None, {"sherpa_max_count": "5"}])
def test_a_job_that_opts_out_draws_no_warning(meta):
    found = resolved(FILE, shop(meta) | {"Meta": {"sherpa_enabled": "false"}})
    assert (found.running, found.warnings, found.pitfalls) == (None, (), ())
    assert "it opts out" in found.parsed.notes[0]


def test_a_jobs_opt_out_is_still_a_warning_where_it_stops_nothing():
    found = resolved(FILE, shop(policy()) | {"Meta": {"sherpa_enabled": "false"}})
    assert found.running
    assert "where it has no effect" in found.warnings[0]


@pytest.mark.parametrize("keys", [{"max_count": 1}, {"min_count": 15}])
def test_a_group_that_opts_out_may_keep_keys_that_need_the_blocks(keys):
    assert resolved(FILE, own(**keys)).running
    found = resolved(FILE, own(enabled="false", **keys))
    assert (found.running, found.parsed.faults) == (None, ())


def test_a_query_that_the_file_has_switched_off_is_not_the_groups_to_use():
    unused = {"Provider": "prometheus", "Query": OF_ANOTHER, "Enabled": False, "Action": "scale-out"}
    unused |= {"ComparisonOperator": "greater-than", "ComparisonValue": 1}
    file = defaults(**TRACKING, external_checks=json.dumps({"unused": unused}))
    assert resolved(file, shop()).running
    assert "may read only" in resolved(file, own(max_count_query=OF_ANOTHER)).parsed.problem


HUGE_METAS = {
    "long value": {"tier": "x" * 100_000},
    "many keys": {f"key-{number}": "value" for number in range(2000)} | {"tier": "db"},
}


@pytest.mark.parametrize("meta", HUGE_METAS.values(), ids=HUGE_METAS)
def test_a_meta_that_is_too_large_to_match_is_a_fault_only_where_a_block_asks_about_it(meta):
    spec = shop() | {"Meta": meta}
    assert resolved(FILE, spec).running
    assert not resolved(defaults(match='job = "mail"\nmeta = { tier = "db" }', **TRACKING), spec).origin
    found = resolved(defaults(more='except { meta = { tier = "db" } }', **TRACKING), spec)
    assert f"can't tell whether {BLOCK} is for it" in found.parsed.problem


def test_a_long_value_leaves_the_other_keys_to_be_matched():
    spec = shop() | {"Meta": {"certificate": "x" * 100_000, "tier": "web"}}
    assert resolved(defaults(match='meta = { tier = "web" }', **TRACKING), spec).running


def test_large_metas_are_not_held_in_memory():
    resolver = resolver_of(FILE)
    tracemalloc.start()
    try:
        jobs = [read_job(shop() | {"Meta": {"blob": f"{number}" * 500_000}}) for number in range(10)]
        for number in range(10):
            resolver.defaults.of_job(read_job(own(note=f"{number}" * 200_000)))
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert all(resolver.resolve(WEB, one).running for one in jobs)
    assert held < 500_000


def test_validate_refuses_a_draft_that_the_server_would_take_for_cut_short(tmp_path):
    (folder := tmp_path / "policies").mkdir()
    (folder / "web.hcl").write_text(SCALING + FILE)

    def validate(text):
        (tmp_path / "web.hcl").write_text(text)
        return CliRunner().invoke(
            sherpa, ["policy", "validate", f"--policy-dir={folder}", str(tmp_path / "web.hcl")]
        )

    refused = validate(SCALING)
    assert (refused.exit_code, "as if it were cut short" in refused.output) == (1, True)
    assert validate(SCALING + '# defaults "web-tier"\n').exit_code == 0


def test_validate_reports_the_faults_of_a_scaling_block_that_the_meta_overrides(tmp_path):
    block = scaling(check("load", "target-value", {"target": "high"}))
    (file := tmp_path / "shop.json").write_text(json.dumps(shop(policy(max_count="many"), Scaling=block)))
    of_the_meta, of_the_block = check_file(str(file)).faults
    assert '"many"' in of_the_meta
    assert "in the scaling block that its meta overrides" in of_the_block
    assert '"high"' in of_the_block


def test_the_blocks_forecast_goes_with_the_target_that_a_groups_threshold_replaces():
    file = defaults(**TRACKING, forecast=True)
    assert resolved(file, shop()).running.forecast
    assert resolved(file, own(scale_out_cpu_percentage_threshold=80)).running.forecast == ()
