"""A run's figures as text, JSON and one self-contained page."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sherpa_py.charts.panel import Line, Shading, TimeAxis, panel
from sherpa_py.model.history import HOUR
from sherpa_py.policy.checks import whole
from sherpa_py.simulate.plant import SimulatedRun, Trace
from sherpa_py.simulate.recorded import Past
from sherpa_py.support.text import duration, moment, printable

LISTED_ACTIONS = 200
_YEAR = 365 * 86400


def as_json(trace: Trace, outcome: SimulatedRun, past: Past | None) -> dict[str, Any]:
    start = outcome.counts[0][0]
    document: dict[str, Any] = {
        "UnservedPercent": outcome.unserved_percent,
        "CostRatio": outcome.cost_ratio,
        "Actions": outcome.actions,
        "Timeline": [
            {"Seconds": whole(round(at - start, 3)), "Count": count} for at, count in outcome.counts
        ],
    }
    if past:
        document["AllocationHours"] = outcome.allocation_seconds / HOUR
        document["Real"] = {"AllocationHours": _real_hours(trace, past), "Actions": past.scalings}
    return document


def _real_hours(trace: Trace, past: Past) -> float:
    return past.mean_count * trace.seconds / HOUR


def figures(trace: Trace, outcome: SimulatedRun, past: Past | None) -> list[tuple[str, str]]:
    counts = [count for _, count in outcome.counts]
    unserved = f"{outcome.unserved_percent:.3f}%"
    if outcome.shortfalls:
        seconds_short = sum(end - begin for begin, end in outcome.shortfalls)
        unserved += f", during {duration(max(seconds_short, 1))}"
    cost = "no demand" if outcome.cost_ratio is None else f"{outcome.cost_ratio:.2f} times the demand"
    actions = str(outcome.actions)
    compared = []
    if past:
        actions += f", against {past.scalings} that were made"
        hours = f"{outcome.allocation_seconds / HOUR:,.2f}, against {_real_hours(trace, past):,.2f} that ran"
        compared.append(("Allocation-hours", hours))
    return [
        ("Unserved demand", unserved),
        ("Cost", cost),
        *compared,
        ("Actions", actions),
        ("Count", f"{min(counts)} to {max(counts)}"),
        ("Simulated", duration(trace.seconds)),
    ]


def page(
    title: str,
    trace: Trace,
    outcome: SimulatedRun,
    per_allocation: float,
    settings: Iterable[tuple[str, str]],
    notes: Sequence[str],
    past: Past | None,
) -> str:
    """Returns the report as one HTML page."""
    start = trace.times[0]
    end = trace.times[-1]
    dated = start > _YEAR  # A trace without dates starts near second 0.
    capacity = [(time, serving * per_allocation) for time, serving in (*outcome.servings, (end, 0))]
    demand = list(zip(trace.times, trace.values, strict=True))
    chart = panel(
        "load",
        "Demand and capacity over time",
        TimeAxis(start, end, dated),
        [Line("capacity", capacity, steps=True), Line("demand", demand, filled=True)],
        shadings=[Shading(since, until, "short") for since, until in outcome.shortfalls],
        finest=1e-9 if any(trace.values) else 1,
    )
    pages = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    return pages.get_template("report.html").render(
        title=printable(title),
        figures=figures(trace, outcome, past),
        settings=[(name, printable(value)) for name, value in settings],
        notes=notes,
        dated=dated,
        chart=chart,
        actions=outcome.actions,
        listed=[
            (moment(time) if dated else duration(time - start), before, after)
            for (_, before), (time, after) in pairwise(outcome.counts[: LISTED_ACTIONS + 1])
        ],
    )
