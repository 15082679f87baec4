"""What a job's page of sizes draws: a task's use over time, against what it reserves and what is advised."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, tzinfo
from typing import NamedTuple

from markupsafe import Markup

from sherpa_py.charts.panel import Label, Line, Shading, TimeAxis, panel
from sherpa_py.kinds.size.decide import display
from sherpa_py.kinds.size.decide.display import Sizing
from sherpa_py.kinds.size.decide.documents import TaskSize, UsePoint
from sherpa_py.web.ui.times import clock

SHORTEST_SPAN = 60


class Stretch(NamedTuple):
    """A time over which a resource has one figure, or has none."""

    start: float
    end: float
    use: float | None


class SizeChart(NamedTuple):
    kind: str  # "cpu" or "memory"
    title: str
    measure: str  # what its line shows
    svg: Markup
    limits: list[Label]


def draw_sizes(task: TaskSize, now: float, zone: tzinfo = UTC) -> list[SizeChart]:
    """Draws CPU and memory, or nothing before the first sample."""
    if not task.Use:
        return []
    cpu = _stretches(task.Use, lambda point: point.CPU, now)
    memory = _stretches(task.Use, lambda point: point.MemoryMB, now)
    return [
        _chart("CPU", "95th percentile", display.cpu_of(task), cpu, zone),
        _chart("Memory", "peak", display.memory_of(task), memory, zone),
    ]


def _stretches(
    points: Sequence[UsePoint], read: Callable[[UsePoint], float | None], now: float
) -> list[Stretch]:
    """Covers the time from the first point to now. What no point covers has no figure."""
    end = max(now, points[-1].Time + SHORTEST_SPAN)
    stretches = []
    for point, next_start in zip(points, [*(point.Time for point in points[1:]), end], strict=True):
        covered_until = min(point.Time + point.Seconds, next_start)
        stretches.append(Stretch(point.Time, covered_until, read(point)))
        if covered_until < next_start:
            stretches.append(Stretch(covered_until, next_start, None))
    return stretches


def _chart(title: str, measure: str, sizing: Sizing, stretches: list[Stretch], zone: tzinfo) -> SizeChart:
    end = stretches[-1].end
    steps = [*((stretch.start, stretch.use) for stretch in stretches), (end, None)]
    limits = _limits(sizing)
    unknown = [Shading(one.start, one.end, "unknown") for one in stretches if one.use is None]
    description = f"{title} use over time in {sizing.unit}"
    svg = panel(
        "sized",
        "; ".join([description, *(limit.text for limit in limits)]),
        TimeAxis(stretches[0].start, end, zone=zone),
        [Line(f"{sizing.setting} solid", steps, steps=True, filled=True)],
        limits=limits,
        shadings=[*unknown, *_tips(stretches, f"{title} {measure}", sizing.unit, zone)],
    )
    return SizeChart(sizing.setting, f"{title} in {sizing.unit}", measure, svg, limits)


def _limits(sizing: Sizing) -> list[Label]:
    """Returns the lines for the two sizes. Where they are the same, one line stands for both."""
    reserved = sizing.reserved
    shown = sizing.shown
    if reserved and shown == reserved:
        return [Label(reserved, f"Reserved and advised {reserved:,}", "reserved")]
    limits = []
    if reserved:
        limits.append(Label(reserved, f"Reserved {reserved:,}", "reserved"))
    if shown:
        word = "Provisional" if sizing.is_provisional else "Advised"
        limits.append(Label(shown, f"{word} {shown:,}", "advised"))
    return limits


def _tips(stretches: list[Stretch], what: str, unit: str, zone: tzinfo) -> Iterator[Shading]:
    """Yields the shadings that show their figures under the pointer."""
    for start, end, use in stretches:
        figure = "unknown" if use is None else f"{use:,.0f} {unit}"
        when = f"{clock(start, '%b %d %H:%M', zone)} to {clock(end, '%b %d %H:%M %Z', zone)}"
        yield Shading(start, end, "tip", f"{when}: {what} {figure}")
