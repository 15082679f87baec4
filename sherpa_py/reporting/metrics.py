"""Metrics that are read off the reports at each scrape, so that a removed group's series go away.

`EngineCollector` gives the server's own figures, and one `_OfGroups` for each entry of `_OF_GROUPS`. Such a
family holds only the reports and a function that picks series from each. So `Within` can narrow it to some
namespaces, and `exposition` can write its text without making the library's samples first.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache

from msgspec import Struct
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from sherpa_py.compat.sherpa_0_4.counters import outcome_counters
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.report import Report
from sherpa_py.reporting.telemetry import Telemetry
from sherpa_py.support.tasks import breathing

# `job` would clash with the label that Prometheus gives every scrape.
GROUP_LABELS = ("namespace", "job_id", "group")
Labels = tuple[tuple[str, str], ...]  # beside those
Series = Callable[[Report], Iterable[tuple[Labels, float | None]]]  # one whose value is None is absent

_OF_SERVER = {
    "leader": "1 while this server leads.",
    "nomad_up": "1 while Nomad answers.",
    "event_stream_up": "1 while Nomad's event stream is open.",
    "evaluation_interval_seconds": "The interval that was asked for.",
    "lease_renewals_missed_total": "Failed lease renewals.",
    "notifications_dropped_total": "Undelivered notifications.",
    "policy_file_faults": "Faults in the policy folder that belong to no one target, such as a broken file.",
    "evaluation_period_seconds": "The interval that is achieved.",
    "stats_rate_needed": "The stats calls a second that would read every group in full.",
    "stats_rate_budget": "Those that are allowed. Absent with no budget.",
    "stats_budget_use_ratio": "The share of the budget that was used, over about half a minute.",
    "full_readings_waiting": "Groups that wait for the budget to allow a full reading.",
    "records_bytes": "The memory that the records of decisions take.",
    "history_bytes": "What the history of counts, use and reasons takes in the store.",
    "records_skipped_total": "Changes of reason that came too fast to be recorded.",
    "sizes_tasks_at_risk": "Tasks that reserve too little.",
    "sizes_tasks_oversized": "Tasks that are advised to reserve less.",
    "sizes_groups_unsampled": "Groups that gave the recommender of sizes no sample.",
    "sizes_saving_cpu_mhz": "The CPU that the advised sizes would free.",
    "sizes_saving_memory_mib": "The memory that they would free.",
    "gateways": "Gateways that report, or are still waited for.",
    "gateways_silent": "Those of them that have stopped reporting.",
    "open_intents": "Scale calls whose outcome is not known.",
    "unreadable_values": "Stored values that can't be read.",
}
# Series that start at 0 let Prometheus see a group's first scaling as an increase.
_NO_ACTIONS = {("out", "Completed"): 0, ("in", "Completed"): 0}


def _floor(report: Report) -> Iterable[tuple[Labels, float]]:
    bounds = report.description.bounds
    return [((), bounds.floor)] if bounds else []


def _ceiling(report: Report) -> Iterable[tuple[Labels, float]]:
    bounds = report.description.bounds
    return [((), bounds.ceiling)] if bounds else []


def _utilisation(report: Report) -> Iterable[tuple[Labels, float]]:
    return [((("resource", resource),), percent) for resource, percent in report.usage.items()]


def _reason(report: Report) -> Iterable[tuple[Labels, float]]:
    labels = (("reason", report.reason.value),)
    return [(labels, 1)]


def _findings(report: Report) -> Iterable[tuple[Labels, float]]:
    # Two findings may be of one kind, and no series may appear twice.
    return {(("kind", finding.kind),): 1 for finding in report.findings}.items()


def _pauses(report: Report) -> Iterable[tuple[Labels, float]]:
    return [((("scope", pause.scope.extent),), 1) for pause in report.pauses]


def _peers(report: Report) -> Iterable[tuple[Labels, float]]:
    series = report.description.series or {}
    return [(labels, 1) for labels in series.get("peer", ())]


def _policy_faults(report: Report) -> Iterable[tuple[Labels, float]]:
    return [((("key", fault.key), ("problem", fault.message)), 1) for fault in report.policy.parsed.faults]


def _actions(report: Report) -> Iterable[tuple[Labels, float]]:
    totals = _NO_ACTIONS | dict(report.actions)
    return [
        ((("direction", direction), ("status", status)), number)
        for (direction, status), number in totals.items()
    ]


_OF_GROUPS: dict[str, tuple[str, Series]] = {
    "count": ("The group's count. Absent while unknown.", lambda report: [((), report.description.count)]),
    "min_count": ("Its floor.", _floor),
    "max_count": ("Its ceiling.", _ceiling),
    "utilisation_percent": ("Its use of a resource. Absent while unknown.", _utilisation),
    "cost_per_hour": (
        "What a node pool's instances cost, at its node_price.",
        lambda report: [((), report.description.cost)],
    ),
    "reason": ("1 for the reason of its last decision.", _reason),
    "stuck": ("1 while it is in trouble.", lambda report: [((), report.stuck)]),
    "finding": ("1 for each thing reported beside the decision.", _findings),
    "paused": ("1 for each pause that covers it.", _pauses),
    "peer": ("1 for the state of each other region.", _peers),
    "last_evaluation_timestamp_seconds": (
        "When it was last evaluated.",
        lambda report: [((), report.evaluation.time)],
    ),
    "policy_fault": ("1 for each fault that makes its policy invalid.", _policy_faults),
    "actions_total": ("Its scalings under this leader.", _actions),
}


class Vitals(Struct, frozen=True):
    figures: Mapping[str, float]  # by the names in `_OF_SERVER`
    reports: Sequence[Report] | None = None  # the leader's


class _OfGroups(Metric):
    """A family with series for every group. Most scrapes need only their text, which `lines` makes in a
    fraction of the time that the library's samples take.
    """

    def __init__(self, name: str, meaning: str, series: Series, reports: Sequence[Report]) -> None:
        # Metric's own constructor would assign `samples`, which is a property here.
        family = _family(name, meaning)
        self.name = family.name
        self.documentation = meaning
        self.type = family.type
        self.unit = ""
        self.reports = reports
        self._sample_name = f"sherpa_{name}"
        self._series = series

    @property
    def samples(self) -> list[Sample]:  # type: ignore[override]
        return [
            Sample(self._sample_name, dict((*zip(GROUP_LABELS, r.key, strict=True), *labels)), float(value))
            for r in self.reports
            for labels, value in self._series(r)
            if value is not None
        ]

    async def lines(self, escaped: Callable[[TargetKey], tuple[str, ...]]) -> list[str]:
        template = cache(self._template)
        return [
            template(labels).format(float(value), *escaped(report.key))
            async for report in breathing(self.reports, 100)
            for labels, value in self._series(report)
            if value is not None
        ]

    def _template(self, labels: Labels) -> str:
        """Returns a line for `str.format`, which takes the value and then the group's three labels."""
        texts = {name: _escaped(text).replace("{", "{{").replace("}", "}}") for name, text in labels}
        texts |= {name: f"{{{place}}}" for place, name in enumerate(GROUP_LABELS, 1)}
        pairs = ",".join(f'{name}="{texts[name]}"' for name in sorted(texts))
        return self._sample_name + "{{" + pairs + "}} {0}"


