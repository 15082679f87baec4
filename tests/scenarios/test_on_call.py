"""What someone on call is told, and what is kept of what they did."""

import shlex

import msgspec
import pytest

from devcluster.jobs import group, job, policy
from sherpa_py.cli import overrides
from sherpa_py.control import audit, commands, scale_requests
from sherpa_py.control.audit import Actor
from sherpa_py.model.keys import EVERYTHING, TargetKey
from sherpa_py.model.limits import Override
from sherpa_py.policy.parse import from_json
from sherpa_py.reporting import status
from sherpa_py.support.text import printable
from tests.support.fake_nomad import use
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime
OPS = Actor("ops", "127.0.0.1", "the incident")


def section(world, title, key=WEB):
    return " ".join(
        line for s in world.explain(key)["Explanation"] if s["Title"] == title for line in s["Sentences"]
    )


def trail(world):
    return sorted(world.term.store.audit.values(), key=lambda entry: entry.Time)


async def test_each_change_is_on_the_trail_in_the_log_and_there_after_a_restart(world):
    world.shop(1)
    await world.start()
    written = from_json(
        {
            "Enabled": True,
            "MinCount": 1,
            "MaxCount": 7,
            "TargetQuery": 'up{key="hunter2"}',
            "TargetQueryValue": 1,
        }
    )
    for change in (
        scale_requests.scale(world.term, WEB, "out", 2, {"reason": "a sale", "key": "hunter2"}, OPS),
        commands.set_override(world.term, EVERYTHING, Override(world.now(), reason="migration"), OPS),
        commands.set_override(world.term, WEB, Override(world.now(), min=2), OPS),
        commands.resume(world.term, EVERYTHING, ["pause"], OPS),
        commands.write_policies(world.term, WEB.job_key, {"web": written}, OPS),
        commands.delete_policies(world.term, WEB.job_key, None, OPS),
    ):
        await change
        await world.run_for(1)
    assert [held.Kind for held in commands.in_force(world.term, EVERYTHING)] == ["pin"]
    await world.stop()
    await world.start()
    entries = trail(world)
    assert [(e.Action, e.Job, e.Reason) for e in entries] == [
        ("scale", "shop", "a sale"),
        ("pause", "", "migration"),
        ("pin", "shop", "the incident"),
        ("unpause", "", "the incident"),
        ("write-policy", "shop", "the incident"),
        ("delete-policy", "shop", "the incident"),
    ]
    assert {(e.Who, e.From) for e in entries} == {("ops", "127.0.0.1")}
    assert entries[0].Detail.startswith("out from 1 to 3")
    assert "MaxCount 5 to 7" in entries[4].Detail and "TargetQuery changed" in entries[4].Detail
    assert [line["action"] for line in world.said("audit")] == [e.Action for e in entries]
    assert "hunter2" not in str(entries)


async def test_a_flood_pushes_out_neither_a_pause_nor_another_namespaces_entries(world, monkeypatch):
    monkeypatch.setattr(audit, "MOST_IN_A_NAMESPACE", 20)
    await world.start()
    state, other = world.term.store, TargetKey("other", "shop", "web")

    async def add(time, action, key, reason=""):
        await state.write(*audit.edits(state, [OPS.entry(time, action, key, "", reason)]))

    await add(0, "scale", other)
    await add(1, "pause", WEB)
    for time in range(2, 30):
        await add(time, "scale", WEB, "\U0001f600" * 5000)
    assert sum(len(msgspec.json.encode(e)) for e in trail(world)[1:]) <= audit.BYTES_OF_A_TARGET
    for time in range(30, 60):
        await add(time, "scale", WEB._replace(job=f"job{time}"))
    assert [entry.Time for entry in trail(world)] == [0, 1, *range(41, 60)]


