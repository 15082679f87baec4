import pytest

from tests.support.fake_pool import FakePool, without_threads


@pytest.fixture
def pool(world):
    with without_threads():
        yield FakePool(world)
