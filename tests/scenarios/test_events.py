"""What an event says of its cause, and others' scalings as events, in virtual time."""

import json
from datetime import UTC

import pytest

from devcluster.jobs import group, job, parameterized, policy
from sherpa_py.control import commands, scale_requests
from sherpa_py.control.audit import Actor
from sherpa_py.control.commands import RefusedError
from sherpa_py.kinds.dispatch.decide.spec import dispatch_key
from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.model.account import Cause
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.limits import Override
from sherpa_py.model.readings import Unknown
from sherpa_py.reporting.events import retention
from sherpa_py.reporting.events.wording import change_in_words, why_in_words
from sherpa_py.store.schema import Event, EventDetails, write_event
from sherpa_py.web.ui import event_pages
from tests.support.fake_nomad import use
from tests.support.pages import open_page, words_of
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime

DAY = 86400
QUERY = {"target_query": "need", "target_query_value": 1}


def changes(world, key=WEB):
    return [(event.Kind, event.From, event.To) for event in reversed(world.term.events.of(key))]


async def get(world, address):
    return json.loads((await open_page(world, address)).body)


async def test_a_scaling_keeps_its_sentence_and_readings_for_the_next_leader(world):
    world.shop(4, policy(target_cpu_percentage=50, max_count=20))
    world.nomad.usage = lambda _: use(75)
    await world.run_for(15)
    await world.stop()
    await world.run_for(1)
    [event] = world.term.events.of(WEB)
    assert (event.Kind, event.Reason, change_in_words(event)) == (
        "autoscaler",
        "scale_out",
        "out by 3, from 4 to 7",
    )
    assert "from 4 to 7" in event.Summary and "75%" in event.Summary
    assert ("75%" in event.Readings[0], event.Behind, event.Meta) == (True, None, {})


@pytest.mark.parametrize(("bounds", "count"), [({"min": 5}, 5), ({"max": 1}, 1), ({"min": 1, "max": 1}, 1)])
async def test_a_scaling_names_the_pin_behind_it_with_its_reason(world, bounds, count):
    world.shop(3)
    await world.run_for(15)
    await commands.set_override(world.term, WEB, Override(world.now(), reason="launch", **bounds))
    await world.run_for(15)
    [event] = world.term.events.of(WEB)
    assert (event.To, event.Behind) == (count, Cause("pin", reason="launch"))
    assert why_in_words(event).count("launch") == 1


async def test_a_pin_that_only_stops_a_scale_in_is_introduced(world):
    world.shop(4)
    await world.start()
    await commands.set_override(world.term, WEB, Override(world.now(), reason="launch", min=3))
    world.nomad.usage = lambda _: use(5, 5)
    await world.run_for(120)
    [event] = world.term.events.of(WEB)
    assert why_in_words(event).endswith('. A pin was in force: "launch".')
    assert (
        words_of(await open_page(world, "/ui/events")).lower().count("memory is 5%, below the scale-in") == 1
    )


async def test_a_pin_that_does_not_move_the_count_is_not_blamed(world):
    world.shop(2)
    await world.run_for(15)
    await commands.set_override(world.term, WEB, Override(world.now(), reason="launch", min=2, max=9))
    world.nomad.usage = lambda _: use(90)
    await world.run_for(30)
    [event] = world.term.events.of(WEB)
    assert (event.To, event.Behind) == (3, None)


async def test_a_group_and_a_dispatch_name_the_schedule_behind_them(world):
    schedule = {"schedule_day": "cron=* * * * *; for=1h; min=4; max=4"}
    world.shop(1, standard(**schedule))
    world.queries["need"] = 9
    world.nomad.run(parameterized("render", policy(**QUERY, **schedule)))
    await world.run_for(15)
    for key in (WEB, dispatch_key(JobKey("default", "render"))):
        [event] = world.term.events.of(key)
        assert (event.To, event.Behind) == (4, Cause("schedule", "day"))
    [listed] = (await get(world, "/v1/events?job=render&group=work"))["Events"]
    assert listed["Group"] == "@dispatch"


