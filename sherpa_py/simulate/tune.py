"""The search for the cheapest policy that keeps unserved demand under a figure.

Each try replays the whole trace, so tries are few. A higher target costs less and serves less, so the best
one is the highest that passes, and a few tries find it. The other levers are then pulled one at a time, and
each is kept if its own best target is cheaper. So the result is good, but not proven best.
"""

from collections.abc import Callable, Iterator, Mapping
from math import ceil, inf, log
from statistics import quantiles
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.forecast import DAY
from sherpa_py.decide.spec import Role, Spec
from sherpa_py.policy import parse
from sherpa_py.policy.levers import Levers, adjusted
from sherpa_py.simulate.plant import Trace
from sherpa_py.simulate.run import modelled, simulate

MOST_TRIES = 22
FIRST_TRIES, LATER_TRIES = 7, 3  # for the policy as given, and for each lever
LOWEST_USE, HIGHEST_USE = 0.05, 0.9  # above that, CPU that stops at 100% can't show a need for more
DELAYS = (600, 1800, 0)
STEEPNESS = 5  # unserved demand grows with about this power of the target
WORTH_IT = 0.995  # a lever must bring the cost under this share

Document = Mapping[str, Any]


class Try(Struct, frozen=True):
    levers: Levers
    policy: Document
    unserved_percent: float
    cost_ratio: float
    actions: int


class Search:
    def __init__(
        self, document: Document, trace: Trace, per_allocation: float, startup: float, max_unserved: float
    ) -> None:
        self.tries: list[Try] = []
        self._document, self._trace, self._max_unserved = document, trace, max_unserved
        self._per_allocation, self._startup = per_allocation, startup
        self._spec = spec = self._read(document)[0]
        uses = [
            rule.strategy.limit / (100 if rule.signal.own else per_allocation)
            for rule in spec.rules
            if rule.strategy.role is not Role.IN
        ]
        if not uses:
            raise ValueError("it has nothing to tune; add a CPU target, a target query or a CPU threshold")
        self._use = min(uses)  # the share of an allocation at which it scales out

    def run(self, progress: Callable[[float], None]) -> Try | None:
        """None if no try passes. `progress` is told how many tries are done."""
        spec = self._spec
        best = self._best_target(
            Levers(spec.scale_in_delay, spec.min_count, bool(spec.forecast)), FIRST_TRIES, progress
        )
        for change in self._changes():
            levers = replace(best.levers, **change)
            if levers != best.levers and len(self.tries) < MOST_TRIES:
                other = self._best_target(levers, LATER_TRIES, progress)
                best = other if self._rank(other) < self._rank(best, WORTH_IT) else best
        best = self._best_target(best.levers, LATER_TRIES, progress)
        return best if best.unserved_percent <= self._max_unserved else None

    def around(self, chosen: Try) -> list[Try]:
        """The nearest tries that no other beats in both cost and unserved demand, cheapest first."""
        front: list[Try] = []
        for one in sorted(self.tries, key=lambda one: (one.cost_ratio, one.unserved_percent)):
            if one is chosen or not front or one.unserved_percent < front[-1].unserved_percent:
                front.append(one)
        at = front.index(chosen)
        return front[max(at - 3, 0) : at + 4]

    def _changes(self) -> Iterator[dict[str, Any]]:
        spec, trace = self._spec, self._trace
        if trace.seconds >= 3 * DAY and any(rule.strategy.role is Role.TARGET for rule in spec.rules):
            yield {"forecast": True}
        yield from ({"scale_in_delay": delay or self._startup} for delay in DELAYS)
        # Only a floor serves bursts that come out of a lull faster than an allocation starts.
        for load in quantiles(trace.values, n=20, method="inclusive")[9::9]:
            if (count := min(ceil(load / self._per_allocation), spec.max_count)) > spec.min_count:
                yield {"min_count": count}

    def _rank(self, one: Try, share: float = 1) -> tuple[float, float]:
        passes = one.unserved_percent <= self._max_unserved
        return (0, one.cost_ratio * share) if passes else (one.unserved_percent * share, one.cost_ratio)

    def _best_target(self, levers: Levers, most: int, progress: Callable[[float], None]) -> Try:
        def alike() -> list[Try]:
            return [one for one in self.tries if replace(one.levers, scale=levers.scale) == levers]

        for _ in range(most):
            if len(self.tries) >= MOST_TRIES:
                break
            scale = self._next_scale(alike()) if alike() else levers.scale
            if not self._try(replace(levers, scale=scale), progress):
                break
        return min(alike() or self.tries, key=self._rank)

    def _next_scale(self, tries: list[Try]) -> float:
        """Between the highest target that passed and the lowest above it that failed."""
        passed = [one for one in tries if one.unserved_percent <= self._max_unserved]
        low = max(passed, key=lambda one: one.levers.scale, default=None)
        failed = [one for one in tries if one.levers.scale > (low.levers.scale if low else -inf)]
        high = min(failed, key=lambda one: one.levers.scale, default=None)

        def gap(one: Try) -> float:
            return log((one.unserved_percent + 1e-5) / (self._max_unserved + 1e-5))

        if low and high:
            share = min(max(gap(low) / (gap(low) - gap(high)), 0.2), 0.8)
            return low.levers.scale + share * (high.levers.scale - low.levers.scale)
        if low:
            scale = low.levers.scale * min(max(1 - gap(low) / STEEPNESS, 1.04), 1.6)
        else:
            assert high
            # Each miss doubles the stride, so that a few tries reach any target.
            scale = high.levers.scale * max(1 - gap(high) / STEEPNESS - 0.03 * 2 ** len(tries), 0.5)
        return min(max(scale, LOWEST_USE / self._use), HIGHEST_USE / self._use)

    def _try(self, levers: Levers, progress: Callable[[float], None]) -> bool:
        """False if that policy is invalid, or has been tried."""
        try:
            spec, document = self._read(adjusted(self._document, levers))
        except ValueError:
            return False
        if any(one.policy == document for one in self.tries):
            return False
        done, seconds = len(self.tries), self._trace.seconds
        outcome = simulate(
            spec, self._trace, self._per_allocation, self._startup, lambda at: progress(done + at / seconds)
        )
        if outcome.cost_ratio is None:
            raise ValueError("the trace has no demand, so there is nothing to tune it for")
        self.tries.append(
            Try(levers, document, outcome.unserved_percent, outcome.cost_ratio, outcome.actions)
        )
        return True

    def _read(self, document: Document) -> tuple[Spec, Document]:
        parsed = parse.from_json(dict(document))
        if not (parsed.spec and parsed.document):
            raise ValueError(parsed.problem)
        return modelled(parsed.spec, self._trace)[0], parsed.document
