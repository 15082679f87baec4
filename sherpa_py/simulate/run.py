"""A policy on the plant: `choose`, shown only what the daemon would see."""

from collections.abc import Callable
from math import ceil

from msgspec.structs import replace

from sherpa_py.kinds.group.decide.census import LONGEST_STARTUP, NONE_SERVING, Census
from sherpa_py.kinds.group.decide.choosing import choose
from sherpa_py.kinds.group.decide.load import is_a_level, is_check
from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.kinds.group.decide.prediction import DAY
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.allocations import STARTING_LIMIT
from sherpa_py.model.limits import bounds_of
from sherpa_py.model.policy import Spec
from sherpa_py.model.readings import Unknown, Usage
from sherpa_py.scaling.choice import Constraints
from sherpa_py.scaling.spec import Role
from sherpa_py.scaling.strategies.tracking import BAND_IN
from sherpa_py.simulate.checks import HOW_CHECKS_READ, is_modelled, readings
from sherpa_py.simulate.plant import Plant, SimulatedRun, Trace, replay
from sherpa_py.support.values import MAX_COUNT

INTERVAL = 10

_NO_MEMORY = Unknown("the simulator does not model memory")
_YEAR = 365 * 86400


def of_a_group(spec: Spec | None) -> GroupSpec:
    if not isinstance(spec, GroupSpec):
        raise ValueError(
            "it is the policy of a node pool or a dispatched job; the simulator models a task group"
        )
    return spec


def modelled(policy: Spec | None, trace: Trace) -> tuple[GroupSpec, list[str]]:
    """Returns the policy without the rules whose signals the plant lacks, and notes on how the run differs.

    Left in, such a signal would be unknown for ever, and so block every scale-in.
    """
    spec = of_a_group(policy)
    rules = tuple(filter(is_modelled, spec.rules))
    notes = []
    if any(map(is_check, rules)):
        notes.append(HOW_CHECKS_READ)
    left_out = ", ".join(rule.key for rule in spec.rules if rule not in rules)
    if left_out:
        problem = f"the simulator models neither memory nor external checks, and leaves out {left_out}"
        if not (rules or spec.schedules):
            raise ValueError(f"{problem}; add a CPU target, a CPU threshold, a target query or a schedule")
        notes.append(problem)
        has_dead_band = not any(rule.strategy.role is Role.IN or rule.group is not None for rule in rules)
        spec = replace(spec, rules=rules, dead_band=BAND_IN if has_dead_band else 0)
    if spec.ceiling_query:
        notes.append(f"{spec.key_for('ceiling_query')} is left out, so only the max bounds the count")
        spec = replace(spec, ceiling_query=None)
    return spec, notes + _caveats(spec, trace)


def _caveats(spec: GroupSpec, trace: Trace) -> list[str]:
    notes = []
    if not spec.can_scale_in:
        notes.append("no simulated signal scales in, so only a lower max can bring the count down")
    if spec.graceful:
        notes.append("simulated allocations stop at once, with no wait for a drain or for busy CPU")
    if spec.http:
        notes.append("no gateway is simulated, so no request wakes the group or keeps it awake")
    if spec.forecast and trace.seconds < 8 * DAY:
        notes.append("the forecast starts with no history, and is at its best only after the first week")
    needs_dates = spec.schedules or spec.hours or any(rule.hours for rule in spec.rules)
    if needs_dates and trace.times[0] < _YEAR:
        notes.append("the trace has no dates, so schedules take second 0 as Thursday 1970-01-01 00:00 UTC")
    return notes


def simulate(
    spec: GroupSpec,
    trace: Trace,
    per_allocation: float,
    startup: float,
    progress: Callable[[float], None] | None = None,
) -> SimulatedRun:
    """Replays the trace under the policy. `progress` is told how many seconds are done."""
    state = GroupState()

    def wanted_count(plant: Plant) -> int:
        nonlocal state
        seen = observed(spec, plant)
        was_out = len(plant.counts) > 1 and plant.count > plant.counts[-2][1]
        constraints = Constraints(last_scaled=plant.last_scaled, last_was_out=was_out, time_of_day=plant.now)
        choice, state = choose(spec, seen, readings(spec, plant), constraints, state, plant.now)
        return choice.count

    count = _first_count(spec, trace, per_allocation)
    plant = Plant(count, per_allocation, startup, trace.times[0], spec.supersedes)
    return replay(trace, plant, wanted_count, spec.interval or INTERVAL, progress)


def observed(spec: GroupSpec, plant: Plant) -> GroupObservation:
    """Returns what the daemon would see of the plant."""
    ready = plant.serving_for(spec.warmup)
    waiting = plant.count - plant.serving
    cpu = plant.cpu
    overdue = waiting if plant.now - plant.last_scaled > STARTING_LIMIT else 0
    census = Census(
        serving=ready,
        cpu=Usage(cpu, cpu, ready) if ready else NONE_SERVING,
        memory=_NO_MEMORY,
        pending=waiting - overdue,
        warming=plant.serving - ready,
        failing=overdue,
        startup=min(plant.startup, LONGEST_STARTUP) if ready else 0,
    )
    return GroupObservation(plant.count, deploying=plant.locked, census=census, supersedable=spec.supersedes)


def _first_count(spec: GroupSpec, trace: Trace, per_allocation: float) -> int:
    """Returns what the first sample needs, at the target or scale-out threshold and within the bounds."""
    demand = trace.values[0]
    needs = []
    for rule in spec.rules:
        scales_out_at_a_level = rule.strategy.role is not Role.IN and is_a_level(rule)
        if scales_out_at_a_level and rule.strategy.limit > 0:
            total = 100 * demand / per_allocation if rule.signal.own else demand
            needs.append(total / rule.strategy.limit)
    need = max(needs, default=demand / per_allocation)
    count = ceil(min(need, MAX_COUNT) - 1e-9)  # A rounding error must not add an allocation.
    bounds = bounds_of(*spec.limits_at(trace.times[0]))
    least = max(bounds.floor, 0 if spec.can_wake else 1)
    return min(max(count, least), bounds.ceiling)
