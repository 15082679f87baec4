import asyncio

import pytest
from structlog.testing import capture_logs

from tests.support.virtual import World


@pytest.fixture
async def world():
    """For tests marked `looptime`. It fails a test that leaves a task behind or logs an exception."""
    with capture_logs() as logs:
        made = World(logs)
        yield made
        await made.stop()
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert not [line for line in logs if line.get("exc_info")]


@pytest.fixture
def no_threads(monkeypatch):
    """Work for a thread is done at once, since virtual time would run on while a thread works."""

    async def at_once(call, *arguments):
        return call(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", at_once)
