"""What a group's chart draws."""

from datetime import UTC
from types import SimpleNamespace
from xml.etree.ElementTree import fromstring

import pytest

from sherpa_py.charts.panel import Label, Line, TimeAxis, panel
from sherpa_py.model.decision import Evaluation
from sherpa_py.model.history import Slot
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Bounds
from sherpa_py.model.logic import Description
from sherpa_py.reporting.events.listing import listed_action
from sherpa_py.store.schema import COMPLETED, FAILED, FROM_API, Event, EventDetails
from sherpa_py.web.ui.chart import chart, draw
from sherpa_py.web.ui.chart_marks import marks_of


def slot(start, end, count, cpu=None, reason="steady"):
    return Slot(start, end, reason, end - start, count, count, cpu=cpu)


def drawn(slots, now, events=()):
    """Each of the slots is a start, an end, a count and a use of CPU."""
    return chart([slot(*each) for each in slots], [], [], marks_of(events), slots[0][0], now)


def parts(svg, kind):
    return [part for part in fromstring(svg).iter() if part.get("class", "").strip() == kind]


def path(svg, kind):
    return parts(svg, kind)[0].get("d")


def texts(svg, kind):
    return list(parts(svg, kind)[0].itertext())


def hatched(svg):
    return [(float(band.get("x")[:-1]), float(band.get("width")[:-1])) for band in parts(svg, "unknown")]


def event(seconds, direction, status=COMPLETED):
    stored = Event("id", "", FROM_API, seconds * 10**9, status, EventDetails(1, direction))
    return listed_action(TargetKey("default", "shop", "web"), stored)


def tips(svg):
    return ["".join(tip.itertext()) for tip in parts(svg, "tip")]


def test_an_unknown_reading_is_a_gap_and_not_zero():
    usage = drawn([(0, 10, 1, 50), (10, 20, 1, 60), (20, 40, 1, None), (40, 100, 1, 0)], now=100).usage
    assert (path(usage, "line cpu"), path(usage, "line memory")) == ("M0 50L10 40h0M40 100L100 100h0", "")
    assert hatched(usage) == [(20, 20)]


def test_an_unknown_count_is_a_gap_too():
    counts = drawn([(0, 25, 1, 50), (25, 50, None), (50, 100, 3, 50)], now=100).counts
    assert path(counts, "line count") == "M0 75L25 75h0M50 25L100 25h0"
    assert path(counts, "area count") == "M0 75L25 75V100H0ZM50 25L100 25V100H50Z"
    assert "count unknown" in counts
    assert path(drawn([(0, 25, None), (25, 100, None)], now=100).counts, "line count") == ""


def test_a_time_without_evaluations_is_a_gap_too():
    made = drawn([(0, 30, 1, 50), (480, 510, 1, 50)], now=1000)
    assert path(made.usage, "line cpu").count("M") == path(made.counts, "line count").count("M") == 2
    assert hatched(made.usage) == [(3, 45), (51, 49)]
    assert tips(made.usage)[1] == "1970-01-01 00:00:30 UTC, for 8m: it was not evaluated"


def test_the_count_steps_and_only_events_in_view_are_marked():
    events = [event(-500, "out"), event(50, "out"), event(70, "in", FAILED)]
    counts = drawn([(0, 50, 1, 50), (50, 100, 3, 50)], now=100, events=events).counts
    assert path(counts, "line count") == "M0 75L50 75L50 25L100 25h0"
    marks = [(mark.get("x"), mark[0].get("class")) for mark in fromstring(counts).findall("g/svg")]
    assert marks == [("50.0%", "mark out"), ("70.0%", "mark failed")]


def test_two_weeks_of_slots_and_events_make_a_small_chart_that_keeps_a_short_trouble():
    slots = [(600 * n, 600 * n + 600, 1 + n % 2, 50, "at_max" if n == 999 else "steady") for n in range(2016)]
    events = [event(600 * n, "out" if n % 2 else "in") for n in range(2016)]
    counts = drawn(slots, now=14 * 86400, events=events).counts
    assert len(tips(counts)) == 100 and len(fromstring(counts).findall("g/svg")) <= 202
    assert len(parts(counts, "stuck")) == 1
    (troubled,) = (tip for tip in tips(counts) if "at max" in tip)
    assert troubled.endswith("for 3h20m: count up to 2 (mean 1.5), CPU 50%, memory unknown, at max")


def test_the_axes_reach_an_overload_but_not_a_distant_ceiling():
    description = Description("Staying at 1.", count=1, bounds=Bounds(1, 1000))
    report = SimpleNamespace(evaluation=Evaluation(10, None), description=description)
    made = draw(report, [slot(0, 10, 2, 50), slot(10, 20, 2, 340)], [], 0, 20, UTC)
    assert texts(made.usage, "grid")[-1] == "400%"
    assert [limit[0].get("y1") for limit in parts(made.counts, "limit")] == ["66.67%"]


def test_a_forecast_is_a_step_line_that_runs_past_now():
    counts = chart([slot(0, 60, 1)], [], [], [], 0, 60, forecast=[(0, 1), (80, 4), (100, 4)]).counts
    assert (path(counts, "line forecast"), path(counts, "line count")) == (
        "M0 75L80 75L80 0L100 0h0",
        "M0 75L60 75h0",
    )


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
