"""The recommender samples every task, keeps what it has learnt, and changes nothing."""

import asyncio
from itertools import pairwise

import pytest

from devcluster.jobs import group, job, policy, task
from sherpa_py.control.commands import RefusedError
from sherpa_py.kinds.size.decide.documents import Verdict
from sherpa_py.nomad.model import NomadError
from tests.support.fake_nomad import using
from tests.support.sizing import DAY, HOUR, INTERVAL, SHOP, SHOP_SIZES
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime(noop_cycles=1)


async def test_a_task_with_no_policy_is_advised_after_a_day_and_nothing_is_changed(sizing, world):
    sizing.run()
    await sizing.run_for(HOUR)
    early = await sizing.row()
    assert (early.Verdict, early.CPU, early.MemoryMB) == (Verdict.PROVISIONAL, 1000, 1000)
    assert 100 < early.Provisional.MemoryMB < 300
    assert world.now() + 20 * HOUR < early.ReadyAt < world.now() + 25 * HOUR

    await sizing.run_for(DAY + HOUR)
    row = await sizing.row()
    assert row.Verdict is Verdict.OVERSIZED
    assert 100 < row.CPU < 200
    assert 100 < row.MemoryMB < 200
    assert row.SavedMemoryMB == 2 * (1000 - row.MemoryMB)
    assert (sizing.registrations, world.term.reports) == ([], {})
    figures = {sample.name: sample.value for sample in world.series()}
    assert figures["sherpa_sizes_tasks_oversized"] == 1
    assert figures["sherpa_sizes_saving_memory_mib"] == row.SavedMemoryMB


async def test_service_and_system_jobs_are_sampled_and_batch_jobs_are_not(sizing):
    for kind in ("service", "system", "batch"):
        sizing.run(name=kind, Type=kind)
    await sizing.run_for(HOUR)
    assert {row.Job: row.Used.MemoryMB for row in (await sizing.listed()).Tasks} == {
        "service": 100,
        "system": 100,
    }


async def test_the_model_passes_to_a_new_leader(sizing):
    sizing.run()
    await sizing.run_for(DAY + 2 * HOUR)
    before = await sizing.row()
    sizing.nomad.usage = lambda _: None
    await sizing.change_leader()
    after = await sizing.row()
    assert (after.Verdict, after.CPU, after.MemoryMB) == (Verdict.OVERSIZED, before.CPU, before.MemoryMB)


async def test_a_day_without_readings_lowers_nothing_and_is_explained(sizing):
    sizing.run()
    await sizing.run_for(HOUR)
    sizing.nomad.usage = lambda _: NomadError("Nomad answered 500: no path to node", 500)
    await sizing.run_for(DAY + HOUR)
    listed = await sizing.listed()
    assert [(row.CPU, row.MemoryMB) for row in listed.Tasks] == [(1000, 1000)]
    assert "no path to node" in listed.Notes[0]


async def test_a_group_with_a_policy_costs_no_further_stats_call(sizing, world):
    sizing.run(standard(min_count=2))
    await sizing.run_for(10 * INTERVAL)
    world.nomad.calls.clear()
    await sizing.run_for(60 * INTERVAL)
    assert world.nomad.calls.count("stats") == 2 * 60
    assert (await sizing.row()).Used.MemoryMB == 100


@pytest.mark.parametrize(
    ("keys", "held"),
    [
        ({"target_cpu_percentage": 70}, "CPU"),
        ({"scale_out_memory_percentage_threshold": 80}, "MemoryMB"),
        ({"busy_cpu_percentage": 50}, "CPU"),
    ],
)
async def test_a_resource_that_a_percentage_is_measured_against_is_not_advised_lower(sizing, keys, held):
    await sizing.run_watched(policy(min_count=2, **keys))
    await sizing.run_for(HOUR)
    row = await sizing.row()
    other = {"CPU": "MemoryMB", "MemoryMB": "CPU"}[held]
    assert getattr(row, held) == 1000
    assert getattr(row, other) < 200
    assert "is measured against it" in " ".join(row.Why)


async def test_a_surge_is_served_no_later_when_sizes_take_the_rest_of_the_budget(sizing, world):
    sizing.run(standard(cooldown=0, warmup=0), count=4)
    for number in range(40):
        sizing.run(name=f"other-{number}", count=10)

    async def reaction(sizes):
        world.shop(4, standard(cooldown=0, warmup=0, min_count=4))
        world.nomad.events.clear()
        sizing.use(50, 32)
        await sizing.run_for(200, sizes=sizes, interval=10, stats_rate=5)
        world.nomad.calls.clear()
        sizing.use(90, 32)
        began = world.now()
        await sizing.run_for(100)
        calls = world.nomad.calls.count("stats")
        await world.stop()
        return world.nomad.events[SHOP]["web"][-1].time - began, calls

    without, own_calls = await reaction(sizes=False)
    with_sizes, all_calls = await reaction(sizes=True)
    assert with_sizes <= without + 0.1
    assert own_calls + 300 < all_calls <= 5 * 100 + 25


