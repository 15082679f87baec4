"""Waking, sleeping, requests in flight and hosts, on the whole engine in virtual time."""

import pytest

from devcluster.jobs import group, job, policy
from sherpa_py.control import commands
from sherpa_py.model.gateways import GONE_AFTER
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.limits import Override
from sherpa_py.model.reasons import Reason
from sherpa_py.replay.reading import read_record
from sherpa_py.replay.what_if import what_if
from tests.support.fake_gateway import FakeGateway
from tests.support.fake_nomad import use
from tests.support.replays import file_of, replaying_everything, written_at_once
from tests.support.virtual import WEB

pytestmark = pytest.mark.looptime

HOST = "shop.example.com"
PORTS = [{"DynamicPorts": [{"Label": "http"}]}]
BLOG = TargetKey("default", "blog", "web")


@pytest.fixture
async def gateways(world):
    """Starts a gateway."""
    started = []

    def start(name="edge:8080"):
        started.append(FakeGateway(world, name))
        return started[-1]

    yield start
    for each in started:
        await each.stop()


def run(world, count, name="shop", namespace="default", stopped=False, **keys):
    meta = policy(**{"min_count": 0, "http_host": HOST, "http_port": "http", "idle_after": "5m"} | keys)
    world.nomad.run(job(name, group("web", count, meta, Networks=PORTS), Stop=stopped), namespace)


def ids(world):
    allocations = sorted(world.nomad.of(WEB.job_key), key=lambda allocation: allocation["index"])
    return [allocation["ID"] for allocation in allocations]


async def test_it_sleeps_when_no_request_has_come_for_long_and_wakes_at_once(world, gateways):
    gateway = gateways()
    run(world, 3, cooldown="1m")
    await world.run_for(200)
    await gateway.request(HOST)
    await world.run_for(290)
    assert world.nomad.counts() == []
    assert "it goes to sleep in" in world.sentence()
    await world.run_for(35)
    assert (world.nomad.counts(), world.reason()) == ([0], Reason.ASLEEP)
    assert world.sentence() == f'Asleep, until a request comes for "{HOST}".'
    assert not world.term.report(WEB).troubled

    gateway.held[HOST] = 200
    await gateway.report()
    await world.run_for(0.3)
    assert world.nomad.counts() == [0, 1]
    await world.run_for(60)
    assert world.nomad.counts() == [0, 1]
    assert [backend.allocation for backend in gateway.routes[HOST].backends] == ids(world)


async def test_a_request_that_outlasts_idle_after_keeps_it_awake(world, gateways):
    gateway = gateways()
    run(world, 1)
    gateway.in_flight[HOST] = 1
    await world.run_for(3000)
    assert world.nomad.counts() == []
    gateway.in_flight.clear()
    await world.run_for(290)
    assert world.nomad.counts() == []
    await world.run_for(30)
    assert world.nomad.counts() == [0]


async def test_a_min_above_0_keeps_it_awake(world, gateways):
    gateways()
    run(world, 2, min_count=1)
    await world.run_for(900)
    assert world.nomad.counts() == []
    assert "never sleeps while its min is 1" in world.explain()["Warnings"][0]


async def test_its_own_use_does_not_keep_it_awake_but_a_queue_does(world, gateways):
    gateways()
    world.nomad.usage = lambda allocation: use(60)
    run(world, 1, target_cpu_percentage=70)
    await world.run_for(400)
    assert world.nomad.counts() == [0]
    world.queries["jobs"] = 3.0
    run(world, 1, target_cpu_percentage=70, target_query="jobs", target_query_value=10)
    await world.run_for(900)
    assert world.nomad.count() == 1
    world.queries["jobs"] = 0.0
    await world.run_for(200)
    assert world.nomad.count() == 0


async def test_it_wakes_as_quickly_just_after_it_has_fallen_asleep(world, gateways):
    gateway = gateways()
    run(world, 1, idle_after="20s")
    while not world.nomad.counts():
        await world.run_for(0.1)
    await world.run_for(0.1)
    await gateway.request(HOST)
    await world.run_for(0.3)
    assert world.nomad.counts() == [0, 1]


