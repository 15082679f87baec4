"""A parameterized job that is dispatched for a backlog, on the whole engine in virtual time."""

from itertools import pairwise

import pytest

from devcluster.jobs import group, parameterized, policy
from sherpa_py.control import commands, scale_requests
from sherpa_py.control.commands import RefusedError
from sherpa_py.kinds.dispatch.decide.spec import dispatch_key
from sherpa_py.model.children import ChildState
from sherpa_py.model.keys import JobKey
from sherpa_py.model.limits import Override
from sherpa_py.model.readings import AtLeast, Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.parse import from_json
from sherpa_py.replay.reading import read_record
from sherpa_py.replay.what_if import what_if
from tests.support import blocks
from tests.support.replays import file_of, replaying_everything, written_at_once

pytestmark = pytest.mark.looptime

JOB = JobKey("default", "render")
KEY = dispatch_key(JOB)
BACKLOG = {"target_query": "backlog", "target_query_value": 10}


def run(world, backlog, job=None, **keys):
    world.queries["backlog"] = backlog
    world.nomad.run(parameterized("render", policy(**BACKLOG | keys), **job or {}))


def made(world):
    return len(world.nomad.dispatching.of[JOB])


def events(world):
    stored = sorted(world.term.store.events.values(), key=lambda event: event.Time)
    return [(event.Status, event.From, event.To) for event in stored]


def fail_with(error):
    def fail(number):
        raise error

    return fail


@pytest.mark.parametrize(("backlog", "children"), [(0, 0), (1, 1), (10, 1), (11, 2), (40, 4), (1e300, 10)])
async def test_it_gets_one_child_for_each_value_of_backlog_up_to_the_max(world, backlog, children):
    run(world, backlog)
    await world.run_for(120)
    assert made(world) == children
    assert world.reason(KEY) is (Reason.AT_MAX if backlog > 100 else Reason.STEADY)
    assert list(world.term.reports) == [KEY]


async def test_children_that_are_pending_or_running_count_whoever_dispatched_them(world):
    world.nomad.dispatching.add(JOB)
    world.nomad.dispatching.new_state = ChildState.PENDING
    run(world, 30)
    await world.run_for(60)
    assert (made(world), events(world)) == (3, [("Completed", 1, 3)])
    assert "needs 3; 3 children are pending or running" in world.sentence(KEY)

    world.nomad.dispatching.end(JOB, most=2)
    await world.run_for(60)
    assert (made(world), events(world)[1:]) == (5, [("Completed", 1, 3)])


async def test_nothing_is_stopped_when_the_backlog_or_the_max_falls(world):
    run(world, 50)
    await world.run_for(30)
    run(world, 0, max_count=1)
    await world.run_for(600)
    assert (len(world.nomad.dispatching.active(JOB)), world.reason(KEY)) == (5, Reason.STEADY)
    assert "scale" not in world.nomad.calls


@pytest.mark.parametrize("answer", [Unknown("Redis: connection refused"), -5.0, AtLeast(0.0, "one is down")])
async def test_a_backlog_that_is_unknown_dispatches_nothing_and_is_trouble(world, answer):
    run(world, answer)
    await world.run_for(900)
    assert (made(world), world.reason(KEY)) == (0, Reason.NO_DATA)
    assert "query in sherpa_target_query and" in world.explain(KEY)["Remedies"][0]


async def test_a_min_dispatches_nothing_and_a_max_of_one_needs_none(world):
    run(world, 0, min_count=3, schedule_day="cron=* * * * *; for=1h; min=4")
    await world.run_for(60)
    assert made(world) == 0
    assert len([text for text in world.explain(KEY)["Warnings"] if "no effect" in text]) == 2
    run(world, 90, max_count=1)
    await world.run_for(60)
    assert (made(world), world.explain(KEY)["Warnings"]) == (1, [])


