"""What a pool orders, through the whole engine in virtual time."""

from math import inf

import pytest
from msgspec.structs import replace

from sherpa_py.control import commands
from sherpa_py.model.limits import Override
from sherpa_py.model.nodes import Constraint, Demands, Resources
from sherpa_py.model.reasons import Reason
from tests.support.fake_pool import FIT, WORKERS, at_percent, pool_policy, work

pytestmark = pytest.mark.looptime
UNSIZED = 'check "room" {\n strategy "fit" {}\n}'


@pytest.mark.parametrize(
    ("loads", "nodes"),
    [
        ([work("a", 100, 5000, 3)], 3),
        ([work("a", 100, 2000, 3), work("b", 100, 6000, 3, "batch")], 3),
        ([work("a", 1500, 100, 5)], 3),
        ([work("a", 100, 4000, 4), work("logs", 100, 500, kind="system")], 4),
        ([work("a", 100, 100, 4, apart_from="default/a")], 4),
        ([work("a", 100, 100, 2, demands=Demands("workers", ports=(80,)))], 2),
    ],
)
async def test_queued_work_is_packed_and_ordered_once(world, pool, loads, nodes):
    for load in loads:
        pool.run(load)
    await world.run_for(55)
    assert pool.writes == [f"resize {nodes}"]
    assert world.reason(WORKERS) is Reason.BOOTING


async def test_an_empty_pool_learns_a_nodes_size_from_one_and_a_new_leader_still_knows_it(world, pool):
    pool.set_policy(pool_policy(UNSIZED))
    pool.run(work("a", 100, 5000, 3))
    await world.run_for(200)
    pool.run(work("a", 100, 5000, 0))
    await world.run_for(700)
    await world.stop()
    pool.run(work("a", 100, 5000, 2))
    await world.run_for(200)
    assert pool.calls("resize") == ["resize 1", "resize 3", "resize 2"]


@pytest.mark.parametrize(
    ("load", "cause"),
    [
        (work("a", 5000, 100), "each needs 5000 MHz, and a new node has 4000 free"),
        (
            work(
                "a", 100, 100, demands=Demands("workers", constraints=(Constraint("${meta.gpu}", "=", "1"),))
            ),
            "would not meet the constraint ${meta.gpu} = 1",
        ),
        (work("a", 100, 100, demands=Demands("workers", drivers=("docker",))), "the driver docker"),
        (work("a", 100, 100, demands=Demands("elsewhere")), None),
    ],
)
async def test_work_that_no_new_node_could_take_orders_nothing(world, pool, load, cause):
    pool.add(work("full", 4000, 8192))
    pool.run(load)
    await world.run_for(100)
    assert pool.writes == []
    assert cause in world.findings(WORKERS)["never_fits"] if cause else not world.findings(WORKERS)


@pytest.mark.parametrize(
    "fault", ["a volume", "a cause that can't be seen", "nodes smaller than the policy says"]
)
async def test_an_order_that_did_not_help_is_not_made_again_by_any_leader(world, pool, fault):
    pool.set_policy(pool_policy(FIT % 'unneeded_for = "10s"'))
    if fault.startswith("nodes"):
        pool.size = Resources(4000, 4096, 10_000)
    else:
        pool.refuses = lambda load, node: True
    pool.run(work("a", 100, 5000, 2, unjudged=("the volume",) if fault == "a volume" else ()))
    await world.run_for(300)
    await world.stop()
    await world.run_for(300)
    assert (pool.calls("resize"), pool.instances) == (["resize 2"], {})
    assert "did not place it on an empty node" in world.findings(WORKERS)["never_fits"]


async def test_work_that_nomad_keeps_from_a_busy_node_gets_a_node_of_its_own(world, pool):
    busy = pool.add(work("other", 100, 100))
    pool.refuses = lambda load, node: node == busy
    pool.run(load := work("a", 100, 100))
    await world.run_for(200)
    assert (pool.writes, len(pool.of(load))) == (["resize 2"], 1)


async def test_an_order_that_other_work_took_is_made_again(world, pool):
    pool.run(work("first", 100, 5000, 0))
    pool.run(load := work("a", 100, 5000))
    await world.run_for(30)
    pool.run(work("first", 100, 5000, 1))
    await world.run_for(200)
    assert (pool.writes, len(pool.of(load))) == (["resize 1", "resize 2"], 1)


