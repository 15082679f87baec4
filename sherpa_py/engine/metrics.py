"""Metrics that are read off the engine at each scrape, so that a removed group's series go away."""

from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import Metric

from sherpa_py.engine.engine import Engine
from sherpa_py.engine.report import Report
from sherpa_py.engine.term import Term

# `job` would clash with the label that Prometheus gives every scrape.
GROUP_LABELS = ("namespace", "job_id", "group")

_OF_GROUPS = {
    "count": "The group's count. Absent while unknown.",
    "min_count": "Its floor.",
    "max_count": "Its ceiling.",
    "utilisation_percent": "Its use of a resource. Absent while unknown.",
    "reason": "1 for the reason of its last decision.",
    "stuck": "1 while it is in trouble.",
    "finding": "1 for each thing reported beside the decision.",
    "last_evaluation_timestamp_seconds": "When it was last evaluated.",
    "policy_fault": "1 for each fault that makes its policy invalid.",
    "actions_total": "Its scalings under this leader.",
}
Sample = tuple[str, dict[str, str], float]


class EngineCollector:
    """Runs in a worker thread, so it iterates over copies."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        engine = self._engine
        term, tools = engine.term, engine.tools
        for what, subject in (
            ("trigger", "Scalings by the autoscaler"),
            ("prometheus", "Prometheus queries"),
        ):
            for success, word, verb in ((True, "success", "worked"), (False, "error", "failed")):
                # Untyped, or the library would add `_total` to names that dashboards already use.
                count = tools.telemetry.outcomes[what, success]
                yield _single(f"autoscale_{what}_{word}", f"{subject} that {verb}.", count, "unknown")
        yield _single("leader", "1 while this server leads.", term is not None)
        yield _single("nomad_up", "1 while Nomad answers.", engine.fleet.loaded and not engine.fleet.failure)
        yield _single("event_stream_up", "1 while Nomad's event stream is open.", engine.fleet.streaming)
        yield _single(
            "evaluation_interval_seconds", "The interval that was asked for.", engine.settings.interval
        )
        yield _single("lease_renewals_missed_total", "Failed lease renewals.", engine.backend.missed_renewals)
        yield _single("notifications_dropped_total", "Undelivered notifications.", tools.notifier.dropped)
        if term:
            state = term.facts.state
            yield _single("evaluation_period_seconds", "The interval that is achieved.", term.pace.period)
            yield _single("open_intents", "Scale calls whose outcome is not known.", len(state.intents))
            yield _single("unreadable_values", "Stored values that can't be read.", len(state.unreadable))
            yield from _groups(term)


def exposition(registry: CollectorRegistry) -> bytes:
    """Prometheus's text format. The library's writer checks every label of every sample anew, which at
    thousands of groups takes most of a second.
    """
    lines: list[str] = []
    label = cache(_label)
    for family in registry.collect():
        name = f"{family.name}_total" if family.type == "counter" else family.name
        kind = family.type.replace("unknown", "untyped")
        lines += (f"# HELP {name} {family.documentation}", f"# TYPE {name} {kind}")
        for sample in family.samples:
            if not sample.name.endswith("_created"):
                labels = f"{{{','.join(map(label, sorted(sample.labels.items())))}}}" if sample.labels else ""
                lines.append(f"{sample.name}{labels} {float(sample.value)}")
    return "\n".join([*lines, ""]).encode()


def _label(pair: tuple[str, str]) -> str:
    escaped = pair[1].replace("\\", "\\\\").replace("\n", "\\n").replace('"', '\\"')
    return f'{pair[0]}="{escaped}"'


def _family(name: str, meaning: str, kind: str = "gauge") -> Metric:
    return Metric(f"sherpa_{name.removesuffix('_total')}", meaning, "counter" if "_total" in name else kind)


def _single(name: str, meaning: str, value: float, kind: str = "gauge") -> Metric:
    metric = _family(name, meaning, kind)
    metric.add_sample(f"sherpa_{name}", {}, float(value))
    return metric


def _groups(term: Term) -> Iterator[Metric]:
    families = {name: _family(f"group_{name}", meaning) for name, meaning in _OF_GROUPS.items()}
    for key, watched in list(term.groups.items()):
        labels = dict(zip(GROUP_LABELS, key, strict=True))
        for name, extra, value in _samples(watched.report):
            families[name].add_sample(f"sherpa_group_{name}", labels | extra, float(value))
        for fault in term.facts.source(key).parsed.faults:
            extra = {"key": fault.key, "problem": fault.message}
            families["policy_fault"].add_sample("sherpa_group_policy_fault", labels | extra, 1)
    yield from families.values()


def _samples(report: Report) -> Iterator[Sample]:
    evaluation = report.evaluation
    decision = evaluation.decision
    if evaluation.count is not None:
        yield "count", {}, evaluation.count
    if decision.bounds:
        yield "min_count", {}, decision.bounds.floor
        yield "max_count", {}, decision.bounds.ceiling
    for resource in ("cpu", "memory"):
        if (percent := report.percent(resource)) is not None:
            yield "utilisation_percent", {"resource": resource}, percent
    yield "reason", {"reason": decision.reason.value}, 1
    yield "stuck", {}, report.stuck
    yield "last_evaluation_timestamp_seconds", {}, evaluation.time
    for finding in report.findings:
        yield "finding", {"kind": finding.kind}, 1
    # Series that start at 0 let Prometheus see a group's first scaling as an increase.
    actions = {("out", "Completed"): 0, ("in", "Completed"): 0} | dict(report.actions)
    for (direction, status), number in actions.items():
        yield "actions_total", {"direction": direction, "status": status}, number
