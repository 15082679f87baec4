"""Policies in scaling blocks, on the whole engine in virtual time."""

from itertools import pairwise

import pytest

from devcluster.jobs import group, job, policy
from devcluster.workers import DRAIN_PORT
from sherpa_py.kinds.group.live.drain import SHORTEST_LEASE, Drainer
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.autoscaler.sources import BLOCKS_FLAG
from tests.support.blocks import check, scaling, shop, target_value, threshold
from tests.support.fake_nomad import use
from tests.support.virtual import WEB

pytestmark = pytest.mark.looptime
ON = {"block_policies": True}
FOLLOW = check("need", "pass-through")


def own(query, target):
    return target_value("own", target, source="nomad-apm", query=query)


def told(world, title):
    return next(s["Sentences"] for s in world.explain()["Explanation"] if s["Title"] == title)


async def test_blocks_are_left_alone_until_the_flag_that_status_names_is_given(world):
    world.nomad.run(shop(scaling(FOLLOW)))
    world.queries["need"] = 5
    await world.run_for(30)
    assert world.nomad.counts() == []
    assert [p for p in world.problems() if BLOCKS_FLAG in p and "shop:web" in p]
    (of_the_policy,) = told(world, "Policy")
    assert "has a scaling block" in of_the_policy
    assert BLOCKS_FLAG in of_the_policy
    await world.stop()
    await world.run_for(30, **ON)
    assert (world.nomad.counts(), world.problems()) == ([5], [])


async def test_meta_wins_over_the_block_and_explain_says_so(world):
    world.nomad.run(shop(scaling(FOLLOW), meta=policy(min_count=3, max_count=9)))
    world.queries["need"] = 8
    await world.run_for(30, **ON)
    assert world.nomad.counts() == [3]
    assert "It takes the place of the policy in the job's scaling block." in told(world, "Policy")


@pytest.mark.parametrize("restart", [False, True])
async def test_the_last_action_picks_the_cooldown_for_both_directions(world, restart):
    async def after(seconds, need):
        world.queries["need"] = need
        if restart:
            await world.stop()
        await world.run_for(seconds, **ON)
        return world.nomad.count()

    world.nomad.run(shop(scaling(FOLLOW, cooldown="5m", cooldown_on_scale_up="1m")))
    assert await after(5, need=6) == 6
    assert await after(45, need=3) == 6
    assert await after(25, need=3) == 3
    assert await after(270, need=9) == 3
    assert world.reason() is Reason.COOLDOWN
    assert await after(45, need=9) == 9


@pytest.mark.parametrize(("interval", "times"), [("2s", 150), ("10s", 30), ("150s", 2)])
async def test_each_policy_has_its_own_interval(world, interval, times):
    asked = []

    async def read(signal):
        asked.append((signal.window, signal.offset))
        return 2

    world.queries.read = read
    windowed = check("need", "pass-through", query_window="5m", query_window_offset="30s")
    world.nomad.run(shop(scaling(windowed, evaluation_interval=interval)))
    await world.run_for(11, **ON)
    asked.clear()
    for _ in range(10):
        await world.run_for(30)
        assert not world.engine.stuck
    assert asked == [(300, 30)] * times


async def test_dry_run_changes_nothing(world):
    world.nomad.run(shop(scaling(FOLLOW, target=[{"nomad-target": [{"dry-run": True}]}])))
    world.queries["need"] = 5
    await world.run_for(30, **ON)
    assert (world.reason(), world.nomad.counts()) == (Reason.DRY_RUN, [])
    assert 'from 2 to 5, because the check "need" is 5' in world.sentence()


@pytest.mark.parametrize(
    ("metric", "low", "high"),
    [
        ("cpu", 2, 6),
        ("cpu-allocated", 20, 60),
        ("memory", 100 * 2**20, 300 * 2**20),
        ("memory-allocated", 10, 30),
    ],
)
async def test_nomad_apm_gives_every_figure_of_the_group_itself(world, metric, low, high):
    checks = [
        threshold(op, {"upper_bound": 0, "delta": 1}, source="nomad-apm", query=f"{op}_{metric}")
        for op in ("min", "max", "sum", "avg")
    ]
    world.nomad.run(shop(scaling(*checks)))
    world.nomad.usage = lambda a: use(60, 30) if a["index"] else use(20, 10)
    await world.run_for(15, **ON)
    report = world.term.report(WEB)
    read = [vote.value for vote in report.evaluation.decision.why.votes]
    assert read == pytest.approx([low, high, low + high, (low + high) / 2])
    assert report.usage == pytest.approx({"cpu": 40, "memory": 20})


