"""A ceiling from a query, on the whole engine in virtual time."""

import pytest

from devcluster.jobs import policy
from sherpa_py.control import commands, scale_requests
from sherpa_py.control.commands import RefusedError
from sherpa_py.model.limits import Override
from sherpa_py.model.readings import AtLeast, Unknown
from sherpa_py.model.reasons import Reason
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime

KEYS = {"min_count": 1, "max_count": 20, "target_query": "load", "target_query_value": 1}


def run(world, count, load, room, **keys):
    world.queries |= {"load": load, "room": room}
    world.shop(count, policy(**KEYS | {"max_count_query": "room"} | keys))


@pytest.mark.parametrize(("load", "room", "count"), [(12, 6.9, 6), (6, 6, 6), (30, 500, 20), (9, -3, 2)])
async def test_it_stops_growth_headroom_included(world, load, room, count):
    run(world, 2, load, room)
    await world.run_for(300)
    assert world.nomad.count() == count


async def test_explain_names_it_and_a_pin_passes_it(world):
    run(world, 2, 12, 6.0)
    await world.run_for(300)
    assert world.reason() is Reason.AT_MAX
    explained = str(world.explain())
    assert "The ceiling is 6, set by sherpa_max_count_query." in explained
    assert 'The query for the ceiling, "room", is 6.' in explained
    with pytest.raises(RefusedError, match="of 6, set by sherpa_max_count_query"):
        await scale_requests.scale(world.term, WEB, "out", 1, {})
    await commands.set_override(world.term, WEB, Override(world.now(), max=8))
    await world.run_for(60)
    assert world.nomad.count() == 8


async def test_it_holds_no_request_while_the_autoscaler_is_off_and_so_never_reads_it(world):
    run(world, 2, 2, 9.0)
    await world.run_for(30, autoscale=False)
    await scale_requests.scale(world.term, WEB, "out", 1, {})
    assert world.nomad.count() == 3


async def test_it_never_forces_a_scale_in_nor_holds_one_up(world):
    run(world, 8, 8, 2.0)
    await world.run_for(900)
    assert world.nomad.counts() == []
    world.queries["load"] = 3
    world.queries["room"] = Unknown("the database is down")
    await world.run_for(900)
    assert 3 <= world.nomad.count() < 8


async def test_it_forces_no_scale_in_on_thresholds_either(world):
    world.queries["room"] = 1.0
    world.shop(5, standard(max_count_query="room"))
    await world.run_for(900)
    assert (world.nomad.counts(), world.reason()) == ([], Reason.STEADY)


async def test_the_policys_min_stands_above_it_and_a_fallback_count_does_not(world):
    run(world, 1, Unknown("no answer"), 2.0, min_count=3, fallback_count=9)
    await world.run_for(900)
    assert world.nomad.counts() == [3]


@pytest.mark.parametrize("answer", [Unknown("the database is down"), AtLeast(90.0, "a target is down")])
async def test_its_last_known_value_holds_under_any_leader(world, answer):
    run(world, 2, 2, 6.0)
    await world.run_for(60)
    world.queries["room"] = answer
    await world.stop()
    world.queries["load"] = 15
    await world.run_for(600)
    assert world.nomad.count() == 6
    assert "its last value, 6, holds" in world.findings()["ceiling_unknown"]


async def test_until_a_query_has_had_a_value_the_count_does_not_grow(world):
    run(world, 2, 2, 6.0)
    await world.run_for(60)
    count = world.nomad.count()
    run(world, count, 15, 6.0, max_count_query="another")
    await world.run_for(600)
    assert (world.nomad.count(), world.reason()) == (count, Reason.AT_MAX)
    assert "the count does not grow" in world.findings()["ceiling_unknown"]
    world.queries["another"] = 9.0
    await world.run_for(60)
    assert (world.nomad.count(), world.findings()) == (9, {})
