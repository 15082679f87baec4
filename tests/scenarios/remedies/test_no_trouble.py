"""A reason that is no trouble comes with no remedy."""

import pytest

from devcluster.jobs import group, job, parameterized, policy
from devcluster.workers import DRAIN_PORT
from sherpa_py.control import commands
from sherpa_py.kinds.group.live.drain import Drainer
from sherpa_py.model.keys import JobKey
from sherpa_py.model.limits import Override
from sherpa_py.model.reasons import Reason
from sherpa_py.policy.parse import from_json
from sherpa_py.reporting.remedies import remedies
from tests.support.fake_gateway import FakeGateway
from tests.support.fake_nomad import use
from tests.support.fake_pool import at_percent, pool_policy, work
from tests.support.pasting import about
from tests.support.sizing import INTERVAL, SHOP, resize
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime

# The group's count, its CPU and memory use, and the keys that it has beside the standard ones.
GROUPS = {
    Reason.SCALE_OUT: (2, 90, 50, {}),
    Reason.SCALE_IN: (3, 5, 5, {}),
    Reason.BELOW_FLOOR: (1, 50, 50, {"min_count": 2}),
    Reason.ABOVE_CEILING: (7, 5, 5, {}),
    Reason.STEADY: (2, 50, 50, {}),
    Reason.AT_MIN: (1, 5, 5, {}),
    Reason.DISABLED: (2, 90, 50, {"enabled": "false"}),
    Reason.PENDING: (2, 50, 50, {}),
    Reason.COOLDOWN: (2, 150, 50, {}),
    Reason.SCALE_IN_DELAY: (3, 5, 5, {"scale_in_delay": "5m"}),
    Reason.STARTING: (1, 50, 50, {"min_count": 2}),
    Reason.WOULD_OVERLOAD: (2, 60, 26, {}),
    Reason.DRY_RUN: (2, 90, 50, {"dry_run": "true"}),
}


def has_no_remedy(report):
    return not report.troubled and remedies(report) == []


@about(*GROUPS)
async def test_a_group_that_follows_its_load(world, first_report, reason):
    count, cpu, memory, keys = GROUPS[reason]
    world.shop(count, standard(**keys))
    world.nomad.usage = lambda allocation: use(cpu, memory)
    await world.start()
    assert has_no_remedy(await first_report(reason))


@about(Reason.PAUSED)
async def test_a_paused_group(world, first_report, reason):
    world.shop(2)
    await world.start()
    await commands.set_override(world.term, WEB, Override(world.now()))
    assert has_no_remedy(await first_report(reason))


@about(Reason.NO_JOB)
async def test_a_policy_that_waits_for_its_job(world, first_report, reason):
    await world.start()
    await commands.write_policies(world.term, WEB.job_key, {"web": from_json({"Enabled": True})})
    assert has_no_remedy(await first_report(reason))


@about(Reason.DEPLOYING)
async def test_a_deployment_that_has_just_begun(world, first_report, reason):
    world.nomad.deploy_time = 100
    world.nomad.run(job("shop", group("web", 1, standard(min_count=2))), age=0)
    await world.start()
    assert has_no_remedy(await first_report(reason))


@about(Reason.DRAINING)
async def test_an_allocation_that_is_still_busy(world, first_report, monkeypatch, reason):
    async def busy(self, method, *where):
        return 202

    monkeypatch.setattr(Drainer, "call", busy)
    world.shop(3, standard(drain_port="drain"), Networks=DRAIN_PORT)
    world.nomad.usage = lambda allocation: use(5, 5)
    await world.start()
    assert has_no_remedy(await first_report(reason))


@about(Reason.READING)
async def test_a_fleet_that_is_read_in_rotation(world, first_report, reason):
    for name in "abcdef":
        world.nomad.run(job(name, group("web", 2, standard())))
    await world.start(stats_rate=0.2)
    assert has_no_remedy(await first_report(reason))


@about(Reason.ASLEEP)
async def test_a_service_that_sleeps(world, reason):
    gateway = FakeGateway(world)
    meta = policy(min_count=0, http_host="shop.example.com", http_port="http")
    world.shop(0, meta, Networks=[{"DynamicPorts": [{"Label": "http"}]}])
    await world.run_for(60)
    await gateway.stop()
    assert (world.reason(), has_no_remedy(world.term.report(WEB))) == (reason, True)


@about(Reason.RETRY_PLACEMENT)
async def test_a_retry_has_only_the_remedy_for_what_failed(world, first_report, reason):
    world.nomad.deploy_time = 1000
    world.shop(1, standard(min_count=2))
    await world.run_for(20)
    world.nomad.update(world.nomad.of(WEB.job_key)[1], ClientStatus="failed")
    world.nomad.end_deployment(WEB.job_key, "failed")
    report = await first_report(reason)
    assert (report.stuck, [finding.kind for finding in report.findings]) == (False, ["failing"])
    assert ["nomad alloc status" in remedy for remedy in remedies(report)] == [True]


@about(Reason.DISPATCH)
async def test_a_job_that_is_dispatched(world, first_report, reason):
    world.queries["backlog"] = 20
    world.nomad.run(parameterized("render", policy(target_query="backlog", target_query_value=10)))
    await world.start()
    report = await first_report(reason)
    assert (report.key.job_key, has_no_remedy(report)) == (JobKey("default", "render"), True)


@about(Reason.BOOTING)
async def test_a_pool_that_grows(world, pool, first_report, reason):
    pool.run(work("shop", 1000, 1000))
    await world.start()
    assert has_no_remedy(await first_report(reason))


@about(Reason.NODES_NEEDED)
async def test_a_pool_that_can_spare_no_node(world, pool, first_report, reason):
    pool.set_policy(pool_policy(at_percent(90), least=1))
    for name in ("a", "b"):
        pool.add(work(name, 3000, 100))
    await world.start()
    assert has_no_remedy(await first_report(reason))


@about(Reason.UNREADY)
async def test_a_provider_that_is_busy(world, pool, first_report, reason):
    pool.told = {"unready": "an instance refresh runs"}
    await world.start()
    assert has_no_remedy(await first_report(reason))


@about(Reason.RESIZE, Reason.OUTSIDE_WINDOW)
async def test_a_job_that_is_resized(sizing, first_report, reason):
    keys = {"window": "cron=0 12 * * *; for=1h"} if reason is Reason.OUTSIDE_WINDOW else {}
    await sizing.run_watched(resize("both", **keys))
    await sizing.run_for(30 * INTERVAL)
    assert has_no_remedy(await first_report(reason))


@about(Reason.TAKE_BACK)
async def test_taking_a_resize_back_has_only_the_remedy_for_what_failed(world, sizing, first_report, reason):
    world.nomad.deploy_time = 10_000
    await sizing.run_watched(resize("both"))
    await sizing.run_for(30 * INTERVAL)
    await first_report(Reason.RESIZE)
    world.nomad.end_deployment(SHOP, "failed")
    report = await first_report(reason)
    assert not report.stuck
    assert all("sizes of your choice" in remedy for remedy in remedies(report))
