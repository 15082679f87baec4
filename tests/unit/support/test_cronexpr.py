"""The cron of a `schedule` block. Unless a test says otherwise, the days are cronexpr 1.1.3's."""

from datetime import UTC, datetime

import pytest

from tests.support.blocks import compiled, scaling, target_value


def hours(start, **finish):
    parsed = compiled(scaling(target_value(), schedule=[{"start": start, **finish}]))
    assert parsed.spec, parsed.problem
    return parsed.spec.hours


def at(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp()


def days_of_august_2026(start):
    """That month begins on a Saturday."""
    period = hours(start, duration="1h")
    return [day for day in range(1, 32) if period.hold(at(2026, 8, day, 8, 30))]


@pytest.mark.parametrize(
    ("start", "days"),
    [
        ("0 8 ? * MON", [3, 10, 17, 24, 31]),
        ("0 8 5 * ?", [5]),
        ("0 8 * * tuesday", [4, 11, 18, 25]),
        ("0 8 1 August *", [1]),
        ("0 8 1 december *", []),
        ("0 8 1 july-september *", [1]),
        ("0 8 15W * *", [14]),
        ("0 8 16W * *", [17]),
        ("0 8 1W * *", [3]),
        ("0 8 12w * *", [12]),
        ("0 8 L * *", [31]),
        ("0 8 LW * *", [31]),
        ("0 8 * * 5L", [28]),
        ("0 8 * * fri#2", [14]),
        ("0 8 */10 * MON", [1, 3, 10, 11, 17, 21, 24, 31]),
        ("0 8 5 * */6", [1, 2, 5, 8, 9, 15, 16, 22, 23, 29, 30]),
        ("0 8 5,* * MON", [3, 10, 17, 24, 31]),
        ("0 8 * * 5/2", [7, 14, 21, 28]),
        ("0 8 * * 7", [2, 9, 16, 23, 30]),
        ("0 8 * * 0-7", list(range(1, 32))),
        ("00 08 01,02, * *", [1, 2]),
    ],
)
def test_a_cron_starts_on_the_days_that_cronexpr_gives(start, days):
    assert days_of_august_2026(start) == days


def test_the_nearest_weekday_stays_in_its_month():
    period = hours("0 8 31W * *", duration="1h")
    assert period.hold(at(2026, 5, 29, 8))  # the 31st is a Sunday
    assert not any(period.hold(at(2026, 6, day, 8)) for day in range(1, 31))


def test_a_range_past_the_end_of_its_field_means_what_it_says_unlike_in_cronexpr():
    assert days_of_august_2026("0 8 * * SAT-SUN") == [1, 2, 8, 9, 15, 16, 22, 23, 29, 30]
    night = hours("0 22-2 * * *", duration="1h")
    assert [hour for hour in range(24) if night.hold(at(2026, 8, 1, hour))] == [0, 1, 2, 22, 23]


def test_a_period_lasts_however_long_ago_it_began():
    period = hours("0 0 29 2 *", end="0 0 * 2 1#5")  # February had five Mondays in 2016
    assert period.hold(at(2026, 8, 1))


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ("@daily", "write five fields"),
        ("0 0 8 * * *", "write five fields"),
        ("0 24 * * *", '"24" is no hour; write 0 to 23'),
        ("0 8 * * tues", '"tues" is no day of the week'),
        ("0 8 * * MON#6", "write #1 to #5"),
        ("0 8 32W * *", '"32" is no day of the month'),
        ("*/0 8 * * *", '"*/0" is no minute'),
        (", 8 * * *", '"," is no minute'),
        ("0 8 30 2 *", "it matches no date"),
        ("0," * 300 + " 8 * * *", "over the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_cron_is_refused_with_its_cause(start, said):
    assert said in compiled(scaling(target_value(), schedule=[{"start": start, "duration": "1h"}])).problem
