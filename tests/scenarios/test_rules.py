"""The rules of a decision, as timelines of the whole engine."""

import json
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from devcluster.jobs import group, job, policy, task
from sherpa_py.model.keys import TargetKey
from sherpa_py.nomad.model import NomadError
from tests.support.fake_nomad import use
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime


def checks(**by_name):
    return json.dumps(
        {
            name: {
                "Enabled": True,
                "Query": query,
                "ComparisonOperator": "greater-than" if sign == ">" else "less-than",
                "ComparisonValue": value,
                "Action": f"scale-{action}",
            }
            for name, (query, sign, value, action) in by_name.items()
        }
    )


QUEUE = checks(long=("queue", ">", 100, "out"), short=("queue", "<", 10, "in"))


async def scale_by_hand(world, count):
    await world.nomad.scale(WEB, count, 0, None, "", {}, lambda: None)


async def test_an_idle_sidecar_hides_nothing_once_the_task_is_named(world):
    tasks = [task(), task(name="proxy")]
    world.nomad.run(job("plain", group("web", 2, standard(), tasks)))
    world.shop(2, standard(task="app"), tasks=tasks)
    world.nomad.usage = lambda allocation: {"app": use(95), "proxy": use(1)}
    await world.run_for(30)
    assert (world.nomad.counts("plain"), world.nomad.counts()) == ([], [3])


async def test_naming_a_task_that_the_group_lacks_is_invalid(world):
    world.shop(2, standard(task="ap"))
    await world.run_for(20)
    assert 'did you mean "app"' in world.sentence()


async def test_a_frozen_sample_is_unknown(world):
    key = world.shop(3)
    world.nomad.usage = lambda allocation: use(1, 1)
    for allocation in world.nomad.of(key):
        allocation["frozen_at"] = int(world.now() * 1e9)
    await world.run_for(300)
    assert world.nomad.counts() == []
    assert "has not advanced" in world.sentence()


async def test_no_ticks_beside_a_positive_percent_is_unknown(world):
    world.shop(3)
    world.nomad.usage = lambda allocation: use(0) | {"CpuStats": {"TotalTicks": 0, "Percent": 80}}
    await world.run_for(300)
    assert world.nomad.counts() == []
    assert "cpu_total_compute" in world.sentence()


async def test_a_silent_allocation_counts_as_full_for_ten_minutes_and_then_as_absent(world):
    world.shop(3, standard(cooldown=3600))
    world.nomad.usage = lambda allocation: None if allocation["index"] == 0 else use(10)
    await world.run_for(590)
    assert world.nomad.counts() == []
    await world.run_for(100)
    assert world.nomad.counts() == [2]
    assert "node-0" in world.said("is no longer counted")[0]["event"]


async def test_silence_never_becomes_absence_while_most_are_silent(world):
    world.shop(5)
    world.nomad.usage = lambda allocation: use(1) if allocation["index"] == 0 else None
    await world.run_for(2000)
    assert world.nomad.counts() == []


async def test_a_new_leader_watches_before_it_scales_in(world):
    world.shop(3)
    world.nomad.usage = lambda allocation: use(5)
    await world.run_for(55)
    await world.stop()
    await world.run_for(59)
    assert (world.nomad.counts(), world.reason()) == ([], "scale_in_delay")
    await world.run_for(25)
    assert world.nomad.counts() == [2]


@pytest.mark.parametrize("blip", [use(50), None])
async def test_one_reading_that_is_not_low_starts_the_delay_again(world, blip):
    world.shop(3)
    for reading, seconds in ((use(5), 50), (blip, 10), (use(5), 55)):
        world.nomad.usage = lambda allocation, reading=reading: reading
        await world.run_for(seconds)
    assert world.nomad.counts() == []
    await world.run_for(30)
    assert world.nomad.counts() == [2]


@pytest.mark.parametrize(("when", "calls"), [("any", [2]), ("all", [])])
async def test_any_or_all_low_checks_scale_in(world, when, calls):
    world.shop(3, standard(scale_in_when=when))
    world.nomad.usage = lambda allocation: use(5, 40)
    await world.run_for(150)
    assert world.nomad.counts() == calls


async def test_an_unknown_query_stops_a_scale_in_but_not_a_scale_out(world):
    world.shop(3, standard(external_checks=QUEUE))
    world.nomad.usage = lambda allocation: use(5)
    await world.run_for(200)
    assert (world.nomad.counts(), world.reason()) == ([], "no_data")
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(20)
    assert world.nomad.counts() == [4]


async def test_no_check_scales_in_below_a_targets_need(world):
    world.shop(5, standard(target_query="rate", target_query_value=100, cooldown=0, scale_in_delay=30))
    world.nomad.usage = lambda allocation: use(5)
    world.queries["rate"] = 290
    await world.run_for(600)
    assert world.nomad.count() == 3


