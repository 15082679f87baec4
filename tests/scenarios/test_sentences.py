"""What Sherpa says accounts for what it does."""

import pytest

from sherpa_py.control.commands import RefusedError, known_groups
from sherpa_py.model.allocations import Phase
from sherpa_py.model.keys import JobKey
from tests.support.timeline import QUERY, Timeline, allocation


def test_a_scale_in_that_stops_at_an_earlier_need_says_so():
    group = Timeline(**QUERY | {"scale_in_delay": "30s"})
    group.step(6, need=4)
    assert "from 6 to 4, perhaps in steps" in group.summary
    while not group.decision.acts:
        group.step(6, need=4 if group.now < group.decision.until - 15 else 1)
    assert group.summary.endswith(
        "which needs 1; it stops at 4, the most that was needed during the scale-in delay."
    )


@pytest.mark.parametrize(
    ("keys", "ending"),
    [
        ({}, "which needs 1."),
        ({"max_scale_in_step": 2}, "which needs 1; the limit on a step allows 4."),
        ({"min_count": 3}, "which needs 1; the floor is 3, set by the policy's min."),
    ],
)
def test_a_scale_in_names_the_limit_that_stops_it(keys, ending):
    group = Timeline(**QUERY | keys)
    group.step(6, need=1)
    assert group.summary.endswith(ending)


def test_a_scale_in_names_the_drain_that_stops_it():
    group = Timeline(drain_port="drain", **QUERY)
    assert group.step(5, need=1, drained={"a4"}) == (4, "scale_in")
    assert group.summary.endswith("no more allocations can be stopped gracefully yet.")


@pytest.mark.parametrize(
    ("count", "said"),
    [
        (0, "Staying at 0 while Nomad stops the allocations that are left."),
        (1, "Staying at 1: it has new allocations, and nothing asks for a change."),
    ],
)
def test_a_group_that_waits_for_no_warm_up_is_not_said_to(count, said):
    group = Timeline(**QUERY | {"min_count": 0})
    group.step(count, need=count, allocations=[allocation(0, Phase.PENDING)])
    assert group.summary == said


async def test_a_group_that_is_given_as_it_is_shown_is_answered_with_what_to_type(world):
    world.shop(2)
    await world.run_for(1)
    with pytest.raises(RefusedError, match='no job "shop:web"; did you mean `shop --group web`'):
        known_groups(world.term, JobKey("default", "shop:web"), None)
