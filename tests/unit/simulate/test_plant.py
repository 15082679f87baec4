"""The plant's arithmetic, and what it shows to `decide`."""

import pytest

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.simulate.plant import Plant, Trace, replay
from sherpa_py.simulate.run import observed


def test_unserved_demand_is_the_area_above_capacity():
    outcome = replay(Trace((0, 100, 200), (0, 40, 0)), Plant(2, 10, 30, 0), lambda plant: plant.count, 10)
    assert outcome.unserved_percent == pytest.approx(25)
    assert outcome.cost_ratio == pytest.approx(1)
    assert outcome.shortfalls == [(50, 150)]


def test_new_allocations_cost_at_once_and_serve_after_the_startup():
    outcome = replay(
        Trace((0, 100), (4, 4)), Plant(1, 1, 25, 0), lambda plant: 4 if plant.now >= 10 else 1, 10
    )
    assert outcome.servings == [(0, 1), (35, 4)]
    assert outcome.unserved_percent == pytest.approx(100 * 3 * 35 / 400)
    assert outcome.cost_ratio == pytest.approx((10 + 4 * 90) / 400)


@pytest.mark.parametrize(("step", "times"), [(1, [0, 40, 80]), (-1, list(range(0, 100, 10)))])
def test_a_scaling_locks_the_job(step, times):
    outcome = replay(Trace((0, 100), (1, 1)), Plant(20, 1, 30, 0), lambda plant: plant.count + step, 1)
    assert [time for time, _ in outcome.counts[1:]] == times


def test_the_controller_sees_pending_then_warming_then_serving():
    plant = Plant(2, 10, 30, 0)
    seen = {}
    plant.scale(5)
    for now in (20, 30, 40, 60):
        plant.advance(now, 40)
        group = observed(GroupSpec(min_count=1, max_count=9, warmup=30), plant)
        census = group.census
        seen[now] = (
            census.pending,
            census.warming,
            census.cpu.answering,
            census.cpu.percent,
            group.deploying,
        )
    assert seen == {
        20: (3, 0, 2, 100, True),
        30: (0, 3, 2, 80, True),
        40: (0, 3, 2, 80, False),
        60: (0, 0, 5, 80, False),
    }
