"""What the charts of a task's sizes draw."""

from xml.etree.ElementTree import fromstring

from msgspec.structs import replace

from sherpa_py.kinds.size.decide.documents import UsePoint
from sherpa_py.web.ui.size_chart import draw_sizes
from tests.support.size_lists import OVERSIZED, PROVISIONAL, WITH_CORES, task_size

HOUR = 3600
DAY = 86400


def cpu_chart(task, points, now):
    return draw_sizes(replace(task, Use=points), now)[0]


def parts(chart, kind):
    return [part for part in fromstring(chart.svg).iter() if part.get("class") == kind]


def gaps(chart):
    return [(band.get("x"), band.get("width")) for band in parts(chart, "unknown")]


def test_a_time_with_no_sample_is_a_gap_and_not_low_use():
    points = [UsePoint(0, 1000, 1), UsePoint(2 * HOUR, 500, 1), UsePoint(3 * HOUR, None, 1)]
    chart = cpu_chart(OVERSIZED, points, now=5 * HOUR)
    assert parts(chart, "line cpu solid")[0].get("d") == "M0 50L20 50h0M40 75L60 75h0"
    assert gaps(chart) == [("20.0%", "20.0%"), ("60.0%", "20.0%"), ("80.0%", "20.0%")]


def test_a_days_point_covers_its_day():
    assert gaps(cpu_chart(OVERSIZED, [UsePoint(0, 1, 1, DAY), UsePoint(DAY, 1, 1)], now=DAY + 60)) == []


def test_the_first_sample_is_drawn_at_once_and_no_sample_is_not():
    chart = cpu_chart(OVERSIZED, [UsePoint(HOUR, 1000, 1)], now=HOUR)
    assert parts(chart, "line cpu solid")[0].get("d") == "M0 50L100 50h0"
    assert draw_sizes(OVERSIZED, now=HOUR) == []


def test_both_sizes_are_drawn_and_named_for_what_they_are():
    def limits(task):
        return [limit.text for limit in cpu_chart(task, [UsePoint(0, 1, 1)], now=HOUR).limits]

    assert limits(OVERSIZED) == ["Reserved 2,000", "Advised 240"]
    assert limits(PROVISIONAL) == ["Reserved 500", "Provisional 50"]
    assert limits(task_size("shop")) == ["Reserved and advised 100"]
    assert limits(WITH_CORES) == []
