"""The rule: margins, when it is ready, missing data, and releases."""

import random

import pytest

from sherpa_py.kinds.size.decide.days import DAY, HOUR
from sherpa_py.kinds.size.decide.demand import Demand, ResourceDemand, demand_of
from sherpa_py.kinds.size.decide.documents import Figures, Verdict
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.model.sizes import Kill, Size
from sherpa_py.record.values import ValueReader, ValueWriter
from sherpa_py.support.hiding import Hider
from tests.support.usage import MONDAY, advice_for, office_hours, sizes_for, watch, watched

LARGE = Size(5000, 5000)
CYCLE = office_hours(1000, 200)


def test_a_restless_task_gets_a_larger_margin_than_a_steady_one():
    assert sizes_for(watched(3, 1000, 1000)) == (1090, 1070)
    assert sizes_for(watched(3, CYCLE, CYCLE)) == (1090, 1150)


def test_an_idle_task_gets_the_floor_and_a_small_one_room_for_a_buffer():
    assert sizes_for(watched(2, 0, 1)) == (25, 32)
    assert sizes_for(watched(2, 0, 50)) == (25, 70)


@pytest.mark.parametrize("step", [60, 300, HOUR])
def test_any_step_up_to_an_hour_gives_the_same_sizes(step):
    assert sizes_for(watched(2, CYCLE, CYCLE, step)) == (1090, 1150)


def test_a_cut_is_provisional_until_a_day_has_been_seen():
    model = watch(UsageModel(), 0.75, 1.25, CYCLE, CYCLE, step=60)
    advice = advice_for(model, LARGE)
    assert (advice.verdict, advice.advised) == (Verdict.PROVISIONAL, Figures(5000, 5000))
    assert advice.provisional == Figures(220, 220)
    assert advice.ready_at == pytest.approx(MONDAY + 1.75 * DAY, abs=60)
    watch(model, 1.25, 1.74, CYCLE, CYCLE, step=60)
    assert advice_for(model, LARGE).verdict is Verdict.PROVISIONAL
    watch(model, 1.74, 1.75, CYCLE, CYCLE, step=60)
    advice = advice_for(model, LARGE)
    assert (advice.verdict, advice.advised) == (Verdict.OVERSIZED, Figures(1090, 1150))
    assert (advice.provisional, advice.ready_at) == (Figures(), None)


def test_a_task_seen_only_in_its_quiet_hours_is_never_ready():
    model = UsageModel()
    for day in range(20):
        watch(model, day, day + 8 / 24, 200, 200)
    advice = advice_for(model, LARGE)
    assert advice.advised == Figures(5000, 5000)
    assert advice.ready_at == MONDAY + 19 * DAY + 23 * HOUR
    watch(model, 20, 21, CYCLE, CYCLE)
    assert sizes_for(model, LARGE) == (1090, 1150)


def test_quiet_hours_alone_lower_nothing_for_however_long():
    model = watched(2, CYCLE, CYCLE)
    for day in range(2, 40):
        watch(model, day, day + 8 / 24, 200, 200)
    assert sizes_for(model) == (1090, 1150)


def test_a_stopped_task_keeps_its_size_and_also_when_it_starts_again():
    model = watched(3, CYCLE, CYCLE)
    assert demand_of(model, MONDAY + 400 * DAY) == demand_of(model, MONDAY + 3 * DAY)
    watch(model, 400, 401.25, 10, 10)
    assert sizes_for(model) == (1090, 1150)


def test_unknown_readings_of_one_resource_dont_age_it():
    model = watch(watched(2, 1000, 1000), 2, 30, 100, None)
    assert sizes_for(model) == (110, 1070)


def test_a_lower_bound_raises_cpu_but_never_lowers_it():
    model = watch(watched(2, 1000, 100), 2, 20, 10, 100, partial=True)
    assert sizes_for(model)[0] == 1090
    watch(model, 20, 20.1, 2000, 100, partial=True)
    assert sizes_for(model)[0] == 2180


def test_a_lower_bound_alone_gives_not_even_a_provisional_cut():
    advice = advice_for(watch(UsageModel(), 0, 3, 10, 100, partial=True), LARGE)
    assert (advice.advised, advice.provisional) == (Figures(5000, 120), Figures())
    assert "only a lower bound" in advice.why[0]


def test_a_peak_that_gaps_split_between_two_days_is_not_missed():
    def use(day):
        return 2000 if 12 <= round(day * DAY) // HOUR % 24 < 14 else 100

    model = watch(UsageModel(), 0, 13 / 24, use, 100, step=300)
    watch(model, 5 + 13 / 24, 6.01, use, 100, step=300)
    assert sizes_for(model)[0] == 2180


