"""Pauses, pins, dry runs, notifications, health and staying flat, in virtual time."""

import asyncio
import gc
import tracemalloc

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from devcluster.jobs import group, job
from sherpa_py.control import commands, scale_requests
from sherpa_py.core.controller import Controller
from sherpa_py.model.limits import Override
from sherpa_py.reporting.metrics import exposition
from sherpa_py.server.systemd import Systemd
from sherpa_py.store.backend import StoreError
from tests.support.fake_nomad import use
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize("scope", WEB.scopes)
async def test_a_pause_stops_all_scaling_survives_a_restart_and_expires(world, scope):
    world.shop(1)
    await world.start()
    await commands.set_override(world.term, scope, Override(world.now(), world.now() + 300, "migration"))
    world.nomad.usage = lambda allocation: use(95)
    await world.stop()
    await world.run_for(290)
    with pytest.raises(commands.RefusedError, match="paused"):
        await scale_requests.scale(world.term, WEB, "out", 1, {})
    assert world.nomad.counts() == []
    assert "migration" in world.sentence()
    await world.run_for(30)
    assert world.nomad.counts() == [2]
    assert not world.term.store.pauses


async def test_a_pin_overrides_bounds_cooldown_and_load_until_it_is_resumed(world):
    world.shop(4)
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(30)
    for pin, count in (({"min": 8}, 8), ({"max": 2}, 2)):
        await commands.set_override(world.term, WEB, Override(world.now(), **pin))
        await world.run_for(15)
        assert world.nomad.count() == count
    assert await commands.resume(world.term, WEB.job_key.group("")) == 1
    await world.run_for(200)
    assert world.nomad.counts() == [5, 8, 2, 3]


@pytest.mark.parametrize(("key", "flag"), [("true", False), ("false", True)])
async def test_a_dry_run_says_what_it_would_do_and_does_nothing(world, key, flag):
    world.shop(1, standard(dry_run=key))
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(300, dry_run=flag)
    with pytest.raises(commands.RefusedError, match="dry run"):
        await scale_requests.scale(world.term, WEB, "out", 1, {})
    assert "scale" not in world.nomad.calls
    assert len(world.said("would go from 1 to 2, because CPU is 95%")) == 1


async def test_without_the_autoscaler_only_requests_scale(world):
    world.shop(1, standard(min_count=2))
    await world.run_for(60, autoscale=False)
    assert "stats" not in world.nomad.calls
    await scale_requests.scale(world.term, WEB, "out", 3, {})
    assert world.nomad.counts() == [4]


async def test_simultaneous_requests_make_one_change_even_with_no_cooldown_or_deployment(world):
    world.shop(1, standard(cooldown=0, max_count=50), Update={"MaxParallel": 0})
    await world.start()
    requests = [scale_requests.scale(world.term, WEB, "out", 1, {}) for _ in range(20)]
    await asyncio.gather(*requests, return_exceptions=True)
    assert world.nomad.counts() == [2]


async def test_a_stuck_group_is_notified_once_for_each_episode(world):
    world.shop(4, standard(cooldown=0))
    for cpu, seconds in ((95, 600), (50, 60), (95, 600), (50, 600), (95, 600)):
        world.nomad.usage = lambda allocation, cpu=cpu: use(cpu)
        await world.run_for(seconds)
    told = [(kind, reason) for kind, reason, _ in world.notes.sent]
    assert told == [("scaling", "scale_out"), ("stuck", "at_max"), ("stuck", "at_max")]


async def test_a_deployment_is_trouble_only_when_it_blocks_for_long(world):
    world.nomad.deploy_time = 5000
    world.nomad.run(job("shop", group("web", 1, standard())), age=0)
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(500)
    assert not world.notes.sent
    await world.run_for(2000)
    assert [reason for _, reason, _ in world.notes.sent] == ["deploying"]


async def test_explain_names_the_source_readings_left_out_allocations_bounds_and_actions(world):
    world.shop(2)
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(25)
    sections = {s["Title"]: " ".join(s["Sentences"]) for s in world.explain(WEB)["Explanation"]}
    assert "group's meta" in sections["Policy"]
    assert "CPU is 95%, above the scale-out threshold of 70%." in sections["Readings"]
    assert "(index 2) on node node-2 is starting: it is warming up" in sections["Allocations"]
    assert "The ceiling is 5, set by the policy's max." in sections["Bounds"]
    assert "Scaling out from" in sections["Last actions"]


