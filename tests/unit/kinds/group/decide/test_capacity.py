from unittest.mock import AsyncMock

import pytest

from sherpa_py.cluster.jobs import JobView
from sherpa_py.model.allocations import Phase, Scaling, Shortage
from sherpa_py.nomad.calls import read_job
from tests.support.timeline import QUERY, THRESHOLDS, Timeline, allocation


def short(placed, unplaced):
    allocations = [allocation(index) for index in range(placed)]
    return {"allocations": allocations, "shortage": Shortage(unplaced, "memory exhausted on 3 nodes")}


@pytest.mark.parametrize("keys", [THRESHOLDS, {"target_cpu_percentage": 70}])
@pytest.mark.parametrize("phase", [None, Phase.MIGRATING, Phase.PENDING])
def test_hot_survivors_do_not_order_what_is_being_replaced(keys, phase):
    group = Timeline(**keys)
    left = [allocation(0), allocation(1), *(allocation(index, phase) for index in (2, 3) if phase)]
    assert group.step(4, cpu=[60] * 4) == (4, "steady")
    assert group.step(4, cpu=[120, 120], allocations=left) == (4, "starting")
    assert group.step(4, cpu=[200, 200], allocations=left)[1] == "scale_out"


def test_unplaced_allocations_stop_growth_but_not_a_scale_in():
    group = Timeline(**QUERY)
    assert group.step(5, need=9, **short(3, 2)) == (5, "unplaced")
    assert "2 allocations can't be placed (memory exhausted on 3 nodes)" in group.summary
    assert group.step(5, need=2, deploying=True, **short(3, 2)) == (5, "unplaced")
    assert group.step(5, need=2, **short(3, 2)) == (2, "scale_in")


@pytest.mark.parametrize(("was_short", "shortage"), [(True, Shortage(2, "no room")), (False, None)])
async def test_a_shortage_lasts_through_the_moment_in_which_nomad_tries_again(was_short, shortage):
    nomad = AsyncMock()
    nomad.placement_failures.return_value = (False, {"web": "no room"})
    view = JobView(read_job({"ID": "shop"}), 0, new=False)
    assert await view.shortage(nomad, None, "web", 2, was_short) == shortage


def wait_before_retry(group):
    began = group.now + 1
    while group.step(5, need=5, after=1, deployment_failed=True, **short(3, 2)) == (5, "unplaced"):
        assert group.now - began < 1000
    assert (group.decision.count, group.decision.reason) == (5, "retry_placement")
    waited = group.now - began
    assert group.step(5, need=5, deploying=True, **short(3, 2)) == (5, "unplaced")
    return waited


def test_the_count_is_sent_again_with_a_back_off_that_ends_when_the_group_is_full():
    group = Timeline(**QUERY)
    assert [wait_before_retry(group) for _ in range(8)] == [15, 30, 60, 120, 240, 480, 600, 600]
    assert group.step(5, need=5) == (5, "steady")
    assert wait_before_retry(group) == 15


def test_the_count_is_not_sent_again_while_nomad_is_still_trying():
    group = Timeline(**QUERY)
    assert {group.step(5, need=5, after=100, **short(3, 2)) for _ in range(20)} == {(5, "unplaced")}


def test_overflow_adds_to_the_count_from_when_the_shortage_began_within_the_max():
    group = Timeline(max_count=6, cooldown=600, **QUERY)
    assert group.step(2, need=2, overflow=(0,)) == (2, "steady")
    assert group.step(2, need=2, overflow=(3,), last_scaled=10) == (5, "below_floor")
    group.change_leader()
    assert group.step(5, need=2, overflow=(3,)) == (5, "at_min")
    assert group.step(5, need=2, overflow=(3, 4)) == (6, "below_floor")
    assert group.step(6, need=2, overflow=(1,)) == (3, "scale_in")
    assert group.step(3, need=2, overflow=()) == (2, "scale_in")


def test_an_overflow_group_may_rest_at_0_with_nothing_else_to_wake_it():
    group = Timeline(min_count=0, **THRESHOLDS)
    assert group.step(0, overflow=(1,)) == (1, "below_floor")
    assert group.step(1, cpu=[1], overflow=()) == (0, "scale_in")


def at_five(**keys):
    group = Timeline(**keys)
    group.step(5, submitted_at=5, last_scaling=Scaling(5, 5, "ours"))
    return group


REDEPLOYED = {"submitted_at": 15, "last_scaling": Scaling(5, 5, "ours")}


@pytest.mark.parametrize(("ceiling", "restored"), [(10, 5), (4, 4)])
def test_a_lowered_count_is_put_back_once_when_the_deployment_ends(ceiling, restored):
    group = at_five(restore_count=True, max_count=ceiling)
    assert group.step(2, deploying=True, **REDEPLOYED) == (2, "deploying")
    assert group.findings == ["lowered_by_redeploy"]
    group.change_leader()
    assert group.step(2, **REDEPLOYED) == (restored, "below_floor")
    group.step(restored, submitted_at=30, last_scaling=Scaling(30, restored, "ours"))
    assert (group.decision.bounds.floor, group.findings) == (1, [])


def test_a_count_lowered_to_the_new_max_is_still_reported():
    group = at_five(restore_count=True, max_count=2)
    assert group.step(2, **REDEPLOYED) == (2, "steady")
    assert group.findings == ["lowered_by_redeploy"]
    group.step(2, **REDEPLOYED)
    assert group.findings == []


def test_it_is_put_back_by_default():
    assert at_five().step(2, **REDEPLOYED) == (5, "below_floor")


def test_with_the_key_off_it_is_reported_for_an_hour():
    group = at_five(restore_count=False)
    assert group.step(2, after=3000, **REDEPLOYED) == (2, "steady")
    assert group.findings == ["lowered_by_redeploy"]
    group.step(2, after=700, **REDEPLOYED)
    assert group.findings == []


def test_a_manual_scale_is_not_undone_and_ends_a_pending_restore():
    group = at_five(restore_count=True)
    assert group.step(4, submitted_at=12, last_scaling=Scaling(12, 4)) == (4, "steady")
    group.step(2, deploying=True, submitted_at=25, last_scaling=Scaling(12, 4))
    assert group.decision.wanted == 4
    assert group.step(3, submitted_at=35, last_scaling=Scaling(35, 3)) == (3, "steady")


def test_an_automatic_revert_is_not_undone():
    group = Timeline(restore_count=True)
    group.step(2, submitted_at=5)
    group.step(8, submitted_at=15, deploying=True)
    assert group.step(2, submitted_at=5) == (2, "steady")
    assert group.findings == []


def test_a_failed_release_holds_even_a_restore():
    group = at_five(restore_count=True, **THRESHOLDS)
    assert group.step(2, cpu=[95, 95], failed_release=True, **REDEPLOYED) == (2, "failed_release")
