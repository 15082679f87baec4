"""A scale-in by request waits for the policy's drain, in virtual time."""

import pytest

from devcluster.workers import DRAIN_PORT
from sherpa_py.control import commands, scale_requests
from sherpa_py.control.audit import Actor
from sherpa_py.kinds.group.live.drain import Drainer
from sherpa_py.model.account import Cause
from sherpa_py.model.limits import Override
from sherpa_py.model.reasons import Reason
from tests.support.fake_nomad import use
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime


class Workers:
    def __init__(self):
        self.idle, self.last_heard = set(), {}

    async def call(self, method, key, allocation, place):
        self.last_heard[allocation.index] = method
        return 200 if allocation.index in self.idle else 202


@pytest.fixture
def workers(monkeypatch):
    monkeypatch.setattr(Drainer, "call", (workers := Workers()).call)
    return workers


async def start(world, min_count=1, **settings):
    world.shop(4, standard(drain_port="drain", cooldown=0, min_count=min_count), Networks=DRAIN_PORT)
    await world.run_for(15, **settings)


async def ask(world, by=2):
    return await scale_requests.scale(world.term, WEB, "in", by, {"reason": "night"}, Actor("ana"))


def event_of(world, request):
    return world.term.store.events[(*WEB, request.event_id)]


@pytest.mark.parametrize("autoscale", [True, False])
async def test_it_is_one_scaling_once_all_that_would_stop_are_idle(world, workers, autoscale):
    await start(world, autoscale=autoscale)
    request = await ask(world)
    workers.idle = {3}
    await world.run_for(60)
    assert (world.nomad.counts(), world.reason()) == ([], Reason.DRAINING)
    assert workers.last_heard == {2: "POST", 3: "POST"}

    await world.stop()
    workers.idle = {2, 3}
    await world.run_for(60, autoscale=autoscale)
    event = event_of(world, request)
    assert (world.nomad.counts(), event.Status, event.Meta) == ([2], "Completed", {"reason": "night"})
    assert (event.Why.reason, event.Why.cause) == ("request", Cause("request", "ana", "night"))
    assert not world.term.store.requests


async def test_after_the_timeout_it_goes_ahead(world, workers):
    await start(world)
    request = await ask(world)
    await world.run_for(630)
    assert (world.nomad.counts(), "drain-timeout" in event_of(world, request).Meta) == ([2], True)


async def test_a_repeat_is_the_same_request_and_another_is_refused(world, workers):
    await start(world)
    assert await ask(world) == await ask(world)
    with pytest.raises(commands.RefusedError, match="draining for an earlier request, to a count of 2"):
        await ask(world, by=1)


async def by_load(world):
    world.nomad.usage = lambda allocation: use(80 if world.nomad.count() == 4 else 50)


async def by_a_pause(world):
    await commands.set_override(world.term, WEB, Override(world.now()))


async def by_a_pin(world):
    await commands.set_override(world.term, WEB, Override(world.now(), min=4))


async def by_losing_the_policy(world):
    world.shop(4, {"team": "shop"}, Networks=DRAIN_PORT)


async def by_a_long_outage(world):
    await world.stop()
    world.epoch += 3600


@pytest.mark.parametrize("overtake", [by_load, by_a_pause, by_a_pin, by_losing_the_policy, by_a_long_outage])
async def test_one_that_is_overtaken_ends_as_a_failed_event_and_frees_the_workers(world, workers, overtake):
    await start(world)
    request = await ask(world)
    await world.run_for(15)
    await overtake(world)
    await world.run_for(60)
    event = event_of(world, request)
    assert (event.Status, "called off" in event.Meta["error"]) == ("Failed", True)
    assert event.Why.cause == Cause("request", "ana", "night")
    assert (world.nomad.count() >= 4, world.term.store.requests) == (True, {})
    assert workers.last_heard == {2: "DELETE", 3: "DELETE"}


async def test_one_high_sample_does_not_call_it_off(world, workers):
    await start(world)
    await ask(world)
    await world.run_for(15)
    samples = iter([95] * 4)
    world.nomad.usage = lambda allocation: use(next(samples, 50))
    await world.run_for(30)
    workers.idle = {2, 3}
    await world.run_for(30)
    assert world.nomad.counts() == [2]


async def test_without_strict_checking_it_may_go_under_the_min_as_any_request_may(world, workers):
    await start(world, min_count=3, strict=False)
    request = await ask(world, by=3)
    workers.idle = {1, 2, 3}
    await world.run_for(30)
    assert event_of(world, request).To == 1
