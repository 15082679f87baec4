from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from aiohttp.test_utils import make_mocked_request

from sherpa_py.charts.panel import TimeAxis
from sherpa_py.support.text import moment
from sherpa_py.web.ui.times import localized, reader_zone, verbatim

BERLIN = ZoneInfo("Europe/Berlin")
WINTER = datetime(2026, 3, 27, 23, 30, tzinfo=UTC).timestamp()
SUMMER = WINTER + 4 * 86400


@pytest.mark.parametrize(
    ("cookie", "zone"),
    [
        ("Europe%2FBerlin", "Europe/Berlin"),
        ("Asia%2FCalcutta", "Asia/Calcutta"),
        ("Mars%2FOlympus", "UTC"),
        ("..%2Fzone.tab", "UTC"),
        ("", "UTC"),
    ],
)
def test_the_cookie_names_a_known_zone_or_else_it_is_utc(cookie, zone):
    request = make_mocked_request("GET", "/ui", {"Cookie": f"sherpa_zone={cookie}"})
    assert str(reader_zone(request)) == zone


def test_each_time_in_a_sentence_gets_the_offset_of_its_own_day():
    said = localized(f"From {moment(WINTER)} to {moment(SUMMER)}.", BERLIN)
    assert said == "From 2026-03-28 00:30:00 CET to 2026-04-01 01:30:00 CEST."


def test_a_zone_without_a_short_name_shows_its_offset():
    assert localized(moment(WINTER), ZoneInfo("Asia/Kathmandu")) == "2026-03-28 05:15:00 UTC+0545"


@pytest.mark.parametrize(
    "text", ["2026-13-45 25:00:00 UTC", "9999-12-31 23:59:59 UTC", verbatim(moment(WINTER))]
)
def test_a_name_and_what_only_looks_like_a_time_stay_as_they_are(text):
    assert localized(text, BERLIN) == text


def test_days_start_at_the_zones_midnight_on_both_sides_of_a_change_of_clocks():
    ticks = list(TimeAxis(WINTER - 86400, SUMMER, zone=BERLIN).ticks())
    assert [tick.text[-5:] for tick in ticks] == ["03-28", "03-29", "03-30", "03-31"]
    assert {f"{datetime.fromtimestamp(tick.at, BERLIN):%R}" for tick in ticks} == {"00:00"}
