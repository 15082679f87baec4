"""The cache of the whole cluster, in virtual time."""

import asyncio
from contextlib import suppress
from copy import deepcopy

import pytest

from sherpa_py.cluster.cache import RELIST_EVERY, ClusterCache
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.cluster.reader import KEPT_FOR, RETRY_STREAM_EVERY, ClusterReader, Recheck
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.readings import Unknown
from sherpa_py.nomad.model import Version
from sherpa_py.support.tasks import monotonic
from tests.support.fake_cluster import FakeCluster

pytestmark = pytest.mark.looptime

WEB = TargetKey("default", "shop", "web")


class Cached:
    """A running cache that watches the namespace `default`."""

    def __init__(self, nomad):
        calls, feeds, nodes = nomad.clients()
        self.cache = ClusterCache(calls, feeds, nodes, Inbox(), interval=10)
        self._reader = ClusterReader(self.cache, feeds, nodes)

    async def read(self, **recheck):
        await asyncio.sleep(0.1)  # for events to arrive
        return await self._reader.read(monotonic(), Recheck(**recheck))

    async def held_by(self, node, **recheck):
        cluster = await self.read(**recheck)
        return sorted(allocation.id for allocation in cluster.allocations.get(node, ()))

    async def queued(self, work, **recheck):
        return (await self.read(**recheck)).work[f"{work}:web"].queued


@pytest.fixture
def nomad():
    nomad = FakeCluster()
    nomad.add_node("a")
    nomad.add_node("b")
    nomad.place(nomad.register("shop"), "a")
    return nomad


@pytest.fixture
async def cached(nomad, world):
    cached = Cached(nomad)
    running = asyncio.create_task(cached.cache.run())
    yield cached
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running


async def test_without_a_reader_nothing_but_the_watched_namespace_is_asked_for(nomad, cached):
    nomad.place(nomad.register("report", namespace="other"), "b")
    await asyncio.sleep(3 * RELIST_EVERY)
    assert set(nomad.calls) == {"event/stream", "jobs", "allocations", "deployments", "job/shop"}
    assert list(nomad.streams.values()) == [({"default"}, {"Job", "Deployment", "Allocation"})]
    assert [placement.on_node for placement in cached.cache.placements] == [None]


async def test_a_groups_allocations_are_one_tuple_until_they_change(nomad, cached):
    await asyncio.sleep(5)
    before = cached.cache.allocations(WEB)
    await asyncio.sleep(3 * RELIST_EVERY)
    assert cached.cache.allocations(WEB) is before
    nomad.place(WEB.job_key, "b")
    await asyncio.sleep(1)
    assert len(cached.cache.allocations(WEB)) == len(before) + 1 == 2


async def test_a_late_reader_gets_every_namespace_and_kind_of_job_and_groups_get_none_of_them(nomad, cached):
    await asyncio.sleep(100)
    nomad.place(nomad.register("report", namespace="other", Type="batch"), "b")
    nomad.place(nomad.register("logs", Type="system"), "b")
    nomad.queue(nomad.register("cron/periodic-1", 2, Type="batch", ParentID="cron"), 2)
    nomad.register("over", Status="dead")
    cluster = await cached.read()
    assert {name: (work.type, work.queued) for name, work in cluster.work.items()} == {
        "default/shop:web": ("service", 0),
        "other/report:web": ("batch", 0),
        "default/logs:web": ("system", 0),
        "default/cron/periodic-1:web": ("batch", 2),
    }
    assert [allocation.work for allocation in cluster.load(cluster.nodes["b"])] == ["other/report:web"]
    nomad.register("late", namespace="other")
    await cached.read()
    assert {key.job for key in cached.cache.jobs} == {"shop", "logs", "over"}
    assert len(nomad.streams) == 1


async def test_changes_are_read_without_a_list_and_a_calm_cluster_without_a_call(nomad, cached):
    await cached.read()
    nomad.calls.clear()
    nomad.add_node("c")
    report = nomad.register("report", 3, namespace="other", Type="batch")
    placed = nomad.place(report, "c")
    nomad.queue(report, 2)
    cluster = await cached.read()
    assert [(each.id, each.type, each.version) for each in cluster.allocations["c"]] == [(placed, "batch", 0)]
    assert cluster.work["other/report:web"].queued == 2
    assert sorted(nomad.calls) == ["job/report", "job/report/summary", "node/c"]
    nomad.calls.clear()
    assert await cached.read() == cluster
    assert nomad.calls == []


