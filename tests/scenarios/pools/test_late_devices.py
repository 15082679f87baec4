"""A node that has just joined gets the time to find its devices."""

from math import inf

import pytest

from tests.scenarios.pools.test_devices import FOUR_GPUS, run_eight_jobs
from tests.support.device_pool import DevicePool
from tests.support.fake_pool import until, without_threads, work

pytestmark = pytest.mark.looptime


@pytest.fixture
def pool(world):
    with without_threads():
        yield DevicePool(world)


@pytest.mark.parametrize("unhealthy", [False, True])
@pytest.mark.parametrize("has_other_work", [False, True])
async def test_one_node_that_is_later_than_another_causes_no_second_order(
    world, pool, unhealthy, has_other_work
):
    pool.set_policy(FOUR_GPUS)
    pool.delays = [0, 200]
    pool.shows_unhealthy = unhealthy
    run_eight_jobs(pool)
    if has_other_work:
        pool.run(work("web", 100, 5000, 2))
    await world.run_for(600)
    assert (pool.writes, pool.queued()) == (["resize 2"], 0)


async def test_a_node_whose_devices_never_come_is_made_up_for(world, pool):
    pool.set_policy(FOUR_GPUS)
    pool.delays = [0, inf]
    run_eight_jobs(pool)
    await world.run_for(300)
    assert pool.writes == ["resize 2"]
    await until(lambda: not pool.queued(), seconds=200)
    assert pool.calls("resize") == ["resize 2", "resize 3"]


async def test_a_pool_whose_machines_no_longer_have_devices_forgets_them(world, pool):
    pool.add()
    pool.gpus = 0
    pool.add(work("web", 100, 5000))
    pool.add(work("shop", 100, 5000))
    await world.run_for(800)
    run_eight_jobs(pool)
    await world.run_for(1000)
    assert pool.calls("resize") == []
