"""`sherpa_resize` applies the advice by itself."""

import pytest

from devcluster.jobs import policy
from sherpa_py.control.commands import resume, set_override
from sherpa_py.model.keys import JobKey
from sherpa_py.model.limits import Override
from sherpa_py.model.sizes import Size
from sherpa_py.nomad.model import NomadError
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
    await sizing.run_for(2 * DAY)
    assert (sizing.size().cpu < 200, sizing.size().memory, world.nomad.count()) == (True, 256, 2)
    assert (sizing.size(only_up), len(sizing.registrations)) == (ORIGINAL, 1)
    assert WEB not in world.term.reports


async def test_a_release_is_not_lowered_on_the_history_of_the_one_before(sizing, world):
    sizing.run()
    await sizing.run_for(DAY + 2 * HOUR)
    sizing.run(resize("both"), memory=2000, age=0)
    await sizing.run_for(2 * HOUR)
    assert sizing.registrations == []
    assert "until an allocation has run for a day" in str(world.explain(SHOP_SIZES))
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
    sizing.kill()
    await sizing.run_for(3 * HOUR)
    assert sizing.size().memory == 1000


async def test_a_size_that_the_owner_has_set_since_is_not_taken_back(sizing, world):
    sizing.run(resize("both"))
    await sizing.run_for(DAY + 2 * HOUR)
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
