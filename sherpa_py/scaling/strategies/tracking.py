"""Target tracking: the count that total demand needs.

A reading becomes demand, in allocations that run exactly at the target. A scale-out orders all of it in one
call, plus headroom, since each call locks the job until its allocations have started. A scale-in keeps a
reserve that grows with how restless demand has been. docs/decisions.md has the formulas. The constants were
tuned together on `benchmarks.elasticity`; run it after changing one.
"""

from math import ceil, inf

from msgspec import Struct

from sherpa_py.model.readings import Unknown, Usage
from sherpa_py.scaling.spec import Role, Rule, Situation, Vote
from sherpa_py.scaling.strategies.threshold import IDLE_PERCENT
from sherpa_py.scaling.window import TimedValue
from sherpa_py.support.text import figure
from sherpa_py.support.values import MAX_COUNT

MINUTE = 60
HOUR = 3600

# When the count changes.
BAND_OUT = 0.1  # the share of the count by which demand must exceed it
BAND_IN = 0.22  # the share of the count that a scale-in must remove
SURGE = 1.5  # the growth within a minute that suspends BAND_OUT just after a step

# What a scale-out adds to demand.
HEADROOM = 0.1  # a share of demand
LEAST_HEADROOM = 0.5  # allocations
ORDINARY = 0.2  # a share above the level, within which headroom is counted from the level
LEVEL_SPAN = 150  # seconds

# CPU that is held at a hard limit.
SATURATED_FROM = 97  # percent
SATURATED_TO = 103
SATURATED_FACTOR = 2.5  # how many times the reading the true demand is taken to be
UNCAPPED = 110  # a CPU reading that no hard limit would allow

# Projecting a ramp.
TREND_STEP = 10  # the least seconds between two readings that give a slope
TREND_SHARE = 1 / 3  # the share of the start-up time to look ahead
NOISE = 0.15  # a rise within this share of the level is not projected
NOISE_GAIN = 4  # the rest of a rise is projected at most this many times

# The reserve that a scale-in keeps.
RESERVE_SWINGS = 2
RESERVE_SLACK = 0.5  # allocations; it keeps a faint swing from costing a whole one
QUICK_START = 30  # seconds
SLOW_START = 120
SLOW_SWINGS = 0.75  # the further swings that a slow start keeps
CALM = 0.05  # a swing, as a share of demand, for which a slow start keeps no more


class _Demand(Struct, frozen=True, gc=False):
    """A reading, in allocations that run exactly at the target."""

    proven: float  # what the allocations past warm-up carry
    likely: float  # with the warming ones as busy as the rest
    worst: float  # and with the silent ones full
    spare: int  # allocations in the count that carry none of it
    idle: bool
    least: int = 1  # allocations that must stay to carry it


class Trend(Struct, frozen=True):
    """What one vote passes to the next about how demand has moved."""

    readings: tuple[TimedValue, ...] = ()  # of about the last minute, oldest first
    swing: float = 0  # the mean change in a minute, over about an hour
    uncapped_at: float = -inf
    level: float = 0  # the mean of the last minutes, which follows a large fall at once


class Tracking(Struct, frozen=True):
    limit: float
    alone: bool = False  # no other target could say that the last allocation is idle
    wake_above: float = 0
    role: Role = Role.TARGET

    def explain(self, vote: Vote) -> str:
        each = "" if vote.rule.signal.own else " for each allocation"
        needs = "but more allocations did not lower it" if vote.futile else f"which needs {vote.least}"
        return f" against a target of {vote.rule.shown(self.limit)}{each}, {needs}"

    def vote(
        self, rule: Rule, reading: float | Usage, at: Situation, trend: Trend | None
    ) -> tuple[Vote, Trend | None]:
        if isinstance(reading, Usage):
            value = reading.percent
            demand = self._demand(reading, at, rule.signal.follows_load)
        elif reading < 0:
            return Vote(
                rule, Unknown(f"the query gave {figure(reading)}, and a total can't be negative")
            ), trend
        else:
            value = reading
            needed = min(reading / self.limit, MAX_COUNT)
            idle_up_to = self.wake_above if at.may_stop else 0
            idle = reading <= idle_up_to
            demand = _Demand(needed, needed, needed, at.failing, idle)

        expected = demand.proven
        reserve = 0.0
        band = BAND_OUT
        saturated = False
        just_scaled = at.since_scaled <= MINUTE
        # Memory grows with the count itself, so its changes say nothing about load.
        if rule.signal.follows_load:
            trend = _extended(trend or Trend(), demand.likely, at.now, uncapped=value > UNCAPPED)
            reserve = _reserve(trend.swing, demand.likely, at.startup)
            if not at.coming:
                expected = _projected(demand, trend, at.startup)
            # A step that was sized half way up a surge must not be left just short.
            if just_scaled and demand.proven > SURGE * trend.readings[0].value:
                band = 0
            # CPU that is held at a limit hides how much more is wanted.
            capped = rule.signal.own and at.now - trend.uncapped_at > HOUR
            saturated = capped and self.limit < SATURATED_FROM <= value <= SATURATED_TO
        if saturated:
            expected = demand.proven * SATURATED_FACTOR
        elif just_scaled and demand.likely > demand.proven:
            # The warming allocations' share will soon be known; a step sized without it would need another.
            expected = 0

        need = _need(demand, reserve, at.may_stop)
        wants = None
        if not demand.idle and expected > (at.count - demand.spare) * (1 + band) + 1e-9:
            wants = _with_headroom(expected, reserve, trend) + demand.spare
        elif need <= at.count - at.smallest_step_in:
            wants = need
        total = 0 if demand.idle else demand.likely
        return Vote(rule, value, wants is not None, wants, need, demand=total, saturated=saturated), trend

    def _demand(self, usage: Usage, at: Situation, follows_load: bool) -> _Demand:
        carrying = usage.answering + usage.silent
        proven = min(usage.percent * carrying / self.limit, MAX_COUNT)
        likely = min(usage.percent * (carrying + at.warming) / self.limit, MAX_COUNT)
        worst = usage.worst * (carrying + at.warming) / self.limit
        if follows_load:
            percent_of_one = worst * self.limit
            idle = percent_of_one < IDLE_PERCENT
        else:
            # A process holds memory however idle it is, so the last allocation is the other targets' call.
            idle = worst <= 1 and not self.alone
        spare = at.failing + usage.absent
        return _Demand(proven, likely, worst, spare, idle=idle and not usage.silent, least=usage.silent + 1)


