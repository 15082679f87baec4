"""`sherpa_resize` applies the advice by itself."""

import pytest

from devcluster.jobs import group, job, policy, task
from sherpa_py.control.commands import resume, set_override
from sherpa_py.model.keys import JobKey
from sherpa_py.model.limits import Override
from sherpa_py.model.sizes import Size
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.whole_job import NotRegisteredError
from tests.support.defaults import defaults
from tests.support.fake_nomad import using
from tests.support.replays import replaying_everything, written_at_once
from tests.support.sizing import DAY, HOUR, INTERVAL, SHOP, SHOP_SIZES, resize
from tests.support.virtual import WEB

pytestmark = pytest.mark.looptime(noop_cycles=1)
ORIGINAL = Size(1000, 1000)


@pytest.fixture(autouse=True)
def no_thread():
    with written_at_once():
        yield


async def killed(sizing, meta):
    sizing.run(meta)
    sizing.use(900, 900)
    await sizing.run_for(10 * INTERVAL)
    sizing.kill()
    await sizing.run_for(5)


async def test_both_lowers_once_after_a_day_within_its_bounds_and_up_never_does(sizing, world):
    sizing.run(resize("both", min_memory=256))
    only_up = sizing.run(resize("up"), name="only-up")
    await sizing.run_for(20 * HOUR)
    assert sizing.registrations == []
    await sizing.run_for(10 * HOUR)
    assert (sizing.size().cpu < 200, sizing.size().memory, world.nomad.count()) == (True, 256, 2)
    assert (sizing.size(only_up), len(sizing.registrations)) == (ORIGINAL, 1)
    assert WEB not in world.term.reports


async def test_a_release_is_not_lowered_on_the_history_of_the_one_before(sizing, world):
    await sizing.run_watched()
    sizing.run(resize("both"), memory=2000, age=0)
    await sizing.run_for(2 * HOUR)
    assert sizing.registrations == []
    assert "until it has been sampled for a day" in str(world.explain(SHOP_SIZES))
    sizing.use(100, 1700)
    await sizing.run_for(DAY)
    assert sizing.size().memory > 1700


async def test_a_kill_raises_memory_at_once_even_under_a_memory_target(sizing):
    with replaying_everything() as reasons:
        await killed(sizing, policy(target_memory_percentage=95, target_cpu_percentage=95) | resize("up"))
    assert (sizing.size().cpu, sizing.size().memory > 1100) == (1000, True)
    assert "resize" in reasons


async def test_raises_after_kills_stop_at_four_times_the_owners_size(sizing, world):
    await killed(sizing, resize("up"))
    for _ in range(20):
        await sizing.run_for(5 * INTERVAL)
        sizing.kill()
    await sizing.change_leader()
    await sizing.run_for(2 * INTERVAL)
    assert sizing.size().memory == 4000
    assert world.reason(SHOP_SIZES) == "out_of_memory"


async def test_it_waits_for_its_window(sizing, world):
    await killed(sizing, resize("up", window="cron=0 12 * * *; for=1h"))  # It is 08:10.
    assert (sizing.size(), world.reason(SHOP_SIZES)) == (ORIGINAL, "outside_window")
    await sizing.run_for(4 * HOUR)
    assert sizing.size().memory > 1000


async def test_it_waits_for_a_pause_of_its_group(sizing, world):
    sizing.run(resize("up"))
    await sizing.run_for(INTERVAL)
    await set_override(world.term, WEB, Override(world.now()))
    sizing.kill()
    await sizing.run_for(HOUR / 2)
    assert (sizing.size(), world.reason(SHOP_SIZES)) == (ORIGINAL, "paused")
    await resume(world.term, WEB)
    await sizing.run_for(5)
    assert sizing.size().memory > 1000


async def test_a_dry_run_only_says_what_it_would_do(sizing, world):
    await killed(sizing, resize("up") | {"sherpa_dry_run": "true"})
    assert (sizing.size(), world.reason(SHOP_SIZES)) == (ORIGINAL, "dry_run")


