"""The model of a task's use: what it keeps, how large it gets, and what it makes of bad samples."""

import random
import tracemalloc
from copy import deepcopy
from math import inf, nan

import pytest
from msgspec import ValidationError, json

from sherpa_py.kinds.size.decide.days import DAY, HOUR
from sherpa_py.kinds.size.decide.demand import demand_of
from sherpa_py.kinds.size.decide.documents import UsePoint
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.model.sizes import Kill
from tests.support.usage import MONDAY, advice_for, office_hours, sizes_for, watch, watched

KILL = Kill("app", "a1", MONDAY, 137, 512, 512)
# As the first release with sizes stored it. Later ones must open this.
STORED = b"""{
  "cpu": {"first_time": 1704067200, "last_time": 1704243600, "last_value": 90, "seconds": 176460,
    "hour": {"values": [90], "weights": [1]}, "hour_seconds": 900, "hour_is_partial": true,
    "hourly": [100, null, 100],
    "today": {"top": {"values": [100], "weights": [3600]}, "seconds": 3600, "usual": 100.0, "hours": 1},
    "pieced": {"top": {"values": [900], "weights": [7200]}, "seconds": 82800, "hours": 16777207},
    "days": {"numbers": [19723, 19724], "highs": [1000, 900], "usuals": [400, 400],
      "known_hours": 16777215, "missing_hours": 8}},
  "memory": {"first_time": 1704067200, "last_time": 1704243600, "last_value": 300, "seconds": 176460,
    "hour": {"values": [300], "weights": [1]}, "hour_seconds": 900,
    "days": {"numbers": [19723, 19724], "highs": [500, 400], "usuals": [500, 400], "known_hours": 16777215}},
  "doubted": {"time": 1804243600, "cpu": 1, "memory": 1, "cpu_is_partial": true},
  "kill": {"task": "app", "allocation": "a1", "time": 1704067200, "exit_code": 137, "reserved": 512,
    "limit": 512},
  "days_since_kill": 2, "of_a_later_release": 1
}"""


def test_a_stored_model_opens():
    model = json.decode(STORED, type=UsageModel)
    assert sizes_for(model) == (1090, 535)
    assert model.remembered_kill == KILL
    assert model.last_memory == (1704243600, 300)


@pytest.mark.parametrize("damage", [(b"[1000, 900]", b"[1000]"), (b'"weights": [1]', b'"weights": [0]')])
def test_a_damaged_model_is_refused_when_it_is_read(damage):
    with pytest.raises(ValidationError, match="needs a"):
        json.decode(STORED.replace(*damage), type=UsageModel)


def test_an_empty_model_knows_nothing():
    model = json.decode(json.encode(UsageModel()), type=UsageModel)
    assert (model.last_seen, model.last_memory, model.points()) == (None, None, [])


def wild_model(seed: int) -> UsageModel:
    """Values of every size, with gaps and stray times."""
    dice = random.Random(seed)
    model = UsageModel()
    model.note_kill(KILL)
    time = MONDAY
    for _ in range(3000):
        time += dice.choices([0, 60, 1800, -600, 3 * DAY], [200, 400, 400, 20, 1])[0]
        stray = dice.choices([0, 400 * DAY, -400 * DAY], [200, 1, 1])[0]
        cpu = dice.choices([10 ** dice.uniform(-1, 7), None, nan], [20, 1, 1])[0]
        model.add(time + stray, cpu, 10 ** dice.uniform(0, 7), dice.random() < 0.001)
    return model


@pytest.mark.parametrize("seed", range(8))
def test_a_model_is_small_and_goes_on_alike_after_it_was_stored(seed):
    model = wild_model(seed)
    stored = json.encode(model)
    assert len(stored) < 2500
    opened = json.decode(stored, type=UsageModel)
    assert opened == model
    start = (model.last_seen - MONDAY) / DAY
    assert watch(opened, start, start + 2, 100, 200) == watch(model, start, start + 2, 100, 200)


