from types import SimpleNamespace

from sherpa_py.decide.model import Bounds, Decision, Evaluation
from sherpa_py.decide.reasons import Reason
from sherpa_py.engine.history import History
from sherpa_py.store.records import COMPLETED, FAILED, FROM_API, Event, EventDetails
from sherpa_py.web.ui.chart import Band, draw


def chart(points, now, events=(), bounds=None):
    """`points` are (time, count, CPU)."""
    history = History(0)
    for time, count, cpu in points:
        history.add(time, count, cpu, None, most=720)
    evaluation = Evaluation(now, Decision(1, Reason.STEADY, 1, 1, bounds))
    return draw(SimpleNamespace(history=history, evaluation=evaluation), events, now, period=10)


def event(seconds, direction, status=COMPLETED):
    return Event("id", "", FROM_API, seconds * 10**9, status, EventDetails(1, direction))


def test_an_unknown_reading_is_a_gap_and_not_zero():
    drawn = chart([(0, 1, 50), (10, 1, 60), (20, 1, None), (30, 1, None), (40, 1, 0)], now=100)
    assert drawn.usage.lines == {"cpu": "M0.0 50.0h0L10.0 40.0M40.0 100.0h0", "memory": ""}
    assert drawn.unknown[0] == Band(20, 20)


def test_a_time_without_evaluations_is_a_gap_too():
    drawn = chart([(time, 1, 50) for time in (0, 10, 20, 480, 490, 500)], now=1000)
    assert drawn.usage.lines["cpu"].count("M") == 2
    assert drawn.unknown == [Band(3, 45), Band(51, 49)]


def test_the_count_steps_and_only_events_in_view_are_marked():
    events = [event(-500, "out"), event(50, "out"), event(70, "in", FAILED)]
    drawn = chart([(0, 1, 50), (50, 3, 50)], now=100, events=events)
    assert drawn.counts.lines["count"] == "M0.0 75.0H50.0V25.0H100.0"
    assert [(mark.at, mark.kind) for mark in drawn.events] == [(50, "out"), (70, "failed")]


def test_the_axes_reach_an_overload_but_not_a_distant_ceiling():
    drawn = chart([(0, 2, 50), (10, 2, 340)], now=10, bounds=Bounds(1, 1000))
    assert drawn.usage.ticks[-1].text == "400%"
    assert [limit.text for limit in drawn.counts.limits] == ["1"]


def test_one_point_makes_no_chart():
    assert chart([(0, 1, 50)], now=10) is None
