import asyncio

import pytest

from devcluster.jobs import policy
from devcluster.workers import DRAIN_PORT, following
from sherpa_py.core.target import BlockedError
from sherpa_py.kinds.group.decide.graceful import would_stop
from sherpa_py.kinds.group.live.drain import Drainer
from sherpa_py.kinds.group.live.target import GroupTarget
from sherpa_py.model.allocations import Phase
from sherpa_py.model.limits import Override
from sherpa_py.model.reasons import Reason
from sherpa_py.store.backend import StoreError
from tests.support.timeline import QUERY, THRESHOLDS, Timeline, allocation


def draining(**keys):
    return Timeline(drain_port="drain", **QUERY | keys)


def stopping(allocations, count):
    return [a.id for a in would_stop(allocations, count)]


def test_migrating_allocations_stop_first_and_then_the_highest_indexes():
    allocations = [allocation(2), allocation(0, Phase.MIGRATING), allocation(10), allocation(1)]
    assert [stopping(allocations, count) for count in (5, 4, 3, 2)] == [[], [], ["a0"], ["a0", "a10"]]


def test_both_allocations_that_share_the_top_index_must_be_idle():
    twins, group = [allocation(0), allocation(1), allocation(1, name="twin")], draining()
    assert group.step(3, need=2, allocations=twins, drained={"a1"}) == (3, "draining")
    assert group.step(3, need=2, allocations=twins, drained={"a1", "twin"}) == (2, "scale_in")


def test_it_removes_only_as_many_as_are_idle_from_the_top_down():
    group = draining()
    assert group.step(5, need=1) == (5, "draining")
    assert group.draining == {"a1", "a2", "a3", "a4"}
    assert group.step(5, need=1, drained={"a1", "a2", "a3"}) == (5, "draining")
    assert "a4 (index 4) is not yet known to be idle" in group.summary
    assert group.step(5, need=1, drained={"a1", "a3", "a4"}) == (3, "scale_in")
    assert not group.decision.timed_out


@pytest.mark.parametrize(("top", "count"), [(5, 2), (21, 3), (None, 3)])
def test_high_or_unknown_cpu_is_busy(top, count):
    assert Timeline(busy_cpu_percentage=20, **QUERY).step(3, cpu=[90, 90, top], need=1)[0] == count


def test_with_both_keys_an_allocation_must_be_idle_by_both():
    group = draining(busy_cpu_percentage=20)
    assert group.step(2, cpu=[0, 0], need=1) == (2, "draining")
    assert group.step(2, cpu=[0, 50], need=1, drained={"a1"}) == (2, "draining")
    assert group.step(2, cpu=[0, 0], need=1, drained={"a1"}) == (1, "scale_in")


def with_failed(index):
    return [allocation(at, Phase.FAILED if at == index else Phase.RUNNING) for at in range(4)]


@pytest.mark.parametrize(("cpu", "count"), [([90, 90, 90], 4), ([90, 5, 5], 4), ([5, 5, 5], 2)])
def test_where_nomad_would_skip_a_failed_allocation_every_other_must_be_idle(cpu, count):
    group = Timeline(busy_cpu_percentage=20, **QUERY)
    assert group.step(4, cpu=cpu, need=1, allocations=with_failed(3))[0] == count


def test_a_failed_allocation_never_gets_the_whole_group_drained():
    group = draining()
    assert group.step(4, need=1, allocations=with_failed(3)) == (4, "failing")
    assert not group.draining
    assert "waits until that is replaced" in group.summary
    assert group.step(4, need=1, allocations=with_failed(2)) == (4, "draining")
    assert group.draining == {"a3"}
    assert group.step(4, need=1, allocations=with_failed(2), drained={"a3"}) == (3, "scale_in")


def test_the_timeout_counts_from_each_allocations_own_start_and_outlasts_a_leader():
    group = draining(drain_timeout=100, scale_in_delay=10)
    assert group.step(3, need=2) == (3, "scale_in_delay")
    assert not group.draining
    group.step(3, need=2)
    group.step(3, need=1, after=30)
    group.step(3, need=1)
    group.change_leader()
    assert group.step(3, need=1) == (3, "scale_in_delay")
    assert group.state.stored.waiting == {"a2": 20, "a1": 60}
    assert group.step(3, need=1, after=49) == (3, "draining")
    assert group.step(3, need=1, after=1) == (2, "scale_in")
    assert group.decision.timed_out


@pytest.mark.parametrize(
    "change", [{"need": 3}, {"need": None}, {"pause": Override(0)}, {"failed_release": True}]
)
def test_a_drain_is_called_off_and_the_next_one_starts_afresh(change):
    group = draining()
    group.step(3, need=1)
    group.step(3, **{"need": 1} | change)
    assert not group.draining
    group.step(3, need=1)
    assert group.state.stored.waiting == {"a1": 30, "a2": 30}


