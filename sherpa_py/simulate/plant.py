"""A model of one task group under load, and the loop that lets a rule scale it."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from math import ceil, inf

from msgspec import Struct

DEPLOYMENT_TAIL = 10  # Nomad's default `min_healthy_time`
_PROGRESS_EVERY = 2000

Steps = list[tuple[float, int]]  # (from when, how many)


class Trace(Struct, frozen=True):
    """Demand at two or more rising times, and linear between them."""

    times: tuple[float, ...]
    values: tuple[float, ...]

    @property
    def seconds(self) -> float:
        return self.times[-1] - self.times[0]

    def at(self, time: float) -> float:
        times = self.times
        values = self.values
        i = bisect_right(times, time, hi=len(times) - 1) - 1
        return values[i] + (values[i + 1] - values[i]) * (time - times[i]) / (times[i + 1] - times[i])


class Plant:
    """A task group whose allocations take `startup` seconds to serve, and then each bear the same load."""

    def __init__(
        self, count: int, per_allocation: float, startup: float, start: float, supersedes: bool = False
    ) -> None:
        self.supersedes = supersedes  # whether a scale-out may end a running deployment
        self.per_allocation = per_allocation
        self.startup = startup
        self.count = count
        self.serving = count
        self.now = start
        self.demand = 0.0
        self.last_scaled = -inf
        self._locked_until = -inf  # the end of the latest deployment
        self.counts: Steps = [(start, count)]
        self.servings: Steps = [(start, count)]
        self._orders: deque[tuple[float, int]] = deque()  # when each will serve, and how many then do

    @property
    def locked(self) -> bool:
        return self.now < self._locked_until

    @property
    def cpu(self) -> float:
        """The CPU use of each serving allocation, in percent."""
        return 100 * min(self.demand / (self.serving * self.per_allocation), 1) if self.serving else 0

    def serving_for(self, seconds: float) -> int:
        """How many allocations have served at least this long. A scale-in stops the newest."""
        least = self.serving
        for since, serving in reversed(self.servings):
            least = min(least, serving)
            if since <= self.now - seconds:
                break
        return least

    def advance(self, now: float, demand: float) -> None:
        self.now = now
        self.demand = demand
        while self._orders and now >= self._orders[0][0]:
            self.servings.append(self._orders.popleft())
            self.serving = self.servings[-1][1]

    def scale(self, count: int) -> None:
        """Sets the count. As on Nomad, a locked job refuses, unless its deployment is ended first."""
        if count == self.count:
            return
        is_out = count > self.count
        ends_deployment = self.supersedes and is_out
        if self.locked and not ends_deployment:
            return
        self._locked_until = self.now + DEPLOYMENT_TAIL + (self.startup if is_out else 0)
        self.count = count
        self.last_scaled = self.now
        self.counts.append((self.now, count))
        if count < self.serving:
            self.serving = count
            self.servings.append((self.now, count))
        else:
            self._orders.append((self.now + self.startup, count))


Rule = Callable[[Plant], int]  # the count that a controller wants now


class SimulatedRun(Struct, frozen=True):
    unserved_percent: float
    cost_ratio: float | None  # None when there was no demand
    allocation_seconds: float
    counts: Steps
    servings: Steps
    shortfalls: list[tuple[float, float]]  # the periods with demand above capacity

    @property
    def actions(self) -> int:
        return len(self.counts) - 1


def replay(
    trace: Trace, plant: Plant, rule: Rule, interval: float, progress: Callable[[float], None] | None = None
) -> SimulatedRun:
    """Ask the rule every `interval` seconds. `progress` is told how many seconds are done."""
    start = trace.times[0]
    end = trace.times[-1]
    for tick in range(ceil(trace.seconds / interval)):
        now = start + tick * interval
        plant.advance(now, trace.at(now))
        plant.scale(rule(plant))
        if progress and tick % _PROGRESS_EVERY == 0:
            progress(now - start)
    plant.advance(end, trace.values[-1])
    return scored(trace, plant.counts, plant.servings, plant.per_allocation)


def scored(trace: Trace, counts: Steps, servings: Steps, per_allocation: float) -> SimulatedRun:
    """Works out how much of the demand went unserved, and what the allocations cost."""
    demanded = 0.0
    unserved = 0.0
    shortfalls: list[tuple[float, float]] = []
    changes = dict(servings)
    serving = 0
    # Between two of these times, demand is linear and capacity is constant.
    for begin, until in pairwise(sorted({*trace.times, *changes})):
        first_demand = trace.at(begin)
        last_demand = trace.at(until)
        demanded += (first_demand + last_demand) / 2 * (until - begin)
        serving = changes.get(begin, serving)
        capacity = serving * per_allocation
        first_excess = first_demand - capacity
        last_excess = last_demand - capacity
        if max(first_excess, last_excess) <= 0:
            continue
        short_from, short_until = _above_zero(begin, until, first_excess, last_excess)
        unserved += (max(first_excess, 0) + max(last_excess, 0)) / 2 * (short_until - short_from)
        if shortfalls and shortfalls[-1][1] == short_from:  # It carries on the last one.
            short_from, _ = shortfalls.pop()
        shortfalls.append((short_from, short_until))

    spans = pairwise([*counts, (trace.times[-1], 0)])
    allocation_seconds = sum(count * (until - since) for (since, count), (until, _) in spans)
    return SimulatedRun(
        unserved_percent=100 * unserved / demanded if demanded else 0,
        cost_ratio=allocation_seconds * per_allocation / demanded if demanded else None,
        allocation_seconds=allocation_seconds,
        counts=counts,
        servings=servings,
        shortfalls=shortfalls,
    )


def _above_zero(begin: float, until: float, first: float, last: float) -> tuple[float, float]:
    """Returns the part of a period in which a line from `first` to `last` is above 0. One of them is."""
    if min(first, last) >= 0:
        return begin, until
    crossing = begin + (until - begin) * first / (first - last)
    if first < 0:
        return crossing, until
    return begin, crossing
