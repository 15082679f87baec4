"""A fleet that is too large for --nomad-stats-rate, in virtual time."""

import asyncio
import random
from collections import Counter
from unittest import mock

import pytest

from devcluster.jobs import group, job
from sherpa_py.core.housekeeping import tidy
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError
from sherpa_py.support.priority import PrioritySemaphore
from tests.support.blocks import scaling, target_value
from tests.support.fake_nomad import use
from tests.support.virtual import standard

pytestmark = [pytest.mark.looptime, pytest.mark.long]

GROUPS, SIZE, INTERVAL = 40, 10, 10
FULL_RATE = GROUPS * SIZE / INTERVAL
RATE = FULL_RATE / 5
ROTATION = 6 * INTERVAL  # 1.8 of each group's ten in an interval


class Load(dict):
    """Percent by job or allocation, and 50 for the rest. Notes when each allocation is asked."""

    def __init__(self, world):
        self.world, self.asked, self.noise, self._chance = world, [], 0, random.Random(0)

    def __call__(self, allocation):
        self.asked.append((self.world.now(), allocation["JobID"], allocation["ID"]))
        percent = self.get(allocation["ID"], self.get(allocation["JobID"], 50))
        if isinstance(percent, Exception):
            return percent
        percent += self._chance.uniform(-self.noise, self.noise)
        return use(percent, memory=min(percent, 50))

    async def during(self, seconds):
        """Each job's calls."""
        self.asked.clear()
        await self.world.run_for(seconds)
        return Counter(job for _, job, _ in self.asked)


def key(name):
    return TargetKey("default", name, "web")


def ids(world, name):
    return [allocation["ID"] for allocation in world.nomad.of(key(name).job_key)]


def scaled(world):
    return {job.job: world.nomad.counts(job.job) for job in world.nomad.events}


@pytest.fixture
async def fleet(world):
    async def start(rate=RATE, **keys):
        random.seed(0)
        meta = standard(**{"min_count": 5, "max_count": 20, "scale_in_delay": 30, **keys})
        for number in range(GROUPS):
            world.nomad.run(job(f"job-{number}", group("web", SIZE, meta)))
        world.nomad.usage = load = Load(world)
        await world.run_for(2 * ROTATION, stats_rate=rate)
        return load

    return start


@pytest.mark.parametrize("rate", [0, FULL_RATE])
async def test_within_the_budget_every_allocation_is_read_in_every_interval(world, fleet, rate):
    load = await fleet(rate)
    calls = await load.during(10 * INTERVAL)
    assert all(abs(number - 10 * SIZE) <= SIZE for number in calls.values())
    assert not any(report.description.estimated for report in world.term.reports.values())
    assert world.term.overview().notes == ()


async def test_a_calm_fleet_keeps_to_the_budget_and_every_allocation_has_its_turn(world, fleet):
    load = await fleet()
    load.noise = 10
    calls = await load.during(10 * ROTATION)
    assert 0.8 * RATE < calls.total() / (10 * ROTATION) <= RATE
    await load.during(1.5 * ROTATION)
    assert {name for _, _, name in load.asked} == world.nomad.allocs.keys()
    assert {report.reason for report in world.term.reports.values()} == {Reason.STEADY}
    assert not any(report.troubled for report in world.term.reports.values())


async def test_status_explain_and_the_metrics_say_how_much_is_read(world, fleet):
    await fleet()
    told = world.explain(key("job-3"))
    assert told["Estimated"]
    assert "of 10 running allocations read for this decision" in str(told["Explanation"])
    assert "would take 40 stats calls a second, and --nomad-stats-rate is 8" in world.term.overview().notes[0]
    figures = {sample.name: sample.value for sample in world.series()}
    assert (figures["sherpa_stats_rate_needed"], figures["sherpa_stats_rate_budget"]) == (FULL_RATE, RATE)
    assert 0.7 < figures["sherpa_stats_budget_use_ratio"] < 1.1


async def test_small_groups_and_those_near_a_decision_get_more(world, fleet):
    world.nomad.run(job("small", group("web", 1, standard())))
    load = await fleet()
    load["job-0"] = 67
    await world.run_for(2 * ROTATION)
    calls = await load.during(20 * INTERVAL)
    assert calls["small"] >= 19
    assert calls["job-0"] > 3 * calls["job-1"]