async def test_the_loss_of_every_gateway_wakes_nothing(world):
    run(world, 0, target_concurrency=10)
    await world.run_for(900)
    assert (world.nomad.counts(), list(world.findings())) == ([], ["no_gateway"])


async def test_a_group_that_sleeps_beside_others_is_warned_of(world):
    meta = policy(min_count=0, http_host=HOST, http_port="http")
    world.nomad.run(job("shop", group("web", 0, meta, Networks=PORTS), group("db", 1)))
    await world.run_for(20)
    assert "a job of its own" in world.explain()["Warnings"][0]


async def test_with_no_gateway_it_stays_awake_and_the_first_one_watches_in_full(world, gateways):
    run(world, 1)
    await world.run_for(3000)
    assert (world.nomad.counts(), list(world.findings())) == ([], ["no_gateway"])
    assert "sherpa gateway" in world.explain()["Remedies"][0]
    gateways()
    await world.run_for(290)
    assert world.nomad.counts() == []
    await world.run_for(30)
    assert world.nomad.counts() == [0]


@pytest.mark.parametrize("new_leader", [False, True])
async def test_a_silent_gateway_is_unknown_until_it_has_been_gone_for_long(world, gateways, new_leader):
    run(world, 1, idle_after="20s")
    gateways("one:8080")
    other = gateways("other:8080")
    other.in_flight[HOST] = 1
    await world.run_for(100)
    other.is_silent = True
    if new_leader:
        await world.stop()
    await world.run_for(GONE_AFTER - 5)
    assert world.nomad.counts() == []
    assert '"other:8080" has stopped reporting' in world.findings()["gateway_silent"]
    assert any("other:8080" in problem for problem in world.problems())
    await world.run_for(40)
    assert (world.nomad.counts(), world.problems(), len(world.term.store.gateways)) == ([0], [], 1)


async def test_a_gateway_that_said_goodbye_is_not_waited_for(world, gateways):
    run(world, 1, idle_after="20s")
    gateways()
    other = gateways()
    await world.run_for(10)
    await other.stop(goodbye=True)
    await world.run_for(30)
    assert world.nomad.counts() == [0]
    assert world.term.overview().notes == ("Requests for 1 route pass through 1 gateway.",)


async def test_gateways_add_up_and_a_burst_is_answered_before_the_next_interval(world, gateways):
    run(world, 1, target_concurrency=10, max_count=20)
    both = gateways(), gateways()
    await world.run_for(61)
    for each in both:
        each.in_flight[HOST] = 30
    await world.run_for(2)
    assert 6 <= world.nomad.count() <= 8
    await world.run_for(600)
    assert len(world.nomad.counts()) == 1


async def test_with_a_gateway_silent_the_rest_can_scale_out_but_not_in(world, gateways):
    run(world, 4, target_concurrency=10, scale_in_delay=0)
    one, other = gateways(), gateways()
    other.in_flight[HOST] = 35
    await world.run_for(60)
    other.is_silent = True
    await world.run_for(25)
    assert (world.nomad.counts(), world.reason()) == ([], Reason.NO_DATA)
    one.in_flight[HOST] = 80
    await world.run_for(3)
    assert world.nomad.count() >= 8


async def draining(world, gateways, **keys):
    """Three allocations, of which the last two are to go, and two gateways."""
    run(world, 3, **{"min_count": 1, "target_concurrency": 10, "scale_in_delay": 0} | keys)
    both = gateways(), gateways()
    both[1].busy = set(ids(world))
    both[1].in_flight[HOST] = 3
    await world.run_for(60)
    assert (world.nomad.counts(), world.reason()) == ([], Reason.DRAINING)
    assert [set(each.routes[HOST].draining) for each in both] == [set(ids(world)[1:])] * 2
    assert both[0].routes[HOST].some_stay
    return both


@pytest.mark.parametrize("new_leader", [False, True])
async def test_a_scale_in_waits_until_every_gateway_has_drained(world, gateways, new_leader):
    _, other = await draining(world, gateways)
    if new_leader:
        await world.stop()
        await world.run_for(30)
        assert world.nomad.counts() == []
    other.busy.remove(ids(world)[2])
    await world.run_for(1.5)
    assert world.nomad.counts() == [2]
    other.busy.clear()
    await world.run_for(20)
    assert world.nomad.counts() == [2, 1]


