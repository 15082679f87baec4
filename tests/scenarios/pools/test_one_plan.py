"""Which of several pools gets queued work, and what happens when that one can't deliver."""

import asyncio
from itertools import pairwise
from math import inf

import pytest
from msgspec.structs import replace

from sherpa_py.control import commands
from sherpa_py.model.limits import Override
from sherpa_py.model.nodes import Constraint, Demands
from sherpa_py.model.pool_keys import pool_key
from sherpa_py.model.reasons import Reason
from sherpa_py.replay.again import replay
from sherpa_py.replay.reading import read_record
from sherpa_py.replay.what_if import what_if
from sherpa_py.web.records import record_of
from tests.support.fake_pool import at_percent, work
from tests.support.fake_pools import movable
from tests.support.replays import replaying_everything, written_at_once

pytestmark = pytest.mark.looptime(noop_cycles=1)
SPOT, STEADY = pool_key("spot"), pool_key("steady")


@pytest.fixture
def spot(pools):
    """The cheaper of two pools with nodes of one size."""
    pools.offer("steady", 4000, 8000, node_price=0.3)
    return pools.offer("spot", 4000, 8000, node_price=0.1)


def only_on(pool):
    return Demands("workers", constraints=(Constraint("${node.class}", "=", pool),))


@pytest.mark.parametrize(
    ("small", "large", "load", "sizes"),
    [
        ({"node_price": 1}, {"node_price": 3}, work("a", 100, 2000, 1), {"small": 1}),
        ({"node_price": 1}, {"node_price": 3}, work("a", 100, 2000, 2), {"small": 2}),
        ({"node_price": 1}, {"node_price": 3}, work("a", 100, 2000, 4), {"large": 1}),
        ({"node_price": 1}, {"node_price": 3}, work("a", 100, 2000, 9), {"small": 1, "large": 2}),
        ({"node_price": 1}, {"node_price": 2.5}, work("a", 100, 2000, 3), {"large": 1}),
        ({"node_price": 1}, {"node_price": 9}, work("a", 100, 2000, 4), {"small": 4}),
        ({"node_price": 1}, {"node_price": 9}, work("a", 100, 3000, 2), {"large": 1}),
        ({"node_price": 1}, {"node_price": 9, "priority": 1}, work("a", 100, 2000, 1), {"large": 1}),
        ({"priority": 1}, {}, work("a", 100, 3000, 1), {"large": 1}),
        ({"priority": 1, "most": 2}, {}, work("a", 100, 2000, 5), {"small": 2, "large": 1}),
        ({}, {"node_price": 9}, work("a", 100, 2000, 1), {"large": 1}),
        ({}, {}, work("a", 100, 2000, 1), {"small": 1}),
        ({}, {}, work("a", 100, 1100, 7), {"large": 1}),
        ({"node_cpu": None, "node_memory": None}, {}, work("a", 100, 2000, 1), {"large": 1}),
        ({"node_price": 1}, {"node_price": 9}, work("a", 100, 100, demands=only_on("large")), {"large": 1}),
    ],
)
async def test_work_goes_to_the_highest_priority_and_then_the_cheapest_nodes(
    world, pools, small, large, load, sizes
):
    pools.offer("small", 1000, 2000, **small)
    pools.offer("large", 4000, 8000, **large)
    pools.run(load)
    await world.run_for(200)
    assert pools.sizes() == sizes
    assert len(pools.writes) == len(sizes)
    assert not pools.queued()


async def test_work_that_only_one_pool_suits_is_not_crowded_out(world, pools, spot):
    pools.run(work("any", 100, 6000))
    pools.run(work("picky", 100, 5000, demands=only_on("steady")))
    await world.run_for(55)
    assert sorted(pools.writes) == ["resize spot 1", "resize steady 1"]


async def test_more_work_first_fills_the_nodes_on_the_way(world, pools, spot):
    pools.run(work("picky", 100, 5000, demands=only_on("steady")))
    await world.run_for(15)
    pools.run(work("any", 100, 2000))
    await world.run_for(15)
    assert '"default/any:web" goes to another pool: 1 to "steady"' in pools.explained("spot")
    await world.run_for(100)
    assert pools.writes == ["resize steady 1"]


