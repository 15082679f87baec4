"""A provider that lags, lies, refuses or does nothing, through the whole engine in virtual time."""

import pytest

from sherpa_py.kinds.providers import ProviderError
from sherpa_py.model.reasons import Reason
from tests.support.fake_pool import FIT, WORKERS, at_percent, explained, failing, pool_policy, until, work

pytestmark = pytest.mark.looptime
QUICK = FIT % 'unneeded_for = "30s"\n join_timeout = "5m"'
BIG = work("big", 100, 5000)


def statuses(world):
    return [event.Status for event in world.term.store.events.values()]


@pytest.mark.parametrize(
    "lie",
    [{"desired": 0, "instances": ()}, {"desired": 0}, {"instances": ()}, {"desired": 0, "instances": None}],
)
async def test_a_status_that_contradicts_nomad_changes_nothing(world, pool, lie):
    pool.set_policy(pool_policy(QUICK, least=2))
    for number in range(10):
        pool.add(work(f"job-{number}", 100, 5000))
    pool.told = lie
    await world.run_for(1000)
    assert (pool.writes, pool.killed, world.reason(WORKERS)) == ([], [], Reason.PROVIDER_FAILED)
    assert "Nomad has 10 live nodes" in world.sentence(WORKERS) and world.explain(WORKERS)["Count"] is None


@pytest.mark.parametrize("excuse", ["keep_node", "the cloud's own word"])
async def test_a_node_that_is_known_to_be_outside_the_count_is_no_contradiction(world, pool, excuse):
    name = pool.add(BIG, keep=excuse == "keep_node")
    del pool.instances[name]
    pool.told = {} if excuse == "keep_node" else {"first_hand": True}
    pool.run(work("late", 100, 5000))
    await world.run_for(100)
    assert pool.writes == ["resize 1"]


async def test_a_plugins_pool_may_share_its_class_with_other_nodes(world, pool):
    pool.add(BIG)
    del pool.instances[pool.add(work("static", 100, 5000))]
    pool.drains, pool.told = True, {"instances": None}
    pool.run(late := work("late", 100, 5000))
    await world.run_for(100)
    assert len(pool.of(late)) == 1


@pytest.mark.parametrize("answer", ["done", "an error"])
async def test_a_lagging_status_does_not_lead_to_a_lower_resize(world, pool, answer):
    pool.add(work("first", 100, 5000)), pool.add(work("second", 100, 5000))
    pool.lag, pool.boot = (30 if answer == "done" else 100), 200
    if answer == "an error":
        pool.after = failing("resize", ProviderError("it timed out"))
    pool.run(work("late", 100, 5000, 4))
    await world.start()
    await until(lambda: pool.writes)
    pool.run(work("late", 100, 5000, 1))
    await world.run_for(400)
    assert (pool.writes, pool.killed) == (["resize 6"], [])


@pytest.mark.parametrize(("fault", "says"), [({"deaf": True}, 0), ({"limit": 1}, 1)])
async def test_a_resize_that_does_not_take_effect_is_a_failure_and_is_rarely_repeated(
    world, pool, fault, says
):
    vars(pool).update(fault)
    pool.run(work("a", 100, 5000, 2))
    await world.run_for(3600)
    assert 3 < len(pool.writes) < 10 and {*statuses(world)} == {"Failed"}
    assert f"took the change to 2, but its status still says {says}" in explained(world)
    assert world.term.report(WORKERS).troubled


async def test_an_order_that_is_never_filled_is_taken_back_to_the_instances_that_exist(world, pool):
    pool.set_policy(pool_policy(QUICK))
    pool.add(BIG)
    pool.capacity = 2
    pool.run(work("a", 100, 5000, 4))
    await world.run_for(100)
    pool.run(work("a", 100, 5000, 1))
    await world.run_for(600)
    assert (pool.writes, pool.killed) == (["resize 5", "resize 2"], [])
    assert not world.term.report(WORKERS).troubled


async def test_an_order_that_is_still_needed_is_made_again_and_the_wait_is_explained(world, pool):
    pool.set_policy(pool_policy(QUICK))
    pool.capacity, pool.told = 0, {"launch_error": "InsufficientInstanceCapacity"}
    pool.run(BIG)
    await world.run_for(30)
    assert "InsufficientInstanceCapacity" in world.findings(WORKERS)["launch_failed"]
    await world.run_for(400)
    assert pool.writes == ["resize 1", "resize 0", "resize 1"]
    assert "the instances that were ordered have not joined" in world.findings(WORKERS)["work_waits"]


async def test_a_program_that_refuses_a_lower_count_keeps_no_node_from_going(world, pool):
    pool.set_policy(pool_policy(QUICK))
    pool.add(BIG)
    pool.capacity, pool.unfilled = 1, 2
    pool.before = failing("resize", ProviderError("it only raises"))
    await world.run_for(400)
    pool.run(work("big", 100, 5000, 0))
    await world.run_for(1000)
    assert not pool.instances


async def test_a_provider_that_gives_no_count_is_not_read_as_0(world, pool):
    pool.set_policy(pool_policy(at_percent(90)))
    pool.add(BIG), pool.add()
    pool.drains, pool.told = True, {"instances": None}

    def fail_half_way(call):
        if call.startswith("resize"):
            pool.told = {"instances": None, "desired": 0, "unready": "it is not ready", "counted": False}
            raise ProviderError("the drain failed")

    pool.before = fail_half_way
    await world.run_for(100)
    assert statuses(world) == ["Failed"]
    assert (world.reason(WORKERS), world.explain(WORKERS)["Count"]) == (Reason.UNREADY, None)
    await world.run_for(1200)
    assert world.reason(WORKERS) is Reason.PROVIDER_FAILED


async def test_the_providers_last_change_starts_a_cooldown(world, pool):
    pool.set_policy(pool_policy(at_percent(50)))
    pool.add(BIG)
    pool.told = {"changed_at": world.now() - 100}
    await world.run_for(190)
    assert (world.reason(WORKERS), pool.writes) == (Reason.COOLDOWN, [])
    await world.run_for(30)
    assert pool.writes == ["resize 2"]


async def test_a_scale_in_keeps_the_providers_zones_even(world, pool):
    pool.set_policy(pool_policy(QUICK))
    zones = {pool.add(work(f"job-{number}", 100, 5000)): "a" for number in range(3)}
    zones |= {pool.add(): zone for zone in "abbb"}
    sizes = []

    def tell_zones(call):
        pool.told = {"zones": {name: zones[name] for name in pool.instances}}
        sizes.append([[*pool.told["zones"].values()].count(zone) for zone in "ab"])

    pool.before = tell_zones
    await world.run_for(600)
    assert sizes[-1] == [3, 2] and all(abs(a - b) <= 1 for a, b in sizes)
    assert "its zone would be short" in explained(world)
