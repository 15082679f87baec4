"""Seeded histories of three pools, with sell-outs, slow joins, pauses, new leaders and changing work."""

from math import inf
from random import Random

import pytest
from msgspec.structs import replace

from sherpa_py.control import commands
from sherpa_py.model.limits import Override
from sherpa_py.model.pool_keys import pool_key
from tests.support.fake_pool import work

pytestmark = pytest.mark.looptime(noop_cycles=1)
SIZES = {"small": 2000, "medium": 4000, "large": 8000}


def offer_pools(pools, random):
    for name, memory in SIZES.items():
        pools.offer(
            name,
            4000,
            memory,
            node_price=round(memory / 2000 * random.uniform(0.5, 1.3), 2),
            priority=random.choice([0, 0, 0, 1]),
            replace_nodes=random.random() < 0.7,
            max_drains=random.choice([1, 1, 3]),
            spare_nodes=random.choice([0, 0, 0, 1]),
            least=random.choice([0, 0, 1]),
            most=random.choice([3, 20]) if name != "large" else 40,
            unneeded_for="1m",
            join_timeout="4m",
        )
        for number in range(random.randrange(3)):
            pools.add_to(name, service(f"{name}{number}", random, 1))


def service(name, random, number):
    return replace(work(name, 100, random.choice([300, 700, 1100, 1900]), number), disruptable=True)


async def something_happens(world, pools, random):
    name = random.choice(list(SIZES))
    cloud = pools.clouds[name]
    match random.choice(["arrive", "arrive", "leave", "sold out", "slow", "leader", "pause", "mend"]):
        case "arrive":
            pools.run(service(f"job{len(pools.work)}", random, random.randint(1, 5)))
        case "leave" if pools.work:
            pools.run(replace(random.choice(list(pools.work.values())), count=0))
        case "sold out":
            cloud.capacity = len(pools.instances_of(name))
        case "slow":
            cloud.boot = random.choice([200, 400])
        case "leader":
            await world.stop()
        case "pause":
            await commands.set_override(world.term, pool_key(name), Override(since=world.now()))
        case "mend":
            await mend(world, pools, name)


async def mend(world, pools, name):
    pools.clouds[name].capacity, pools.clouds[name].boot = inf, 60
    await commands.resume(world.term, pool_key(name))


def watch_drains(pools, broken):
    """A drain must leave none of its node's work queued, nor its pool under the min."""

    def after(call):
        if not call.startswith("drain"):
            return
        name = call.split()[1]
        pools.step()
        moving = moved.pop(name)
        broken.extend(f"{call} left {each} unplaced" for each in moving if pools.work[each].queued)
        pool = name.rpartition("-")[0]
        if sum(pools.nodes[each].open for each in pools.instances_of(pool) if each in pools.nodes) < (
            pools.clouds[pool].least
        ):
            broken.append(f"{call} went under the min")

    def before(call):
        if call.startswith("drain"):
            name = call.split()[1]
            moved[name] = {each.work for each in pools.allocations.values() if each.node == name}

    moved = {}
    pools.before, pools.after = before, after


@pytest.mark.long
@pytest.mark.parametrize("seed", range(30))
async def test_several_pools_keep_their_promises(world, pools, seed):
    random = Random(seed)
    broken = []
    offer_pools(pools, random)
    watch_drains(pools, broken)
    await world.run_for(10)
    for _ in range(14):
        await something_happens(world, pools, random)
        await world.run_for(random.choice([5, 30, 90, 200]))
    for name in SIZES:
        await mend(world, pools, name)
    await world.run_for(700)
    assert not pools.queued()
    await world.run_for(2600)
    assert (broken, pools.killed) == ([], [])

    settled = len(pools.writes)
    await world.run_for(900)
    assert len(pools.calls("reopen")) < 8
    assert not [call for call in pools.writes[settled:] if call.startswith(("reopen", "resize"))]
