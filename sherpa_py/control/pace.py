"""When evaluations are due, and whether they keep up."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import floor

import structlog

from sherpa_py.policy.model import JobKey
from sherpa_py.support.tasks import monotonic, wait_for

log = structlog.get_logger()

STRETCHED = 1.2
SIBLING_WAIT, SIBLING_POLL = 6, 0.02  # long enough for a sibling's second sample
# Small jobs are due together, about this many allocations at a time: waking for each costs far more CPU.
# It is under the default number of stats connections, so that a bunch takes one round trip.
BUNCH = 25
LARGEST_MOVE = 0.02  # of the interval, for one job in one interval
LONGEST_BATCH = 0.25  # seconds that a decision may wait for others
LARGEST_BATCH = 30  # decisions; more take longer than a stats call, and leave the connections idle
CROWDED = 4  # bunches in that time; with fewer, the wait saves too little to pay for its own wake-up
# Multiples of this, modulo 1, stay roughly evenly spread however many there are.
_GOLDEN = 0.6180339887498949


class Pace:
    """A group that finishes late starts again at once and skips the ticks it missed, so nothing piles up."""

    def __init__(self, interval: float) -> None:
        self.interval = interval
        self.period = interval  # the mean time between a group's evaluations, of late
        self._origin = self._progress_at = monotonic()
        self._periods = 0.0
        self._starts = 0
        self._warned = False
        self._bunches = self._in_bunch = 0
        self._phases: dict[JobKey, float] = {}  # places in the interval, from 0 to 1
        self._batch_for = min(LONGEST_BATCH, interval / 10)
        self._crowded = False
        self._batch: list[asyncio.Future[None]] = []
        self._deciding: Counter[JobKey] = Counter()

    def add(self, job: JobKey, allocations: int) -> None:
        """Gives the job a place in the interval, which its groups share, without moving any other job."""
        if self._in_bunch >= BUNCH:
            self._bunches, self._in_bunch = self._bunches + 1, 0
        self._in_bunch += max(allocations, 1)
        self._phases[job] = self._bunches * _GOLDEN % 1

    def remove(self, job: JobKey) -> None:
        del self._phases[job], self._deciding[job]

    def spread(self, allocations: Mapping[JobKey, int]) -> None:
        """Moves the jobs, in their order, towards places that load the interval evenly.

        Bunches that are too close together queue for connections, which costs up to a tenth more CPU.
        """
        sizes = {job: max(allocations[job], 1) for job in sorted(self._phases, key=self._phases.__getitem__)}
        total = sum(sizes.values())
        bunch_starts = placed = 0
        bunches = 1
        for job, size in sizes.items():
            if placed - bunch_starts >= BUNCH:
                bunch_starts, bunches = placed, bunches + 1
            placed += size
            phase = self._phases[job]
            self._phases[job] = min(max(bunch_starts / total, phase - LARGEST_MOVE), phase + LARGEST_MOVE)
        self._crowded = bunches * self._batch_for >= CROWDED * self.interval

    async def join_batch(self) -> None:
        """In a large fleet, waits a moment so that many groups decide in a row.

        The first decision after a wake-up finds the processor's caches cold, and costs the most. The
        connections limit how many stats calls can share a wake-up, but not how many decisions.
        """
        if not self._crowded:
            return
        loop = asyncio.get_running_loop()
        if not self._batch:
            loop.call_later(self._batch_for, self._release, self._batch)
        self._batch.append(turn := loop.create_future())
        if len(self._batch) >= LARGEST_BATCH:
            self._release(self._batch)
        await turn

    def _release(self, batch: list[asyncio.Future[None]]) -> None:
        if batch is self._batch:
            self._batch = []
            for turn in batch:
                if not turn.cancelled():
                    turn.set_result(None)

    @contextmanager
    def deciding(self, job: JobKey) -> Iterator[None]:
        self._deciding[job] += 1
        try:
            yield
        finally:
            self._deciding[job] -= 1

    async def let_siblings_decide(self, job: JobKey) -> None:
        """The first call locks the whole job, so a group that needs capacity goes ahead of a scale-in."""
        until = monotonic() + SIBLING_WAIT
        await asyncio.sleep(0)  # one that is due in the same moment may not have begun
        while self._deciding[job] and monotonic() < until:
            await asyncio.sleep(SIBLING_POLL)

    def first_tick(self, job: JobKey) -> float:
        """In the term's first interval, so that a job which is read late doesn't wait for another."""
        return self._origin + self._phases[job] * self.interval

    def next_tick(self, job: JobKey, after: float) -> float:
        phase = self._phases[job]
        ticks = floor((after - self._origin) / self.interval - phase + 1e-6) + 1
        return self._origin + (ticks + phase) * self.interval

    async def wait(self, wake: asyncio.Event, due: float) -> bool:
        """Whether it was woken. A policy's own long interval must not look like a stall."""
        while due - monotonic() > 2 * self.interval:
            if await wait_for(wake, self.interval):
                return True
            self.note_progress()
        return await wait_for(wake, due - monotonic())

    def note_period(self, seconds: float) -> None:
        self._periods += seconds
        self._starts += 1

    def note_progress(self) -> None:
        self._progress_at = monotonic()

    @property
    def stalled_for(self) -> float | None:
        """Every call has a time limit, so even in an outage some evaluation finishes sooner than this."""
        idle = monotonic() - self._progress_at
        return idle if idle > 3 * self.interval + 45 else None

    def is_gap(self, seconds: float) -> bool:
        return seconds > 3 * self.period + 30

    def review(self) -> None:
        if not self._starts:
            return
        self.period, self._periods, self._starts = self._periods / self._starts, 0, 0
        stretched = self.period > STRETCHED * self.interval
        if stretched and not self._warned:
            log.warning(
                "evaluations can't keep their interval and are stretched; "
                "raise --nomad-max-connections or the interval, or split the fleet",
                interval=self.interval,
                period=round(self.period, 1),
            )
        elif self._warned and not stretched:
            log.info("evaluations keep their interval again")
        self._warned = stretched
