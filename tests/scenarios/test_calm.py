"""Calm groups in a fleet that is over --nomad-stats-rate: fewer decisions, and nothing missed for it."""

import asyncio
import random
from collections import Counter
from itertools import pairwise

import pytest

from devcluster.jobs import group, job, policy
from sherpa_py.kinds.group.decide import decision
from sherpa_py.kinds.group.decide.calm import LONGEST_CALM
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError
from sherpa_py.replay.again import replay
from sherpa_py.replay.reading import read_record
from sherpa_py.web.records import record_of
from tests.support.fake_nomad import use
from tests.support.replays import written_at_once
from tests.support.virtual import standard

pytestmark = pytest.mark.looptime

GROUPS = 12
SIZE = 10
INTERVAL = 10
RATE = 2 * GROUPS / INTERVAL  # 1.8 of each group's ten in an interval
ROTATION = 6 * INTERVAL
DELAY = 120
KEY = TargetKey("default", "job-0", "web")
THRESHOLDS = standard(min_count=5, max_count=20, scale_in_delay=DELAY)
TARGET = policy(min_count=5, max_count=20, scale_in_delay=DELAY, target_cpu_percentage=60)
BOTH_KINDS = pytest.mark.parametrize("meta", [THRESHOLDS, TARGET], ids=["thresholds", "target"])


class Fleet:
    """Every allocation uses 50%, unless `load` has its job or its ID. The first job is the one under test."""

    def __init__(self, world):
        self.world = world
        self.load = {}
        self.asked = []  # when each of the first job's allocations was

    def answer(self, allocation):
        if allocation["JobID"] == KEY.job:
            self.asked.append((self.world.now(), allocation["ID"]))
        percent = self.load.get(allocation["ID"], self.load.get(allocation["JobID"], 50))
        return percent if isinstance(percent, Exception) else use(percent, memory=min(percent, 50))

    async def start(self, meta=THRESHOLDS, rate=RATE, age=3600):
        random.seed(0)
        self.world.nomad.run(job(KEY.job, group("web", SIZE, meta)), age=age)
        for number in range(1, GROUPS):
            self.world.nomad.run(job(f"job-{number}", group("web", SIZE, THRESHOLDS)))
        self.world.nomad.usage = self.answer
        await self.world.run_for(2 * ROTATION, stats_rate=rate)

    @property
    def evaluation(self):
        return self.world.term.report(KEY).evaluation

    async def decisions_in(self, seconds):
        """The times of the decisions."""
        before = self.evaluation.time
        times = set()
        for _ in range(seconds):
            await self.world.run_for(1)
            times.add(self.evaluation.time)
        return sorted(times - {before})

    async def seconds_until(self, condition, at_most=3600):
        for seconds in range(at_most):
            if condition():
                return seconds
            await self.world.run_for(1)
        raise AssertionError(f"it did not happen in {at_most} s")

    async def just_after_a_calm_decision(self):
        before = self.evaluation.time
        await self.seconds_until(lambda: self.evaluation.time > before and self.evaluation.decision.why.calm)

    def is_scaled(self):
        return self.world.nomad.count(KEY.job) != SIZE


@pytest.fixture
def fleet(world):
    return Fleet(world)


@BOTH_KINDS
async def test_a_calm_group_is_decided_once_a_minute_and_sampled_in_every_interval(fleet, meta):
    await fleet.start(meta)
    fleet.asked.clear()
    decided = await fleet.decisions_in(5 * LONGEST_CALM)
    assert len(decided) == 5
    assert max(later - earlier for earlier, later in pairwise(decided)) == pytest.approx(LONGEST_CALM, abs=2)
    times = [at for at, _ in fleet.asked]
    assert max(later - earlier for earlier, later in pairwise(times)) < 1.1 * INTERVAL
    turns = Counter(name for _, name in fleet.asked)
    assert len(turns) == SIZE
    assert max(turns.values()) - min(turns.values()) <= 1


