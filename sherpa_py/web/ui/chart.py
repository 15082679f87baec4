"""What a group's page draws: its use and its count over time."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import ceil
from statistics import median
from typing import NamedTuple

from markupsafe import Markup

from sherpa_py.charts.panel import SHAPES, Band, Label, Line, Span, panel
from sherpa_py.decide.forecast import SLOT
from sherpa_py.decide.spec import Role
from sherpa_py.reporting.history import Point
from sherpa_py.reporting.report import Report
from sherpa_py.reporting.status import Foreign
from sherpa_py.store.records import COMPLETED, Event
from sherpa_py.support.text import plural
from sherpa_py.web.ui.render import clock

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
    spec, bounds = report.evaluation.spec, report.evaluation.decision.bounds
    limits = [
        Label(
            r.strategy.limit,
            f"{r.title} {_WORDS[r.strategy.role]} {r.shown(r.strategy.limit)}",
            r.signal.query,
        )
        for r in (spec.rules if spec else ())
        if r.signal.own and r.signal.figure in ("", "avg_memory-allocated")
    ]
    points, outlook = report.history.points(), report.evaluation.forecast
    # A look ahead must not squeeze the history.
    ahead = min(outlook.lead, (now - points[0].at) / 3) if outlook and points else 0
    forecast = outlook.points(points[0].at, now + ahead) if outlook and points else []
    if forecast:
        forecast.append((min(forecast[-1][0] // SLOT * SLOT + SLOT, now + ahead), forecast[-1][1]))
    edges = [bounds.floor, bounds.ceiling] if bounds else []
    return chart(points, limits, edges, events, now, period, others, forecast)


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
    """None until there are two points to join."""
    if len(points) < 2:
        return None
    start, end = points[0].at, max(now, points[-1].at)
    span = Span(start, max(end, start + SHORTEST_SPAN, *(at for at, _ in forecast)))
    points = list(_with_breaks([*points, Point(end)], period))
    # The first point is taken just after the first evaluation, which may have scaled.
    marks = [_mark(event) for event in events if start - period <= event.seconds <= end]
    marks += (
        Label(o.time, f"{clock(o.time)} UTC: {o}", "other") for o in others if start - period <= o.time <= end
    )
    tips = list(_tips(points))
    highest = max(point.allocations or 0 for point in points)
    usage = panel(
        "usage",
        "CPU and memory use over time, as a percentage of the reservation",
        span,
        [Line("memory", [(p.at, p.memory) for p in points]), Line("cpu", [(p.at, p.cpu) for p in points])],
        limits=limits,
        marks=[Label(mark.at) for mark in marks],
        bands=[*_unknown(points), *tips],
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
        bands=tips,
        reach=highest + 1,
    )
    return Chart(start, usage, counts, limits, bool(forecast))


def _with_breaks(points: list[Point], period: float) -> Iterator[Point]:
    """Where evaluations stopped for a while, no reading is known either. The last point only ends them."""
    usual = max(median(after.at - before.at for before, after in pairwise(points[:-1])), period)
    for point, following in pairwise(points):
        yield point
        if following.at - point.at > 3 * usual + 30:
            yield Point(point.at + usual, point.allocations)
    yield points[-1]


def _mark(event: Event) -> Label:
    done, details = event.Status == COMPLETED, event.Details
    text = f"{'scaled' if done else 'failed to scale'} {details.Direction} by {details.Count}"
    if isinstance(event.To, int):
        text += f", from {event.From} to {event.To}"
    return Label(
        event.seconds, f"{clock(event.seconds)} UTC: {text}", details.Direction if done else "failed"
    )


def _unknown(points: list[Point]) -> Iterator[Band]:
    for unknown, run in groupby(pairwise(points), key=lambda pair: pair[0].cpu is pair[0].memory is None):
        if unknown:
            times = [point.at for pair in run for point in pair]
            yield Band(times[0], times[-1], "unknown")


def _tips(points: list[Point]) -> Iterator[Band]:
    for point, following in pairwise([*points[: -1 : ceil(len(points) / MOST_TIPS)], points[-1]]):
        cpu, memory = ("unknown" if use is None else f"{use:.0f}%" for use in (point.cpu, point.memory))
        count = "unknown" if point.allocations is None else point.allocations
        text = f"{clock(point.at)} UTC: count {count}, CPU {cpu}, memory {memory}"
        yield Band(point.at, following.at, "tip", text)