async def test_a_drain_ends_at_its_time_limit(world, gateways):
    await draining(world, gateways, drain_timeout="2m")
    await world.run_for(90)
    assert world.nomad.counts() == [1]


async def test_a_drain_does_not_time_out_while_a_gateway_is_silent(world, gateways):
    run(world, 4, min_count=1, drain_timeout="15s", max_count=4)
    gateways()
    other = gateways()
    await world.run_for(10)
    other.is_silent = True
    await commands.set_override(world.term, WEB, Override(world.now(), max=1))
    await world.run_for(50)
    assert world.nomad.counts() == []
    await world.run_for(30)
    assert world.nomad.counts() == [1]


@pytest.mark.parametrize("cause", ["load", "pause", "fault"])
async def test_a_drain_is_called_off(world, gateways, cause):
    one, _ = await draining(world, gateways)
    if cause == "load":
        one.in_flight[HOST] = 26
    elif cause == "pause":
        await commands.set_override(world.term, WEB, Override(world.now()))
    else:
        run(world, 3, max_count="many")
    await world.run_for(12)
    assert (one.routes[HOST].draining, world.nomad.counts()) == ({}, [])


async def test_a_request_that_comes_as_it_falls_asleep_gets_the_allocation_back(world, gateways):
    gateway = gateways()
    run(world, 1, idle_after="20s")
    gateway.busy = set(ids(world))  # with a quiet request
    await world.run_for(45)
    assert (list(gateway.routes[HOST].draining), gateway.routes[HOST].some_stay) == (ids(world), False)
    gateway.held[HOST] = 1
    await world.run_for(2.2)
    assert (gateway.routes[HOST].draining, world.nomad.counts()) == ({}, [])


async def test_an_allocation_that_runs_and_is_never_ready_is_reported(world, gateways):
    gateway = gateways()
    run(world, 1)
    gateway.unready = {ids(world)[0]: "its ready path answered 500"}
    await world.run_for(30)
    assert "answered 500" in world.findings()["not_ready"]
    assert "listens on sherpa_http_port" in world.explain()["Remedies"][0]


@pytest.mark.parametrize(("ports", "is_tried"), [("DynamicPorts", True), ("ReservedPorts", False)])
async def test_a_pending_allocation_is_tried_only_on_a_dynamic_port_and_a_canary_never(
    world, gateways, ports, is_tried
):
    gateway = gateways()
    meta = policy(http_host=HOST, http_port="http")
    world.nomad.run(job("shop", group("web", 2, meta, Networks=[{ports: [{"Label": "http"}]}])))
    pending, canary = world.nomad.of(WEB.job_key)
    world.nomad.update(pending, ClientStatus="pending")
    world.nomad.update(canary, DeploymentStatus={"Canary": True})
    await world.run_for(5)
    assert [backend.allocation for backend in gateway.routes[HOST].backends] == [pending["ID"]] * is_tried


async def test_a_dry_run_drains_nothing(world, gateways):
    gateway = gateways()
    run(world, 1, dry_run="true")
    await world.run_for(400)
    assert (world.reason(), gateway.routes[HOST].draining) == (Reason.DRY_RUN, {})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"enabled": "false"}, "switched off"),
        ({"max_count": "many"}, "invalid"),
        ({"schedule_night": "cron=* * * * *; for=1h; min=0; max=0"}, "not meant to run"),
        ({"stopped": True}, "stopped"),
    ],
)
async def test_a_gateway_is_told_why_a_group_cannot_wake_and_keeps_its_route(world, gateways, change, cause):
    gateway = gateways()
    run(world, 0)
    await world.run_for(20)
    run(world, 0, **change)
    await world.run_for(20)
    gateway.held[HOST] = 1
    await world.run_for(20)
    assert (world.nomad.counts(), list(gateway.routes)) == ([], [HOST])
    assert gateway.obstacles[HOST].lasts and cause in gateway.obstacles[HOST].cause


