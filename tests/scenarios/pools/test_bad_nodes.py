"""Nodes that are down, bad or never join, through the whole engine in virtual time."""

from math import inf

import pytest
from msgspec.structs import replace

from sherpa_py.model.nodes import Constraint, Demands, Resources
from sherpa_py.model.reasons import Reason
from tests.support.fake_pool import FIT, WORKERS, at_percent, pool_policy, work

pytestmark = pytest.mark.looptime
TIMES = 'unneeded_for = "30s"\n join_timeout = "5m"'
QUICK = FIT % TIMES
UNSIZED = f'check "room" {{\n strategy "fit" {{\n {TIMES}\n}}\n}}'
BIG = work("big", 100, 5000)


def constrained(*constraint):
    return Demands("workers", constraints=(Constraint(*constraint),))


async def test_the_min_is_held_against_the_nodes_that_have_joined(world, pool):
    pool.set_policy(pool_policy(QUICK, least=2))
    pool.add(), pool.add(), pool.add()
    pool.capacity, pool.unfilled = 0, 2
    await world.run_for(1000)
    assert (len(pool.ready()), pool.desired) == (2, 4)


async def test_a_node_that_is_down_does_not_count_towards_the_min(world, pool):
    pool.set_policy(pool_policy(QUICK, least=2))
    pool.add(), pool.add(status="down")
    await world.run_for(1000)
    assert (pool.writes, len(pool.ready())) == (["resize 3"], 2)


@pytest.mark.parametrize("forgotten", [False, True])
async def test_a_node_that_stays_down_gives_up_its_place_at_the_max(world, pool, forgotten):
    pool.set_policy(pool_policy(QUICK, most=2))
    pool.add(BIG)
    down = pool.add(load := work("a", 100, 5000), status="down")
    await world.run_for(280)
    assert pool.writes == []
    await world.stop()
    if forgotten:
        del pool.nodes[down]
    await world.run_for(280)  # a new leader watches for itself first
    assert pool.writes == []
    await world.run_for(200)
    assert (pool.writes, len(pool.of(load))) == ([f"remove {down}", "resize 2"], 1)


@pytest.mark.parametrize("why", ["there is room under the max", "keep_node"])
async def test_a_node_that_is_down_stays_otherwise(world, pool, why):
    pool.set_policy(pool_policy(QUICK, most=1 if why == "keep_node" else 2))
    pool.add(BIG, status="down", keep=why == "keep_node")
    await world.run_for(2000)
    assert pool.calls("remove") == [] and "node_down" in world.findings(WORKERS)


async def test_a_pool_that_is_cut_off_from_nomad_loses_one_machine_and_not_all(world, pool):
    pool.set_policy(pool_policy(QUICK, most=4))
    cut_off = {pool.add(work(f"job-{number}", 100, 5000), status="down") for number in range(4)}
    pool.boot = inf
    await world.run_for(3000)
    assert len(cut_off - pool.instances.keys()) == 1
    pool.boot = 60
    await world.run_for(1000)
    assert len(pool.ready()) == 4


@pytest.mark.parametrize("fault", ["boot", "joins_as"])
async def test_an_instance_that_never_joins_is_replaced_at_the_providers_min(world, pool, fault):
    pool.set_policy(pool_policy(QUICK))
    pool.told, sound = {"floor": 1}, getattr(pool, fault)
    setattr(pool, fault, inf if fault == "boot" else {"status": "initializing"})
    pool.run(BIG)
    await world.run_for(100)
    setattr(pool, fault, sound)
    await world.run_for(400)
    assert (len(pool.of(BIG)), len(pool.instances)) == (1, 1)


async def test_an_instance_that_the_provider_launched_in_a_nodes_place_is_replaced_too(world, pool):
    pool.set_policy(pool_policy(QUICK, most=1))
    name = pool.add(BIG)
    await world.run_for(20)
    pool.boot = inf
    pool.lose(name)
    await world.run_for(100)
    pool.boot = 60
    await world.run_for(400)
    assert len(pool.of(BIG)) == 1


@pytest.mark.parametrize("state", [{"eligible": False}, {"status": "down"}])
async def test_a_percentage_policy_with_no_open_node_orders_for_the_queue(world, pool, state):
    pool.set_policy(pool_policy(at_percent(70)))
    pool.add(**state)
    pool.run(BIG)
    await world.run_for(100)
    assert (pool.calls("resize"), len(pool.of(BIG))) == (["resize 2"], 1)


@pytest.mark.parametrize("state", [{"status": "initializing"}, {"draining": True, "eligible": False}])
async def test_one_stuck_node_halts_a_percentage_policy_only_for_a_while(world, pool, state):
    pool.set_policy(pool_policy(at_percent(10)))
    pool.add(BIG)
    pool.stuck = {pool.add(**state)}
    await world.run_for(280)
    assert (world.reason(WORKERS), pool.writes) == (Reason.UNREADY, [])
    await world.run_for(50)
    assert len(pool.calls("resize")) == 1