async def test_steps_cooldowns_and_a_ceiling_from_a_query_apply(world):
    world.queries["licences"] = 5.0
    run(world, 90, max_scale_out_step=2, cooldown=60, max_count_query="licences")
    await world.run_for(50)
    assert (made(world), world.reason(KEY)) == (2, Reason.COOLDOWN)
    await world.run_for(300)
    assert events(world) == [("Completed", 0, 2), ("Completed", 2, 4), ("Completed", 4, 5)]
    assert "the ceiling is 5, set by sherpa_max_count_query" in world.sentence(KEY)

    await world.stop()
    del world.queries["licences"]
    world.nomad.dispatching.end(JOB)
    await world.run_for(600)
    assert len(world.nomad.dispatching.active(JOB)) == 5
    assert "its last value, 5, holds" in world.findings(KEY)["ceiling_unknown"]


@pytest.mark.parametrize("group_name", ["", "work", "@dispatch"])
async def test_a_pause_holds_it_by_any_of_its_names(world, group_name):
    run(world, 0)
    await world.run_for(20)
    scope = world.term.meant_by(JOB.group(group_name))
    await commands.set_override(world.term, scope, Override(world.now()))
    world.queries["backlog"] = 20
    await world.run_for(120)
    assert (made(world), world.reason(KEY)) == (0, Reason.PAUSED)
    await commands.resume(world.term, scope)
    await world.run_for(20)
    assert made(world) == 2


async def test_a_pin_sets_its_bounds(world):
    run(world, Unknown("the queue is down"))
    await world.run_for(20)
    await commands.set_override(world.term, KEY, Override(world.now(), min=2))
    await world.run_for(60)
    assert made(world) == 2
    world.queries["backlog"] = 500
    await commands.set_override(world.term, KEY, Override(world.now(), max=12))
    await world.run_for(60)
    assert made(world) == 12


@pytest.mark.parametrize(("keys", "settings"), [({"dry_run": "true"}, {}), ({}, {"dry_run": True})])
async def test_a_dry_run_says_what_it_would_dispatch(world, keys, settings):
    run(world, 25, **keys)
    await world.run_for(120, **settings)
    assert (made(world), events(world), world.reason(KEY)) == (0, [], Reason.DRY_RUN)
    assert "it would dispatch 3 children" in world.sentence(KEY)