def test_load_that_partly_returns_frees_the_lowest_allocations():
    group = draining()
    group.step(4, need=1)
    group.step(4, need=3)
    assert group.draining == {"a3"}


def test_a_drain_lasts_through_the_deployment_of_its_first_step():
    group = draining()
    assert group.step(3, need=1, drained={"a2"}) == (2, "scale_in")
    assert group.step(2, need=1, deploying=True) == (2, "deploying")
    assert group.state.stored.waiting == {"a1": 10}


@pytest.mark.parametrize("change", [{"need": 3}, {"need": 1, "pause": Override(0)}])
def test_an_allocation_that_nomad_is_about_to_stop_is_not_sent_back_to_work(change):
    group = draining()
    assert group.step(3, need=1, drained={"a2"}) == (2, "scale_in")
    group.step(2, allocations=[allocation(index) for index in range(3)], deploying=True, **change)
    assert group.draining == {"a2"}


@pytest.mark.parametrize("keys", [THRESHOLDS, {"target_cpu_percentage": 60}])
def test_load_that_moves_off_a_draining_allocation_does_not_call_the_drain_off(keys):
    group = Timeline(drain_port="drain", **keys)
    assert group.step(2, cpu=[25, 25]) == (2, "draining")
    assert group.step(2, cpu=[50, 0]) == (2, "draining")
    assert group.step(2, cpu=[50, 0], drained={"a1"}) == (1, "scale_in")


def test_a_dry_run_waits_for_no_drain():
    group = draining(dry_run=True)
    assert group.step(3, need=1) == (1, "scale_in")
    assert not group.draining


class Application:
    def __init__(self):
        self.status, self.heard = 202, []

    async def answer(self, method, *where):
        self.heard.append(method)
        return self.status


@pytest.fixture
async def application(world, monkeypatch):
    """The top allocation of a group that the whole engine wants to scale in."""
    application = Application()
    monkeypatch.setattr(Drainer, "call", application.answer)
    world.shop(2, following(drain_port="drain"), Networks=DRAIN_PORT)
    world.queries["web"] = 1
    return application


@pytest.mark.looptime
@pytest.mark.parametrize("error", [BlockedError(Reason.NOMAD_FAILED, "no leader"), ZeroDivisionError()])
async def test_a_lease_is_not_renewed_while_evaluations_fail(world, application, monkeypatch, error):
    async def fail(*arguments):
        raise error

    await world.run_for(60)
    assert set(application.heard) == {"POST"}
    monkeypatch.setattr(GroupTarget, "observe", fail)
    await world.run_for(20)
    application.heard.clear()
    await world.run_for(60)
    assert application.heard == []
    world.logs.clear()  # the exception was ours


@pytest.mark.looptime
async def test_an_idle_answer_is_not_believed_once_its_lease_may_have_ended(world, application, monkeypatch):
    read = world.nomad.deployment

    async def slowly(key):
        application.status = 202
        await asyncio.sleep(70)
        return await read(key)

    await world.run_for(60)
    monkeypatch.setattr(world.nomad, "deployment", slowly)
    application.status = 200
    await world.run_for(120)
    assert (application.status, world.nomad.count()) == (202, 2)


@pytest.mark.looptime
async def test_a_drain_that_cannot_be_stored_is_not_begun_and_says_why(world, application, monkeypatch):
    async def refuse(*edits):
        raise StoreError("the value is too large")

    await world.start()
    monkeypatch.setattr(world.term.store, "write", refuse)
    await world.run_for(60)
    assert (application.heard, world.reason()) == ([], "store_failed")
    assert "too large" in world.sentence()


@pytest.mark.looptime
async def test_a_drain_that_was_called_off_does_not_start_again_while_the_store_fails(world, monkeypatch):
    heard = []

    async def call(self, method, key, allocation, place):
        heard.append(method)
        return 202

    async def fail(changes):
        raise StoreError("it is down")

    monkeypatch.setattr(Drainer, "call", call)
    meta = policy(min_count=1, max_count=4, scale_in_delay=0, drain_port="drain", **QUERY)
    world.shop(4, meta, Networks=DRAIN_PORT)
    world.queries["need"] = 1
    await world.run_for(35)
    assert world.reason() == "draining"
    world.store.write = fail
    world.queries["need"] = 4
    await world.run_for(30)
    assert heard[-1] == "DELETE"
    heard.clear()
    world.queries["need"] = 1
    await world.run_for(60)
    assert (world.reason(), heard) == ("store_failed", [])
