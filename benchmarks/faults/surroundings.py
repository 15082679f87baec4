"""Faults in what else a leader relies on: its metrics, its log, its clock, its budget and the jobs' needs.

Each lasts for many actions, so none is tied to a step.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

from benchmarks.faults.checks import Span, Violation
from benchmarks.faults.cluster import PATIENCE, Cluster, Replica
from benchmarks.faults.launcher import ORDERS, Host
from benchmarks.faults.load import BREAKAGES, HIGH, LOW
from benchmarks.faults.progress import crowd_the_budget
from benchmarks.faults.traffic import CEILING, FLOOR, NEEDY, QUICK, SERVICES, Traffic
from devcluster.nomad import RunningJob
from devcluster.process import wait_until

BLIND_FOR = 12  # longer than a query's time limit and a quick cooldown together
IN_FLIGHT = 3  # for a step that was decided just before
HOUR = 3600


def _break_metrics(how: str, cluster: Cluster, traffic: Traffic, harsh: bool) -> None:
    # From the ceiling, so that a wrong scale-in has somewhere to go.
    with traffic.held_high():
        wait_until(
            lambda: all(set(traffic.counts(job).values()) == {CEILING} for job in QUICK),
            "the load to take the groups to their ceiling",
            PATIENCE,
        )
        time.sleep(IN_FLIGHT)
        traffic.gauges.broken = how
        began = time.time_ns()
        time.sleep(BLIND_FOR)
        traffic.gauges.broken = None
        for history in traffic.histories.values():
            history.blind.append(Span(began, time.time_ns(), how))


@contextmanager
def _on(replica: Replica, host: Host) -> Iterator[None]:
    orders = replica.sherpa.folder / ORDERS

    def order(wanted: Host) -> None:
        (draft := orders.with_suffix(".new")).write_bytes(msgspec.json.encode(wanted))
        draft.replace(orders)
        wait_until(lambda: not orders.exists() or not replica.sherpa.running, "the launcher to obey")

    order(host)
    try:
        yield
    finally:
        order(Host())


def _keeps_scaling(leader: Replica, traffic: Traffic, through: str) -> None:
    """Twice, since the first step may have been under way. A takeover would hide the leader's trouble."""
    for _ in range(2):
        traffic.wait_for_steps(*QUICK, timeout=PATIENCE)
    if not leader.in_office():
        raise TimeoutError(f"{leader.sherpa.folder.name} stopped leading with {through}")


def _break_log(how: str, cluster: Cluster, traffic: Traffic, harsh: bool) -> None:
    leader = cluster.leader()
    with _on(leader, Host(log=how)):
        time.sleep(0.5)  # for a line that was being written
        before = leader.sherpa.log
        _keeps_scaling(leader, traffic, f"its log {how}")
        if leader.sherpa.log != before:
            traffic.violations.append(Violation("unseen", f"the log grew while it was meant to be {how}"))


def _jump(sign: int, cluster: Cluster, traffic: Traffic, harsh: bool) -> None:
    """The way back to the right time is a jump as well."""
    traffic.wait_for_steps(*QUICK, timeout=PATIENCE)  # A leader takes no pin before it has read the jobs.
    leader = cluster.leader()
    by = sign * (30 * 24 if harsh else 3) * HOUR
    # It changes no bound, and is there only to outlast the jumps.
    leader.sherpa.call("POST", "/v1/pin/slow/web", {"Min": FLOOR, "For": "1h"})
    with _on(leader, Host(clock=by)):
        _keeps_scaling(leader, traffic, f"its clock {by // HOUR:+} h off")
    traffic.wait_for_steps(*QUICK, timeout=PATIENCE)
    if not cluster.stored("ext/pins/"):
        traffic.violations.append(Violation("forgot", f"a jump of {by // HOUR:+} h ended a pin of one hour"))
    cluster.leader().sherpa.call("POST", "/v1/resume/slow/web")


def _fail_deployment(cluster: Cluster, traffic: Traffic, harsh: bool) -> None:
    """The step goes to the ceiling, so that no further scale-out can mend the group by chance."""
    job = RunningJob(cluster.nomad, cluster.namespace, NEEDY)
    levels = traffic.gauges.levels
    full = SERVICES[NEEDY].ceiling
    history = traffic.histories[NEEDY]

    def at_rest() -> bool:
        """On a busy machine, even a sound deployment can miss this job's short deadline."""
        return len(job.running()) == FLOOR and job.get("/deployment")["Status"] != "running"

    wait_until(at_rest, "the job's last deployment to end", PATIENCE)
    version = job.get()["Version"]
    traffic.dependency.unlink()
    levels[f"{NEEDY}:web"] = HIGH
    wait_until(
        lambda: max(history.failed, default=0) > version, "the scale-out's deployment to fail", PATIENCE
    )
    if harsh:
        # The retry's deployment succeeds without the missing allocation, which Nomad then reschedules.
        wait_until(
            lambda: any(
                a["ClientStatus"] == "failed" and a["JobVersion"] > max(history.failed)
                for a in job.get("/allocations")
            ),
            "the retry's allocation to fail too",
            PATIENCE,
        )
    traffic.dependency.touch()
    wait_until(lambda: len(job.running()) == full, "the group to fill up after a failed deployment", PATIENCE)
    levels[f"{NEEDY}:web"] = LOW
    job.wait_for_count(FLOOR, timeout=PATIENCE)


SURROUNDINGS: dict[str, Callable[[Cluster, Traffic, bool], None]] = {
    **{f"metrics-{how}": partial(_break_metrics, how) for how in BREAKAGES},
    **{f"log-{how}": partial(_break_log, how) for how in ("full", "closed", "unread")},
    "clock-forward": partial(_jump, 1),
    "clock-back": partial(_jump, -1),
    "failed-deployment": _fail_deployment,
    "crowd": crowd_the_budget,
}
