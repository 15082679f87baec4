"""When a machine may be alive, it stays and the pool says why. Through the whole engine in virtual time."""

from math import inf

import pytest

from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError
from sherpa_py.reporting.remedies import remedies
from tests.support.fake_pool import FIT, WORKERS, at_percent, failing, pool_policy, work

pytestmark = pytest.mark.looptime(noop_cycles=1)
SELDOM = 'evaluation_interval = "30s"\n'
PACKING = SELDOM + FIT % 'unneeded_for = "30s"\n join_timeout = "5m"'
PERCENT = SELDOM + at_percent(70)
either_strategy = pytest.mark.parametrize("checks", [PACKING, PERCENT], ids=["fit", "percent"])


def busy_nodes(pool, number):
    return [pool.add(work(f"job-{index}", 100, 5000)) for index in range(number)]


def never_joined(pool, number):
    """Instances that were launched before Sherpa started."""
    pool.boot, pool.unfilled = inf, number
    pool.step()
    pool.boot = 60


@either_strategy
@pytest.mark.parametrize("least", [2, 4])
async def test_no_more_machines_make_way_while_a_replacement_is_not_launched(world, pool, checks, least):
    pool.set_policy(pool_policy(checks, least=least, most=4))
    nodes = busy_nodes(pool, 4)
    await world.run_for(60)
    for name in nodes:
        pool.cut_off(name)
    pool.capacity = 0
    await world.run_for(2400)
    assert len(pool.instances) == 3 and "node_down" in world.findings(WORKERS)


async def test_a_missed_heartbeat_does_not_end_machines_whose_nodes_match_no_instance(world, pool):
    pool.set_policy(pool_policy(PACKING))
    pool.name_of = lambda instance: f"host-{instance}"
    pool.run(work("a", 100, 5000, 4))
    await world.run_for(600)
    for name in pool.nodes:
        pool.cut_off(name)
    await world.run_for(40)
    await world.stop()
    await world.run_for(400)
    assert pool.writes == ["resize 4"] and "node_id_key" in world.findings(WORKERS)["unmatched"]


@either_strategy
async def test_an_instance_stays_if_an_unknown_node_has_registered_since_it_appeared(world, pool, checks):
    pool.set_policy(pool_policy(checks, least=2))
    pool.name_of = lambda instance: f"host-{instance}"
    pool.joins_as = {"facts": {"node.pool": "default"}}
    await world.run_for(2000)
    assert pool.writes == ["resize 2"] and "host-i-1" in world.findings(WORKERS)["unmatched"]


async def test_an_unknown_node_that_was_there_before_spares_no_instance(world, pool):
    pool.set_policy(pool_policy(PACKING, least=1))
    del pool.instances[pool.add(facts={"node.pool": "default"})]
    pool.boot = inf
    await world.run_for(400)
    assert len(pool.calls("remove")) == 1


@pytest.mark.parametrize("status", ["disconnected", "initializing", "down"])
async def test_a_status_of_0_is_doubted_beside_nodes_that_may_be_alive(world, pool, status):
    pool.set_policy(pool_policy(PACKING, least=2))
    nodes = busy_nodes(pool, 10)
    await world.run_for(60)
    for name in nodes:
        pool.cut_off(name, status)
    pool.told = {"desired": 0, "instances": ()}
    await world.run_for(240)
    assert (pool.writes, world.reason(WORKERS)) == ([], Reason.PROVIDER_FAILED)


async def test_a_status_that_was_never_believed_stays_in_doubt_as_its_nodes_go_down(world, pool):
    pool.set_policy(pool_policy(PACKING, least=2))
    nodes = busy_nodes(pool, 4)
    pool.told = {"desired": 0, "instances": ()}
    await world.run_for(60)
    for name in nodes:
        pool.cut_off(name)
    await world.run_for(240)
    assert (pool.writes, world.reason(WORKERS)) == ([], Reason.PROVIDER_FAILED)


async def test_a_drop_in_a_plugins_count_is_believed_once_the_nodes_have_been_down_a_while(world, pool):
    pool.set_policy(pool_policy(PACKING, least=2))
    nodes = busy_nodes(pool, 10)
    del pool.instances[pool.add(work("static", 100, 5000))]
    pool.drains, pool.told = True, {"instances": None}
    await world.run_for(60)
    pool.told = {"desired": 1, "instances": None}
    await world.run_for(600)
    assert pool.writes == [] and "fell from 10 to 1" in world.sentence(WORKERS)

    for name in nodes[1:]:
        pool.lose(name)
    pool.unfilled, pool.told = 0, {"instances": None}
    await world.run_for(400)
    assert pool.calls("resize") and not pool.killed


async def test_a_bad_image_does_not_drive_a_percentage_policy_to_its_max(world, pool):
    pool.set_policy(pool_policy(PERCENT, least=2))
    pool.boot = inf
    await world.run_for(2000)
    pool.boot = 60
    await world.run_for(1200)
    assert ({*pool.calls("resize")}, len(pool.instances), len(pool.ready())) == ({"resize 2"}, 2, 2)


async def test_a_percentage_policy_waits_for_machines_that_boot_slowly(world, pool):
    pool.set_policy(pool_policy(PERCENT, least=2))
    pool.boot = 1800
    await world.run_for(2400)
    assert (pool.calls("remove"), len(pool.instances), len(pool.ready())) == ([], 2, 2)


