"""Pools count devices as they count CPU and memory."""

from math import inf

import pytest

from tests.support.device_pool import DevicePool, gpu_work
from tests.support.fake_pool import FIT, explained, pool_policy, until, without_threads

pytestmark = pytest.mark.looptime
FOUR_GPUS = pool_policy(FIT % 'node_devices = "nvidia/gpu=4"')


@pytest.fixture
def pool(world):
    with without_threads():
        yield DevicePool(world)


def run_eight_jobs(pool, memory=100):
    for number in range(8):
        pool.run(gpu_work(f"train-{number}", memory=memory))


@pytest.mark.parametrize(("gpus", "nodes"), [(1, 8), (3, 3), (4, 2)])
async def test_eight_gpu_jobs_order_all_their_nodes_in_one_call(world, pool, gpus, nodes):
    pool.gpus = gpus
    pool.set_policy(pool_policy(FIT % f'node_devices = "nvidia/gpu={gpus}"'))
    run_eight_jobs(pool)
    await world.run_for(1000)
    assert (pool.writes, pool.queued()) == ([f"resize {nodes}"], 0)


@pytest.mark.parametrize("memory", [100, 5000])
async def test_a_pool_that_never_showed_a_node_tries_one_and_then_orders_the_rest(world, pool, memory):
    pool.gpus = 1
    run_eight_jobs(pool, memory)
    await world.run_for(200)
    assert (pool.writes, pool.queued()) == (["resize 1", "resize 8"], 0)


async def test_a_new_leader_knows_the_devices_of_a_pool_that_is_empty_again(world, pool):
    pool.add()
    await world.run_for(800)
    await world.stop()
    assert not pool.instances
    run_eight_jobs(pool)
    await world.run_for(200)
    assert (pool.calls("resize"), pool.queued()) == (["resize 2"], 0)


async def test_work_that_needs_more_than_a_node_has_orders_nothing(world, pool):
    pool.set_policy(FOUR_GPUS)
    pool.run(gpu_work("train", gpus=8))
    await world.run_for(1000)
    assert pool.writes == []
    assert 'each needs 8 of the device "nvidia/gpu", and a new node has 4 free' in explained(world)


@pytest.mark.parametrize("unhealthy", [False, True])
async def test_a_first_node_whose_devices_are_late_still_teaches_them(world, pool, unhealthy):
    pool.gpus = 1
    pool.delays = [100]
    pool.shows_unhealthy = unhealthy
    run_eight_jobs(pool)
    await world.run_for(300)
    assert (pool.writes, pool.queued()) == (["resize 1", "resize 8"], 0)


@pytest.mark.parametrize("unhealthy", [False, True])
async def test_a_first_node_whose_devices_never_work_is_not_believed_for_good(world, pool, unhealthy):
    pool.delays = [inf]
    pool.shows_unhealthy = unhealthy
    run_eight_jobs(pool)
    await world.start()
    await until(lambda: not pool.queued(), seconds=1500)
    assert len(pool.instances) <= 3  # two for the work, and the bad one


@pytest.mark.parametrize("unhealthy", [False, True])
async def test_nodes_whose_devices_are_all_late_cause_no_second_order(world, pool, unhealthy):
    pool.set_policy(FOUR_GPUS)
    pool.delays = [100, 100]
    pool.shows_unhealthy = unhealthy
    run_eight_jobs(pool)
    await world.run_for(400)
    assert (pool.writes, pool.queued()) == (["resize 2"], 0)


@pytest.mark.parametrize(("gpus_in_use", "nodes_left"), [(3, 1), (4, 2)])
async def test_gpu_work_moves_only_to_a_node_with_a_free_gpu(world, pool, gpus_in_use, nodes_left):
    pool.set_policy(pool_policy(FIT % "allow_disruption = true"))
    busy = pool.add(gpu_work("large", gpus=gpus_in_use))
    pool.add(gpu_work("small"))
    await world.run_for(1500)
    assert busy in pool.ready()
    assert (len(pool.ready()), len(pool.calls("drain"))) == (nodes_left, 2 - nodes_left)
    assert (pool.queued(), pool.killed) == (0, [])
