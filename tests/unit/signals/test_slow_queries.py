"""Slow queries, in virtual time. test_prometheus.py has how answers are read."""

import asyncio
from collections import Counter

import pytest

from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.prometheus import QUERY_TIMEOUT
from sherpa_py.signals.query_cache import CONNECTIONS, SLOW_CONNECTIONS, SLOW_FOR, QueryCache, Terms
from sherpa_py.support.tasks import monotonic

pytestmark = pytest.mark.looptime


class Slow(QueryCache):
    """In place of the HTTP call, each query takes its time in `takes`."""

    def __init__(self, **terms):
        super().__init__(self._take_time, Terms("Prometheus", QUERY_TIMEOUT, **terms), 10)
        self.takes = {}
        self.asked = Counter()
        self.open = self.most_open = 0

    async def _take_time(self, signal):
        query = signal.query
        self.asked[query] += 1
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            await asyncio.sleep(self.takes.get(query, 0.01))
            return 1.0
        finally:
            self.open -= 1

    async def round(self, *queries):
        """Asks all at once, and waits out the interval. Gives each one's answer and seconds."""
        began = monotonic()

        async def timed(query):
            return await self.read(Signal("prometheus", query)), round(monotonic() - began, 2)

        answers = await asyncio.gather(*map(timed, queries))
        await asyncio.sleep(began + 10 - monotonic())
        return dict(zip(queries, answers, strict=True))


@pytest.fixture
async def prometheus():
    made = Slow()
    yield made
    await made.close()


async def test_a_slow_query_holds_up_only_those_that_share_it_and_recovers(prometheus):
    prometheus.takes["slow"] = 60
    answers = await prometheus.round("slow", "slow", "quick")
    assert answers == {"slow": (Unknown("Prometheus gave no answer within 5 s"), 5), "quick": (1, 0.01)}
    assert prometheus.asked == {"slow": 1, "quick": 1}

    prometheus.takes.clear()
    assert await prometheus.round("slow") == {"slow": (1, 0.01)}


async def test_many_slow_queries_leave_most_connections_to_the_others(prometheus):
    slow = prometheus.takes = {f"slow {number}": 60 for number in range(2 * CONNECTIONS)}
    first = await prometheus.round(*slow, "quick")
    assert first["quick"][0] == 1
    assert prometheus.most_open <= CONNECTIONS

    prometheus.most_open = 0
    later = await prometheus.round(*slow, "quick")
    assert later["quick"] == (1, 0.01)
    assert prometheus.most_open == SLOW_CONNECTIONS + 1
    assert max(seconds for _, seconds in later.values()) <= QUERY_TIMEOUT

    prometheus.takes = {}
    assert {answer for answer, _ in (await prometheus.round(*slow)).values()} == {1}


async def test_a_query_that_has_become_quick_is_read_again_behind_slow_ones(prometheus):
    queries = [f"slow {number}" for number in range(2 * SLOW_CONNECTIONS)]
    prometheus.takes = dict.fromkeys(queries, 60)
    await prometheus.round(*queries)
    del prometheus.takes[queries[-1]]
    await asyncio.sleep(SLOW_FOR)

    assert [(await prometheus.round(*queries))[queries[-1]][0] for _ in range(2)] == [1, 1]


async def test_a_query_that_is_slow_but_answers_is_read_every_time(prometheus):
    prometheus.takes["slow"] = 4
    assert [(await prometheus.round("slow"))["slow"][0] for _ in range(3)] == [1] * 3


async def test_an_answer_is_shared_for_most_of_the_policys_own_interval(prometheus):
    for _ in range(3):
        await prometheus.read(Signal("prometheus", "often", interval=2))
        await prometheus.read(Signal("prometheus", "seldom"))
        await asyncio.sleep(2)
    assert prometheus.asked == {"often": 3, "seldom": 1}


async def test_a_rate_limit_spaces_the_calls_and_refuses_those_that_would_wait_too_long():
    answers = list((await Slow(per_second=1).round(*"abcdefg")).values())
    assert answers[:5] == [(1, second + 0.01) for second in range(5)]
    assert answers[5:] == [(Unknown("Prometheus has more queries than its limit of 1 a second"), 0)] * 2


async def test_a_source_that_is_closed_by_a_reload_ends_no_evaluation(prometheus):
    prometheus.takes["slow"] = 60
    reading = asyncio.create_task(prometheus.read(Signal("prometheus", "slow")))
    await asyncio.sleep(0.1)
    await prometheus.close()
    assert await reading == Unknown("its source was being replaced")
