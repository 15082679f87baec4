"""Spans are measured on the monotonic clock, and only schedules follow the time of day."""

import pytest

from sherpa_py.control import commands
from sherpa_py.model.limits import Override
from tests.support.fake_nomad import use
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime
MONTH = 30 * 86400


@pytest.mark.parametrize("jump", [MONTH, -MONTH])
async def test_a_jump_changes_no_delay_cooldown_pause_or_retention(world, jump):
    world.shop(4)
    world.nomad.usage = lambda allocation: use(5)
    await world.run_for(20)
    world.jump = jump
    for seconds, calls in ((35, []), (25, [3]), (150, [3]), (40, [3, 2])):
        await world.run_for(seconds)
        assert world.nomad.counts() == calls
    await commands.set_override(world.term, WEB, Override(world.term.now(), world.now() + 600))
    world.jump += jump
    await world.run_for(590)
    assert (world.reason(), len(world.term.store.events)) == ("paused", 2)
    assert "has jumped" in world.problems()[0]
    await world.run_for(30)
    assert world.nomad.counts() == [3, 2, 1]


async def test_a_schedule_follows_the_time_of_day(world):
    world.shop(1, standard(schedule_x="cron=0 12 * * *; for=1h; min=3"))
    await world.run_for(20)
    world.jump = 4 * 3600
    await world.run_for(20)
    assert world.nomad.counts() == [3]


async def test_what_a_clock_that_ran_ahead_stored_holds_for_no_longer_than_was_meant(world):
    world.shop(1)
    world.nomad.usage = lambda allocation: use(95)
    world.jump = MONTH
    await world.run_for(20)
    then = world.term.now()
    await commands.set_override(world.term, WEB, Override(then, then + 100))
    await world.stop()
    world.jump = 0
    for seconds, calls in ((170, [2]), (30, [2, 3]), (150, [2, 3]), (40, [2, 3, 4])):
        await world.run_for(seconds)
        assert world.nomad.counts() == calls
    assert world.term.store.latest[WEB].seconds < world.now()
