"""A pool's records: they replay to themselves, and hold no secrets."""

import pytest
from msgspec.structs import replace

from sherpa_py.kinds.providers import ProviderError
from sherpa_py.model.nodes import Constraint, Demands
from sherpa_py.replay.again import replay
from sherpa_py.replay.reading import read_record
from sherpa_py.replay.what_if import SettingsError, what_if
from sherpa_py.web.records import record_of
from tests.support.fake_pool import FIT, WORKERS, failing, pool_policy, until, without_threads, work
from tests.support.pool_histories import History
from tests.support.replays import replaying_everything, written_at_once

pytestmark = pytest.mark.looptime(noop_cycles=1)


@pytest.fixture(autouse=True)
def no_thread():
    with written_at_once():
        yield


async def file(world, which):
    return (await record_of(world.term, [WORKERS], which)).file()


@pytest.mark.parametrize("seed", [0, 1, 9, 16])
async def test_every_evaluation_of_a_history_replays_to_itself(seed):
    with without_threads(), replaying_everything() as reasons:
        await History(seed).run()
    assert len(set(reasons)) >= 4


async def test_a_pools_records_have_none_of_the_planted_secrets(world, pool):
    pool.set_policy(pool_policy().replace('"/pool"', '"/pool --region west PLANTED-argument"'))
    facts = {"meta.unread": "PLANTED-1", "attr.unread": "PLANTED-2", "meta.vault": "PLANTED-3"}
    constraints = (Constraint("${meta.vault}", "is_set", ""), Constraint("${meta.rack}", "=", "seven"))
    load = replace(work("shop", 100, 5000, demands=Demands("workers", constraints=constraints)), count=3)
    pool.add(replace(load, count=1), facts=facts | {"meta.rack": "seven"})
    pool.before = failing("resize", ProviderError("PLANTED-argument is wrong; password=PLANTED-4"))
    pool.run(load)
    await world.start()
    await until(lambda: "PLANTED" in world.sentence(WORKERS))
    await world.run_for(15)
    entries = await world.term.reporter.recorder.entries(WORKERS)
    assert {entry.occasion for entry in entries} == {"action", "change"}
    for which in ("latest", *(str(entry.number) for entry in entries)):
        text = await file(world, which)
        assert b"PLANTED" not in text
        assert replay(read_record(text)).differences == []
    assert "default" in entries[-1].namespaces


async def test_other_settings_are_tried_on_a_pools_action(world, pool):
    pool.set_policy(pool_policy(FIT % ""))
    pool.run(work("shop", 100, 5000, 4))
    await world.start()
    await until(lambda: pool.writes)
    record = read_record(await file(world, "action"))
    ordered = replay(record).report.description.count

    def count_with(**settings):
        return what_if(record, settings).report.description.count

    assert ordered == 4
    assert count_with(max="2") == 2
    assert count_with(min="6") == 6
    assert count_with(node_memory="16000") == 2
    assert count_with(max_scale_out_step="3") == 3
    with pytest.raises(SettingsError, match="only a task group"):
        count_with(target_cpu_percentage="50")
    with pytest.raises(SettingsError, match="can't tell"):
        count_with(node_pool="others")
