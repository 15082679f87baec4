"""A pool's events: its own scalings, others', and its holds."""

import pytest

from sherpa_py.control import commands
from sherpa_py.model.account import Cause
from sherpa_py.model.limits import Override
from tests.support.fake_pool import FIT, WORKERS, pool_policy, work

pytestmark = pytest.mark.looptime
SLOW_TO_SHRINK = FIT % 'unneeded_for = "2h"'


def changes(world):
    events = reversed(world.term.events.of(WORKERS))
    return [(event.Kind, event.From, event.To) for event in events if event.Kind != "hold"]


async def test_a_pin_is_named_and_a_change_at_the_provider_is_one_event(world, pool):
    pool.set_policy(pool_policy(SLOW_TO_SHRINK))
    pool.add(work("shop", 100, 1000))
    await world.run_for(30)
    await commands.set_override(world.term, WORKERS, Override(world.now(), reason="launch", min=2))
    await world.run_for(120)
    assert world.term.events.of(WORKERS)[0].Behind == Cause("pin", reason="launch")
    pool.add()
    await world.run_for(30)
    await world.stop()
    await world.run_for(30)
    await world.stop()
    pool.add()
    await world.run_for(30)
    assert changes(world) == [("autoscaler", 1, 2), ("other", 2, 3), ("other", 3, 4)]


async def test_its_events_name_no_job(world, pool):
    pool.set_policy(pool_policy(SLOW_TO_SHRINK, most=2))
    pool.add(work("shop", 100, 1000))
    pool.run(work("payroll", 100, 5000, number=6))
    await world.run_for(600)
    events = world.term.events.of(WORKERS)
    assert [event.Reason for event in events] == ["at_max", "scale_out"]
    assert "payroll" in str(world.explain(WORKERS)) and "payroll" not in str(events)
