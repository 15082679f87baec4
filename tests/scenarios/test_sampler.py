"""What the engine asks of Nomad, and when, in virtual time."""

import asyncio
import random
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from devcluster.jobs import group, job, policy
from sherpa_py.cluster.cache import BETWEEN_PAGES, RELIST_EVERY
from sherpa_py.core.pace import BUNCH, LONGEST_BATCH
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.feeds import STREAM_SILENCE
from sherpa_py.nomad.model import JobSeen, NomadError
from sherpa_py.support.tasks import monotonic
from tests.support.fake_nomad import FakeNomad, use
from tests.support.virtual import standard

pytestmark = pytest.mark.looptime


class Nodes(FakeNomad):
    """Its nodes can be slow, or hang."""

    connections = 16

    def __init__(self, now):
        super().__init__(now)
        self.latency = 0.01
        self.chance = random.Random(0)
        self.hanging = set()
        self.asked = defaultdict(list)
        self.open = self.most_open = self.hung = 0

    def spread(self, jobs, count=2, node_of=lambda number, index: (number + index) % 10):
        for number in range(jobs):
            for allocation in self.of(self.run(job(f"job-{number}", group("web", count, standard())))):
                self.update(allocation, NodeName=f"node-{node_of(number, allocation['index'])}")

    def jobs_on(self, *nodes):
        return {a["JobID"] for a in self.allocs.values() if a["NodeName"] in nodes}

    async def stats(self, allocation_id):
        self.asked[allocation_id].append(monotonic())
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        hangs = bool(self.hanging & {allocation_id, self.allocs[allocation_id]["NodeName"]})
        self.hung += hangs
        try:
            await asyncio.sleep(10**6 if hangs else self.latency * self.chance.uniform(0.8, 1.2))
            return await super().stats(allocation_id)
        finally:
            self.open -= 1
            self.hung -= hangs

    def gaps(self, jobs=None):
        """For each allocation of these jobs, the times between its stats calls."""
        chosen = [name for name, a in self.allocs.items() if jobs is None or a["JobID"] in jobs]
        return [[b - a for a, b in pairwise(self.asked[name])] for name in chosen]

    def forget(self):
        self.asked.clear()
        self.calls.clear()


@pytest.fixture
def nomad(world):
    world.nomad = Nodes(world.now)
    return world.nomad


def answering(world, job_id):
    usage = world.term.report(TargetKey("default", job_id, "web")).evaluation.basis.inputs.seen.census.cpu
    return getattr(usage, "answering", 0)


async def test_steady_state_is_one_stats_call_each_and_a_re_list_a_minute(world, nomad, monkeypatch):
    nomad.spread(3)
    await world.run_for(25)
    writes = world.watch_writes(monkeypatch)
    nomad.forget()
    await world.run_for(180)

    assert Counter(nomad.calls) == {"stats": 6 * 18, "jobs": 3, "allocations": 3, "deployments": 3}
    assert writes == []


async def test_a_long_re_list_pauses_between_pages_and_loses_nothing_that_happens_meanwhile(world, nomad):
    nomad.pages = 201
    key = world.shop(2)
    await world.run_for(15)
    assert answering(world, "shop") == 2  # the first listing made no pause

    await world.run_for(RELIST_EVERY)
    nomad.forget()
    world.shop(3)
    await world.run_for(200 * BETWEEN_PAGES - 20)
    assert "deployments" not in nomad.calls
    assert answering(world, "shop") == 3
    await world.run_for(20)
    assert "deployments" in nomad.calls
    assert answering(world, "shop") == len(nomad.of(key)) == 3


async def test_a_long_re_list_hurries_once_the_event_stream_is_lost(world, nomad):
    nomad.pages = 2001
    world.shop(2)
    await world.run_for(RELIST_EVERY + 5)
    nomad.stream = "silent"
    world.shop(3)
    await world.run_for(2 * STREAM_SILENCE + 20)
    assert answering(world, "shop") == 3


async def test_calls_are_spread_over_the_interval(world, nomad):
    nomad.spread(20, count=BUNCH)
    await world.run_for(0.6)
    nomad.forget()
    await world.run_for(10)

    each_second = Counter(int(at) % 10 for times in nomad.asked.values() for at in times)
    assert len(each_second) == 10
    assert max(each_second.values()) <= 3 * BUNCH