@pytest.mark.parametrize(
    ("meta", "warning"),
    [
        (policy(min_count=1, target_cpu_percentag=70), "sherpa_target_cpu_percentage"),
        ({"sherpa_enable": "true"}, 'did you mean "sherpa_enabled"'),
        ({"sherpa_max_count": "4"}, "add sherpa_enabled"),
    ],
)
async def test_a_key_with_no_effect_is_trouble_and_comes_first(world, meta, warning):
    world.nomad.run(job("bounds", group("web", 1, policy(min_count=1))))
    world.shop(1, meta)
    await world.run_for(60)
    typo, bounds = map(status.row, sorted(world.term.reports.values(), key=status.trouble_first))
    assert (typo.Job, typo.Trouble, warning in " ".join(typo.Warnings)) == ("shop", True, True)
    assert next(iter(world.term.report(WEB).policy.pitfalls)).fix[1:] in section(world, "What to do")
    assert (bounds.Trouble, "only a request" in bounds.Summary) == (False, True)
    world.shop(1, {"team": "shop"})
    await world.run_for(30)
    assert WEB not in world.term.reports


@pytest.mark.parametrize(
    ("meta", "more", "pin", "remedy"),
    [
        (
            {"max_count": 2},
            {},
            None,
            "raise sherpa_max_count and run the job again, which restarts the group's allocations.",
        ),
        ({"schedule_day": "cron=0 0 * * *; for=24h; max=2"}, {}, None, 'raise the max of the schedule "day"'),
        ({}, {"Scaling": {"Min": 1, "Max": 2}}, None, "Raise max in the job's scaling block"),
        ({}, {}, 2, "Raise the pin with `sherpa pin shop --group web --namespace default --max 3"),
        ({"max_count": "two"}, {}, None, "Correct sherpa_max_count, and run the job again"),
    ],
)
async def test_the_remedy_names_what_really_holds_the_count(world, meta, more, pin, remedy):
    world.shop(2, standard(**meta), **more)
    await world.start()
    if pin:
        await commands.set_override(world.term, WEB, Override(world.now(), max=pin))
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(60)
    assert remedy in section(world, "What to do")


@pytest.mark.parametrize("lasts", [None, 3 * 86400])
async def test_pasting_the_remedy_keeps_the_rest_of_a_pin(world, lasts):
    world.shop(2)
    await world.start()
    reason = '--launch\'s "day" $(one)'
    pin = Override(world.now(), lasts and world.now() + lasts, reason, min=2, max=2)
    await commands.set_override(world.term, WEB, pin)
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(100)
    words = shlex.split(section(world, "What to do").split("`")[1])
    pasted = overrides.pin.make_context("pin", words[2:]).params
    assert (pasted["min"], pasted["max"], pasted["reason"]) == (2, 3, reason)
    assert pasted["for"] == (lasts and pytest.approx(lasts - 100, abs=70))


async def test_a_scale_out_shows_its_arithmetic_and_its_event_the_counts_and_units(world):
    world.shop(4, policy(min_count=1, max_count=20, target_cpu_percentage=50))
    world.nomad.usage = lambda allocation: use(75)
    await world.run_for(15)
    assert world.said(
        "to 7: CPU is 75% against a target of 50%, which needs 6; 6 plus headroom of 1 makes 7."
    )
    await world.stop()
    await world.start()
    assert "from 4 to 7: CPU is 75%" in section(world, "Last actions")


async def test_the_next_schedule_is_the_soonest_in_its_own_time_zone(world):
    schedules = {
        "schedule_week": "cron=0 9 * * MON; for=2h; min=4",
        "schedule_night": "cron=0 22 * * *; for=1h; min=2; tz=Asia/Tokyo",
    }
    world.shop(1, standard(**schedules))
    await world.run_for(15)
    assert 'The next schedule is "night" (min 2), at 2027-01-15 13:00:00 UTC for 1h.' in section(
        world, "Bounds"
    )


async def test_a_pin_says_that_it_waits_for_a_deployment(world):
    world.nomad.deploy_time = 100
    world.nomad.run(job("shop", group("web", 1, standard())), age=0)
    await world.start()
    await commands.set_override(world.term, WEB, Override(world.now(), min=3))
    await world.run_for(15)
    assert "The pin waits until the job's deployment ends" in section(world, "Bounds")
    await world.run_for(120)
    assert "waits" not in section(world, "Bounds")


def test_spaces_and_joiners_of_other_scripts_stay_and_hidden_ones_show():
    for text in ("東京\u3000店", "می\u200cشود"):
        assert printable(text) == text
    assert printable("max\u200c_count\u00a0\u202e") == "max\\u200c_count\\xa0\\u202e"