async def test_a_snapshot_does_not_change_with_the_cache(nomad, cached):
    before = await cached.read()
    copied = deepcopy(before)
    nomad.add_node("c")
    nomad.place(WEB.job_key, "a")
    nomad.queue(nomad.register("shop", 5), 3)
    assert await cached.read() != before
    assert before == copied


async def test_one_read_of_a_job_serves_groups_and_pools(nomad, cached):
    await cached.read()
    nomad.calls.clear()
    nomad.register("shop", 4)
    assert (await cached.read()).work["default/shop:web"].count == 4
    assert cached.cache.job(WEB.job_key).groups["web"].count == 4
    assert nomad.calls == ["job/shop"]


async def test_an_event_gives_an_allocation_the_new_version_only_if_the_scheduler_did(nomad, cached):
    (first,) = await cached.held_by("a")
    nomad.register("shop")
    nomad.update(first)
    assert (await cached.read()).allocations["a"][0].version != 1
    nomad.update_in_place(first)
    assert (await cached.read()).allocations["a"][0].version == 1


async def test_an_allocation_holds_its_room_until_it_has_ended(nomad, cached):
    (first,) = await cached.held_by("a")
    nomad.update(first, DesiredStatus="stop")
    assert await cached.held_by("a") == [first]
    assert cached.cache.allocations(WEB) == ()
    nomad.update(first, ClientStatus="complete")
    assert await cached.held_by("a") == []


async def test_what_is_placed_is_not_queued_too(nomad, cached):
    batch = nomad.register("batch", 10, Type="batch")
    nomad.queue(batch, 3)
    assert await cached.queued("default/batch") == 3
    nomad.place(batch, "b")
    assert await cached.queued("default/batch") == 2


async def test_the_routine_listing_finds_what_no_event_told(nomad, cached):
    doomed = nomad.register("doomed")
    await cached.read()
    nomad.sends_events = False
    report = nomad.register("report", 2, namespace="other")
    placed = nomad.place(report, "a")
    nomad.queue(report, 1)
    nomad.purge_job(doomed)
    del nomad.nodes["b"]
    await asyncio.sleep(RELIST_EVERY + 1)
    cluster = await cached.read()
    assert set(cluster.nodes) == {"a"}
    assert {name: work.queued for name, work in cluster.work.items()} == {
        "default/shop:web": 0,
        "other/report:web": 1,
    }
    assert placed in await cached.held_by("a")


async def test_a_purged_job_goes_with_its_queue_and_its_allocations(nomad, cached):
    nomad.queue(WEB.job_key, 1)
    await cached.read()
    nomad.purge_job(WEB.job_key)
    cluster = await cached.read()
    assert (cluster.work, cluster.allocations) == ({}, {})


async def test_a_stopped_jobs_allocations_stay_while_they_run(nomad, cached):
    held = await cached.held_by("a")
    nomad.register("shop", Stop=True)
    assert (await cached.read()).work == {}
    assert await cached.held_by("a") == held != []


@pytest.mark.parametrize("opens_again", [True, False])
async def test_after_a_gap_in_the_stream_no_reading_predates_a_listing(nomad, cached, opens_again):
    await cached.read()
    if not opens_again:
        nomad.failing.add("event/stream")
    nomad.close_streams()
    for _ in range(3):
        await asyncio.sleep(0.2)
        placed = nomad.place(WEB.job_key, "b")
        assert placed in await cached.held_by("b")


@pytest.mark.parametrize(
    "path", ["allocations", "nodes", "namespaces", "node/c", "job/new", "job/new/summary"]
)
async def test_a_failed_call_makes_the_reading_unknown_until_it_works_again(nomad, cached, path):
    await cached.read()
    nomad.failing.add(path)
    nomad.add_node("c")
    nomad.queue(nomad.register("new", namespace="other"), 1)
    await asyncio.sleep(RELIST_EVERY + 1)
    assert await cached.read() == Unknown("Nomad answered 500: no leader")
    assert bool(cached.cache.failure) == (path == "allocations")
    nomad.failing.clear()
    await asyncio.sleep(11)
    assert await cached.queued("other/new") == 1


async def test_a_token_that_may_not_read_nodes_costs_groups_neither_their_stream_nor_a_listing(nomad, cached):
    nomad.may_read_nodes = False
    assert "config/nomad-acl-pools.hcl" in (await cached.read()).cause
    nomad.calls.clear()
    nomad.place(WEB.job_key, "b")
    assert "config/nomad-acl-pools.hcl" in (await cached.read()).cause
    assert (cached.cache.streaming, cached.cache.failure) == (True, None)
    assert len(cached.cache.allocations(WEB)) == 2
    assert nomad.lists() == ["nodes"]