async def test_explain_and_the_metrics_say_why_this_pool_and_what_the_pools_cost(world, pools, spot):
    pools.add_to("steady", work("old", 100, 7000))
    pools.run(work("shop", 100, 5000, 2))
    await world.run_for(25)
    why = 'Not "steady": the nodes of "spot" would hold the queued work, and cost no more.'
    assert f'"default/shop:web" waits for room for 2 allocations. {why}' in pools.explained("spot")
    assert f'"default/shop:web" goes to another pool: 2 to "spot". {why}' in pools.explained("steady")
    assert "a node costs 0.1 an hour. It has 2 instances, for 0.2 an hour." in pools.explained("steady")
    assert "Together the pools cost 0.5 an hour." in pools.explained("spot")
    costs = {s.labels["job_id"]: s.value for s in world.series() if s.name == "sherpa_group_cost_per_hour"}
    assert costs == {"spot": 0.2, "steady": 0.3}


async def test_explain_lists_every_node(world, pools, spot):
    kept = [pools.add_to("spot", work(f"job-{number}", 100, 1000)) for number in range(30)]
    full = [pools.add_to("spot", work(f"big-{number}", 100, 7000)) for number in range(5)]
    empty = [pools.add_to("spot") for _ in range(5)]
    spot.most = 50
    pools.write_policies()
    await world.run_for(25)
    assert [name for name in (*kept, *full, *empty) if f'"{name}"' not in pools.explained("spot")] == []


async def test_a_sold_out_pools_work_goes_to_the_next_at_once_and_its_order_is_taken_back(world, pools, spot):
    spot.capacity = 1
    await world.run_for(15)
    pools.run(work("shop", 100, 5000, 3))
    await world.run_for(10)
    assert pools.calls("resize")[0] == "resize spot 3"
    assert "resize steady 2" in pools.writes
    await world.run_for(100)
    assert sorted(pools.writes) == ["resize spot 1", "resize spot 3", "resize steady 2"]
    assert "its provider is sold out" in world.findings(SPOT)["set_aside"]
    assert not pools.queued()


async def test_a_pool_is_tried_again_after_a_while_and_a_new_leader_knows_how_long(world, pools, spot):
    spot.capacity = 0
    pools.run(work("a", 100, 5000))
    await world.run_for(100)
    spot.capacity = inf
    await world.stop()
    pools.run(work("b", 100, 5000))
    await world.run_for(520)
    assert pools.sizes() == {"steady": 2}
    pools.run(work("c", 100, 5000))
    await world.run_for(20)
    assert pools.sizes() == {"steady": 2, "spot": 1}
    assert not world.findings(SPOT)


@pytest.mark.parametrize(
    ("fault", "within", "cause"),
    [
        ({"failing": {"resize"}}, 15, "refused an order"),
        ({"boot": inf}, 920, "did not join in time"),
        ({"capacity": 0, "says_sold_out": False}, 920, "did not launch instances in time"),
        ({"failing": {"status"}}, 90, "can't be evaluated"),
        ({"target": 'dry-run = "true"'}, 15, ""),
        ({"most": 0}, 15, ""),
    ],
)
async def test_a_pool_that_does_not_deliver_loses_its_work(world, pools, spot, fault, within, cause):
    vars(spot).update(fault)
    pools.write_policies()
    pools.run(work("shop", 100, 5000, 2))
    await world.run_for(within)
    assert pools.calls("resize steady") == ["resize steady 2"]
    assert cause in pools.explained("steady")
    await world.run_for(400)
    assert (pools.sizes(), spot.unfilled) == ({"steady": 2}, 0)


async def test_a_paused_pool_gets_no_work(world, pools, spot):
    await world.start()
    await commands.set_override(world.term, SPOT, Override(since=world.now()))
    pools.run(work("shop", 100, 5000))
    await world.run_for(25)
    assert pools.writes == ["resize steady 1"]
    assert 'Not "spot": it is paused' in pools.explained("steady")


async def test_work_does_not_wait_out_a_long_cooldown(world, pools, spot):
    spot.checks = 'cooldown = "1h"'
    pools.write_policies()
    pools.run(work("a", 100, 5000))
    await world.run_for(100)
    pools.run(work("b", 100, 5000))
    await world.run_for(330)
    assert pools.writes == ["resize spot 1", "resize steady 1"]


async def test_when_all_are_sold_out_one_order_stands(world, pools, spot):
    spot.capacity = pools.clouds["steady"].capacity = 0
    pools.run(work("shop", 100, 5000))
    await world.run_for(300)
    assert [cloud.unfilled for cloud in pools.clouds.values()] == [0, 1]
    assert len(pools.writes) <= 5
    spot.capacity = inf
    await world.run_for(100)
    assert (pools.sizes(), pools.queued()) == ({"spot": 1}, 0)


async def test_work_that_nomad_refuses_in_one_pool_is_tried_in_the_next(world, pools, spot):
    pools.refuses = lambda load, node: node.startswith("spot")
    pools.run(work("shop", 100, 5000))
    await world.run_for(300)
    assert pools.calls("resize") == ["resize spot 1", "resize steady 1"]
    assert not pools.queued()


