"""The same arrivals of jobs under each policy, through the whole engine, on a simulated cluster."""

import asyncio
import random
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.model.nodes import Work
from tests.support.fake_pool import FIT, FakePool, at_percent, pool_policy, work
from tests.support.virtual import World

STEP, BOOT, WARM_UP = 20, 120, 3600
SIZES = ((250, 512), (500, 1024), (1000, 2048), (2000, 2048))
AT_70 = at_percent(70, "cpu") + at_percent(70, "memory")
POLICIES = {
    "target-value at 70%": AT_70,
    "the same, with a cooldown of 1m": f'cooldown = "1m"\n{AT_70}',
    "`fit`": FIT % "",
    "`fit`, with 2 spare nodes": FIT % "spare_nodes = 2",
}


class Stream(NamedTuple):
    kind: str
    an_hour: float
    counts: tuple[int, int]
    minutes: tuple[int, int]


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
            load = work(f"{stream.kind}-{at}", *dice.choice(SIZES), dice.randint(*stream.counts), stream.kind)
            yield Arrival(at, 60 * dice.uniform(*stream.minutes), load)


async def run(checks: str, jobs: list[Arrival], seconds: float) -> tuple[float, float]:
    """Node-hours, and the hours that allocations spent unplaced, both after the warm-up."""
    world = World([])
    pool = FakePool(world, pool_policy(checks, "node_purge = true", most=200))
    pool.boot = BOOT
    await world.start(interval=STEP)
    coming, active = sorted(jobs, reverse=True), {}
    began: dict[str, float] = {}
    node_seconds = unplaced_seconds = 0
    for now in range(0, int(seconds), STEP):
        while coming and coming[-1].at <= now:
            job = coming.pop()
            active[job.work.name], pool.work[job.work.name] = job, job.work
        # A service ends by the clock, but each allocation of a batch must run for its whole time.
        for allocation in list(pool.allocations.values()):
            job = active[allocation.work]
            if job.work.type == "batch" and now - began.setdefault(allocation.id, now) >= job.lasts:
                del pool.allocations[allocation.id]
                pool.work[job.work.name] = replace(
                    pool.work[job.work.name], count=pool.work[job.work.name].count - 1
                )
        for name, job in list(active.items()):
            if not pool.work[name].count or (job.work.type == "service" and now >= job.at + job.lasts):
                pool.run(replace(job.work, count=0))
                del active[name], pool.work[name]
        pool.step()
        if now >= WARM_UP:
            node_seconds += STEP * len(pool.instances)
            unplaced_seconds += STEP * sum(load.queued for load in pool.work.values())
        await asyncio.sleep(STEP)
    await world.stop()
    assert not pool.killed
    return node_seconds / 3600, unplaced_seconds / 3600


async def report(workloads: list[str], hours: float, seed: int) -> None:
    seconds = WARM_UP + hours * 3600
    print("| Work | Policy | Node-hours | Allocation-hours unplaced |\n|---|---|--:|--:|")
    for title in workloads:
        jobs = list(arrivals(WORKLOADS[title], seconds, seed))
        for name, checks in POLICIES.items():
            nodes, unplaced = await run(checks, jobs, seconds)
            print(f"| {title} | {name} | {nodes:.0f} | {unplaced:.2f} |", flush=True)
