"""What a group's chart draws."""

from types import SimpleNamespace
from xml.etree.ElementTree import fromstring

import pytest

from sherpa_py.charts.panel import Label, Line, TimeAxis, panel
from sherpa_py.model.decision import Evaluation
from sherpa_py.model.history import History
from sherpa_py.model.limits import Bounds
from sherpa_py.model.logic import Description
from sherpa_py.store.schema import COMPLETED, FAILED, FROM_API, Event, EventDetails
from sherpa_py.web.ui.chart import Point, chart, draw


def drawn(points, now, events=(), bounds=()):
    """`points` are (time, count, CPU)."""
    return chart([Point(*point) for point in points], [], bounds, events, now, period=10)


def parts(svg, kind):
    return [part for part in fromstring(svg).iter() if part.get("class", "").strip() == kind]


def path(svg, kind):
    return parts(svg, kind)[0].get("d")


def texts(svg, kind):
    return list(parts(svg, kind)[0].itertext())


def hatched(svg):
    return [(float(band.get("x")[:-1]), float(band.get("width")[:-1])) for band in parts(svg, "unknown")]


def event(seconds, direction, status=COMPLETED):
    return Event("id", "", FROM_API, seconds * 10**9, status, EventDetails(1, direction))


def test_an_unknown_reading_is_a_gap_and_not_zero():
    usage = drawn([(0, 1, 50), (10, 1, 60), (20, 1, None), (30, 1, None), (40, 1, 0)], now=100).usage
    assert (path(usage, "line cpu"), path(usage, "line memory")) == ("M0 50L10 40h0M40 100h0", "")
    assert hatched(usage) == [(20, 20)]


def test_an_unknown_count_is_a_gap_too():
    counts = drawn([(0, 1, 50), (25, None, None), (50, 3, 50)], now=100).counts
    assert path(counts, "line count") == "M0 75L25 75h0M50 25L100 25h0"
    assert path(counts, "area count") == "M0 75L25 75V100H0ZM50 25L100 25V100H50Z"
    assert "count unknown" in counts
    assert path(drawn([(0, None, None), (25, None, None)], now=100).counts, "line count") == ""


def test_a_time_without_evaluations_is_a_gap_too():
    usage = drawn([(time, 1, 50) for time in (0, 10, 20, 480, 490, 500)], now=1000).usage
    assert path(usage, "line cpu").count("M") == 2
    assert hatched(usage) == [(3, 45), (51, 49)]


def test_the_count_steps_and_only_events_in_view_are_marked():
    events = [event(-500, "out"), event(50, "out"), event(70, "in", FAILED)]
    counts = drawn([(0, 1, 50), (50, 3, 50)], now=100, events=events).counts
    assert path(counts, "line count") == "M0 75L50 75L50 25L100 25h0"
    marks = [(mark.get("x"), mark[0].get("class")) for mark in fromstring(counts).findall("g/svg")]
    assert marks == [("50.0%", "mark out"), ("70.0%", "mark failed")]


def test_the_axes_reach_an_overload_but_not_a_distant_ceiling():
    history = History(0)
    for time, cpu in ((0, 50), (10, 340)):
        history = history.with_point(time, 2, {"cpu": cpu}, most=720)
    description = Description("Staying at 1.", count=1, bounds=Bounds(1, 1000))
    made = draw(
        SimpleNamespace(history=history, evaluation=Evaluation(10, None), description=description),
        [],
        10,
        period=10,
    )
    assert texts(made.usage, "grid")[-1] == "400%"
    assert [limit[0].get("y1") for limit in parts(made.counts, "limit")] == ["66.67%"]


def test_a_forecast_is_a_step_line_that_runs_past_now():
    points = [Point(0, 1), Point(60, 1)]
    counts = chart(points, [], [], [], 60, 10, forecast=[(0, 1), (80, 4), (100, 4)]).counts
    assert (path(counts, "line forecast"), path(counts, "line count")) == (
        "M0 75L80 75L80 0L100 0h0",
        "M0 75L60 75h0",
    )


def test_one_point_makes_no_chart():
    assert drawn([(0, 1, 50)], now=10) is None


@pytest.mark.parametrize(
    ("span", "first_times"),
    [
        (TimeAxis(7, 67), ["00:00:15", "00:00:30"]),
        (TimeAxis(7, 6 * 3600), ["01:00", "02:00"]),
        (TimeAxis(7, 86400), ["Jan 01 06:00", "Jan 01 12:00"]),
        (TimeAxis(7, 7 * 86400), ["1970-01-02", "1970-01-03"]),
        (TimeAxis(7, 3607, dated=False), ["0s", "10m"]),
    ],
)
def test_times_are_round_and_suit_the_span(span, first_times):
    assert texts(panel("", "", span, []), "times")[:2] == first_times


def test_a_panel_shows_small_values_and_keeps_text_as_text():
    svg = panel("", '"<', TimeAxis(0, 1), [Line("a", [(0, 0.25)])], limits=[Label(0.1, "<b>")], finest=1e-9)
    assert texts(svg, "grid") == ["0", "0.05", "0.1", "0.15", "0.2", "0.25"]
    assert texts(svg, "limit") == ["<b>"]
