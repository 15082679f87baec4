"""Two servers that scale one job from stores of their own, and all that only looks like it."""

import asyncio

import pytest

from sherpa_py.control import scale_requests
from sherpa_py.nomad.model import NomadError
from sherpa_py.store.local import MemoryStore
from tests.support.fake_nomad import use
from tests.support.virtual import WEB, World, standard

pytestmark = pytest.mark.looptime(noop_cycles=1)


@pytest.fixture
async def other(world):
    """A second server on the same Nomad."""
    made = World(world.logs)
    made.nomad = world.nomad
    yield made
    await made.stop()


def busy(world):
    world.shop(1, standard(max_count=50, cooldown=30, warmup=0))
    world.nomad.usage = lambda allocation: use(90)


def alarms(world):
    return world.said("another store")


async def test_both_say_so_until_an_hour_after_one_has_stopped(world, other):
    busy(world)
    world.nomad.usage = lambda allocation: use(50)
    await other.start()
    await world.run_for(20)
    for server, direction, by in ((world, "out", 2), (other, "in", 1)):
        await scale_requests.scale(server.term, WEB, direction, by, {})
        await world.run_for(60)
    assert 'group "web" to 3' in other.findings()["another_server"]
    assert 'group "web" to 2' in world.findings()["another_server"]
    assert [(event.Kind, event.To) for event in world.term.events.of(WEB)] == [("other", 2), ("request", 3)]
    await other.stop()
    await world.run_for(3600)
    assert not world.findings()


async def test_a_dry_run_and_a_scaling_by_hand_are_no_rivals(world, other):
    busy(world)
    await other.start(dry_run=True)
    await world.run_for(100)
    world.nomad.end_deployment(WEB.job_key, "successful")
    await world.nomad.scale(WEB, 9, 0, None, "", {}, lambda: None)
    await world.run_for(100)
    assert 9 in world.nomad.counts()[1:-1] and not alarms(world)


@pytest.mark.parametrize("store", ["the same", "imported", "new"])
async def test_a_successor_takes_no_earlier_scaling_for_a_rivals(world, other, store):
    busy(world)
    await world.run_for(100, retention=1)
    await world.stop()
    before = len(world.nomad.counts())
    other.store = world.store if store == "the same" else MemoryStore()
    if store == "imported":
        other.store.values = dict(world.store.values)
    await other.run_for(200, retention=1)
    assert 0 < before < len(world.nomad.counts()) and not alarms(world)


async def test_a_call_of_the_former_leader_that_lands_late_is_ours(world, other):
    busy(world)
    scale, held = world.nomad.scale, []

    async def hang(*call):
        held.append(call)
        await asyncio.Event().wait()

    world.nomad.scale = hang
    await world.run_for(60)
    await world.stop()
    world.nomad.usage, other.store = lambda allocation: use(50), world.store
    await other.run_for(30)
    await scale(*held[0][:-1], lambda: None)
    await other.run_for(30)
    assert world.nomad.counts() == [2] and not alarms(world)


async def test_an_own_event_that_has_expired_is_not_judged_again(world):
    busy(world)
    await world.run_for(50, retention=1)

    def refuse():
        raise NomadError("Nomad answered 400: no", 400)

    world.nomad.before_scale = refuse
    await world.run_for(600)
    state, (landed, *_) = world.term.store, world.nomad.events[WEB.job_key]["web"]
    assert state.latest[WEB].Status == "Failed" and (*WEB, landed.event_id) not in state.events
    assert not alarms(world)
