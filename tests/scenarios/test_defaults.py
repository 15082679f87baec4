"""One file gives keys to many groups. It moves none by a bound that nobody wrote, nor when it is broken."""

import json

import pytest

from devcluster.jobs import group, job, parameterized, policy
from sherpa_py.control.commands import set_override
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Override
from sherpa_py.model.reasons import Reason
from sherpa_py.policy.autoscaler.model import NO_CONFIG
from sherpa_py.replay.reading import read_record
from sherpa_py.replay.what_if import SettingsError, what_if
from tests.support.defaults import TRACKING, defaults
from tests.support.fake_nomad import use
from tests.support.fake_resizing import FakeResizing
from tests.support.replays import differences, file_of
from tests.support.virtual import WEB

pytestmark = pytest.mark.looptime

BY_QUERY = {"enabled": True, "target_query": "need", "target_query_value": 1}


@pytest.fixture
async def run(world, tmp_path, no_threads):
    """Saves the file, if a text is given, and lets time pass."""

    world.queries["need"] = 1

    async def run(text=None, seconds=240, folder=tmp_path, file="web.hcl", **settings):
        if text is not None:
            (tmp_path / file).write_text(text)
        await world.run_for(seconds, policy_dir=folder and str(folder), **settings)

    return run


def shop(world, count, meta=None):
    world.nomad.run(job("shop", group("web", count, meta)))


def section(world, title):
    return next(one["Sentences"] for one in world.explain()["Explanation"] if one["Title"] == title)


def troubled(world):
    return [report.key.label for report in world.term.overview().reports if report.troubled]


async def test_an_edit_takes_effect_within_an_interval_and_a_later_job_is_covered(world, run):
    shop(world, 2)
    await run(defaults(**BY_QUERY, min_count=2), 60)
    await run(defaults(**BY_QUERY, min_count=4), 3)
    assert world.nomad.counts() == [4]
    world.nomad.run(job("later", group("web", 1)))
    await run(seconds=10)
    assert world.nomad.counts("later") == [4]


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("own", [None, policy()])
async def test_a_small_group_is_not_raised_to_the_default_min(world, run, count, own):
    shop(world, count, own)
    world.nomad.usage = lambda allocation: use(cpu=10)
    await run(defaults(**TRACKING), 600)
    assert (world.nomad.counts(), troubled(world)) == ([], [])


async def test_a_group_at_zero_waits_for_load_and_not_for_a_query_that_is_unknown(world, run):
    shop(world, 0)
    del world.queries["need"]
    await run(defaults(**BY_QUERY), 600)
    assert world.nomad.counts() == []
    world.queries["need"] = 1
    await run()
    assert world.nomad.count() > 0


async def test_the_default_min_still_stops_a_scale_in(world, run):
    shop(world, 5)
    await run(defaults(**BY_QUERY))
    assert world.nomad.counts() == [2]


async def test_a_large_group_is_not_cut_to_the_default_max_and_can_grow_back(world, run):
    shop(world, 30)
    world.queries["need"] = 28
    await run(defaults(**BY_QUERY))
    assert (world.nomad.counts(), troubled(world)) == ([], [])
    world.queries["need"] = 1
    await run()
    await world.stop()
    world.queries["need"] = 50
    await run()
    assert (world.nomad.counts(), world.reason()) == ([2, 30], Reason.AT_MAX)
    assert 'raise max_count in defaults "web-tier" of web.hcl' in section(world, "What to do")[0]


async def test_a_group_comes_back_from_a_schedule_that_parked_it(world, run):
    shop(world, 1)
    world.nomad.usage = lambda allocation: use(cpu=10)
    await run(defaults(**TRACKING, schedule_off="cron=1 8 * * *; for=2m; min=0; max=0"), 300)
    assert world.nomad.counts() == [0, 1]


async def test_a_count_that_a_redeploy_lowered_is_put_back(world, run):
    shop(world, 14)
    world.queries["need"] = 13
    await run(defaults(**BY_QUERY), 60)
    del world.queries["need"]
    world.nomad.run(job("shop", group("web", 1)), age=0)
    await run(seconds=120)
    assert world.nomad.counts() == [14]


async def test_a_broad_selector_leaves_other_kinds_of_job_out_of_the_status(world, run):
    shop(world, 2)
    world.nomad.run(job("logs", group(), Type="system"))
    world.nomad.run(job("once", group(), Type="batch"))
    world.nomad.run(job("sweep", group(), Type="sysbatch"))
    world.nomad.run(job("nightly", group(), Type="batch", Periodic={"Spec": "@daily"}))
    world.nomad.run(job("stopped", group(), Stop=True))
    world.nomad.run(parameterized("render", None))
    await run(defaults(**BY_QUERY, min_count=2), 60)
    assert list(world.term.reports) == [WEB]
    assert (troubled(world), world.problems()) == ([], [])


