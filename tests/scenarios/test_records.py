"""Which decisions the leader keeps a record of, and what it says when it has none."""

import pytest

from devcluster.jobs import group, job, policy
from devcluster.workers import DRAIN_PORT
from sherpa_py.control import commands, scale_requests
from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.kinds.group.live.drain import Drainer
from sherpa_py.model.limits import Override
from sherpa_py.model.readings import Unknown
from sherpa_py.replay.again import replay
from sherpa_py.replay.reading import read_record
from sherpa_py.reporting import recorder
from sherpa_py.reporting.recorder import Recorder
from sherpa_py.web.context import ReplyError
from sherpa_py.web.records import record_of
from tests.support.fake_nomad import use
from tests.support.replays import replaying_everything, written_at_once
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime
FOLLOWS = {"min_count": 1, "max_count": 8, "target_query": "need", "target_query_value": 1}


@pytest.fixture(autouse=True)
def no_thread():
    with written_at_once():
        yield


async def file(world, which="action", keys=(WEB,)):
    return (await record_of(world.term, keys, which)).file()


async def replayed(world, which="action", keys=(WEB,)):
    again = replay(read_record(await file(world, which, keys)))
    assert again.differences == []
    return again.report


async def scaled_out(world):
    world.shop(2, policy(**FOLLOWS))
    world.queries["need"] = 4
    await world.run_for(30)


def figure(world, name):
    return next(sample.value for sample in world.series() if sample.name == name)


async def test_a_flapping_reason_leaves_the_last_action_its_record(world):
    await scaled_out(world)
    (event,) = world.term.store.events.values()
    for _ in range(30):
        for need in (Unknown("no answer"), 4):
            world.queries["need"] = need
            await world.run_for(10)
    assert read_record(await file(world)).file.EventID == event.ID
    assert (await replayed(world)).description.count == event.To
    entries = await world.term.reporter.recorder.entries(WEB)
    assert [entry.occasion for entry in entries] == ["change"] * recorder.LAST_CHANGES + ["action"]
    assert figure(world, "sherpa_records_bytes") == sum(entry.size for entry in entries)
    assert (await replayed(world, str(entries[1].number))).reason == "no_data"


async def test_the_last_change_and_the_latest_decision_say_why_it_did_not_scale(world):
    await scaled_out(world)
    await commands.set_override(world.term, WEB, Override(world.now(), reason="a sale"))
    world.queries["need"] = 7
    await world.run_for(60)
    change = await replayed(world, "change")
    latest = await replayed(world, "latest")
    assert (change.reason, change.evaluation.time) == ("paused", world.term.report(WEB).since)
    assert latest.evaluation.time > change.evaluation.time
    assert latest.summary == world.sentence()


async def test_an_action_with_no_record_says_why(world):
    world.shop(2, policy(**FOLLOWS, cooldown=0))
    await world.run_for(15)
    with pytest.raises(ReplyError, match="has not scaled it"):
        await file(world)
    world.queries["need"] = 4
    await world.run_for(30)
    await world.stop()
    await world.run_for(30)
    with pytest.raises(ReplyError, match="kept in the leader's memory"):
        await file(world)
    await scale_requests.scale(world.term, WEB, "out", 1, {})
    with pytest.raises(ReplyError, match="it was a request"):
        await file(world)


async def test_of_several_groups_the_last_to_act_is_meant(world):
    keys = [WEB, WEB._replace(group="api")]
    groups = [group(key.group, 1, policy(**FOLLOWS | {"target_query": key.group})) for key in keys]
    world.nomad.run(job("shop", *groups))
    for key in keys:
        world.queries[key.group] = 3
        await world.run_for(60)
        assert (await replayed(world, keys=keys)).key == key
    assert (await replayed(world, keys=[WEB])).key == WEB
    with pytest.raises(ReplyError, match="several groups"):
        await file(world, "latest", keys)


async def test_a_fleets_first_decisions_leave_room_for_news(world, monkeypatch):
    monkeypatch.setattr(recorder, "ORDINARY", recorder.Limits(10**5, 10**5, 10**5, changes_each_second=1))
    world.shop(2, policy(**FOLLOWS))
    for number in range(40):
        world.nomad.run(job(f"job-{number}", group("web", 1, policy(min_count=1))))
    await world.run_for(90)
    assert figure(world, "sherpa_records_skipped_total") >= 20
    unrecorded = next(
        k for k in world.term.reports if not world.term.reporter.recorder._ordinary.changes.of(k)
    )
    with pytest.raises(ReplyError, match="many reasons changed at once"):
        await file(world, "change", [unrecorded])
    world.queries["need"] = 1
    await world.run_for(20)
    assert (await replayed(world, "change")).reason == "scale_in_delay"


async def test_a_record_past_the_limit_is_not_kept_and_says_so(world, monkeypatch):
    monkeypatch.setattr(recorder, "LARGEST_RECORD_MIB", 0.001)
    await scaled_out(world)
    entry = await record_of(world.term, [WEB], "action")
    assert not entry.packed and "too large" in entry.problem


async def test_a_large_group_is_recorded_too(world):
    world.shop(300, policy(**FOLLOWS | {"max_count": 400}))
    world.queries["need"] = 900
    await world.run_for(15)
    assert (await replayed(world)).description.count == 400


async def test_a_fault_in_a_record_keeps_no_group_from_scaling(world, monkeypatch):
    monkeypatch.setattr(GroupLogic, "masks", lambda *_: 1 / 0)
    await scaled_out(world)
    assert world.nomad.counts()
    assert "ZeroDivisionError" in (await record_of(world.term, [WEB], "action")).problem
    assert world.said("could not be recorded")
    world.logs.clear()


async def test_a_groups_record_has_none_of_the_planted_secrets(world, monkeypatch):
    async def is_busy(*_):
        return 202

    monkeypatch.setattr(Drainer, "call", is_busy)
    meta = standard(drain_port="drain", target_query="need", target_query_value=1, password="PLANTED")
    world.shop(4, meta | {"database": "PLANTED"}, Networks=DRAIN_PORT)
    world.queries["need"] = Unknown("https://sherpa:PLANTED@metrics.test/?token=PLANTED refused")
    await world.run_for(200)
    await scale_requests.scale(world.term, WEB, "in", 1, {"ticket": "PLANTED"})
    await world.run_for(20)
    assert world.term.report(WEB).evaluation.basis.inputs.seen.request
    text = await file(world, "latest")
    assert b"PLANTED" not in text and b"metrics.test" in text
    await replayed(world, "latest")


async def test_every_evaluation_of_an_eventful_day_replays_to_itself(world):
    keys = {"target_cpu_percentage": 60, "forecast": "true", "schedule_day": "cron=5 8 * * *; for=5m; min=4"}
    world.shop(2, standard(**keys, cooldown=30))
    with replaying_everything() as reasons:
        for cpu in (50, 95, 95, 5, 5, 5, 95, 5):
            world.nomad.usage = lambda *_, cpu=cpu: use(cpu)
            await world.run_for(200)
        world.shop(2, standard(max_count="many"))
        await world.run_for(20)
    assert {"scale_out", "scale_in", "at_max", "invalid_policy"} <= set(reasons)


async def test_a_recorder_that_fails_stops_no_action_and_no_report(world, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(Recorder, "_keep", fail)
    world.shop(2)
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(45)
    assert (world.nomad.counts(), world.reason()) == ([3], "cooldown")
    assert world.said("could not be recorded")
    world.logs.clear()
