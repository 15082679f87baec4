"""A pool behind the cache, while the stream is mute, jobs are purged, or the queue is very long."""

import asyncio

import pytest

from sherpa_py.model.nodes import Machines
from tests.scenarios.pools.test_behind_the_cache import Cloud
from tests.support import fake_cluster
from tests.support.fake_cluster import FakeCluster
from tests.support.fake_pool import FakePool, at_percent, pool_policy, until, without_threads

pytestmark = pytest.mark.looptime


class Plugin(Cloud):
    drains = True

    async def status(self, config):
        self.on_status()
        return Machines(len(self.instances), None)

    async def resize(self, config, to, previous):
        await super().resize(config, to, previous)
        del self.instances[to:]


@pytest.fixture
def build(world):
    def build(cloud, policy, *nodes):
        pool = FakePool(world, policy)
        cluster = FakeCluster()
        for name in nodes:
            cluster.add_node(name)
            cloud.instances.append(name)
        calls, feeds, node_calls = cluster.clients()
        world.clients = (calls, feeds)
        world.more = {"more_policies": [pool.files], "nodes": node_calls, "providers": {"command": cloud}}
        return cluster

    with without_threads():
        yield build


@pytest.mark.parametrize("mute", [False, True])
async def test_a_plugin_does_not_shrink_a_pool_that_has_just_filled(world, build, mute):
    cloud = Plugin()
    cluster = build(cloud, pool_policy(at_percent(70), least=1), "a", "b", "c")
    cluster.place(cluster.register("small", namespace="other"), "a")
    asked = []

    def fill_before_the_reread():
        second = bool(asked) and world.now() - asked[-1] < 1
        asked.append(world.now())
        if second and ("other", "big") not in cluster.jobs:
            cluster.sends_events = not mute
            big = cluster.register("big", 3, namespace="other", memory=5400, Type="batch")
            for node in "abc":
                cluster.place(big, node)

    real = cloud.status

    async def status(config):
        machines = await real(config)
        await asyncio.sleep(0.1)
        return machines

    cloud.status = status
    cloud.on_status = fill_before_the_reread
    await world.start()
    await until(lambda: ("other", "big") in cluster.jobs, 2000)
    await world.run_for(10)
    assert cloud.writes == []


@pytest.mark.parametrize("namespace", ["other", "default"])
@pytest.mark.parametrize("gap", [0, 2])
async def test_a_job_that_is_purged_and_run_again_is_not_counted_twice(world, build, namespace, gap):
    cloud = Cloud()
    cluster = build(cloud, pool_policy(at_percent(70), least=1), "a", "b")

    def run():
        key = cluster.register("big", 2, namespace=namespace, memory=5600)
        for node in "ab":
            cluster.place(key, node)
        return key

    key = run()
    await world.run_for(125, interval=10)
    assert cloud.writes == []
    cluster.purge_job(key)
    await asyncio.sleep(gap)
    run()
    await world.run_for(50)
    assert cloud.writes == []


@pytest.mark.parametrize(("kind", "jobs"), [(Cloud, 1400), (Plugin, 700)])
async def test_a_long_queue_gets_nodes(world, build, monkeypatch, kind, jobs):
    monkeypatch.setattr(fake_cluster, "LATENCY", 0.1)
    cloud = kind()
    cluster = build(cloud, pool_policy(), "a")
    cluster.place(cluster.register("big", namespace="other", memory=8000), "a")
    for number in range(jobs):
        cluster.queue(cluster.register(f"j{number}", namespace="other", Type="batch"), 1)
    await world.start()
    await until(lambda: cloud.writes, 400)
    assert cloud.writes == ["resize 20"]


async def test_a_plugin_still_shrinks_a_pool_that_is_nearly_empty(world, build):
    cloud = Plugin()
    cluster = build(cloud, pool_policy(at_percent(70), least=1), "a", "b", "c")
    cluster.place(cluster.register("small", namespace="other"), "a")
    await world.start()
    await until(lambda: cloud.writes)
    assert cloud.writes == ["resize 1"]
