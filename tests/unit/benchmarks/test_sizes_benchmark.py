"""The measure of sizes, and its models of other rules."""

import pytest
from click.testing import CliRunner

from benchmarks import sizes
from sherpa_py.simulate.usage import UsageRow


def days(*levels: int) -> list[sizes.DayOfUse]:
    hours = range(24 * len(levels))
    return sizes.days_of([UsageRow(3600 * hour, levels[hour // 24], levels[hour // 24]) for hour in hours])


def test_the_vpa_forgets_a_peak_that_krr_keeps():
    history = days(1000, 15, 15, 15, 15)
    assert [size.memory for size in sizes.vpa(history)] == pytest.approx(
        [1.15 * 1016.28, 1.15 * 20.5], abs=0.1
    )
    assert [size.memory for size in sizes.krr(history)] == pytest.approx([1150, 1150])


def test_a_day_is_scored_on_advice_that_has_not_seen_it():
    score = sizes.score(sizes.sherpa_afresh, days(1000, 1000, 1000, 2000, 2000))
    assert (score.days_over, score.time_over, score.resizes) == (1, 0.5, 1)
    assert score.memory_slack == pytest.approx((2 - 2000 / 1070 - 2000 / 2140) / 2)


def test_applied_advice_makes_no_small_change():
    history = days(1000, 1000, 1000, 1010, 1010)
    assert sizes.score(sizes.sherpa_afresh, history).resizes == 1
    assert sizes.score(sizes.sherpa_applied, history).resizes == 0


def test_the_command_prints_each_rule(tmp_path):
    trace = tmp_path / "use.csv"
    rows = [f"{1704067200 + 3600 * hour},{task},1000,1000" for hour in range(120) for task in "ab"]
    trace.write_text("\n".join(["timestamp,task,cpu,memory", *rows]))
    output = CliRunner().invoke(sizes.main, [str(trace)], catch_exceptions=False).output
    assert "| Sherpa | 0.065 | 0 | 0.083 | 0.00% | 0 |" in output
    assert "| KRR (model) | 0.130 | 0 | 0.000 | 0.00% | 0 |" in output
