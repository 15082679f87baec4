"""`sherpa simulate`, from files to output."""

import json
import re

import pytest
from click.testing import CliRunner

from sherpa_py.cli.simulate import simulate

TARGET = {"MinCount": 1, "MaxCount": 50, "TargetCPUPercentage": 70}
FLAT = "time,load\n0,700\n3600,700\n"
RISE_AND_FALL = "time,load\n0,100\n600,100\n660,1000\n1800,1000\n1860,100\n7200,100\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(policy, trace, *options):
        (tmp_path / "policy.json").write_text(policy if isinstance(policy, str) else json.dumps(policy))
        (tmp_path / "trace.csv").write_text(trace)
        arguments = ["policy.json", "trace.csv", "--per-allocation", "100", *options]
        return CliRunner().invoke(simulate, arguments, catch_exceptions=False)

    return invoke


def timeline(result):
    return [(step["Seconds"], step["Count"]) for step in json.loads(result.stdout)["Timeline"]]


def test_a_flat_load_starts_at_its_need_and_stays(run):
    assert json.loads(run(TARGET, FLAT, "--format", "json").stdout) == {
        "UnservedPercent": 0,
        "CostRatio": pytest.approx(10 / 7),
        "Actions": 0,
        "Timeline": [{"Seconds": 0, "Count": 10}],
    }
    assert re.search(r"Cost += 1.43 times", run(TARGET, FLAT).stdout)


def test_a_slower_startup_leaves_more_unserved(run):
    fast, slow = (
        json.loads(run(TARGET, RISE_AND_FALL, "--format=json", "--startup", startup).stdout)
        for startup in ("5", "2m")
    )
    assert slow["UnservedPercent"] > 2 * fast["UnservedPercent"]


def test_thresholds_step_once_in_each_cooldown(run):
    policy = {"ScaleOutCPUPercentageThreshold": 70, "MaxCount": 5}
    result = run(policy, RISE_AND_FALL, "--format=json")
    assert timeline(result) == [(0, 2), (610, 3), (790, 4), (970, 5)]
    assert "would fill 10.0 allocations" in result.stderr


def test_a_target_query_is_fed_the_demand_and_wakes_the_group(run):
    policy = {"ScaleToZero": True, "TargetQuery": "queue", "TargetQueryValue": 50}
    result = run(policy, "0,0\n99,0\n100,200\n900,200\n", "--format=json")
    assert timeline(result) == [(0, 0), (100, 5), (230, 4)]


def test_schedules_follow_the_traces_clock(run):
    policy = {**TARGET, "Schedules": {"day": "cron=0 8 * * *; for=1h; tz=Europe/Berlin; min=6"}}
    result = run(policy, "2024-07-01T05:00Z,10\n2024-07-01T08:00Z,10\n", "--format=json")
    assert timeline(result) == [(0, 1), (3600, 6), (7200, 1)]


def test_a_signal_that_is_not_modelled_is_named_and_blocks_nothing(run):
    result = run({**TARGET, "TargetMemoryPercentage": 80}, RISE_AND_FALL, "--format=json")
    assert "leaves out TargetMemoryPercentage" in result.stderr
    assert timeline(result) == timeline(run(TARGET, RISE_AND_FALL, "--format=json"))


def test_one_of_several_groups(run):
    groups = {"web": TARGET, "api": {"TargetCPUPercentage": 100}}
    assert timeline(run(groups, FLAT, "--group=api", "--format=json")) == [(0, 7)]


def test_no_demand_has_no_cost_ratio(run):
    assert (
        json.loads(run(TARGET, "0,0\n60,0\n", "--format=json", "--report=r.html").stdout)["CostRatio"] is None
    )


@pytest.mark.parametrize(
    ("policy", "trace", "options", "message"),
    [
        ("{", FLAT, [], "policy.json: invalid JSON at line 1"),
        ({"MaxCount": "one"}, FLAT, [], 'MaxCount = "one"'),
        ({"TargetMemoryPercentage": 80}, FLAT, [], "neither memory nor external checks"),
        ({"a": TARGET, "b": TARGET}, FLAT, [], '--group: "a", "b"'),
        (TARGET, FLAT + "4000,\x9b2J\n", [], r'trace.csv: line 4: "\x9b2J"'),
        (TARGET, FLAT, ["--per-allocation=0"], "--per-allocation"),
        (TARGET, FLAT, ["--startup=soon"], "--startup"),
        (TARGET, FLAT, ["--report=missing/r.html"], "can't write missing/r.html"),
        (TARGET, FLAT, ["--report=."], "can't write ."),
        (TARGET, FLAT, ["--report=trace.csv"], "would overwrite"),
    ],
)
def test_bad_input_gets_a_message(run, policy, trace, options, message):
    result = run(policy, trace, *options)
    assert result.exit_code
    assert message in result.stderr
    assert not result.stdout


def test_the_report_stands_alone_and_keeps_text_as_text(run, tmp_path):
    run(
        {**TARGET, "TargetQuery": "<script>x</script>", "TargetQueryValue": 70},
        RISE_AND_FALL,
        "--report=r.html",
    )
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;x" in page
    assert not re.search(r"<script|<link|src=|href=|url\(", page)
    assert page.count('<path class="line') == 2
    assert '<rect class="short"' in page


def test_the_chart_of_a_long_trace_is_small_and_keeps_a_one_second_spike(run, tmp_path):
    trace = "".join(f"{second},{900 if second == 12345 else 100 + second % 7}\n" for second in range(20000))
    run(TARGET, trace, "--time-unit=s", "--report=r.html")
    path = re.search(r'class="line demand" d="M(.*?)h0"', (tmp_path / "r.html").read_text())[1]
    points = path.split("L")
    heights = sorted(float(point.split()[1]) for point in points)
    assert len(points) < 4100
    assert heights[0] < heights[1] / 4


def test_the_time_column_its_unit_and_the_decimal_mark_can_be_named(run):
    trace = "id,step,load\n1,0,950\n2,180,1.200\n"
    result = run(TARGET, trace, "--time-column", "step", "--time-unit", "Minutes", "--decimal", "comma")
    assert re.search(r"Count += 14 to \d+\nSimulated += 3h", result.stdout)
    assert "write ns, us, ms" in run(TARGET, trace, "--time-unit", "moons").stderr


def test_a_min_of_0_in_json_lets_the_group_stop(run):
    policy = {"MinCount": 0, "TargetQuery": "queue", "TargetQueryValue": 50}
    assert timeline(run(policy, "0,0\n60,0\n", "--format=json")) == [(0, 0)]
