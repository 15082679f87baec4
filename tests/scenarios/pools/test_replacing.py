"""Nodes that are replaced for a saving, for their age or for being down, and the budget for drains."""

import asyncio
from math import inf
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from sherpa_py.control import commands
from sherpa_py.model.limits import Override
from sherpa_py.model.nodes import Constraint, Demands
from sherpa_py.model.pool_keys import pool_key
from tests.support.fake_pool import at_percent, until, work
from tests.support.fake_pools import movable
from tests.support.replays import replaying_everything, written_at_once

pytestmark = pytest.mark.looptime(noop_cycles=1)
SMALL, LARGE = pool_key("small"), pool_key("large")
DAY = 86400
NEVER = "cron=0 0 29 2 *; for=1m"


def one_large_node(pools):
    """Two pools. The large one has a node, whose work a small node would hold."""
    pools.offer("small", 1000, 2000, node_price=1, replace_nodes=True, unneeded_for="1m")
    pools.offer("large", 4000, 8000, node_price=3, replace_nodes=True, unneeded_for="1m")
    pools.add_to("large", movable("shop", 1500))


@pytest.fixture
def never_unplaced(pools):
    queued = []
    pools.after = lambda call: queued.append(pools.queued())
    yield
    assert set(queued) == {0}
    assert not pools.killed


def verbs(pools):
    return [call.split()[0] for call in pools.writes]


async def test_a_cheaper_node_is_ordered_and_ready_before_the_drain(world, pools, never_unplaced):
    one_large_node(pools)
    with written_at_once(), replaying_everything():
        await world.run_for(30)
        assert 'on one node of the pool "small", and save 2 an hour, but' in pools.explained("large")
        await until(lambda: pools.writes)
        assert 'the replacement of nodes of the pool "large"' in pools.explained("small")
        assert 'the pool "small" must first add a node' in pools.explained("large")
        await world.run_for(200)
    await world.run_for(3600)
    assert verbs(pools) == ["resize", "close", "drain", "remove", "purge"]
    assert pools.sizes() == {"small": 1}
    assert not world.findings(LARGE)


async def test_several_nodes_are_merged_into_one_and_no_work_moves_twice(world, pools, never_unplaced):
    pools.offer("small", 1000, 2000, node_price=1, replace_nodes=True, unneeded_for="1m")
    pools.offer("large", 4000, 8000, node_price=2, replace_nodes=True)
    for number in range(4):
        pools.add_to("small", movable(f"big-{number}", 1100), movable(f"little-{number}", 100))
    seen = set()
    most_draining = 0
    await world.start()
    for _ in range(400):
        seen.update(pools.allocations)
        drained = [name for name in pools.instances_of("small") if pools.nodes[name].last_drain]
        most_draining = max(most_draining, len(drained))
        await asyncio.sleep(1)
    assert (pools.sizes(), len(seen), most_draining) == ({"large": 1}, 16, 1)


@pytest.mark.parametrize(
    ("pool", "change"),
    [
        ("large", {"replace_nodes": False}),
        ("large", {"min_saving_percentage": 70}),
        ("large", {"priority": 1}),
        ("large", {"max_drains": 0}),
        ("large", {"drain_window": NEVER}),
        ("large", {"least": 1}),
        ("large", {"target": 'dry-run = "true"'}),
        ("small", {"node_price": 2.5}),
        ("small", {"node_price": None, "replace_nodes": None}),
        ("small", {"node_memory": 1400}),
        ("small", {"most": 0}),
    ],
)
async def test_nothing_is_replaced_unless_it_is_asked_for_and_pays(world, pools, pool, change):
    one_large_node(pools)
    cloud = pools.clouds[pool]
    for key, value in change.items():
        (vars(cloud) if key in vars(cloud) else cloud.settings)[key] = value
    pools.write_policies()
    await world.run_for(300)
    assert "invalid" not in world.reason(pool_key(pool))
    assert pools.writes == []


@pytest.mark.parametrize(
    "load",
    [
        work("alone", 100, 100),
        movable("task", 100, kind="batch"),
        movable("disk", 100, unjudged=("a volume",)),
    ],
)
async def test_a_node_that_a_drain_would_harm_is_not_replaced(world, pools, load):
    pools.offer("small", 1000, 2000, node_price=1)
    pools.offer("large", 4000, 8000, node_price=3, replace_nodes=True, unneeded_for="1m")
    pools.add_to("large", load)
    await world.run_for(300)
    assert pools.writes == []


