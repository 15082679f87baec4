"""One whole evaluation of a large pool, and what it does to the event loop meanwhile.

An evaluation is what the server does with a snapshot of the cluster: it picks out the pool's nodes, weighs
the provider's status, decides, and puts the decision into words.
"""

import asyncio
import gc
import random
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.logic import PoolLogic
from sherpa_py.kinds.pool.decide.observation import PoolInputs, look_at
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.kinds.pool.decide.trust import Belief, weigh
from sherpa_py.model.decision import Basis, Evaluation
from sherpa_py.model.nodes import Cluster, Constraint, Demands, Machines, NodeAllocation, Resources, Work
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.autoscaler.sources import read_policies
from sherpa_py.support.tasks import in_thread
from tests.support.fake_pool import at_percent, node, pool_policy, work

ALLOCATIONS_PER_NODE = 20
GROUPS_PER_NODE = 2
GROUPS_WITH_PORT = 2000
FULL = 8000  # MiB on each node
A_THIRD_FULL = 21_000
FIT = 'check "room" {\n strategy "fit" {}\n}'
PERCENTAGE = at_percent(70, "cpu") + at_percent(70, "memory")
LINUX = Constraint("${attr.kernel.name}", "=", "linux")
ONLY_NOMAD_CAN_JUDGE = Constraint("${node.unique.name}", "regexp", "^i-")
DISTINCT_PORTS = range(10_000, 10_000 + GROUPS_WITH_PORT)
ONE_PORT = [8080] * GROUPS_WITH_PORT


@dataclass(frozen=True)
class Scenario:
    nodes: int = 5000
    memory: int = A_THIRD_FULL
    checks: str = FIT
    constraint: Constraint = LINUX  # of every group
    queued: int = 0  # allocations of each group that runs
    ports: Sequence[int] = ()  # each is the static port of one more group, which is queued
    taken_port: int | None = None  # is held on every node, by a service that then can't move
    empty_nodes: int = 0  # among the nodes


SCENARIOS = {
    "Full, with 50,000 more queued": Scenario(memory=FULL, queued=5),
    "A third full": Scenario(),
    "A third full, and nothing can move": Scenario(constraint=ONLY_NOMAD_CAN_JUDGE),
    "A third full, and a static port keeps each node": Scenario(taken_port=443),
    "A third full, with a percentage policy": Scenario(checks=PERCENTAGE),
    "Full, with a percentage policy and 50,000 queued": Scenario(memory=FULL, checks=PERCENTAGE, queued=5),
    "Half of the nodes empty": Scenario(empty_nodes=2500),
    "2,000 queued groups, each with its own port": Scenario(ports=DISTINCT_PORTS),
    "2,000 queued groups, all with one port": Scenario(ports=ONE_PORT),
    "20 nodes; 2,000 queued groups, each with its own port": Scenario(nodes=20, ports=DISTINCT_PORTS),
    "20 nodes; 2,000 queued groups, all with one port": Scenario(nodes=20, ports=ONE_PORT),
}


def build_cluster(scenario: Scenario) -> Cluster:
    dice = random.Random(1)
    facts = {f"attr.{number}": "x" for number in range(60)} | {"attr.kernel.name": "linux"}
    size = Resources(16_000, scenario.memory, 10**5)
    nodes = [node(f"i-{number}", size, facts, created=number + 1) for number in range(scenario.nodes)]

    def group(name: str, queued: int, ports: tuple[int, ...] = ()) -> Work:
        demands = Demands("workers", constraints=(scenario.constraint,), ports=ports)
        made: Work = work(name, dice.randint(50, 400), dice.randint(300, 400), 10, demands=demands)
        return replace(made, queued=queued)

    running = [group(f"job-{number}", scenario.queued) for number in range(scenario.nodes * GROUPS_PER_NODE)]
    with_port = [group(f"port-{number}", 1, (port,)) for number, port in enumerate(scenario.ports)]
    busy_nodes = nodes[scenario.empty_nodes :]
    allocations = defaultdict(list)
    for number in range(scenario.nodes * ALLOCATIONS_PER_NODE):
        load = dice.choice(running)
        node_id = busy_nodes[number % len(busy_nodes)].id
        allocation = NodeAllocation(
            str(number), node_id, load.name, load.job, load.shape.size, created=number
        )
        allocations[node_id].append(allocation)
    groups = {load.name: load for load in running + with_port}
    if scenario.taken_port:
        ports = (scenario.taken_port,)
        proxy = group("proxy", 0, ports)
        groups[proxy.name] = proxy
        for one in nodes:
            allocation = NodeAllocation(one.id, one.id, proxy.name, proxy.job, proxy.shape.size, ports=ports)
            allocations[one.id].append(allocation)
    return Cluster({one.id: one for one in nodes}, allocations, groups)


def build_spec(scenario: Scenario) -> PoolSpec:
    text = pool_policy(scenario.checks, most=10_000)
    spec = read_policies(text.encode(), "pool.hcl", Dialect())[0].parsed.spec_as(PoolSpec)
    assert spec
    return spec


def evaluate(spec: PoolSpec, cluster: Cluster) -> tuple[float, str]:
    """Returns the seconds of CPU that one evaluation took, and what it decided."""
    logic = PoolLogic()
    state = PoolState()
    now = time.time()
    zones = {name: "abc"[number % 3] for number, name in enumerate(cluster.nodes)}
    machines = Machines(len(cluster.nodes), tuple(cluster.nodes), zones=zones)

    began = time.thread_time()
    seen = look_at(spec.pool, {}, machines, cluster)
    why_disbelieved, _ = weigh(seen, state.stored, Belief(), now)
    assert not why_disbelieved
    inputs = PoolInputs(seen=seen)
    decision = logic.decide(spec, inputs, state, now)
    logic.describe(Evaluation(now, decision.state, Basis(spec, inputs, state, now), decision))
    return time.thread_time() - began, f"`{decision.reason}`, {decision.why.wanted}"


async def report() -> None:
    gc.set_threshold(50_000)  # both as in the server
    sys.setswitchinterval(0.0002)
    print("| The pool | Decision | CPU, ms | Longest wait of the event loop, ms |\n|---|---|--:|--:|")
    for title, scenario in SCENARIOS.items():
        evaluation = partial(evaluate, build_spec(scenario), build_cluster(scenario))
        evaluating = asyncio.create_task(in_thread(evaluation))
        longest_wait = 0.0
        while not evaluating.done():
            began = time.perf_counter()
            await asyncio.sleep(0.001)
            longest_wait = max(longest_wait, time.perf_counter() - began)
        seconds, decision = evaluating.result()
        print(f"| {title} | {decision} | {1000 * seconds:.0f} | {1000 * longest_wait:.0f} |", flush=True)