async def test_each_direction_has_its_own_cooldown(world):
    world.shop(2, policy(external_checks=QUEUE, warmup=0, scale_out_cooldown=20, scale_in_cooldown="10m"))
    world.queries["queue"] = 500
    await world.run_for(45)
    assert world.nomad.counts() == [3, 4]
    world.queries["queue"] = 0
    await world.run_for(560)
    assert (world.nomad.counts(), world.reason()) == ([3, 4], "cooldown")
    await world.run_for(60)
    assert world.nomad.counts() == [3, 4, 3]


@pytest.mark.parametrize("while_running", [True, False])
async def test_a_manual_scaling_starts_the_cooldown(world, while_running):
    world.shop(2)
    if while_running:
        await world.run_for(20)
    await scale_by_hand(world, 3)
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(170)
    assert (world.nomad.counts(), world.reason()) == ([3], "cooldown")
    await world.run_for(30)
    assert world.nomad.counts() == [3, 4]


async def test_a_count_below_the_floor_is_raised_in_cooldown_and_without_data(world):
    world.shop(3, standard(min_count=3))
    world.nomad.usage = lambda allocation: None
    await scale_by_hand(world, 1)
    await world.run_for(25)
    assert world.nomad.counts() == [1, 3]


async def test_a_deployment_is_a_wait_that_uses_no_cooldown(world):
    world.nomad.deploy_time = 100
    world.nomad.run(job("shop", group("web", 2, standard())), age=0)
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(90)
    assert world.reason() == "deploying"
    assert "scale" not in world.nomad.calls
    await world.run_for(11)
    assert world.nomad.counts() == [3]


async def test_the_group_that_needs_capacity_goes_first(world):
    meta = standard(scale_in_delay=0)
    world.nomad.run(job("shop", group("admin", 3, meta), group("web", 3, meta)))
    world.nomad.usage = lambda allocation: use(95 if allocation["TaskGroup"] == "web" else 5)
    await world.run_for(40)
    assert [(line["group"], line["count"]) for line in world.said("Scaling ")] == [("web", 4), ("admin", 2)]


async def test_a_scaling_block_narrows_the_bounds(world):
    world.shop(2, standard(scale_out_count=3), Scaling={"Min": 1, "Max": 3})
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(60)
    assert world.nomad.counts() == [3]
    assert "the job's scaling block" in world.sentence()


async def test_a_fixed_heap_gets_two_scale_outs_and_no_more_until_it_falls(world):
    world.shop(1, standard(max_count=10, cooldown=60))
    for memory, seconds in ((90, 1000), (50, 20)):
        world.nomad.usage = lambda allocation, memory=memory: use(50, memory)
        await world.run_for(seconds)
        assert world.nomad.counts() == [2, 3]
    assert len(world.said("have not lowered memory")) == 1
    world.nomad.usage = lambda allocation: use(50, 90)
    await world.run_for(20)
    assert world.nomad.counts() == [2, 3, 4]


async def test_failing_allocations_are_made_up_for_once(world):
    nomad = world.nomad
    key = world.shop(3, standard(max_count=10, cooldown=0))
    nomad.usage = lambda allocation: use(95)
    nomad.of(key)[2]["TaskStates"] = {}
    nomad.of(key)[2]["ClientStatus"] = "pending"
    place = nomad.place
    nomad.place = lambda *args: nomad.update(place(*args), ClientStatus="pending", TaskStates={})
    await world.run_for(3000)
    assert (nomad.counts(), world.reason()) == ([4], "failing")
    assert "still starting after five minutes" in world.findings()["failing"]


@pytest.mark.parametrize("state", ["pending", "running"])
async def test_an_allocation_that_keeps_restarting_is_reported_also_between_its_crashes(world, state):
    key = world.shop(2, standard(warmup=0))
    started = datetime.fromtimestamp(world.now(), UTC).isoformat()
    restarts = [{"Type": "Restarting", "Time": int((world.now() - ago) * 1e9)} for ago in (40, 20)]
    world.nomad.of(key)[0]["TaskStates"] = {"app": {"State": state, "StartedAt": started, "Events": restarts}}
    await world.run_for(20)
    assert "keeps restarting" in world.findings()["failing"]


async def test_warm_up_is_timed_on_the_clients_clock(world):
    key = world.shop(2)
    an_hour_behind = datetime.fromtimestamp(world.now() - 3600, UTC).isoformat()
    for allocation in world.nomad.of(key):
        allocation["TaskStates"]["app"]["StartedAt"] = an_hour_behind
    world.nomad.now = lambda: world.now() - 3600
    world.nomad.usage = lambda allocation: use(200)
    await world.run_for(25)
    assert (world.nomad.counts(), world.reason()) == ([], "starting")


@pytest.mark.parametrize("kind", ["batch", "system"])
async def test_only_services_are_scaled(world, kind):
    world.nomad.run(job("shop", group("web", 1, standard(min_count=3)), Type=kind))
    await world.run_for(60)
    assert (world.nomad.counts(), world.reason()) == ([], "not_scalable")