async def test_a_load_that_dips_for_less_than_unneeded_for_moves_nothing(world, pools):
    pools.offer("small", 1000, 2000, node_price=1, replace_nodes=True)
    pools.offer("large", 4000, 8000, node_price=3, replace_nodes=True)
    pools.add_to("large", movable("shop", 1500))
    for count in (1, 4, 1, 4):
        pools.run(movable("shop", 1500, count))
        await world.run_for(500)
    assert pools.writes == []


async def test_a_new_node_that_the_work_does_not_suit_disturbs_nothing(world, pools, never_unplaced):
    pools.offer("small", 1000, 2000, node_price=1, unneeded_for="1m")
    pools.offer("large", 4000, 8000, node_price=3, replace_nodes=True, unneeded_for="1m")
    needs_ssd = Demands("workers", constraints=(Constraint("${meta.disk}", "=", "ssd"),))
    pools.add_to("large", movable("shop", 1000, demands=needs_ssd), facts={"meta.disk": "ssd"})
    await world.run_for(600)
    assert "could not move" in world.findings(LARGE)["replacement_failed"]
    await world.run_for(3600)
    assert (pools.calls("resize"), pools.calls("close large")) == (["resize small 1"], [])
    assert pools.sizes() == {"large": 1}


async def test_a_sold_out_pool_ends_the_replacement_and_its_order(world, pools):
    one_large_node(pools)
    pools.clouds["small"].capacity = 0
    await world.run_for(1500)
    assert pools.writes == ["resize small 1", "resize small 0"]
    assert "sold out" in world.findings(LARGE)["replacement_failed"]
    pools.clouds["small"].capacity = inf
    await world.run_for(700)
    assert pools.sizes() == {"small": 1}


async def test_work_that_arrives_on_the_new_node_first_keeps_the_old_one(world, pools, never_unplaced):
    one_large_node(pools)
    await world.start()
    await until(lambda: pools.writes)
    pools.refuses = lambda load, node: node.startswith("large")
    join = pools._join

    def join_with_work(instance, **more):
        join(instance, **more)
        pools.work["default/other:web"] = work("other", 100, 1500)

    pools._join = join_with_work
    await world.run_for(400)
    assert pools.writes == ["resize small 1"]


async def test_a_pause_drops_a_replacement_and_the_new_node_goes_again(world, pools):
    one_large_node(pools)
    await world.start()
    await until(lambda: pools.writes)
    await commands.set_override(world.term, LARGE, Override(since=world.now()))
    await world.run_for(400)
    assert (pools.sizes(), pools.calls("close large")) == ({"large": 1}, [])


@pytest.mark.parametrize("step", ["resize", "close", "drain", "remove"])
@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_leader_that_dies_at_any_step_orders_once_and_loses_no_node(world, pools, step, moment):
    one_large_node(pools)
    reached = asyncio.Event()

    def die(call):
        if call.startswith(step) and not reached.is_set():
            reached.set()
            world._running.cancel()
            raise asyncio.CancelledError

    setattr(pools, moment, die)
    await world.start()
    await asyncio.wait_for(reached.wait(), 1000)
    await world.stop()
    for _ in range(60):
        await world.run_for(10)
        assert not pools.queued()
    assert (pools.sizes(), pools.killed, pools.closed()) == ({"small": 1}, [], [])
    assert pools.calls("resize") == ["resize small 1"]
    assert "replacement_failed" not in world.findings(LARGE)


async def test_two_pools_do_not_count_on_the_same_new_node(world, pools, never_unplaced):
    one_large_node(pools)
    pools.offer("huge", 8000, 16000, node_price=3, replace_nodes=True, unneeded_for="1m")
    for name in ("large", "huge"):
        pools.clouds[name].settings["unneeded_under_percentage"] = 0
    pools.write_policies()
    pools.add_to("huge", movable("other", 1500))
    pools.refuses = lambda load, node: not node.startswith("small")
    await world.run_for(900)
    assert pools.sizes() == {"small": 2}


