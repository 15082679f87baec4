"""Reading schedules, and when their periods hold."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sherpa_py.policy.parse import from_meta
from sherpa_py.policy.schedule import read_schedule

NIGHT = "cron=0 22 * * *; for=8h"


@pytest.mark.parametrize(
    ("parts", "force"), [("max=2", False), ("max=2; force=false", False), ("max=0; Force = True", True)]
)
def test_a_max_is_forced_only_on_request(parts, force):
    assert read_schedule("night", f"{NIGHT}; {parts}").force is force


@pytest.mark.parametrize(
    ("parts", "message"), [("min=2; force=true", "needs a max"), ("max=2; force=hard", "true or false")]
)
def test_a_wrong_force_is_refused(parts, message):
    with pytest.raises(ValueError, match=message):
        read_schedule("night", f"{NIGHT}; {parts}")


@pytest.mark.parametrize(("parts", "wakes"), [("max=3", False), ("min=0; max=3", False), ("min=1", True)])
def test_only_a_schedule_with_a_min_wakes_a_group(parts, wakes):
    meta = {"sherpa_enabled": "true", "sherpa_min_count": "0", "sherpa_schedule_x": f"{NIGHT}; {parts}"}
    assert from_meta(meta).spec.can_wake is wakes


def test_parking_needs_a_min_of_zero():
    parsed = from_meta({"sherpa_enabled": "true", "sherpa_schedule_x": f"{NIGHT}; max=0"})
    assert "min 2 above max 0; give it a min and a max that fit" in parsed.problem


def at(text):
    return datetime.fromisoformat(text).timestamp()


def test_a_period_runs_on_through_the_hour_that_is_repeated():
    schedule = read_schedule("x", "cron=30 2 * * *; for=10h; tz=Europe/Berlin; min=8")
    start = at("2027-10-31T00:30Z")
    assert {schedule.ends(start + 60 * minute) for minute in range(600)} == {start + 36000}
    assert schedule.ends(start - 1) is schedule.ends(start + 36000) is None


@pytest.mark.parametrize(
    ("weekdays", "days"),
    [
        *((typed, [6, 7]) for typed in ("SAT-SUN", "sat-sun", "6-0", "6-7", "6,7")),
        ("FRI-MON", [1, 5, 6, 7]),
        ("FRI-TUE/2", [2, 5, 7]),
        ("WED,SAT-MON", [1, 3, 6, 7]),
        ("MON-SUN", [1, 2, 3, 4, 5, 6, 7]),
        ("7-2", [1, 2, 7]),
        *((typed, [7]) for typed in ("7", "0", "7-0", "SUN-SUN")),
    ],
)
def test_weekdays(weekdays, days):
    schedule = read_schedule("x", f"cron=0 8 * * {weekdays}; for=1h; min=3")
    assert [day for day in range(1, 8) if schedule.ends(at(f"2027-02-0{day}T08:30Z"))] == days


def test_hours_and_months_may_pass_the_end_too():
    schedule = read_schedule("x", "cron=0 22-1 * NOV-FEB *; for=1h; min=3")
    assert [hour for hour in range(24) if schedule.ends(at(f"2027-01-05T{hour:02}:30Z"))] == [0, 1, 22, 23]
    assert [m for m in range(1, 13) if schedule.ends(at(f"2027-{m:02}-05T22:30Z"))] == [1, 2, 11, 12]


@pytest.mark.parametrize("cron", ["0 0 31 2 *", "0 0 */31 * MON#5", "0 0 31 4,6 */2"])
def test_a_cron_that_never_matches_is_refused(cron):
    with pytest.raises(ValueError, match=r"matches no date|bad day"):
        read_schedule("x", f"cron={cron}; for=1h; min=3")


def test_a_rare_start_is_found_a_year_later():
    schedule = read_schedule("x", "cron=0 0 29 2 *; for=366d; tz=Asia/Tokyo; min=3")
    assert schedule.ends(at("2029-02-28T23:59+09:00")) == at("2029-03-01T00:00+09:00")
    assert schedule.ends(at("2030-06-01T00:00Z")) is None


@pytest.mark.parametrize("zone", ["__init__/x", "__init__.py", "Europe", "zone.tab", "a/" * 2000, "\0", ""])
def test_a_name_that_is_no_zone_is_refused(zone):
    with pytest.raises(ValueError, match="name a time zone"):
        read_schedule("x", f"{NIGHT}; tz={zone}; min=3")


# Changes of an hour, of half an hour, at midnight, of two hours, and a day that was left out.
CHANGES = [
    ("Europe/Berlin", "2027-03-28T01:00Z"),
    ("Europe/Berlin", "2027-10-31T01:00Z"),
    ("America/New_York", "2025-11-02T06:00Z"),
    ("Australia/Lord_Howe", "2025-04-05T15:00Z"),
    ("Australia/Lord_Howe", "2025-10-04T15:30Z"),
    ("America/Santiago", "2025-04-06T03:00Z"),
    ("America/Santiago", "2025-09-07T04:00Z"),
    ("Antarctica/Troll", "2025-10-26T01:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
    ("Asia/Kathmandu", "2027-01-01T00:00Z"),
]


def field(values, likely):
    """A cron field, and the values that it stands for."""
    lists = st.sets(st.sampled_from(likely) | st.sampled_from(values), min_size=1, max_size=3)
    steps = st.integers(1, 4).map(lambda step: (f"*/{step}", set(values[::step])))
    return lists.map(lambda chosen: (",".join(map(str, chosen)), chosen)) | steps


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@settings(max_examples=20)
@given(
    field(range(60), [0, 30, 45]),
    field(range(24), [0, 1, 2, 23]),
    field(range(7), [0, 5, 6]),
    st.integers(1, 1500),
)
def test_periods_agree_with_watching_the_clock(zone, change, minutes, hours, weekdays, lasts):
    def matches(clock):
        return clock.minute in minutes[1] and clock.hour in hours[1] and clock.isoweekday() % 7 in weekdays[1]

    cron = f"{minutes[0]} {hours[0]} * * {weekdays[0]}"
    schedule = read_schedule("x", f"cron={cron}; for={lasts}m; tz={zone}; min=3")
    middle, end, reached = int(at(change)), 0, None
    for now in range(middle - 30 * 3600, middle + 6 * 3600, 60):
        clock = datetime.fromtimestamp(now, ZoneInfo(zone)).replace(tzinfo=None)
        reached, new = reached or clock, []
        while reached < clock:
            new.append(reached := reached + timedelta(minutes=1))
        if any(map(matches, [clock] if "*" in minutes[0] + hours[0] else new)):
            end = now + 60 * lasts
        if now > middle - 3 * 3600:
            assert schedule.ends(now + 1) == (end if end > now else None)