async def test_a_surge_is_acted_on_within_two_intervals_and_on_a_full_reading(world, fleet):
    load = await fleet()
    load["job-7"], last_read, members = 95, [], ids(world, "job-7")
    world.nomad.before_scale = lambda: last_read.append(
        (world.now(), {name: at for at, _, name in load.asked if name in members})
    )
    await load.during(2 * INTERVAL)
    assert scaled(world) == {"job-7": [11]}
    [(now, read)] = last_read
    assert read.keys() == set(members)
    assert min(read.values()) > now - 5


async def test_a_full_reading_overtakes_a_rotation_that_fills_the_connections(world, fleet):
    answer = world.nomad.stats

    async def slowly(allocation):
        await asyncio.sleep(0.8)
        return await answer(allocation)

    # They carry a third of what the rotation plans.
    world.nomad.connections, world.nomad.stats = 2, slowly
    load = await fleet()
    assert world.term.pace.period > 2 * INTERVAL
    load["job-7"] = 95
    await load.during(2 * ROTATION)
    asked = [at for at, name, _ in load.asked if name == "job-7"]
    assert asked[SIZE - 1] - asked[0] < 1.5 * INTERVAL < world.term.pace.period
    assert scaled(world) == {"job-7": [11]}


@pytest.mark.parametrize("place", range(0, SIZE, 3))
async def test_one_hot_allocation_is_found_within_a_rotation_and_an_interval(world, fleet, place):
    load = await fleet()
    load[ids(world, "job-7")[place]] = 400
    await world.run_for(ROTATION + INTERVAL)
    assert scaled(world) == {"job-7": [11]}


async def test_a_hot_allocation_that_leaves_the_mean_low_scales_nothing_and_costs_little(world, fleet):
    load = await fleet()
    load[ids(world, "job-7")[0]] = 120
    await world.run_for(3 * ROTATION)
    calls = await load.during(30 * INTERVAL)
    assert not scaled(world)
    assert calls["job-7"] < 30 * SIZE / 2


async def test_idle_ones_that_were_asked_do_not_scale_in_a_group_whose_others_are_busy(world, fleet):
    load = await fleet()
    load.update(dict.fromkeys(ids(world, "job-7"), 0) | dict.fromkeys(ids(world, "job-7")[-2:], 250))
    await world.run_for(10 * ROTATION)
    assert not scaled(world)


async def test_a_silent_allocation_holds_a_scale_in_as_it_does_with_no_budget(world, fleet):
    load = await fleet()
    load.update({"job-7": 5, "job-8": 5} | dict.fromkeys(ids(world, "job-7")[:4], NomadError("no path", 500)))
    await world.run_for(4 * ROTATION)
    assert scaled(world).keys() == {"job-8"}
    report = world.term.report(key("job-7"))
    assert (report.reason, "no path" in str(world.explain(key("job-7")))) == (Reason.NO_DATA, True)


async def test_in_a_mass_surge_all_are_served_most_overloaded_first_and_the_rotation_goes_on(world, fleet):
    load = await fleet(cooldown=3600)
    tiers = {percent: [f"job-{n}" for n in range(at, 24, 3)] for at, percent in enumerate((100, 200, 400))}
    load.update({name: percent for percent, names in tiers.items() for name in names})
    calls = await load.during(ROTATION)
    assert all(calls[f"job-{number}"] >= 3 for number in range(24, GROUPS))
    assert calls.total() < 1.2 * RATE * ROTATION
    await world.run_for(3 * ROTATION)
    assert scaled(world) == {name: [11] for name in load}
    when = {
        percent: sorted(world.nomad.events[key(name).job_key]["web"][0].time for name in names)
        for percent, names in tiers.items()
    }
    # A few of each tier are met before the line has formed.
    assert when[400][-1] < when[200][3]
    assert when[200][-1] < when[100][3]


@pytest.mark.parametrize("keys", [{"max_count": SIZE}, {"dry_run": "true"}, {"cooldown": 7200}])
async def test_a_group_that_cannot_act_asks_for_no_full_reading(world, fleet, keys):
    load = await fleet(**keys)
    load.update({f"job-{number}": 95 for number in range(GROUPS)})
    await world.run_for(10 * ROTATION)
    before, whole = scaled(world), []
    for _ in range(10):
        await world.run_for(INTERVAL)
        whole += [report for report in world.term.reports.values() if not report.description.estimated]
    assert not whole
    assert scaled(world) == before


