"""What goes wrong with the rest of the cluster harms neither task groups nor Nomad."""

import asyncio

import pytest

from sherpa_py.model.readings import Unknown
from sherpa_py.nomad.model import NomadError
from tests.scenarios.test_cluster_cache import cached, nomad  # noqa: F401
from tests.support.fake_pool import until

# ruff: noqa: F811 (the fixtures are imported)
pytestmark = pytest.mark.looptime


async def test_an_odd_event_elsewhere_leaves_groups_their_stream(nomad, cached):
    await cached.read()
    real = nomad.lines

    async def replaying(path, query, silence):
        async for line in real(path, query, silence):
            yield line
            if dict(query)["namespace"] == "*":
                yield b'{"Events":[{"Topic":"Job","Type":"x","Payload":{"Job":{"ID":1}}}]}'

    nomad.lines = replaying
    nomad.close_streams()
    cached._reader._feeds._streams.no_answer = lambda error: NomadError(str(error))
    up = 0
    for _ in range(30):
        await asyncio.sleep(10)
        await cached.read()
        up += cached.cache.streaming
    assert up > 20


async def test_a_refused_summary_does_not_blind_every_pool(nomad, cached):
    key = nomad.register("q", 2, namespace="other")
    nomad.queue(key, 2)
    await cached.read()
    real = nomad._of_job

    def of_job(key, route):
        if key[0] == "other":  # list-jobs stays, read-job goes
            raise NomadError("Nomad answered 403: Permission denied", 403)
        return real(key, route)

    nomad._of_job = of_job
    await cached.read(queues=True)
    await asyncio.sleep(130)
    assert not isinstance(await cached.read(), Unknown)


async def test_without_a_stream_the_rest_is_listed_only_for_readings(nomad, cached):
    nomad.failing.add("event/stream")
    await cached.read()
    nomad.calls.clear()
    await asyncio.sleep(300)
    assert nomad.calls.count("nodes") <= 5


async def test_jobs_that_came_and_went_are_not_fetched(nomad, cached):
    await cached.read()
    for number in range(500):
        nomad.register(f"d{number}", namespace="other", Type="batch")
        nomad.register(f"d{number}", namespace="other", Type="batch", Status="dead")
    await asyncio.sleep(130)
    nomad.calls.clear()
    await cached.read()
    assert len(nomad.calls) < 10


async def test_marks_do_not_pile_up_while_readings_fail(nomad, cached):
    await cached.read()
    nomad.failing.add("nodes")
    await asyncio.sleep(61)
    for number in range(300):
        nomad.purge_job(nomad.register(f"d{number}", namespace="other", Type="batch"))
        if number % 10 == 0:
            await asyncio.sleep(30)
            assert isinstance(await cached.read(), Unknown)
    await asyncio.sleep(1)
    assert len(list(cached.cache._whole.stale_jobs)) < 50


async def test_groups_do_not_wait_for_the_rest_of_the_listing(nomad, cached):
    real = nomad.answer

    async def answer(path, shape, query, body=None):
        if path == "allocations" and query["namespace"] == "*":
            await asyncio.sleep(40)  # many pages
        return await real(path, shape, query, body)

    nomad.answer = answer
    cached._reader.expect_a_reading(10)
    nomad.failing.add("event/stream")
    nomad.close_streams()
    await asyncio.sleep(15)
    assert cached.cache.loaded


@pytest.mark.parametrize(("status", "is_known"), [(404, True), (500, False)])
async def test_a_job_that_cannot_be_read_is_left_out_or_named_in_the_log(
    nomad, cached, world, status, is_known
):
    nomad.register("odd", namespace="other")
    answer = nomad._of_job

    def refuse(key, route):
        if key[1] == "odd":
            raise NomadError(f"Nomad answered {status}: ", status)
        return answer(key, route)

    nomad._of_job = refuse
    readings = [await cached.read(), await cached.read()]
    assert [isinstance(reading, Unknown) for reading in readings] == [not is_known] * 2
    assert [line["job"] for line in world.said("pools wait for a job")] == ([] if is_known else ["odd"])


async def test_a_listing_that_was_under_way_as_a_node_closed_does_not_vouch_for_a_mute_stream(nomad, cached):
    await cached.read()
    nomad.sends_events = False
    answer = nomad.answer
    late = []

    async def change_after_the_allocations(path, shape, query, body=None):
        if path == "deployments" and not late:
            late.append(nomad.place(nomad.register("late", memory=8000), "b"))
            nomad.set_node("a", SchedulingEligibility="ineligible")
        return await answer(path, shape, query, body)

    nomad.answer = change_after_the_allocations
    await until(lambda: late)
    await asyncio.sleep(1)
    assert await cached.held_by("b", nodes=["a"], removal=True) == late
