"""nomad-apm's figures, such as `max_memory`, over the allocations that a census counts."""

from collections.abc import Callable, Collection, Mapping
from statistics import fmean

from sherpa_py.kinds.group.decide.census import NO_FRESH_SAMPLE, NO_RESERVATION, NONE_SERVING, Census
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.allocations import Allocation, Sample
from sherpa_py.model.readings import NOT_ASKED, Unknown, Usage
from sherpa_py.scaling.spec import Signal

OPERATORS: dict[str, Callable[[Collection[float]], float]] = {
    "avg": fmean,
    "sum": sum,
    "min": min,
    "max": max,
}
METRICS = ("cpu", "memory", "cpu-allocated", "memory-allocated")


def figures(
    spec: GroupSpec, census: Census, samples: Mapping[str, Sample | Unknown]
) -> dict[Signal, Usage | Unknown]:
    """Works out each figure that the policy reads."""
    found: dict[Signal, Usage | Unknown] = {}
    for signal in spec.figures:
        operator, _, metric = signal.figure.partition("_")
        found[signal] = figure(operator, metric, census, samples, spec.task)
    return found


def figure(
    operator: str,
    metric: str,
    census: Census,
    samples: Mapping[str, Sample | Unknown],
    task: str | None = None,
) -> Usage | Unknown:
    """Works out one figure over the allocations that serve, for all their tasks or for that one."""
    left_out_as = {left.allocation.id: left.kind for left in census.left_out}
    uses = {}
    for allocation in census.allocations:
        serves = left_out_as.get(allocation.id) in (None, "silent", "absent")
        if serves:
            uses[allocation.id] = use_of(
                allocation, samples.get(allocation.id, NO_FRESH_SAMPLE), metric, task
            )
    return _combined(operator, uses, left_out_as)


def _combined(
    operator: str, uses: Mapping[str, float | Unknown], left_out_as: Mapping[str, str]
) -> Usage | Unknown:
    """Makes one figure of the allocations' uses. One that was not asked counts like the mean of the rest."""
    known = [use for use in uses.values() if not isinstance(use, Unknown)]
    unknown = {name: use for name, use in uses.items() if isinstance(use, Unknown) and use is not NOT_ASKED}
    unasked = len(uses) - len(known) - len(unknown)
    if not known and unasked:
        return NOT_ASKED
    if not known:
        return next(iter(unknown.values()), NONE_SERVING)
    known += [fmean(known)] * unasked
    value = OPERATORS[operator](known)
    absent = sum(left_out_as.get(name) == "absent" for name in unknown)
    return Usage(value, value, len(known), len(unknown) - absent, absent)


def use_of(
    allocation: Allocation, sample: Sample | Unknown, metric: str, only: str | None = None
) -> float | Unknown:
    """Returns what an allocation's running tasks use, or what the task `only` does.

    `cpu` is in percent of one core, `memory` in bytes, and the other metrics in percent of the reservation.
    """
    if isinstance(sample, Unknown):
        return sample
    used = 0.0
    reserved = 0.0
    for task in allocation.tasks:
        if not task.running or only not in (None, task.name):
            continue
        taken = sample.tasks.get(task.name)
        if not taken:
            return NO_FRESH_SAMPLE
        if metric == "cpu":
            use = taken.cores
        elif metric == "cpu-allocated":
            use = taken.cpu
        else:
            use = taken.memory
        if isinstance(use, Unknown):
            return use
        used += use
        reserved += task.cpu if metric.startswith("cpu") else task.memory
    if not reserved:
        return NO_RESERVATION
    return 100 * used / reserved if metric.endswith("allocated") else used