async def test_a_small_fleet_is_read_all_at_once_until_it_grows(world, nomad):
    def seconds_with_calls():
        return {int(at) % 10 for times in nomad.asked.values() for at in times[-1:]}

    nomad.spread(4, count=BUNCH)
    await world.run_for(25)
    assert len(seconds_with_calls()) == 1

    nomad.run(job("more", group("web", BUNCH, standard())))
    await world.run_for(40)
    assert len(seconds_with_calls()) == 5
    assert max(gap for gaps in nomad.gaps() for gap in gaps) < 15.5


async def test_the_spread_becomes_even_again_after_jobs_leave_and_no_interval_jumps(world, nomad):
    for number in range(20):
        nomad.run(job(f"job-{number}", group("web", BUNCH, standard(max_count=BUNCH))))
    await world.run_for(15)
    kept = {f"job-{number}" for number in (0, 5, 10, 13, 18)}  # all in the first fifth of the interval
    for key in [key for key in nomad.registered if key.job not in kept]:
        nomad.purge(key)
    await world.run_for(15)
    nomad.forget()
    await world.run_for(400)

    assert all(gap == pytest.approx(10, abs=0.5) for gaps in nomad.gaps() for gap in gaps)
    last = sorted(max(nomad.asked[a["ID"]][-1] for a in nomad.of(key)) for key in nomad.registered)
    assert [b - a for a, b in pairwise(last)] == pytest.approx([2] * 4, abs=0.2)


def decided_at(world):
    return {key.job: group.evaluation.time - world.epoch for key, group in world.term.reports.items()}


def waits(world, nomad):
    """For each job, the time from its last stats call to the decision on it."""
    asked = defaultdict(list)
    for name, times in nomad.asked.items():
        asked[nomad.allocs[name]["JobID"]] += times
    return {name: at - max(t for t in asked[name] if t <= at) for name, at in decided_at(world).items()}


async def test_a_small_fleet_decides_as_soon_as_it_has_its_readings(world, nomad):
    nomad.spread(20, count=BUNCH)
    await world.run_for(25)

    assert max(waits(world, nomad).values()) < 3 * nomad.latency


@pytest.mark.long
async def test_a_large_fleet_decides_in_batches_that_wait_for_no_hung_node(world, nomad):
    nomad.spread(50, count=BUNCH, node_of=lambda number, index: f"{number}-{index}")
    await world.run_for(20, interval=2.5)
    assert len(set(decided_at(world).values())) <= 2.5 / LONGEST_BATCH + 1

    nomad.hanging = {"node-7-0"}
    others = {f"job-{number}" for number in range(50)} - {"job-7"}
    for _ in range(3):
        await world.run_for(2.5)
        waited = waits(world, nomad)
        assert max(waited[name] for name in others) < LONGEST_BATCH + 3 * nomad.latency
    assert {answering(world, name) for name in others} == {BUNCH}
    assert answering(world, "job-7") == BUNCH - 1
    assert all(gap == pytest.approx(2.5, abs=0.2) for gaps in nomad.gaps(others) for gap in gaps[-3:])


@pytest.mark.parametrize("stream", ["open", "refused"])
async def test_a_job_is_fetched_only_when_it_has_changed(world, nomad, stream):
    nomad.stream = stream
    nomad.spread(5)
    await world.run_for(130)
    assert nomad.calls.count("job") == 5

    nomad.run(job("job-3", group("web", 2, standard(max_count=9))))
    await world.run_for(130)
    assert nomad.calls.count("job") == 6


async def test_old_events_that_a_new_stream_replays_fetch_nothing(world, nomad):
    key = world.shop(2)
    old = nomad.registered[key].modify_index
    world.shop(3)
    await world.run_for(15)
    nomad.forget()
    nomad._publish(JobSeen(key, old))
    await world.run_for(5)

    assert "job" not in nomad.calls