async def test_explain_and_the_remedy_name_the_place_of_each_value(world, run, tmp_path):
    shop(world, 3, {"sherpa_max_count": "3"})
    world.queries["need"] = 9
    await run(defaults(**BY_QUERY, max_count=20), 60)
    assert world.explain()["PolicySource"] == "defaults"
    assert section(world, "Policy")[1:] == [
        f'From defaults "web-tier" at {tmp_path}/web.hcl:1: enabled = true, target_query = "need", '
        "target_query_value = 1.",
        'From the group\'s meta: sherpa_max_count = 3 (in place of 20 from defaults "web-tier" of web.hcl).',
        "By default: min_count = 2, which stops a scale-in, and raises no smaller group.",
        "Every other key has its default.",
    ]
    remedy = section(world, "What to do")[0]
    assert "raise sherpa_max_count in the group's meta and run the job again, which restarts the" in remedy

    await run(defaults(**BY_QUERY, max_count=3), 10)
    shop(world, 3, {"sherpa_min_count": "1"})
    await run(seconds=60)
    remedy = section(world, "What to do")[0]
    assert remedy.endswith(
        'max_count in defaults "web-tier" of web.hcl and save the file, which restarts nothing.'
    )


async def test_a_decision_replays_and_other_values_can_be_tried_on_it(world, run):
    shop(world, 3, {"sherpa_min_count": "1"})
    world.queries["need"] = 9
    await run(defaults(**BY_QUERY, max_count=3), 60)
    report = world.term.report(WEB)
    assert not differences(report)
    record = read_record(file_of(report))
    assert what_if(record, {"max_count": "7"}).report.description.wanted == 7
    assert what_if(record, {"max_count": ""}).report.description.wanted == 10
    assert what_if(record, {"min_count": "5"}).report.description.wanted == 5
    with pytest.raises(SettingsError, match="write a whole number"):
        what_if(record, {"max_count": "many"})


async def test_two_files_that_disagree_are_a_fault_until_one_is_mended(world, run):
    shop(world, 5)
    await run(defaults("a", **BY_QUERY, min_count=5), 30, file="a.hcl")
    await run(defaults("b", min_count=1), file="b.hcl")
    assert (world.nomad.counts(), world.reason()) == ([], Reason.INVALID_POLICY)
    assert 'defaults "a" of a.hcl' in world.sentence()
    assert 'defaults "b" of b.hcl' in world.sentence()
    await run(defaults("b", cooldown="1m"), 30, file="b.hcl")
    assert troubled(world) == []


HEADING = "# The web tier\n"
FIRST = HEADING + defaults("all", **BY_QUERY, max_count=20)
WHOLE = FIRST + defaults("floor", 'job = "shop"', min_count=6)
BROKEN = {
    "empty": "",
    "heading": HEADING,
    "between blocks": FIRST,
    "within a block": WHOLE[:-12],
    "unknown key": WHOLE.replace("min_count", "min_cuont"),
    "bad value": WHOLE.replace("= 6", '= "six"'),
}


@pytest.mark.parametrize("text", BROKEN.values(), ids=BROKEN)
async def test_a_broken_file_keeps_its_earlier_blocks(world, run, text):
    shop(world, 6)
    await run(WHOLE, 10)
    await run(text)
    (problem,) = world.problems()
    assert "web.hcl" in problem
    assert [sample.value for sample in world.series() if sample.name == "sherpa_policy_file_faults"] == [1]
    assert (world.nomad.counts(), troubled(world)) == ([], [])
    world.queries["need"] = 8
    await run(seconds=30)
    assert world.nomad.count() > 6


@pytest.mark.parametrize("own", [None, policy(max_count=3)], ids=["no keys", "own policy"])
@pytest.mark.parametrize("text", [*BROKEN.values(), None], ids=[*BROKEN, "no folder"])
async def test_a_server_that_starts_on_a_broken_file_leaves_its_groups_alone(world, run, tmp_path, text, own):
    shop(world, 3 if own else 6, own)
    await run(WHOLE, 10)
    for _ in range(2):
        await world.stop()
        await run(text, 150, folder=None if text is None else tmp_path)
        assert (world.nomad.counts(), world.reason()) == ([], Reason.INVALID_POLICY)
        assert "web.hcl" in world.sentence()
    await world.stop()
    await run(WHOLE, 30)
    assert (world.nomad.counts(), troubled(world)) == ([], [])


async def test_a_file_that_was_never_whole_holds_the_scale_ins_of_groups_that_it_may_be_for(world, run):
    shop(world, 14, policy(target_query="need", target_query_value=1))
    await run(WHOLE[:-12])
    assert (world.nomad.counts(), list(world.findings())) == ([], ["policy_file"])


MEANT = {
    "commented out": FIRST + '# defaults "floor"\n',
    "emptied": FIRST + defaults("floor"),
    "replaced": FIRST + defaults("other", 'job = "other"', min_count=6),
}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("text", MEANT.values(), ids=MEANT)
async def test_a_block_that_is_meant_to_go_goes(world, run, text, restart):
    shop(world, 6)
    await run(WHOLE, 10)
    if restart:
        await world.stop()
    await run(text)
    assert (world.nomad.counts(), world.problems(), troubled(world)) == ([2], [], [])


