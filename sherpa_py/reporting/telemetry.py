"""The measurements that are counted as they happen. The rest is read off the engine at each scrape."""

from collections import Counter

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client import Counter as QueryCounter

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10)


class Telemetry:
    def __init__(self) -> None:
        self.registry = CollectorRegistry(auto_describe=False)
        self.outcomes: Counter[tuple[str, bool]] = Counter()
        ProcessCollector(registry=self.registry)
        self._calls = Histogram(
            "sherpa_nomad_call_seconds",
            "How long calls to Nomad take.",
            ["call"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self.evaluations = Histogram(
            "sherpa_evaluation_seconds",
            "How long one group's evaluation takes.",
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self._queries = QueryCounter(
            "sherpa_queries",
            "Queries to the metric sources, by the source's label and by whether they gave a number.",
            ["source", "outcome"],
            registry=self.registry,
        )
        self._by_call: dict[str, Histogram] = {}

    def nomad_call(self, name: str, seconds: float) -> None:
        if name not in self._by_call:
            self._by_call[name] = self._calls.labels(name)
        self._by_call[name].observe(seconds)

    def query(self, label: str, driver: str, success: bool) -> None:
        self._queries.labels(label, "known" if success else "unknown").inc()
        self.count(driver, success)

    def count(self, what: str, success: bool) -> None:
        self.outcomes[what, success] += 1
