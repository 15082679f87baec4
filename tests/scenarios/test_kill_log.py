"""What the cache knows of tasks' sizes and of their kills for memory."""

import asyncio
from contextlib import suppress

import pytest

from devcluster.jobs import group, job, task
from sherpa_py.cluster.cache import RELIST_EVERY, ClusterCache
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.cluster.kills import KEPT_FOR, KEPT_OF_A_TASK
from sherpa_py.model.sizes import Kill, Size
from tests.support.virtual import WEB

pytestmark = pytest.mark.looptime


class Told(Inbox):
    def __init__(self):
        super().__init__()
        self.jobs = []

    def put(self, key):
        self.jobs.append(key)


def shop(name="shop", memory_max=512):
    app = task(cpu=200, memory=256)
    app["Resources"]["MemoryMaxMB"] = memory_max
    return job(name, group("web", 2, tasks=[app, task(name="proxy")]))


@pytest.fixture
async def nomad(world):
    world.nomad.sized = True
    world.nomad.run(shop())
    return world.nomad


@pytest.fixture
async def start(world):
    """Starts a cache, and returns it with the jobs that it tells of once it has loaded."""
    running = []

    async def start():
        inbox = Told()
        cache = ClusterCache(world.nomad, world.nomad, None, inbox, 10, world.now)
        running.append(asyncio.create_task(cache.run()))
        await asyncio.sleep(5)
        inbox.jobs.clear()
        return cache, inbox.jobs

    yield start
    for each in running:
        each.cancel()
        with suppress(asyncio.CancelledError):
            await each


async def test_a_group_has_its_tasks_sizes_and_shares_them_with_its_like(nomad, start):
    twin = nomad.run(shop("twin"))
    cache, _ = await start()
    sizes = cache.job(WEB.job_key).groups["web"].sizes
    assert sizes == {"app": Size(200, 256, 512), "proxy": Size(100, 64)}
    assert cache.job(twin).groups["web"].sizes is sizes


@pytest.mark.parametrize("stream", ["open", "refused"])
@pytest.mark.parametrize("then", ["restart", "fail", "replace"])
async def test_a_kill_is_told_once_and_is_the_same_to_a_later_server(world, nomad, start, stream, then):
    nomad.stream = stream
    cache, told = await start()
    victim = nomad.of(WEB.job_key)[0]
    killed_at = world.now()
    nomad.kill(victim, then=then, delay=0)
    await asyncio.sleep(1 if stream == "open" else 11)
    assert told == [WEB.job_key]
    await asyncio.sleep(3 * RELIST_EVERY)
    assert told == [WEB.job_key]
    (kill,) = cache.kills.of(WEB)
    assert kill == Kill("app", victim["ID"], kill.time, 137, reserved=256, limit=256)
    assert kill.time == pytest.approx(killed_at, abs=0.001)
    assert cache.kills.groups() == [WEB]
    later, _ = await start()
    assert later.kills.of(WEB) == (kill,)


@pytest.mark.parametrize(("memory_max", "limit", "unlimited"), [(512, 512, False), (-1, 256, True)])
async def test_a_kill_names_the_memory_max_that_was_in_force(nomad, start, memory_max, limit, unlimited):
    nomad.oversubscribes = True
    nomad.run(shop(memory_max=memory_max))
    nomad.kill(nomad.of(WEB.job_key)[0])
    cache, _ = await start()
    (kill,) = cache.kills.of(WEB)
    assert (kill.reserved, kill.limit, kill.unlimited) == (256, limit, unlimited)


async def test_another_sigkill_is_no_kill_for_memory(nomad, start):
    cache, told = await start()
    nomad.kill(nomad.of(WEB.job_key)[0], oom=False)
    await asyncio.sleep(2 * RELIST_EVERY)
    assert (cache.kills.of(WEB), told) == ((), [])


async def test_only_each_tasks_latest_kills_are_kept_and_the_others_never_come_back(nomad, start):
    cache, told = await start()
    nomad.kill(nomad.of(WEB.job_key)[0], "proxy", delay=0)
    victims = []
    for _ in range(KEPT_OF_A_TASK + 3):
        await asyncio.sleep(1)
        victims.append(nomad.of(WEB.job_key)[-1])
        nomad.kill(victims[-1], then="replace", delay=0)
    await asyncio.sleep(3 * RELIST_EVERY)
    proxy, *others = cache.kills.of(WEB)
    assert proxy.task == "proxy"
    assert [kill.allocation for kill in others] == [each["ID"] for each in victims[-KEPT_OF_A_TASK:]]
    assert len(told) == 1 + len(victims)


async def test_a_kill_outlives_its_allocation(nomad, start):
    cache, _ = await start()
    victim = nomad.of(WEB.job_key)[0]
    nomad.kill(victim, then="replace", delay=0)
    await asyncio.sleep(1)
    del nomad.allocs[victim["ID"]]
    await asyncio.sleep(3 * RELIST_EVERY)
    assert [kill.allocation for kill in cache.kills.of(WEB)] == [victim["ID"]]


async def test_a_kill_is_dropped_after_a_day_although_nomad_still_lists_it(world, nomad, start):
    cache, told = await start()
    nomad.kill(nomad.of(WEB.job_key)[0])
    world.epoch += KEPT_FOR - 3 * RELIST_EVERY
    await asyncio.sleep(2 * RELIST_EVERY)
    assert len(cache.kills.of(WEB)) == 1
    await asyncio.sleep(4 * RELIST_EVERY)
    assert (cache.kills.of(WEB), told) == ((), [WEB.job_key])


async def test_a_new_job_has_none_of_the_kills_of_a_purged_one_with_its_name(nomad, start):
    cache, _ = await start()
    victim = nomad.of(WEB.job_key)[0]
    nomad.kill(victim, then="fail")
    await asyncio.sleep(1)
    nomad.purge(WEB.job_key)
    nomad.run(shop())
    nomad.allocs[victim["ID"]] = victim
    nomad.update(victim, ClientStatus="failed")  # Its client reports it once more.
    await asyncio.sleep(1)
    assert cache.kills.of(WEB) == ()
    await asyncio.sleep(2 * RELIST_EVERY)
    later, _ = await start()
    assert cache.kills.of(WEB) == later.kills.of(WEB) == ()
