"""One decision for 1,000 nodes and 20,000 allocations, and what it does to the event loop meanwhile."""

import asyncio
import gc
import random
import sys
import time
from collections import defaultdict
from functools import partial

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.choosing import choose
from sherpa_py.kinds.pool.decide.observation import PoolObservation, look_at
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.model.nodes import Cluster, Constraint, Demands, Machines, NodeAllocation, Resources
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.autoscaler.sources import read_policies
from sherpa_py.scaling.choice import Constraints
from sherpa_py.support.tasks import in_thread
from tests.support.fake_pool import node, pool_policy, work

NODES, EACH, GROUPS = 1000, 20, 2000
FIT = 'check "room" {\n strategy "fit" {}\n}'
LINUX = Constraint("${attr.kernel.name}", "=", "linux")
PINNED = Constraint("${node.unique.name}", "regexp", "^i-")
# By title: each node's MiB, the work's constraint, and how many of each group are queued.
CASES = {
    "Full, with 10,000 more queued": (8000, LINUX, 5),
    "A third full": (24_000, LINUX, 0),
    "A third full, and nothing can move": (24_000, PINNED, 0),
}


def observation(spec: PoolSpec, memory: int, constraint: Constraint, queued: int) -> PoolObservation:
    dice, facts = random.Random(1), {f"attr.{n}": "x" for n in range(60)} | {"attr.kernel.name": "linux"}
    nodes = [node(f"i-{n}", Resources(16_000, memory, 10**5), facts, created=n) for n in range(NODES)]
    demands = Demands("workers", constraints=(constraint,))
    groups = [
        replace(
            work(f"job-{n}", dice.randint(50, 400), dice.randint(300, 400), 10, demands=demands),
            queued=queued,
        )
        for n in range(GROUPS)
    ]
    allocations = defaultdict(list)
    for number in range(NODES * EACH):
        load, on = dice.choice(groups), nodes[number % NODES].id
        allocations[on].append(
            NodeAllocation(str(number), on, load.name, load.job, load.shape.size, created=number)
        )
    cluster = Cluster({n.id: n for n in nodes}, allocations, {load.name: load for load in groups})
    machines = Machines(NODES, tuple(cluster.nodes))
    return look_at(spec.pool, {}, machines, cluster)


def timed(spec: PoolSpec, seen: PoolObservation) -> tuple[float, str]:
    began = time.thread_time()
    decision, _ = choose(spec, seen, {}, Constraints(), PoolState(), time.time())
    return time.thread_time() - began, f"`{decision.reason}`, {decision.wanted}"


async def report() -> None:
    gc.set_threshold(50_000)  # both as in the server
    sys.setswitchinterval(0.0002)
    spec = read_policies(pool_policy(FIT, most=5000).encode(), "pool.hcl", Dialect())[0].parsed.spec_as(
        PoolSpec
    )
    assert spec
    print("| The pool | Decision | CPU, ms | Longest wait of the event loop, ms |\n|---|---|--:|--:|")
    for title, case in CASES.items():
        deciding = asyncio.create_task(in_thread(partial(timed, spec, observation(spec, *case))))
        longest = 0.0
        while not deciding.done():
            began = time.perf_counter()
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - began)
        seconds, decision = deciding.result()
        print(f"| {title} | {decision} | {1000 * seconds:.0f} | {1000 * longest:.0f} |", flush=True)