@pytest.mark.parametrize(("max_drains", "orders"), [(1, 4), (2, 2)])
async def test_old_nodes_are_replaced_within_the_budget(world, pools, never_unplaced, max_drains, orders):
    pools.offer("small", 1000, 2000, max_node_age="24h", max_drains=max_drains, least=5)
    old = [pools.add_to("small", movable(f"job-{number}", 1500), age=DAY + 1) for number in range(3)]
    old.append(pools.add_to("small", age=DAY + 1))
    young = pools.add_to("small", movable("young", 1500))
    await world.start()
    for _ in range(100):
        assert len(set(pools.ready()) - set(pools.closed())) >= 5
        assert len(pools.instances) <= 5 + max_drains
        await asyncio.sleep(10)
    assert young in pools.instances
    assert set(old).isdisjoint(pools.instances)
    assert (len(pools.instances), len(pools.calls("resize"))) == (5, orders)
    assert not world.findings(SMALL)


@pytest.mark.parametrize(
    ("load", "most", "cause"),
    [(work("alone", 100, 1500), 5, "with nothing running"), (movable("shop", 1500), 1, "at its ceiling")],
)
async def test_an_old_node_that_can_not_be_replaced_is_reported(world, pools, load, most, cause):
    pools.offer("small", 1000, 2000, max_node_age="24h", most=most)
    pools.add_to("small", load, age=2 * DAY)
    await world.run_for(100)
    assert cause in world.findings(SMALL)["too_old"]
    assert pools.writes == []


@pytest.mark.parametrize(
    ("settings", "ended_after"),
    [({}, inf), ({"replace_down_after": "20m"}, 1200), ({"replace_nodes": True, "node_price": 1}, 3600)],
)
async def test_a_node_that_stays_down_is_made_up_for_and_then_ended(world, pools, settings, ended_after):
    pools.offer("small", 1000, 2000, **settings)
    lost = pools.add_to("small", work("shop", 100, 1500))
    await world.run_for(20)
    pools.cut_off(lost)
    await world.run_for(min(ended_after, 4000) - 30)
    assert (pools.writes, pools.queued()) == (["resize small 2"], 0)
    await world.run_for(60)
    assert (lost in pools.instances) == (ended_after == inf)


@pytest.mark.parametrize(("max_drains", "at_once"), [(0, 0), (1, 1), (3, 3)])
async def test_no_more_nodes_drain_at_once_than_the_budget_allows(world, pools, max_drains, at_once):
    pools.offer("large", 4000, 8000, max_drains=max_drains, unneeded_for="1m")
    pools.stuck = {pools.add_to("large", movable(f"job-{number}", 500)) for number in range(6)}
    await world.run_for(300)
    assert len(pools.calls("drain")) == at_once


async def test_drains_at_once_never_take_all_of_a_service(world, pools):
    pools.offer("large", 4000, 8000, max_drains=3, unneeded_for="1m")
    shop = replace(work("shop", 100, 500, 2), moves_at_once=2)
    pools.stuck = {pools.add_to("large", shop), pools.add_to("large", shop)}
    pools.add_to("large", work("big", 100, 5000))
    await world.run_for(300)
    assert len(pools.calls("drain")) == 1


