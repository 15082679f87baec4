"""The greedy choice of new nodes, beside the cheapest set that a whole search finds."""

import random
from collections import Counter
from functools import cache
from itertools import product

from sherpa_py.kinds.pool.decide.backlog import Backlog, QueueIndex
from sherpa_py.kinds.pool.decide.cheapest import NodeKind, cheapest_nodes
from sherpa_py.kinds.pool.decide.constraints import NodeTraits
from sherpa_py.kinds.pool.decide.template import NodeTemplate
from sherpa_py.model.nodes import Demands, Resources, Shape, Work
from tests.support.fake_pool import work

SIZES = ((2000, 4000), (4000, 8000), (4000, 16000), (8000, 16000), (8000, 64000))


def kind(name, cpu, memory, cost, queue, most=1000, devices=()):
    template = NodeTemplate(NodeTraits({}, complete=False), Resources(cpu, memory), devices=devices)
    suits = sum(1 << position for position, each in enumerate(queue) if not template.why_misfit(each))
    return NodeKind(name, template, cost, suits, most)


def backlog_of(queue):
    return Backlog(QueueIndex(queue), [each.count for each in queue])


def fits(load, queue, size):
    cpu = sum(number * each.shape.size.cpu for number, each in zip(load, queue, strict=True))
    memory = sum(number * each.shape.size.memory for number, each in zip(load, queue, strict=True))
    return cpu <= size.cpu and memory <= size.memory


def least_cost(kinds, queue):
    @cache
    def cost_of(counts):
        if not any(counts):
            return 0
        costs = []
        for load in product(*(range(count + 1) for count in counts)):
            able = [each.cost for each in kinds if any(load) and fits(load, queue, each.template.size)]
            if able:
                costs.append(min(able) + cost_of(tuple(map(int.__sub__, counts, load))))
        return min(costs)

    return cost_of(tuple(each.count for each in queue))


def test_it_holds_all_the_work_and_costs_little_more_than_the_least():
    excesses = []
    for seed in range(100):
        dice = random.Random(seed)
        queue = [
            work(f"job-{number}", dice.randint(100, 2000), dice.randint(100, 4000), dice.randint(1, 6))
            for number in range(2)
        ]
        queue.sort(key=lambda each: -sum(each.shape.size))
        kinds = [
            kind(
                f"{cpu}-{memory}", cpu, memory, (cpu / 4000 + memory / 32000) * dice.uniform(0.8, 1.2), queue
            )
            for cpu, memory in dice.sample(SIZES, 3)
        ]
        by_name = {each.pool: each for each in kinds}
        backlog = backlog_of(queue)
        nodes = cheapest_nodes(kinds, backlog, most=100)
        assert backlog.counts == [0, 0]
        for node in nodes:
            load = [node.load.get(position, 0) for position in range(2)]
            assert fits(load, queue, by_name[node.pool].template.size)
        excesses.append(sum(by_name[node.pool].cost for node in nodes) / least_cost(kinds, queue) - 1)
    assert sum(excesses) / len(excesses) < 0.01
    assert max(excesses) < 0.15


def test_no_pool_gives_more_than_it_can_and_the_rest_stays_in_the_backlog():
    queue = [work("a", 100, 1000, 10)]
    backlog = backlog_of(queue)
    kinds = [kind("cheap", 1000, 1000, 1, queue, most=2), kind("dear", 1000, 1000, 2, queue, most=3)]
    assert Counter(node.pool for node in cheapest_nodes(kinds, backlog, 100)) == {"cheap": 2, "dear": 3}
    assert backlog.counts == [5]


def test_a_port_is_on_a_node_once():
    queue = [work(name, 100, 100, 2, demands=Demands("workers", ports=(80,))) for name in "ab"]
    queue.append(work("c", 100, 100, 3))
    nodes = cheapest_nodes([kind("pool", 1000, 1000, 1, queue)], backlog_of(queue), 100)
    assert [node.load for node in nodes] == [{0: 1, 2: 3}, {0: 1}, {1: 1}, {1: 1}]


def test_nodes_with_devices_are_ordered_only_for_the_work_that_needs_them():
    training = Work("default/a:web", "default/a", Shape(Resources(100, 100), devices=(("gpu", 1),)), count=8)
    queue = [training, work("b", 100, 1000, 40)]
    kinds = [
        kind("gpu", 4000, 4000, 10, queue, devices=(("nvidia/gpu/T4", 4),)),
        kind("plain", 4000, 4000, 1, queue),
    ]
    assert Counter(node.pool for node in cheapest_nodes(kinds, backlog_of(queue), 100)) == {
        "gpu": 2,
        "plain": 9,
    }
