"""The control law, as timelines."""

import random
from itertools import pairwise

import pytest

from sherpa_py.kinds.group.decide.census import Census
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.readings import Unknown, Usage
from sherpa_py.model.reasons import Reason
from sherpa_py.policy.parse import from_json
from sherpa_py.simulate.plant import Plant, Trace, replay
from sherpa_py.simulate.run import simulate
from tests.support.timeline import evaluate

CPU = {"TargetCPUPercentage": 70}
QUERY = {"TargetQuery": "sum(rate(requests[1m]))", "TargetQueryValue": 100}


def policy_of(**fields):
    return from_json({"MinCount": 1, "MaxCount": 200, **fields}).spec


def follow(policy, count, demand, seconds, interval=10, startup=1, noise=0.0, seed=0, cap=None):
    """The (time, count) steps under `demand(time)`, in allocations at the target. CPU may pass 100%."""
    state, dice = GroupState(), random.Random(seed)

    def rule(plant):
        nonlocal state
        ready, load = plant.serving_for(policy.warmup), demand(plant.now)
        cpu = 70 * load / max(plant.serving, 1) * dice.uniform(1 - noise, 1 + noise)
        cpu = min(cpu, cap or cpu)
        census = Census(
            ready,
            Usage(cpu, cpu, ready) if ready else Unknown("none is ready"),
            Unknown("not read"),
            pending=plant.count - plant.serving,
            warming=plant.serving - ready,
            startup=startup,
        )
        facts = {"last_scaled": plant.last_scaled, "deploying": plant.locked}
        evaluation = evaluate(policy, state, plant.now, plant.count, census, 100 * load, **facts)
        state = evaluation.state
        return evaluation.decision.why.count

    return replay(Trace((0, seconds), (0, 0)), Plant(count, 1, startup, 0), rule, interval).counts


def counts(steps):
    return [count for _, count in steps]


def once(policy, count, cpu=None, memory=None, total=None, **census):
    usage = [
        Unknown("not read") if p is None else Usage(p, p, census.get("serving", count)) for p in (cpu, memory)
    ]
    census = Census(census.pop("serving", count), *usage, **census)
    return evaluate(policy, GroupState(), 0, count, census, total).decision.why


@pytest.mark.parametrize("interval", [1, 2, 5, 10])
@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_surge_from_2_to_12_takes_one_call_and_stays(interval, seed):
    steps = follow(
        policy_of(**CPU), 2, lambda t: 12 if t >= 70 else 1.5, 900, interval, noise=0.08, seed=seed
    )
    assert len(steps) == 2
    assert 12 <= steps[1][1] <= 15


@pytest.mark.parametrize("first_seen", [3.5, 5, 8.2, 9.5, 10.5])
def test_a_surge_first_seen_half_way_up_takes_two_calls_at_most(first_seen):
    steps = follow(policy_of(**CPU), 2, lambda t: 1.5 if t < 70 else first_seen if t < 71 else 12, 600, 1)
    assert len(steps) <= 3
    assert 12 <= steps[-1][1] == max(counts(steps)) <= 15


@pytest.mark.parametrize("demand", [0.3, 0.9, 1.3, 2.2, 3.5, 5.1, 7.05, 12, 40])
@pytest.mark.parametrize("start", [1, 3, 9, 50])
def test_flat_demand_ends_still_and_near_the_target(demand, start):
    steps = follow(policy_of(**CPU), start, lambda _: demand, 1800, cap=100)
    when, count = steps[-1]
    assert when < 600
    assert demand <= 1.1 * count
    assert demand > 0.7 * count or count - 1 < demand


@pytest.mark.parametrize("start", [1, 4, 5, 7, 20])
def test_a_query_total_of_500_at_100_each_settles_at_5_or_6(start):
    steps = follow(policy_of(**QUERY), start, lambda _: 5, 900)
    assert len(steps) <= 3
    assert set(counts(steps)[1:]) | {steps[-1][1]} <= {5, 6}


