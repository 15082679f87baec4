"""A thousand seeded histories of a pool under faults, in virtual time."""

import pytest

from tests.support.fake_pool import without_threads
from tests.support.pool_histories import History

HISTORIES, AT_A_TIME = 1000, 50


@pytest.mark.looptime(noop_cycles=1)  # no thread needs the loop to idle, which would double the time
@pytest.mark.parametrize("first", range(0, HISTORIES, AT_A_TIME))
async def test_a_pool_keeps_its_promises(first):
    with without_threads():
        for seed in range(first, first + AT_A_TIME):
            await History(seed).run()
