"""Values over time as one SVG element. The page gives it its size and colours, by each part's `kind`.

Places are percentages of the panel, so it fits any width while its text keeps its size.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import count, groupby, pairwise, takewhile
from math import ceil, floor, log10
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sherpa_py.support.text import duration

SHAPES = {
    "out": "M-5 4 0-5 5 4z",
    "in": "M-5-4 0 5 5-4z",
    "failed": "M-4-4 4 4M4-4-4 4",
    "other": "M-5 0 0-5 5 0 0 5z",
}
MOST_TIMES = 7
_DAY = 86400
_TIME_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY_STEPS = (1, 2, 4, 7, 14, 30, 60, 120, 180)
_templates = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)


class Line(NamedTuple):
    kind: str
    points: Sequence[tuple[float, float | None]]  # time and value; None leaves a gap
    steps: bool = False  # each value holds until the next point
    filled: bool = False


class Label(NamedTuple):
    """A limit at a value, or a mark at a time. A mark whose kind is in SHAPES gets that shape."""

    at: float
    text: str = ""
    kind: str = ""


class Shading(NamedTuple):
    start: float
    end: float
    kind: str
    text: str = ""


class TimeAxis(NamedTuple):
    """The stretch of time that a panel shows."""

    start: float
    end: float
    dated: bool = True  # or else its times are told from the start
    zone: tzinfo = UTC

    def place(self, time: float) -> float:
        """Returns how far from the left a time is, in percent."""
        return round(max(100 * (time - self.start) / (self.end - self.start), 0), 2)

    def ticks(self) -> Iterator[Label]:
        """Yields the labels of the time axis."""
        steps = (*_TIME_STEPS, *(days * _DAY for days in _DAY_STEPS))
        step = next((step for step in steps if (self.end - self.start) / step <= MOST_TIMES), steps[-1])
        labels = self._round_times(step) if self.dated else self._spans(step)
        # Further right, the text would not fit.
        return takewhile(lambda label: self.place(label.at) <= 97, labels)

    def _spans(self, step: int) -> Iterator[Label]:
        for at in count(self.start, step):
            yield Label(at, duration(at - self.start), _tick_kind(at, step))

    def _round_times(self, step: int) -> Iterator[Label]:
        """Yields the times that are round on the zone's clocks, also after those are put forward or back."""
        form = _time_format(step)
        offset = self._offset(self.start)
        first = self.start + -(self.start + offset) % step
        for steady in count(first, step):
            change = self._offset(steady) - offset
            at = steady - change if step > abs(change) else steady
            text = f"{datetime.fromtimestamp(at, self.zone):{form}}"
            yield Label(at, text, _tick_kind(steady + offset, step))

    def _offset(self, time: float) -> float:
        offset = datetime.fromtimestamp(time, self.zone).utcoffset() or timedelta()
        return offset.total_seconds()


def _tick_kind(time: float, step: int) -> str:
    """Every other tick is a minor one, which a narrow screen leaves out."""
    return "minor" if time // step % 2 else ""


def _time_format(step: int) -> str:
    if step >= _DAY:
        return "%F"
    if step >= 7200:
        return "%b %d %R"
    if step >= 60:
        return "%R"
    return "%T"


def panel(
    kind: str,
    description: str,
    span: TimeAxis,
    lines: Sequence[Line],
    *,
    limits: Sequence[Label] = (),
    marks: Sequence[Label] = (),
    shadings: Sequence[Shading] = (),
    unit: str = "",
    reach: float = 0,
    finest: float = 1,
    times: bool = True,
) -> Markup:
    """Draws the lines over a span of time.

    The axis runs from 0 to a round number past the values and `reach`, in steps of `finest` or more.
    """
    values = (value or 0 for line in lines for _, value in line.points)
    highest = max(reach, finest, *values, *(limit.at for limit in limits))
    levels = _levels(highest, finest)

    def y(value: float) -> float:
        return round(100 * (1 - value / levels[-1]), 2)

    def placed(run: list[tuple[float, float]]) -> list[str]:
        return _thinned((span.place(at), y(value)) for at, value in run)

    runs = [[placed(run) for run in _runs(line)] for line in lines]
    drawn = _templates.get_template("panel.html").render(
        kind=kind,
        description=description,
        x=span.place,
        y=y,
        levels=[Label(level, _level_text(level) + unit) for level in levels],
        times=span.ticks() if times else (),
        lines=zip(lines, runs, strict=True),
        limits=limits,
        marks=marks,
        shapes=SHAPES,
        has_tips=any(shading.text for shading in shadings),
        shadings=_distinct(shadings, span),
    )
    return Markup(drawn)


def _levels(highest: float, finest: float) -> list[float]:
    """Returns the values of the grid's lines: about five steps, each 1, 2 or 5 times a power of ten."""
    rough_step = max(highest / 5, finest)
    power = 10.0 ** floor(log10(rough_step))
    step = next((size * power for size in (1, 2, 5) if size * power >= rough_step), 10 * power)
    return [step * number for number in range(ceil(highest / step) + 1)]


def _level_text(level: float) -> str:
    return f"{level:,.0f}" if 100 <= level < 1e7 else f"{level:g}"


def _distinct(shadings: Sequence[Shading], span: TimeAxis) -> Iterable[Shading]:
    """Of shadings too narrow to tell apart, one is enough."""
    by_place = {}
    for shading in shadings:
        left = round(span.place(shading.start), 1)
        right = round(span.place(shading.end), 1)
        by_place[shading.kind, left, right] = shading
    return by_place.values()


def _runs(line: Line) -> Iterator[list[tuple[float, float]]]:
    """Yields the stretches between a line's gaps."""
    points = line.points
    if line.steps:
        points = [(at, value) for (since, value), (until, _) in pairwise(points) for at in (since, until)]
    for _, run in groupby(points, key=lambda point: point[1] is None):
        if known := [(at, value) for at, value in run if value is not None]:
            yield known


def _thinned(places: Iterable[tuple[float, float]]) -> list[str]:
    """Keeps the first, last and extreme points in each of 1,000 columns, which draw the same line as all."""
    kept = []
    for _, group in groupby(places, key=lambda place: floor(10 * place[0])):
        column = list(group)
        heights = [height for _, height in column]
        chosen = {0, heights.index(min(heights)), heights.index(max(heights)), len(column) - 1}
        kept += [column[index] for index in sorted(chosen)]
    without_repeats = (place for place, _ in groupby(kept))
    return [f"{x:g} {y:g}" for x, y in without_repeats]
