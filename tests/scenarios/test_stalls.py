"""Nothing stalls in silence, and one job's trouble stays with it."""

import pytest

from devcluster.jobs import group, job, policy
from devcluster.workers import following
from sherpa_py.control import commands, scale_requests
from sherpa_py.kinds.group.decide import wording
from sherpa_py.model.allocations import Phase
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Override
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy import jobs
from tests.scenarios.test_rules import QUEUE
from tests.support.fake_nomad import use
from tests.support.timeline import QUERY, THRESHOLDS, Timeline, allocation
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime
HALF = [allocation(0), allocation(1, Phase.FAILED)]


def test_a_failed_deployments_failed_allocations_are_asked_for_again_with_back_off():
    group, waits = Timeline(**QUERY), []
    for _ in range(3):
        began = group.now + 1
        while group.step(2, need=1, after=1, allocations=HALF, deployment_failed=True) == (2, "failing"):
            assert "the next try is at" in group.summary
        assert group.decision.reason == "retry_placement"
        waits.append(group.now - began)
        group.step(2, need=2, deploying=True)
    assert waits == [15, 30, 60]


@pytest.mark.parametrize(
    ("keys", "need"),
    [
        (THRESHOLDS, None),
        ({"target_cpu_percentage": 70}, None),
        ({"target_memory_percentage": 70}, None),
        ({"external_checks": QUEUE}, None),
        (QUERY, None),
        (QUERY, 0.4),
    ],
)
def test_an_only_allocation_that_keeps_crashing_is_made_up_for_once(keys, need):
    group = Timeline(**keys)
    assert group.step(1, need=need, allocations=[allocation(0, Phase.FAILED)]) == (2, "scale_out")
    # A rescheduled allocation starts with a clean record.
    for phase in (Phase.FAILED, Phase.PENDING, Phase.FAILED):
        assert group.step(2, need=need, allocations=[allocation(at, phase) for at in (0, 1)])[0] == 2
        group.change_leader()


def test_failures_are_not_made_up_for_where_the_load_is_known_to_be_none_or_nothing_scales_out():
    crashed = [allocation(0, Phase.FAILED)]
    assert Timeline(**QUERY).step(1, need=0, allocations=crashed)[0] == 1
    assert Timeline().step(1, allocations=crashed)[0] == 1


async def test_allocations_on_a_disconnected_node_are_not_unplaced(world):
    nomad = world.nomad
    key = world.shop(2, following(max_count=3))
    nomad.deploy_time, world.queries["web"] = 10**6, 3
    await world.run_for(15)
    nomad.update(nomad.of(key)[-1], ClientStatus="unknown")
    nomad.end_deployment(key, "failed")
    await world.run_for(1000)
    assert (nomad.counts(), list(world.findings())) == ([3], ["disconnected"])
    assert not world.said("can't be placed")


async def test_a_canary_that_nobody_promotes_is_reported_although_the_load_dips(world):
    world.nomad.deploy_time = 5000
    world.nomad.run(job("shop", group("web", 1, standard())), age=0)
    for cpu, seconds in [(95, 200), (50, 10)] * 4:
        world.nomad.usage = lambda allocation, cpu=cpu: use(cpu)
        await world.run_for(seconds)
    assert world.term.report(WEB).stuck
    assert [reason for _, reason, _ in world.notes.sent] == ["deploying"]


async def test_job_max_count_is_a_ceiling_until_it_is_raised(world):
    nomad, scale = world.nomad, world.nomad.scale

    async def limited(key, count, *rest):
        if count + 2 > 6:
            raise NomadError(f"total count was greater than configured job_max_count: {count + 2} > 6", 500)
        return await scale(key, count, *rest)

    nomad.scale, world.queries["web"] = limited, 7
    nomad.run(job("shop", group("web", 1, following()), group("cache", 2)))
    await world.run_for(1300)
    assert (nomad.counts(), world.reason()) == ([4], "at_max")
    assert "job_max_count" in world.sentence()
    assert not world.term.store.intents
    with pytest.raises(commands.RefusedError, match="job_max_count"):
        await scale_requests.scale(world.term, WEB, "out", 1, {})
    nomad.scale = scale
    await world.run_for(620)
    assert nomad.counts() == [4, 8]


