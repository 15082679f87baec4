"""A count that a redeploy lowered, on the whole engine in virtual time."""

import pytest

from devcluster.jobs import group, job
from sherpa_py.control import commands
from sherpa_py.model.limits import Override
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime


def redeploy(world, **keys):
    world.nomad.run(job("shop", group("web", 2, standard(**keys))), age=0)


async def test_it_is_put_back_once_a_mistake_in_that_releases_policy_is_mended(world):
    world.shop(5)
    await world.run_for(30)
    redeploy(world, cooldown="soon")
    await world.run_for(60)
    redeploy(world)
    await world.run_for(60)
    assert world.nomad.counts() == [5]


@pytest.mark.parametrize(("paused_for", "counts"), [(600, [5]), (7200, [])])
async def test_it_is_put_back_after_a_short_pause_and_not_after_a_long_one(world, paused_for, counts):
    world.shop(5)
    await world.run_for(30)
    await commands.set_override(world.term, WEB, Override(world.now(), world.now() + paused_for))
    redeploy(world)
    await world.run_for(paused_for + 60)
    assert world.nomad.counts() == counts