async def test_a_block_can_move_to_another_file_and_a_deleted_file_lets_its_groups_go(world, run, tmp_path):
    shop(world, 6)
    await run(WHOLE, 10)
    await run(FIRST, 10)
    await run(WHOLE.removeprefix(FIRST), file="floor.hcl")
    assert (world.nomad.counts(), world.problems()) == ([], [])
    (tmp_path / "web.hcl").unlink()
    await run(seconds=30)
    assert (world.nomad.counts(), world.problems(), list(world.term.reports)) == ([], [], [])


async def test_a_reload_keeps_the_earlier_blocks_of_a_broken_file(world, run, tmp_path):
    shop(world, 6)
    await run(WHOLE, 10)
    await run(FIRST, 10)
    await world.engine.policies.redefine(NO_CONFIG, str(tmp_path))
    await run()
    assert (world.nomad.counts(), troubled(world), len(world.problems())) == ([], [], 1)


async def test_a_file_that_would_pass_the_folders_limit_is_refused_and_the_others_hold(world, run):
    shop(world, 6)
    await run(WHOLE, 10)
    blocks = {str(number): {"match": {"job": "*"}, "sherpa": {"min_count": 9}} for number in range(499)}
    await run(json.dumps({"defaults": blocks}), 30, file="many.json")
    (problem,) = world.problems()
    assert "many.json: that makes 501 defaults blocks" in problem
    assert world.nomad.counts() == []


async def test_a_block_with_the_keys_for_resizing_makes_its_jobs_targets_of_that(world, run):
    FakeResizing(world.nomad)
    shop(world, 1)
    world.nomad.run(job("logs", group(), Type="system"))
    world.nomad.run(job("once", group(), Type="batch"))
    await run(defaults(resize="up"), 30, sizes=True)
    assert sorted(world.term.reports) == [TargetKey("default", name, "@sizes") for name in ("logs", "shop")]
    assert troubled(world) == []


@pytest.mark.parametrize("restart", [False, True])
async def test_a_block_of_the_same_name_in_another_file_does_not_hide_a_cut(world, run, restart):
    shop(world, 6)
    await run(defaults("floor", 'job = "mail"', min_count=3), 1, file="mail.hcl")
    await run(WHOLE, 10)
    if restart:
        await world.stop()
    await run(FIRST)
    assert world.nomad.counts() == []
    assert "cut short" in (world.sentence() if restart else world.problems()[0])


@pytest.mark.parametrize(
    ("count", "terms", "counts"), [(1, "max=8", []), (30, "min=3", []), (1, "min=3", [3, 2])]
)
async def test_a_schedule_brings_no_unwritten_bound_into_force(world, run, count, terms, counts):
    shop(world, count)
    world.queries["need"] = count * 0.9
    await run(defaults(**BY_QUERY, schedule_busy=f"cron=1 8 * * *; for=2m; {terms}"), 600)
    assert (world.nomad.counts(), troubled(world)) == (counts, [])


@pytest.mark.parametrize(("count", "pin"), [(1, {"max": 8}), (30, {"min": 3})])
async def test_a_pin_brings_no_unwritten_bound_into_force(world, run, count, pin):
    shop(world, count)
    world.queries["need"] = count * 0.9
    await run(defaults(**BY_QUERY), 10)
    await set_override(world.term, WEB, Override(world.now(), **pin))
    await run()
    assert world.nomad.counts() == []


async def test_a_secret_in_a_meta_reaches_no_record_and_no_reply(world, run):
    secrets = {"tier": "web-open-sesame", "sherpa_db": "open-sesame", "sherpa_min_count": "3"}
    world.nomad.run(job("shop", group("web", 2, secrets), Meta={"db": "open-sesame"}))
    await run(defaults(match='meta = { tier = "web-*" }', **BY_QUERY), 30)
    assert world.nomad.counts() == [3]
    assert b"open-sesame" not in file_of(world.term.report(WEB))
    assert "open-sesame" not in json.dumps(world.explain())


async def test_a_job_is_no_target_of_resizing_once_its_file_is_deleted(world, run, tmp_path):
    FakeResizing(world.nomad)
    shop(world, 1)
    await run(defaults(resize="up"), 30, sizes=True)
    assert list(world.term.reports) == [TargetKey("default", "shop", "@sizes")]
    (tmp_path / "web.hcl").unlink()
    await run(seconds=120, sizes=True)
    assert not world.term.reports


async def test_a_groups_own_scale_in_threshold_leaves_it_the_blocks_way_to_scale_out(world, run):
    shop(world, 4, {"sherpa_scale_in_cpu_percentage_threshold": "20"})
    world.nomad.usage = lambda allocation: use(cpu=560 / world.nomad.count())
    await run(defaults(**TRACKING), 1800)
    assert world.nomad.count() in (8, 9)
