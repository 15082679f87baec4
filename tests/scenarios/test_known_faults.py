"""Faults that Nomad autoscalers have shipped, each with its right answer."""

import pytest
from msgspec.structs import replace

from devcluster.jobs import group, job, policy
from sherpa_py.model.keys import TargetKey
from sherpa_py.nomad.model import NomadError
from tests.support.fake_nomad import use
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize("order", [list, reversed])
async def test_a_group_beside_one_without_a_policy_goes_in_and_out_again(world, order):
    nomad = world.nomad
    nomad.run(job("shop", *order([group("cache", 3), group("web", 2, standard())])))
    nomad.allocs = dict(order(nomad.allocs.items()))
    nomad.usage = lambda allocation: use(5)
    await world.run_for(100)
    assert nomad.counts() == [1]

    nomad.usage = lambda allocation: use(95 if allocation["TaskGroup"] == "web" else 0)
    await world.run_for(200)
    assert nomad.counts() == [1, 2]
    assert nomad.count(group="cache") == 3


ONLY_CPU_OUT = policy(min_count=1, scale_out_cpu_percentage_threshold=70)
SILENT = NomadError("Nomad answered 404: No path to node", 404)


@pytest.mark.parametrize(
    ("count", "meta", "readings", "calls", "reason"),
    [
        pytest.param(1, ONLY_CPU_OUT, [use(95)], [2], "cooldown", id="only one threshold"),
        pytest.param(3, standard(), [use(120, 26)], [4], "cooldown", id="out beats in"),
        pytest.param(2, standard(), [use(60, 26)], [], "would_overload", id="in would overload CPU"),
        pytest.param(
            2, standard(scale_out_memory_percentage_threshold=50), [use(32, 26)], [], "would_overload"
        ),
        pytest.param(4, standard(scale_out_count=2), [use(95)], [5], "at_max", id="a step is shortened"),
        pytest.param(1, standard(min_count=2), [use(40)], [2], "steady", id="below the min"),
        pytest.param(7, standard(), [use(40)], [5], "steady", id="above the max"),
        pytest.param(7, standard(), [use(55)], [6], "cooldown", id="above the max, as far as is safe"),
        pytest.param(7, standard(), [use(90)], [], "above_max", id="above the max, under load"),
        pytest.param(7, standard(), [None], [], "above_max", id="above the max, unknown"),
        pytest.param(3, standard(), [SILENT], [], "no_data", id="every call fails"),
        pytest.param(3, standard(), [None], [], "no_data", id="no tasks"),
        pytest.param(2, standard(), [use(95), SILENT], [3], "cooldown", id="one hot, one silent"),
        pytest.param(2, standard(), [use(40), None], [], "steady", id="one at 40%, one with no sample"),
        pytest.param(2, standard(), [use(5, 5), None], [], "no_data", id="one idle, one with no sample"),
        pytest.param(2, standard(), [use(50, RSS=0, Usage=90)], [3], "cooldown", id="no RSS"),
        pytest.param(2, standard(), [use(50, RSS=40, Cache=55, Usage=95)], [], "steady", id="page cache"),
        pytest.param(2, standard(), [use(50, RSS=0, Cache=55, Usage=95)], [], "steady", id="cache, no RSS"),
        pytest.param(2, standard(), [use(50, RSS=0)], [], "no_data", id="no memory figure at all"),
        pytest.param(2, standard(max_count="one"), [use(95)], [], "invalid_policy", id="unreadable value"),
        pytest.param(2, standard(enabled="no"), [use(95)], [], "disabled", id="disabled"),
    ],
)
async def test_readings_give_the_right_count(world, count, meta, readings, calls, reason):
    world.shop(count, meta)
    world.nomad.usage = lambda allocation: readings[allocation["index"] % len(readings)]
    await world.run_for(150)
    assert (world.nomad.counts(), world.reason()) == (calls, reason)


async def test_an_idle_group_at_its_min_is_never_written(world):
    key = world.shop(1)
    world.nomad.usage = lambda allocation: use(0, 1)
    await world.run_for(510)
    assert world.nomad.calls.count("stats") >= 50
    assert "scale" not in world.nomad.calls
    assert world.nomad.registered[key].version == 0
    assert [line["reason"] for line in world.logs if "reason" in line] == ["at_min"]