async def test_the_store_is_written_at_most_once_a_second(sizing, world):
    for number in range(30):
        sizing.run(name=f"job-{number}")
    times = []
    write = world.store.write

    async def noting(changes):
        times.extend(world.now() for key in changes if key.startswith("ext/sizes/"))
        await write(changes)

    world.store.write = noting
    await sizing.run_for(900, interval=10)
    assert len(times) >= 60
    assert min(later - earlier for earlier, later in pairwise(times)) >= 1


async def test_a_purged_jobs_history_goes_with_its_events(sizing, world):
    sizing.run()
    await sizing.run_for(2 * HOUR, retention=3 * HOUR)
    world.nomad.purge(SHOP)
    await sizing.run_for(2 * HOUR)
    assert list(world.term.store.sizes) == [WEB]
    await sizing.run_for(3 * HOUR)
    assert not world.term.store.sizes


async def test_a_stored_model_that_cannot_be_read_is_reported_and_left_in_place(sizing, world):
    key = "ext/sizes/default/shop/web"
    await world.store.write({key: b'{"Tasks": 5}'})
    sizing.run()
    await sizing.run_for(2 * HOUR)
    assert (await sizing.row()).Used.MemoryMB == 100
    assert await world.store.read(key) == {key: b'{"Tasks": 5}'}
    assert any(key in problem for problem in world.problems())


async def test_a_kill_in_a_job_with_no_policy_is_named_and_raises_the_advice_at_once(sizing, world):
    sizing.run()
    sizing.use(100, 970)
    await sizing.run_for(HOUR)
    sizing.kill()
    await sizing.run_for(1)
    assert world.reason(SHOP_SIZES) == "out_of_memory"
    assert "exit code 137" in world.sentence(SHOP_SIZES)
    assert "970 MiB" in world.sentence(SHOP_SIZES)
    row = await sizing.row()
    assert (row.Verdict, row.MemoryMB > 1100) == (Verdict.AT_RISK, True)

    await sizing.run_for(2 * HOUR)
    assert (sizing.registrations, world.term.reports) == ([], {})


async def test_a_group_with_no_policy_whose_load_swings_is_named(sizing, world):
    sizing.run(count=6)
    sizing.run(name="steady", count=6)

    def usage(allocation):
        is_quiet = allocation["JobID"] == "shop" and world.now() % DAY < 12 * HOUR
        return using(50 if is_quiet else 700, 100)

    world.nomad.usage = usage
    await sizing.run_for(DAY + 2 * HOUR)
    assert [swing.Job for swing in (await sizing.listed()).Swings] == ["shop"]


async def test_with_sizes_off_nothing_is_sampled(sizing, world):
    sizing.run()
    await sizing.run_for(HOUR, sizes=False)
    assert "stats" not in world.nomad.calls
    with pytest.raises(RefusedError, match="--sizes-enabled=false"):
        await sizing.listed()


async def test_kills_of_a_task_that_a_policy_does_not_measure_do_not_stop_its_scale_in(sizing, world):
    meta = policy(min_count=1, max_count=20, target_memory_percentage=70, task="app")
    tasks = [task(cpu=1000, memory=1000), task(name="logs")]
    world.nomad.run(job("shop", group("web", 10, meta, tasks)))
    await sizing.run_for(1)
    world.nomad.kill(world.nomad.of(SHOP)[0], task="logs")
    await sizing.run_for(HOUR / 2)
    assert world.nomad.count() < 10


async def test_while_scaling_takes_every_connection_its_samples_still_count(sizing, world):
    for number in range(20):
        sizing.run(standard(min_count=10, max_count=10), name=f"job-{number}", count=10)
    stats = world.nomad.stats

    async def slow_stats(allocation_id):
        await asyncio.sleep(0.6)
        return await stats(allocation_id)

    world.nomad.stats = slow_stats
    await sizing.run_for(60, interval=10)
    sizing.run(name="no-policy", count=200)
    await sizing.run_for(120)
    sizing.use(100, 300)
    await sizing.run_for(240)
    listed = await sizing.listed()
    assert world.term.pace.period > 12
    assert {row.Used.MemoryMB for row in listed.Tasks if row.Job != "no-policy"} == {300}
    assert "no stats calls to spare" in listed.Notes[0]
