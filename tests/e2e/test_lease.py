"""The lease alone, with nothing running that would notice its end and cancel the action."""

import asyncio
import time
from contextlib import AsyncExitStack

import pytest

from devcluster.jobs import group, job
from sherpa_py.control.actuator import Actuator, Step
from sherpa_py.control.gate import Gate
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.policy.model import GroupKey
from sherpa_py.policy.resolver import Resolver
from sherpa_py.store.backend import Member
from sherpa_py.store.consul_api import consul_endpoint
from sherpa_py.store.places import InConsul
from sherpa_py.store.records import GroupRecord
from sherpa_py.store.state import State
from sherpa_py.support.clock import SteadyClock
from sherpa_py.targets.base import BlockedError, Inbox
from sherpa_py.targets.group.fleet import Fleet
from sherpa_py.targets.group.overflow import Overflow
from sherpa_py.targets.group.target import Groups


async def test_a_lease_that_lapses_after_the_intent_is_stored_stops_the_call(
    stack, nomad, consul, namespace, consul_path, deploy
):
    shop = deploy(job("shop", group()))
    place, held = (
        InConsul(consul_endpoint(consul.client_env), consul_path, nomad_settings(nomad.client_env)),
        AsyncExitStack(),
    )
    lease, store = place.open(Member("a", "", ""), held)
    calls = NomadCalls(nomad_settings(nomad.client_env))
    stack.callback(calls.close)

    class StallingState(State):
        async def write(self, *edits):
            await super().write(*edits)
            while lease.leads():
                await asyncio.sleep(0.1)

    async def plan():
        return Step(2, "API", "", {})

    state = StallingState(store, namespace)
    gate = Gate(lease.leads, state, False, SteadyClock(time.time))
    fleet = Fleet(calls, NomadFeeds(calls.settings, 1), Inbox(), 1)
    groups = Groups(fleet, Resolver([]), None, None, Overflow(fleet, None, {}, time.time), None, time.time)
    target = groups.target(GroupKey(namespace, "shop", "web"), GroupRecord())
    await lease.elect()

    async with held:
        with pytest.raises(BlockedError, match="not the leader"):
            await Actuator(gate, state, None, 1, time.time).scale(target, plan)
    assert len(consul.tree(f"{consul_path}ext/intents/")) == 1
    assert (shop.count(), shop.get()["Version"]) == (1, 0)