@pytest.mark.parametrize("on_error", ["", "ignore"])
@pytest.mark.parametrize("query", ["avg_cpu-allocated", "max_cpu-allocated"])
async def test_a_silent_allocation_never_argues_for_a_scale_in(world, query, on_error):
    world.nomad.run(shop(scaling(own(query, 70), FOLLOW, on_check_error=on_error), count=4))
    world.queries["need"] = 1
    world.nomad.usage = lambda a: use(1) if a["index"] else NomadError("gone", 500)
    await world.run_for(60, **ON)
    assert (world.nomad.counts(), world.reason()) == ([], Reason.NO_DATA)
    world.nomad.usage = lambda a: use(140) if a["index"] else NomadError("gone", 500)
    await world.run_for(15)
    assert world.nomad.counts() == [8]


async def test_warming_allocations_are_capacity_and_give_no_reading(world):
    world.nomad.run(shop(scaling(own("avg_cpu", 7), cooldown="1s")))
    world.nomad.usage = lambda a: use(140 if a["index"] < 2 else 0)
    await world.run_for(28, **ON)
    assert (world.nomad.counts(), world.reason()) == ([4], Reason.STARTING)


async def test_a_block_can_scale_a_group_of_its_own_job_alone(world):
    def aimed(**at):
        return scaling(FOLLOW, target=[{"nomad-target": [at]}])

    world.queries["need"] = 5
    world.nomad.run(job("bank", group("web", 2)))
    world.nomad.run(job("shop", group("web", 2, Scaling=aimed(Job="bank"))))
    world.nomad.run(job("pair", group("a", 2, Scaling=aimed(Group="b")), group("b", 2)))
    await world.run_for(30, **ON)
    assert (world.nomad.counts("bank"), world.nomad.counts()) == ([], [])
    assert world.reason() is Reason.INVALID_POLICY
    assert 'can\'t scale the job "bank"' in world.sentence()
    assert (world.nomad.counts("pair", "a"), world.nomad.counts("pair", "b")) == ([], [5])


async def test_a_sherpa_block_scales_in_place_of_checks(world):
    world.nomad.run(shop(scaling(high=30, sherpa=[{"target_query": "rps", "target_query_value": 10.0}])))
    world.queries["rps"] = 900
    await world.run_for(15, **ON)
    assert world.nomad.counts() == [30]


async def test_a_target_query_and_an_external_check_can_name_their_source(world):
    external = '{"q": {"Enabled": true, "Source": "dog", "Query": "q", "ComparisonOperator": "less-than", '
    external += '"ComparisonValue": 1, "Action": "scale-in"}}'
    keys = {"target_query": "q", "target_query_value": 1, "target_query_source": "cat"}
    world.shop(2, policy(external_checks=external, **keys))
    await world.run_for(15)
    assert 'no source "dog"' in world.sentence()
    assert 'no source "cat"' in world.sentence()


async def test_explain_says_why_a_low_check_does_not_scale_in(world):
    high, low = {"lower_bound": 70, "delta": 1}, {"upper_bound": 30, "delta": -1}
    world.nomad.run(shop(scaling(threshold("high", high), threshold("low", low))))
    world.queries.update(high=10, low=10)
    await world.run_for(15, **ON)
    assert world.sentence() == (
        'Staying at 2: the check "low" asks for 1, but a scale-in needs every check to agree.'
    )
    assert told(world, "Readings") == [
        'The check "high" is 10, and 0 of 1 recent readings are at least 70 (it acts at 1).',
        'The check "low" is 10, and 1 of 1 recent readings are under 30 (it acts at 1), '
        "which asks for a count of 1.",
    ]
    assert [line for line in told(world, "Policy") if "never scales in" in line]


async def test_a_second_sample_that_is_low_does_not_turn_a_scale_out_into_a_scale_in(world):
    readings = iter([95, 95])
    world.nomad.usage = lambda allocation: use(next(readings, 10))
    world.nomad.run(shop(scaling(own("avg_cpu-allocated", 50), evaluation_interval="1m")))
    await world.run_for(30, **ON)
    assert (world.nomad.calls.count("stats"), world.nomad.counts()) == (4, [])


async def test_a_drains_lease_is_renewed_between_a_policys_rare_evaluations(world, monkeypatch):
    asked = []

    async def answer(self, method, *where):
        asked.append(world.now())
        return 202

    monkeypatch.setattr(Drainer, "call", answer)
    world.queries["need"] = 1
    block = scaling(FOLLOW, evaluation_interval="5m", sherpa=[{"drain_port": "drain"}])
    world.nomad.run(shop(block, Networks=DRAIN_PORT))
    await world.run_for(400, **ON)
    assert world.reason() is Reason.DRAINING
    assert max(after - before for before, after in pairwise(asked)) < SHORTEST_LEASE
