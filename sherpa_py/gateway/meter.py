"""Measures one route's requests in flight.

Counting them now and then would miss short ones. So the meter adds up the seconds that requests have spent in
flight, and marks that sum several times a second. The mean over a span is the sum's growth over that span.
"""

from collections import deque
from collections.abc import Callable
from itertools import pairwise
from time import monotonic

from sherpa_py.model.gateways import BURST_SPAN, MEAN_SPAN, RouteLoad

_MARK_EVERY = 0.1


class LoadMeter:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self.in_flight = 0
        self.changes = 0  # counts up, so that one can tell whether anything has happened since a report
        self._clock = clock
        self._seconds = 0.0  # spent in flight, by all requests together, until the last change
        self._changed_at = clock()
        self._marks = deque([(self._changed_at, 0.0)])

    def add(self, number: int) -> None:
        """Notes that requests have begun or, with a negative number, ended. With 0, one was not passed on."""
        now = self._clock()
        seconds = self._seconds + self.in_flight * (now - self._changed_at)
        if now - self._marks[-1][0] >= _MARK_EVERY:
            # Between these two the sum grew evenly, however long that was.
            self._marks += ((self._changed_at, self._seconds), (now, seconds))
            while self._marks[1][0] < now - MEAN_SPAN:
                self._marks.popleft()
        self._seconds = seconds
        self._changed_at = now
        self.in_flight += number
        self.changes += 1

    def load(self, held: int) -> RouteLoad:
        now = self._clock()
        idle_for = 0 if held or self.in_flight else now - self._changed_at
        return RouteLoad(held, self._mean(now, BURST_SPAN), self._mean(now, MEAN_SPAN), idle_for)

    def _mean(self, now: float, span: float) -> float:
        start = now - span
        if start >= self._changed_at:
            return self.in_flight
        seconds_now = self._seconds + self.in_flight * (now - self._changed_at)
        return max(seconds_now - self._seconds_at(start), 0) / span

    def _seconds_at(self, moment: float) -> float:
        """The sum at a moment before the last change."""
        marks = [*self._marks, (self._changed_at, self._seconds)]
        for (earlier, low), (later, high) in pairwise(marks):
            if earlier <= moment < later:
                return low + (high - low) * (moment - earlier) / (later - earlier)
        return 0  # The meter is younger than that.