async def test_a_request_names_who_made_it_and_why_but_no_token(world):
    world.shop(2)
    await world.run_for(15)
    actor = Actor("ana", reason="sale, see s3cret-value", token="s3cret-value")
    await scale_requests.scale(world.term, WEB, "out", 2, {"ticket": "7"}, actor)
    [event] = world.term.events.of(WEB)
    assert (event.Kind, event.Reason, event.Meta) == ("request", "request", {"ticket": "7"})
    assert why_in_words(event) == 'Scaling out from 2 to 4. Requested by ana: "sale, see <hidden>".'


async def test_a_secret_in_a_reading_is_in_no_stored_event(world):
    world.shop(1, standard(min_count=2, **QUERY))
    world.queries["need"] = Unknown("http://u:hunter2@db/q?token=abc123 did not answer")
    await world.run_for(400)
    events = world.term.events.of(WEB)
    assert {event.Kind for event in events} == {"autoscaler", "hold"}
    assert all("did not answer" in str(event.Readings) for event in events)
    stored = str([value for key, value in world.store.values.items() if "event" in key])
    assert "did not answer" in stored and "hunter2" not in stored and "abc123" not in stored


async def test_a_fault_in_wording_an_event_stops_no_scaling(world, monkeypatch):
    monkeypatch.setattr(GroupLogic, "grounds", lambda self, report: 1 / 0)
    world.shop(1, standard(min_count=2))
    await world.run_for(15)
    [event] = world.term.events.of(WEB)
    assert (world.nomad.count(), event.Reason) == (2, "below_floor")
    world.logs.clear()


@pytest.mark.parametrize("settings", [{}, {"autoscale": False}])
async def test_a_scaling_by_others_is_one_event_under_any_number_of_leaders(world, settings):
    world.shop(2)
    await world.run_for(15, **settings)
    world.nomad.scale_by_hand(WEB, 4, "by hand, password=hunter2")
    await world.run_for(15)
    await world.stop()
    await world.run_for(15, **settings)
    world.nomad.scale_by_hand(WEB, 3)
    await world.run_for(15)
    assert changes(world) == [("other", 2, 4), ("other", 4, 3)]
    last_actions = world.explain()["Explanation"][-1]["Sentences"]
    assert last_actions[1].endswith(
        'Someone else scaled it in Nomad from 2 to 4: "by hand, password=<hidden-1>".'
    )
    assert (await get(world, "/v1/scale/status"), world.term.store.latest, world.notes.sent) == ({}, {}, [])


async def test_what_others_did_while_nobody_led_is_found_and_our_own_is_not_taken_for_it(world):
    world.shop(1, standard(min_count=2))
    await world.run_for(30)
    await world.stop()
    world.nomad.scale_by_hand(WEB, 5)
    await world.run_for(15)
    await world.stop()
    world.nomad.run(job("shop", group("web", 3, standard(min_count=2))), age=0)
    await world.run_for(15)
    world.nomad.run(job("shop", group("web", 5, standard(min_count=1))), age=0)
    await world.run_for(15)
    assert changes(world) == [("autoscaler", 1, 2), ("other", 2, 5), ("other", 5, 3), ("autoscaler", 3, 5)]
    assert [event.Reason for event in world.term.events.of(WEB)][1:3] == ["redeploy", "scale_call"]


async def test_a_redeploy_that_is_undone_at_once_is_an_event_all_the_same(world):
    world.shop(3, standard(min_count=3, cooldown=0))
    await world.run_for(15)
    world.nomad.run(job("shop", group("web", 1, standard(min_count=3, cooldown=0))), age=0.1)
    await world.run_for(30)
    assert changes(world) == [("other", 3, 1), ("autoscaler", 1, 3)]


def store_old_events(world, name, ages):
    for age in ages:
        event_id = f"{name}-{age}"
        meta = {"reason": "scale_out", "nomad-cpu-value": "91.00", "nomad-cpu-threshold": "70.00"}
        time = int((world.now() - age) * 1e9)
        event = Event(event_id, "", "InternalAutoscaler", time, "Completed", EventDetails(1, "out"), meta)
        world.store.values[f"state/events/{event_id}/{name}:web"] = write_event(event)


