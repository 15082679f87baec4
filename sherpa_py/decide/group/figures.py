"""nomad-apm's figures, such as `max_memory`, over the allocations that a census counts."""

from collections.abc import Callable, Collection, Mapping
from statistics import fmean

from sherpa_py.decide.group.census import NONE_SERVING, NOT_ASKED, Allocation, Census, Sample
from sherpa_py.decide.readings import Unknown, Usage
from sherpa_py.decide.spec import Signal, Spec

OPERATORS: dict[str, Callable[[Collection[float]], float]] = {
    "avg": fmean,
    "sum": sum,
    "min": min,
    "max": max,
}
METRICS = ("cpu", "memory", "cpu-allocated", "memory-allocated")

_NO_SAMPLE = Unknown("a running task has no fresh sample")


def figures(
    spec: Spec, census: Census, samples: Mapping[str, Sample | Unknown]
) -> dict[Signal, Usage | Unknown]:
    kinds = {left.allocation.id: left.kind for left in census.left_out}
    serving = [a for a in census.allocations if kinds.get(a.id, "silent") in ("silent", "absent")]
    found: dict[Signal, Usage | Unknown] = {}
    for signal in spec.figures:
        operator, _, metric = signal.figure.partition("_")
        uses = {a.id: use_of(a, samples.get(a.id, _NO_SAMPLE), metric, spec.task) for a in serving}
        known = [use for use in uses.values() if not isinstance(use, Unknown)]
        unknown = {
            name: use for name, use in uses.items() if isinstance(use, Unknown) and use is not NOT_ASKED
        }
        unasked = len(uses) - len(known) - len(unknown)
        if known:
            known += [fmean(known)] * unasked
            value, absent = OPERATORS[operator](known), sum(kinds.get(n) == "absent" for n in unknown)
            found[signal] = Usage(value, value, len(known), len(unknown) - absent, absent)
        else:
            found[signal] = NOT_ASKED if unasked else next(iter(unknown.values()), NONE_SERVING)
    return found


def use_of(
    allocation: Allocation, sample: Sample | Unknown, metric: str, only: str | None = None
) -> float | Unknown:
    """`cpu` is in percent of one core, `memory` in bytes, and the others in percent of the reservation."""
    if isinstance(sample, Unknown):
        return sample
    used = reserved = 0.0
    for task in (task for task in allocation.tasks if task.running and only in (None, task.name)):
        if not (taken := sample.tasks.get(task.name)):
            return _NO_SAMPLE
        use = {"cpu": taken.cores, "cpu-allocated": taken.cpu}.get(metric, taken.memory)
        if isinstance(use, Unknown):
            return use
        used += use
        reserved += task.cpu if metric.startswith("cpu") else task.memory
    if not reserved:
        return Unknown("Nomad lists no reservation for it")
    return 100 * used / reserved if metric.endswith("allocated") else used