async def test_only_groups_that_a_nomad_metric_can_affect_are_sampled(world, nomad):
    world.queries["up"] = 2
    metas = {
        "sampled": standard(),
        "no-policy": None,
        "disabled": standard(enabled="false"),
        "invalid": standard(max_count="one"),
        "bounds-only": policy(),
        "query-only": policy(target_query="up", target_query_value=1),
    }
    nomad.run(job("shop", *(group(name, 2, meta) for name, meta in metas.items())))
    nomad.run(job("batch", group("web", 2, standard()), Type="batch"))
    await world.run_for(40)

    assert {nomad.allocs[name]["Name"] for name in nomad.asked} == {"shop.sampled[0]", "shop.sampled[1]"}


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_it_backs_off_while_nomad_refuses_and_then_recovers(world, nomad, status):
    nomad.spread(10)
    await world.run_for(15)
    nomad.usage = lambda allocation: NomadError(f"Nomad answered {status}", status)
    await world.run_for(60)
    nomad.forget()
    await world.run_for(120)

    assert 0 < nomad.calls.count("stats") <= 20 * 12 / 2
    assert {watched.reason for watched in world.term.reports.values()} == {Reason.NO_DATA}
    nomad.usage = lambda allocation: use(50)
    await world.run_for(41)
    assert [answering(world, f"job-{number}") for number in range(10)] == [2] * 10


async def test_hung_nodes_hold_up_only_their_own_groups(world, nomad):
    nomad.spread(60)
    await world.run_for(15)
    nomad.forget()
    nomad.hanging = {"node-0", "node-5"}
    await world.run_for(60)

    hit = nomad.jobs_on(*nomad.hanging)
    others = {f"job-{number}" for number in range(60)} - hit
    for gaps in nomad.gaps(others):
        assert len(gaps) in (5, 6)  # a job that is moving earlier can fit one more into the minute
        assert gaps == pytest.approx([10] * len(gaps), abs=0.5)
    assert {answering(world, name) for name in others} == {2}
    assert {answering(world, name) for name in hit} == {1}
    for _ in range(20):
        await world.run_for(0.5)
        assert nomad.hung <= 2 * nomad.connections // 8


@pytest.mark.parametrize("node", ["node-0", "node-4", "node-6"])
async def test_a_node_that_answers_again_is_read_again_while_others_still_hang(world, nomad, node):
    nomad.spread(50)
    nomad.hanging = {"node-0", "node-2", "node-4", "node-6"}
    await world.run_for(120)
    nomad.hanging.remove(node)
    await world.run_for(60)

    assert {answering(world, name) for name in nomad.jobs_on(node)} == {2}


async def test_hung_allocations_do_not_hide_the_others_on_their_node(world, nomad):
    nomad.spread(20, node_of=lambda number, index: 0)
    await world.run_for(15)
    nomad.hanging = {name for name, a in nomad.allocs.items() if a["JobID"] in ("job-3", "job-4")}
    await world.run_for(60)

    for _ in range(12):
        await world.run_for(10)
        assert [n for n in range(20) if answering(world, f"job-{n}") < 2] == [3, 4]


async def test_a_nomad_that_is_slow_everywhere_is_still_read(world, nomad):
    nomad.spread(10)
    await world.run_for(15)
    nomad.latency = 2
    await world.run_for(120)

    assert [answering(world, f"job-{number}") for number in range(10)] == [2] * 10


async def test_a_large_group_is_read_in_full_soon_after_every_node_hung(world, nomad):
    nomad.spread(1, count=40, node_of=lambda number, index: index)
    await world.run_for(15)
    nomad.hanging = set(nomad.allocs)
    await world.run_for(30)
    nomad.hanging = set()
    await world.run_for(41)

    assert answering(world, "job-0") == 40


@pytest.mark.long
async def test_a_fleet_too_large_for_the_interval_stretches_evenly_and_says_so(world, nomad):
    # One node has far more allocations than the rest, though no more than its connections can serve.
    nomad.spread(300, node_of=lambda number, index: number if number % 12 else 0)
    nomad.latency = 0.79  # 600 calls of 0.8 s, on 16 connections, take 30 s
    await world.run_for(60)
    nomad.forget()
    tasks = len(asyncio.all_tasks())
    await world.run_for(100)

    periods = [sum(gaps) / len(gaps) for gaps in nomad.gaps()]
    assert (min(periods), max(periods)) == pytest.approx((30, 30), rel=0.2)
    assert nomad.most_open == nomad.connections
    assert len(asyncio.all_tasks()) <= 1.1 * tasks
    (period,) = (s.value for s in world.series() if s.name == "sherpa_evaluation_period_seconds")
    assert period == pytest.approx(30, rel=0.2)
    assert [line["log_level"] for line in world.said("are stretched")] == ["warning"]

    nomad.latency = 0.01
    await world.run_for(25)
    assert len(world.said("keep their interval again")) == 1
