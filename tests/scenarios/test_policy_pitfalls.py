"""Policies that can't do what they seem to, and policies without a job, on the whole engine."""

import pytest

from devcluster.jobs import group, job, policy
from sherpa_py.control import commands
from sherpa_py.model.keys import TargetKey
from sherpa_py.policy import parse
from tests.support.fake_nomad import use
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime


def metric(world, name):
    return [(one.labels.get("kind"), one.value) for one in world.series() if one.name == name]


async def write(world, document):
    await commands.write_policies(world.term, WEB.job_key, parse.from_request(document, "web"))


async def test_a_policy_in_the_jobs_meta_is_trouble_until_it_is_moved(world):
    world.nomad.run(job("shop", group("web", 1), Meta=standard()))
    await world.run_for(20)
    told = world.explain()
    assert told["Trouble"]
    assert "from the job's meta to the group's meta" in told["Remedies"][0]
    assert metric(world, "sherpa_group_finding") == [("misplaced_key", 1)]
    world.shop(1)
    await world.run_for(20)
    assert (world.findings(), world.explain()["Warnings"]) == ({}, [])


async def test_a_policy_with_pitfalls_goes_on_scaling(world):
    world.shop(1, standard(min_count=0) | {"sherpa-cooldown": "1"})
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(60)
    assert (world.nomad.counts(), set(world.findings())) == ([2], {"ignored_key", "cannot_wake"})


async def test_overflow_from_another_job_counts_as_a_way_to_wake(world):
    world.shop(1, standard(min_count=0))
    spot = world.nomad.run(job("spot", group("web", 1, policy(overflow_job="shop", overflow_group="web"))))
    await world.run_for(20)
    assert (world.findings(), world.said("nothing could wake")) == ({}, [])
    world.nomad.purge(spot)
    await world.run_for(20)
    assert set(world.findings()) == {"cannot_wake"}


async def test_a_job_that_is_dispatched_needs_nothing_to_wake_it(world):
    meta = policy(target_query="q", target_query_value=1)
    world.nomad.run(job("render", group("work", 1, meta), Type="batch", ParameterizedJob={}))
    await world.start()
    assert world.term.report(TargetKey("default", "render", "@dispatch")).policy.pitfalls == ()


async def test_a_misspelt_field_of_an_api_policy_is_trouble_for_the_next_leader_too(world):
    world.shop(2, {"team": "shop"})
    await world.start()
    await write(world, {"Enabled": True, "max-count": "a secret"})
    await world.stop()
    await world.run_for(20)
    assert 'Rename "max-count" to "MaxCount"' in world.explain()["Remedies"][0]
    assert "max-count" not in world.explain()["Policy"]


async def test_an_api_policy_outlasts_its_job_without_trouble_and_applies_when_it_returns(world):
    shop = world.shop(3, {"team": "shop"})
    await world.start()
    await write(world, {"Enabled": True, "MinCount": 3, "Typo": 1})
    world.nomad.purge(shop)
    await world.run_for(120)
    told = world.explain()
    assert (told["Reason"], told["Trouble"], world.notes.sent) == ("no_job", False, [])
    assert "`sherpa policy delete shop --group web --namespace default`" in str(told["Explanation"])
    assert metric(world, "sherpa_group_stuck") == [(None, 0)]
    world.shop(1, {"team": "shop"})
    await world.run_for(20)
    assert world.nomad.count() == 3


async def test_an_api_policy_for_a_group_that_its_job_lacks_is_trouble(world):
    world.nomad.run(job("shop", group("wbe", 1)))
    await world.start()
    await write(world, {"Enabled": True})
    await world.run_for(20)
    assert (world.reason(), world.term.report(WEB).stuck) == ("not_scalable", True)
    assert world.explain()["Summary"].endswith('did you mean "wbe"?')
