"""A group that makes up for another's unplaced allocations, through a change of leader."""

import asyncio

import pytest

from devcluster.jobs import group, job, policy
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import Unknown

pytestmark = pytest.mark.looptime
RESERVE = TargetKey("default", "reserve", "web")


@pytest.mark.parametrize("slow_job", ["spot", "reserve"])
async def test_a_new_leader_counts_from_the_same_base_whichever_group_it_reads_or_decides_first(
    world, slow_job
):
    nomad, read_job = world.nomad, world.nomad.job

    async def no_room(key):
        return key.job == "spot", {"web": "memory exhausted on 1 node"}

    async def read_slowly(key):
        await asyncio.sleep(3 if key.job == slow_job else 0)
        return await read_job(key)

    async def answer(signal):
        await asyncio.sleep(4 if signal.query == slow_job else 0)
        return Unknown("no answer")

    def keys(name, **more):
        return policy(min_count=1, max_count=9, target_query=name, target_query_value=1, **more)

    overflows = {"overflow_job": "reserve", "overflow_group": "web", "overflow_after": 0}
    spot = nomad.run(job("spot", group("web", 3, keys("spot", **overflows))))
    nomad.run(job("reserve", group("web", 1, keys("reserve"))))
    for allocation in nomad.of(spot)[:2]:
        nomad.update(allocation, DesiredStatus="stop", ClientStatus="lost")
    nomad.placement_failures = no_room
    await world.run_for(60)
    assert nomad.counts("reserve") == [3]

    await world.stop()
    nomad.job, world.queries.read = read_slowly, answer
    await world.run_for(90, interval=1)
    assert (nomad.counts("reserve"), world.term.report(RESERVE).bounds.floor) == ([3], 3)