def _projected(demand: _Demand, trend: Trend, startup: float) -> float:
    """Returns the proven demand, plus what a ramp adds while allocations start. That at most doubles it."""
    rise = demand.likely - (1 + NOISE) * trend.level
    if rise > 0:
        ahead = _slope(trend.readings) * TREND_SHARE * startup
        return demand.proven + min(ahead, NOISE_GAIN * rise, demand.proven)
    return demand.proven


def _need(demand: _Demand, reserve: float, may_stop: bool) -> int:
    """Returns the count below which no scale-in may go."""
    kept = max(reserve - RESERVE_SLACK, 0)
    if not demand.idle:
        return max(_whole(demand.worst + kept), demand.least) + demand.spare
    return 0 if may_stop else _whole(kept)


def _with_headroom(expected: float, reserve: float, trend: Trend | None) -> int:
    """Returns how many working allocations a scale-out aims for."""
    base = expected
    # Headroom on top of a peak of noise would stay for good, since the way back in is narrower.
    if trend and expected <= (1 + ORDINARY) * trend.level:
        base = min(trend.level, expected)
    headroom = max(base * HEADROOM, LEAST_HEADROOM, reserve)
    return _whole(max(expected, base + headroom))


def _whole(demand: float) -> int:
    return ceil(min(demand, MAX_COUNT) - 1e-9)


def _reserve(swing: float, demand: float, startup: float) -> float:
    """Returns the allocations to keep beyond demand: more if they start slowly, as demand wanders further."""
    if startup > QUICK_START and swing > CALM * demand:
        slowness = min((startup - QUICK_START) / (SLOW_START - QUICK_START), 1)
        swing += SLOW_SWINGS * slowness * (swing - CALM * demand)
    return RESERVE_SWINGS * swing


def _extended(trend: Trend, demand: float, now: float, uncapped: bool) -> Trend:
    """Adds a reading to the trend, drops those that are too old, and moves the level and the swing."""
    readings = trend.readings
    swing = trend.swing
    if readings and readings[-1].time >= now:
        readings = tuple(reading for reading in readings if reading.time < now)
    while len(readings) > 2 and readings[1].time <= now - MINUTE:
        readings = readings[1:]
    level = demand
    if readings:
        passed = min(now - readings[-1].time, MINUTE)
        level = min(trend.level + (demand - trend.level) * passed / LEVEL_SPAN, (1 + NOISE) * demand)
        before = readings[0]
        if len(readings) > 1 and readings[1].time <= now - MINUTE:
            before = readings[1]
        if before.time <= now - MINUTE:
            # A change counts for no more than its lower end, so that one surge is not taken for noise.
            change = min(abs(demand - before.value), demand, before.value)
            swing += (change - swing) * passed / HOUR
    uncapped_at = now if uncapped else trend.uncapped_at
    return Trend((*readings, TimedValue(now, demand)), swing, uncapped_at, level)


def _slope(readings: tuple[TimedValue, ...]) -> float:
    """Returns the lesser of the last two rises, per second. A ramp has one; a step or a blip has none."""
    slopes = []
    after = readings[-1]
    for reading in reversed(readings):
        seconds = after.time - reading.time
        if seconds < TREND_STEP:
            continue
        if after.value <= reading.value:
            break
        slopes.append((after.value - reading.value) / seconds)
        if len(slopes) == 2:
            return min(slopes)
        after = reading
    return 0