@pytest.mark.parametrize(
    ("answer", "cause"), [(SILENT, "No path to node"), (None, "publish_allocation_metrics")]
)
async def test_missing_stats_are_explained_once(world, answer, cause):
    world.shop(3)
    world.nomad.usage = lambda allocation: answer
    await world.run_for(600)
    assert cause in world.sentence()
    assert len(world.said(cause)) == 1


async def test_finished_allocations_do_not_dilute_the_reading(world):
    key = world.shop(3, standard(max_count=3))
    for index in range(6):
        finished = world.nomad.place(world.nomad.registered[key], "web", index, age=600)
        world.nomad.update(finished, DesiredStatus="stop", ClientStatus="complete")
    world.nomad.usage = lambda allocation: use(80 if allocation["ClientStatus"] == "running" else 0)
    await world.run_for(20)
    assert world.term.report(WEB).usage["cpu"] == pytest.approx(80)


async def test_a_start_up_spike_orders_no_more_capacity(world):
    world.shop(2, standard(cooldown=0))

    def usage(allocation):
        young = [a for a in world.nomad.allocs.values() if world.now() - a["CreateTime"] / 1e9 < 30]
        return use(200 if allocation in young else 160 / (world.nomad.count() - len(young)))

    world.nomad.usage = usage
    await world.run_for(300)
    assert world.nomad.counts() == [3]


async def test_a_cooldown_belongs_to_one_group(world):
    nomad = world.nomad
    nomad.run(job("shop", group("web", 1, standard(cooldown=600)), group("api", 1, standard(cooldown=600))))
    nomad.usage = lambda allocation: use(95 if allocation["TaskGroup"] == "web" else 50)
    await world.run_for(60)
    nomad.usage = lambda allocation: use(95)
    await world.run_for(120)
    assert (nomad.counts(), nomad.counts(group="api")) == ([2], [2])
    assert world.reason() == "cooldown"


async def test_only_the_hot_namespace_scales(world):
    for namespace in ("default", "staging"):
        world.nomad.run(job("shop", group("web", 2, standard())), namespace)
    world.nomad.usage = lambda allocation: use(95 if allocation["Namespace"] == "staging" else 50)
    await world.run_for(100)
    assert (world.nomad.counts(), world.nomad.counts(namespace="staging")) == ([], [3])


async def test_awkward_names_keep_their_cooldown_across_a_restart(world):
    world.nomad.run(job("team/api:v2", group("web:a", 1, standard(cooldown=600))))
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(60)
    await world.stop()
    world.nomad.events.clear()
    await world.run_for(60)
    assert world.nomad.count("team/api:v2", "web:a") == 2
    assert world.reason(TargetKey("default", "team/api:v2", "web:a")) == "cooldown"


async def test_a_release_that_failed_half_way_is_left_alone(world):
    nomad = world.nomad
    key = world.shop(2)
    nomad.run(job("shop", group("web", 2, standard())), age=0)
    nomad.update(nomad.of(key)[0], JobVersion=0)
    nomad.end_deployment(key, "failed")
    nomad.usage = lambda allocation: use(95)
    await world.run_for(200)
    assert (nomad.counts(), world.reason()) == ([], "failed_release")


async def test_a_release_between_the_read_and_the_call_survives(world):
    nomad = world.nomad
    key = world.shop(2, Update={"MaxParallel": 0})
    nomad.usage = lambda allocation: use(95)

    def release():
        nomad.before_scale = lambda: None
        nomad.usage = lambda allocation: use(50)
        old = nomad.registered[key]
        nomad._commit(replace(old, groups={"web": replace(old.groups["web"], count=4)}))

    nomad.before_scale = release
    await world.run_for(100)
    assert "scale" in nomad.calls
    assert (nomad.count(), nomad.counts()) == (4, [])
    assert not world.term.store.intents and not world.term.store.events


@pytest.mark.parametrize("trouble", ["restart", "silent", "refused"])
async def test_a_new_job_is_seen_within_90_seconds_whatever_the_stream_does(world, trouble):
    nomad = world.nomad
    nomad.stream = "refused" if trouble == "refused" else "open"
    await world.run_for(5)
    if trouble == "restart":
        nomad.crash()
        await world.run_for(300)
        nomad.down = False
    else:
        nomad.stream = trouble
    world.shop(1)
    nomad.usage = lambda allocation: use(95)
    await world.run_for(90)
    assert nomad.counts() == [2]
