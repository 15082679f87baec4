"""Sleeps that share timers, in virtual time."""

import asyncio

import pytest

from sherpa_py.support.alarms import Alarm, Timers
from sherpa_py.support.tasks import monotonic

pytestmark = pytest.mark.looptime


async def test_of_those_that_sleep_until_one_time_one_is_woken_one_cancelled_and_one_sleeps_on():
    timers, began = Timers(), monotonic()
    alarms = [Alarm(timers) for _ in range(3)]

    async def slept(alarm):
        return await alarm.sleep_until(began + 10), round(monotonic() - began)

    woken, cancelled, left = (asyncio.create_task(slept(alarm)) for alarm in alarms)
    await asyncio.sleep(3)
    alarms[0].set()
    cancelled.cancel()
    assert (await woken, await left) == ((True, 3), (False, 10))


async def test_an_alarm_that_is_set_between_sleeps_ends_the_next_until_it_is_cleared():
    alarm, began = Alarm(Timers()), monotonic()
    alarm.set()
    assert await alarm.sleep_until(began + 10)
    alarm.clear()
    assert not await alarm.sleep_until(began + 10)
    assert not await alarm.sleep_until(began + 10)  # which has passed
    assert round(monotonic() - began) == 10
