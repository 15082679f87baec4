"""A pool that reads the real cache, while the event stream keeps things from it."""

import asyncio

import pytest

from sherpa_py.model.nodes import Machines
from sherpa_py.model.reasons import Reason
from tests.support.fake_cluster import FakeCluster
from tests.support.fake_pool import FIT, WORKERS, pool_policy, until

pytestmark = pytest.mark.looptime

QUICK = FIT % "unneeded_for = 20\n join_timeout = 300"


class Cloud:
    """A provider whose instances become nodes only if a test adds those."""

    id_key = None
    drains = False

    def __init__(self):
        self.instances = []
        self.writes = []
        self.on_status = lambda: None

    async def status(self, config):
        self.on_status()
        return Machines(len(self.instances), tuple(self.instances))

    async def resize(self, config, to, previous):
        self.writes.append(f"resize {to}")
        self.instances += [f"new-{number}" for number in range(len(self.instances), to)]

    async def remove(self, config, instances):
        self.writes.append(f"remove {' '.join(instances)}")
        self.instances = [name for name in self.instances if name not in instances]


@pytest.fixture
def cloud():
    return Cloud()


@pytest.fixture
def nomad(world, pool, cloud):
    """It has the node `full`. Of the fixture `pool`, only the policy is used."""
    nomad = FakeCluster()
    nomad.add_node("full")
    cloud.instances.append("full")
    nomad.place(nomad.register("big", namespace="other", memory=8000), "full")
    pool.set_policy(pool_policy(QUICK))
    calls, feeds, nodes = nomad.clients()
    world.clients = (calls, feeds)
    world.more = {"more_policies": [pool.files], "nodes": nodes, "providers": {"command": cloud}}
    return nomad


def add_spare_node(nomad, cloud):
    nomad.add_node("spare")
    cloud.instances.append("spare")


async def test_only_the_routine_listing_lists_while_a_pool_grows(world, nomad, cloud):
    await world.run_for(15, interval=2)
    nomad.calls.clear()
    nomad.queue(nomad.register("shop", 2, memory=5000), 2)
    await world.run_for(10)
    nomad.queue(nomad.register("more", memory=5000), 1)
    await world.run_for(10)
    assert (cloud.writes, nomad.lists()) == (["resize 3", "resize 4"], [])


async def test_an_empty_node_is_removed(world, nomad, cloud):
    add_spare_node(nomad, cloud)
    await world.run_for(100)
    assert cloud.writes == ["remove spare"]
    assert not world.said("event stream is behind")


async def test_no_node_is_ordered_for_work_that_was_placed_unseen(world, nomad, cloud):
    await world.run_for(15)
    shop = nomad.register("shop", memory=5000)
    nomad.queue(shop, 1)

    def place_once_the_queue_is_known():
        if "job/shop/summary" in nomad.calls:
            nomad.sends_events = False
            nomad.place(shop, "elsewhere")

    cloud.on_status = place_once_the_queue_is_known
    await world.run_for(30)
    assert (nomad.sends_events, cloud.writes) == (False, [])


@pytest.mark.parametrize("after", ["eligibility", "drain"])
@pytest.mark.parametrize("unseen", ["allocation", "queue"])
async def test_a_node_stays_for_work_that_came_unseen(world, nomad, cloud, after, unseen):
    add_spare_node(nomad, cloud)
    await world.start()
    await until(lambda: f"node/spare/{after}" in nomad.calls)
    await asyncio.sleep(0.5)
    nomad.sends_events = False
    late = nomad.register("late", namespace="other", memory=5000, Type="batch")
    if unseen == "allocation":
        nomad.place(late, "spare")
    else:
        nomad.queue(late, 1)
    nomad.sends_events = True
    await world.run_for(40)
    assert "remove spare" not in cloud.writes
    assert ("LastDrain" in nomad.nodes["spare"]) == (after == "drain")


@pytest.mark.parametrize(("joins", "ended"), [(True, False), (False, True)])
async def test_an_instance_whose_node_joined_unseen_is_not_ended(world, nomad, cloud, joins, ended):
    nomad.queue(nomad.register("shop", memory=5000), 1)
    await world.start()
    await until(lambda: cloud.writes)
    await world.run_for(290)
    nomad.sends_events = False
    asked_at = []

    def join_between_deciding_and_acting():
        is_second_read = bool(asked_at) and world.now() - asked_at[-1] < 1
        asked_at.append(world.now())
        if joins and is_second_read and "new-1" not in nomad.nodes:
            nomad.add_node("new-1")

    cloud.on_status = join_between_deciding_and_acting
    await world.run_for(50)
    assert ("new-1" in nomad.nodes, "remove new-1" in cloud.writes) == (joins, ended)


async def test_a_pool_whose_policy_comes_later_works(world, nomad, cloud, pool):
    pool.set_policy("")
    nomad.queue(nomad.register("shop", memory=5000), 1)
    await world.run_for(200)
    assert "nodes" not in nomad.calls
    pool.set_policy(pool_policy(QUICK))
    world.engine.cache._inbox.put(None)
    await world.run_for(30)
    assert cloud.writes == ["resize 2"]


async def test_a_pool_says_why_it_has_no_reading(world, nomad, cloud):
    add_spare_node(nomad, cloud)
    nomad.may_read_nodes = False
    await world.run_for(200)
    assert (world.reason(WORKERS), cloud.writes) == (Reason.NOMAD_FAILED, [])
    assert "config/nomad-acl-pools.hcl" in world.sentence(WORKERS)
