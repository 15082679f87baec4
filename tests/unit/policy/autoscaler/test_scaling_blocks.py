"""What blocks and files compile to, and what is said of the broken ones."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from devcluster.jobs import policy
from sherpa_py.cli.main import sherpa
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.control.policy_dir import PolicyDir
from sherpa_py.doctor.files import block_to_simulate
from sherpa_py.policy.autoscaler.model import LABELLED, NO_CONFIG, Dialect
from sherpa_py.policy.autoscaler.strategies import BUILT_IN
from sherpa_py.policy.files import read_policy_file
from sherpa_py.scaling.spec import CPU, Signal
from tests.support.blocks import check, compiled, scaling, shop, target_value, threshold
from tests.support.fake_pool import FIT, pool_policy
from tests.support.virtual import WEB

FILE = """\
# Caf\u00e9's web tier.
scaling "web" {
  enabled = true
  type    = "horizontal"
  min     = 1
  max     = 9

  policy {
    cooldown = "2m" // both ways

    check "load" {
      source = "prometheus"
      query  = <<-EOT
        sum(rate(hits{path=~"/a\\.b"}[1m]))
      EOT
      strategy "target-value" { target = 20 }
    }

    target "nomad-target" {
      Job   = "shop"
      Group = "web"
    }
  }
}
"""
LOAD = {"source": "prometheus", "query": 'sum(rate(hits{path=~"/a\\.b"}[1m]))'}
IN_JSON = {
    "cooldown": "2m",
    "check": {"load": LOAD | {"strategy": {"target-value": {"target": "20"}}}},
    "target": {"nomad-target": {"Job": "shop", "Group": "web"}},
}
JSON_FILE = json.dumps({"scaling": {"web": {"enabled": True, "min": 1, "max": 9, "policy": IN_JSON}}})


def validate(tmp_path, content, *flags, name="policy.hcl"):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    result = CliRunner().invoke(sherpa, ["policy", "validate", *flags, str(tmp_path / name)])
    return result.exit_code, result.output.replace(f"{tmp_path / name}: ", "")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.hcl", FILE.encode()),
        ("a.hcl", FILE.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.hcl", FILE.replace("\n", "\r\n").encode("utf-16")),
        ("a.hcl", FILE.replace("  ", "\t").rstrip().encode("cp1252")),
        ("a.hcl", FILE.replace("<<-EOT", "<<-EOT ").replace("{\n", "{ \n").encode()),
        ("a.json", JSON_FILE.encode()),
        ("a.JSON", JSON_FILE.encode("utf-16")),
    ],
)
def test_a_file_and_both_shapes_of_a_block_give_one_policy(name, data):
    (found,) = read_policy_file(data, name, NO_CONFIG).policies
    from_hcl = compiled(scaling(target_value(target=20.0, **LOAD), high=9, cooldown="2m"))
    from_json = compiled({"Min": 1, "Max": 9, "Policy": IN_JSON})
    assert (found.key, found.parsed.warnings) == (WEB, ())
    assert found.parsed.spec == from_hcl.spec == from_json.spec
    assert found.parsed.spec.queries == (Signal("prometheus", LOAD["query"], window=60, interval=10),)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (
            "cooldown =",
            "cooldwon =",
            'line 9: policy: "cooldwon" is not a key here; did you mean "cooldown"?',
        ),
        ('"2m"', "120", 'line 9: policy: cooldown = "120": write a unit too'),
        ('"2m"', '"${wait}"', "line 9: these files have no variables"),
        ('"2m"', "\u201c2m\u201d", "line 9: invalid HCL: write text in straight double quotes"),
        ('"2m"', '{{ key "wait" }}', "line 9: invalid HCL: this is a template"),
        ("  max     = 9\n", "", 'line 2: scaling "web": max is missing'),
        ("min     = 1", "min = 10", 'line 5: scaling "web": min = 10 is above max = 9'),
        ("target = 20", 'target = "many"', 'line 11: check "load": strategy "target-value": target = "many"'),
        ('"target-value"', '"cron"', 'line 11: check "load": Sherpa has no strategy "cron"'),
        ('Group = "web"', "", "name the group to scale"),
        ("  }\n}\n", "  }\n", "the file ends too soon"),
        ("# Caf", "max = 9\n# Caf", 'line 1: "max" is out of place'),
        ("# Caf", FILE + "# Caf", "are for the same target"),
        ("min     = 1", "min = " + "[" * 2000 + "]" * 2000, "nested too deeply"),
        ("# Caf", "#" * 300_000, "over the limit of 256 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_broken_file_is_reported_with_its_place(tmp_path, old, new, said):
    code, output = validate(tmp_path, FILE.replace(old, new))
    assert (code, said in output) == (1, True), output


@pytest.mark.parametrize(
    ("block", "said"),
    [
        (scaling(cooldown="1m"), 'add a check "NAME" block'),
        (scaling(query="x", strategy={"name": "target-value"}), "source, query and strategy go inside it"),
        (scaling(target_value(query="")), "query is missing"),
        (scaling(target_value(source="nomad-apm", query="avg_cpu_allocated")), 'mean "avg_cpu-allocated"'),
        (scaling(target_value(source="allocations")), "reserved"),
        (scaling(target_value(on_error="warn")), "write ignore or fail"),
        (scaling(target_value(schedule=[{"start": "0 8 * * *"}])), "either end or a duration"),
        (scaling(threshold("t", {"lower_bound": 1, "delta": 1, "value": 1})), "exactly one of"),
        (scaling(threshold("t", {"lower_bound": 1, "delta": 0.5})), "write a whole number"),
        (
            scaling(check("t", "threshold", {"lower_bound": 1, "delta": 1}, query_window="instant")),
            "one point",
        ),
        (scaling(target_value(), target=[{"command": [{"command": "/bin/true"}]}]), "only its own groups"),
        (scaling(target_value(), target=[{"nomad-target": [{"Namespace": "bank"}]}]), "can't scale the job"),
        (scaling(sherpa=[{"target_cpu_percentage": "lots"}]), 'sherpa: target_cpu_percentage = "lots"'),
        (scaling(target_value(source="", query="sum(up)")), 'add source = "prometheus"'),
        (scaling(7), "check must be an object"),
        (scaling(*[target_value()] * 201), "201 checks; the limit is 200"),
        (scaling(*[{}] * 20_000), "keys, and the limit is 10,000"),
        (scaling(sherpa=[{f"schedule_{n}": "" for n in range(1001)}]), "schedules, and the limit is 1,000"),
        (scaling(target_value(query="x" * 2**20)), "characters, and the limit is"),
    ],
)
def test_a_broken_block_is_invalid(block, said):
    parsed = compiled(block)
    assert parsed.spec is None
    assert said in parsed.problem


@pytest.mark.parametrize(
    "block",
    [
        scaling(target_value(), cooldwon="1m"),
        scaling(check(settings={"target": 1, "max_scale_upp": 2})),
        scaling(sherpa=[{"target_cpu_precentage": 70}]),
    ],
)
def test_a_mistyped_key_in_a_job_is_trouble_but_does_not_stop_the_policy(block):
    parsed = compiled(block)
    assert (bool(parsed.spec), bool(parsed.pitfalls), "did you mean" in parsed.warnings[0]) == (
        True,
        True,
        True,
    )


WORDS = st.sampled_from([*LABELLED, *BUILT_IN, "query", "source", "Group", "start", "cooldown", "1e999", ""])
ANYTHING = st.recursive(
    WORDS | st.none() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(WORDS, ANYTHING, max_size=2), st.sampled_from(["policy", "check", "strategy"]))
def test_a_block_of_any_shape_is_a_policy_or_has_a_fault_of_its_own(noise, where):
    settings = {"target": 1} | (noise if where == "strategy" else {})
    body = check(settings=settings)["load"][0] | (noise if where == "check" else {})
    block = scaling({"load": [body]})
    block["Policy"] |= noise if where == "policy" else {}
    parsed = compiled(block)
    assert parsed.present
    assert "Sherpa failed" not in parsed.problem


def test_labels_are_those_of_the_configuration():
    dialect = Dialect(cooldown=7, interval=3, sources={"own": "nomad-apm"}, strategies={"tv": "target-value"})
    long_form = "taskgroup_avg_cpu-allocated/web/shop@default"
    spec = compiled(scaling(check("c", "tv", {"target": 70}, source="own", query=long_form)), dialect).spec
    assert (spec.rules[0].signal, spec.cooldown_after_out, spec.interval) == (CPU, 7, 3)
    assert 'there is no source "prometheus"' in compiled(scaling(target_value()), dialect).problem


def test_a_sherpa_block_takes_what_the_block_around_it_gives():
    ours = [{"target_cpu_percentage": 60.0}]
    alone = compiled(scaling(low=3, high=40, enabled=False, evaluation_interval="5s", sherpa=ours)).spec
    assert (alone.enabled, alone.min_count, alone.max_count, alone.interval) == (False, 3, 40, 5)
    assert (alone.cooldown_after_in, alone.cooldown_in, alone.scale_in_delay) == (0, 0, 120)
    assert compiled(scaling(cooldown="1m", sherpa=ours)).spec.cooldown_after_in == 60
    beside = compiled(scaling(target_value(), sherpa=[{"fallback_count": 4.0}])).spec
    assert (beside.fallback_count, beside.cooldown_after_in, beside.cooldown_in) == (4, 300, 0)
    assert (beside.scale_in_delay, beside.dead_band, beside.warmup) == (0, 0, 0)


@pytest.mark.parametrize(
    "setting", ["supersede = true", 'regions = "eu,us"', 'task = "nope"', "warmup = 5", "Drain_Timeout = 60"]
)
def test_a_pools_sherpa_block_refuses_a_groups_key_by_name(tmp_path, setting):
    code, output = validate(tmp_path, pool_policy(f"{FIT % ''}\nsherpa {{\n{setting}\n}}"))
    assert (code, f"only a task group can use {setting.split()[0].lower()}" in output) == (1, True), output


def test_a_pools_sherpa_block_takes_bounds_timing_and_queries(tmp_path):
    keys = """
        target_query       = "sum(queue)"
        target_query_value = 10
        max_scale_in_step  = 1
        scale_in_delay     = "10m"
        schedule_day       = "cron=0 8 * * *; for=8h; min=3"
    """
    assert validate(tmp_path, pool_policy(f"sherpa {{{keys}}}"), "--strict") == (0, "ok\n")


def test_a_pools_short_query_names_its_class_to_an_external_nomad_apm():
    gpu = 'check "gpu" {\n query = "percentage-allocated_gpu"\n strategy "pass-through" {}\n}'
    text = pool_policy(gpu, 'node_class = "ml"').encode()
    (found,) = read_policy_file(text, "pool.hcl", Dialect(external_nomad_apm=True)).policies
    assert [signal.query for signal in found.parsed.spec.queries] == [
        "node_percentage-allocated_gpu/ml/class"
    ]


HIGH, LOW = {"lower_bound": 70, "delta": 1}, {"upper_bound": 30, "delta": -1}


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        (shop(scaling(threshold("a", HIGH), threshold("b", LOW))), "never scales in"),
        (shop(scaling(threshold("a", HIGH, group="x"), threshold("b", LOW, group="y"))), "never scales in"),
        (shop(scaling(threshold("a", HIGH, group="x"), threshold("b", LOW, group="x"))), None),
        (shop(scaling(check("a", "threshold", HIGH, source="", query="avg_cpu"))), "never has the 5"),
        (shop(scaling(check("a", "threshold", HIGH))), None),
        (shop(scaling(target_value(), target_value())), '2 checks are named "load"'),
        (shop(scaling(target_value(), cooldwon="1m")), 'did you mean "cooldown"'),
        (shop({"Min": 1, "Max": 50}, meta=policy(target_cpu_percentage=70)), "undercuts the max of 50"),
        (shop({"Min": 1, "Max": 5}, meta=policy(target_cpu_percentage=70)), None),
        (shop({"Min": 1, "Max": 5}, meta=policy(target_cpu_percentage=70, max_count=8)), "only 1 to 5"),
        ({"Enabled": True, "TargetCPUPercentage": 0.7}, "70% is 70"),
    ],
)
def test_common_mistakes_are_warnings_that_strict_fails_on(tmp_path, document, warning):
    code, output = validate(tmp_path, document, name="job.json")
    assert (code, (warning or "ok") in output) == (0, True), output
    assert validate(tmp_path, document, "--strict", name="job.json")[0] == bool(warning)


def test_strict_fails_on_bounds_alone_and_passes_what_init_prints(tmp_path):
    bounds = {"Enabled": True, "MaxCount": 5}
    assert validate(tmp_path, bounds, name="p.json") == (0, "ok\n")
    code, output = validate(tmp_path, bounds, "--strict", name="p.json")
    assert (code, "bounds alone" in output) == (1, True)
    example = CliRunner().invoke(sherpa, ["policy", "init", "--target"]).output
    assert json.loads(example)["TargetCPUPercentage"] == 70
    assert validate(tmp_path, example, "--strict", name="p.json") == (0, "ok\n")


def test_validate_takes_an_agents_configuration_and_checks_labels_against_it(tmp_path):
    config = 'apm "prom" {\n  driver = "prometheus"\n  config = { address = "http://127.0.0.1:1" }\n}\n'
    assert validate(tmp_path, config, name="agent.hcl") == (0, "ok\n")
    assert validate(tmp_path, f"{config}log_levle = 1", name="bad.hcl")[0] == 1
    flags = ("--config", str(tmp_path / "agent.hcl"))
    assert validate(tmp_path, FILE.replace("prometheus", "prom"), *flags) == (0, "ok\n")
    code, output = validate(tmp_path, FILE.replace("prometheus", "graphite"), *flags)
    assert (code, 'there is no source "graphite"' in output) == (1, True)
    assert "needs an apm block" in validate(tmp_path, FILE.replace("prometheus", "prom"))[1]


def test_the_simulator_is_given_the_policy_of_a_file_or_a_block():
    def highest(content, name="a.hcl", group=None):
        parsed = block_to_simulate(content.encode(), name, group)
        return parsed and parsed.spec.max_count

    two = FILE + FILE.replace('"web"', '"api"').replace("= 9", "= 4")
    assert (highest(FILE), highest(two, group="api")) == (9, 4)
    assert highest(json.dumps(shop(scaling(target_value(), high=7))), "job.json") == 7
    assert highest('{"MaxCount": 5}', "policy.json") is None
    with pytest.raises(ValueError, match='--group: "web", "api"'):
        highest(two)


def test_sherpa_validate_points_to_the_command():
    assert "sherpa policy validate" in CliRunner().invoke(sherpa, ["validate", "x.hcl"]).output


async def test_a_folder_follows_its_files_and_keeps_what_it_had_of_a_broken_one(tmp_path):
    async def highest():
        await folder.reload()
        parsed = folder.files.find(WEB, None)
        return parsed and parsed.spec.max_count

    inbox, file = Inbox(), tmp_path / "web.hcl"
    inbox.open, folder = True, PolicyDir(str(tmp_path), NO_CONFIG, False, inbox)
    file.write_text(FILE, "utf-8")
    for stray in (".#web.hcl", "web.hcl~", "notes.txt", "other.hcl"):
        (tmp_path / stray).write_text("{{")
    assert await highest() == 9
    assert [problem.split(":")[0] for problem in folder.files.problems] == [str(tmp_path / "other.hcl")]
    (tmp_path / "other.hcl").unlink()
    await inbox.take()

    file.write_text(FILE.replace("= 9", "= 7"), "utf-8")
    assert (await highest(), folder.files.problems) == (7, [])
    assert await inbox.take() == [None, WEB.job_key]
    for cut_short in (FILE[:200], ""):
        file.write_text(cut_short, "utf-8")
        assert await highest() == 7
        assert "its earlier policies hold" in folder.files.problems[0]
    file.unlink()
    assert (await highest(), folder.files.problems) == (None, [])


def test_keys_pasted_from_meta_into_a_sherpa_block_mean_the_same():
    def timing(prefix):
        keys = {f"{prefix}scale_in_delay": "10m", f"{prefix}warmup": "2m", f"{prefix}cooldown": "20s"}
        spec = compiled(scaling(target_value(), sherpa=[keys])).spec
        return spec.scale_in_delay, spec.warmup, spec.cooldown_in, spec.cooldown_after_in

    assert timing("sherpa_") == timing("") == (600, 120, 20, 0)
