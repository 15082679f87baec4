"""Telling a client that collects seldom from one that has stopped, in virtual time."""

import asyncio

import pytest

from sherpa_py.cluster.sampler import Sampler
from sherpa_py.model.allocations import Allocation, Phase, Sample, TaskSample
from tests.support.fake_nomad import use
from tests.support.virtual import standard

pytestmark = pytest.mark.looptime


class Client:
    """Its clock is far from ours, and it takes a sample at each of `times`."""

    connections = 8

    def __init__(self, *times):
        self.times = [at for some in times for at in some]
        self.now = 0

    async def stats(self, allocation_id):
        return {"app": TaskSample(0, 0, 5000 + max(at for at in self.times if at <= self.now))}

    async def unknown(self, until, every=1, joins=0):
        """When an allocation that joins a neighbour at `joins` had no fresh sample."""
        sampler, times, both = Sampler(self, lambda: None), [], ("old", "new")
        tracks = {name: sampler.track(Allocation(name, 0, "node", Phase.RUNNING, 0, ())) for name in both}
        for self.now in range(0, until, every):
            samples = await sampler.ask(tracks, both[: 1 + (self.now >= joins)])
            if self.now >= joins and not isinstance(samples["new"], Sample):
                times.append(self.now)
            await asyncio.sleep(every)
        return times


@pytest.mark.parametrize(
    ("cadence", "every", "learnt_by"),
    [(5, 1, 10), (11, 10, 130), (15, 10, 50), (30, 10, 60), (30, 1, 60), (120, 10, 240)],
)
async def test_a_slow_cadence_is_learnt_and_a_freeze_still_shows(cadence, every, learnt_by):
    last = 30 * cadence
    unknown = await Client(range(0, last + 1, cadence)).unknown(last + 300, every)
    learnt = [at for at in unknown if at >= learnt_by]
    assert last + cadence <= learnt[0] <= last + cadence + every + 2
    assert learnt == list(range(learnt[0], last + 300, every))


async def test_a_new_allocation_starts_with_the_cadence_of_its_node():
    assert await Client(range(0, 300, 30)).unknown(300, 10, joins=100) == []


@pytest.mark.parametrize("every", [1, 10])
@pytest.mark.parametrize(
    "before", [[range(100), [200]], [range(100), range(200, 301)], [[0, 60, 120, 180], range(240, 301)]]
)
async def test_stalls_teach_nothing_that_hides_the_next(before, every):
    client = Client(*before)
    last = client.times[-1]
    assert min(at for at in await client.unknown(400, every) if at > last) <= last + max(every, 3)


async def test_no_cadence_keeps_a_sample_for_much_over_two_minutes():
    unknown = await Client([0, 600, 1200, 1800]).unknown(2000, 10)
    assert min(at for at in unknown if at > 1800) == 1930


async def test_an_idle_group_scales_in_on_clients_that_collect_every_30_s(world):
    def usage(allocation):
        allocation["frozen_at"] = int(world.now() // 30 * 30 * 1e9)
        return use(1, 1)

    world.nomad.usage = usage
    world.shop(2, standard(scale_in_delay=120))
    await world.run_for(300)
    assert world.nomad.counts() == [1]
