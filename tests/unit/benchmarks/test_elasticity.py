"""The benchmark's method, and its models of other autoscalers."""

import math
import random

import pytest
from click.testing import CliRunner

from benchmarks import elasticity, peers
from sherpa_py.simulate.plant import Trace

SURGE = Trace((0, 100, 101, 1000, 1001, 2000), (0.7, 0.7, 7, 7, 0.7, 0.7))


def test_the_hpa_climbs_by_capped_readings_and_waits_300_s_to_fall():
    outcome = peers.hpa(SURGE, 30, 70)
    assert outcome.counts[1:] == [(105, 2), (150, 3), (195, 5), (240, 8), (285, 10), (1290, 1)]


def test_the_hpa_at_most_doubles():
    outcome = peers.hpa(Trace((0, 1, 200), (0.1, 50, 50)), 30, 10)
    assert [count for _, count in outcome.counts[:4]] == [1, 4, 8, 16]


def test_only_the_hpa_tolerates_5_percent():
    trace = Trace((0, 1, 600), (14, 14.7, 14.7))
    assert peers.hpa(trace, 30, 70).actions == 0
    assert peers.nomad_autoscaler(trace, 30, 70).counts == [(0, 20), (10, 21)]


def test_nomad_autoscaler_cools_down_for_five_minutes():
    assert peers.nomad_autoscaler(SURGE, 30, 70).counts[1:] == [(110, 2), (410, 3), (710, 5), (1010, 1)]


def test_old_sherpa_steps_by_one():
    assert peers.old_sherpa(SURGE, 30).counts[1:4] == [(120, 2), (300, 3), (480, 4)]


def test_each_half_is_scaled_to_a_mean_of_20():
    trace = Trace((0, 10, 20, 30, 40), (1, 1, 1, 3, 1))
    assert elasticity.prepared(trace, "first") == Trace((0, 10, 20), (20, 20, 20))
    assert elasticity.prepared(trace, "second") == Trace((20, 30, 40), (10, 30, 10))


def test_sherpa_beats_the_hpa_at_the_same_cost_on_a_noisy_wave():
    dice, times = random.Random(1), tuple(range(0, 86400, 300))
    loads = tuple((20 + 10 * math.sin(time / 9000)) * dice.lognormvariate(0, 0.7) for time in times)
    result = elasticity.compare(Trace(times, loads), 30)
    assert result.matched_hpa.cost_ratio == pytest.approx(result.sherpa.cost_ratio, rel=0.01)
    assert result.sherpa.unserved_percent < result.matched_hpa.unserved_percent / 4
    assert result.sherpa.actions < result.matched_hpa.actions / 2


def test_every_column_of_every_file_gets_a_row(tmp_path):
    (tmp_path / "one.csv").write_text("time,value\n0,1\n600,2\n1200,1\n")
    (tmp_path / "two.csv").write_text("time,a,b\n0,1,1\n600,2,1\n1200,1,1\n")
    lines = CliRunner().invoke(elasticity.main, [str(tmp_path), "--startup=30"]).stdout.splitlines()
    assert [line.split(" | ")[0] for line in lines if "30 s" in line] == ["| one", "| two a", "| two b"] * 2