async def test_an_outage_of_nomad_is_unhealthy_but_not_stuck(world):
    world.shop(3)
    await world.run_for(20)
    world.nomad.crash()
    await world.run_for(20)
    assert world.engine.unhealthy() is None
    await world.run_for(600)
    assert "Nomad has been out of reach" in world.engine.unhealthy()
    assert world.engine.stuck is None
    assert len(world.said("can't list")) == 1
    world.nomad.down = False
    await world.run_for(45)
    assert (world.engine.unhealthy(), world.reason(), world.nomad.counts()) == (None, "steady", [])


async def test_a_stuck_loop_is_unhealthy_and_starves_the_watchdog(world, monkeypatch):
    world.shop(3)
    await world.start()
    systemd, fed = Systemd({"NOTIFY_SOCKET": "unused", "WATCHDOG_USEC": "30000000"}), []
    systemd.notify = lambda message: fed.append(world.now())
    feeding = asyncio.create_task(systemd.feed_watchdog(lambda: world.engine.stuck))
    await world.run_for(300)
    assert world.now() - fed[-1] <= 10
    monkeypatch.setattr(Controller, "evaluate", lambda self: asyncio.Event().wait())
    await world.run_for(300)
    assert "no evaluation has finished" in world.engine.unhealthy()
    assert world.now() - fed[-1] > 200
    feeding.cancel()
    await asyncio.wait([feeding])


@pytest.mark.parametrize("other_leads", [True, False])
async def test_a_standby_is_healthy_while_it_knows_a_leader(world, other_leads):
    async def elect():
        if not other_leads:
            raise StoreError("Consul: connection refused")
        await asyncio.Event().wait()

    world.lease.elect, world.lease.leads = elect, lambda: False
    world.lease.leader = world.lease.leader if other_leads else None
    world.shop(1, standard(min_count=2))
    await world.run_for(55)
    assert world.engine.unhealthy() is None
    await world.run_for(600)
    assert world.engine.stuck is None
    assert list(world.engine.cache.jobs) == [WEB.job_key]
    assert not {"stats", "scale"} & set(world.nomad.calls)
    if other_leads:
        assert (world.engine.unhealthy(), world.notes.sent) == (None, [])
    else:
        assert "connection refused" in world.engine.unhealthy()
        assert [kind for kind, _, _ in world.notes.sent] == ["no_leader"]


async def test_our_metrics_text_says_what_the_librarys_says(world):
    world.nomad.run(job('a"b\\c\n{é}', group("web", 1, standard()), group("bad", 1, standard(warmup="x"))))
    await world.run_for(20)
    registry = world.engine.registry

    def read(text):
        families = text_string_to_metric_families(text.decode())
        return [f for f in families if f.name.startswith("sherpa_") and not f.name.endswith("_created")]

    assert read(await exposition(registry)) == read(generate_latest(registry))
    assert b'job_id="a\\"b\\\\c\\n{' in await exposition(registry)


async def test_events_expire_but_a_groups_latest_stays(world):
    world.shop(1, standard(min_count=2))
    await world.run_for(50, retention=100)
    assert len(world.term.store.events) == 1
    await world.run_for(500)
    assert not world.term.store.events
    assert "state/latest-events/shop:web" in world.store.values


@pytest.mark.looptime(noop_cycles=1)
@pytest.mark.long
async def test_an_hour_of_jobs_coming_and_going_leaves_everything_flat(world, monkeypatch):
    # The history of a purged job stays for two weeks. Here it is due to go within minutes, as the events are.
    monkeypatch.setattr("sherpa_py.reporting.history.FOLD_AFTER", 120)
    monkeypatch.setattr("sherpa_py.model.history.KEPT_FOR", 1)
    nomad, alive, figures = world.nomad, [], []
    nomad.usage = lambda allocation: use(95) if allocation["index"] else None
    await world.start(retention=300)
    tracemalloc.start()
    try:
        for number in range(121):
            spec = job(
                f"job-{number:03}", group("web", 2, standard(oops=1)), group("bad", 1, standard(warmup="x"))
            )
            alive.append(nomad.run(spec))
            if len(alive) > 4:
                nomad.purge(alive.pop(0))
            await world.run_for(30)
            for record in (world.logs, world.notes.sent, nomad.calls):
                record.clear()
            if number in (40, 120):
                gc.collect()
                sizes = (len(asyncio.all_tasks()), len(world.series()), len(world.store.values))
                figures.append((sizes, tracemalloc.get_traced_memory()[0]))
    finally:
        tracemalloc.stop()
    (early, early_bytes), (late, late_bytes) = figures
    assert world.term.store.events
    assert all(after <= before + 3 for before, after in zip(early, late, strict=True))
    assert late_bytes - early_bytes < 40_000
