"""A batch job with a scaling block, on the whole engine in virtual time."""

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job
from sherpa_py.model.reasons import Reason
from tests.support.blocks import check, scaling
from tests.support.virtual import WEB

pytestmark = pytest.mark.looptime


def run_batch(world, count, low=0, **more):
    block = scaling(check("need", "pass-through"), low=low, cooldown="1m")
    web = group("web", count, Scaling=block, Update=NO_DEPLOYMENTS)
    world.nomad.run(job("shop", web, Type="batch", **more))


def finish(world, number):
    """Nomad leaves such a place empty until the job's next version."""
    for allocation in world.nomad.of(WEB.job_key)[:number]:
        world.nomad.update(allocation, ClientStatus="complete")
        del world.nomad.allocs[allocation["ID"]]


async def after(world, need):
    world.queries["need"] = need
    await world.run_for(400, block_policies=True)
    return world.nomad.counts()


async def test_a_batch_job_follows_its_checks_both_ways(world):
    run_batch(world, 2)
    assert await after(world, need=5) == [5]
    assert await after(world, need=3) == [5, 3]


async def test_finished_allocations_are_run_again_only_for_a_check_that_needs_them(world):
    run_batch(world, 5)
    finish(world, 3)
    assert await after(world, need=2) == []
    assert (world.reason(), world.findings()) == (Reason.STEADY, {})
    assert "also covers 3 allocations that ran to the end" in str(world.explain())
    assert await after(world, need=5) == [5]
    assert len(world.nomad.of(WEB.job_key)) == 5


async def test_the_min_runs_no_finished_work_again_but_bounds_a_scale_call(world):
    run_batch(world, 3, low=3)
    finish(world, 3)
    assert await after(world, need=0) == []
    assert await after(world, need=1) == [3]


@pytest.mark.parametrize("more", [{}, {"ParameterizedJob": {}}])
async def test_a_periodic_job_is_left_alone(world, more):
    run_batch(world, 2, Periodic={}, **more)
    assert (await after(world, need=5), world.reason()) == ([], Reason.NOT_SCALABLE)
    assert "a periodic job" in world.sentence()