@pytest.mark.parametrize("period", [20, 23, 25, 30])
@pytest.mark.parametrize("startup", [30, 120])
@pytest.mark.parametrize("fields", [CPU, {**QUERY, "TargetQueryValue": 0.7}], ids=["cpu", "query"])
def test_short_bursts_get_a_steady_count_that_covers_them(period, startup, fields):
    loads = tuple(10.0 if second % period >= period - 10 else 1.0 for second in range(3600))
    outcome = simulate(policy_of(**fields), Trace(tuple(range(3600)), loads), 1, startup)
    when, count = outcome.counts[-1]
    assert when < 900
    assert 10 <= count <= 20
    assert outcome.shortfalls[-1][1] < 900


def test_a_scale_in_waits_and_goes_to_the_highest_recent_need():
    policy = policy_of(**CPU, ScaleInDelay=300)
    steps = follow(policy, 20, lambda t: 8 if 100 <= t < 110 else 3, 400)
    assert steps == [(0, 20), (300, 8)]


def test_a_falling_load_is_followed_in_large_steps():
    steps = counts(follow(policy_of(**CPU), 100, lambda t: 100 - t / 20, 1500))
    assert steps[-1] < 50
    assert all(after <= 0.8 * before for before, after in pairwise(steps))


def test_a_ramp_is_projected_further_for_a_slow_start():
    def first_order(startup):
        return follow(policy_of(**QUERY), 50, lambda t: 40 + t / 5, 200, startup=startup)[1][0]

    assert first_order(120) <= first_order(1) - 30


def test_a_step_is_not_taken_for_a_ramp():
    assert counts(follow(policy_of(**QUERY), 2, lambda t: 20 if t > 90 else 2, 900, startup=120)) == [2, 22]


def test_restless_demand_keeps_a_reserve_that_goes_once_it_is_calm():
    def demand(time):
        return (20 if time // 60 % 2 else 10) if time < 3600 else 10

    steps = follow(policy_of(**CPU), 20, demand, 6 * 3600)
    assert next(count for time, count in reversed(steps) if time < 4200) >= 20
    assert steps[-1][1] <= 13


def test_cpu_at_a_limit_is_a_lower_bound():
    assert once(policy_of(**CPU), 10, cpu=100).count > 2 * once(policy_of(**CPU), 10, cpu=95).count


def test_100_percent_is_an_ordinary_reading_where_cpu_has_read_higher():
    steps = follow(policy_of(**CPU), 2, lambda t: 6 if t < 100 else 10, 200)
    assert counts(steps) == [2, 7, 11]


def test_allocations_on_the_way_are_not_ordered_twice():
    for waiting in ({"pending": 12}, {"warming": 12}):
        assert once(policy_of(**CPU), 14, cpu=420, serving=2, **waiting).reason is Reason.STARTING


def test_the_largest_need_wins():
    policy = policy_of(**CPU, **QUERY, TargetMemoryPercentage=50)
    assert once(policy, 4, cpu=140, memory=10, total=100).count == 9
    assert once(policy, 4, cpu=140, memory=150, total=100).count == 14
    assert once(policy, 4, cpu=140, memory=150, total=2000).count == 22


def test_an_unknown_target_holds_a_scale_in_but_not_a_scale_out():
    policy = policy_of(**CPU, **QUERY, ScaleInDelay=0)
    assert once(policy, 10, cpu=7, total=100).count == 1
    assert once(policy, 10, cpu=7).reason is Reason.NO_DATA
    assert once(policy, 10, cpu=140).count == 22


def test_a_query_stops_a_restless_group_and_wakes_it():
    def demand(time):
        return (8 if time // 60 % 2 else 4) if time < 1800 else 0 if time < 2400 else 0.2

    steps = follow(policy_of(**QUERY, MinCount=None, ScaleToZero=True), 8, demand, 2500)
    assert steps[-2] == (1920, 0)
    assert steps[-1][0] == 2400
