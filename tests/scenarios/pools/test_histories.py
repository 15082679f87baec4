"""A few seeded histories of faults, and proof that they would catch a fix being taken out.

tests/slow/test_pool_histories.py runs a thousand.
"""

from math import inf
from typing import NamedTuple

import pytest

from sherpa_py.kinds.pool.decide import clearing
from tests.support.fake_pool import without_threads
from tests.support.pool_histories import BrokenPromiseError, History

pytestmark = pytest.mark.looptime(noop_cycles=1)
DECIDE, TARGET = "sherpa_py.kinds.pool.decide", "sherpa_py.kinds.pool.live"
KILLED, UNDER_MIN = "a node was ended with its work", "the nodes fell under the min"
WRONG_SIZE, SILENT = "it did not reach the right size", "something waited in silence"


class Sabotage(NamedTuple):
    seed: int  # one that shows it
    breaks: str
    stand_ins: dict[str, object]


def nothing(*arguments):
    return ()


def believe(seen, stored, belief, now):
    return "", belief


def count_above_floor(assessment):
    return assessment.count - assessment.fewest_nodes


def end_all_that_are_down(assessment):
    return clearing._end(
        assessment, clearing._endable(assessment, assessment.survey.inventory.lost), "is down"
    )


SABOTAGE = {
    "a machine that is cut off stays": Sabotage(
        9, KILLED, {f"{DECIDE}.clearing._end_dead": end_all_that_are_down}
    ),
    "a status is held against Nomad": Sabotage(10, KILLED, {f"{TARGET}.target.weigh": believe}),
    "a status is held against our order": Sabotage(
        242,
        KILLED,
        {
            f"{DECIDE}.trust.LONGEST_LAG": -inf,
            f"{TARGET}.provider_calls.ProviderCalls._is_shown": lambda *_: True,
        },
    ),
    "the floor counts ready nodes": Sabotage(
        16, UNDER_MIN, {f"{DECIDE}.assessment.Assessment.nodes_above_floor": property(count_above_floor)}
    ),
    "the floor allows for dead instances": Sabotage(
        40, WRONG_SIZE, {f"{DECIDE}.choosing._allowing_for_the_dead": lambda bounds, inventory: bounds}
    ),
    "unjoined instances are ended": Sabotage(1, WRONG_SIZE, {f"{DECIDE}.clearing._end_unjoined": nothing}),
    "dead instances make way": Sabotage(2, WRONG_SIZE, {f"{DECIDE}.clearing._end_dead": nothing}),
    "unfilled orders are taken back": Sabotage(
        0, WRONG_SIZE, {f"{DECIDE}.clearing._take_back_order": nothing}
    ),
    "giving up is not for long": Sabotage(29, WRONG_SIZE, {f"{DECIDE}.offers.FIRST_PAUSE": 4 * 3600}),
    "a stall is reported": Sabotage(12, SILENT, {f"{DECIDE}.choosing.find_stalls": nothing}),
}


@pytest.fixture(autouse=True)
def no_threads():
    with without_threads():
        yield


@pytest.mark.parametrize("seed", range(24))
async def test_a_pool_keeps_its_promises(seed):
    await History(seed).run()


@pytest.mark.parametrize("fix", SABOTAGE)
async def test_taking_out_a_fix_breaks_a_promise(monkeypatch, fix):
    seed, promise, stand_ins = SABOTAGE[fix]
    await History(seed).run()
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(name, stand_in)
    with pytest.raises(BrokenPromiseError, match=promise):
        await History(seed).run()
