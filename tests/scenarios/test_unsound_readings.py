"""Figures that look right and are not, and events that are out of date, in virtual time."""

import pytest
from msgspec.structs import replace

from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError, Version
from tests.support.fake_nomad import use
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime

AT_ONCE = {"scale_in_delay": 0, "cooldown": 0, "scale_in_when": "all"}


def raw_exec(cpu, pids):
    stats = use(cpu, memory=10)
    stats["MemoryStats"]["Measured"] = ["RSS", "Swap"]
    return stats | {"Pids": {str(pid): {} for pid in pids}}


def docker(cpu):
    stats = use(cpu, memory=10)
    stats["CpuStats"]["Measured"] = ["Throttled Periods", "Throttled Time", "Percent"]
    return stats


def with_children(world, cpu, lasting):
    """A task with one child at a time, as Nomad's scans find it."""
    return lambda allocation: raw_exec(cpu, ["parent", world.now() // 5 * 5 // lasting])


@pytest.mark.parametrize("interval", [1, 10, 60])
@pytest.mark.parametrize("lasting", [0.1, 8])
async def test_a_task_that_keeps_starting_processes_is_not_scaled_in(world, interval, lasting):
    world.shop(3, standard(**AT_ONCE))
    world.nomad.usage = with_children(world, 1, lasting)
    await world.run_for(900, interval=interval)
    assert (world.nomad.counts(), world.reason()) == ([], Reason.NO_DATA)
    assert "keeps starting processes" in world.sentence()

    world.nomad.usage = lambda allocation: raw_exec(1, ["parent"])
    await world.run_for(300)
    assert world.nomad.counts() == [2, 1]


async def test_what_is_counted_of_such_a_task_can_still_scale_out(world):
    world.shop(3, standard(max_count=4))
    world.nomad.usage = with_children(world, 95, 0.1)
    await world.run_for(120)
    assert world.nomad.counts() == [4]


@pytest.mark.parametrize("lasting", [60, 10**6])
async def test_processes_that_last_are_no_obstacle(world, lasting):
    world.shop(2, standard(scale_in_delay=120))
    world.nomad.usage = with_children(world, 1, lasting)
    for _ in range(30):
        await world.run_for(10)
        assert not world.term.report(WEB).troubled
    assert world.nomad.counts() == [1]


async def test_a_large_group_in_which_some_process_is_always_new_scales_in(world):
    world.shop(20, standard(max_count=20, scale_in_count=10))
    world.nomad.usage = lambda one: raw_exec(1, ["parent", (world.now() + 6 * one["index"]) // 120])
    await world.run_for(120)
    assert world.nomad.counts() == [10]


@pytest.mark.parametrize(
    ("version", "counts"), [("1.8.4", [2, 1]), ("1.9.0", []), ("1.9.4+ent", []), ("1.9.5", [2, 1])]
)
async def test_dockers_cpu_is_unknown_on_the_clients_that_get_it_wrong(world, version, counts):
    world.shop(3, standard(**AT_ONCE))
    world.nomad.versions = {f"node-{index}": Version.read(version) for index in range(3)}
    world.nomad.usage = lambda allocation: docker(1)
    await world.run_for(900)
    assert world.nomad.counts() == counts
    assert ("reports wrong CPU figures" in world.sentence()) == (not counts)
    assert world.nomad.calls.count("nodes") <= 4


async def test_dockers_cpu_waits_for_a_version_that_can_be_learnt_and_not_for_one_that_cant(world):
    world.shop(2, standard(**AT_ONCE))
    world.nomad.versions = NomadError("Nomad answered 500", 500)
    world.nomad.usage = lambda allocation: docker(1)
    await world.run_for(120)
    assert (world.nomad.counts(), world.reason()) == ([], Reason.NO_DATA)
    world.nomad.versions = NomadError("Nomad answered 403", 403)
    await world.run_for(120)
    assert world.nomad.counts() == [1]


async def test_no_node_is_listed_for_a_fleet_without_docker(world):
    world.shop(2)
    await world.run_for(120)
    assert "stats" in world.nomad.calls
    assert "nodes" not in world.nomad.calls


async def test_replayed_events_bring_back_no_allocation(world):
    key = world.shop(3)
    old_events = await world.nomad.allocations()
    world.nomad.purge(key)
    world.shop(2)
    await world.run_for(30)
    newer_than_the_job = world.nomad.registered[key].create_index + 1
    for event in old_events:
        world.nomad._publish(event)
        world.nomad._publish(replace(event, id=f"later-{event.id}", modify_index=newer_than_the_job))
    await world.run_for(15)
    assert "2 of 2 allocations running" in str(world.explain())
    assert not world.findings()


async def test_a_purged_jobs_allocations_do_not_count_for_the_next_of_its_name(world):
    key = world.shop(3)
    await world.run_for(15)
    world.nomad.stream = "silent"  # Nomad sends no event for an allocation that it deletes
    world.nomad.purge(key)
    world.nomad.stream = "open"
    world.shop(2)
    stats, running = world.nomad.stats, next(iter(world.nomad.allocs))
    world.nomad.stats = lambda name: stats(running)  # a purge unlists allocations that still answer
    await world.run_for(15)
    assert "2 of 2 allocations running" in str(world.explain())
