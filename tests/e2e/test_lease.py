"""The lease alone, with nothing running that would notice its end and cancel the action."""

import asyncio
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from devcluster.jobs import group, job
from sherpa_py.cluster.cache import ClusterCache
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.cluster.sampler import Sampler
from sherpa_py.core.actuator import Actuator
from sherpa_py.core.gate import Gate
from sherpa_py.core.target import BlockedError
from sherpa_py.kinds.group.decide.decision import SetCount
from sherpa_py.kinds.group.live.groups import Groups
from sherpa_py.kinds.settings import EngineSettings
from sherpa_py.model.decision import Step
from sherpa_py.model.keys import TargetKey
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.store.backend import ClusterMember
from sherpa_py.store.consul_api import consul_endpoint
from sherpa_py.store.places import InConsul
from sherpa_py.store.view import StoreView
from sherpa_py.support.clock import SteadyClock


async def test_a_lease_that_lapses_after_the_intent_is_stored_stops_the_call(
    stack, nomad, consul, namespace, consul_path, deploy
):
    shop = deploy(job("shop", group()))
    place, held = (
        InConsul(consul_endpoint(consul.client_env), consul_path, nomad_settings(nomad.client_env)),
        AsyncExitStack(),
    )
    lease, store = place.open(ClusterMember("a", "", ""), held)
    calls = NomadCalls(nomad_settings(nomad.client_env))
    stack.callback(calls.close)

    class StallingState(StoreView):
        async def write(self, *edits):
            await super().write(*edits)
            while lease.leads():
                await asyncio.sleep(0.1)

    async def plan():
        return Step(action=SetCount(2), count=2, message="", requested=True)

    state = StallingState(store, namespace)
    gate = Gate(lease.leads, state, False, SteadyClock(time.time))
    feeds = NomadFeeds(calls.settings, 1)
    cache = ClusterCache(calls, feeds, NodeCalls(calls.settings), Inbox(), 1)
    unused = dict.fromkeys(("outside", "regions"))
    services = SimpleNamespace(
        settings=EngineSettings(),
        now=time.time,
        store=state,
        gate=gate,
        cache=cache,
        sampler=Sampler(feeds, cache.doubt),
        policy_sources=[],
        **unused,
    )
    target = Groups(services).target(TargetKey(namespace, "shop", "web"))
    await lease.elect()

    async with held:
        with pytest.raises(BlockedError, match="not the leader"):
            await Actuator(gate, state, None, 1, time.time).act(target, plan)
    assert len(consul.tree(f"{consul_path}ext/intents/")) == 1
    assert (shop.count(), shop.get()["Version"]) == (1, 0)
