"""A group's past use, from Nomad's own allocation metrics in Prometheus.

Prometheus does the work, so a reply has one series for each task however many allocations there were.
A point's memory is the highest of any allocation in the step before it. Its CPU is that of a busy allocation
at that moment: a mean over allocations would hide a hot one, and a mean over time would hide bursts.

Figures that are not use must not read as low use:

- Nomad shows a task's last figures for a minute after it has ended, and a task that has just started uses
  little. So an allocation is *steady* at a moment only if it was also shown a step before and a step after.
  Only steady ones give CPU. Any may raise the memory, but a step with no steady one has no point.
- Some figures are zero or wrong because they are not measured. nomad/stats.py tells those in the same way.

To look a step ahead, the queries are evaluated one step after the moment that they are about.
"""

from collections import defaultdict
from collections.abc import Mapping
from math import ceil

from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import Unknown
from sherpa_py.model.sizes import MIB
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.signals.prometheus import Prometheus
from sherpa_py.signals.promql import Matcher, written
from sherpa_py.signals.ranges import Recorded, read_range
from sherpa_py.signals.remote import Remote
from sherpa_py.signals.sources import Sources, Unusable

Point = tuple[float, float | None, float | None]  # the time, MHz and MiB; None is unknown

STEP = 300
BUSY_QUANTILE = 0.9  # of a task's allocations
SHOWN_WITHIN = 0.4  # of a step: the longest time between two scrapes
LOOKS_IN_A_STEP = 5  # at memory that has to be worked out from two series
MOST_PERCENT = 1e6  # Docker's counter can wrap round to far more.


async def past_use(
    sources: Sources, key: TargetKey, since: float, until: float, step: float = STEP
) -> Mapping[str, list[Point]] | Unknown | None:
    """Returns each task's points, oldest first, or None if there is no Prometheus.

    Nomad labels its metrics with a job's name, so a job whose name is not its ID has none.
    """
    source = sources.get(PROMETHEUS)
    if isinstance(source, Unusable):
        return Unknown(source.cause)
    if not isinstance(source, Remote) or not isinstance(source.service, Prometheus):
        return None
    queries = _Queries(key, step)
    start = ceil(since / step) * step + step
    try:
        async with source.long_calls:
            memory = await read_range(source.service, queries.memory(), start, until, step, whole=True)
            if not memory:
                return {}  # No CPU counts without it.
            cpu = await read_range(source.service, queries.cpu(), start, until, step, whole=True)
    except ValueError as error:
        return Unknown(str(error))
    return _points(cpu, memory, step)


def _points(cpu: Recorded, memory: Recorded, step: float) -> dict[str, list[Point]]:
    points: dict[str, list[Point]] = defaultdict(list)
    for labels, peaks in memory.items():
        task = labels.removeprefix("task=")
        megahertz = dict(cpu.get(labels, ()))
        for time, peak in sorted(peaks):
            points[task].append((time - step, megahertz.get(time), peak / MIB))
    return dict(points)


class _Queries:
    """Writes the PromQL for one group. The private parts have a series for each task of each allocation."""

    def __init__(self, key: TargetKey, step: float) -> None:
        self._key = key
        self._step = step

    def memory(self) -> str:
        return f"max by (task) ({self._peak_memory()}) and on (task) {self._steady()}"

    def cpu(self) -> str:
        ticks = self._at_the_moment("cpu_total_ticks")
        percent = self._at_the_moment("cpu_total_percent")
        lacks_clock_speed = f"({ticks} == 0 and {percent} > 0)"
        is_impossible = f"({percent} > {MOST_PERCENT:.0f})"
        is_docker_on_windows = (
            f"({self._at_the_moment('memory_max_usage')} unless {self._at_the_moment('memory_cache')})"
        )
        has_processes = (
            f"({self._at_the_moment('memory_rss')} > 0 or {self._at_the_moment('memory_usage')} > 0)"
        )
        believed = (
            f"({ticks} >= 0) unless {lacks_clock_speed} unless {is_impossible} unless {is_docker_on_windows}"
        )
        return f"quantile by (task) ({BUSY_QUANTILE}, ({believed}) and {has_processes} and {self._steady()})"

    def _peak_memory(self) -> str:
        """RSS, or where the driver gives none, usage less the page cache."""
        rss = self._over_time("max", "memory_rss", span=self._step, ago=self._step)
        usage = self._now("memory_usage")
        without_cache = f"(({usage} - {self._now('memory_cache')}) or {usage})"
        looks = f"[{_span(self._step)}:{_span(self._step / LOOKS_IN_A_STEP)}] offset {_span(self._step)}"
        return f"({rss} > 0 or max_over_time({without_cache}{looks}) > 0)"

    def _steady(self) -> str:
        span = SHOWN_WITHIN * self._step
        after = self._over_time("count", "cpu_total_ticks", span, ago=0)
        before = self._over_time("count", "cpu_total_ticks", span, ago=2 * self._step)
        return f"({after} and {before})"

    def _now(self, metric: str) -> str:
        return _by_allocation(self._selectors(metric))

    def _at_the_moment(self, metric: str) -> str:
        return _by_allocation([f"{one} offset {_span(self._step)}" for one in self._selectors(metric)])

    def _over_time(self, function: str, metric: str, span: float, ago: float) -> str:
        offset = f" offset {_span(ago)}" if ago else ""
        calls = [f"{function}_over_time({one}[{_span(span)}]{offset})" for one in self._selectors(metric)]
        return _by_allocation(calls)

    def _selectors(self, metric: str) -> list[str]:
        """One for each way in which the labels may be spelt."""
        # With use_node_name and disable_hostname, Nomad puts the node's name into that of each gauge.
        name = Matcher("__name__", "=~", f"nomad_(.+_)?client_allocs_{metric}")
        group = Matcher("task_group", "=", self._key.group)
        return [
            written((name, group, *job, *namespace))
            for job in _spellings("job", self._key.job)
            for namespace in _spellings("namespace", self._key.namespace)
        ]


def _spellings(label: str, value: str) -> list[tuple[Matcher, ...]]:
    """Prometheus renames a label of Nomad's if the target has one of that name, which is then not Nomad's."""
    renamed = f"exported_{label}"
    return [(Matcher(renamed, "=", value),), (Matcher(label, "=", value), Matcher(renamed, "=", ""))]


def _by_allocation(alternatives: list[str]) -> str:
    """A client that is scraped twice still counts once."""
    return f"max by (task, alloc_id) ({' or '.join(alternatives)})"


def _span(seconds: float) -> str:
    return f"{round(seconds * 1000)}ms"
