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
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.fit import Fit, fit_of
from sherpa_py.kinds.pool.decide.logic import PoolLogic
from sherpa_py.kinds.pool.decide.observation import PoolInputs, look_at
from sherpa_py.kinds.pool.decide.peers import Peer, Standing
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.kinds.pool.decide.trust import Belief, weigh
from sherpa_py.model.decision import Basis, Evaluation
from sherpa_py.model.nodes import Cluster, Constraint, Demands, Machines, NodeAllocation, Resources, Work
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.files import read_policy_file
from sherpa_py.support.tasks import in_thread
from tests.support.fake_pool import at_percent, node, pool_policy, work
from tests.support.fake_pools import Cloud

ALLOCATIONS_PER_NODE = 20
GROUPS_PER_NODE = 2
GROUPS_WITH_PORT = 2000
POOLS = 20
QUEUED = 10_000
FULL = 8000  # MiB on each node
A_THIRD_FULL = 21_000
FIT = 'check "room" {\n strategy "fit" {}\n}'
PERCENTAGE = at_percent(70, "cpu") + at_percent(70, "memory")
LINUX = Constraint("${attr.kernel.name}", "=", "linux")
ONLY_NOMAD_CAN_JUDGE = Constraint("${node.unique.name}", "regexp", "^i-")
DISTINCT_PORTS = range(10_000, 10_000 + GROUPS_WITH_PORT)
ONE_PORT = [8080] * GROUPS_WITH_PORT

Evaluating = Callable[[], tuple[float, str]]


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


def read_spec(text: str) -> PoolSpec:
    spec = read_policy_file(text.encode(), "pool.hcl", Dialect()).policies[0].parsed.spec_as(PoolSpec)
    assert spec
    return spec


def evaluate(
    spec: PoolSpec,
    cluster: Cluster,
    others: Mapping[str, PoolSettings] = {},
    name: str = "",
    peers: tuple[Peer, ...] = (),
) -> tuple[float, str]:
    """Returns the seconds of CPU that one evaluation took, and what it decided."""
    logic = PoolLogic()
    state = PoolState()
    now = time.time()
    instances = tuple(one.id for one in cluster.nodes.values() if spec.pool.selects(one))
    zones = {instance: "abc"[number % 3] for number, instance in enumerate(instances)}
    machines = Machines(len(instances), instances, zones=zones)

    began = time.thread_time()
    seen = replace(look_at(spec.pool, others, machines, cluster), name=name, peers=peers)
    why_disbelieved, _ = weigh(seen, state.stored, Belief(), now)
    assert not why_disbelieved
    inputs = PoolInputs(seen=seen)
    decision = logic.decide(spec, inputs, state, now)
    logic.describe(Evaluation(now, decision.state, Basis(spec, inputs, state, now), decision))
    return time.thread_time() - began, f"`{decision.reason}`, {decision.why.wanted}"


def with_many_pools(shapes: int) -> Evaluating:
    """One pool's evaluation, with the plan for 20 pools of 250 full nodes, and 10,000 queued allocations."""
    dice = random.Random(1)
    cluster = build_cluster(Scenario(memory=FULL))
    names = [f"pool-{number}" for number in range(POOLS)]
    nodes = {}
    for number, one in enumerate(cluster.nodes.values()):
        nodes[one.id] = replace(one, facts={**one.facts, "node.class": names[number % POOLS]})
    queue = [
        replace(
            work(f"new-{number}", dice.randint(50, 2000), dice.randint(100, 4000)), queued=QUEUED // shapes
        )
        for number in range(shapes)
    ]
    cluster = replace(cluster, nodes=nodes, work={**cluster.work, **{each.name: each for each in queue}})

    specs = {}
    for name in names:
        cpu = dice.choice((4000, 8000, 16_000, 32_000))
        memory = cpu * dice.choice((1, 2, 4, 8))
        price = (cpu / 4000 + memory / 32_000) * dice.uniform(0.9, 1.1)
        policy = Cloud(Resources(cpu, memory), {"node_price": price}, most=10_000).policy(name)
        specs[name] = read_spec(policy)
    own, *others = names
    peers = []
    for name in others:
        ids = frozenset(one.id for one in nodes.values() if one.facts["node.class"] == name)
        standing = Standing(instances=len(ids), ready=len(ids), can_order=5000, examples=ids)
        spec = specs[name]
        peers.append(
            Peer(
                name=name,
                fit=fit_of(spec) or Fit(),
                selector=spec.pool.selector,
                stored=StoredPool(),
                standing=standing,
            )
        )
    settings = {name: specs[name].pool for name in others}
    return partial(evaluate, specs[own], cluster, settings, own, tuple(peers))


def evaluations() -> Iterator[tuple[str, Evaluating]]:
    for title, scenario in SCENARIOS.items():
        yield (
            title,
            partial(evaluate, read_spec(pool_policy(scenario.checks, most=10_000)), build_cluster(scenario)),
        )
    for shapes in (100, QUEUED):
        yield f"20 pools; 10,000 queued in {shapes:,} groups", with_many_pools(shapes)


async def report() -> None:
    gc.set_threshold(50_000)  # both as in the server
    sys.setswitchinterval(0.0002)
    print("| The pool | Decision | CPU, ms | Longest wait of the event loop, ms |\n|---|---|--:|--:|")
    for title, evaluation in evaluations():
        evaluating = asyncio.create_task(in_thread(evaluation))
        longest_wait = 0.0
        while not evaluating.done():
            began = time.perf_counter()
            await asyncio.sleep(0.001)
            longest_wait = max(longest_wait, time.perf_counter() - began)
        seconds, decision = evaluating.result()
        print(f"| {title} | {decision} | {1000 * seconds:.0f} | {1000 * longest_wait:.0f} |", flush=True)