async def test_a_pause_holds_a_wake_until_it_ends(world, gateways):
    gateway = gateways()
    run(world, 0)
    await world.run_for(20)
    await commands.set_override(world.term, WEB, Override(world.now()))
    await world.run_for(1)
    await gateway.request(HOST)
    assert "paused" in gateway.obstacles[HOST].cause
    await commands.resume(world.term, WEB)
    await world.run_for(1)
    assert world.nomad.counts() == [1]


async def test_a_host_stays_with_the_first_group_under_any_leader_until_that_gives_it_up(world, gateways):
    gateway = gateways()
    run(world, 1, "blog", http_host="blog.example.com")  # It is the older job.
    run(world, 1, min_count=1)
    await world.run_for(20)
    run(world, 1, "blog", http_host=f"blog.example.com, {HOST.upper()}.")
    for change in ({}, {"max_count": "many"}, {"stopped": True}):
        run(world, 1, min_count=1, **change)
        await world.run_for(20)
        await world.stop()
        await world.run_for(20)
        assert {name: route.job for name, route in gateway.routes.items()} == {
            HOST: "shop",
            "blog.example.com": "blog",
        }
        assert world.reason(BLOG) is Reason.INVALID_POLICY
        assert f'shop:web claimed "{HOST}" first' in world.sentence(BLOG)

    world.nomad.purge(JobKey("default", "shop"))
    await world.run_for(5)
    assert [route.settings.hosts for route in gateway.routes.values()] == [("blog.example.com", HOST)]
    assert world.reason(BLOG) is not Reason.INVALID_POLICY


async def test_of_two_that_claim_at_once_the_older_job_wins_and_is_not_named_to_other_namespaces(
    world, gateways
):
    gateway = gateways()
    run(world, 1, "zebra", "team-z")
    run(world, 1)
    await world.run_for(20)
    assert gateway.routes[HOST].job == "zebra"
    assert "a group in another namespace claimed" in world.sentence()
    assert "zebra" not in str(world.explain())


async def test_a_host_stays_in_its_job_when_the_group_is_renamed(world, gateways):
    gateway = gateways()
    run(world, 1, "thief", "other", http_host="thief.example.com")
    run(world, 1)
    await world.run_for(20)
    run(world, 1, "thief", "other", http_host=f"thief.example.com, {HOST}")
    await world.run_for(20)
    world.nomad.run(job("shop", group("app", 1, policy(http_host=HOST, http_port="http"), Networks=PORTS)))
    await world.run_for(20)
    assert (gateway.routes[HOST].job, gateway.routes[HOST].group) == ("shop", "app")


async def test_two_groups_can_swap_their_hosts(world, gateways):
    gateway = gateways()
    for blue, green in ((HOST, "next.example.com"), ("next.example.com", HOST)):
        for name, host in (("blue", blue), ("green", green)):
            run(world, 1, name, http_host=host)
            await world.run_for(20)
        assert {name: route.job for name, route in gateway.routes.items()} == {blue: "blue", green: "green"}


async def test_allocations_from_before_a_port_was_renamed_keep_their_requests(world, gateways):
    gateway = gateways()
    run(world, 1)
    await world.run_for(20)
    renamed = [{"DynamicPorts": [{"Label": "web"}]}]
    world.nomad.run(job("shop", group("web", 2, policy(http_host=HOST, http_port="web"), Networks=renamed)))
    await world.run_for(20)
    assert {backend.allocation for backend in gateway.routes[HOST].backends} == set(ids(world))


async def test_a_new_leader_takes_no_route_away_while_nomad_is_down(world, gateways):
    gateway = gateways()
    run(world, 1)
    await world.run_for(20)
    await world.stop()
    world.nomad.down = True
    await world.run_for(120)
    assert len(gateway.routes[HOST].backends) == len(world.term.store.routes) == 1


async def test_its_decisions_replay_and_take_other_settings(world, gateways):
    gateway = gateways()
    with written_at_once(), replaying_everything() as reasons:
        run(world, 1, target_concurrency=5)
        await world.run_for(400)
        await gateway.request(HOST)
        await world.run_for(100)
    assert {"draining", "scale_in", "asleep", "below_floor"} <= set(reasons)
    tried = what_if(read_record(file_of(world.term.report(WEB))), {"idle_after": "1m"})
    assert tried.report.description.wanted == 0
