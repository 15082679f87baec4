"""A crowd of groups that all should scale at once, whatever the budget for stats calls.

Each must do so, or be reported as troubled, within the bound that docs/performance.md states.
"""

import contextlib
import uuid
from math import inf

from benchmarks.faults.checks import Violation
from benchmarks.faults.cluster import Cluster
from benchmarks.faults.traffic import Traffic
from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.nomad import RunningJob
from devcluster.process import wait_until

SIZE = 3
INTERVAL = 1
SCALE_IN_DELAY = 2
_COMMON = {"min_count": 1, "warmup": 0, "cooldown": "1h", "scale_in_delay": SCALE_IN_DELAY}
# A task that sleeps uses no CPU, and a little memory.
_IDLE = policy(**_COMMON, scale_in_cpu_percentage_threshold=30)
_FULL = policy(**_COMMON, scale_out_memory_percentage_threshold=0.1)
_CROWD = (_IDLE, _IDLE, _IDLE, _FULL)


def stated_bound(groups: int, stats_rate: float) -> float:
    """Seconds from a change of load until a decision, or the finding that it is overdue."""
    rate = stats_rate or inf
    allocations = groups * (SIZE + 1)  # some grow meanwhile
    rotation = SIZE * max(INTERVAL, 2.2 * groups / rate)
    full_reading = 6 * allocations / rate + 3 * INTERVAL + 15
    return rotation + SCALE_IN_DELAY + full_reading


def crowd_the_budget(cluster: Cluster, traffic: Traffic, harsh: bool) -> None:
    metas = _CROWD * (2 if harsh else 1)
    crowd = [_run(cluster, meta) for meta in metas]
    for running in crowd:
        running.wait_until_settled()

    def unmoved() -> list[str]:
        return [running.id for running in crowd if running.count() == SIZE]

    bound = stated_bound(len(crowd), cluster.stats_rate)
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: not unmoved(), "the crowd to be scaled", bound)
    for name in unmoved():
        row = cluster.leader().sherpa.status(name)
        if not row["Trouble"]:
            text = (
                f"{name} was neither scaled nor troubled in {bound:.0f} s at a rate of {cluster.stats_rate}"
            )
            traffic.violations.append(Violation("starved", f"{text}: {row['Summary']}"))
    for running in crowd:
        running.stop(purge=True)


def _run(cluster: Cluster, meta: dict[str, str]) -> RunningJob:
    spec = job(f"crowd-{uuid.uuid4().hex[:8]}", group("web", SIZE, meta, Update=NO_DEPLOYMENTS))
    return cluster.nomad.run(spec, cluster.namespace)