async def test_jobs_go_one_at_a_time(sizing, world):
    jobs = [sizing.run(resize("up"), name=name) for name in ("a", "b", "c")]
    world.nomad.deploy_time = 10 * INTERVAL
    await sizing.run_for(INTERVAL)
    for key in jobs:
        sizing.kill(key)
    await sizing.run_for(5 * INTERVAL)
    assert len(sizing.registrations) == 1
    await sizing.change_leader()
    await sizing.run_for(3 * INTERVAL)
    assert len(sizing.registrations) == 1
    await sizing.run_for(20 * INTERVAL)
    assert [sizing.size(key).memory > 1000 for key in jobs] == [True] * 3


@pytest.mark.parametrize("reverts", [False, True], ids=["by Sherpa", "by auto_revert"])
async def test_a_resize_whose_deployment_fails_goes_back_and_is_not_repeated(sizing, world, reverts):
    world.nomad.deploy_time = DAY
    with replaying_everything():
        await killed(sizing, resize("up"))
        await world.stop()
        world.nomad.deploy_time = 10
        world.nomad.end_deployment(SHOP, "failed")
        if reverts:
            sizing.run(resize("up"), age=0)
        await sizing.run_for(3 * INTERVAL)
    assert sizing.size() == ORIGINAL
    assert "its deployment failed" in world.findings(SHOP_SIZES)["resize_failed"]
    *taken_back, raised = world.term.events.of(SHOP_SIZES)
    assert "killed" in str(raised.Readings)
    assert ["its deployment failed" in str(event.Readings) for event in taken_back] == [True] * (not reverts)
    sizing.kill()
    await sizing.run_for(3 * HOUR)
    assert sizing.size().memory == 1000


async def test_a_size_that_the_owner_has_set_since_is_not_taken_back(sizing, world):
    await sizing.run_watched(resize("both"))
    await sizing.run_for(HOUR)
    assert len(sizing.registrations) == 1
    await world.stop()
    sizing.kill()
    sizing.run(resize("both"), memory=700, age=0)
    await sizing.run_for(HOUR)
    assert (sizing.size(), len(sizing.registrations)) == (Size(1000, 700), 1)


async def test_a_token_that_cannot_submit_is_reported_and_asked_less_and_less(sizing, world):
    def refuse():
        raise NomadError("Nomad answered 403: Permission denied; NOMAD_TOKEN needs submit-job", 403)

    sizing.resizing.before_register = refuse
    await killed(sizing, resize("up"))
    await sizing.run_for(HOUR)
    assert world.reason(SHOP_SIZES) == "nomad_failed"
    assert "submit-job" in world.sentence(SHOP_SIZES)
    assert world.nomad.calls.count("register") < 35


async def test_a_bad_value_is_trouble_of_that_job_alone(sizing, world):
    sizing.run(resize("sideways"))
    other = sizing.run(resize("up"), name="other")
    await sizing.run_for(INTERVAL)
    sizing.kill(other)
    await sizing.run_for(5)
    assert world.reason(SHOP_SIZES) == "invalid_policy"
    assert sizing.size(JobKey("default", "other")).memory > 1000


SILENCE = NomadError("Nomad answered 500: no path to node", 500)


async def test_a_release_that_gives_no_samples_is_not_lowered(sizing, world):
    await sizing.run_watched()
    world.nomad.usage = lambda _: SILENCE
    sizing.run(resize("both"), memory=2000, age=0)
    await sizing.run_for(DAY + HOUR)
    assert sizing.registrations == []


async def test_one_allocation_does_not_speak_for_three_silent_ones(sizing, world):
    sizing.run(resize("both"), count=4)
    world.nomad.usage = lambda allocation: SILENCE if allocation["index"] else using(100, 100)
    await sizing.run_for(DAY + 2 * HOUR)
    listed = await sizing.listed()
    assert (sizing.registrations, listed.Tasks[0].CPU, listed.Tasks[0].MemoryMB) == ([], 1000, 1000)
    assert "lower bound" in listed.Notes[0]


