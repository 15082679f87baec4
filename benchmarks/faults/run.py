"""One cluster's share of a run: its own Nomad, Consul and three servers, its faults, and the verdict."""

import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.faults.checks import Violation, changes, violations
from benchmarks.faults.cluster import PATIENCE, Cluster
from benchmarks.faults.faults import Fault, inject
from benchmarks.faults.load import Gauges
from benchmarks.faults.replays import check_replays
from benchmarks.faults.traffic import MOVING, SERVICES, Traffic
from devcluster.consul import Consul
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.sherpa import Sherpa

SERVERS = 3
PROJECT = Path(__file__).resolve().parents[2]


@dataclass
class Outcome:
    injected: int = 0
    steps: int = 0
    releases: int = 0
    replayed: int = 0
    takeovers: list[tuple[str, float]] = field(default_factory=list)  # by kind of fault
    violations: list[Violation] = field(default_factory=list)


def run_cluster(
    folder: Path, seed: str, faults: Sequence[Fault], without: str | None, store: str, stats_rate: float
) -> Outcome:
    outcome = Outcome()
    command = (sys.executable, "-m", "benchmarks.faults.launcher", *filter(None, [without]))
    with ExitStack() as stack:
        consul = stack.enter_context(Consul(folder / "consul", dev=False)) if store == "consul" else None
        nomad = stack.enter_context(Nomad(folder / "nomad", dev=False))
        gauges = stack.enter_context(Gauges())

        def launch(env: dict[str, str]) -> Sherpa:
            own = folder / f"sherpa{len(cluster.replicas)}"
            return stack.enter_context(Sherpa(own, env | {"PYTHONPATH": str(PROJECT)}, command=command))

        cluster: Cluster = Cluster(stack, launch, nomad, consul, stats_rate=stats_rate)
        for _ in range(SERVERS):
            cluster.add(**gauges.env)
        traffic = Traffic(cluster, gauges, seed, folder / "dependency")
        try:
            with traffic.running():
                for fault in faults:
                    _one(fault, cluster, traffic, outcome, folder.name)
                traffic.wait_for_steps(*MOVING, every_group=True, timeout=PATIENCE)
            _come_to_rest(cluster, traffic)
        except TimeoutError as error:
            outcome.violations.append(Violation("stalled", str(error)))
        _judge(cluster, traffic, outcome)
    outcome.violations = [Violation(kind, f"{folder.name}: {text}") for kind, text in outcome.violations]
    return outcome


def _one(fault: Fault, cluster: Cluster, traffic: Traffic, outcome: Outcome, label: str) -> None:
    print(f"{time.strftime('%X')} {label}: {fault}", file=sys.stderr, flush=True)
    try:
        takeover = inject(fault, cluster, traffic)
    except TimeoutError as error:
        raise TimeoutError(f"{fault}: {error}") from None
    if not fault.timed:
        outcome.injected += 1
    elif takeover:
        outcome.takeovers.append((fault.kind, takeover))


def _come_to_rest(cluster: Cluster, traffic: Traffic) -> None:
    """A last release moves each job's index, after which no intent has a reason to stay open."""
    cluster.leader().sherpa.call("POST", "/v1/pause")
    for job in SERVICES:
        traffic.release(job)
    wait_until(lambda: not cluster.intents(), "the open intents to be settled", PATIENCE)


def _judge(cluster: Cluster, traffic: Traffic, outcome: Outcome) -> None:
    for replica in cluster.replicas:
        sherpa = replica.sherpa
        if "Traceback" in sherpa.log:
            outcome.violations.append(Violation("crash", f"{sherpa.folder.name} logged a traceback"))
        sherpa.stop(signal.SIGTERM)
    traffic.gather()
    outcome.violations += traffic.violations
    folders = [replica.sherpa.folder for replica in cluster.replicas]
    outcome.replayed, of_replays = check_replays(folders, cluster.events().values())
    outcome.violations += of_replays
    for job, history in traffic.histories.items():
        outcome.violations += violations(history, traffic.completed(job))
        outcome.steps += len(changes(history))
        outcome.releases += len(history.releases)
