"""An operator applies the advice."""

import pytest
from msgspec.structs import replace

from sherpa_py.control.commands import RefusedError, set_override
from sherpa_py.control.scale_requests import scale
from sherpa_py.model.limits import Override
from sherpa_py.model.sizes import Size
from sherpa_py.nomad.model import NomadError
from tests.support.sizing import DAY, HOUR, INTERVAL, SHOP, SHOP_SIZES
from tests.support.virtual import WEB

pytestmark = pytest.mark.looptime(noop_cycles=1)
ORIGINAL = Size(1000, 1000)


async def planned(sizing):
    """The plan for a task that has been watched for an hour."""
    sizing.run(count=3)
    await sizing.run_for(HOUR)
    return await sizing.plan(provisional=True)


async def test_provisional_figures_are_applied_only_if_asked_for_and_then_once(sizing, world):
    plan = await planned(sizing)
    assert (await sizing.plan()).Changes == []
    event = await sizing.apply(plan, provisional=True)
    (change,) = plan.Changes
    assert (event.Why.reason, event.Why.cause.name) == ("request", "anonymous")
    assert sizing.size() == Size(change.To.CPU, change.To.MemoryMB)
    assert world.nomad.count() == 3
    assert [(entry.Action, event.ID in entry.Detail) for entry in world.term.store.audit.values()] == [
        ("resize", True)
    ]

    with pytest.raises(RefusedError, match="has changed"):
        await sizing.apply(plan, provisional=True)
    await sizing.run_for(HOUR)
    assert world.sentence(SHOP_SIZES).startswith("Watching the last resize")
    await sizing.run_for(DAY)
    assert (len(sizing.registrations), world.term.reports) == (1, {})


async def test_a_release_between_the_last_read_and_the_call_is_not_overwritten(sizing):
    plan = await planned(sizing)
    sizing.resizing.before_register = lambda: sizing.run(count=3, memory=2000)
    with pytest.raises(RefusedError, match="has changed"):
        await sizing.apply(plan, provisional=True)
    assert (sizing.size().memory, sizing.registrations) == (2000, [])


async def test_figures_that_are_not_the_advice_are_refused(sizing):
    plan = await planned(sizing)
    (change,) = plan.Changes
    other = replace(change, To=replace(change.To, MemoryMB=10))
    with pytest.raises(RefusedError, match="not the advice"):
        await sizing.apply(replace(plan, Changes=[other]), provisional=True)


async def test_someone_elses_deployment_is_neither_waited_for_nor_cancelled(sizing, world):
    await planned(sizing)
    world.nomad.deploy_time = DAY
    sizing.run(count=3, age=0)
    with pytest.raises(RefusedError, match="being deployed"):
        await sizing.plan(provisional=True)


@pytest.mark.parametrize("scope", [WEB, SHOP.group("")])
async def test_a_pause_forbids_it(sizing, world, scope):
    plan = await planned(sizing)
    await set_override(world.term, scope, Override(world.now()))
    with pytest.raises(RefusedError, match="paused"):
        await sizing.apply(plan, provisional=True)


async def test_a_kill_after_a_lower_size_takes_it_back_for_good(sizing, world):
    await sizing.apply(await planned(sizing), provisional=True)
    await sizing.run_for(HOUR)
    await sizing.change_leader()
    sizing.kill()
    await sizing.run_for(5)
    assert sizing.size() == ORIGINAL
    await sizing.run_for(10 * INTERVAL)
    assert "killed for memory" in world.findings(SHOP_SIZES)["resize_failed"]

    await sizing.run_for(DAY + HOUR)
    await sizing.change_leader()
    assert (await sizing.plan()).Changes == []
    assert "was taken back" in " ".join((await sizing.row()).Why)
    assert len(sizing.registrations) == 2


async def test_a_reply_that_is_lost_with_its_leader_gives_one_event_and_is_still_watched(sizing, world):
    plan = await planned(sizing)

    def lose_the_reply():
        raise NomadError("no answer in time")

    sizing.resizing.after_register = lose_the_reply
    with pytest.raises(RefusedError, match="not known yet"):
        await sizing.apply(plan, provisional=True)
    await world.stop()
    sizing.resizing.after_register = lambda: None
    await sizing.run_for(3 * INTERVAL)
    assert [event.Status for event in sizing.events()] == ["Completed"]
    sizing.kill()
    await sizing.run_for(5)
    assert sizing.size() == ORIGINAL


async def test_the_row_for_sizes_takes_no_pin_and_no_scale_request(sizing, world):
    await sizing.apply(await planned(sizing), provisional=True)
    with pytest.raises(RefusedError, match="has no count"):
        await set_override(world.term, SHOP_SIZES, Override(world.now(), min=1))
    with pytest.raises(RefusedError, match="has no count"):
        await scale(world.term, SHOP_SIZES, "out", 1, {})


async def test_a_taking_back_that_waits_is_not_made_on_a_new_job_of_the_same_name(sizing, world):
    await sizing.apply(await planned(sizing), provisional=True)
    await sizing.run_for(5 * INTERVAL)
    await set_override(world.term, WEB, Override(world.now(), until=world.now() + 600))
    sizing.kill()
    await sizing.run_for(INTERVAL)
    assert world.reason(SHOP_SIZES) == "paused"
    await world.stop()
    world.nomad.purge(SHOP)
    sizing.run(memory=3000, age=0)
    await sizing.run_for(HOUR)
    assert world.nomad.calls.count("register") == 1