async def test_a_token_that_lacks_a_namespace_lists_for_each_reading_until_it_is_given_that(nomad, cached):
    nomad.unreadable.add("other")
    cluster = await cached.read()
    assert (cluster.hidden_namespace, cached.cache.streaming) == ("other", True)
    nomad.add_node("c")
    placed = nomad.place(WEB.job_key, "c")
    assert await cached.held_by("c") == [placed]
    assert "c" in (await cached.read()).nodes

    nomad.unreadable.clear()
    await asyncio.sleep(RETRY_STREAM_EVERY + 1)
    assert (await cached.read()).hidden == ""
    await asyncio.sleep(1)
    nomad.calls.clear()
    await cached.read()
    assert nomad.calls == []


async def test_the_narrower_streams_events_do_not_empty_a_node(nomad, cached):
    nomad.unreadable.add("other")
    (first,) = await cached.held_by("a")
    nomad.update(first)
    await asyncio.sleep(1)
    assert [placement.on_node.node for placement in cached.cache.placements] == ["a"]


@pytest.mark.parametrize("wait", [0, RELIST_EVERY + 1])
async def test_a_new_namespace_is_found_by_the_next_listing_or_before_a_removal(nomad, cached, wait):
    await cached.read()
    nomad.namespaces.add("new")
    report = nomad.register("report", 2, namespace="new")
    first = nomad.place(report, "b")
    await asyncio.sleep(wait)
    assert await cached.held_by("b", removal=not wait) == [first]
    second = nomad.place(report, "b")
    assert await cached.held_by("b") == sorted([first, second])


async def test_a_recheck_reads_a_node_its_work_and_any_queue_without_listing_the_fleet(nomad, cached):
    (collected,) = await cached.held_by("a")
    nomad.sends_events = False
    del nomad.allocations[collected]
    report = nomad.register("report", namespace="other", Meta={"keep_node": "true"})
    placed = nomad.place(report, "a")
    moved = nomad.place(WEB.job_key, "b")
    nomad.queue(nomad.register("waiting"), 1)
    nomad.calls.clear()
    cluster = await cached.read(nodes=["a"], removal=True, moved_work=["default/shop:web"])
    assert {node: [each.id for each in on] for node, on in cluster.allocations.items()} == {
        "a": [placed],
        "b": [moved],
    }
    assert cluster.work["other/report:web"].keeps_node
    assert cluster.work["default/waiting:web"].queued == 1
    assert nomad.lists() == ["evaluations"]


async def test_a_stream_that_missed_a_nodes_closing_is_not_believed_about_other_nodes(nomad, cached, world):
    await cached.read()
    nomad.sends_events = False
    nomad.set_node("a", SchedulingEligibility="ineligible")
    placed = nomad.place(nomad.register("report", namespace="other"), "b")
    assert await cached.held_by("b", nodes=["a"], removal=True) == [placed]
    assert world.said("event stream is behind")


async def test_a_late_event_does_not_bring_back_what_a_recheck_saw_end(nomad, cached):
    (first,) = await cached.held_by("a")
    nomad.update(first)
    late = nomad.allocations[first] | {"Job": None}
    nomad.sends_events = False
    nomad.update(first, ClientStatus="complete")
    assert await cached.held_by("a", nodes=["a"]) == []
    nomad.sends_events = True
    nomad._publish("Allocation", late)
    assert await cached.held_by("a") == []


async def test_client_versions_come_from_the_kept_nodes(nomad, cached):
    await cached.read()
    nomad.calls.clear()
    nomad.set_node("b", Attributes={"nomad.version": "1.9.2"})
    await asyncio.sleep(1)
    assert await cached.cache.client_versions() == {"a a": Version(1, 11, 3), "b b": Version(1, 9, 2)}
    assert nomad.calls == []


async def test_the_cache_narrows_again_once_nothing_reads_it(nomad, cached):
    nomad.place(nomad.register("report", namespace="other"), "b")
    await cached.read()
    await asyncio.sleep(KEPT_FOR + 2 * RELIST_EVERY)
    nomad.calls.clear()
    await asyncio.sleep(RELIST_EVERY)
    assert nomad.calls == ["jobs", "allocations", "deployments"]
    assert [(each.key.job_key, each.on_node) for each in cached.cache.placements] == [
        (JobKey("default", "shop"), None)
    ]
    assert len(await cached.held_by("b")) == 1
