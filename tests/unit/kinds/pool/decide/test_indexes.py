"""The indexes that make packing fast must answer as a look at each node would."""

import random

import pytest

from sherpa_py.kinds.pool.decide.bitsets import Amounts, bitset_of, positions_in
from sherpa_py.kinds.pool.decide.constraints import NodeTraits, judge
from sherpa_py.kinds.pool.decide.node_index import NodeIndex
from sherpa_py.kinds.pool.decide.room import Room
from sherpa_py.kinds.pool.decide.room_index import RoomIndex
from sherpa_py.model.nodes import Constraint, Demands, Node, Resources, Shape, Work

CONSTRAINTS = [
    Constraint("${meta.rack}", "=", "a"),
    Constraint("${meta.rack}", "=", ""),
    Constraint("${meta.rack}", "!=", "b"),
    Constraint("${meta.rack}", "=", "${meta.row}"),
    Constraint("a", "=", "${meta.row}"),
    Constraint("${meta.rack}", "is_not_set", ""),
    Constraint("${meta.row}", "regexp", "a"),
    Constraint("${node.unique.name}", "=", "n-3"),
]


def some(dice, choices):
    return tuple(dice.sample(choices, dice.randint(0, 2)))


def random_node(dice, name):
    facts = {
        "node.unique.name": name,
        "node.pool": dice.choice(["default", "gpu"]),
        "node.datacenter": dice.choice(["dc1", "dc2"]),
    }
    for fact in some(dice, ["meta.rack", "meta.row"]):
        facts[fact] = dice.choice(["a", "b", ""])
    drivers = frozenset(some(dice, ["docker", "exec"]))
    reserved_ports = some(dice, [range(80, 81), range(400, 500)])
    return Node(name, name, Resources(), facts, drivers, reserved_ports=reserved_ports)


def random_work(dice, name):
    size = Resources(dice.randint(0, 40), dice.randint(0, 40), dice.choice([0, 10]))
    ports = some(dice, [80, 443, 8080]) if dice.random() < 0.3 else ()
    apart_from = dice.choice(["", "", "shared"])
    return Work(name, dice.choice([name, "shared"]), Shape(size, Demands(ports=ports), apart_from))


def random_rooms(seed):
    dice = random.Random(seed)
    sizes = [Resources(*(dice.randint(-5, 150) for _ in range(3))) for _ in range(40)]
    return [Room(size, dice.randint(0, 8), NodeTraits({})) for size in sizes]


@pytest.mark.parametrize("seed", range(5))
def test_amounts_tell_the_positions_that_have_enough(seed):
    dice = random.Random(seed)
    amounts = Amounts(largest_asked=100)
    plain = {}
    for _ in range(200):
        position = dice.randrange(70)
        plain[position] = dice.choice([0, dice.randint(0, 130), 2**62])
        amounts.set(position, plain[position])
        asked = dice.randint(0, 100)
        among = sorted(dice.sample(list(plain), len(plain) // 2))
        found = amounts.at_least(asked, bitset_of(among))
        assert list(positions_in(found)) == [position for position in among if plain[position] >= asked]


@pytest.mark.parametrize("seed", range(5))
def test_the_node_index_agrees_with_judging_each_node(seed):
    dice = random.Random(seed)
    nodes = [random_node(dice, f"n-{number}") for number in range(60)]
    index = NodeIndex(nodes)
    for _ in range(100):
        demands = Demands(
            node_pool=dice.choice(["default", "all"]),
            datacenters=dice.choice([("*",), ("dc1",), ("*2",)]),
            constraints=some(dice, CONSTRAINTS),
            drivers=dice.choice([(), ("docker",)]),
            ports=some(dice, [80, 443, 8080]),
        )
        verdicts = list(enumerate(judge(demands, NodeTraits.of(node)).meets for node in nodes))
        meeting = index.meeting(demands)
        assert meeting.surely == bitset_of(position for position, meets in verdicts if meets)
        assert meeting.possibly == bitset_of(position for position, meets in verdicts if meets is not False)


@pytest.mark.parametrize("seed", range(5))
def test_the_room_index_packs_as_trying_each_room_in_order_does(seed):
    dice = random.Random(seed)
    queue = [random_work(dice, f"job-{number}") for number in range(60)]
    plain_rooms = random_rooms(seed)
    index = RoomIndex(queue)
    for position, room in enumerate(random_rooms(seed)):
        index.add(position, room)
    for work in queue:
        queued = dice.randint(1, 6)
        unplaced = queued
        for room in plain_rooms:
            if taken := min(room.takes(work), unplaced):
                room.pack(work, taken)
                unplaced -= taken
        assert index.fill(work, queued) == unplaced
        assert [room.packed for room in index.rooms.values()] == [room.packed for room in plain_rooms]
