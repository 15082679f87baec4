"""The same arrivals of jobs under each policy, through the whole engine, on a simulated cluster."""

import asyncio
import random
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.model.nodes import Work
from tests.support.fake_pool import FIT, FakePool, at_percent, pool_policy, work
from tests.support.virtual import World

STEP, BOOT, WARM_UP = 20, 120, 3600
SIZES = ((250, 512), (500, 1024), (1000, 2048), (2000, 2048))
AT_70 = at_percent(70, "cpu") + at_percent(70, "memory")
HEADROOM = 'spare_nodes = 3\n spare_percentage = 25\n unneeded_for = "1m"\n unneeded_under_percentage = 80'
POLICIES = {
    "target-value at 70%": AT_70,
    "the same, with a cooldown of 1m": f'cooldown = "1m"\n{AT_70}',
    "`fit`": FIT % "",
    "`fit`, with 2 spare nodes": FIT % "spare_nodes = 2",
    "`fit`, with headroom and a quick scale-in": FIT % HEADROOM,
}


class Stream(NamedTuple):
    kind: str
    an_hour: float
    counts: tuple[int, int]
    minutes: tuple[int, int]
    sizes: tuple[tuple[int, int], ...] = SIZES


SERVICES, BATCHES = Stream("service", 6, (1, 6), (30, 180)), Stream("batch", 1, (10, 60), (10, 30))
WORKLOADS = {"both": (SERVICES, BATCHES), "services": (SERVICES,), "batches": (BATCHES,)}


class Arrival(NamedTuple):
    at: float
    lasts: float
    work: Work


def arrivals(streams: tuple[Stream, ...], seconds: float, seed: int) -> Iterator[Arrival]:
    for stream in streams:
        dice, at = random.Random(f"{stream.kind} {seed}"), 0.0
        while (at := at + dice.expovariate(stream.an_hour / 3600)) < seconds:
            load = work(
                f"{stream.kind}-{at}", *dice.choice(stream.sizes), dice.randint(*stream.counts), stream.kind
            )
            yield Arrival(at, 60 * dice.uniform(*stream.minutes), load)


class Usage(NamedTuple):
    """Each is summed over the hours after the warm-up."""

    cost: float  # node-hours, if each node costs 1
    unplaced: float  # allocation-hours
    drains: int  # of nodes that had work


class Load:
    """Starts and ends the jobs."""

    def __init__(self, pool: FakePool, jobs: Sequence[Arrival]) -> None:
        self._pool = pool
        self._coming = sorted(jobs, reverse=True)
        self._active: dict[str, Arrival] = {}
        self._began: dict[str, float] = {}  # by allocation

    def advance_to(self, now: float) -> None:
        pool = self._pool
        while self._coming and self._coming[-1].at <= now:
            job = self._coming.pop()
            self._active[job.work.name] = job
            pool.work[job.work.name] = job.work
        # A service ends by the clock, but each allocation of a batch must run for its whole time.
        for allocation in list(pool.allocations.values()):
            job = self._active[allocation.work]
            if job.work.type == "batch" and now - self._began.setdefault(allocation.id, now) >= job.lasts:
                del pool.allocations[allocation.id]
                left = pool.work[job.work.name]
                pool.work[job.work.name] = replace(left, count=left.count - 1)
        for name, job in list(self._active.items()):
            is_over = job.work.type == "service" and now >= job.at + job.lasts
            if is_over or not pool.work[name].count:
                pool.run(replace(job.work, count=0))
                del self._active[name]
                del pool.work[name]
        pool.step()


async def run(
    world: World, pool: FakePool, jobs: Sequence[Arrival], seconds: float, price: Callable[[str], float]
) -> Usage:
    """`price` gives what an instance costs an hour."""
    drains = 0

    def count_drains(call: str) -> None:
        nonlocal drains
        node = call.removeprefix("drain ")
        drains += any(allocation.node == node for allocation in pool.allocations.values())

    pool.before = count_drains
    load = Load(pool, jobs)
    await world.start(interval=STEP)
    cost = 0.0
    unplaced = 0.0
    for now in range(0, int(seconds), STEP):
        load.advance_to(now)
        if now >= WARM_UP:
            cost += sum(map(price, pool.instances)) * STEP / 3600
            unplaced += sum(each.queued for each in pool.work.values()) * STEP / 3600
        await asyncio.sleep(STEP)
    await world.stop()
    assert not pool.killed
    return Usage(cost, unplaced, drains)


async def run_one_pool(checks: str, jobs: Sequence[Arrival], seconds: float) -> Usage:
    world = World([])
    pool = FakePool(world, pool_policy(checks, "node_purge = true", most=200))
    pool.boot = BOOT
    return await run(world, pool, jobs, seconds, price=lambda instance: 1)


def mean_of(usages: Sequence[Usage]) -> str:
    """Returns the cells of a table's row."""
    cost, unplaced, drains = (fmean(column) for column in zip(*usages, strict=True))
    return f"{cost:.1f} | {unplaced:.2f} | {drains:.0f}"


async def report(workloads: Sequence[str], hours: float, seeds: Sequence[int]) -> None:
    seconds = WARM_UP + hours * 3600
    print("| Work | Policy | Node-hours | Allocation-hours unplaced | Drains | By seed |")
    print("|---|---|--:|--:|--:|---|")
    for title in workloads:
        jobs_by_seed = [list(arrivals(WORKLOADS[title], seconds, seed)) for seed in seeds]
        for name, checks in POLICIES.items():
            usages = [await run_one_pool(checks, jobs, seconds) for jobs in jobs_by_seed]
            by_seed = "; ".join(f"{usage.cost:.0f}, {usage.unplaced:.2f}" for usage in usages)
            print(f"| {title} | {name} | {mean_of(usages)} | {by_seed} |", flush=True)
