"""The three phases of a run: the start, a quiet window, and a window with probes, scrapes and load steps."""

import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from math import ceil, inf
from pathlib import Path
from statistics import median

import requests

from benchmarks.cost.tally import STATS, Meter
from devcluster.process import wait_until
from devcluster.sherpa import Sherpa
from sherpa_py.cluster.cache import RELIST_EVERY
from sherpa_py.kinds.settings import EngineSettings

INTERVAL = EngineSettings().interval
WINDOW = RELIST_EVERY  # so that wherever it starts, it holds one whole re-list
PROBE_EVERY = 0.025
SCRAPE_EVERY = 15
_LISTS = ("jobs", "allocations", "deployments")


@dataclass
class Subject:
    """A daemon, the meters in front of its Nomad and its Consul, and what has been measured of it."""

    name: str
    daemon: Sherpa
    nomad: Meter
    consul: Meter
    jobs: Mapping[str, str]  # of each allocation; every job has one group
    interval: float = INTERVAL
    hanging: Collection[str] = ()  # allocations
    quiet_cpu: float = 0  # seconds, in the quiet window
    figures: dict[str, str] = field(default_factory=dict)

    @property
    def rotates(self) -> bool:
        """Whether it has too many allocations to read each in every interval."""
        return len(self.jobs) > EngineSettings().stats_rate * self.interval


def daemon_settings(nomad: Meter, consul: Meter, path: str, interval: float) -> dict[str, str]:
    return {
        "NOMAD_ADDR": nomad.url,
        "CONSUL_HTTP_ADDR": consul.url,
        "SHERPA_STORAGE_CONSUL_ENABLED": "true",
        "SHERPA_STORAGE_CONSUL_PATH": f"{path}/",
        "SHERPA_AUTOSCALER_EVALUATION_INTERVAL": f"{interval:g}",
        "SHERPA_UI": "true",
        # Sherpa 0.4.2 needs these three.
        "SHERPA_AUTOSCALER_ENABLED": "true",
        "SHERPA_POLICY_ENGINE_NOMAD_META_ENABLED": "true",
        "SHERPA_POLICY_ENGINE_API_ENABLED": "false",
    }


def start(subject: Subject, own: bool = True) -> None:
    began = time.monotonic()
    groups = len(set(subject.jobs.values()))
    subject.daemon.start()
    if not subject.rotates:
        wait_until(
            lambda: len(subject.nomad.peek().reads) == len(subject.jobs), "every allocation's read", 120
        )

    def all_decided() -> bool:
        rows = subject.daemon.get("/v1/status")["Groups"]
        return sum(row["CPUPercent"] is not None for row in rows) == groups

    if own:
        wait_until(all_decided, "every group's evaluation", 180, every=2 if subject.rotates else 1)
    subject.figures["first full evaluation, s"] = f"{time.monotonic() - began:.1f}"
    time.sleep(INTERVAL)  # for the start's backlog of calls and writes to clear


def quiet_window(subject: Subject) -> None:
    pid = subject.daemon.pid
    at_start = subject.nomad.take().most_connections
    subject.consul.take()
    began = time.time()
    cpu_before = cpu_seconds(pid)
    time.sleep(WINDOW)
    cpu = cpu_seconds(pid) - cpu_before
    nomad = subject.nomad.take()
    consul = subject.consul.take()
    subject.quiet_cpu = cpu
    # An allocation that was read twice in an interval counts once, and one that was skipped doesn't count.
    due = len(subject.jobs) * WINDOW / subject.interval
    if not subject.rotates:
        due = min(due, nomad.calls[STATS])
    reads = {name: nomad.reads.get(name, []) for name in subject.jobs if name not in subject.hanging}
    each_second = Counter(int(at - began) for times in nomad.reads.values() for at in times)
    renewals = consul.calls.get("PUT /v1/session/renew/*", 0)
    subject.figures |= {
        "Nomad calls *": f"{sum(nomad.calls.values()) / due:.3f}",
        "kB to and from Nomad *": f"{nomad.bytes / due / 1000:.2f}",
        "CPU, µs *": f"{cpu / due * 1e6:.0f}",
        "CPU, % of a core": f"{100 * cpu / WINDOW:.2f}",
        "peak memory, MiB": peak_memory(pid),
        "peak connections to Nomad": str(max(at_start, nomad.most_connections)),
        "list calls a minute": str(sum(nomad.calls.get(f"GET /v1/{name}", 0) for name in _LISTS)),
        "Consul calls a minute: renewals, others": f"{renewals}, {sum(consul.calls.values()) - renewals}",
        "stats calls in the busiest second": str(max(each_second.values(), default=0)),
    }
    if subject.rotates:
        return
    subject.figures["sweep, s"] = f"{max(times[0] if times else inf for times in reads.values()) - began:.1f}"
    troubled = {subject.jobs[name] for name in subject.hanging}
    for title, hit in (("interval, s", False), ("  of groups on a hung node", True)):
        if chosen := [times for name, times in reads.items() if (subject.jobs[name] in troubled) == hit]:
            subject.figures[f"{title}: median, worst group, longest gap"] = _intervals(chosen)


