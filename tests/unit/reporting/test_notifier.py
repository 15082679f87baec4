"""How notifications are posted, and when they are tried again."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from sherpa_py.reporting.notifier import Notifier

NOW = 1_800_000_000  # Friday 15 January 2027, 08:00 UTC


async def times_of_posts(statuses, retry_after):
    times = asyncio.Queue()
    clock = asyncio.get_running_loop().time
    answers = iter(statuses)
    began = clock()

    def post(url, **options):
        times.put_nowait(clock() - began)
        return contextlib.nullcontext(
            SimpleNamespace(status=next(answers, 200), headers={"Retry-After": retry_after})
        )

    notifier = Notifier(SimpleNamespace(post=post), "http://127.0.0.1/", lambda: NOW + clock() - began)
    notifier.send("scaling", "one")
    notifier.send("scaling", "two")
    running = asyncio.create_task(notifier.run())
    seen = [await times.get() for _ in statuses]
    running.cancel()
    return seen


@pytest.mark.looptime
@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("retry_after", "wait"),
    [
        ("30", 30),
        ("2.5", 2.5),
        ("Fri, 15 Jan 2027 08:01:00 GMT", 60),
        ("Friday, 15-Jan-27 08:01:00 GMT", 60),
        ("Fri Jan 15 08:01:00 2027", 60),
        ("86400", 300),
        ("9" * 400, 300),
        ("Fri, 15 Jan 2027 07:00:00 GMT", 1),
        ("Fri, 15 Jan 99999999999999999999 07:00:00 GMT", 1),
        *((useless, 1) for useless in ("", "-5", "nan", "soon")),
    ],
)
async def test_a_retry_waits_as_long_as_the_receiver_asks(status, retry_after, wait):
    assert await times_of_posts([status, 200], retry_after) == pytest.approx([0, wait], abs=0.21)


@pytest.mark.looptime
async def test_the_next_notification_waits_too():
    assert await times_of_posts([429, 429, 429, 200], "30") == pytest.approx([0, 30, 60, 90], abs=0.01)
