"""When evaluations are due, and whether they keep up.

Each job has a phase: its place in the interval, from 0 to 1, which its groups share. Its evaluations are due
at that place in every interval, and those times are its ticks. The phases are spread so that the load on
Nomad is even.

Two things save CPU. Small jobs share a phase, as a bunch, so that one wake-up serves their
stats calls. Groups that have their stats then wait for each other, as a batch, and decide in a row.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from math import floor

import structlog

from sherpa_py.model.keys import JobKey
from sherpa_py.support.alarms import Alarm, Timers
from sherpa_py.support.tasks import monotonic_clock

log = structlog.get_logger()

STRETCHED = 1.2  # a period of more than this many intervals gets a warning
SIBLING_WAIT = 6  # long enough for a sibling's second sample
SIBLING_POLL = 0.02
# Small jobs are due together, about this many allocations at a time: waking for each costs far more CPU.
# It is under the default number of stats connections, so that a bunch takes one round trip.
BUNCH = 25
SMALL_FLEET = 4 * BUNCH  # allocations; so few are no load on Nomad, and are all due together
SHORTEST_STEP = 0.02  # seconds between two ticks; over the budget, a bunch is only a few stats calls
LARGEST_MOVE = 0.02  # of the interval, for one job in one interval
LONGEST_BATCH = 0.25  # seconds that a decision may wait for others
LARGEST_BATCH = 30  # decisions; more take longer than a stats call, and leave the connections idle
CROWDED = 4  # bunches in that time; with fewer, a batch waits only for the readings under way
# Multiples of this, modulo 1, stay roughly evenly spread however many there are.
_GOLDEN = 0.6180339887498949


class Pace:
    """A group that finishes late starts again at once and skips the ticks it missed, so nothing piles up."""

    def __init__(self, interval: float) -> None:
        self.interval = interval
        self.period = interval  # the mean time between a group's evaluations, of late
        self.clock = monotonic_clock()
        self.timers = Timers()
        self._origin = self.clock()
        self._progress_at = self._origin
        self._sum_of_periods = 0.0
        self._periods_noted = 0
        self._warned = False
        self._allocations = 0  # as of the last spread, with the jobs that were added since
        self._bunches = 0  # that `add` has filled
        self._in_bunch = 0  # allocations in the one that it is filling
        self._phases: dict[JobKey, float] = {}  # places in the interval, from 0 to 1
        self._batch_for = min(LONGEST_BATCH, interval / 10)
        self._crowded = False
        self._batch: list[asyncio.Future[None]] = []
        self._batch_timer: asyncio.TimerHandle | None = None
        self._collecting = 0  # targets
        self._deciding: Counter[JobKey] = Counter()

    def add(self, job: JobKey, allocations: int) -> None:
        """Gives the job a place in the interval, which its groups share, without moving any other job."""
        if self._in_bunch >= BUNCH:
            self._bunches += 1
            self._in_bunch = 0
        self._in_bunch += max(allocations, 1)
        self._allocations += max(allocations, 1)
        self._phases[job] = self._bunches * _GOLDEN % 1

    def remove(self, job: JobKey) -> None:
        del self._phases[job]
        del self._deciding[job]

    def spread(self, allocations: Mapping[JobKey, int]) -> None:
        """Moves the jobs, in their order, towards places that load the interval evenly.

        Bunches that are too close together queue for connections, which costs up to a tenth more CPU.
        """
        sizes = {job: max(allocations[job], 1) for job in sorted(self._phases, key=self._phases.__getitem__)}
        total = sum(sizes.values())
        self._allocations = total
        placed = 0  # allocations
        before_bunch = 0  # those of them that come before the present bunch
        bunches = 1
        for job, size in sizes.items():
            if placed - before_bunch >= BUNCH:
                before_bunch = placed
                bunches += 1
            placed += size
            phase = self._phases[job]
            even_phase = before_bunch / total
            self._phases[job] = min(max(even_phase, phase - LARGEST_MOVE), phase + LARGEST_MOVE)
        self._crowded = bunches * self._batch_for >= CROWDED * self.interval

    async def collect_in_batch(self, collecting: Awaitable[None]) -> None:
        """Awaits a target's readings, and then waits a moment so that many targets decide in a row.

        The first decision after a wake-up finds the processor's caches cold, and costs the most. The
        connections limit how many stats calls can share a wake-up, but not how many decisions.
        """
        self._collecting += 1
        try:
            await collecting
        finally:
            self._collecting -= 1
        more_will_come = self._collecting or self._crowded
        if not more_will_come or len(self._batch) + 1 >= LARGEST_BATCH:
            self._release_batch()
            return
        loop = asyncio.get_running_loop()
        if not self._batch:
            self._batch_timer = loop.call_later(self._batch_for, self._release_batch)
        released = loop.create_future()
        self._batch.append(released)
        await released

    def _release_batch(self) -> None:
        if self._batch_timer:
            self._batch_timer.cancel()
            self._batch_timer = None
        for waiter in self._batch:
            if not waiter.cancelled():
                waiter.set_result(None)
        self._batch.clear()

    @contextmanager
    def deciding(self, job: JobKey) -> Iterator[None]:
        self._deciding[job] += 1
        try:
            yield
        finally:
            self._deciding[job] -= 1

    async def let_siblings_decide(self, job: JobKey) -> None:
        """The first call locks the whole job, so a group that needs capacity goes ahead of a scale-in."""
        until = self.clock() + SIBLING_WAIT
        await asyncio.sleep(0)  # one that is due in the same moment may not have begun
        while self._deciding[job] and self.clock() < until:
            await asyncio.sleep(SIBLING_POLL)

    def first_tick(self, job: JobKey) -> float:
        """Returns the job's tick in the term's first interval, so a job that is read late need not wait."""
        return self._origin + self._offset(job)

    def next_tick(self, job: JobKey, after: float) -> float:
        first = self.first_tick(job)
        intervals = floor((after - first) / self.interval + 1e-6) + 1
        return first + intervals * self.interval

    def _offset(self, job: JobKey) -> float:
        """The seconds from the start of an interval to the job's tick."""
        if self._allocations <= SMALL_FLEET:
            return 0
        steps = floor(self._phases[job] * self.interval / SHORTEST_STEP)
        return steps * SHORTEST_STEP

    async def wait(self, wake: Alarm, due: float) -> bool:
        """Waits until `due`, and returns whether it was woken before."""
        # A policy's own long interval must not look like a stall.
        while due - self.clock() > 2 * self.interval:
            if await wake.sleep_until(self.clock() + self.interval):
                return True
            self.note_progress()
        return await wake.sleep_until(due)

    def note_period(self, seconds: float) -> None:
        self._sum_of_periods += seconds
        self._periods_noted += 1

    def note_progress(self) -> None:
        self._progress_at = self.clock()

    @property
    def stalled_for(self) -> float | None:
        """The seconds since an evaluation last finished, if that is too long ago."""
        idle = self.clock() - self._progress_at
        # Every call has a time limit, so even in an outage some evaluation finishes sooner than this.
        return idle if idle > 3 * self.interval + 45 else None

    def is_gap(self, seconds: float) -> bool:
        return seconds > 3 * self.period + 30

    def review(self) -> None:
        """Works out the mean period since the last review, and logs when it becomes too long or recovers."""
        if not self._periods_noted:
            return
        self.period = self._sum_of_periods / self._periods_noted
        self._sum_of_periods = 0
        self._periods_noted = 0
        stretched = self.period > STRETCHED * self.interval
        if stretched and not self._warned:
            log.warning(
                "evaluations can't keep their interval and are stretched; "
                "unless a metric source hangs, raise --nomad-max-connections or the interval, "
                "or split the fleet",
                interval=self.interval,
                period=round(self.period, 1),
            )
        elif self._warned and not stretched:
            log.info("evaluations keep their interval again")
        self._warned = stretched