@pytest.mark.parametrize(
    "system",
    [
        work("agent", 100, 9000, kind="system"),
        work("agent", 100, 7000, 0, "system"),
        work("agent", 100, 7000, kind="system", demands=constrained("${attr.kernel.name}", "regexp", "^win")),
        work("agent", 100, 7000, kind="system", demands=constrained("${node.unique.name}", "=", "other")),
        work("agent", 100, 7000, kind="system", unjudged=("the device",)),
    ],
    ids=["too large", "at count 0", "a regexp", "a name", "a device"],
)
async def test_a_system_job_that_a_new_node_would_not_run_takes_no_room(world, pool, system):
    facts = {"attr.kernel.name": "linux"}
    pool.add(work("first", 100, 5000), facts=facts), pool.add(work("second", 100, 5000), facts=facts)
    pool.run(system), pool.run(BIG)
    await world.run_for(100)
    assert (pool.writes, world.findings(WORKERS)) == (["resize 3"], {})


async def test_a_system_job_in_doubt_takes_room_if_every_node_runs_it(world, pool):
    system = work("agent", 100, 3000, kind="system", unjudged=("the volume",))
    pool.add(system, work("first", 100, 5000)), pool.add(system, work("second", 100, 5000))
    pool.run(work("a", 100, 4000, 2))
    await world.run_for(30)
    assert pool.writes == ["resize 4"]


@pytest.mark.parametrize("least", [0, 1])
async def test_work_that_one_bad_node_refused_is_tried_on_another(world, pool, least):
    pool.set_policy(pool_policy(QUICK, least=least))
    bad = pool.add()
    pool.refuses = lambda load, node: node == bad
    pool.run(load := work("a", 100, 5000, 3, unjudged=("the volume",)))
    pool.capacity = 1
    await world.run_for(400)
    pool.capacity = inf
    await world.run_for(1500)
    assert (len(pool.of(load)), bad in pool.instances) == (3, False)


async def test_a_bad_node_is_found_out_after_an_order_that_was_taken_back(world, pool):
    pool.set_policy(pool_policy(QUICK))
    bad = pool.add(other := work("other", 100, 5000))
    pool.refuses, pool.capacity = lambda load, node: node == bad, 1
    pool.run(BIG)
    await world.run_for(100)
    pool.run(replace(other, count=0))
    await world.run_for(300)
    pool.capacity = inf
    await world.run_for(800)
    assert len(pool.of(BIG)) == 1


async def test_a_bad_node_gives_up_its_place_at_the_max(world, pool):
    pool.set_policy(pool_policy(FIT % 'unneeded_for = "20m"', most=1))
    bad = pool.add()
    pool.refuses = lambda load, node: node == bad
    pool.run(BIG)
    await world.run_for(1500)
    assert len(pool.of(BIG)) == 1


async def test_work_that_no_node_ever_takes_costs_one_node_at_a_time_and_ever_more_rarely(world, pool):
    pool.set_policy(pool_policy(f'evaluation_interval = "30s"\n{QUICK}'))
    pool.refuses = lambda load, node: True
    pool.run(work("a", 100, 5000, 5))
    await world.run_for(3 * 3600)
    assert pool.calls("resize") == ["resize 5"] + ["resize 1"] * 4
    assert "one more node is tried after" in world.findings(WORKERS)["never_fits"]


@pytest.mark.parametrize(
    ("load", "later"),
    [
        (work("a", 100, 12_000), {"size": Resources(4000, 16_384, 100_000)}),
        (
            work("a", 100, 100, demands=constrained("${meta.gpu}", "=", "1")),
            {"joins_as": {"facts": {"meta.gpu": "1"}}},
        ),
        (
            work("a", 100, 100, demands=Demands("workers", drivers=("docker",))),
            {"joins_as": {"drivers": {"docker"}}},
        ),
    ],
    ids=["size", "meta", "drivers"],
)
async def test_what_was_learnt_from_nodes_that_are_gone_does_not_rule_work_out_for_good(
    world, pool, load, later
):
    pool.set_policy(pool_policy(UNSIZED))
    pool.add()
    await world.run_for(200)
    assert not pool.instances
    vars(pool).update(later)
    pool.run(load)
    await world.run_for(700)
    assert len(pool.of(load)) == 1


async def test_one_small_node_does_not_rule_out_what_the_others_hold(world, pool):
    pool.set_policy(pool_policy(UNSIZED))
    sound, pool.size = pool.size, Resources(4000, 1000, 100_000)
    pool.add(work("small", 100, 900))
    pool.size = sound
    pool.add(BIG)
    pool.run(load := replace(BIG, count=3))
    await world.run_for(200)
    assert len(pool.of(load)) == 3


async def test_work_that_waits_for_long_is_trouble_whatever_the_cause(world, pool):
    pool.set_policy(pool_policy(at_percent(70), least=1))
    pool.add(BIG)
    pool.run(work("a", 100, 5000))
    await world.run_for(890)
    assert not world.term.report(WORKERS).troubled
    await world.run_for(30)
    assert "no check of the policy asks for more nodes" in world.findings(WORKERS)["work_waits"]