@pytest.mark.parametrize("outage", [120, 900])
@pytest.mark.parametrize("state", ["down", "booting"])
async def test_after_an_outage_a_machine_gets_its_full_time_to_show_a_node(world, pool, state, outage):
    pool.set_policy(pool_policy(PACKING, least=2, most=2))
    busy_nodes(pool, 1)
    pool.boot = inf
    if state == "down":
        pool.cut_off(pool.add())
    await world.run_for(250)
    pool.before = failing("cluster", NomadError("no leader", 500))
    await world.run_for(outage)
    pool.before = lambda call: None
    await world.run_for(280)
    assert pool.calls("remove") == []
    await world.run_for(150)
    assert len(pool.calls("remove")) == 1


async def test_a_node_that_joined_and_went_down_unseen_is_not_taken_for_one_that_never_joined(world, pool):
    pool.set_policy(pool_policy(PACKING))
    pool.run(work("a", 100, 5000))
    await world.run_for(40)
    pool.before = failing("cluster", NomadError("no leader", 500))
    await world.run_for(100)
    pool.step()
    pool.cut_off(*pool.nodes)
    pool.before = lambda call: None
    await world.run_for(900)
    assert pool.killed == [] and "node_down" in world.findings(WORKERS)


@pytest.mark.parametrize(
    ("marks", "setting", "ends"),
    [
        ({"eligible": False}, "", False),
        ({"eligible": False}, "node_filter_ignore_ineligible = true", True),
        ({"keep": True}, "", False),
    ],
)
async def test_a_node_that_was_stopped_on_purpose_stays_though_nomad_forgets_it(
    world, pool, marks, setting, ends
):
    pool.set_policy(pool_policy(PACKING, setting, most=2))
    stopped, _ = busy_nodes(pool, 2)
    await world.run_for(60)
    pool.set(stopped, status="down", **marks)
    await world.run_for(400)
    del pool.nodes[stopped]
    await world.run_for(400)
    assert (stopped not in pool.instances) == ends


@either_strategy
@pytest.mark.parametrize(("most", "writes"), [(6, ["resize 5"]), (3, [])])
async def test_disconnected_nodes_are_reported_and_made_up_for_but_never_ended(
    world, pool, checks, most, writes
):
    pool.set_policy(pool_policy(checks, least=3, most=most))
    pool.add(), pool.add(status="disconnected"), pool.add(status="disconnected")
    await world.run_for(280)
    assert pool.writes == []
    await world.run_for(1700)
    assert pool.writes == writes and "disconnected" in world.findings(WORKERS)["node_down"]


async def test_an_old_instance_that_never_joined_makes_way_if_another_node_proves_the_mapping(world, pool):
    pool.set_policy(pool_policy(PACKING, most=2))
    busy_nodes(pool, 1)
    never_joined(pool, 1)
    pool.run(late := work("late", 100, 5000))
    await world.run_for(600)
    assert len(pool.of(late)) == 1


@pytest.mark.parametrize(("nodes", "floor"), [(0, 0), (1, 2)], ids=["no proof", "the provider's min"])
async def test_an_old_instance_that_never_joined_is_reported_otherwise(world, pool, nodes, floor):
    pool.set_policy(pool_policy(PACKING, most=2))
    pool.told = {"floor": floor}
    busy_nodes(pool, nodes)
    never_joined(pool, 2 - nodes)
    pool.run(work("late", 100, 5000))
    await world.run_for(900)
    assert pool.writes == [] and "not_joined" in world.findings(WORKERS)


async def test_a_cloud_that_is_set_under_its_protected_instances_scales_out_and_not_in(world, pool):
    pool.set_policy(pool_policy(PACKING))
    busy_nodes(pool, 2), pool.add()
    pool.told = {"desired": 2, "first_hand": True}
    await world.run_for(300)
    assert pool.writes == [] and not world.term.report(WORKERS).troubled
    pool.after = lambda call: call.startswith("resize") and pool.told.pop("desired")
    pool.run(late := work("late", 100, 5000, 3))
    await world.run_for(200)
    assert (pool.writes, len(pool.of(late))) == (["resize 5"], 3)


async def test_empty_nodes_that_stay_for_the_zones_are_reported(world, pool):
    pool.set_policy(pool_policy(PACKING, "node_drain_deadline = 60"))
    zones = dict.fromkeys(busy_nodes(pool, 3), "a") | {pool.add(): "b", pool.add(): "b"}
    pool.told = {"zones": zones}
    await world.run_for(600)
    assert (pool.writes, [*world.findings(WORKERS)]) == ([], ["zones_uneven"])
    assert "AZRebalance" in remedies(world.term.report(WORKERS))[0]


async def test_only_our_own_part_of_an_unfilled_order_is_taken_back(world, pool):
    pool.set_policy(pool_policy(PACKING))
    busy_nodes(pool, 2)
    await world.run_for(60)
    pool.capacity, pool.unfilled = 2, 2
    await world.run_for(400)
    assert pool.writes == [] and "not_joined" in world.findings(WORKERS)
    pool.run(work("late", 100, 5000, 3))
    await world.run_for(60)
    pool.run(work("late", 100, 5000, 0))
    await world.run_for(800)
    assert pool.writes == ["resize 5", "resize 4"]
