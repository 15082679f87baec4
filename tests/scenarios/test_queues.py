"""What sources with only a present figure need of the engine, in virtual time."""

import pytest

from devcluster.jobs import group, job, policy
from sherpa_py.model.decision import Finding
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.namespaces import Namespaces
from sherpa_py.model.readings import NEVER_SEEN, Qualified, Series
from sherpa_py.model.reasons import Reason
from sherpa_py.signals.query_cache import QueryCache, Terms
from tests.support.blocks import check, scaling, shop

pytestmark = pytest.mark.looptime

WORKERS = policy(min_count=0, target_query="jobs", target_query_value=10)


async def test_a_key_that_was_never_seen_is_0_with_a_finding_and_wakes_nobody_at_night(world):
    world.queries["jobs"] = Qualified(0.0, caution=Finding(NEVER_SEEN, 'the key "jobs" has never been seen'))
    world.shop(2, WORKERS)
    await world.run_for(900)
    assert world.nomad.count() == 0
    assert world.findings() == {"never_seen": 'The key "jobs" has never been seen.'}
    assert [kind for kind, _, _ in world.notes.sent if kind == "stuck"] == []
    world.queries["jobs"] = 5.0
    await world.run_for(30)
    assert (world.nomad.count() > 0, world.findings()) == (True, {})


async def test_a_threshold_counts_a_queues_last_readings_as_its_points(world):
    high = check("jobs", "threshold", {"lower_bound": 10.0, "delta": 1.0})
    world.nomad.run(shop(scaling(high, cooldown="1h")))
    for length, seconds in ((50, 25), (0, 20), (50, 25)):
        world.queries["jobs"] = Series((length,), only_present=True)
        await world.run_for(seconds, block_policies=True)
    assert world.nomad.counts() == []
    await world.run_for(40)
    assert world.nomad.counts() == [3]


async def test_a_source_answers_only_the_namespaces_that_it_is_open_to(world):
    async def ask(signal):
        return 30.0

    world.queries = QueryCache(ask, Terms("Redis", namespaces=Namespaces(("team-*",))), 10)
    for namespace in ("team-a", "other"):
        world.nomad.run(job("shop", group("web", 1, WORKERS)), namespace)
    await world.run_for(120)
    other = TargetKey("other", "shop", "web")
    assert world.nomad.count(namespace="team-a") >= 3
    assert (world.nomad.count(namespace="other"), world.reason(other)) == (1, Reason.NO_DATA)
    assert 'not open to the namespace "other"' in world.sentence(other)
