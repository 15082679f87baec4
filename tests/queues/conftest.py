"""Real queues. A test worker starts a server when it is first needed, and each test has its own queue."""

import uuid
from contextlib import ExitStack
from functools import cache

import pytest

from devcluster.postgres import Postgres
from devcluster.redis import Redis


@pytest.fixture(scope="session")
def started(folders):
    """Gives the running server of a subclass of `QueueUnderTest`."""
    with ExitStack() as at_end:

        @cache
        def start(kind):
            queue = kind(folders(kind.driver))
            at_end.callback(queue.close)
            queue.start()
            return queue

        yield start


@pytest.fixture
def name():
    """A name for the test's queue, key or table."""
    return f"q{uuid.uuid4().hex[:8]}"


@pytest.fixture
def serve_with(serve, tmp_path):
    """Starts a Sherpa server with these `apm` blocks."""

    def start(blocks, *flags, **env):
        config = tmp_path / "sources.hcl"
        config.write_text(blocks)
        return serve("--config", str(config), *flags, **env)

    return start


@pytest.fixture(scope="session")
def redis(folders):
    with Redis(folders("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres(folders):
    with Postgres(folders("postgres")) as server:
        yield server
