"""A node pool beside a large fleet: its first decision, a minute of calm evaluations, then an order.

An evaluation is timed from outside. It begins when the provider is asked for its status, and ends when the
API first shows its result.
"""

import json
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.cost import measure
from benchmarks.cost.cluster import node_name
from benchmarks.cost.measure import WINDOW, Subject
from benchmarks.cost.stand_in import StandIn

EVERY = 5  # seconds between the pool's evaluations
PATIENCE = 180  # seconds for the first decision
QUEUED = 3
_LOOK_EVERY = 0.1
_UNDECIDED = ("pending", "nomad_failed", "provider_failed")

_PROGRAM = """#!/bin/sh
cd "$(dirname "$0")"
echo "$1 $(date +%s.%N)" >> calls
test "$1" != status || cat status.json
"""
_POLICY = """
scaling "workers" {{
  enabled = true
  max     = {most}
  policy {{
    evaluation_interval = "{every}s"
    check "room" {{
      strategy "fit" {{}}
    }}
    target "command" {{
      command   = "{program}"
      node_pool = "default"
    }}
  }}
}}
"""


class Cloud:
    """A `command` provider that has an instance for each node, notes its calls, and changes nothing."""

    def __init__(self, folder: Path, nodes: int) -> None:
        self.policies = folder / "policies"
        self.policies.mkdir(parents=True)
        self._calls = folder / "calls"
        self._calls.touch()
        status = {"desired": nodes, "instances": [node_name(node) for node in range(nodes)]}
        (folder / "status.json").write_text(json.dumps(status))
        program = folder / "pool"
        program.write_text(_PROGRAM)
        program.chmod(0o755)
        policy = _POLICY.format(most=nodes + QUEUED, every=EVERY, program=program)
        (self.policies / "pool.hcl").write_text(policy)

    def times_of(self, verb: str) -> list[float]:
        calls = (line.split() for line in self._calls.read_text().splitlines())
        return [float(at) for called, at in calls if called == verb]


class Shown(NamedTuple):
    """One evaluation, as the API shows it."""

    decided_at: float
    shown_at: float
    is_a_decision: bool


def run(subject: Subject, nomad: StandIn, cloud: Cloud) -> None:
    figures = subject.figures
    began = time.time()
    subject.daemon.start()
    first = _first_decision(subject, began + PATIENCE)
    figures["first decision, s"] = f"{first.shown_at - began:.1f}" if first else f"none in {PATIENCE}"
    figures["peak memory until then, MiB"] = measure.peak_memory(subject.daemon.pid)
    if first:
        _calm_window(subject, nomad, cloud)
        _order(subject, nomad, cloud)
    figures["peak memory in all, MiB"] = measure.peak_memory(subject.daemon.pid)
    figures["lost leases"] = str(subject.daemon.log.count("lost the lead"))


def _first_decision(subject: Subject, deadline: float) -> Shown | None:
    while time.time() < deadline:
        shown = _latest(subject)
        if shown and shown.is_a_decision:
            return shown
        time.sleep(10 * _LOOK_EVERY)
    return None


def _calm_window(subject: Subject, nomad: StandIn, cloud: Cloud) -> None:
    lists_before = nomad.lists_begun()
    began = time.time()
    evaluations: dict[float, Shown] = {}
    while time.time() < began + WINDOW:
        # An explanation of so many nodes takes CPU, so it is asked for only while an evaluation runs.
        is_under_way = cloud.times_of("status")[-1] > max(evaluations, default=0)
        if is_under_way and (shown := _latest(subject)):
            evaluations.setdefault(shown.decided_at, shown)
        time.sleep(_LOOK_EVERY)
    lists = nomad.lists_begun() - lists_before

    statuses = cloud.times_of("status")
    seconds = []
    decisions = 0
    for shown in evaluations.values():
        asked_at = max(at for at in statuses if at <= shown.decided_at)
        if asked_at > began:
            seconds.append(shown.shown_at - asked_at)
            decisions += shown.is_a_decision
    subject.figures |= {
        f"evaluations in {WINDOW} s: all, with a decision": f"{len(seconds)}, {decisions}",
        "an evaluation, s: median, worst": f"{median(seconds):.2f}, {max(seconds):.2f}" if seconds else "-",
        "lists begun meanwhile: of jobs, allocations, nodes": ", ".join(
            str(lists[name]) for name in ("jobs", "allocations", "nodes")
        ),
    }


def _order(subject: Subject, nomad: StandIn, cloud: Cloud) -> None:
    began = time.time()
    nomad.queue("waiting", QUEUED)
    while not cloud.times_of("resize") and time.time() < began + WINDOW:
        time.sleep(_LOOK_EVERY)
    ordered_at = cloud.times_of("resize")
    seconds = f"{ordered_at[0] - began:.1f}" if ordered_at else f"none in {WINDOW}"
    subject.figures["queued work to the provider's call, s"] = seconds


def _latest(subject: Subject) -> Shown | None:
    answer = subject.daemon.request("GET", "/v1/explain/workers?namespace=@pools")
    shown_at = time.time()
    if not answer.ok:
        return None
    explained: Any = answer.json()["Groups"][0]
    if not explained["EvaluatedAt"]:
        return None
    return Shown(explained["EvaluatedAt"], shown_at, explained["Reason"] not in _UNDECIDED)
