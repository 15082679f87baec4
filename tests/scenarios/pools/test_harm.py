"""Removals that would harm work, through the whole engine in virtual time."""

import pytest
from msgspec.structs import replace

from sherpa_py.model.reasons import Reason
from tests.support.fake_pool import FIT, WORKERS, explained, pool_policy, until, work

pytestmark = pytest.mark.looptime
QUICK = FIT % 'unneeded_for = "30s"'
ANYTHING = FIT % 'unneeded_for = "30s"\n allow_disruption = true'
BIG, SMALL = work("big", 100, 5000), work("small", 100, 1000)


@pytest.mark.parametrize("most", [20, 1])
async def test_the_node_of_a_services_only_running_allocation_stays(world, pool, most):
    pool.set_policy(pool_policy(QUICK, most=most))
    pool.add(BIG), pool.add(SMALL)
    await world.run_for(200)
    assert pool.writes == []
    assert 'would leave "default/small:web" with nothing running; allow_disruption' in explained(world)


@pytest.mark.parametrize(
    ("checks", "target", "fields", "goes"),
    [
        (ANYTHING, "", {}, True),
        (QUICK, "", {"disruptable": True}, True),
        (QUICK, "", {"count": 2}, True),
        (QUICK, "", {"count": 2, "moves_at_once": 2}, False),
        (QUICK, 'node_drain_deadline = "-1s"', {"count": 2}, False),
    ],
    ids=["the pool allows it", "the job allows it", "one at a time", "both at once", "by force"],
)
async def test_a_service_moves_if_it_may_pause_or_need_not(world, pool, checks, target, fields, goes):
    pool.set_policy(pool_policy(checks, target))
    load = replace(SMALL, **fields)
    pool.add(BIG)
    name = pool.add(*[load] * load.count)
    await world.run_for(200)
    assert (name not in pool.instances) == goes


@pytest.mark.parametrize(
    ("checks", "zones", "left"), [(QUICK, "abc", 3), (QUICK, "abb", 2), (ANYTHING, "abc", 1)]
)
async def test_a_spread_is_kept(world, pool, checks, zones, left):
    pool.set_policy(pool_policy(checks))
    load = replace(SMALL, count=3, spread=("meta.zone",))
    for zone in zones:
        pool.add(load, facts={"meta.zone": zone})
    await world.run_for(400)
    assert len(pool.instances) == left
    assert left == 1 or 'would lose its spread over "meta.zone"' in explained(world)


async def test_a_lower_max_leaves_a_node_that_an_operator_made_ineligible(world, pool):
    pool.set_policy(pool_policy(ANYTHING, most=1))
    pool.add(BIG), pool.add(eligible=False)
    await world.run_for(200)
    assert pool.writes == [] and "someone else made it ineligible" in explained(world)


@pytest.mark.parametrize(("typed", "sent"), [("0s", 0), ("-1s", -1), ("2m", 120)])
async def test_the_drains_deadline_means_what_it_does_to_nomad(world, pool, typed, sent):
    pool.set_policy(pool_policy(QUICK, f'node_drain_deadline = "{typed}"'))
    pool.add()
    await world.run_for(100)
    assert (pool.deadlines, pool.instances) == ([sent], {})


async def test_a_drain_with_no_deadline_is_waited_for_but_not_in_silence(world, pool):
    pool.set_policy(pool_policy(ANYTHING, 'node_drain_deadline = "0s"'))
    pool.add(BIG)
    pool.stuck = {name := pool.add(SMALL)}
    await world.run_for(2000)
    assert world.reason(WORKERS) is Reason.DRAINING and "has no deadline" in world.sentence(WORKERS)
    assert "is waiting for a drain to end" in world.findings(WORKERS)["node_lingers"]
    pool.stuck = set()
    await until(lambda: name not in pool.instances)
    assert not pool.calls("reopen")


async def test_a_node_that_is_full_by_node_max_allocs_is_no_room(world, pool):
    pool.set_policy(pool_policy(ANYTHING))
    load = work("tiny", 10, 10, 8)
    pool.add(*[load] * 4, max_allocations=4), pool.add(*[load] * 4, max_allocations=4)
    await world.run_for(200)
    assert pool.writes == []
    pool.joins_as = {"max_allocations": 4}
    pool.run(replace(load, count=44))
    await world.run_for(200)
    assert (pool.writes, len(pool.of(load))) == (["resize 11"], 44)