@pytest.mark.parametrize("rate", [1, RATE, FULL_RATE * 0.9])
async def test_a_whole_fleet_that_is_idle_scales_in_within_the_bound(world, fleet, rate):
    load = await fleet(rate, cooldown=86400)
    load.update({f"job-{number}": 5 for number in range(GROUPS)})
    bound, rotation = world.engine.budget.longest_wait(INTERVAL), SIZE * max(INTERVAL, 2.2 * GROUPS / rate)
    for _ in range(round((rotation + 30 + bound) / INTERVAL)):
        await world.run_for(INTERVAL)
        assert not any(report.troubled for report in world.term.reports.values())
    assert scaled(world) == {name: [SIZE - 1] for name in load}


async def test_a_large_group_among_many_small_ones_has_its_rotation_within_the_bound(world):
    small, large, rate = 30, 20, 2
    for number in range(small):
        world.nomad.run(job(f"job-{number}", group("web", 1, standard())))
    world.nomad.run(job("large", group("web", large, standard(max_count=large))))
    world.nomad.usage = load = Load(world)
    await world.run_for(ROTATION, stats_rate=rate)
    await load.during(large * 2.2 * (small + 1) / rate)
    assert {name for _, _, name in load.asked} >= set(ids(world, "large"))


async def test_a_group_whose_reading_is_overdue_is_troubled(world, fleet, monkeypatch):
    async def never(rank, patience):
        await asyncio.sleep(patience)
        return False

    load = await fleet()
    monkeypatch.setattr(world.engine.budget, "turn", never)
    load["job-7"] = 95
    await world.run_for(world.engine.budget.longest_wait(INTERVAL))
    assert not world.findings(key("job-7"))
    await world.run_for(ROTATION)
    assert list(world.findings(key("job-7"))) == ["reading_overdue"]
    assert "raise --nomad-stats-rate" in str(world.explain(key("job-7"))["Remedies"])

    monkeypatch.undo()
    await world.run_for(ROTATION)
    assert (scaled(world), world.findings(key("job-7"))) == ({"job-7": [SIZE + 1]}, {})


async def test_a_check_that_reads_another_group_keeps_to_the_budget_and_starves_nobody(world):
    rate, query = 5, "taskgroup_avg_cpu-allocated/web/large@default"
    follow = target_value("load", 50.0, source="nomad-apm", query=query)
    world.nomad.run(job("large", group("web", 40)))
    world.nomad.run(job("reader", group("web", 2, Scaling=scaling(follow, high=4, evaluation_interval="1s"))))
    world.nomad.run(job("shop", group("web", 3, standard(max_count=4))))
    world.nomad.usage = load = Load(world)
    await world.run_for(60, stats_rate=rate, interval=1, block_policies=True)
    assert (await load.during(60)).total() <= rate * 60
    assert not scaled(world)

    load["shop"] = 95
    await world.run_for(10)
    assert scaled(world) == {"shop": [4]}

    load["large"], last_read = 100, []
    world.nomad.before_scale = lambda: last_read.extend(
        name for at, _, name in load.asked if at > world.now() - 3
    )
    await world.run_for(60)
    assert scaled(world)["reader"][0] > 2
    assert set(last_read) >= set(ids(world, "large"))

    world.nomad.purge(key("reader").job_key)
    await world.run_for(10)
    assert world.engine.budget.needed == pytest.approx(4)


async def test_a_group_that_goes_gives_its_share_back(world, fleet):
    await fleet()
    for number in range(8, GROUPS):
        world.nomad.purge(key(f"job-{number}").job_key)
    await world.run_for(3 * INTERVAL)
    assert world.engine.budget.needed == pytest.approx(RATE)
    assert not any(report.description.estimated for report in world.term.reports.values())


async def test_a_line_serves_the_lowest_rank_and_outlives_those_that_leave():
    line, served = PrioritySemaphore(1), []

    async def wait(rank):
        async with line.turn(rank):
            served.append(rank)

    await line.acquire(0)
    waiting = {rank: asyncio.create_task(wait(rank)) for rank in (5, 1, 4, 2, 3)}
    await asyncio.sleep(0)
    waiting[1].cancel()
    line.release()
    waiting[2].cancel()  # just as its turn has come
    await asyncio.gather(*waiting.values(), return_exceptions=True)
    await wait(6)
    assert served == [3, 4, 5, 6]


async def test_a_mass_surge_does_not_have_the_whole_store_tidied_at_every_action(world, fleet):
    load = await fleet(rate=0)
    load.update({f"job-{number}": 200 for number in range(GROUPS)})
    with mock.patch("sherpa_py.core.term.tidy", wraps=tidy) as tidying:
        await world.run_for(20)
    assert len(scaled(world)) == GROUPS
    assert 1 <= tidying.call_count <= 4
