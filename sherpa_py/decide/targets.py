"""Target tracking: the count that total demand needs."""

from collections.abc import Iterator, Mapping
from math import ceil

from msgspec import Struct

from sherpa_py.decide.census import Unknown
from sherpa_py.decide.model import CPU, MEMORY, QUERY, Capacity, Check, Role, Snapshot
from sherpa_py.decide.thresholds import IDLE_PERCENT, NOT_QUERIED
from sherpa_py.policy.model import Policy
from sherpa_py.support.values import MAX_COUNT

History = tuple[tuple[float, float], ...]

TREND_SPAN = 60
DEAD_BAND = 0.1
SATURATED = (95, 105)


class _Demand(Struct, frozen=True):
    """In allocations that run exactly at the target."""

    measured: float
    worst: float  # with the silent allocations full, and the warming ones as busy as the rest
    spare: int  # allocations in the count that carry none of it
    saturated: bool = False
    idle: bool = False


def target_checks(
    policy: Policy, snapshot: Snapshot, capacity: Capacity, history: Mapping[str, History], now: float
) -> tuple[list[Check], dict[str, History]]:
    checks, remembered = [], {}
    count = snapshot.count
    for name, value, target, demand in _demands(policy, snapshot, capacity):
        if demand is None:
            checks.append(Check(name, Role.TARGET, value, target, external=name == QUERY))
            continue
        recent = (*(p for p in history.get(name, ()) if p[0] >= now - TREND_SPAN), (now, demand.measured))
        remembered[name] = recent
        rise = 0.0
        if now > recent[0][0] and not capacity.coming and name != MEMORY:
            slope = (demand.measured - recent[0][1]) / max(now - recent[0][0], TREND_SPAN)
            rise = min(max(slope, 0) * snapshot.census.startup, demand.measured)
        expected = demand.measured * 2 if demand.saturated else demand.measured + rise
        need = 0 if demand.idle else _allocations(max(demand.worst, expected)) + demand.spare
        wants = None
        if not demand.idle and expected > (count - demand.spare) * (1 + DEAD_BAND):
            wants = _allocations(expected) + demand.spare
        elif need < count * (1 - DEAD_BAND):
            wants = need
        checks.append(Check(name, Role.TARGET, value, target, wants is not None, wants, need, name == QUERY))
    return checks, remembered


def _allocations(demand: float) -> int:
    return max(ceil(min(demand, MAX_COUNT) - 1e-9), 1)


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
        measured = usage.percent * carrying / target
        worst = usage.worst * (carrying + census.warming) / target
        if name == CPU:
            idle = worst * target < IDLE_PERCENT
        else:
            # A process holds memory however idle it is, so the last allocation is the other targets' call.
            idle = worst <= 1 and bool(policy.target_cpu_percentage or policy.target_query)
        saturated = name == CPU and target < SATURATED[0] <= usage.percent <= SATURATED[1]
        spare = capacity.failing + usage.absent
        yield name, usage.percent, target, _Demand(measured, worst, spare, saturated, idle)

    if policy.target_query and (share := policy.target_query_value):
        total = snapshot.queries.get(policy.target_query, NOT_QUERIED)
        if isinstance(total, Unknown):
            yield QUERY, total, share, None
        else:
            needed = min(max(total, 0) / share, MAX_COUNT)
            yield QUERY, total, share, _Demand(needed, needed, capacity.failing, idle=total <= 0)