async def test_only_our_own_instance_is_replaced_when_it_never_joins(world, pool):
    pool.set_policy(pool_policy(FIT % 'join_timeout = "2m"'))
    pool.instances["stranger"], pool.boot = inf, inf
    pool.run(load := work("a", 100, 5000, 2))
    await world.run_for(100)
    ours, pool.boot = list(pool.instances)[1], 60
    assert pool.writes == ["resize 2"]
    await world.run_for(200)
    assert pool.calls("remove") == [f"remove {ours}"]
    assert (len(pool.of(load)), len(pool.instances)) == (2, 3)
    assert '"stranger"' in world.findings(WORKERS)["not_joined"]


async def test_a_wrong_mapping_ends_no_machine_and_orders_none_twice(world, pool):
    pool.set_policy(pool_policy(FIT % 'join_timeout = "2m"'))
    pool.name_of = lambda instance: f"host-{instance}"
    pool.run(work("a", 100, 5000, 2))
    await world.run_for(900)
    assert pool.writes == ["resize 2"]
    assert "check node_id_key" in world.findings(WORKERS)["unmatched"]


async def test_a_node_that_is_down_is_reported_and_is_no_capacity(world, pool):
    name = pool.add(work("a", 100, 5000))
    await world.run_for(20)
    pool.nodes[name] = replace(pool.nodes[name], status="down")
    await world.run_for(100)
    assert pool.writes == ["resize 2"]
    assert name in world.findings(WORKERS)["node_down"]


async def test_spare_nodes_are_ordered_and_kept(world, pool):
    pool.set_policy(pool_policy(FIT % 'spare_nodes = 2\n unneeded_for = "1m"'))
    await world.run_for(200)
    pool.run(work("a", 100, 5000))
    await world.run_for(200)
    pool.run(work("a", 100, 5000, 0))
    await world.run_for(200)
    assert (pool.calls("resize"), len(pool.instances)) == (["resize 2", "resize 3"], 2)


async def test_the_max_a_pin_a_pause_and_a_dry_run_hold_a_pool(world, pool):
    pool.set_policy(pool_policy(most=2))
    pool.run(work("a", 100, 5000, 4))
    await world.run_for(30, dry_run=True)
    assert (world.reason(WORKERS), pool.writes) == (Reason.DRY_RUN, [])
    await world.stop()
    await world.run_for(100)
    assert world.sentence(WORKERS).endswith("2 allocations can't be placed.")
    await commands.set_override(world.term, WORKERS, Override(world.now()))
    await commands.set_override(world.term, WORKERS, Override(world.now(), max=3))
    await world.run_for(30)
    assert (world.reason(WORKERS), pool.writes) == (Reason.PAUSED, ["resize 2"])


async def test_a_cluster_policy_follows_its_percentage_and_counts_booting_instances(world, pool):
    pool.set_policy(pool_policy(f'cooldown = "10s"\n{at_percent(50)}'))
    await world.run_for(100)
    assert pool.writes == ["resize 1"]
    pool.run(work("a", 100, 2048, 4))
    await world.run_for(200)
    assert pool.writes == ["resize 1", "resize 2"]


async def test_a_pool_grows_only_within_its_schedule(world, pool):
    hours = 'schedule {\n start = "5 8 * * *"\n duration = "10m"\n}\n'
    pool.set_policy(pool_policy(hours + FIT % ""))
    pool.run(work("a", 100, 5000))
    await world.run_for(290)
    assert pool.writes == []
    await world.run_for(620)
    assert pool.writes == ["resize 1"]
    pool.run(work("a", 100, 5000, 2))
    await world.run_for(100)
    assert pool.writes == ["resize 1"]


async def test_a_pool_has_metrics_and_notifications(world, pool):
    pool.set_policy(pool_policy(most=2))
    pool.run(work("a", 100, 4100, 3))
    pool.run(work("giant", 5000, 100))
    await world.run_for(700)
    ours = [sample for sample in world.series() if sample.labels.get("namespace") == "@pools"]

    def value(name, **labels):
        name = f"sherpa_group_{name}"
        return [s.value for s in ours if s.name == name and labels.items() <= s.labels.items()]

    assert value("count") == value("max_count") == [2]
    assert value("utilisation_percent", resource="memory") == [pytest.approx(50, abs=0.1)]
    assert value("reason", reason="at_max") == value("finding", kind="never_fits") == [1]
    assert value("actions_total", direction="out", status="Completed") == [1]
    told = {(kind, reason) for kind, reason, _ in world.notes.sent}
    assert told >= {("scaling", "scale_out"), ("stuck", "at_max")}


async def test_an_order_says_how_many_nodes_the_work_needs(world, pool):
    pool.run(work("a", 100, 5000))
    await world.run_for(55)
    (event,) = world.explain(WORKERS)["Explanation"][-1]["Sentences"]
    assert "Scaling out from 0 to 1: the pool's work needs 1 node;" in event