async def test_a_job_with_an_allocation_missing_or_a_fresh_scaling_is_left_alone(sizing, world):
    sizing.run(resize("up"), age=0)
    sizing.use(2000, 100)
    await sizing.run_for(30 * INTERVAL)
    assert world.reason(SHOP_SIZES) == "cooldown"
    world.nomad.update(world.nomad.of(SHOP)[0], ClientStatus="pending")
    await sizing.run_for(HOUR)
    assert (sizing.registrations, world.reason(SHOP_SIZES)) == ([], "unready")
    world.nomad.update(world.nomad.of(SHOP)[0], ClientStatus="running")
    await sizing.run_for(2 * INTERVAL)
    assert sizing.size().cpu > 2000


async def test_canaries_that_need_a_promotion_by_hand_are_not_started(sizing, world):
    world.nomad.run(job("shop", group("web", 2, resize("up"), Update={"Canary": 1})))
    await sizing.run_for(INTERVAL)
    sizing.kill()
    await sizing.run_for(2 * INTERVAL)
    assert (sizing.registrations, world.reason(SHOP_SIZES)) == ([], "not_scalable")
    assert "auto_promote" in world.explain(SHOP_SIZES)["Remedies"][0]


async def test_a_rollout_without_end_is_trouble_and_holds_the_others_up_for_an_hour(sizing, world):
    other = sizing.run(resize("up"), name="other")
    world.nomad.deploy_time = 30 * DAY
    await killed(sizing, resize("up"))
    await sizing.run_for(HOUR / 2)
    sizing.kill(other)
    await sizing.run_for(HOUR / 4)
    assert (len(sizing.registrations), world.term.report(SHOP_SIZES).stuck) == (1, True)
    await sizing.run_for(HOUR / 2)
    assert sizing.size(other).memory > 1000


async def test_a_taking_back_goes_on_after_a_call_that_failed(sizing, world):
    async def no_room(_):
        return True, {"web": "memory exhausted"}

    def fail_once():
        sizing.resizing.before_register = lambda: None
        raise NotRegisteredError("Nomad answered 500: No cluster leader", 500)

    world.nomad.deploy_time = DAY
    world.nomad.placement_failures = no_room
    await killed(sizing, resize("up"))
    sizing.resizing.before_register = fail_once
    await sizing.run_for(2 * HOUR)
    assert sizing.size() == ORIGINAL
    assert [event.Status for event in sizing.events()] == ["Completed", "Failed", "Completed"]


async def test_a_second_resize_does_not_end_the_trial_of_a_cut_and_a_stop_keeps_the_setback(sizing, world):
    await sizing.run_watched(resize("both"))
    await sizing.run_for(HOUR)
    sizing.use(400, 100)
    await sizing.run_for(3 * HOUR)
    assert len(sizing.registrations) == 2
    sizing.kill()
    await sizing.run_for(5 * INTERVAL)
    assert sizing.size() == ORIGINAL

    sizing.run(resize("both"), Stop=True, age=0)
    await sizing.run_for(5 * INTERVAL)
    sizing.run(resize("both"), age=0)
    await sizing.run_for(DAY + 2 * HOUR)
    assert len(sizing.registrations) == 3


async def test_a_kill_that_has_been_answered_does_not_fight_the_job_file(sizing):
    await killed(sizing, resize("up"))
    for _ in range(10):
        await sizing.run_for(5 * INTERVAL)
        sizing.run(resize("up"), age=0)
    assert len(sizing.registrations) == 1
    await sizing.run_for(2 * HOUR)
    assert len(sizing.registrations) == 2