async def test_outside_the_window_only_empty_nodes_go(world, pools):
    minute = int(world.now() // 60 + 20) % 60
    pools.offer("large", 4000, 8000, unneeded_for="1m", drain_window=f"cron={minute} * * * *; for=10m")
    empty = pools.add_to("large")
    for name in "ab":
        pools.add_to("large", movable(name, 500))
    await world.run_for(1000)
    assert pools.calls("remove") == [f"remove {empty}"]
    assert "the drain_window is closed" in world.sentence(LARGE)
    await world.run_for(300)
    assert pools.sizes() == {"large": 1}


@pytest.mark.parametrize(("percentage", "nodes"), [(None, 2), (70, 1), (0, 2)])
async def test_the_use_under_which_a_node_is_emptied_is_a_setting(world, pools, percentage, nodes):
    pools.offer("large", 4000, 8000, unneeded_under_percentage=percentage)
    for name in "ab":
        pools.add_to("large", movable(name, 4000))
    await world.run_for(700)
    assert pools.sizes() == {"large": nodes}


async def test_spares_grow_and_shrink_with_the_pool(world, pools):
    pools.offer("large", 4000, 8000, spare_nodes=1, spare_percentage="25%")
    for busy, spares in ((0, 1), (4, 1), (9, 3), (1, 1)):
        pools.run(work("shop", 100, 5000, busy))
        await world.run_for(800)
        assert pools.sizes() == {"large": busy + spares}


@pytest.mark.parametrize("odd", [{"eligible": False}, {"status": "disconnected"}])
async def test_a_node_that_takes_no_work_does_not_hold_up_an_old_one(world, pools, odd):
    pools.offer("small", 1000, 2000, max_node_age="24h")
    old = pools.add_to("small", movable("shop", 1500), age=2 * 86400)
    pools.set(pools.add_to("small"), **odd)
    await world.run_for(1500)
    assert old not in pools.instances


@pytest.mark.parametrize("idle", [{"least": 1}, {"spare_nodes": 1}])
async def test_work_that_lands_on_the_other_pools_empty_node_is_replaced_too(world, pools, idle):
    pools.offer("small", 1000, 2000, node_price=1, unneeded_for="1m", **idle)
    pools.offer("large", 4000, 8000, node_price=3, replace_nodes=True, unneeded_for="1m")
    pools.add_to("large", movable("shop", 1500))
    pools.add_to("small")
    await world.run_for(600)
    assert not world.findings(LARGE)
    assert "large" not in pools.sizes()


@pytest.mark.parametrize("spare", [{"spare_nodes": 1}, {"spare_percentage": 25}])
async def test_old_nodes_are_replaced_beside_spares(world, pools, spare):
    pools.offer("small", 1000, 2000, max_node_age="24h", **spare)
    old = [pools.add_to("small", movable(f"j{n}", 1500), age=2 * 86400) for n in range(3)]
    pools.add_to("small")
    await world.run_for(800)
    assert set(old).isdisjoint(pools.instances) and not pools.calls("reopen"), " ".join(pools.writes)


async def test_an_old_node_is_replaced_beside_a_percentage_check(world, pools):
    pools.offer(
        "small", 1000, 2000, max_node_age="24h", target='node_drain_deadline = "5m"', checks=at_percent(70)
    )
    old = pools.add_to("small", movable("shop", 1400), age=2 * 86400)
    await world.run_for(1000)
    assert old not in pools.instances and len(pools.calls("resize")) == 1


async def test_a_merge_stops_once_no_drain_may_begin(world, pools):
    small = pools.offer("small", 1000, 2000, node_price=1, replace_nodes=True, unneeded_for="1m")
    pools.offer("large", 4000, 8000, node_price=2)
    pools.stuck = {pools.add_to("small", movable(f"big-{number}", 1100)) for number in range(4)}
    await world.run_for(300)
    small.settings["drain_window"] = NEVER
    pools.write_policies()
    await world.run_for(30)
    pools.stuck = set()
    await world.run_for(300)
    assert (len(pools.calls("drain")), pools.closed()) == (1, [])
    assert not world.findings(SMALL)


async def test_nodes_are_not_merged_while_a_spare_would_draw_their_work(world, pools):
    pools.offer("small", 1000, 2000, node_price=1, replace_nodes=True, unneeded_for="1m", spare_nodes=1)
    pools.offer("large", 4000, 8000, node_price=2)
    for number in range(4):
        pools.add_to("small", movable(f"big-{number}", 1100))
    pools.add_to("small")
    await world.run_for(300)
    assert pools.writes == []


async def test_a_plugin_that_could_not_remove_the_node_again_is_not_asked_for_one(world, pools):
    one_large_node(pools)
    plugin = SimpleNamespace(id_key=None, drains=True, status=pools.status, resize=pools.resize)
    world.more["providers"]["plugin"] = plugin
    small = pools.clouds["small"].policy("small").replace('"command" {', '"plugin" {\n sherpa_pool = "small"')
    pools.set_policy(small + pools.clouds["large"].policy("large"))
    await world.run_for(300)
    assert (world.reason(SMALL), pools.writes) == ("steady", [])
