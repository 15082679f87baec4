"""Empty nodes go, whatever else is passing or stuck. It is the whole engine, in virtual time."""

from itertools import count

import pytest
from msgspec.structs import replace

from sherpa_py.kinds.providers import ProviderError
from sherpa_py.model.nodes import Constraint, Demands
from sherpa_py.nomad.model import NomadError
from tests.support.fake_pool import FIT, WORKERS, at_percent, failing, pool_policy, until, work

pytestmark = pytest.mark.looptime
QUICK = FIT % 'unneeded_for = "30s"\n allow_disruption = true'
BIG, SMALL = work("big", 100, 5000), work("small", 100, 1000)


@pytest.mark.parametrize(
    ("verb", "error"), [("status", ProviderError("it broke")), ("cluster", NomadError("it broke", 500))]
)
async def test_one_failed_read_in_50_does_not_start_the_wait_again(world, pool, verb, error):
    reads = count(1)

    def fail_now_and_then(call):
        if call == verb and next(reads) % 50 == 0:
            raise error

    for _ in range(10):
        pool.add()
    pool.before = fail_now_and_then
    await world.run_for(700)
    assert not pool.instances


async def test_a_queued_allocation_in_one_read_in_50_does_not_either(world, pool):
    reads, read = count(1), pool.cluster

    async def with_a_queue_now_and_then():
        cluster, passing = await read(), replace(SMALL, queued=int(next(reads) % 50 == 0))
        return replace(cluster, work={passing.name: passing})

    for _ in range(10):
        pool.add()
    pool.cluster = with_a_queue_now_and_then
    await world.run_for(700)
    assert not pool.instances


async def test_a_long_gap_in_the_readings_does(world, pool):
    pool.add()
    await world.run_for(100)
    pool.before = failing("cluster", NomadError("it broke", 500))
    await world.run_for(600)
    pool.before = lambda call: None
    await world.run_for(580)
    assert pool.writes == []
    await world.run_for(100)
    assert not pool.instances


async def test_one_failed_status_does_not_undo_a_drain(world, pool):
    pool.set_policy(pool_policy(QUICK))
    pool.add(BIG)
    name = pool.add(SMALL)
    await world.start()
    await until(lambda: pool.calls("drain"))
    pool.before = failing("status", ProviderError("it broke"))
    await world.run_for(15)
    pool.before = lambda call: None
    await world.run_for(30)
    assert pool.writes[:3] == [f"{step} {name}" for step in ("close", "drain", "remove")]


@pytest.mark.parametrize("when", ["with it", "later"])
async def test_a_stuck_drain_keeps_no_other_node(world, pool, when):
    pool.set_policy(pool_policy(QUICK))
    pool.add(BIG)
    pool.stuck = {pool.add()}
    if when == "later":
        await world.run_for(100)
    others = {pool.add(), pool.add()}
    await world.run_for(100)
    assert not others & pool.instances.keys()


async def test_an_empty_node_stays_while_a_drain_needs_its_room(world, pool):
    pool.set_policy(pool_policy(QUICK))
    first = pool.add(BIG)
    pool.stuck = {pool.add(SMALL)}
    await world.run_for(100)
    pool.run(work("late", 100, 3000, kind="batch"))
    assert [a.node for a in pool.allocations.values()].count(first) == 2
    needed = pool.add()
    await world.run_for(200)
    assert needed in pool.instances


@pytest.mark.parametrize("checks", [QUICK, at_percent(70)], ids=["fit", "a percentage"])
@pytest.mark.parametrize("operator", ["=", "regexp"])
async def test_work_that_is_pinned_elsewhere_keeps_no_other_node(world, pool, checks, operator):
    pool.set_policy(pool_policy(checks, most=4))
    full = pool.add(BIG)
    pool.add(), pool.add(), pool.add()
    pinned = Demands("workers", constraints=(Constraint("${node.unique.name}", operator, full),))
    pool.refuses = lambda load, node: node != full
    pool.run(work("pinned", 100, 5000, demands=pinned))
    await world.run_for(500)
    assert (list(pool.instances), pool.calls("resize")) == ([full], [])
    assert "never_fits" in world.findings(WORKERS)


async def test_a_node_that_should_have_gone_long_ago_is_trouble_whatever_the_cause(world, pool):
    pool.add()
    pool.told = {"unready": "an instance refresh is under way"}
    await world.run_for(1790)
    assert not world.term.report(WORKERS).troubled
    await world.run_for(30)
    assert "an instance refresh is under way" in world.findings(WORKERS)["node_lingers"]