async def test_a_failed_release_is_not_rolled_out_again_even_once_nomad_has_forgotten_it(sizing, world):
    sizing.run(resize("up"))
    await sizing.run_for(INTERVAL)
    world.nomad.deploy_time = DAY
    sizing.run(resize("up"), age=0)
    for allocation in world.nomad.of(SHOP):
        world.nomad.update(allocation, JobVersion=0)
    world.nomad.end_deployment(SHOP, "failed")
    sizing.use(2000, 100)
    await sizing.run_for(2 * HOUR)
    await world.stop()
    del world.nomad.deploys[SHOP]
    await sizing.run_for(HOUR)
    assert (sizing.registrations, world.reason(SHOP_SIZES)) == ([], "failed_release")


async def test_a_raise_that_failed_leaves_the_one_before_it_allowed(sizing, world):
    await killed(sizing, resize("up"))
    worked = sizing.size()
    await sizing.run_for(2 * HOUR)
    world.nomad.deploy_time = DAY
    sizing.kill()
    await sizing.run_for(INTERVAL)
    world.nomad.deploy_time = 10
    world.nomad.end_deployment(SHOP, "failed")
    await sizing.run_for(HOUR)
    sizing.run(resize("up"), age=0)
    await sizing.run_for(5 * INTERVAL)
    sizing.kill()
    await sizing.run_for(5 * INTERVAL)
    assert sizing.size() == worked


async def test_a_kill_that_the_owner_answered_with_memory_max_stays_answered(sizing, world):
    def run(limit, meta):
        app = task(cpu=1000, memory=500)
        app["Resources"]["MemoryMaxMB"] = limit
        world.nomad.run(job("shop", group("web", 2, meta, [app])))

    async def may_not_read():
        return None

    world.nomad.oversubscribes = True
    sizing.resizing.oversubscribes = may_not_read
    run(1000, None)
    await sizing.run_for(5 * INTERVAL)
    sizing.kill()
    await sizing.run_for(5 * INTERVAL)
    run(4000, resize("up"))
    await sizing.run_for(DAY + 2 * HOUR)
    assert sizing.registrations == []


async def test_a_lasting_refusal_is_tried_once_an_hour(sizing, world):
    def refuse():
        raise NotRegisteredError("it is a multiregion job")

    sizing.resizing.before_register = refuse
    sizing.run(resize("up"))
    sizing.use(2000, 100)
    await sizing.run_for(3 * HOUR)
    assert (len(sizing.events()), world.reason(SHOP_SIZES)) == (3, "nomad_failed")
    assert "multiregion" in world.sentence(SHOP_SIZES)


async def test_one_groups_dry_run_does_not_stop_another(sizing, world):
    dry = group("api", 1, resize("up") | {"sherpa_dry_run": "true"})
    world.nomad.run(job("shop", group("web", 1, resize("up")), dry))
    await sizing.run_for(INTERVAL)
    for allocation in world.nomad.of(SHOP):
        world.nomad.kill(allocation)
    await sizing.run_for(2 * HOUR)
    assert {each.group for resizes in sizing.registrations for each in resizes} == {"web"}


async def test_a_server_that_starts_on_a_cut_file_resizes_nothing_until_it_is_mended(
    sizing, world, tmp_path, no_threads
):
    async def restart_with(text, seconds):
        (tmp_path / "sizes.hcl").write_text(text)
        await sizing.run_for(seconds, policy_dir=str(tmp_path))
        report = world.term.report(SHOP_SIZES)
        await world.stop()
        return report

    first = defaults("all", resize="both")
    await sizing.run_watched()
    await restart_with(first + defaults("floor", resize_min_cpu=1000, resize_min_memory=1000), HOUR)
    for _ in range(2):
        report = await restart_with(first, HOUR)
        assert (sizing.registrations, report.troubled) == ([], True)
        assert "as if it were cut short" in report.policy.parsed.problem
    await restart_with(first + '# defaults "floor"\n', HOUR)
    assert sizing.size().memory < ORIGINAL.memory
