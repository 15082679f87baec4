"""Merging and thinning blur a history's curves, and keep its totals."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sherpa_py.model.history import DAY, HOUR, KEPT_FOR, Slot, in_parts, merged, thinned
from sherpa_py.model.keys import TargetKey
from sherpa_py.reporting.totals import totals
from sherpa_py.store.history import read_rows, write_rows

WEB = TargetKey("default", "shop", "web")


def slot(start, seconds, count, reason="steady", **more):
    return Slot(start, start + seconds, reason, 0 if count is None else seconds, count, count, **more)


@st.composite
def histories(draw):
    slots = []
    start = 0
    steps = st.tuples(st.integers(0, 600), st.integers(1, 20_000), st.none() | st.integers(0, 9))
    for gap, seconds, count in draw(st.lists(steps, min_size=1, max_size=40)):
        at_max = seconds if count == 9 else 0
        slots.append(slot(start + gap, seconds, count, seconds_at_max=at_max, scale_outs=gap % 2))
        start = slots[-1].end
    return slots


@settings(max_examples=50)
@given(histories(), st.sampled_from([1, 4, 64, 4096]))
def test_thinning_and_storing_keep_every_total(slots, coarseness):
    whole = totals(WEB, "group", slots, since=0)
    thin = totals(WEB, "group", read_rows(write_rows(thinned(slots, KEPT_FOR, coarseness))), since=0)
    if whole is None:
        assert thin is None
        return
    assert thin.UsedHours == pytest.approx(whole.UsedHours, rel=1e-5, abs=1e-3)
    for name in ("CoveredSeconds", "Peak", "FixedHours", "SecondsAtMax", "ScaleOuts"):
        assert getattr(thin, name) == getattr(whole, name)


def test_what_is_unknown_does_not_lower_a_mean_and_stays_unknown_by_itself():
    one = merged([slot(0, 10, 4, cpu=80), slot(10, 50, None), slot(60, 30, 2, cpu=40)])
    assert (one.mean_count, one.counted_seconds, one.cpu, one.memory) == (2.5, 40, 50, None)


def test_a_merged_slot_has_its_trouble_or_else_its_longest_reason():
    calm = [slot(0, 10, 1, "cooldown"), slot(10, 500, 1, "steady")]
    assert merged(calm).reason == "steady"
    assert merged([*calm, slot(510, 10, 1, "at_max")]).reason == "at_max"


def test_slots_get_wider_with_age_and_go_after_two_weeks():
    now = 20 * DAY
    kept = thinned([slot(start, 60, 1) for start in range(0, now, 60)], now)

    def width_at(age):
        return next(one.seconds for one in kept if one.end > now - age)

    assert [width_at(age) for age in (HOUR, DAY, 7 * DAY)] == [60, 300, 600]
    assert now - kept[0].end <= KEPT_FOR <= now - kept[0].start


def test_a_slot_from_a_clock_that_was_far_ahead_is_dropped():
    assert thinned([slot(0, 10, 1), slot(9 * DAY, 10, 2)], now=10) == [slot(0, 10, 1)]


def test_parts_are_of_equal_time_and_not_of_equally_many_slots():
    slots = [slot(0, 500, 1), *(slot(start, 1, 2) for start in range(500, 1000))]
    assert [(part.start, part.end) for part in in_parts(slots, 2)] == [(0, 500), (500, 1000)]


def test_totals_take_only_their_share_of_a_slot_that_began_earlier():
    row = totals(WEB, "group", [slot(0, 2 * HOUR, 4), slot(2 * HOUR, HOUR, 1)], since=HOUR)
    assert (row.CoveredSeconds, row.UsedHours, row.FixedHours) == (2 * HOUR, 5, 8)
