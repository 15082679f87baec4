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
        times, values = self.times, self.values
        i = bisect_right(times, time, hi=len(times) - 1) - 1
        return values[i] + (values[i + 1] - values[i]) * (time - times[i]) / (times[i + 1] - times[i])


class Plant:
    def __init__(
        self, count: int, per_allocation: float, startup: float, start: float, supersedes: bool = False
    ) -> None:
        self.supersedes = supersedes
        self.per_allocation = per_allocation
        self.startup = startup
        self.count = self.serving = count
        self.now = start
        self.demand = 0.0
        self.last_scaled = self._locked_until = -inf
        self.counts: Steps = [(start, count)]
        self.servings: Steps = [(start, count)]
        self._orders: deque[tuple[float, int]] = deque()  # when each will serve, and how many then do

    @property
    def locked(self) -> bool:
        return self.now < self._locked_until

    @property
    def cpu(self) -> float:
        """In percent. Only serving allocations have any."""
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
        self.now, self.demand = now, demand
        while self._orders and now >= self._orders[0][0]:
            self.servings.append(self._orders.popleft())
            self.serving = self.servings[-1][1]

    def scale(self, count: int) -> None:
        """As on Nomad, a locked job refuses, unless its deployment is ended first."""
        if count == self.count or (self.locked and not (self.supersedes and count > self.count)):
            return
        self._locked_until = self.now + DEPLOYMENT_TAIL + (self.startup if count > self.count else 0)
        self.count, self.last_scaled = count, self.now
        self.counts.append((self.now, count))
        if count < self.serving:
            self.serving = count
            self.servings.append((self.now, count))
        else:
            self._orders.append((self.now + self.startup, count))


Rule = Callable[[Plant], int]  # the count that a controller wants now


class Outcome(Struct, frozen=True):
    unserved_percent: float
    cost_ratio: float | None  # None when there was no demand
    counts: Steps
    servings: Steps
    shortfalls: list[tuple[float, float]]  # the periods with demand above capacity

    @property
    def actions(self) -> int:
        return len(self.counts) - 1


def replay(
    trace: Trace, plant: Plant, rule: Rule, interval: float, progress: Callable[[float], None] | None = None
) -> Outcome:
    """Ask the rule every `interval` seconds. `progress` is told how many seconds are done."""
    start, end = trace.times[0], trace.times[-1]
    for tick in range(ceil(trace.seconds / interval)):
        now = start + tick * interval
        plant.advance(now, trace.at(now))
        plant.scale(rule(plant))
        if progress and not tick % _PROGRESS_EVERY:
            progress(now - start)
    plant.advance(end, trace.values[-1])
    return scored(trace, plant.counts, plant.servings, plant.per_allocation)


def scored(trace: Trace, counts: Steps, servings: Steps, per_allocation: float) -> Outcome:
    demanded = unserved = 0.0
    shortfalls: list[tuple[float, float]] = []
    # Between two of these times, demand is linear and capacity is constant.
    changes, serving = dict(servings), 0
    for begin, until in pairwise(sorted({*trace.times, *changes})):
        first, last, serving = trace.at(begin), trace.at(until), changes.get(begin, serving)
        demanded += (first + last) / 2 * (until - begin)
        first, last = first - serving * per_allocation, last - serving * per_allocation
        if max(first, last) <= 0:
            continue
        if min(first, last) < 0:
            crossing = begin + (until - begin) * first / (first - last)
            begin, until = (crossing, until) if first < 0 else (begin, crossing)
        unserved += (max(first, 0) + max(last, 0)) / 2 * (until - begin)
        if shortfalls and shortfalls[-1][1] == begin:
            begin = shortfalls.pop()[0]
        shortfalls.append((begin, until))

    spans = pairwise([*counts, (trace.times[-1], 0)])
    paid = sum(count * (until - since) for (since, count), (until, _) in spans)
    return Outcome(
        100 * unserved / demanded if demanded else 0,
        paid * per_allocation / demanded if demanded else None,
        counts,
        servings,
        shortfalls,
    )
