"""What a group's page draws: its use and its count over time."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import ceil
from statistics import median
from typing import NamedTuple

from markupsafe import Markup

from sherpa_py.charts.panel import SHAPES, Label, Line, Shading, TimeAxis, panel
from sherpa_py.kinds.group.decide.prediction import SLOT
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.wording import outlook_of
from sherpa_py.model.history import Point
from sherpa_py.model.report import Report
from sherpa_py.reporting.status import Foreign
from sherpa_py.scaling.spec import Role
from sherpa_py.store.schema import COMPLETED, Event
from sherpa_py.support.text import plural
from sherpa_py.web.ui.times import clock

SHORTEST_SPAN = 60
MOST_TIPS = 100
_WORDS = {Role.OUT: "out above", Role.TARGET: "target", Role.IN: "in below"}


class Chart(NamedTuple):
    start: float
    usage: Markup
    counts: Markup
    limits: list[Label]
    has_forecast: bool
    shapes: dict[str, str] = SHAPES


def draw(
    report: Report, events: Sequence[Event], now: float, period: float, others: Sequence[Foreign] = ()
) -> Chart | None:
    """Draws a report's history, with its policy's limits, its bounds and its forecast."""
    limits = _usage_limits(report)
    points = report.history.points()
    forecast = _forecast(report, points, now)
    bounds = report.description.bounds
    edges = [bounds.floor, bounds.ceiling] if bounds else []
    return chart(points, limits, edges, events, now, period, others, forecast)


def _usage_limits(report: Report) -> list[Label]:
    """Returns the thresholds and targets that apply to the two lines of use that are drawn."""
    basis = report.evaluation.basis
    if not basis or not isinstance(basis.spec, GroupSpec):
        return []
    limits = []
    for rule in basis.spec.rules:
        if rule.signal.own and rule.signal.figure in ("", "avg_memory-allocated"):
            limit = rule.strategy.limit
            text = f"{rule.title} {_WORDS[rule.strategy.role]} {rule.shown(limit)}"
            limits.append(Label(limit, text, rule.signal.query))
    return limits


def _forecast(report: Report, points: list[Point], now: float) -> list[tuple[float, float]]:
    """Returns the forecast's times and counts, from the start of the history to a little after now."""
    basis = report.evaluation.basis
    if not basis or not isinstance(basis.spec, GroupSpec):
        return []
    outlook = outlook_of(basis.spec, report.evaluation.state)
    if not outlook or not points:
        return []
    start = points[0].at
    # A look ahead must not squeeze the history.
    end = now + min(outlook.lead, (now - start) / 3)
    forecast = outlook.points(start, end)
    if not forecast:
        return []
    last_at, last_count = forecast[-1]
    slot_ends = last_at // SLOT * SLOT + SLOT
    return [*forecast, (min(slot_ends, end), last_count)]


def chart(
    points: list[Point],
    limits: list[Label],
    bounds: list[int],
    events: Sequence[Event],
    now: float,
    period: float,
    others: Sequence[Foreign] = (),
    forecast: Sequence[tuple[float, float]] = (),
) -> Chart | None:
    """Draws the panels of use and of the count. Returns None until there are two points to join."""
    if len(points) < 2:
        return None
    start = points[0].at
    end = max(now, points[-1].at)
    span = TimeAxis(start, max(end, start + SHORTEST_SPAN, *(at for at, _ in forecast)))
    points = list(_with_breaks([*points, Point(end)], period))
    # The first point is taken just after the first evaluation, which may have scaled.
    marks = [_mark(event) for event in events if start - period <= event.seconds <= end]
    for other in others:
        if start - period <= other.time <= end:
            marks.append(Label(other.time, f"{clock(other.time)} UTC: {other}", "other"))
    tips = list(_tips(points))
    highest = max(point.allocations or 0 for point in points)
    usage = panel(
        "usage",
        "CPU and memory use over time, as a percentage of the reservation",
        span,
        [Line("memory", [(p.at, p.memory) for p in points]), Line("cpu", [(p.at, p.cpu) for p in points])],
        limits=limits,
        marks=[Label(mark.at) for mark in marks],
        shadings=[*_unknown(points), *tips],
        unit="%",
        reach=100,
        times=False,
    )
    counts = panel(
        "counts",
        f"The count over time, with {plural(len(marks), 'scaling event')}",
        span,
        [
            Line("count", [(p.at, p.allocations) for p in points], steps=True, filled=True),
            Line("forecast", forecast, steps=True),
        ],
        # A ceiling far overhead would flatten the line.
        limits=[Label(bound) for bound in bounds if bound <= 3 * highest + 5],
        marks=marks,
        shadings=tips,
        reach=highest + 1,
    )
    return Chart(start, usage, counts, limits, bool(forecast))


def _with_breaks(points: list[Point], period: float) -> Iterator[Point]:
    """Adds a point with no reading wherever evaluations stopped. The last point only marks the end."""
    usual = max(median(after.at - before.at for before, after in pairwise(points[:-1])), period)
    for point, following in pairwise(points):
        yield point
        if following.at - point.at > 3 * usual + 30:
            yield Point(point.at + usual, point.allocations)
    yield points[-1]


def _mark(event: Event) -> Label:
    done = event.Status == COMPLETED
    details = event.Details
    verb = "scaled" if done else "failed to scale"
    text = f"{verb} {details.Direction} by {details.Count}"
    if isinstance(event.To, int):
        text += f", from {event.From} to {event.To}"
    kind = details.Direction if done else "failed"
    return Label(event.seconds, f"{clock(event.seconds)} UTC: {text}", kind)


def _unknown(points: list[Point]) -> Iterator[Shading]:
    """Yields a shading over each stretch with no reading."""
    for unknown, run in groupby(pairwise(points), key=lambda pair: _has_no_reading(pair[0])):
        if unknown:
            times = [point.at for pair in run for point in pair]
            yield Shading(times[0], times[-1], "unknown")


def _has_no_reading(point: Point) -> bool:
    return point.cpu is None and point.memory is None


def _percent(use: float | None) -> str:
    return "unknown" if use is None else f"{use:.0f}%"


def _tips(points: list[Point]) -> Iterator[Shading]:
    """Yields up to `MOST_TIPS` shadings, which show their values under the pointer."""
    stride = ceil(len(points) / MOST_TIPS)
    for point, following in pairwise([*points[:-1:stride], points[-1]]):
        cpu = _percent(point.cpu)
        memory = _percent(point.memory)
        count = "unknown" if point.allocations is None else point.allocations
        text = f"{clock(point.at)} UTC: count {count}, CPU {cpu}, memory {memory}"
        yield Shading(point.at, following.at, "tip", text)