async def test_an_idle_group_at_its_floor_is_calm_too(world, fleet):
    fleet.load[KEY.job] = 5
    await fleet.start(standard(min_count=SIZE, max_count=20))
    assert len(await fleet.decisions_in(2 * LONGEST_CALM)) == 2
    assert world.reason(KEY) is Reason.AT_MIN


async def test_explain_says_until_when_and_for_what_use_the_group_is_calm(world, fleet):
    await fleet.start()
    assert "or if CPU is under 30% or CPU reaches 63% or memory" in str(world.explain(KEY))


@BOTH_KINDS
async def test_a_calm_decision_replays_with_its_bands(world, fleet, meta):
    with written_at_once():
        await fleet.start(meta)
        record = await record_of(world.term, (KEY,), "latest")
    again = replay(read_record(record.file()))
    assert again.differences == []
    assert again.report.evaluation.decision.why.calm.cpu == fleet.evaluation.decision.why.calm.cpu


@pytest.mark.parametrize(
    ("start", "percent"),
    [
        pytest.param({"rate": 0}, 50, id="within the budget"),
        pytest.param({}, 65, id="near a scale-out"),
        pytest.param({"meta": standard(max_count=SIZE)}, 95, id="overloaded at its ceiling"),
        pytest.param({"meta": standard(max_count=20, scale_in_delay=3600)}, 5, id="in a scale-in's delay"),
        pytest.param({"age": 60}, 50, id="young enough to be booting"),
    ],
)
async def test_a_group_that_is_not_calm_is_decided_in_every_interval(fleet, start, percent):
    fleet.load[KEY.job] = percent
    await fleet.start(**start)
    assert len(await fleet.decisions_in(6 * INTERVAL)) >= 5


@BOTH_KINDS
@pytest.mark.parametrize("percent", [80, 300])
async def test_a_surge_is_acted_on_at_the_next_tick(fleet, meta, percent):
    await fleet.start(meta)
    await fleet.just_after_a_calm_decision()
    fleet.load[KEY.job] = percent
    assert await fleet.seconds_until(fleet.is_scaled) <= INTERVAL + 5


async def test_the_decision_that_a_sample_calls_for_takes_no_second_one(fleet):
    await fleet.start(standard(max_count=SIZE))
    await fleet.just_after_a_calm_decision()
    fleet.load[KEY.job] = 95
    fleet.asked.clear()
    assert len(await fleet.decisions_in(INTERVAL + 1)) == 1
    assert 1 <= len(fleet.asked) <= 2
    assert fleet.evaluation.basis.inputs.seen.coverage.asked == len(fleet.asked)
    assert fleet.evaluation.basis.inputs.seen.rise > 1.5


async def test_a_creep_that_no_one_sample_shows_ends_the_calm_once_the_mean_leaves_the_band(fleet):
    fleet.load[KEY.job] = 32
    await fleet.start()
    await fleet.just_after_a_calm_decision()
    fleet.load[KEY.job] = 27.5  # Five of these take the mean under 30.
    fleet.asked.clear()
    decided = await fleet.decisions_in(4 * INTERVAL)
    fifth_at, _ = fleet.asked[4]
    assert decided[0] == pytest.approx(fifth_at, abs=1)


async def test_a_rise_that_is_no_surge_has_more_of_the_group_asked_and_needs_no_decision(fleet):
    fleet.load[KEY.job] = 35
    await fleet.start()
    await fleet.just_after_a_calm_decision()
    fleet.load[KEY.job] = 55
    fleet.asked.clear()
    assert await fleet.decisions_in(2 * INTERVAL + 1) == []
    assert len(fleet.asked) > 4  # Without the rise, it is at most two at each tick.


