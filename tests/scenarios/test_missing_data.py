"""What is missing, partial or impossible is never taken for a low load."""

import pytest

from devcluster.jobs import policy
from devcluster.workers import following
from sherpa_py.model.readings import AtLeast, Unknown
from sherpa_py.nomad.model import NomadError
from tests.scenarios.test_rules import QUEUE, checks
from tests.support.fake_nomad import use
from tests.support.timeline import QUERY, Timeline
from tests.support.virtual import WEB, standard


def test_a_partial_total_scales_out_and_never_in():
    group = Timeline(**QUERY)
    assert group.step(3, need=AtLeast(1, "a store is away")) == (3, "no_data")
    assert "a store is away" in group.summary
    assert group.step(3, need=AtLeast(6, "a store is away")) == (7, "scale_out")
    assert "at least 6 (a store is away)" in group.summary


@pytest.mark.looptime
@pytest.mark.parametrize(("queue", "calls"), [(0, []), (50, []), (500, [4])])
async def test_a_partial_check_blocks_every_scale_in(world, queue, calls):
    world.shop(3, standard(external_checks=QUEUE))
    world.nomad.usage = lambda allocation: use(5)
    world.queries["queue"] = AtLeast(queue, "a store is away")
    await world.run_for(150)
    assert world.nomad.counts() == calls


@pytest.mark.parametrize("total", [-1, AtLeast(-1, "partial")])
def test_a_negative_total_is_unknown(total):
    group = Timeline(min_count=0, **QUERY)
    assert group.step(3, need=total) == (3, "no_data")
    assert "can't be negative" in group.summary


@pytest.mark.parametrize(
    ("keys", "cpu", "count"),
    [
        ({"target_cpu_percentage": 200}, 190, 4),
        ({"target_cpu_percentage": 200}, 0, 3),
        ({"scale_in_cpu_percentage_threshold": 150, "scale_out_cpu_percentage_threshold": 300}, 140, 4),
        ({"scale_in_cpu_percentage_threshold": 150}, 190, 4),
        ({"scale_in_cpu_percentage_threshold": 150, "scale_in_count": 3}, 0, 3),
    ],
)
def test_silence_never_argues_for_a_scale_in(keys, cpu, count):
    assert Timeline(**keys).step(4, cpu=[None, None, cpu, cpu])[0] == count


@pytest.mark.looptime
async def test_a_count_that_is_not_known_is_not_0(world):
    world.shop(3)
    await world.run_for(20)
    await world.stop()
    world.nomad.crash()
    await world.run_for(30)
    row = world.explain(WEB)
    assert (row["Count"], row["Wanted"], row["Reason"]) == (None, None, "nomad_failed")
    assert row["Summary"].startswith("The count is not known")
    assert "sherpa_group_count" not in {sample.name for sample in world.series()}
    assert {slot.peak_count for slot in world.term.reporter.history.of(WEB)} == {None}


@pytest.mark.looptime
@pytest.mark.parametrize("error", [NomadError("Nomad answered 404: no route", 404), KeyError()])
async def test_a_job_that_cannot_be_read_is_reported_and_not_forgotten(world, monkeypatch, error):
    async def refuse(key):
        raise error

    world.shop(3)
    await world.run_for(20)
    with monkeypatch.context() as patch:
        patch.setattr(world.nomad, "job", refuse)
        world.shop(3)
        await world.run_for(100)
        assert WEB in world.term.reports
        assert ["can't be read" in problem for problem in world.problems()] == [True]
    await world.run_for(70)
    assert world.problems() == []
    world.logs.clear()


@pytest.mark.looptime
async def test_a_query_that_exists_only_while_the_group_runs_wakes_it_once(world):
    async def read(signal):
        return 0 if world.nomad.count() or signal.query == "other" else Unknown("it is empty", empty=True)

    world.queries.read = read
    world.shop(1, following(min_count=0))
    for _ in range(2):
        await world.run_for(1000)
        assert world.nomad.counts() == [0, 1]
        assert "stays awake" in world.findings()["blind_at_zero"]
        await world.stop()
    world.shop(1, following("other", min_count=0))
    await world.run_for(100)
    assert (world.nomad.counts(), world.findings()) == ([0, 1, 0], {})


@pytest.mark.looptime
async def test_an_outage_of_the_source_wakes_a_group_only_while_it_lasts(world):
    world.shop(1, following(min_count=0))
    for answer in (0, Unknown("connection refused"), 0):
        world.queries["web"] = answer
        await world.run_for(400)
    assert world.nomad.counts() == [0, 1, 0]


@pytest.mark.looptime
async def test_a_schedule_with_only_a_max_cannot_wake_a_group(world):
    world.shop(2, policy(min_count=0, target_cpu_percentage=70, schedule_x="cron=0 3 * * *; for=1h; max=5"))
    world.nomad.usage = lambda allocation: use(0)
    await world.run_for(600)
    assert world.nomad.counts() == [1]


@pytest.mark.looptime
async def test_two_findings_of_one_kind_make_one_series(world):
    waking = checks(a=("a", ">", 1, "out"), b=("b", ">", 1, "out"))
    world.shop(0, policy(min_count=0, fallback_after=0, external_checks=waking))
    await world.run_for(30)
    assert [finding.kind for finding in world.term.report(WEB).findings] == ["blind_at_zero"] * 2
    assert [sample.name for sample in world.series()].count("sherpa_group_finding") == 1