def test_a_month_of_usual_use_takes_little_room():
    dice = random.Random(0)
    model = watched(30.5, lambda _: dice.gauss(1000, 200), lambda _: dice.gauss(1500, 20))
    stored = json.encode(model)
    assert len(stored) < 1500
    tracemalloc.start()
    opened = [json.decode(stored, type=UsageModel) for _ in range(100)]
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size / len(opened) < 4000


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("allocations", [1, 3])
def test_the_percentile_is_near_the_true_one(seed, allocations):
    dice = random.Random(seed)
    model = UsageModel()
    values = []
    for minute in range(1440):
        for _ in range(allocations):
            values.append(office_hours(1000, 300)(minute / 1440) * dice.lognormvariate(0, 0.4))
            model.add(MONDAY + 60 * minute, values[-1], 100)
    true = sorted(values)[len(values) * 95 // 100]
    assert pytest.approx(true, rel=0.05) == advice_for(model).used.CPU


def test_an_hour_weighs_the_same_however_often_it_was_sampled():
    model = watch(UsageModel(), 0, 22 / 24, 100, 100, step=20)
    watch(model, 22 / 24, 1, 1000, 100, step=600)
    assert advice_for(model).used.CPU == 1000


@pytest.mark.parametrize("time", [0, MONDAY - 400 * DAY, MONDAY + 400 * DAY, 1e18, -5, nan, inf])
def test_a_sample_at_a_stray_time_changes_nothing(time):
    model = watched(2, 500, 500)
    model.add(time, 9000, 9000)
    assert watch(model, 2, 3, 500, 500) == watched(3, 500, 500)


@pytest.mark.parametrize("years", [-20, 20])
@pytest.mark.parametrize("start", [0, 2])
def test_a_clock_that_is_wrong_for_a_while_loses_no_history(years, start):
    model = watched(start, 500, 500)
    watch(model, 365 * years, 365 * years + 0.02, 500, 500, step=60)
    watch(model, start, start + 2, 500, 500)
    assert sizes_for(model) == (545, 535)
    assert model.last_seen == MONDAY + (start + 2) * DAY - 900
    watch(model, start + 2, start + 7, 100, 100)
    assert sizes_for(model) == (110, 120)


@pytest.mark.parametrize("value", [nan, inf, -1, 1e30])
def test_a_value_that_cant_be_a_reading_is_unknown(value):
    model = watched(2, 500, 500)
    model.add(MONDAY + 2 * DAY, value, value)
    assert model == watched(2, 500, 500)


def test_a_late_sample_counts():
    model = watched(2, 500, 500)
    model.add(model.last_seen - 3000, 500, 900)
    assert advice_for(model).used.MemoryMB == 900
    assert model.last_seen == MONDAY + 2 * DAY - 900


def test_the_first_sample_after_a_long_stop_counts_once_another_follows():
    model = watched(2, 500, 500)
    model.add(MONDAY + 30 * DAY, 500, 900)
    model.add(MONDAY + 30 * DAY + 60, 500, 400)
    assert advice_for(model).used.MemoryMB == 900
    assert model.last_memory == (MONDAY + 30 * DAY + 60, 400)


def test_the_chart_has_days_and_then_hours_with_gaps_left_out():
    model = watched(2.25, 100, lambda day: 200 + int(day))
    watch(model, 2 + 8 / 24, 2.5, None, 300)
    points = model.points()
    assert points[:3] == [
        UsePoint(MONDAY, 100, 200, DAY),
        UsePoint(MONDAY + DAY, 100, 201, 12 * HOUR),
        UsePoint(MONDAY + DAY + 12 * HOUR, 100, 201, HOUR),
    ]
    hours = [(point.Time - MONDAY) / HOUR for point in points[2:]]
    assert hours == [*range(36, 54), *range(56, 60)]
    assert points[-1] == UsePoint(MONDAY + 59 * HOUR, None, 300, HOUR)


@pytest.mark.parametrize("older_end", [4.5, 4.52, 6])
def test_an_older_history_makes_a_new_model_ready(older_end):
    def memory(day):
        return 900 if day == 1.5 else 500

    older = watched(older_end, office_hours(1000, 100), memory)
    untouched = deepcopy(older)
    model = watch(UsageModel(), 4.5, 4.52, 1000, 500, step=60)
    model.extend_back(older)
    assert advice_for(model).used == advice_for(watched(4.52, office_hours(1000, 100), memory)).used
    assert advice_for(model).ready_at is None
    assert model.last_seen < MONDAY + 4.52 * DAY
    once = deepcopy(model)
    model.extend_back(older)
    assert (model, older) == (once, untouched)


def test_an_older_history_replaces_nothing_that_was_seen():
    model = watch(UsageModel(), 2, 5, 1000, 1000)
    model.extend_back(watched(5, 100, lambda day: 100 if day < 3 else 5000))
    assert advice_for(model).used.MemoryMB == 1000
    assert advice_for(model).used.CPU == 1000


def test_an_empty_model_takes_a_copy_of_an_older_one():
    older = watched(3, 500, 500)
    model = UsageModel()
    model.extend_back(older)
    assert model == older
    watch(model, 3, 4, 900, 900)
    assert older == watched(3, 500, 500)


def test_a_kill_is_remembered_for_two_weeks_of_whole_days_whatever_its_clock():
    kill = Kill("app", "a1", MONDAY + 9000 * DAY, 137, 512, 512)
    model = UsageModel()
    model.note_kill(kill)
    watch(model, 0, 10, 100, 100, step=HOUR)
    model.note_kill(kill)
    watch(model, 100, 105, 100, 100, step=HOUR)
    assert demand_of(model, MONDAY).kill == kill
    watch(model, 105, 106, 100, 100, step=HOUR)
    model.note_kill(kill)
    assert demand_of(model, MONDAY).kill is None


def test_the_kill_at_the_highest_limit_counts_in_any_order():
    higher = Kill("app", "a2", MONDAY - 5, 137, 640, 640)
    for kills in ([KILL, higher, KILL], [higher, KILL]):
        model = UsageModel()
        for kill in kills:
            model.note_kill(kill)
        assert model.remembered_kill == higher
