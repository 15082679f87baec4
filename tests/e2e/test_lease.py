"""The lease alone, with nothing running that would notice its end and cancel the action."""

import asyncio
import time

import pytest

from devcluster.jobs import group, job
from sherpa_py.engine.facts import Facts
from sherpa_py.engine.fleet import Fleet
from sherpa_py.engine.gate import BlockedError, Gate
from sherpa_py.engine.scaler import Scaler, Step
from sherpa_py.engine.settings import EngineSettings
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.policy.model import GroupKey
from sherpa_py.store.backend import Member
from sherpa_py.store.consul import ConsulBackend
from sherpa_py.store.consul_api import ConsulApi, consul_endpoint
from sherpa_py.store.state import State
from sherpa_py.support.clock import SteadyClock


async def test_a_lease_that_lapses_after_the_intent_is_stored_stops_the_call(
    stack, nomad, consul, namespace, consul_path, deploy
):
    shop = deploy(job("shop", group()))
    backend = ConsulBackend(ConsulApi(consul_endpoint(consul.client_env)), consul_path, Member("a", "", ""))
    calls = NomadCalls(nomad_settings(nomad.client_env))
    stack.callback(backend.close)
    stack.callback(calls.close)

    class StallingState(State):
        async def write(self, *edits):
            await super().write(*edits)
            while backend.leads():
                await asyncio.sleep(0.1)

    async def plan():
        return Step(2, "API", "", {})

    state = StallingState(backend, namespace)
    facts = Facts(EngineSettings(), Fleet(calls, None, 1), state, SteadyClock(time.time))
    scaler = Scaler(Gate(backend, facts), facts, lambda *outcome: None)
    await backend.elect()

    with pytest.raises(BlockedError, match="not the leader"):
        await scaler.scale(GroupKey(namespace, "shop", "web"), plan)
    assert len(consul.tree(f"{consul_path}ext/intents/")) == 1
    assert (shop.count(), shop.get()["Version"]) == (1, 0)