class EngineCollector:
    def __init__(self, vitals: Callable[[], Vitals], telemetry: Telemetry) -> None:
        self._vitals = vitals
        self._telemetry = telemetry

    def collect(self) -> Iterator[Metric]:
        vitals = self._vitals()
        for counter in outcome_counters(self._telemetry.outcomes):
            # Untyped, or the library would add `_total` to names that dashboards already use.
            yield _single(counter.name, counter.meaning, counter.value, "unknown")
        yield from (_single(name, _OF_SERVER[name], value) for name, value in vitals.figures.items())
        if vitals.reports is not None:
            for name, (meaning, series) in _OF_GROUPS.items():
                yield _OfGroups(f"group_{name}", meaning, series, vitals.reports)


class Within(Collector):
    """A registry without the series of other namespaces' groups."""

    def __init__(self, registry: Collector, namespaces: frozenset[str]) -> None:
        self._registry = registry
        self._shown = namespaces

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            if isinstance(family, _OfGroups):
                family.reports = [report for report in family.reports if report.key.namespace in self._shown]
            yield family


async def exposition(registry: Collector) -> bytes:
    """Writes the registry in Prometheus's text format.

    The library's writer checks every label of every sample anew, which at thousands of groups takes most of a
    second. The text is made on the loop, a little at a time: a thread would take half of the interpreter from
    a loop that needs more.
    """
    lines: list[str] = []
    escaped = cache(lambda key: tuple(map(_escaped, key)))
    for family in registry.collect():
        name = f"{family.name}_total" if family.type == "counter" else family.name
        kind = family.type.replace("unknown", "untyped")
        lines += (f"# HELP {name} {family.documentation}", f"# TYPE {name} {kind}")
        if isinstance(family, _OfGroups):
            lines += await family.lines(escaped)
        else:
            lines += (_line(sample) for sample in family.samples if not sample.name.endswith("_created"))
    return "\n".join([*lines, ""]).encode()


def _line(sample: Sample) -> str:
    labels = ",".join(f'{name}="{_escaped(text)}"' for name, text in sorted(sample.labels.items()))
    in_braces = "{" + labels + "}" if labels else ""
    return f"{sample.name}{in_braces} {float(sample.value)}"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace('"', '\\"')


def _family(name: str, meaning: str, kind: str = "gauge") -> Metric:
    if "_total" in name:
        kind = "counter"
    return Metric(f"sherpa_{name.removesuffix('_total')}", meaning, kind)


def _single(name: str, meaning: str, value: float, kind: str = "gauge") -> Metric:
    metric = _family(name, meaning, kind)
    metric.add_sample(f"sherpa_{name}", {}, float(value))
    return metric
