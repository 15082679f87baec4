"""`sherpa tune`, and the inputs that it shares with `sherpa simulate`."""

import json

import pytest
from click.testing import CliRunner

from devcluster.jobs import group, job, policy
from sherpa_py.cli.simulate import simulate
from sherpa_py.cli.tune import tune
from sherpa_py.simulate.traces import read_trace

TARGET = {"MinCount": 1, "MaxCount": 80, "TargetCPUPercentage": 70}
LOADS = {0: 400, 600: 400, 630: 1000, 1200: 1000, 1260: 400, 1500: 400, 1530: 1000, 1800: 1000, 2400: 400}
CSV = "".join(f"{time},{load}\n" for time, load in LOADS.items())
JOB = """
variable "image" { default = "shop" }
job "shop" {
  group "cache" {}
  group "web" {
    meta {
      version = "${var.image}"
      sherpa_enabled = true
      sherpa_min_count = 1
      sherpa_max_count = "80"
      sherpa_target_cpu_percentage = 70
    }
    task "app" {
      env { PORT = "${NOMAD_PORT_http}" }
      template { data = file("app.tpl") }
    }
  }
}
"""


def reply(*names):
    values = [[1.7e9 + time, str(load)] for time, load in LOADS.items()] + [[1.7e9 + 2500, "NaN"]]
    result = [
        {"metric": {"service": name}, "values": values if name == "web" else values[:2]} for name in names
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(command, policy, trace, *options):
        text = policy if isinstance(policy, str) else json.dumps(policy)
        (tmp_path / "policy").write_bytes(text.encode())
        (tmp_path / "trace").write_bytes(trace.encode())
        arguments = ["policy", "trace", "--per-allocation=100", *options]
        return CliRunner().invoke(command, arguments, catch_exceptions=False)

    return invoke


def test_the_tuned_policy_does_what_it_says_and_a_looser_figure_costs_less(run):
    strict, loose = (
        json.loads(run(tune, TARGET, CSV, "--max-unserved", most, "--format=json").stdout)
        for most in ("0.1%", "5")
    )
    given = json.loads(run(simulate, TARGET, CSV, "--format=json").stdout)
    assert strict["UnservedPercent"] <= 0.1 < given["UnservedPercent"]
    assert loose["UnservedPercent"] <= 5
    assert strict["Policy"]["Enabled"]
    assert loose["CostRatio"] < min(strict["CostRatio"], given["CostRatio"])
    again = json.loads(run(simulate, strict["Policy"], CSV, "--format=json").stdout)
    assert (again["UnservedPercent"], again["CostRatio"]) == (strict["UnservedPercent"], strict["CostRatio"])
    assert all(
        one["UnservedPercent"] > 0.1 for one in strict["TradeOff"] if one["CostRatio"] < strict["CostRatio"]
    )


def test_a_jobs_policy_is_printed_as_meta_that_can_be_pasted(run):
    meta, _, table = run(tune, JOB, CSV, "--max-unserved=1").stdout.partition("\n\n")
    pasted = f'job "shop" {{\n group "web" {{\n{meta}\n}}\n}}\n'
    unserved = json.loads(run(simulate, pasted, CSV, "--format=json").stdout)["UnservedPercent"]
    assert f"chosen  {unserved:.3f}%" in table


@pytest.mark.parametrize(
    ("policy", "trace", "options"),
    [
        (JOB, CSV, []),
        ("\ufeff" + JOB.replace("\n", "\r\n"), CSV, ["--group=web"]),
        (
            {
                "Job": job(
                    "shop", group("web", 1, policy(min_count=1, max_count=80, target_cpu_percentage=70))
                )
            },
            CSV,
            [],
        ),
        (TARGET, reply("web"), []),
        (TARGET, "\ufeff" + reply("api", "web"), ["--column=web"]),
        (TARGET, reply("api", "web"), ["--column", '{service="web"}']),
        (TARGET, reply("api", "web"), ["--column=2"]),
    ],
)
def test_what_people_have_gives_the_same_run(run, policy, trace, options):
    assert run(simulate, policy, trace, *options).stdout == run(simulate, TARGET, CSV).stdout


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("empty_after", [0, 900])
def test_an_export_may_begin_with_many_rows_that_have_no_value(delimiter, empty_after):
    loads = [""] * 250 + ["5", "7"] + [""] * empty_after
    rows = [f"2024-01-31 {at // 60:02}:{at % 60:02}:00{delimiter}{load}" for at, load in enumerate(loads)]
    assert read_trace("\n".join([f"Time{delimiter}requests", *rows]).encode()).values == (5, 7)


@pytest.mark.parametrize(
    ("policy", "trace", "options", "message"),
    [
        (TARGET | {"MaxCount": 5}, CSV, [], "the peak would fill 10.0 allocations; raise the policy's max"),
        ({"Schedules": {"a": "cron=0 8 * * *; for=1h; min=3"}}, CSV, [], "nothing to tune"),
        (TARGET, "0,0\n60,0\n", [], "no demand"),
        (TARGET, CSV, ["--max-unserved=-1"], "from 0 to 100"),
        (TARGET, reply("api", "web"), [], '--column: 1 "service=api", 2 "service=web"'),
        (TARGET, reply(), [], "result is empty"),
        (TARGET, reply("web").replace("matrix", "vector"), [], "save a reply of /api/v1/query_range"),
        (TARGET, reply("web").replace('"400"', '"-4"'), [], "can't be a load"),
        (TARGET, '{"status": "error", "error": "parse error"}', [], "parse error"),
        (JOB.replace("= 70", "= var.target"), CSV, [], "nomad job run -output"),
        (JOB.replace("sherpa_", "x_"), CSV, [], "no group in it has sherpa_ keys"),
    ],
)
def test_bad_input_gets_a_message(run, policy, trace, options, message):
    result = run(tune, policy, trace, "--max-unserved=1", *options)
    assert (bool(result.exit_code), result.stdout) == (True, "")
    assert message in result.stderr


def test_superseding_serves_a_surge_that_grows_during_a_start_up(run):
    trace = "0,100\n100,100\n110,500\n150,500\n160,2000\n900,2000\n"
    query = {"MinCount": 1, "MaxCount": 80, "TargetQuery": "rate", "TargetQueryValue": 100}
    waits, goes = (
        json.loads(run(simulate, query | {"Supersede": on}, trace, "--startup=5m", "--format=json").stdout)
        for on in (False, True)
    )
    assert [result["Timeline"][2]["Seconds"] for result in (waits, goes)] == [420, 160]
    assert goes["UnservedPercent"] < 0.65 * waits["UnservedPercent"]
