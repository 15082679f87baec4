"""Time limits that share one timer, in virtual time."""

import asyncio

import pytest

from sherpa_py.support.deadlines import Deadlines
from sherpa_py.support.tasks import monotonic

pytestmark = pytest.mark.looptime


async def test_each_wait_ends_at_its_own_deadline_or_with_its_result():
    deadlines, began = Deadlines(), monotonic()

    async def outcome(limit, takes):
        try:
            result = await deadlines.keep(began + limit, asyncio.sleep(takes, "done"))
        except TimeoutError:
            result = "ran out"
        return result, round(monotonic() - began), asyncio.current_task().cancelling()

    outcomes = await asyncio.gather(outcome(9, 60), outcome(2, 1), outcome(3, 60), outcome(5, 4))
    assert outcomes == [("ran out", 9, 0), ("done", 1, 0), ("ran out", 3, 0), ("done", 4, 0)]


async def test_a_wait_that_has_ended_leaves_its_task_alone():
    await Deadlines().keep(monotonic() + 1, asyncio.sleep(0))
    assert await asyncio.sleep(5, "undisturbed") == "undisturbed"


@pytest.mark.parametrize("as_it_runs_out", [False, True])
async def test_a_cancellation_from_outside_stays_one(as_it_runs_out):
    async def hang():
        try:
            await asyncio.sleep(60)
        finally:
            if as_it_runs_out:
                waiting.cancel()

    waiting = asyncio.create_task(Deadlines().keep(monotonic() + 2, hang()))
    await asyncio.sleep(1)
    if not as_it_runs_out:
        waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled()
