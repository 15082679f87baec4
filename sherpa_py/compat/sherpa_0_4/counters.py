"""The counters that keep the names that Sherpa 0.4.2 gave them, since dashboards and alerts use those."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

_SUBJECTS = {
    "trigger": "Scalings by the autoscaler",
    "prometheus": "Prometheus queries",
    # Sherpa 0.4.2 lacks these two sources. Their counters are named like that of Prometheus.
    "influxdb": "InfluxDB queries",
    "datadog": "Datadog queries",
}


class OutcomeCounter(NamedTuple):
    name: str  # after `sherpa_`
    meaning: str
    value: int


def outcome_counters(outcomes: Mapping[tuple[str, bool], int]) -> Iterator[OutcomeCounter]:
    """Yields every counter. `outcomes` has their values, by what was tried and whether it worked."""
    for what, subject in _SUBJECTS.items():
        successes = outcomes.get((what, True), 0)
        errors = outcomes.get((what, False), 0)
        yield OutcomeCounter(f"autoscale_{what}_success", f"{subject} that worked.", successes)
        yield OutcomeCounter(f"autoscale_{what}_error", f"{subject} that failed.", errors)


def statsd_name(prometheus_name: str) -> str | None:
    """Returns the dotted name of one of these counters, or None for any other metric."""
    if not prometheus_name.startswith("sherpa_autoscale_"):
        return None
    return prometheus_name.replace("_", ".")
