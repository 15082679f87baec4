"""A task that is killed for memory is named as that, and gets more copies only where they can help."""

from datetime import datetime

import pytest

from devcluster.jobs import group, job, policy, task
from sherpa_py.control import commands
from sherpa_py.kinds.group.decide.kills import REPORTED_FOR
from sherpa_py.model.limits import Override
from sherpa_py.reporting.remedies import remedies
from tests.support import blocks
from tests.support.fake_nomad import using
from tests.support.replays import replaying_everything
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime

LIMIT = 200  # MiB
BOUNDS = {"min_count": 1, "max_count": 10}
CPU = policy(**BOUNDS, target_cpu_percentage=70)
MEMORY = policy(**BOUNDS, target_memory_percentage=70)
QUERY = policy(**BOUNDS, target_query="rate", target_query_value=10)
HOUR = 3600


class Kernel:
    """Runs the shop, and kills each task whose `memory` reaches its limit."""

    def __init__(self, world):
        self.world = world
        self.nomad = world.nomad
        self.nomad.sized = True
        self.nomad.usage = lambda allocation: using(self.cpu(allocation), self.memory(allocation))
        self.cpu = lambda allocation: 50
        self.memory = lambda allocation: 100
        self.then = "restart"
        self.oom = True
        self.kills = 0

    def deploy(self, count, meta, memory=LIMIT, age=HOUR, **more):
        spec = job("shop", group("web", count, meta, [task(cpu=100, memory=memory)], **more))
        self.nomad.run(spec, age=age)

    def age(self, allocation):
        started = datetime.fromisoformat(allocation["TaskStates"]["app"]["StartedAt"])
        return self.world.now() - started.timestamp()

    def fill_in(self, seconds):
        """Every task leaks, and reaches LIMIT after so long."""
        self.memory = lambda allocation: min(LIMIT * self.age(allocation) / seconds, 5 * LIMIT)

    def running(self):
        return [each for each in self.nomad.of(WEB.job_key) if each["ClientStatus"] == "running"]

    async def run_for(self, seconds):
        """Returns the reasons that the group had."""
        reasons = set()
        for _ in range(seconds // 2):
            await self.world.run_for(2)
            reasons.add(self.world.reason())
            for allocation in self.running():
                limit = allocation["AllocatedResources"]["Tasks"]["app"]["Memory"]["MemoryMB"]
                if self.memory(allocation) >= limit:
                    self.nomad.kill(allocation, then=self.then, oom=self.oom)
                    self.kills += 1
        return reasons


@pytest.fixture
async def kernel(world):
    world.queries["rate"] = 8
    return Kernel(world)


async def test_a_task_that_dies_of_anything_else_is_still_made_up_for_once(world, kernel):
    kernel.deploy(1, CPU, age=1)
    kernel.fill_in(8)
    kernel.oom = False
    await kernel.run_for(600)
    assert (world.nomad.counts(), world.reason()) == ([2], "failing")


@pytest.mark.parametrize("then", ["restart", "fail", "replace"])
@pytest.mark.parametrize(
    "meta",
    [CPU, MEMORY, QUERY, standard(), standard(fallback_count=3)],
    ids=["cpu", "memory", "query", "thresholds", "fallback"],
)
async def test_a_task_that_needs_more_than_its_limit_gets_no_second_copy(world, kernel, meta, then):
    kernel.deploy(1, meta, age=1)
    kernel.fill_in(8)
    kernel.then = then
    await kernel.run_for(300)
    assert await kernel.run_for(300) == {"out_of_memory"}
    assert world.nomad.counts() == []
    assert world.term.report(WEB).stuck


async def test_an_allocation_that_stays_failed_is_out_of_memory_for_longer_than_the_finding(world, kernel):
    kernel.deploy(1, CPU)
    await world.run_for(30)
    world.nomad.kill(kernel.running()[0], then="fail")
    await world.run_for(2 * REPORTED_FOR)
    assert (world.nomad.counts(), world.reason()) == ([], "out_of_memory")


async def test_a_new_leader_adds_no_copy_either(world, kernel):
    kernel.deploy(1, CPU)
    await world.run_for(30)
    world.nomad.kill(kernel.running()[0], then="fail")
    await world.stop()
    await world.run_for(600)
    assert (world.nomad.counts(), world.reason()) == ([], "out_of_memory")
    assert "there is no reading from just before" in world.sentence()


@pytest.mark.parametrize("stream", ["open", "refused"])
async def test_the_kill_is_named_with_its_exit_code_and_last_reading(world, kernel, stream):
    world.nomad.stream = stream
    kernel.deploy(1, CPU)
    kernel.memory = lambda allocation: 193
    await world.run_for(33)
    (victim,) = kernel.running()
    world.nomad.kill(victim, then="fail")
    kernel.memory = lambda allocation: 0
    await world.run_for(120)
    assert world.sentence() == (
        f'Staying at 1: task "app" of allocation {victim["ID"][:8]} was killed for memory at '
        "2027-01-15 08:00:33 UTC, with exit code 137 and a limit of 200 MiB; its last reading was 193 MiB."
    )
    assert "`sherpa sizes shop --namespace default`" in remedies(world.term.report(WEB))[0]
    assert world.sentence() in str(world.explain())


@pytest.mark.parametrize("stream", ["open", "refused"])
@pytest.mark.parametrize("second", range(30, 40, 2))
async def test_the_last_reading_outlasts_a_restart_at_once(world, kernel, stream, second):
    world.nomad.stream = stream
    kernel.deploy(2, CPU)
    kernel.memory = lambda allocation: 193 if kernel.age(allocation) > HOUR else 20
    await world.run_for(second)
    world.nomad.kill(kernel.running()[0], delay=0)
    await world.run_for(600)
    assert "its last reading was 193 MiB" in world.findings()["out_of_memory"]


async def test_a_reading_of_an_earlier_run_is_not_passed_off_as_the_last(world, kernel):
    kernel.deploy(1, CPU)
    await world.run_for(30)
    (victim,) = kernel.running()
    world.nomad.kill(victim, delay=0)
    world.nomad.usage = lambda allocation: None
    await world.run_for(20)
    world.nomad.kill(victim, then="fail")
    await world.run_for(20)
    assert "there is no reading from just before (2 kills since" in world.sentence()


async def test_a_group_that_has_recovered_has_a_finding_for_an_hour(world, kernel):
    kernel.deploy(1, QUERY)
    await world.run_for(30)
    world.nomad.kill(kernel.running()[0])
    await world.run_for(REPORTED_FOR - 60)
    assert world.reason() == "steady"
    assert "there is no reading" in world.findings()["out_of_memory"]  # Its policy has no use for stats.
    await world.run_for(120)
    assert world.findings() == {}
    assert world.nomad.counts() == []


async def test_more_memory_ends_the_trouble_at_once(world, kernel):
    kernel.deploy(1, CPU, age=1)
    kernel.memory = lambda allocation: 1.5 * LIMIT
    await kernel.run_for(200)
    assert world.reason() == "out_of_memory"
    kernel.deploy(1, CPU, memory=2 * LIMIT, age=0)
    await kernel.run_for(120)
    assert not world.term.report(WEB).troubled


@pytest.mark.parametrize("then", ["restart", "replace"])
@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize(
    "keys",
    [
        {"meta": MEMORY | {"sherpa_max_count": "50"}},
        {"meta": standard(max_count=50)},
        {
            "meta": None,
            "Scaling": blocks.scaling(
                blocks.target_value(target=70.0, source="nomad-apm", query="max_memory-allocated")
            ),
        },
    ],
    ids=["target", "thresholds", "block"],
)
async def test_the_climb_of_a_leak_that_is_killed_again_and_again_moves_no_count(
    world, kernel, keys, count, then
):
    kernel.deploy(count, age=1, **keys)
    kernel.fill_in(300)
    kernel.then = then
    await world.start(block_policies=True)
    await commands.set_override(world.term, WEB, Override(world.now(), min=count, max=count))
    await kernel.run_for(660)
    await commands.resume(world.term, WEB)
    reasons = await kernel.run_for(1000)
    assert world.nomad.counts() == []
    assert "out_of_memory" in reasons
    assert kernel.kills == 5 * count


async def test_memory_asks_for_more_again_once_the_kills_have_stopped(world, kernel):
    kernel.deploy(1, MEMORY)
    for _ in range(2):
        await world.run_for(100)
        world.nomad.kill(kernel.running()[0])
    kernel.memory = lambda allocation: 170 / world.nomad.count()
    await world.run_for(240)
    assert (world.nomad.counts(), world.reason()) == ([], "out_of_memory")
    await world.run_for(120)
    assert world.nomad.counts() == [2]


async def test_one_kill_does_not_keep_memory_from_asking_for_more(world, kernel):
    kernel.deploy(1, MEMORY)
    await world.run_for(30)
    world.nomad.kill(kernel.running()[0])
    kernel.memory = lambda allocation: 170 / world.nomad.count()
    await world.run_for(120)
    assert world.nomad.counts() == [2]


@pytest.mark.parametrize(("spared_use", "grows"), [(170, True), (135, False)])
async def test_memory_adds_copies_if_those_that_are_spared_are_short_of_it_too(
    world, kernel, spared_use, grows
):
    kernel.deploy(2, MEMORY)
    victim = kernel.running()[0]
    for _ in range(2):
        await world.run_for(100)
        world.nomad.kill(victim)
    await world.run_for(100)
    kernel.memory = lambda allocation: 195 if allocation is victim else spared_use
    await world.run_for(40)
    assert bool(world.nomad.counts()) == grows


async def test_a_killed_allocation_is_made_up_for_when_the_others_serve_and_are_overloaded(world, kernel):
    kernel.deploy(3, CPU)
    kernel.cpu = lambda allocation: 190 / len(kernel.running())
    await world.run_for(60)
    world.nomad.kill(kernel.running()[0], then="fail")
    await world.run_for(120)
    assert world.nomad.count() > 3


async def test_load_that_the_whole_count_could_not_carry_adds_copies_although_all_are_killed(world, kernel):
    kernel.deploy(2, QUERY)
    world.queries["rate"] = 18
    await world.run_for(60)
    for allocation in kernel.running():
        world.nomad.kill(allocation, then="fail")
    await world.run_for(60)
    assert world.nomad.counts() == []
    world.queries["rate"] = 45
    await world.run_for(60)
    assert world.nomad.counts() == [5, 7]  # Once the new ones serve, the killed ones are made up for too.


async def test_a_pin_still_raises_the_count(world, kernel):
    kernel.deploy(1, CPU, age=1)
    kernel.fill_in(8)
    await kernel.run_for(120)
    await commands.set_override(world.term, WEB, Override(world.now(), min=3))
    await kernel.run_for(300)
    assert (world.nomad.counts(), world.reason()) == ([3], "out_of_memory")


async def test_the_low_memory_of_restarted_tasks_scales_nothing_in_for_an_hour(world, kernel):
    kernel.deploy(4, MEMORY)
    kernel.memory = lambda allocation: 135
    await world.run_for(60)
    for allocation in kernel.running():
        world.nomad.kill(allocation)
    kernel.memory = lambda allocation: 20
    await world.run_for(REPORTED_FOR - 60)
    assert (world.nomad.counts(), world.reason()) == ([], "scale_in_delay")
    await world.run_for(120)
    assert world.nomad.count() < 4


async def test_a_dead_groups_lack_of_requests_scales_nothing_in(world, kernel):
    kernel.deploy(3, QUERY | {"sherpa_min_count": "0"})
    world.queries["rate"] = 28
    await world.run_for(60)
    for allocation in kernel.running():
        world.nomad.kill(allocation, then="fail")
    world.queries["rate"] = 0
    await world.run_for(HOUR)
    assert (world.nomad.counts(), world.reason()) == ([], "out_of_memory")


async def test_a_group_with_no_memory_rule_still_follows_its_load_in_between_kills(world, kernel):
    kernel.deploy(4, QUERY)
    world.queries["rate"] = 38
    await world.run_for(60)
    world.nomad.kill(kernel.running()[0])
    world.queries["rate"] = 8
    await world.run_for(600)
    assert world.nomad.count() < 4


async def test_every_decision_about_kills_replays(kernel):
    kernel.deploy(1, CPU, age=1)
    kernel.fill_in(70)
    with replaying_everything() as reasons:
        await kernel.run_for(300)
    assert "out_of_memory" in reasons
