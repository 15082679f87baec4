"""A group's history as shapes. Places are percentages of a panel, so the chart fits any width."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import ceil, floor, log10
from statistics import median
from typing import NamedTuple

from sherpa_py.engine.history import Point
from sherpa_py.engine.report import Report
from sherpa_py.policy.model import Policy
from sherpa_py.store.records import COMPLETED, Event
from sherpa_py.web.ui.render import clock

SHORTEST_SPAN = 60
MOST_TICKS = 7
MOST_TIPS = 100
_TIME_STEPS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200)


class Label(NamedTuple):
    at: float
    text: str
    kind: str = ""


class Band(NamedTuple):
    at: float
    width: float
    text: str = ""


class Panel(NamedTuple):
    lines: dict[str, str]  # SVG paths, by series
    ticks: list[Label]
    limits: list[Label]


class Chart(NamedTuple):
    start: float
    usage: Panel
    counts: Panel
    times: list[Label]
    events: list[Label]
    unknown: list[Band]
    tips: list[Band]


class _Axis(NamedTuple):
    first: float
    last: float

    def place(self, value: float) -> float:
        return round(100 * (value - self.first) / (self.last - self.first), 2)


def draw(report: Report, events: Sequence[Event], now: float, period: float) -> Chart | None:
    """None until there are two points to join."""
    points = report.history.points()
    if len(points) < 2:
        return None
    points = list(_with_breaks(points, now, period))
    start, end = points[0][0], max(now, points[-1][0])
    time = _Axis(start, max(end, start + SHORTEST_SPAN))
    # Each point holds until the next one.
    edges = [time.place(at) for at in (*(point[0] for point in points), end)]
    bounds = report.evaluation.decision.bounds
    return Chart(
        start,
        _usage(points, edges, report.evaluation.policy),
        _count(points, edges, [bounds.floor, bounds.ceiling] if bounds else []),
        _times(time),
        # The first point is taken just after the first evaluation, which may have scaled.
        [_marker(event, time) for event in events if start - period <= event.seconds <= end],
        list(_unknown(points, edges)),
        list(_tips(points, edges)),
    )


def _with_breaks(points: list[Point], now: float, period: float) -> Iterator[Point]:
    """Where evaluations stopped for a while, nothing is known either."""
    times = [point[0] for point in points]
    usual = max(median(after - before for before, after in pairwise(times)), period)
    for point, following in zip(points, [*times[1:], now], strict=True):
        yield point
        if following - point[0] > 3 * usual + 30:
            yield point[0] + usual, point[1], None, None


def _usage(points: list[Point], edges: list[float], policy: Policy | None) -> Panel:
    series = {"memory": [point[3] for point in points], "cpu": [point[2] for point in points]}
    limits = list(_thresholds(policy)) if policy else []
    readings = [value for values in series.values() for value in values if value is not None]
    axis, ticks = _upright(max(100, *readings, *(limit.at for limit in limits), 0), "%")
    return Panel(
        {name: _line(edges, values, axis) for name, values in series.items()},
        ticks,
        [limit._replace(at=axis.place(limit.at)) for limit in limits],
    )


def _thresholds(policy: Policy) -> Iterator[Label]:
    for resource, name in (("cpu", "CPU"), ("memory", "memory")):
        for words, key in (
            ("out above", f"scale_out_{resource}_percentage_threshold"),
            ("target", f"target_{resource}_percentage"),
            ("in below", f"scale_in_{resource}_percentage_threshold"),
        ):
            if value := getattr(policy, key):
                yield Label(value, f"{name} {words} {value:g}%", resource)


def _line(edges: list[float], values: list[float | None], axis: _Axis) -> str:
    """The pen lifts at an unknown reading. `h0` leaves a dot where a reading stands alone."""
    parts, drawing = [], False
    for x, value in zip(edges, values, strict=False):
        if value is not None:
            parts.append(f"L{x} {axis.place(value)}" if drawing else f"M{x} {axis.place(value)}h0")
        drawing = value is not None
    return "".join(parts)


def _count(points: list[Point], edges: list[float], bounds: list[int]) -> Panel:
    highest = max(point[1] or 0 for point in points)
    # A ceiling far overhead would flatten the line.
    near = [value for value in bounds if value <= 3 * highest + 5]
    axis, ticks = _upright(max([highest + 1, *near]), "")
    line = area = ""
    for known, run in groupby(range(len(points)), key=lambda index: points[index][1] is not None):
        if known:
            indexes = list(run)
            levels = groupby(indexes, key=lambda index: axis.place(points[index][1] or 0))
            (left, top), *steps = ((edges[next(level)], y) for y, level in levels)
            part = f"M{left} {top}{''.join(f'H{x}V{y}' for x, y in steps)}H{edges[indexes[-1] + 1]}"
            line, area = line + part, f"{area}{part}V100H{left}Z"
    limits = [Label(axis.place(value), str(value)) for value in near]
    return Panel({"area": area, "count": line}, ticks, limits)


def _upright(highest: float, unit: str) -> tuple[_Axis, list[Label]]:
    """An axis from a round number down to 0, since SVG counts from the top."""
    rough = max(highest / 5, 1)
    power = 10 ** floor(log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
    top = ceil(highest / step) * step
    axis = _Axis(top, 0)
    return axis, [Label(axis.place(value), f"{value}{unit}") for value in range(0, top + 1, step)]


def _times(time: _Axis) -> list[Label]:
    step = next((s for s in _TIME_STEPS if (time.last - time.first) / s <= MOST_TICKS), _TIME_STEPS[-1])
    ticks = range(ceil(time.first / step) * step, floor(time.last) + 1, step)
    form = "%H:%M:%S" if step < 60 else "%H:%M"
    # A narrow screen leaves out the minor ones.
    labels = [Label(time.place(at), clock(at, form), "minor" if at // step % 2 else "") for at in ticks]
    return [label for label in labels if label.at <= 97]


def _marker(event: Event, time: _Axis) -> Label:
    done, details = event.Status == COMPLETED, event.Details
    verb = "scaled" if done else "failed to scale"
    text = f"{clock(event.seconds)} UTC: {verb} {details.Direction} by {details.Count}"
    return Label(max(time.place(event.seconds), 0), text, details.Direction if done else "failed")


def _unknown(points: list[Point], edges: list[float]) -> Iterator[Band]:
    for unknown, run in groupby(range(len(points)), key=lambda index: points[index][2:] == (None, None)):
        if unknown:
            indexes = list(run)
            left, right = edges[indexes[0]], edges[indexes[-1] + 1]
            yield Band(left, round(right - left, 2))


def _tips(points: list[Point], edges: list[float]) -> Iterator[Band]:
    stride = ceil(len(points) / MOST_TIPS)
    for index in range(0, len(points), stride):
        at, count, *readings = points[index]
        cpu, memory = ("unknown" if value is None else f"{value:.0f}%" for value in readings)
        width = round(edges[min(index + stride, len(points))] - edges[index], 2)
        yield Band(
            edges[index],
            width,
            f"{clock(at)} UTC: count {'unknown' if count is None else count}, CPU {cpu}, memory {memory}",
        )