@pytest.mark.parametrize("answer", [NomadError("no path", 500), NomadError("slow down", 429)])
async def test_a_missing_sample_ends_the_calm_at_once(world, fleet, answer):
    await fleet.start()
    await fleet.just_after_a_calm_decision()
    fleet.load[KEY.job] = answer
    assert len(await fleet.decisions_in(3 * INTERVAL + 1)) == 3
    assert world.term.report(KEY).troubled


async def test_an_allocation_that_fails_ends_the_calm_at_the_next_tick(world, fleet):
    await fleet.start()
    await fleet.just_after_a_calm_decision()
    world.nomad.update(world.nomad.of(KEY.job_key)[0], ClientStatus="failed")
    await world.run_for(INTERVAL + 1)
    assert "failing" in world.findings(KEY)


async def test_a_kill_for_memory_ends_the_calm_at_once(world, fleet):
    await fleet.start()
    await fleet.just_after_a_calm_decision()
    world.nomad.kill(world.nomad.of(KEY.job_key)[0], delay=0)
    await world.run_for(1)
    assert "its last reading was 500 MiB" in world.findings(KEY)["out_of_memory"]


async def test_a_fleet_that_comes_within_the_budget_has_no_calm_group_left(world, fleet):
    await fleet.start()
    await fleet.just_after_a_calm_decision()
    for number in range(1, GROUPS):
        world.nomad.purge(TargetKey("default", f"job-{number}", "web").job_key)
    assert len(await fleet.decisions_in(3 * INTERVAL + 1)) == 3
    assert not world.term.report(KEY).description.estimated


async def test_a_group_that_another_comes_to_overflow_into_is_no_longer_calm(world, fleet):
    await fleet.start()
    await fleet.just_after_a_calm_decision()
    world.nomad.run(job("short", group("web", 1, standard(overflow_job=KEY.job, overflow_group="web"))))
    assert len(await fleet.decisions_in(3 * INTERVAL + 1)) == 3


@BOTH_KINDS
@pytest.mark.parametrize("calm", [True, False], ids=["calm", "decided in every interval"])
async def test_a_fall_is_followed_after_its_whole_delay_and_little_later(fleet, monkeypatch, meta, calm):
    if not calm:
        monkeypatch.setattr(decision, "calm_of", lambda *_: None)
    await fleet.start(meta)
    fleet.load[KEY.job] = 5
    assert DELAY < await fleet.seconds_until(fleet.is_scaled) <= DELAY + ROTATION


async def test_time_in_which_a_group_was_calm_does_not_count_as_low_load(world, fleet):
    fleet.load[KEY.job] = 5
    await fleet.start(standard(min_count=SIZE, max_count=20, scale_in_delay=DELAY))
    await world.run_for(2 * DELAY)
    world.nomad.run(job(KEY.job, group("web", SIZE, THRESHOLDS)))
    assert await fleet.seconds_until(fleet.is_scaled) >= DELAY


async def test_a_surge_in_a_calm_group_goes_ahead_of_its_siblings_scale_in(world):
    quiet = standard(min_count=5, max_count=20)
    worker = policy(min_count=1, target_query="need", target_query_value=1, scale_in_delay=0, cooldown=0)
    world.nomad.run(job("shop", group("web", 10, quiet), group("worker", 5, worker)))
    for number in range(11):
        world.nomad.run(job(f"job-{number}", group("web", 10, quiet)))
    world.nomad.deploy_time = 120
    load = {"shop": 50}
    world.nomad.usage = lambda allocation: use(load.get(allocation["JobID"], 50))
    answer_at_once = world.nomad.stats

    async def answer_slowly(name):
        await asyncio.sleep(0.1)
        return await answer_at_once(name)

    world.nomad.stats = answer_slowly
    world.queries["need"] = 5
    await world.run_for(145, stats_rate=2.4)
    load["shop"], world.queries["need"] = 200, 1
    await world.run_for(20)
    assert (world.nomad.counts(), world.nomad.counts(group="worker")) == ([11], [])