async def keep_failing(world, seconds):
    for _ in range(seconds // 5):
        await world.run_for(5)
        world.nomad.dispatching.end(JOB, ChildState.FAILED)


async def test_children_that_keep_failing_slow_it_down_under_any_leader_until_one_succeeds(world):
    run(world, 50)
    await keep_failing(world, 600)
    await world.stop()
    await keep_failing(world, 3000)
    times = [child.submitted_at for child in world.nomad.dispatching.of[JOB]]
    waits = [later - earlier for earlier, later in pairwise(times[4:])]
    assert all(wait >= min(20 * 2**tries, 600) for tries, wait in enumerate(waits))
    assert 590 < waits[-1] < 620
    assert world.reason(KEY) is Reason.FAILING
    assert world.nomad.dispatching.of[JOB][-1].id in world.explain(KEY)["Remedies"][0]
    assert ("stuck", "failing") in [note[:2] for note in world.notes.sent]

    await world.run_for(620)
    world.nomad.dispatching.end(JOB)
    await world.run_for(20)
    assert (len(world.nomad.dispatching.active(JOB)), world.findings(KEY)) == (5, {})


async def test_a_new_version_of_the_job_ends_the_wait(world):
    run(world, 50)
    await keep_failing(world, 1300)
    run(world, 50)
    await world.run_for(15)
    assert (len(world.nomad.dispatching.active(JOB)), world.findings(KEY)) == (5, {})


@pytest.mark.parametrize(("state", "children"), [(ChildState.FAILED, 2), (ChildState.STOPPED, 5)])
async def test_two_failures_or_children_that_somebody_stopped_slow_nothing(world, state, children):
    run(world, 50)
    await world.run_for(15)
    world.nomad.dispatching.end(JOB, state, children)
    await world.run_for(12)
    assert (made(world), world.findings(KEY)) == (5 + children, {})


async def test_children_with_no_room_are_reported_and_count(world):
    world.nomad.dispatching.new_state = ChildState.UNPLACED
    run(world, 30)
    await world.run_for(300)
    assert (made(world), world.reason(KEY)) == (3, Reason.UNPLACED)
    assert "no room for 3 children" in world.findings(KEY)["unplaced"]
    run(world, 30)
    await world.run_for(20)
    assert "a copy of an earlier version" in world.findings(KEY)["unplaced"]
    oldest = world.nomad.dispatching.of[JOB][0].id
    assert f"`nomad job stop -namespace default {oldest}`" in world.explain(KEY)["Remedies"][0]


@pytest.mark.parametrize(("backlogs", "is_reported"), [([1], True), ([1, 2], False)])
async def test_children_that_succeed_and_leave_the_backlog_as_it_was_are_reported(
    world, backlogs, is_reported
):
    run(world, 1)
    for backlog in backlogs * 10:
        world.queries["backlog"] = backlog
        await world.run_for(20)
        world.nomad.dispatching.end(JOB)
    assert ("backlog_not_falling" in world.findings(KEY)) is is_reported
    assert [kind for kind, _, _ in world.notes.sent] == ["stuck"] * is_reported


@pytest.mark.parametrize("lost", ["before_dispatch", "after_dispatch"])
@pytest.mark.parametrize("at", [1, 3, 5])
async def test_a_call_with_no_answer_is_made_good_and_the_events_add_up(world, lost, at):
    def lose_once(number):
        if number == at:
            setattr(world.nomad.dispatching, lost, lambda number: None)
            raise NomadError("no answer in time")

    setattr(world.nomad.dispatching, lost, lose_once)
    run(world, 50)
    await world.run_for(120)
    assert [child.number for child in world.nomad.dispatching.of[JOB]] == [1, 2, 3, 4, 5]
    assert sum(to - previous for status, previous, to in events(world) if status == "Completed") == 5
    assert not world.term.store.intents


@pytest.mark.parametrize("at", [1, 3])
async def test_a_lost_leaders_call_that_lands_late_takes_the_place_of_ours(world, at):
    dispatching = world.nomad.dispatching

    def land_first(number):
        if number == at:
            dispatching.before_dispatch = lambda number: None
            dispatching.add(JOB, number, "0123abcd")

    dispatching.before_dispatch = land_first
    run(world, 50, max_count=5)
    await world.run_for(120)
    assert [child.number for child in dispatching.of[JOB]] == [1, 2, 3, 4, 5]
    assert sum(to - previous for _, previous, to in events(world)) == 4


async def test_the_numbers_go_on_from_an_open_intent_when_nomad_has_collected_every_child(world):
    dispatching = world.nomad.dispatching
    run(world, 20)
    await world.run_for(30)
    dispatching.of[JOB].clear()
    dispatching.before_dispatch = fail_with(NomadError("no answer in time"))
    await world.run_for(12)
    await world.stop()
    dispatching.before_dispatch = lambda number: None
    await world.run_for(60)
    assert [child.number for child in dispatching.of[JOB]] == [3, 4]


async def test_a_refusal_is_reported_and_tried_again_less_and_less_often(world):
    world.nomad.dispatching.before_dispatch = fail_with(NomadError("NOMAD_TOKEN needs dispatch-job", 403))
    run(world, 50)
    await world.run_for(1200)
    assert world.reason(KEY) is Reason.NOMAD_FAILED
    assert "needs dispatch-job" in world.sentence(KEY)
    assert 3 < world.nomad.calls.count("dispatch") < 30


async def test_children_that_cannot_be_listed_are_not_taken_for_none(world):
    run(world, 30)
    await world.run_for(30)
    world.nomad.down = True
    await world.run_for(120)
    assert (world.reason(KEY), world.explain(KEY)["Count"]) == (Reason.NOMAD_FAILED, None)
    world.nomad.down = False
    await world.run_for(60)
    assert (made(world), world.reason(KEY)) == (3, Reason.STEADY)


async def test_children_that_ended_long_ago_are_listed_once(world):
    for number in range(1, 1001):
        world.nomad.dispatching.add(JOB, number, "0123abcd")
    world.nomad.dispatching.end(JOB)
    run(world, 10)
    await world.run_for(300)
    assert world.nomad.dispatching.of[JOB][-1].number == 1001
    assert world.nomad.dispatching.listed < 1100


TWO_GROUPS = [group(name, 1, policy(**BACKLOG)) for name in ("a", "b")]


@pytest.mark.parametrize(
    ("job", "keys", "fault"),
    [
        ({"ParameterizedJob": {"Payload": "required"}}, {}, 'set payload = "optional"'),
        ({"ParameterizedJob": {"MetaRequired": ["file"]}}, {}, 'requires the meta key "file"'),
        ({"TaskGroups": TWO_GROUPS}, {}, '"a" and "b" both have a policy'),
        ({"TaskGroups": [group("work", 0, policy(**BACKLOG))]}, {}, "set count = 1"),
        ({}, {"target_cpu_percentage": 50}, "and no other target, threshold or check"),
        ({}, {"target_query": "", "target_query_value": ""}, "it needs sherpa_target_query and"),
    ],
)
async def test_a_policy_that_cannot_dispatch_says_why(world, job, keys, fault):
    run(world, 50, job, **keys)
    await world.run_for(60)
    assert (made(world), world.reason(KEY)) == (0, Reason.INVALID_POLICY)
    assert fault in world.sentence(KEY)


async def test_a_policy_from_the_api_dispatches_under_any_leader(world):
    world.queries["backlog"] = 20
    world.nomad.run(parameterized("render", None))
    await world.run_for(20, api_policies=True)
    written = from_json({"Enabled": True, "MinCount": 0, "TargetQuery": "backlog", "TargetQueryValue": 10})
    with pytest.raises(RefusedError, match="name a task group"):
        await commands.write_policies(world.term, JOB, {"@dispatch": written})
    await commands.write_policies(world.term, JOB, {"work": written})
    await world.run_for(20)
    await world.stop()
    world.queries["backlog"] = 30
    await world.run_for(60, api_policies=True)
    assert (made(world), list(world.term.reports)) == (3, [KEY])
    with pytest.raises(RefusedError, match="use `nomad job dispatch -namespace default render`"):
        await scale_requests.scale(world.term, KEY, "out", 1, {})


async def test_a_scaling_block_dispatches_by_its_sherpa_block(world):
    world.queries["backlog"] = 90
    work = group("work", 1, Scaling=blocks.scaling(low=0, high=4, sherpa=[BACKLOG]))
    world.nomad.run(parameterized("render", None, TaskGroups=[work]))
    await world.run_for(60, block_policies=True)
    assert made(world) == 4


async def test_nothing_stays_stored_of_a_purged_job(world):
    run(world, 20)
    await world.run_for(30, retention=600)
    world.nomad.purge(JOB)
    await world.run_for(1500)
    store = world.term.store
    assert not (store.checkpoints or store.latest or store.events or world.term.reports)


async def test_its_decisions_replay_and_take_other_settings(world):
    with written_at_once(), replaying_everything() as reasons:
        run(world, 500, max_count=4)
        await keep_failing(world, 60)
        run(world, 500, max_count=4)
        await world.run_for(30)
    assert {"dispatch", "failing", "at_max"} <= set(reasons)
    tried = what_if(read_record(file_of(world.term.report(KEY))), {"max_count": "7"})
    assert tried.report.summary.startswith("Dispatching 3 children")
