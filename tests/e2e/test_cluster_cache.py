"""The cache of the whole cluster, on a real Nomad with ACLs: what its stream tells, and what it does not."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, task
from devcluster.nomad import Nomad
from sherpa_py.cluster.cache import ClusterCache
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.cluster.reader import ClusterReader, Recheck
from sherpa_py.model.keys import TargetKey
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.support.tasks import monotonic

POOL_RIGHTS = (Path(__file__).parents[2] / "config" / "nomad-acl-pools.hcl").read_text()
READS_DEFAULT = 'namespace "default" { capabilities = ["list-jobs", "read-job"] }\n'


@pytest.fixture(scope="module")
def guarded(folders):
    with Nomad(folders("acl"), acl=True, memory=1000) as nomad:
        nomad.create_namespace("other")
        yield nomad


def service(name, count, memory=10):
    return job(name, group("web", count, None, [task(memory=memory)], Update=NO_DEPLOYMENTS))


class Watching:
    def __init__(self, cache, reader, calls):
        self.cache = cache
        self.calls = calls
        self._reader = reader

    async def read(self, **recheck):
        return await self._reader.read(monotonic(), Recheck(**recheck))

    async def until(self, condition):
        """Returns the first reading that meets it. The limit is under the time to a routine listing."""
        async with asyncio.timeout(30):
            while not condition(cluster := await self.read()):
                await asyncio.sleep(0.1)
        return cluster


@asynccontextmanager
async def watching(nomad, rules):
    """A running cache that watches the namespace `default`, with a token that has these rules."""
    settings = nomad_settings({"NOMAD_ADDR": nomad.url, "NOMAD_TOKEN": nomad.create_token(rules)})
    made = []
    feeds = NomadFeeds(settings, 4)
    with (
        closing(NomadCalls(settings, observe=lambda name, _: made.append(name))) as calls,
        closing(NodeCalls(settings)) as nodes,
    ):
        cache = ClusterCache(calls, feeds, nodes, Inbox(), interval=10)
        running = asyncio.create_task(cache.run())
        try:
            yield Watching(cache, ClusterReader(cache, feeds, nodes), made)
        finally:
            running.cancel()
            with suppress(asyncio.CancelledError):
                await running
            await feeds.close()


def held(cluster, name):
    return [each for on_node in cluster.allocations.values() for each in on_node if each.work == name]


def queued(cluster, name):
    return cluster.work[name].queued if name in cluster.work else None


async def test_events_alone_tell_of_queues_versions_nodes_and_purged_jobs(guarded):
    name = "other/shop:web"
    async with watching(guarded, POOL_RIGHTS) as seen:
        (node,) = (await seen.read()).nodes
        seen.calls.clear()
        shop = guarded.run(service("shop", 3, memory=400), "other")
        cluster = await seen.until(lambda cluster: queued(cluster, name) == 1)
        assert [(each.type, each.version) for each in held(cluster, name)] == [("service", 0)] * 2

        shop.scale(2)
        await seen.until(lambda cluster: queued(cluster, name) == 0)
        cluster = await seen.until(
            lambda cluster: [(each.version, each.running) for each in held(cluster, name)] == [(1, True)] * 2
        )
        rechecked = await seen.read(nodes=[node], removal=True, moved_work=[name])
        assert (set(held(rechecked, name)), rechecked.work) == (set(held(cluster, name)), cluster.work)

        for eligibility in ("ineligible", "eligible"):
            guarded.call("POST", f"/v1/node/{node}/eligibility", {"Eligibility": eligibility})
            await seen.until(lambda cluster, to=eligibility: cluster.nodes[node].open == (to == "eligible"))
            await seen.read(nodes=[node], removal=True)

        guarded.run(service("doomed", 1), "other")
        await seen.until(lambda cluster: held(cluster, "other/doomed:web"))
        shop.stop()
        await seen.until(lambda cluster: name not in cluster.work and not held(cluster, name))
        name = "other/doomed:web"
        guarded.call("DELETE", "/v1/job/doomed", namespace="other", purge="true")
        await seen.until(lambda cluster: name not in cluster.work and not held(cluster, name))
        assert seen.calls == []


async def test_a_recheck_finds_the_work_of_a_namespace_that_is_newer_than_the_stream(guarded):
    async with watching(guarded, POOL_RIGHTS) as seen:
        (node,) = (await seen.read()).nodes
        guarded.create_namespace("newer")
        guarded.run(service("giant", 1, memory=5000), "newer")
        small = guarded.run(service("small", 1), "newer")
        await asyncio.to_thread(small.wait_until_settled)
        cluster = await seen.read(nodes=[node, "00000000-0000-0000-0000-000000000000"], removal=True)
        assert (len(held(cluster, "newer/small:web")), queued(cluster, "newer/giant:web")) == (1, 1)
        small.stop()
        await seen.until(lambda cluster: not held(cluster, "newer/small:web"))


@pytest.mark.parametrize("name", ["nodes", "namespaces"])
async def test_task_groups_keep_their_stream_when_the_token_lacks_what_pools_need(guarded, name):
    rules = READS_DEFAULT if name == "nodes" else READS_DEFAULT + 'node { policy = "read" }'
    async with watching(guarded, rules) as seen:
        reading = await seen.read()
        if name == "nodes":
            assert "config/nomad-acl-pools.hcl" in reading.cause
        else:
            assert reading.hidden_namespace == "*"
        guarded.run(service(name, 1))
        async with asyncio.timeout(30):
            while not seen.cache.allocations(TargetKey("default", name, "web")):
                await asyncio.sleep(0.1)
        assert (seen.cache.streaming, seen.cache.failure) == (True, None)
