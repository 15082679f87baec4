"""Pauses of a namespace, and what is shown of pauses and pins, in virtual time."""

import pytest

from devcluster.jobs import group, job, parameterized, policy
from sherpa_py.control import commands
from sherpa_py.doctor.pauses import check_pauses
from sherpa_py.kinds.dispatch.decide.spec import dispatch_key
from sherpa_py.model.keys import EVERYTHING, JobKey, TargetKey, whole_namespace
from sherpa_py.model.limits import Override
from tests.support.fake_nomad import use
from tests.support.fake_pool import WORKERS, FakePool, without_threads, work
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime

DEFAULT = whole_namespace("default")
THEIRS = TargetKey("theirs", "shop", "web")


async def override(world, scope, lasts=None, reason="", **bounds):
    now = world.now()
    await commands.set_override(world.term, scope, Override(now, lasts and now + lasts, reason, **bounds))


def bounds_section(world):
    (section,) = [each for each in world.explain()["Explanation"] if each["Title"] == "Bounds"]
    return " ".join(section["Sentences"])


async def test_a_namespaces_pause_holds_its_new_jobs_too_and_no_other_namespace(world):
    world.shop(1)
    world.nomad.run(job("shop", group("web", 1, standard())), "theirs")
    await world.start()
    await override(world, DEFAULT, reason="the freeze")
    world.nomad.run(job("late", group("web", 1, standard())))
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(30)

    counts = {key: report.description.count for key, report in world.term.reports.items()}
    assert counts == {WEB: 1, WEB._replace(job="late"): 1, THEIRS: 2}
    paused = [sample.labels for sample in world.series() if sample.name == "sherpa_group_paused"]
    assert [(labels["namespace"], labels["scope"]) for labels in paused] == [("default", "namespace")] * 2
    (warning,) = check_pauses(world.term.store, world.now())
    assert '"default" is paused until it is resumed ("the freeze")' in warning.finding

    assert await commands.resume(world.term, DEFAULT) == 1
    await world.run_for(30)
    assert world.explain()["Count"] == 2


async def test_a_mistyped_namespace_is_not_paused(world):
    world.shop(1)
    await world.start()
    with pytest.raises(commands.RefusedError, match='"defualt" has nothing to scale'):
        await override(world, whole_namespace("defualt"))
    assert not world.term.store.pauses


@pytest.mark.parametrize(("only", "left"), [(False, []), (True, [WEB.job_key.group(""), WEB])])
async def test_ending_a_namespaces_pause_ends_those_within_unless_only_it_is_meant(world, only, left):
    world.shop(1)
    await world.start()
    for scope in WEB.scopes:
        await override(world, scope)
    await commands.resume(world.term, DEFAULT, only=only)
    assert sorted(world.term.store.pauses) == [EVERYTHING, *left]


@pytest.mark.parametrize("most", [2, 5], ids=["at its ceiling", "below it"])
async def test_a_paused_group_shows_its_overload_for_as_long_as_that_lasts(world, most):
    world.shop(2, standard(max_count=most))
    await world.start()
    await override(world, WEB)
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(30)
    row = world.explain()
    assert (row["Reason"], row["Count"], row["Trouble"]) == ("paused", 2, True)
    (finding,) = row["Findings"]
    assert finding.startswith("It is overloaded meanwhile: CPU is 95%")

    world.nomad.usage = lambda allocation: use(5, 5)
    await world.run_for(30)
    assert (world.reason(), world.explain()["Trouble"]) == ("paused", False)


async def test_a_paused_job_that_is_dispatched_shows_its_backlog(world):
    key = dispatch_key(JobKey("default", "render"))
    world.queries["backlog"] = 0
    world.nomad.run(parameterized("render", policy(target_query="backlog", target_query_value=10)))
    await world.start()
    await override(world, key)
    world.queries["backlog"] = 40
    await world.run_for(30)
    (finding,) = world.term.report(key).findings
    assert (finding.kind, "the backlog is 40" in finding.sentence) == ("overloaded", True)


async def test_a_paused_pool_shows_that_its_work_needs_nodes(world):
    with without_threads():
        pool = FakePool(world)
        await world.start()
        await override(world, WORKERS)
        pool.run(work("shop", 1000, 1000))
        await world.run_for(60)
        report = world.term.report(WORKERS)
    assert (report.reason, [finding.kind for finding in report.findings]) == ("paused", ["overloaded"])


async def test_a_groups_own_pause_shows_under_a_longer_one(world):
    world.shop(1)
    await world.start()
    await override(world, WEB, 600, "a migration")
    await override(world, DEFAULT, reason="the freeze")
    await world.run_for(15)
    row = world.explain()
    own = 'The group is paused until 2027-01-15 08:10:00 UTC ("a migration").'
    assert "the freeze" in row["Summary"]
    assert row["OverrideNotes"] == [own]
    assert f'{own} Scaling of the namespace "default" is paused' in bounds_section(world)


@pytest.mark.parametrize(
    ("bounds", "words"),
    [
        ({"min": 0}, "at least 0"),
        ({"max": 4}, "at most 4"),
        ({"min": 2, "max": 4}, "between 2 and 4"),
        ({"min": 2, "max": 2}, "exactly 2"),
    ],
)
async def test_a_pin_shows_its_bounds(world, bounds, words):
    world.shop(2)
    await world.start()
    await override(world, WEB, **bounds)
    said = f"The group is pinned to {words} until it is resumed."
    assert world.explain()["OverrideNotes"] == [said]
    assert said in bounds_section(world)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"enabled": "false"}, "the policy is disabled"), ({"max_count": "x"}, "the policy is invalid")],
)
async def test_a_pin_is_not_said_to_hold_while_no_policy_runs(world, keys, cause):
    world.shop(2)
    await world.start()
    await override(world, WEB, min=2)
    assert world.explain()["Pinned"]
    world.shop(2, standard(**keys))
    await world.run_for(15)
    row = world.explain()
    assert not row["Pinned"]
    assert row["OverrideNotes"] == [
        f"A pin to at least 2 is set until it is resumed, but has no effect while {cause}."
    ]


@pytest.mark.parametrize(("bounds", "count"), [({"min": 8}, 4), ({"max": 1}, 2)])
async def test_a_pin_says_where_the_jobs_own_limits_stop_it(world, bounds, count):
    world.shop(3, Scaling={"Min": 2, "Max": 4})
    await world.start()
    await override(world, WEB, **bounds)
    await world.run_for(60)
    assert world.nomad.count() == count
    assert f"The pin can't take the count past {count}, which is set by the job's" in bounds_section(world)


@pytest.mark.parametrize(("scope", "bounds"), [(WEB, {"min": 2}), (WEB, {}), (DEFAULT, {})])
async def test_an_override_goes_as_it_ends_however_far_off_the_next_evaluation_is(world, scope, bounds):
    world.shop(2)
    await world.start(interval=600)
    await override(world, scope, 20, **bounds)
    await world.run_for(19)
    assert world.explain()["Pinned"] or world.explain()["Pauses"]
    await world.run_for(2)
    row = world.explain()
    assert (row["Pin"], row["Pauses"], row["Min"]) == (None, [], 1)