@pytest.mark.parametrize("seed", range(30))
def test_no_gap_lowers_the_size_of_a_task_whose_days_are_alike(seed):
    dice = random.Random(seed)
    levels = [dice.choice([100, 200, 300]) for _ in range(24)]
    for hour in dice.sample(range(24), 2):
        levels[hour] = 2000

    def use(day):
        return levels[round(day * DAY) // HOUR % 24]

    model = watched(2, use, use)
    cpu, memory = sizes_for(model)
    hour = 48
    for _ in range(40):
        start = hour + dice.choice([0, 1, 5, 17, 100])
        hour = start + dice.choice([1, 3, 8, 20])
        watch(model, start / 24, hour / 24, use, use)
        cpu_now, memory_now = sizes_for(model)
        assert cpu_now >= cpu
        assert memory_now >= memory


@pytest.mark.parametrize("allocations", [1, 30])
@pytest.mark.parametrize("start", [0, 59 * 60, DAY - 60])
def test_a_boots_first_minute_is_not_advised_on(allocations, start):
    model = UsageModel()
    for minute in range(90):
        for _ in range(allocations):
            model.add(MONDAY + start + 60 * minute, 3000 if minute == 0 else 450, 450)
        assert advice_for(model, Size(500, 500)).verdict is Verdict.FITS


@pytest.mark.parametrize("step", [60, 300, HOUR])
@pytest.mark.parametrize("at", [2, 2.5])
def test_one_stray_sample_of_cpu_is_not_advised_on(step, at):
    model = watched(at, 450, 450, step)
    model.add(MONDAY + at * DAY, 9000, 450)
    assert sizes_for(model)[0] == 495


def test_a_raise_needs_minutes_and_not_a_day():
    assert sizes_for(watched(1 / 1440, 900, 490, step=60), Size(500, 500)) == (500, 500)
    assert sizes_for(watched(2 / 1440, 900, 490, step=60), Size(500, 500)) == (500, 550)
    assert sizes_for(watched(10 / 1440, 900, 490, step=60), Size(500, 500)) == (985, 550)


def test_a_release_that_uses_more_is_followed_at_once():
    model = watch(watched(10.5, 500, 500), 10.5, 10.5 + 1 / 1440, 2000, 2000, step=60)
    assert sizes_for(model) == (545, 2140)
    watch(model, 10.5 + 1 / 1440, 10.5 + 75 / 1440, 2000, 2000, step=60)
    assert sizes_for(model) == (2180, 2140)


@pytest.mark.parametrize("release", [1, 2.5, 5, 20.5])
def test_a_release_that_uses_less_is_followed_after_three_whole_days(release):
    model = watch(watched(release, 2000, 2000), release, release + 2.5, 500, 500)
    assert sizes_for(model) == (2180, 2140 if release % 1 == 0 else pytest.approx(2220, abs=80))
    watch(model, release + 2.5, release + 3.5, 500, 500)
    assert sizes_for(model) == (545, 535)
    assert "3 days since its use fell" in advice_for(model).why[0]


def weekly(busy_days):
    return lambda day: 1000 if int(day) % 7 in busy_days else 200


@pytest.mark.parametrize("busy_days", [range(5), range(4), (5, 6), (4, 5, 6), (6,)])
def test_the_quiet_days_of_a_week_are_no_release(busy_days):
    use = weekly(busy_days)
    model = watched(7, use, use)
    for quarter in range(28, 112):
        watch(model, quarter / 4, (quarter + 1) / 4, use, use)
        assert sizes_for(model) == (1090, 1070)


def test_the_first_weekend_and_a_later_holiday_are_no_release():
    use = weekly(range(5))
    assert sizes_for(watch(UsageModel(), 3, 7.3, use, use)) == (1090, 1070)
    assert sizes_for(watch(watched(11, use, use), 11, 15, 200, 200)) == (1090, 1070)


def test_two_weekends_with_a_gap_between_them_are_no_release():
    use = weekly(range(5))
    assert sizes_for(watch(watched(7, use, use), 12, 14, use, use)) == (1090, 1070)


def test_a_release_is_followed_in_a_weekly_cycle_too():
    use = weekly(range(5))
    assert sizes_for(watch(watched(14, use, use), 14, 17, 300, 300)) == (330, 325)


def test_a_lone_peak_of_memory_counts_for_two_weeks():
    def memory(day):
        return 2000 if day == 0.5 else 500

    model = watched(14, 100, memory)
    assert advice_for(model).used.MemoryMB == 2000
    watch(model, 14, 15, 100, memory)
    assert advice_for(model).used.MemoryMB == 500


@pytest.mark.parametrize(("days_with_a_peak", "used"), [(3, 2000), (7, 500)])
def test_peaks_that_stay_away_are_taken_for_a_release_only_if_they_came_daily_for_a_week(
    days_with_a_peak, used
):
    def memory(day):
        return 2000 if day % 1 == 0.5 and day < days_with_a_peak else 500

    assert advice_for(watched(days_with_a_peak + 3, 100, memory)).used.MemoryMB == used


def test_a_demand_can_be_recorded():
    model = watched(0.5, 100, 100)
    model.note_kill(Kill("app", "a1", MONDAY, 137, 512, 512))
    demand = demand_of(model, MONDAY + DAY)
    written = ValueWriter(Hider(), {}).write(demand)
    assert ValueReader([Demand, ResourceDemand, Kill]).read(written) == demand
