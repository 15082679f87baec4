"""Target tracking: the count that total demand needs.

The constants were tuned together on `benchmarks.elasticity`; run it after changing one.
"""

from collections.abc import Iterator, Mapping
from math import ceil

from msgspec import Struct

from sherpa_py.decide.census import AtLeast, Unknown
from sherpa_py.decide.graceful import is_graceful
from sherpa_py.decide.model import CPU, MEMORY, QUERY, Capacity, Check, Role, Snapshot
from sherpa_py.decide.thresholds import IDLE_PERCENT, NOT_QUERIED, out_only
from sherpa_py.policy.model import Policy
from sherpa_py.support.values import MAX_COUNT

History = tuple[tuple[float, float], ...]  # (time, value), oldest first

BAND_OUT, BAND_IN = 0.1, 0.22  # shares of the count
SURGE = 1.5  # growth within a minute
HEADROOM, LEAST_HEADROOM = 0.1, 0.5  # a share of demand, and allocations
SATURATED, SATURATED_FACTOR = (97, 103), 2.5
UNCAPPED = 110  # a CPU reading that no hard limit would allow
TREND_STEP, TREND_SHARE = 10, 1 / 3  # seconds, and the share of the start-up time to look ahead
RESERVE_SWINGS, RESERVE_SLACK = 2, 0.5  # the slack keeps a faint swing from costing a whole allocation
MINUTE, HOUR = 60, 3600

# Beside each target's readings, the history holds these single values.
_SWING, _LAST_UNCAPPED = "/swing", "/uncapped"


class _Demand(Struct, frozen=True, gc=False):
    """In allocations that run exactly at the target."""

    proven: float  # what the allocations past warm-up carry
    likely: float  # with the warming ones as busy as the rest
    worst: float  # and with the silent ones full
    spare: int  # allocations in the count that carry none of it
    idle: bool
    least: int = 1  # allocations that must stay to carry it


def target_checks(
    policy: Policy, snapshot: Snapshot, capacity: Capacity, history: Mapping[str, History], now: float
) -> tuple[list[Check], dict[str, History]]:
    checks, remembered = [], dict(history)
    count, just_scaled = snapshot.count, now - snapshot.last_scaled <= MINUTE
    for name, value, target, demand in _demands(policy, snapshot, capacity):
        if demand is None or isinstance(value, Unknown):
            checks.append(Check(name, Role.TARGET, value, target, external=name == QUERY))
            continue
        expected, reserve, band = demand.proven, 0.0, BAND_OUT
        # Memory grows with the count itself, so its changes say nothing about load.
        answer = snapshot.queries.get(policy.target_query or "", value) if name == QUERY else value
        # Nor do those of a partial answer.
        if name != MEMORY and not isinstance(answer, AtLeast):
            readings, swing = _remember(remembered, name, demand.likely, now)
            reserve = RESERVE_SWINGS * swing
            if not capacity.coming:
                expected += min(_slope(readings) * TREND_SHARE * snapshot.census.startup, expected)
            # A step that was sized half way up a surge must not be left just short.
            if just_scaled and demand.proven > SURGE * readings[0][1]:
                band = 0
        if name == CPU and _saturated(remembered, value, target, now):
            expected = demand.proven * SATURATED_FACTOR
        elif just_scaled and demand.likely > demand.proven:
            # The warming allocations' share will soon be known; a step sized without it would need another.
            expected = 0

        kept = max(reserve - RESERVE_SLACK, 0)
        if not demand.idle:
            need = max(_whole(demand.worst + kept), demand.least) + demand.spare
        else:
            need = 0 if _may_stop(policy) else _whole(kept)
        wants = None
        if not demand.idle and expected > (count - demand.spare) * (1 + band) + 1e-9:
            wants = _whole(expected + max(expected * HEADROOM, LEAST_HEADROOM, reserve)) + demand.spare
        elif need <= count - smallest_step_in(policy, count):
            wants = need
        check = Check(name, Role.TARGET, value, target, wants is not None, wants, need, name == QUERY)
        checks.append(out_only(check, answer, (wants or 0) > count))
    return checks, remembered