def _intervals(reads: Sequence[Sequence[float]]) -> str:
    means = [(times[-1] - times[0]) / (len(times) - 1) if times[1:] else inf for times in reads]
    longest = max((b - a for times in reads for a, b in pairwise(times)), default=inf)
    return f"{median(means):.1f}, {max(means):.1f}, {longest:.1f}"


def busy_window(subject: Subject, steps: Mapping[str, Callable[[], None]]) -> None:
    """`steps` raises the load of each of these jobs."""
    daemon = subject.daemon
    cpu_before = cpu_seconds(daemon.pid)
    with ThreadPoolExecutor() as threads:
        scraping = threads.submit(poll, f"{daemon.url}/v1/system/metrics?format=prometheus", SCRAPE_EVERY)
        probing = threads.submit(poll, f"{daemon.url}/v1/system/health", PROBE_EVERY)
        stepped = {}
        for job, step in steps.items():
            time.sleep(subject.interval / len(steps))
            stepped[job] = time.time()
            step()
    cpu = cpu_seconds(daemon.pid) - cpu_before
    scaled = subject.nomad.scaled()
    scrapes = scraping.result()
    probes = probing.result()
    during = [(a, b) for a, b in probes if any(a < end and began < b for began, end in scrapes)]
    apart = set(probes).difference(during)
    reaction = max(scaled.get(job, inf) - at for job, at in stepped.items())
    subject.figures |= {
        "load step to scale call, worst, s": f"{reaction:.1f}",
        "health p99, ms: all, between, in scrapes": ", ".join(map(p99, (probes, apart, during))),
        "one scrape, ms": f"{1000 * median(end - began for began, end in scrapes):.0f}",
        "CPU with probes and scrapes, % of a core": f"{100 * cpu / WINDOW:.2f}",
        "peak memory with them, MiB": peak_memory(daemon.pid),
    }
    note_the_lease(subject)


def note_the_lease(subject: Subject) -> None:
    missed = metric(subject, "lease_renewals_missed_total")
    lost = subject.daemon.log.count("lost the lead")
    subject.figures["missed lease renewals, lost leases"] = f"{missed:.0f}, {lost}"


def metric(subject: Subject, name: str) -> float:
    found = re.search(rf"^sherpa_{name} (\S+)", subject.daemon.metrics(), re.MULTILINE)
    assert found
    return float(found[1])


def poll(url: str, every: float, seconds: float = WINDOW) -> list[tuple[float, float]]:
    """When each call began and ended. One that waited for the call before it began when it was due."""
    spans = []
    first = time.monotonic()
    with requests.Session() as http:
        http.trust_env = False
        for number in range(round(seconds / every)):
            began = first + number * every
            if (early := began - time.monotonic()) > 0:
                time.sleep(early)
                began = time.monotonic()
            http.get(url, timeout=30).raise_for_status()
            spans.append((began, time.monotonic()))
    return spans


def p99(spans: Collection[tuple[float, float]]) -> str:
    seconds = sorted(end - began for began, end in spans)
    return f"{1000 * seconds[ceil(0.99 * len(seconds)) - 1]:.0f}" if seconds else "-"


def time_the_command(subject: Subject) -> None:
    # An installed package has its bytecode. The first run writes it, whatever the environment says.
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(subject.daemon.folder / "bytecode")}
    seconds = []
    for _ in range(9):
        began = time.monotonic()
        subject.daemon.cli("system", "info", **cached).check_returncode()
        seconds.append(time.monotonic() - began)
    subject.figures["sherpa system info, median, ms"] = f"{1000 * median(seconds):.0f}"


def cpu_seconds(pid: int) -> float:
    """Linux's CPU clock for that process. /proc counts in steps of 10 ms, too coarse for a small fleet."""
    return time.clock_gettime(~pid << 3 | 2)


def peak_memory(pid: int) -> str:
    kib = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return f"{int(kib) / 1024:.0f}"
