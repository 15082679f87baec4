"""Readings that are not load, as timelines of the whole engine."""

import asyncio
import random
from datetime import datetime

import pytest

from devcluster.jobs import policy
from sherpa_py.policy.parse import from_json, from_meta
from sherpa_py.simulate.plant import Trace
from sherpa_py.simulate.run import simulate
from tests.support.fake_nomad import use

pytestmark = pytest.mark.looptime

CPU = {"min_count": 1, "max_count": 20, "target_cpu_percentage": 70}
HEAP = {"min_count": 1, "max_count": 20, "target_memory_percentage": 70}
QUERY = {"min_count": 0, "target_query": "rate", "target_query_value": 10}


def age(world, allocation):
    return world.now() - datetime.fromisoformat(allocation["TaskStates"]["app"]["StartedAt"]).timestamp()


async def first_stats_call(world):
    world.nomad.calls.clear()
    while "stats" not in world.nomad.calls:
        await asyncio.sleep(0.005)
    return world.now()


@pytest.mark.parametrize(
    "keys", [CPU, {"min_count": 1, "scale_out_cpu_percentage_threshold": 70}], ids=["target", "threshold"]
)
async def test_one_high_sample_changes_nothing(world, keys):
    world.shop(2, policy(**keys | {"min_count": 2}))
    await world.run_for(35)
    spikes = [400]
    world.nomad.usage = lambda allocation: use(spikes.pop() if spikes else 1)
    await world.run_for(60)
    assert (spikes, world.nomad.counts()) == ([], [])


@pytest.mark.parametrize(("second", "wait"), [("fresh", 2), ("frozen", 4.5), ("failing", 4.5)])
async def test_a_real_step_waits_only_briefly_for_a_second_sample(world, second, wait):
    key = world.shop(2, policy(**CPU))
    await world.run_for(35)
    world.nomad.usage = lambda allocation: use(140)
    began = await first_stats_call(world)
    await asyncio.sleep(0.02)
    for allocation in world.nomad.of(key) if second == "frozen" else ():
        allocation["frozen_at"] = int(began * 1e9)
    if second == "failing":
        world.nomad.usage = lambda allocation: None
    await world.run_for(6)
    (scaling,) = world.nomad.events[key]["web"]
    assert (scaling.count, scaling.time - began) == (5, pytest.approx(wait, abs=0.3))


async def test_a_query_is_acted_on_at_once(world):
    world.shop(2, policy(**CPU | QUERY))
    world.queries["rate"] = 100
    await world.run_for(1)
    assert world.nomad.counts() == [11]


@pytest.mark.parametrize("shares", [True, False], ids=["serving meanwhile", "not serving"])
async def test_a_long_boot_is_no_demand_and_its_length_is_suggested(world, shares):
    key = world.shop(1, policy(**CPU))

    def usage(allocation):
        carrying = [a for a in world.nomad.of(key) if shares or age(world, a) >= 90]
        return use(250 if age(world, allocation) < 90 else 90 / len(carrying))

    world.nomad.usage = usage
    await world.run_for(70)
    assert "taken to be booting" in str(world.explain())
    await world.run_for(330)
    assert world.nomad.counts() == [2]
    assert "set sherpa_warmup to 1m40s" in world.findings()["slow_boot"]


async def test_a_boot_lasts_five_minutes_at_most(world):
    world.shop(1, policy(**CPU))
    world.nomad.usage = lambda allocation: use(250 if allocation["index"] == 1 else 90)
    await world.run_for(290)
    assert world.nomad.counts() == [2]
    await world.run_for(30)
    assert world.nomad.counts() == [2, 6]


async def test_a_new_allocation_counts_once_the_older_ones_have_risen_too(world):
    world.shop(1, policy(**CPU))
    older = 90
    world.nomad.usage = lambda allocation: use(250 if allocation["index"] else older)
    await world.run_for(100)
    older = 140
    await world.run_for(15)
    assert world.nomad.counts() == [2, 7]


async def test_steps_that_lower_no_memory_are_given_back_for_good(world):
    world.shop(2, policy(**HEAP))
    world.nomad.usage = lambda allocation: use(memory=90)
    await world.run_for(400)
    assert world.nomad.counts() == [4, 6, 2]
    await world.stop()
    await world.run_for(400)
    assert (world.nomad.counts(), world.reason()) == ([4, 6, 2], "memory_not_falling")
    assert "more allocations did not lower it" in str(world.explain())

    world.nomad.usage = lambda allocation: use(memory=99)
    await world.run_for(20)
    assert world.nomad.count() == 4


async def test_they_are_given_back_only_as_far_as_another_signal_allows(world):
    world.shop(2, policy(**HEAP | CPU))
    load = 100
    world.nomad.usage = lambda allocation: use(load / world.nomad.count(), memory=90)
    await world.run_for(60)
    load = 200
    await world.run_for(400)
    assert world.nomad.counts() == [4, 6, 3]


async def test_they_stay_where_memory_use_rose(world):
    world.shop(2, policy(**HEAP))
    world.nomad.usage = lambda allocation: use(memory=84 + 2 * world.nomad.count())
    await world.run_for(600)
    assert (world.nomad.counts(), world.reason()) == ([4, 6], "memory_not_falling")


def spec_of(**fields):
    return from_json({"MinCount": 1, "MaxCount": 200, **fields}).spec


@pytest.mark.parametrize("startup", [30, 600])
def test_flat_load_with_noise_rests(startup):
    dice, times = random.Random(startup), tuple(range(0, 43200, 60))
    trace = Trace(times, tuple(dice.gauss(20, 0.8) for _ in times))
    outcome = simulate(spec_of(TargetCPUPercentage=70), trace, 1, startup)
    assert outcome.actions <= 2
    assert outcome.cost_ratio <= 1.65


def test_stray_requests_wake_no_group_and_keep_none_awake():
    times = tuple(range(0, 3600, 10))
    trace = Trace(times, tuple(5 if time > 3000 else 0.02 if time % 300 < 60 else 0 for time in times))
    fields = {"MinCount": None, "ScaleToZero": True, "TargetQuery": "rate", "TargetQueryValue": 10}
    assert simulate(spec_of(**fields), trace, 10, 30).actions > 15
    assert simulate(spec_of(**fields, WakeAbove=0.02), trace, 10, 30).counts[1:] == [(120, 0), (3010, 1)]


@pytest.mark.parametrize("keys", [{"wake_above": 1}, {"forecast": True, "target_memory_percentage": 70}])
def test_a_key_without_the_target_that_it_needs_is_a_fault(keys):
    assert from_meta(policy(**keys)).faults[0].key == f"sherpa_{next(iter(keys))}"


@pytest.mark.parametrize("seed", range(2))
async def test_noisy_new_allocations_do_not_hold_up_a_surge(world, seed):
    dice, load = random.Random(seed), 120
    world.shop(2, policy(**CPU | {"min_count": 2, "warmup": 15, "scale_in_delay": 10}))
    world.nomad.usage = lambda allocation: use(load / world.nomad.count() + dice.uniform(-25, 25))
    await world.run_for(20, interval=5)
    before, load = len(world.nomad.counts()), 840
    await world.run_for(60)
    assert len(world.nomad.counts()) - before <= 2
    assert 12 <= world.nomad.count() <= 15
    assert "slow_boot" not in world.findings()