async def test_zero_is_not_reached_without_something_to_wake_the_group(world):
    world.shop(2, standard(min_count=0, cooldown=0))
    world.nomad.usage = lambda allocation: use(0, 1)
    await world.run_for(600)
    assert world.nomad.counts() == [1]
    assert "wake" in world.sentence()


async def test_a_group_goes_to_zero_and_wakes_on_a_check_or_when_the_check_stays_unknown(world):
    world.shop(1, standard(min_count=0, cooldown=0, external_checks=QUEUE))
    world.nomad.usage = lambda allocation: use(1)
    for queue, seconds, count in ((0, 100, 0), (500, 15, 1), (0, 150, 0)):
        world.queries["queue"] = queue
        await world.run_for(seconds)
        assert world.nomad.count() == count
    del world.queries["queue"]
    await world.run_for(290)
    assert (world.nomad.count(), world.reason()) == (0, "no_data")
    await world.run_for(1000)
    assert world.nomad.counts() == [0, 1, 0, 1]


async def test_the_fallback_count_applies_once_every_signal_has_been_unknown_long_enough(world):
    world.shop(2, standard(fallback_count=4, external_checks=QUEUE))
    world.nomad.usage = lambda allocation: None
    world.queries["queue"] = 50
    await world.run_for(600)
    del world.queries["queue"]
    await world.run_for(290)
    assert world.nomad.counts() == []
    await world.run_for(30)
    assert world.nomad.counts() == [4]


async def test_a_schedule_wakes_a_group_and_lets_it_go_again(world):
    schedule = "cron=10 9 * * FRI; for=20m; tz=Europe/Berlin; min=3"
    world.shop(0, policy(min_count=0, target_cpu_percentage=70, schedule_morning=schedule))
    world.nomad.usage = lambda allocation: use(0)
    for seconds, calls in ((590, []), (30, [3]), (1170, [3]), (300, [3, 0])):
        await world.run_for(seconds)
        assert world.nomad.counts() == calls


async def test_edited_stopped_and_purged_jobs_take_effect(world):
    key = world.shop(2)
    await world.run_for(20)
    world.shop(2, standard(min_count=3))
    await world.run_for(5)
    assert world.nomad.counts() == [3]
    world.nomad._commit(replace(world.nomad.registered[key], stopped=True))
    await world.run_for(5)
    assert not world.term.reports
    world.shop(2)
    await world.run_for(5)
    assert list(world.term.reports) == [WEB]
    world.nomad.purge(key)
    await world.run_for(5)
    assert not [sample for sample in world.series() if sample.labels.get("job_id")]


async def test_a_bad_policy_affects_its_own_group_and_is_reported_once(world):
    world.nomad.run(job("shop", group("web", 1, standard()), group("api", 1, standard(cooldown="soon"))))
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(100)
    assert (world.nomad.counts(), world.nomad.counts(group="api")) == ([2], [])
    assert len(world.said('sherpa_cooldown = "soon": write seconds')) == 1
    (fault,) = (s.labels for s in world.series() if s.name == "sherpa_group_policy_fault")
    assert (fault["group"], fault["key"]) == ("api", "sherpa_cooldown")


async def test_mistyped_and_misplaced_keys_warn_once(world):
    tasks = [task() | {"Meta": {"sherpa_max_count": "3"}}]
    world.nomad.run(job("shop", group("web", 1, standard(max_cuont=3), tasks), Meta={"SHERPA_ENABLED": "1"}))
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(100)
    assert world.nomad.counts() == [2]
    for warning in ('did you mean "sherpa_max_count"', "in the job's meta", 'the meta of task "app"'):
        assert len(world.said(warning)) == 1


async def test_an_exception_in_one_group_holds_up_no_other(world):
    world.nomad.run(job("other", group("web", 1, standard())))
    world.shop(1)
    world.nomad.usage = lambda allocation: KeyError() if allocation["JobID"] == "other" else use(95)
    await world.run_for(100)
    assert world.nomad.counts() == [2]
    assert world.reason(TargetKey("default", "other", "web")) == "error"
    assert len(world.said("an evaluation failed")) == 1
    world.logs.clear()


async def test_a_refused_scale_call_is_recorded_and_tried_again_with_back_off(world):
    world.shop(1)
    world.nomad.usage = lambda allocation: use(95)

    def refuse():
        raise NomadError("Nomad answered 403: Permission denied", 403)

    world.nomad.before_scale = refuse
    await world.run_for(600)
    assert 4 <= world.nomad.calls.count("scale") <= 10
    assert "Permission denied" in world.sentence()
    assert world.term.store.latest[WEB].Status == "Failed"
    assert [kind for kind, _, _ in world.notes.sent].count("failure") == 1
    world.nomad.before_scale = lambda: None
    await world.run_for(130)
    assert world.nomad.counts() == [2]