async def test_two_weeks_are_kept_and_a_flapping_job_loses_only_its_own_oldest(world, monkeypatch):
    monkeypatch.setattr(retention, "BYTES_IN_ALL", 20_000)
    store_old_events(world, "calm", [14 * DAY, 16 * DAY])
    store_old_events(world, "flaps", range(600, 3 * DAY, 600))
    await world.run_for(5)
    [calm] = world.term.events.of(TargetKey("default", "calm", "web"))
    assert (calm.ID, calm.Readings) == (f"calm-{14 * DAY}", ("CPU is 91%, against 70%.",))
    kept = [int(event.ID[6:]) for event in world.term.events.of(TargetKey("default", "flaps", "web"))]
    assert kept == list(range(600, kept[-1] + 1, 600)) and DAY < kept[-1] < 2 * DAY
    assert len([key for key in world.store.values if key.startswith("state/events/")]) == len(kept) + 1
    assert "fill their share" in (await get(world, "/v1/events?job=flaps"))["Notes"][0]
    assert (await get(world, "/v1/events?job=calm"))["Notes"] == []


async def test_the_route_filters_and_says_what_it_left_out(world):
    world.shop(2)
    store_old_events(world, "gone", [60, 2 * DAY, 8 * DAY])
    await world.run_for(1)
    reply = await get(world, "/v1/events?job=gone&since=7d&limit=1")
    assert ([event["ID"] for event in reply["Events"]], reply["Older"]) == (["gone-60"], 1)
    assert "kept for 15d" in (await get(world, "/v1/events?since=30d"))["Notes"][0]
    assert (await get(world, "/v1/events?job=shop"))["Events"] == []
    assert len(await get(world, "/v1/scale/status?job=gone")) == 3
    assert await get(world, "/v1/scale/status?job=shop") == {}
    for query, said in [
        ("job=shpo", 'no job "shpo".*did you mean "shop"'),
        ("job=shop:web", 'no job "shop:web".*did you mean `shop --group web`'),
        ("job=shop&group=wbe", 'no group "wbe"'),
        ("since=soon", 'since is "soon"'),
        ("limit=-1", 'limit is "-1"'),
    ]:
        with pytest.raises(RefusedError, match=said):
            await get(world, f"/v1/events?{query}")


@pytest.mark.parametrize("route", ["events", "report"])
async def test_events_and_the_report_read_since_alike(world, route):
    world.shop(2)
    await world.run_for(30)
    for since in ("1w", "2027-01-14"):
        assert (await get(world, f"/v1/{route}?since={since}"))["Notes"] == []
    (note,) = (await get(world, f"/v1/{route}?since=30d"))["Notes"]
    assert "kept for" in note
    with pytest.raises(RefusedError, match="less than a second"):
        await get(world, f"/v1/{route}?since=0")


async def test_the_page_keeps_to_the_namespace_and_finds_what_it_shows(world):
    world.shop(1, standard(min_count=2))
    world.nomad.run(job("mail", group("web", 4, standard())), namespace="staging")
    await world.run_for(15)
    world.nomad.scale_by_hand(TargetKey("staging", "mail", "web"), 3, "<b>quiet")
    await world.run_for(15)

    async def jobs_on(query):
        words = words_of(await open_page(world, f"/ui/events?{query}"))
        return {name for name in ("shop", "mail") if f"{name}:web" in words}

    assert (
        await jobs_on("") == await jobs_on("namespace=*") == await jobs_on("q=2027-01-15") == {"shop", "mail"}
    )
    for query in ("namespace=staging", "job=mail", "show=other", "q=someone+else", "q=<b>quiet", "q=staging"):
        assert await jobs_on(query) == {"mail"}, query
    for query in ("namespace=default", "q=below+floor", "q=out+by+1+allocations", "show=autoscaler"):
        assert await jobs_on(query) == {"shop"}, query
    assert await jobs_on("q=completed") == set()
    page = await open_page(world, "/ui/events?namespace=staging")
    assert '<input type="hidden" name="namespace" value="staging">' in page.text
    assert "<b>quiet" not in page.text


async def test_a_search_that_is_repeated_forgets_the_events_that_have_expired(world):
    store_old_events(world, "gone", [10, 90])
    await world.run_for(1, retention=100)
    await open_page(world, "/ui/events?q=gone")
    assert len(event_pages._verdicts(("gone",), UTC)) == 2
    await world.run_for(30)
    assert "gone-10" in words_of(await open_page(world, "/ui/events?q=gone"))
    assert len(event_pages._verdicts(("gone",), UTC)) == 1