async def test_a_pause_whose_job_was_purged_is_shown_and_can_be_ended(world):
    key = world.shop(2)
    await world.start()
    await commands.set_override(world.term, key.group(""), Override(world.now(), reason="migration"))
    assert world.problems() == []
    world.nomad.purge(key)
    await world.run_for(20)
    (problem,) = world.problems()
    assert 'pause of "shop"' in problem and "migration" in problem
    assert await commands.resume(world.term, key.group("")) == 1


@pytest.mark.parametrize(
    ("module", "name", "reason"), [(jobs, "_read_once", "invalid_policy"), (wording, "findings", "error")]
)
async def test_whatever_one_jobs_text_or_report_raises_stays_with_it(
    world, monkeypatch, module, name, reason
):
    def choke(given, *more):
        of_bad = dict(given).get("sherpa_task") if module is jobs else given.task
        return 1 / 0 if of_bad else real(given, *more)

    real = getattr(module, name)
    monkeypatch.setattr(module, name, choke)
    world.nomad.run(job("bad", group("web", 1, standard(task="app"))))
    world.shop(1)
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(60)
    assert world.nomad.counts() == [2]
    assert world.explain(TargetKey("default", "bad", "web"))["Reason"] == reason
    world.logs.clear()


@pytest.mark.parametrize(
    ("schedule", "calls"),
    [("min=0; max=0", [0, 1]), ("max=2; force=true", [2]), ("max=2", [])],
)
async def test_a_schedule_parks_a_busy_group_or_forces_its_ceiling_when_told(world, schedule, calls):
    meta = policy(min_count=0, target_cpu_percentage=70, schedule_x=f"cron=1 8 * * *; for=5m; {schedule}")
    world.shop(4, meta)
    world.nomad.usage = lambda allocation: use(69)
    await world.run_for(200)
    await world.stop()
    await world.run_for(400)
    assert world.nomad.counts() == calls


def test_parking_waits_for_the_drain():
    group = Timeline(drain_port="drain", schedule_x="cron=* * * * *; for=1h; min=0; max=0", **QUERY)
    assert group.step(2, need=9) == (2, "draining")
    assert group.step(2, need=9, drained={"a0", "a1"}) == (0, "above_ceiling")


async def test_a_job_that_is_purged_and_run_again_inherits_no_count_to_restore(world):
    key = world.shop(5, standard(restore_count="true"))
    await world.run_for(20)
    await world.stop()
    world.nomad.purge(key)
    world.shop(2, standard(restore_count="true"))
    await world.run_for(100)
    assert (world.nomad.counts(), world.findings()) == ([], {})


def test_a_changed_target_keeps_no_reserve_from_the_old_one():
    group = Timeline(max_count=200, **QUERY)
    for step in range(360):
        group.step(200, need=100 if step // 6 % 2 else 50)
    group.spec = Timeline(**QUERY | {"target_query_value": 50, "max_count": 200}).spec
    assert group.step(200, need=100) == (2, "scale_in")
    assert group.decision.causes[0].least == 2


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ext/groups/default/gone/web", b'{"Kept":{"Count":"three"}}'),
        ("ext/groups/default/gone/web", b'{"GoneSince":"then"}'),
        ("ext/groups/%40pools/gone/nodes", b'{"Kept":{"Pool":{"Leaving":3}}}'),
    ],
)
async def test_a_checkpoint_of_the_wrong_shape_is_reported_and_left_in_place(world, key, value):
    await world.run_for(1)
    await world.stop()
    world.store.values[key] = value
    await world.run_for(30)
    assert world.store.values[key] == value
    assert world.problems() == [f"The stored value at {key} can't be read, and is left in place."]
