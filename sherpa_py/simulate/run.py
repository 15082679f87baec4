"""A policy on the plant: `decide`, shown only what the daemon would see."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil

from sherpa_py.decide.bounds import bounds_of
from sherpa_py.decide.census import LONGEST_STARTUP, STARTING_LIMIT, Census, Unknown, Usage
from sherpa_py.decide.decision import decide
from sherpa_py.decide.graceful import is_graceful
from sherpa_py.decide.model import Memory, Snapshot
from sherpa_py.policy.model import KEYS, Policy
from sherpa_py.simulate.plant import Outcome, Plant, Trace, replay
from sherpa_py.support.text import quoted
from sherpa_py.support.values import MAX_COUNT

INTERVAL = 10

_NONE_READY = Unknown("no allocation is running and past its warm-up")
_NO_MEMORY = Unknown("the simulator does not model memory")
_YEAR = 365 * 86400


def modelled(policy: Policy, trace: Trace) -> tuple[Policy, list[str]]:
    """The policy without the signals that the plant lacks, and notes on how the run differs for it.

    Left in, such a signal would be unknown for ever, and so block every scale-in.
    """
    lacking = [key.in_json for key in KEYS if "memory" in key.name and getattr(policy, key.name)]
    lacking += [f"the external check {quoted(check.name)}" for check in policy.enabled_checks]
    policy = replace(
        policy,
        target_memory_percentage=None,
        scale_out_memory_percentage_threshold=None,
        scale_in_memory_percentage_threshold=None,
        external_checks=(),
    )
    notes = []
    if lacking:
        problem = (
            f"the simulator models neither memory nor external checks, and leaves out {', '.join(lacking)}"
        )
        if not (policy.has_targets or policy.has_thresholds or policy.schedules):
            raise ValueError(f"{problem}; add a CPU target, a CPU threshold, a target query or a schedule")
        notes.append(problem)
    if not policy.can_scale_in:
        notes.append("no simulated signal scales in, so only a lower max can bring the count down")
    if is_graceful(policy):
        notes.append("simulated allocations stop at once, with no wait for a drain or for busy CPU")
    if policy.schedules and trace.times[0] < _YEAR:
        notes.append("the trace has no dates, so schedules take second 0 as Thursday 1970-01-01 00:00 UTC")
    return policy, notes


def simulate(
    policy: Policy,
    trace: Trace,
    per_allocation: float,
    startup: float,
    progress: Callable[[float], None] | None = None,
) -> Outcome:
    memory = Memory()

    def rule(plant: Plant) -> int:
        nonlocal memory
        decision, memory = decide(policy, snapshot_of(policy, plant), memory, plant.now)
        return decision.count

    plant = Plant(_first_count(policy, trace, per_allocation), per_allocation, startup, trace.times[0])
    return replay(trace, plant, rule, INTERVAL, progress)


def snapshot_of(policy: Policy, plant: Plant) -> Snapshot:
    ready, waiting, cpu = plant.serving_for(policy.warmup), plant.count - plant.serving, plant.cpu
    overdue = waiting if plant.now - plant.last_scaled > STARTING_LIMIT else 0
    census = Census(
        serving=ready,
        cpu=Usage(cpu, cpu, ready) if ready else _NONE_READY,
        memory=_NO_MEMORY,
        pending=waiting - overdue,
        warming=plant.serving - ready,
        failing=overdue,
        startup=min(plant.startup, LONGEST_STARTUP) if ready else 0,
    )
    queries = {policy.target_query: plant.demand} if policy.target_query else {}
    return Snapshot(plant.count, census, queries, plant.last_scaled, deploying=plant.locked)


def _first_count(policy: Policy, trace: Trace, per_allocation: float) -> int:
    """What the first sample needs, at the policy's target or scale-out threshold and within its bounds."""
    demand = trace.values[0]
    limits = (policy.target_cpu_percentage, policy.scale_out_cpu_percentage_threshold)
    needs = [100 * demand / per_allocation / limit for limit in limits if limit]
    if policy.target_query_value:
        needs.append(demand / policy.target_query_value)
    need = ceil(min(max(needs, default=demand / per_allocation), MAX_COUNT) - 1e-9)
    bounds = bounds_of(policy, trace.times[0])
    return min(max(need, bounds.floor, 0 if policy.can_wake else 1), bounds.ceiling)