def smallest_step_in(policy: Policy, count: int) -> int:
    """The dead band below the count. Fixed steps have none, nor do drains, which go one by one."""
    steps_in = (
        policy.scale_in_cpu_percentage_threshold
        or policy.scale_in_memory_percentage_threshold
        or any(not check.scales_out for check in policy.enabled_checks)
    )
    return 1 if steps_in or is_graceful(policy) else max(round(count * BAND_IN), 1)


def _whole(demand: float) -> int:
    return ceil(min(demand, MAX_COUNT) - 1e-9)


def _may_stop(policy: Policy) -> bool:
    return not policy.min_count or any(schedule.min_count == 0 for schedule in policy.schedules)


def _remember(history: dict[str, History], name: str, demand: float, now: float) -> tuple[History, float]:
    """Add a reading. Returns the last minute's, and the mean change in a minute over about an hour."""
    readings = history.get(name, ())
    if readings and readings[-1][0] >= now:
        readings = tuple(reading for reading in readings if reading[0] < now)
    while len(readings) > 2 and readings[1][0] <= now - MINUTE:
        readings = readings[1:]
    ((_, swing),) = history.get(name + _SWING, ((now, 0.0),))
    before = next((value for time, value in reversed(readings[:2]) if time <= now - MINUTE), None)
    if before is not None:
        # A change counts for no more than its lower end, so that one surge is not taken for noise.
        change = min(abs(demand - before), demand, before)
        swing += (change - swing) * min(now - readings[-1][0], MINUTE) / HOUR
    history[name] = readings = (*readings, (now, demand))
    history[name + _SWING] = ((now, swing),)
    return readings, swing


def _slope(readings: History) -> float:
    """The lesser of the last two rises, for each second: a ramp has one, a step or a blip has none."""
    slopes = []
    end, after = readings[-1]
    for time, value in reversed(readings):
        if end - time >= TREND_STEP:
            if after <= value:
                break
            slopes.append((after - value) / (end - time))
            if len(slopes) == 2:
                return min(slopes)
            end, after = time, value
    return 0


def _saturated(history: dict[str, History], percent: float, target: float, now: float) -> bool:
    """Whether CPU seems held at a limit, which hides how much more is wanted."""
    if percent > UNCAPPED:
        history[CPU + _LAST_UNCAPPED] = ((now, percent),)
    if not target < SATURATED[0] <= percent <= SATURATED[1]:
        return False
    return all(now - time > HOUR for time, _ in history.get(CPU + _LAST_UNCAPPED, ()))


def _demands(
    policy: Policy, snapshot: Snapshot, capacity: Capacity
) -> Iterator[tuple[str, float | Unknown, float, _Demand | None]]:
    census = snapshot.census
    resources = (
        (CPU, census.cpu, policy.target_cpu_percentage),
        (MEMORY, census.memory, policy.target_memory_percentage),
    )
    for name, usage, target in resources if snapshot.count else ():
        if not target:
            continue
        if isinstance(usage, Unknown):
            yield name, usage, target, None
            continue
        carrying = usage.answering + usage.silent
        proven = min(usage.percent * carrying / target, MAX_COUNT)
        likely = min(usage.percent * (carrying + census.warming) / target, MAX_COUNT)
        worst = usage.worst * (carrying + census.warming) / target
        if name == CPU:
            idle = worst * target < IDLE_PERCENT
        else:
            # A process holds memory however idle it is, so the last allocation is the other targets' call.
            idle = (
                worst <= 1 and not usage.silent and bool(policy.target_cpu_percentage or policy.target_query)
            )
        spare = capacity.failing + usage.absent
        yield name, usage.percent, target, _Demand(proven, likely, worst, spare, idle, usage.silent + 1)

    if policy.target_query and (share := policy.target_query_value):
        total = snapshot.queries.get(policy.target_query, NOT_QUERIED)
        if isinstance(total, AtLeast):
            total = total.value
        if not isinstance(total, Unknown) and total < 0:
            total = Unknown(f"the query gave {total:.6g}, and a total can't be negative")
        if isinstance(total, Unknown):
            yield QUERY, total, share, None
        else:
            needed = min(total / share, MAX_COUNT)
            yield QUERY, total, share, _Demand(needed, needed, needed, capacity.failing, total <= 0)