async def test_work_that_nomad_refuses_beside_room_gets_a_node(world, pools, spot):
    busy = pools.add_to("steady", work("old", 100, 4500))
    pools.refuses = lambda load, node: node == busy
    pools.run(work("shop", 100, 1000))
    await world.run_for(200)
    assert (pools.writes, pools.queued()) == (["resize spot 1"], 0)


async def test_work_that_no_pool_can_order_for_is_reported_by_those_it_suits(world, pools):
    pools.offer("small", 1000, 2000)
    pools.offer("large", 4000, 8000, most=1)
    pools.run(work("shop", 100, 5000, 2))
    await world.run_for(100)
    assert world.reason(pool_key("large")) is Reason.AT_MAX
    assert not world.findings(pool_key("small"))
    pools.run(work("giant", 100, 9000))
    await world.run_for(20)
    assert all("never_fits" in world.findings(pool_key(name)) for name in pools.clouds)


async def test_a_new_leader_orders_nothing_until_it_has_heard_of_every_pool(world, pools, spot):
    pools.run(work("shop", 100, 5000))
    await world.run_for(5)
    await world.stop()
    spot.failing = {"status"}
    await world.run_for(40)
    assert world.reason(STEADY) is Reason.UNREADY
    await world.run_for(100)
    assert pools.writes == ["resize spot 1"]


async def test_two_pools_that_each_take_the_other_for_paused_order_once(world, pools, spot):
    await world.start()
    for key in (SPOT, STEADY):
        await commands.set_override(world.term, key, Override(since=world.now()))
    pools.run(work("shop", 100, 5000))
    await world.run_for(20)
    write = world.store.write

    async def slowly(*arguments):
        await asyncio.sleep(1)
        return await write(*arguments)

    async with asyncio.TaskGroup() as tasks:
        world.store.write = slowly
        for key in (SPOT, STEADY):
            tasks.create_task(commands.resume(world.term, key))
    await world.run_for(50)
    assert len(pools.writes) == 1


async def test_work_moves_to_room_in_another_pool_but_not_to_a_lower_priority(world, pools, spot):
    shop = replace(work("shop", 100, 1000, 2), disruptable=True)
    pools.add_to("spot", shop)
    pools.add_to("steady", shop)
    pools.clouds["steady"].settings["priority"] = 1
    pools.write_policies()
    await world.run_for(700)
    assert pools.sizes() == {"steady": 1}


async def test_of_two_nodes_that_could_take_each_others_work_the_dearer_goes(world, pools, spot):
    shop = work("shop", 100, 1000, 2)
    pools.add_to("spot", shop)
    dear = pools.add_to("steady", shop)
    await world.run_for(1500)
    assert pools.calls("close") == [f"close {dear}"]
    assert (pools.sizes(), pools.killed) == ({"spot": 1}, [])


async def test_the_plan_replays_and_another_price_can_be_tried(world, pools, spot):
    with written_at_once(), replaying_everything():
        pools.run(work("shop", 100, 5000))
        await world.run_for(15)
        record = read_record((await record_of(world.term, [SPOT], "action")).file())
    assert not replay(record).differences
    assert replay(record).report.description.count == 1
    assert what_if(record, {"node_price": "0.5"}).report.description.count == 0


async def test_two_silent_pools_do_not_starve_a_third(world, pools):
    pools.offer("a", 4000, 8000, node_price=1, capacity=0, says_sold_out=False)
    pools.offer("b", 4000, 8000, node_price=2, capacity=0, says_sold_out=False)
    pools.offer("steady", 4000, 8000, node_price=3)
    pools.run(work("shop", 100, 5000))
    await world.run_for(2000)
    assert not pools.queued(), pools.writes


async def test_a_provider_that_ignores_orders_loses_its_work(world, pools):
    pools.offer("spot", 4000, 8000, node_price=1)
    pools.offer("steady", 4000, 8000, node_price=3)
    resize = pools.resize

    async def capped(config, to, previous):
        if config["sherpa_pool"] == "spot":
            pools.writes.append(f"resize spot {to}")
        else:
            await resize(config, to, previous)

    pools.resize = capped
    pools.run(work("shop", 100, 5000))
    await world.run_for(2000)
    assert not pools.queued()


