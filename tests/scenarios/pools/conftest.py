import pytest

from tests.support.fake_pool import FakePool, without_threads
from tests.support.fake_pools import FakePools


@pytest.fixture
def pool(world):
    with without_threads():
        yield FakePool(world)


@pytest.fixture
def pools(world):
    with without_threads():
        yield FakePools(world)
