"""From a report to the slot of history that it stands for."""

from math import isfinite

from sherpa_py.model.history import Slot
from sherpa_py.model.report import Report

# An evaluation tells nothing of the time after the next one is this late.
LATE_PERIODS = 3
LATE_SECONDS = 30


def slot_of(report: Report, until: float, interval: float) -> Slot:
    """The time from a report's evaluation until the next one, or until now."""
    evaluation = report.evaluation
    start = evaluation.time
    period = max(evaluation.decision.due - start, interval) if evaluation.decision else interval
    end = max(min(until, start + LATE_PERIODS * period + LATE_SECONDS), start)
    count = report.description.count
    bounds = report.description.bounds
    is_at_max = bool(count and bounds and count >= bounds.ceiling)
    load = report.logic.load(evaluation)
    return Slot(
        start=start,
        end=end,
        reason=report.reason.value,
        counted_seconds=0 if count is None else end - start,
        mean_count=count,
        peak_count=count,
        seconds_at_max=end - start if is_at_max else 0,
        cpu=_finite(report.usage.get("cpu")),
        memory=_finite(report.usage.get("memory")),
        cpu_load=_finite(load.cpu),
        query_load=_finite(load.query),
    )


def _finite(figure: float | None) -> float | None:
    return figure if figure is not None and isfinite(figure) else None
