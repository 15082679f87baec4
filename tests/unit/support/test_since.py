import pytest

from sherpa_py.support.since import seconds_back

NOW = 1_800_000_000  # 2027-01-15 08:00:00 UTC
HOUR = 3600
DAY = 24 * HOUR


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("7d", 7 * DAY),
        (" 1h30m ", 1.5 * HOUR),
        (90.5, 90.5),
        ("1w", 7 * DAY),
        ("2 Weeks", 14 * DAY),
        ("2027-01-14", DAY + 8 * HOUR),
        ("2027-01-15 07:00", HOUR),
        ("2027-01-15 07:00:00 UTC", HOUR),
        ("2027-01-15T07:00:00Z", HOUR),
        ("2027-01-15T07:00+02:00", 3 * HOUR),
    ],
)
def test_it_takes_a_duration_or_a_time_as_the_commands_print_it(typed, seconds):
    assert seconds_back(typed, NOW) == seconds


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("0", "less than a second"),
        ("0w", "less than a second"),
        ("-1h", "such as 90m, 7d or 2w"),
        ("yesterday", "such as 90m, 7d or 2w"),
        ("2027-13-01", "such as 90m, 7d or 2w"),
        ("2027-01-15 09:00", "it is now 2027-01-15 08:00:00 UTC"),
    ],
)
def test_a_refusal_says_what_to_write(typed, said):
    with pytest.raises(ValueError, match=said):
        seconds_back(typed, NOW)
