"""A run's figures as text, JSON and one self-contained page."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby, pairwise
from math import floor, log10
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sherpa_py.policy.checks import whole
from sherpa_py.simulate.plant import Outcome, Trace
from sherpa_py.support.text import duration, moment, printable

Point = tuple[float, float]

WIDTH, HEIGHT = 1000, 340
LISTED_ACTIONS = 200
_DAY = 86400
_TIME_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY_STEPS = (1, 2, 4, 7, 14, 30, 60, 120, 180)
_MOST_LABELS = 8


def as_json(outcome: Outcome) -> dict[str, Any]:
    start = outcome.counts[0][0]
    return {
        "UnservedPercent": outcome.unserved_percent,
        "CostRatio": outcome.cost_ratio,
        "Actions": outcome.actions,
        "Timeline": [{"Seconds": whole(round(at - start, 3)), "Count": n} for at, n in outcome.counts],
    }


def figures(trace: Trace, outcome: Outcome) -> list[tuple[str, str]]:
    counts = [count for _, count in outcome.counts]
    unserved = f"{outcome.unserved_percent:.3f}%"
    if outcome.shortfalls:
        unserved += f", during {duration(max(sum(end - begin for begin, end in outcome.shortfalls), 1))}"
    cost = "no demand" if outcome.cost_ratio is None else f"{outcome.cost_ratio:.2f} times the demand"
    return [
        ("Unserved demand", unserved),
        ("Cost", cost),
        ("Actions", str(outcome.actions)),
        ("Count", f"{min(counts)} to {max(counts)}"),
        ("Simulated", duration(trace.seconds)),
    ]


def page(
    title: str,
    trace: Trace,
    outcome: Outcome,
    per_allocation: float,
    settings: Iterable[tuple[str, str]],
    notes: Sequence[str],
) -> str:
    start, end = trace.times[0], trace.times[-1]
    dated = start > 365 * _DAY
    capacity = [
        (time, serving * per_allocation)
        for (since, serving), (until, _) in pairwise([*outcome.servings, (end, 0)])
        for time in (since, until)
    ]
    levels = _levels(max(*trace.values, *(value for _, value in capacity)))

    def x(time: float) -> float:
        return round(WIDTH * (time - start) / trace.seconds, 1)

    def y(value: float) -> float:
        return round(HEIGHT * (1 - value / levels[-1]), 1)

    def line(points: Iterable[Point]) -> str:
        return " ".join(f"{a:g},{b:g}" for a, b in _thinned((x(time), y(value)) for time, value in points))

    pages = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    return pages.get_template("report.html").render(
        title=printable(title),
        figures=figures(trace, outcome),
        settings=[(name, printable(value)) for name, value in settings],
        notes=notes,
        width=WIDTH,
        height=HEIGHT,
        dated=dated,
        demand=line(zip(trace.times, trace.values, strict=True)),
        capacity=line(capacity),
        shortfalls=sorted({(floor(x(a)), max(round(x(b) - x(a)), 2)) for a, b in outcome.shortfalls}),
        levels=[(y(level), f"{level:,.0f}" if 100 <= level < 1e7 else f"{level:g}") for level in levels],
        times=[(x(time), label) for time, label in _time_labels(trace, dated)],
        actions=outcome.actions,
        listed=[
            (moment(time) if dated else duration(time - start), before, after)
            for (_, before), (time, after) in pairwise(outcome.counts[: LISTED_ACTIONS + 1])
        ],
    )


def _thinned(points: Iterable[Point]) -> Iterator[Point]:
    """Each pixel column's first, last and extreme points, which draw the same line as all of them."""
    for _, group in groupby(points, key=lambda point: floor(point[0])):
        column = list(group)
        heights = [height for _, height in column]
        kept = {0, heights.index(min(heights)), heights.index(max(heights)), len(column) - 1}
        yield from (column[i] for i in sorted(kept))


def _levels(peak: float) -> list[float]:
    """Round values from 0 to just above the peak."""
    peak = max(peak, 1e-9) if peak else 1
    unit = 10.0 ** floor(log10(peak / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if peak / (unit * factor) <= 6)
    return [step * i for i in range(floor(peak / step) + 2)]


def _time_labels(trace: Trace, dated: bool) -> Iterator[tuple[float, str]]:
    steps = (*_TIME_STEPS, *(days * _DAY for days in _DAY_STEPS))
    step = next((step for step in steps if trace.seconds / step <= _MOST_LABELS), steps[-1])
    form = "%Y-%m-%d" if step >= _DAY else "%b %d %H:%M" if step >= 60 else "%H:%M:%S"
    start = trace.times[0]
    time = start + (-start % step if dated else 0)
    while time <= trace.times[-1]:
        yield time, datetime.fromtimestamp(time, UTC).strftime(form) if dated else duration(time - start)
        time += step
