"""Long holds are events, once each, whoever leads. In virtual time."""

import asyncio

import pytest

from devcluster.jobs import group, job, policy
from sherpa_py.control import commands
from sherpa_py.model.account import Cause
from sherpa_py.model.limits import Override
from sherpa_py.reporting.events.noted import WRITE_EVERY
from sherpa_py.store.backend import StoreError
from tests.support.virtual import WEB

pytestmark = pytest.mark.looptime

AT_MOST_2 = policy(min_count=2, max_count=2, target_query="need", target_query_value=1)
FINE = 2
TOO_MUCH = 9


async def overload(world, seconds):
    """Returns when the overload began."""
    world.shop(2, AT_MOST_2)
    world.queries["need"] = FINE
    await world.run_for(30)
    world.queries["need"] = TOO_MUCH
    began = world.now()
    await world.run_for(seconds)
    return began


async def relieve(world):
    world.queries["need"] = FINE
    await world.run_for(120)


def holds(world):
    return [event for event in reversed(world.term.events.of(WEB)) if event.Kind == "hold"]


def about(seconds, within=15):
    return pytest.approx(seconds, abs=within)


async def test_time_at_the_maximum_is_an_event_with_its_start_and_length(world):
    began = await overload(world, 600)
    [hold] = holds(world)
    assert (hold.Reason, hold.Time, hold.Seconds, hold.Ongoing) == ("at_max", about(began), about(600), True)
    assert "9" in hold.Readings[0]
    await relieve(world)
    [hold] = holds(world)
    assert (hold.Seconds, hold.Ongoing) == (about(600), False)
    assert (world.term.store.events, world.term.store.latest) == ({}, {})


async def test_a_short_one_is_none(world):
    await overload(world, 240)
    await relieve(world)
    await world.run_for(300)
    assert holds(world) == []


@pytest.mark.parametrize(("dip", "number"), [(30, 1), (120, 2)])
async def test_only_a_break_of_over_a_minute_makes_two_of_one(world, dip, number):
    await overload(world, 400)
    world.queries["need"] = FINE
    await world.run_for(dip)
    world.queries["need"] = TOO_MUCH
    await world.run_for(400)
    assert [hold.Ongoing for hold in holds(world)] == [False, True][-number:]


async def test_at_a_short_interval_a_short_break_makes_two_of_one(world):
    await world.start(interval=1)
    await overload(world, 40)
    world.queries["need"] = FINE
    await world.run_for(20)
    world.queries["need"] = TOO_MUCH
    await world.run_for(10)
    assert [(hold.Seconds, hold.Ongoing) for hold in holds(world)] == [(about(40, within=3), False)]


@pytest.mark.long
async def test_it_stays_one_event_through_changes_of_leader(world):
    began = await overload(world, 1800)
    [before] = holds(world)
    for _ in range(2):
        await world.stop()
        await asyncio.sleep(30)
        await world.run_for(400)
    await relieve(world)
    await world.stop()
    await world.run_for(20)
    [hold] = holds(world)
    assert (hold.ID, hold.Time, hold.Seconds, hold.Ongoing) == (before.ID, about(began), about(2660), False)


async def test_the_next_leader_ends_one_that_is_over(world):
    await overload(world, 600)
    await world.stop()
    await relieve(world)
    assert [(hold.Seconds, hold.Ongoing) for hold in holds(world)] == [(about(600), False)]


async def test_hours_that_nobody_watched_are_not_counted(world):
    await overload(world, 1200)
    await world.stop()
    await asyncio.sleep(7200)
    await world.run_for(400)
    first, second = holds(world)
    assert (first.Seconds, first.Ongoing, second.Seconds) == (about(1100, 110), False, about(400))


async def test_it_ends_with_its_job_and_expires_from_its_end(world):
    await world.start(retention=500)
    await overload(world, 700)
    world.nomad.purge(WEB.job_key)
    await world.run_for(400)
    assert [(hold.Seconds, hold.Ongoing) for hold in holds(world)] == [(about(700, 25), False)]
    await world.run_for(200)
    assert holds(world) == [] and not [key for key in world.store.values if "event" in key]


async def test_a_pause_and_a_pin_are_named_with_their_reasons(world):
    await overload(world, 0)
    await commands.set_override(world.term, WEB, Override(world.now(), reason="budget", max=2))
    await world.run_for(400)
    world.queries["need"] = FINE
    await commands.set_override(world.term, WEB, Override(world.now(), reason="migration"))
    await world.run_for(400)
    assert [(hold.Reason, hold.Behind) for hold in holds(world)] == [
        ("at_max", Cause("pin", reason="budget")),
        ("paused", Cause("pause", reason="migration")),
    ]


async def test_a_store_that_fails_for_a_time_loses_none(world, monkeypatch):
    async def refuse(changes):
        raise StoreError("the store is down")

    await overload(world, 100)
    with monkeypatch.context() as patch:
        patch.setattr(world.store, "write", refuse)
        await world.run_for(400)
    await world.run_for(10)
    await world.stop()
    await world.run_for(1)
    assert [hold.Seconds for hold in holds(world)] == [about(510)]


@pytest.mark.long
async def test_a_whole_fleet_in_trouble_is_stored_in_a_few_writes_with_rests_between(world, monkeypatch):
    times = []
    write = world.store.write

    async def counted(changes):
        times.extend(world.now() for key in changes if key.startswith("ext/event-pages/"))
        await write(changes)

    monkeypatch.setattr(world.store, "write", counted)
    for number in range(200):
        world.nomad.run(job(f"job{number}", group("web", 2, AT_MOST_2)))
    world.queries["need"] = TOO_MUCH
    await world.run_for(420, interval=60)
    await world.stop()
    await world.run_for(1)
    assert len(await world.term.events.select(lambda _: True)) == 200
    assert len(times) <= 8 and times[-1] - times[0] >= (len(times) - 1) * WRITE_EVERY - 0.01
