import pytest

from tests.support.sizing import Sizing


@pytest.fixture
def sizing(world):
    return Sizing(world)
