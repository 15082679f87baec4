"""The forecast, alone and in the engine."""

import random

import msgspec
import pytest

from devcluster.jobs import policy
from sherpa_py.kinds.group.decide.forecast import Learned, having_seen, looking_ahead
from sherpa_py.kinds.group.decide.prediction import DAY, SLOT
from sherpa_py.policy.parse import from_meta
from sherpa_py.scaling.spec import Vote
from tests.support.virtual import EPOCH, WEB

HOUR = 3600
KEYS = {"min_count": 1, "max_count": 50, "target_query": "rate", "target_query_value": 10, "forecast": True}


def office(time):
    """Day 0 is a Monday."""
    return 200 if time // DAY % 7 < 5 and 9 * HOUR <= time % DAY < 17 * HOUR else 20


def taught(load, until, **keys):
    spec = from_meta(policy(**KEYS | keys)).spec
    past = {spec.forecast[0]: {time // SLOT: load(time) for time in range(0, int(until), SLOT)}}
    return spec, looking_ahead(spec, Learned(startup=300), past, until)


def floor_at(time, load=office):
    return taught(load, time)[1].outlook.floor


@pytest.mark.parametrize(
    ("day", "hour", "floor"),
    [
        (0, 10, 0),  # nothing is known
        (1, 10, 0),  # nothing has been checked
        (2, 10, 20),
        (7, 8.5, 2),
        (7, 8.8, 20),  # a Monday is not predicted by the Sunday before
        (7, 16.9, 20),
        (7, 17, 2),
        (5, 9.1, 20),  # the first Saturday is taken for a working day
        (5, 9.6, 0),  # until its demand stays away
        (12, 9.1, 2),
    ],
)
def test_the_floor_comes_ahead_of_a_working_day(day, hour, floor):
    assert floor_at(day * DAY + hour * HOUR) == floor


def test_load_with_no_pattern_gets_no_floor():
    dice = random.Random(1)
    outlook = taught(lambda _: dice.lognormvariate(4, 0.7), 10 * DAY)[1].outlook
    assert (outlook.floor, outlook.points(0, 12 * DAY)) == (0, [])
    assert "good on 0 of the last 7 days, so it sets no floor" in next(outlook.sentences)


@pytest.mark.parametrize(("days", "floor"), [((7,), 20), ((0, 7), 30)])
def test_a_spike_counts_only_once_it_has_come_two_weeks_running(days, floor):
    def load(time):
        return 300 if time // DAY in days and time % DAY // HOUR == 11 else office(time)

    assert floor_at(14 * DAY + 11 * HOUR, load) == floor


def test_demand_that_saturated_cpu_hid_is_recorded_as_it_turned_out():
    spec, forecast = taught(office, 0)
    for slot, demand in enumerate((2, 3, 3, 20, 20)):
        forecast = looking_ahead(spec, forecast, None, slot * SLOT)
        forecast = having_seen(forecast, [Vote(spec.forecast[0], 0, demand=demand, saturated=demand == 3)], 0)
    assert forecast.learned(0).histories["target-query"].slots == {0: 2, 1: 20, 2: 20, 3: 20}


@pytest.mark.parametrize(
    ("keys", "floor"), [({"target_query_value": 20}, 10), ({"target_query": "other"}, 0)]
)
def test_history_is_small_and_outlasts_a_new_target_but_not_a_new_query(keys, floor):
    stored = msgspec.json.encode(taught(office, 28 * DAY)[1].learned(0))
    assert len(stored) < 6000
    spec = from_meta(policy(**KEYS | keys)).spec
    assert (
        looking_ahead(
            spec, msgspec.json.decode(stored, type=Learned), None, 28 * DAY + 9 * HOUR
        ).outlook.floor
        == floor
    )


@pytest.mark.looptime
async def test_a_new_leader_meets_the_peak_that_an_earlier_one_learned(world):
    midnight = EPOCH - 8 * HOUR
    spec, forecast = taught(office, 0)
    week = {(midnight - 7 * DAY + t) // SLOT: office(t) for t in range(0, 7 * DAY, SLOT)}
    forecast = looking_ahead(spec, forecast, {spec.forecast[0]: week}, midnight)
    await world.start(interval=60)
    state = world.term.store
    await state.write(state.forecasts.put(WEB, forecast.learned(world.now())))
    await world.stop()

    world.shop(2, policy(**KEYS))
    world.queries["rate"] = 20
    await world.run_for(40 * 60, interval=60)
    assert world.nomad.counts() == []
    await world.run_for(22 * 60)
    assert world.nomad.counts() == [20]
    assert "The floor is 20, set by the forecast." in str(world.explain())
    assert "was good on 5 of the last 6 days" in str(world.explain())
    assert world.term.store.forecasts[WEB].histories["target-query"].slots[EPOCH // SLOT + 2] == 2
