"""What the same arrivals cost with three sizes of node, beside each size alone and a lower bound."""

from collections.abc import Mapping, Sequence
from functools import cache
from math import ceil, inf
from statistics import fmean
from typing import NamedTuple

from benchmarks.pools.replay import (
    BATCHES,
    BOOT,
    SERVICES,
    STEP,
    WARM_UP,
    Arrival,
    Stream,
    Usage,
    arrivals,
    mean_of,
    run,
)
from tests.support.fake_pools import FakePools, pool_of
from tests.support.virtual import World

SETTINGS = {"replace_nodes": True, "unneeded_for": "1m", "unneeded_under_percentage": 80, "max_drains": 3}


class NodeSize(NamedTuple):
    cpu: int
    memory: int
    price: float


class Market(NamedTuple):
    nodes: Mapping[str, NodeSize]
    streams: tuple[Stream, ...]


# Clouds price the sizes of one family in proportion.
SCALES = {
    "small": NodeSize(2000, 4096, 0.5),
    "medium": NodeSize(4000, 8192, 1),
    "large": NodeSize(8000, 16384, 2),
}
# The proportions of AWS's c6i, m6i and r6i, and of their prices.
FAMILIES = {
    "compute": NodeSize(4000, 8192, 1),
    "general": NodeSize(4000, 16384, 1.13),
    "memory": NodeSize(4000, 32768, 1.48),
}
# From 1 to 8 MiB for each MHz, where the mixed load has 1 or 2.
VARIED_SIZES = ((500, 1024), (2000, 2048), (1000, 4096), (250, 2048), (500, 4096))
VARIED_SERVICES = SERVICES._replace(sizes=VARIED_SIZES)
VARIED_BATCHES = BATCHES._replace(sizes=VARIED_SIZES)
MARKETS = {
    "scales": Market(SCALES, (SERVICES, BATCHES)),
    "families": Market(FAMILIES, (VARIED_SERVICES, VARIED_BATCHES)),
    "families-batches": Market(FAMILIES, (VARIED_BATCHES,)),
}


async def run_pools(nodes: Mapping[str, NodeSize], jobs: Sequence[Arrival], seconds: float) -> Usage:
    world = World([])
    pools = FakePools(world)
    for name, size in nodes.items():
        pools.offer(name, size.cpu, size.memory, node_price=size.price, most=500, boot=BOOT, **SETTINGS)
    return await run(world, pools, jobs, seconds, price=lambda instance: nodes[pool_of(instance)].price)


def lower_bound(nodes: Mapping[str, NodeSize], jobs: Sequence[Arrival], seconds: float) -> float:
    """At each moment, the cheapest whole nodes whose CPU and memory add up to what the work reserves.

    It takes nodes to boot at once, and work to move for nothing and to be split over nodes at will.
    """
    sizes = tuple(nodes.values())
    cost = 0.0
    for now in range(WARM_UP, int(seconds), STEP):
        running = [job.work for job in jobs if job.at <= now < job.at + job.lasts]
        cpu = sum(work.count * work.shape.size.cpu for work in running)
        memory = sum(work.count * work.shape.size.memory for work in running)
        cost += cheapest_cover(sizes, cpu, memory) * STEP / 3600
    return cost


@cache
def cheapest_cover(sizes: tuple[NodeSize, ...], cpu: int, memory: int) -> float:
    if cpu <= 0 and memory <= 0:
        return 0
    if not sizes:
        return inf
    first = sizes[0]
    enough = max(ceil(cpu / first.cpu), ceil(memory / first.memory))
    if len(sizes) == 1:
        return enough * first.price
    return min(
        number * first.price
        + cheapest_cover(sizes[1:], cpu - number * first.cpu, memory - number * first.memory)
        for number in range(enough + 1)
    )


async def report(markets: Sequence[str], hours: float, seeds: Sequence[int]) -> None:
    seconds = WARM_UP + hours * 3600
    print("| Nodes | Pools | Cost | Allocation-hours unplaced | Drains |\n|---|---|--:|--:|--:|")
    for title in markets:
        market = MARKETS[title]
        jobs_by_seed = [list(arrivals(market.streams, seconds, seed)) for seed in seeds]
        choices = {name: {name: size} for name, size in market.nodes.items()}
        for name, nodes in {**choices, "all three": market.nodes}.items():
            usages = [await run_pools(nodes, jobs, seconds) for jobs in jobs_by_seed]
            print(f"| {title} | {name} | {mean_of(usages)} |", flush=True)
        bound = fmean(lower_bound(market.nodes, jobs, seconds) for jobs in jobs_by_seed)
        print(f"| {title} | the lower bound | {bound:.1f} | | |", flush=True)
