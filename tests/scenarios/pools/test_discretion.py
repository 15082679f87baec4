"""What a pool says of jobs to a reader who may not read them."""

import msgspec
import pytest
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.stored import ANY_NAMESPACE, StoredPool
from tests.support.fake_pool import FIT, WORKERS, pool_policy, work

pytestmark = pytest.mark.looptime
QUICK = FIT % 'unneeded_for = "30s"\n join_timeout = "1m"'
SECRET = replace(work("payroll", 100, 1000), disruptable=True)


def told(world, unreadable):
    report = world.term.report(WORKERS).withholding(frozenset(unreadable))
    return str((list(report.findings), report.logic.details(report)))


def stays(pool):
    pool.add(replace(SECRET, keeps_node=True))


def waits(pool):
    pool.capacity = 0
    pool.run(SECRET)


def finds_no_room(pool):
    pool.add(work("big", 100, 5000))
    name = pool.add(SECRET)
    pool.refuses = lambda load, node: node != name


@pytest.mark.parametrize("story", [stays, waits, finds_no_room])
async def test_a_job_is_named_only_where_a_reader_can_be_spared_it(world, pool, story):
    pool.set_policy(pool_policy(QUICK))
    story(pool)
    for _ in range(20):
        await world.run_for(10)
        assert "payroll" not in told(world, {"default"}) + world.sentence(WORKERS)
    assert "payroll" in told(world, ()) and "1 group that your token may not read" in told(world, {"default"})
    assert "payroll" not in str((world.term.store.events, world.problems()))


def test_a_stored_cause_that_does_not_say_its_group_may_name_any():
    record = msgspec.json.decode(b'{"Undone": "payroll found no room", "UndoneAt": 1}', type=StoredPool)
    assert record.undone_work == ANY_NAMESPACE
