"""What a group's page draws: its use, its count and its trouble over time."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, tzinfo
from itertools import groupby, pairwise
from typing import NamedTuple

from markupsafe import Markup

from sherpa_py.charts.panel import SHAPES, Label, Line, Shading, TimeAxis, panel
from sherpa_py.kinds.group.decide.prediction import SLOT
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.wording import outlook_of
from sherpa_py.model.history import DAY, HOUR, KEPT_FOR, Slot, in_parts
from sherpa_py.model.reasons import TROUBLE
from sherpa_py.model.report import Report
from sherpa_py.scaling.spec import Role
from sherpa_py.support.text import duration, moment, plural

RANGES = {"1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY, "14d": KEPT_FOR}
USUAL_RANGE = "6h"
SHORTEST_SPAN = 60
SHORTEST_GAP = 1  # seconds between two slots; less is only rounding
MOST_TIPS = 100
MOST_MARKS = 200
_UNWATCHED = ""  # the reason of a time without evaluations
_WORDS = {Role.OUT: "out above", Role.TARGET: "target", Role.IN: "in below"}


class Chart(NamedTuple):
    start: float
    usage: Markup
    counts: Markup
    limits: list[Label]
    has_forecast: bool
    shapes: dict[str, str] = SHAPES


def draw(
    report: Report, slots: Sequence[Slot], marks: Sequence[Label], since: float, now: float, zone: tzinfo
) -> Chart | None:
    """Draws a target's history, with its policy's limits, its bounds and its forecast."""
    if not slots:
        return None
    start = max(slots[0].start, since)
    bounds = report.description.bounds
    edges = [bounds.floor, bounds.ceiling] if bounds else []
    forecast = _forecast(report, start, now)
    return chart(slots, _usage_limits(report), edges, marks, start, now, zone, forecast)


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


def _forecast(report: Report, start: float, now: float) -> list[tuple[float, float]]:
    """Returns the forecast's times and counts, from the start of the chart to a little after now."""
    basis = report.evaluation.basis
    if not basis or not isinstance(basis.spec, GroupSpec):
        return []
    outlook = outlook_of(basis.spec, report.evaluation.state)
    if not outlook:
        return []
    # A look ahead must not squeeze the history.
    end = now + min(outlook.lead, (now - start) / 3)
    forecast = outlook.points(start, end)
    if not forecast:
        return []
    last_at, last_count = forecast[-1]
    slot_ends = last_at // SLOT * SLOT + SLOT
    return [*forecast, (min(slot_ends, end), last_count)]


def chart(
    slots: Sequence[Slot],
    limits: list[Label],
    bounds: list[int],
    marks: Sequence[Label],
    start: float,
    now: float,
    zone: tzinfo = UTC,
    forecast: Sequence[tuple[float, float]] = (),
) -> Chart:
    """Draws the panels of use and of the count, from one slot or more."""
    span = TimeAxis(start, max(now, start + SHORTEST_SPAN, *(at for at, _ in forecast)), zone=zone)
    slots = list(_with_gaps(slots, now))
    # The first slot begins with the first evaluation, just after which it may have scaled.
    in_view = [mark for mark in marks if start - SHORTEST_GAP <= mark.at <= now]
    drawn = _spread_out(in_view, span)
    tips = [Shading(slot.start, slot.end, "tip", _tip(slot)) for slot in in_parts(slots, MOST_TIPS)]
    end = slots[-1].end
    highest = max(slot.peak_count or 0 for slot in slots)
    usage = panel(
        "usage",
        "CPU and memory use over time, as a percentage of the reservation",
        span,
        [
            Line("memory", [*((slot.start, slot.memory) for slot in slots), (end, slots[-1].memory)]),
            Line("cpu", [*((slot.start, slot.cpu) for slot in slots), (end, slots[-1].cpu)]),
        ],
        limits=limits,
        marks=[Label(mark.at) for mark in drawn],
        shadings=[*_shadings(slots, "unknown", _has_no_reading), *tips],
        unit="%",
        reach=100,
        times=False,
    )
    peaks = [*((slot.start, slot.peak_count) for slot in slots), (end, None)]
    counts = panel(
        "counts",
        f"The count over time, with {plural(len(in_view), 'event')}",
        span,
        [Line("count", peaks, steps=True, filled=True), Line("forecast", forecast, steps=True)],
        # A ceiling far overhead would flatten the line.
        limits=[Label(bound) for bound in bounds if bound <= 3 * highest + 5],
        marks=drawn,
        shadings=[*_shadings(slots, "stuck", _is_trouble), *tips],
        reach=highest + 1,
    )
    return Chart(start, usage, counts, limits, bool(forecast))


def _with_gaps(slots: Sequence[Slot], now: float) -> Iterator[Slot]:
    """Adds a slot in which nothing is known, wherever evaluations stopped."""
    for slot, following in pairwise([*slots, Slot(now, now, _UNWATCHED)]):
        yield slot
        if following.start - slot.end > SHORTEST_GAP:
            yield Slot(slot.end, following.start, _UNWATCHED)


def _spread_out(marks: Sequence[Label], span: TimeAxis) -> list[Label]:
    """Of very many marks, those of one kind that would cover each other are drawn as the last of them."""
    in_order = sorted(marks)
    if len(in_order) <= MOST_MARKS:
        return in_order
    return list({(round(span.place(mark.at)), mark.kind): mark for mark in in_order}.values())


def _shadings(slots: Sequence[Slot], kind: str, applies: Callable[[Slot], bool]) -> Iterator[Shading]:
    """Yields a shading over each stretch of the slots to which it applies."""
    for is_shaded, together in groupby(slots, applies):
        if is_shaded:
            run = list(together)
            yield Shading(run[0].start, run[-1].end, kind)


def _has_no_reading(slot: Slot) -> bool:
    return slot.cpu is None and slot.memory is None


def _is_trouble(slot: Slot) -> bool:
    return slot.reason in TROUBLE


def _tip(slot: Slot) -> str:
    """What a slot says under the pointer, or when the keyboard reaches it."""
    when = moment(slot.start)
    if slot.seconds >= SHORTEST_SPAN:
        when += f", for {duration(round(slot.seconds / 60) * 60)}"
    if slot.reason == _UNWATCHED and slot.peak_count is None:
        return f"{when}: it was not evaluated"
    figures = [f"count {_count(slot)}", f"CPU {_percent(slot.cpu)}", f"memory {_percent(slot.memory)}"]
    if slot.reason:
        figures.append(slot.reason.replace("_", " "))
    return f"{when}: {', '.join(figures)}"


def _count(slot: Slot) -> str:
    if slot.peak_count is None or slot.mean_count is None:
        return "unknown"
    if round(slot.mean_count, 1) == slot.peak_count:
        return str(slot.peak_count)
    return f"up to {slot.peak_count} (mean {slot.mean_count:.1f})"


def _percent(use: float | None) -> str:
    return "unknown" if use is None else f"{use:.0f}%"
