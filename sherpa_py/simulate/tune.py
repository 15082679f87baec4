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

from sherpa_py.kinds.group.decide.prediction import DAY
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.policy import parse
from sherpa_py.policy.levers import Levers, adjusted
from sherpa_py.scaling.spec import Role
from sherpa_py.simulate.plant import Trace
from sherpa_py.simulate.run import modelled, simulate

MOST_TRIES = 22
FIRST_TRIES = 7  # for the policy as given
LATER_TRIES = 3  # for each lever
LOWEST_USE = 0.05
HIGHEST_USE = 0.9  # above that, CPU that stops at 100% can't show a need for more
DELAYS = (600, 1800)  # scale-in delays to try, besides the start-up time
STEEPNESS = 5  # unserved demand grows with about this power of the target
WORTH_IT = 0.995  # a lever must bring the cost under this share

Document = Mapping[str, Any]


class Try(Struct, frozen=True):
    """One policy, and how it did on the trace."""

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
        self._document = document
        self._trace = trace
        self._max_unserved = max_unserved
        self._per_allocation = per_allocation
        self._startup = startup
        self._spec, _ = self._read(document)
        uses = [
            rule.strategy.limit / (100 if rule.signal.own else per_allocation)
            for rule in self._spec.rules
            if rule.strategy.role is not Role.IN
        ]
        if not uses:
            raise ValueError("it has nothing to tune; add a CPU target, a target query or a CPU threshold")
        self._use = min(uses)  # the share of an allocation at which it scales out

    def run(self, progress: Callable[[float], None]) -> Try | None:
        """Returns the best try, or None if none passes. `progress` is told how many tries are done."""
        as_given = Levers(self._spec.scale_in_delay, self._spec.min_count, bool(self._spec.forecast))
        best = self._best_target(as_given, FIRST_TRIES, progress)
        for change in self._changes():
            levers = replace(best.levers, **change)
            if levers == best.levers or len(self.tries) >= MOST_TRIES:
                continue
            other = self._best_target(levers, LATER_TRIES, progress)
            if self._rank(other) < self._rank(best, WORTH_IT):
                best = other
        best = self._best_target(best.levers, LATER_TRIES, progress)
        return best if self._passes(best) else None

    def around(self, chosen: Try) -> list[Try]:
        """The nearest tries that no other beats in both cost and unserved demand, cheapest first."""
        front: list[Try] = []
        for one in sorted(self.tries, key=lambda one: (one.cost_ratio, one.unserved_percent)):
            serves_more = not front or one.unserved_percent < front[-1].unserved_percent
            if one is chosen or serves_more:
                front.append(one)
        at = front.index(chosen)
        return front[max(at - 3, 0) : at + 4]

    def _changes(self) -> Iterator[dict[str, Any]]:
        """Yields the changes to the levers that are worth a try."""
        spec = self._spec
        has_a_target = any(rule.strategy.role is Role.TARGET for rule in spec.rules)
        if has_a_target and self._trace.seconds >= 3 * DAY:
            yield {"forecast": True}
        for delay in (*DELAYS, self._startup):
            yield {"scale_in_delay": delay}
        # Only a floor serves bursts that come out of a lull faster than an allocation starts.
        twentieths = quantiles(self._trace.values, n=20, method="inclusive")
        for load in (twentieths[9], twentieths[18]):  # the median and the 95th percentile
            count = min(ceil(load / self._per_allocation), spec.max_count)
            if count > spec.min_count:
                yield {"min_count": count}

    def _passes(self, one: Try) -> bool:
        return one.unserved_percent <= self._max_unserved

    def _rank(self, one: Try, share: float = 1) -> tuple[float, float]:
        """Lower is better: tries that pass, by cost, and then the others, by unserved demand."""
        if self._passes(one):
            return 0, one.cost_ratio * share
        return one.unserved_percent * share, one.cost_ratio

    def _best_target(self, levers: Levers, most: int, progress: Callable[[float], None]) -> Try:
        """Tries up to `most` targets with the other levers held still, and returns the best so far."""
        for _ in range(most):
            if len(self.tries) >= MOST_TRIES:
                break
            alike = self._tries_like(levers)
            scale = self._next_scale(alike) if alike else levers.scale
            if not self._try(replace(levers, scale=scale), progress):
                break
        return min(self._tries_like(levers) or self.tries, key=self._rank)

    def _tries_like(self, levers: Levers) -> list[Try]:
        """Returns the tries that differ from these levers in their target at most."""
        return [one for one in self.tries if replace(one.levers, scale=levers.scale) == levers]

    def _next_scale(self, tries: list[Try]) -> float:
        """Guesses a target between the highest that passed and the lowest above it that failed."""
        low = max(filter(self._passes, tries), key=lambda one: one.levers.scale, default=None)
        highest_passed = low.levers.scale if low else -inf
        failed = [one for one in tries if one.levers.scale > highest_passed]
        high = min(failed, key=lambda one: one.levers.scale, default=None)
        if low and high:
            share = self._gap(low) / (self._gap(low) - self._gap(high))
            return low.levers.scale + _clamped(share, 0.2, 0.8) * (high.levers.scale - low.levers.scale)
        if low:
            scale = low.levers.scale * _clamped(1 - self._gap(low) / STEEPNESS, 1.04, 1.6)
        else:
            assert high
            # Each miss doubles the stride, so that a few tries reach any target.
            stride = 0.03 * 2 ** len(tries)
            scale = high.levers.scale * max(1 - self._gap(high) / STEEPNESS - stride, 0.5)
        return _clamped(scale, LOWEST_USE / self._use, HIGHEST_USE / self._use)

    def _gap(self, one: Try) -> float:
        """Returns how far a try's unserved demand is over the limit, as the logarithm of their ratio."""
        return log((one.unserved_percent + 1e-5) / (self._max_unserved + 1e-5))

    def _try(self, levers: Levers, progress: Callable[[float], None]) -> bool:
        """Simulates the policy with these levers. Returns False if it is invalid, or has been tried."""
        try:
            spec, document = self._read(adjusted(self._document, levers))
        except ValueError:
            return False
        if any(one.policy == document for one in self.tries):
            return False
        done = len(self.tries)
        seconds = self._trace.seconds
        outcome = simulate(
            spec, self._trace, self._per_allocation, self._startup, lambda at: progress(done + at / seconds)
        )
        if outcome.cost_ratio is None:
            raise ValueError("the trace has no demand, so there is nothing to tune it for")
        self.tries.append(
            Try(levers, document, outcome.unserved_percent, outcome.cost_ratio, outcome.actions)
        )
        return True

    def _read(self, document: Document) -> tuple[GroupSpec, Document]:
        parsed = parse.from_json(dict(document))
        if not (parsed.spec and parsed.document):
            raise ValueError(parsed.problem)
        spec, _ = modelled(parsed.spec, self._trace)
        return spec, parsed.document


def _clamped(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)