async def test_pools_that_select_the_same_nodes_order_once(world, pools):
    pools.offer("a", 4000, 8000, node_price=1)
    pools.offer("b", 4000, 8000, node_price=2)
    pools.set_policy(
        "".join(c.policy(n) for n, c in pools.clouds.items())
        .replace('node_class = "a"', "")
        .replace('node_class = "b"', "")
    )
    pools.add_to("a", work("old", 100, 4000))
    pools.add_to("b", work("old2", 100, 7900))
    pools.run(work("shop", 100, 3000, 2))
    await world.run_for(600)
    assert not pools.queued() and len(pools.instances) == 3


async def test_no_job_is_named_to_a_reader_of_another_namespace(world, pools):
    pools.offer("small", 1000, 2000, node_price=1, max_node_age="24h", unneeded_for="1m")
    pools.offer("large", 4000, 8000, node_price=3, replace_nodes=True, unneeded_for="1m")
    pools.add_to("small", work("payroll1", 100, 1900), age=2 * 86400)
    pools.add_to("large", movable("payroll2", 1500))
    pools.refuses = lambda load, node: node.startswith("small")
    pools.run(work("payroll3", 100, 7000, 2))
    pools.run(work("payroll4", 100, 9000))
    for _ in range(80):
        await world.run_for(10)
        for n in pools.clouds:
            r = world.term.report(pool_key(n)).withholding(frozenset({"default"}))
            assert "payroll" not in str((list(r.findings), r.logic.details(r), world.sentence(pool_key(n))))
    assert "payroll" not in str((world.term.store.events, world.problems()))


async def test_a_pool_that_stays_sold_out_is_tried_less_and_less_often(world, pools, spot):
    spot.capacity = 0
    times = []
    pools.after = lambda call: call == "resize spot 1" and times.append(world.now())
    for number in range(45):
        pools.run(work("shop", 100, 5000, number + 1))
        pools.clouds["steady"].most = 100
        pools.write_policies()
        await world.run_for(100)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert gaps == pytest.approx([600, 1200, 2400], abs=110)


async def test_a_pool_that_is_renamed_while_its_node_boots_is_waited_for(world, pools, spot):
    spot.boot = 200
    pools.run(work("shop", 100, 5000))
    await world.run_for(98)
    status = pools.status

    async def slow_for_the_new_name(config):
        if config["sherpa_pool"] == "renamed":
            await asyncio.sleep(12)
            return await status({"sherpa_pool": "spot"})
        return await status(config)

    pools.status = slow_for_the_new_name
    policies = "".join(cloud.policy(name) for name, cloud in pools.clouds.items())
    pools.set_policy(policies.replace('scaling "spot"', 'scaling "renamed"'))
    world.term.reconsider(None)
    await world.run_for(200)
    assert pools.calls("resize") == ["resize spot 1"]


@pytest.mark.parametrize(("target", "unfilled"), [(90, 0), (20, 3)])
async def test_of_a_sold_out_order_only_what_another_check_needs_stands(world, pools, spot, target, unfilled):
    spot.capacity = 1
    spot.checks = at_percent(target)
    pools.write_policies()
    pools.add_to("spot", work("old", 100, 5000))
    pools.run(work("shop", 100, 5000, 3))
    await world.run_for(550)
    assert (spot.unfilled, pools.queued()) == (unfilled, 0)
    assert len(pools.calls("resize spot")) <= 3


async def test_two_pools_do_not_drain_all_of_a_service(world, pools):
    for name, price in (("a", 3), ("b", 2), ("c", 1)):
        pools.offer(name, 4000, 8000, node_price=price, unneeded_for="1m")
    shop = replace(work("shop", 100, 500, 2), moves_at_once=2)
    pools.stuck = {pools.add_to("a", shop), pools.add_to("b", shop)}
    pools.add_to("c", work("big", 100, 5000))
    await world.run_for(300)
    assert len(pools.calls("drain")) == 1


async def test_of_two_pools_that_want_the_same_room_one_gets_it(world, pools):
    for name in "ab":
        pools.offer(name, 4000, 3000, unneeded_for="1m", unneeded_under_percentage=70)
        pools.add_to(name, movable(name, 2000))
    pools.offer("c", 4000, 8000)
    pools.add_to("c", work("big", 100, 5000))
    await world.run_for(600)
    assert pools.sizes() == {"b": 1, "c": 1}
    assert len(pools.calls("reopen")) <= 1


async def test_work_does_not_bounce_between_a_node_and_the_spare(world, pools):
    pools.offer("small", 1000, 2000, spare_nodes=1, unneeded_for="1m")
    pools.offer("large", 4000, 8000)
    pools.add_to("small", movable("shop", 900))
    pools.add_to("small")
    pools.add_to("large", work("alone", 100, 1000))
    await world.run_for(200)
    assert pools.writes == []
    assert "to a spare of this pool, which is the closer fit" in pools.explained("small")
