"""A gateway in virtual time, which reports what a test says. tests/slow has the real one's tests."""

import asyncio
import contextlib
import uuid
from collections import Counter
from itertools import count

from sherpa_py.model.gateways import REPORT_EVERY, GatewayReport, RouteLoad
from sherpa_py.store.backend import StoreError
from sherpa_py.web.gateways import gateways_of


class FakeGateway:
    def __init__(self, world, name="edge:8080"):
        self.name = name
        self.routes = {}  # by name
        self.obstacles = {}
        self.in_flight = Counter()  # by host
        self.held = Counter()
        self.busy = set()  # the allocations with a request in flight
        self.unready = {}
        self.is_silent = False
        self._world = world
        self._id = uuid.uuid4().hex
        self._table = ""
        self._sequence = count()
        self._ended_at = {}  # by host, its last request
        self._reporting = asyncio.create_task(self._keep_reporting())

    async def request(self, host):
        """One that is answered or given up at once."""
        self._ended_at[host] = self._world.now()
        await self.report()

    async def _keep_reporting(self):
        while True:
            if not self.is_silent:
                await self.report()
            await asyncio.sleep(REPORT_EVERY)

    async def report(self, leaving=False):
        world = self._world
        if not world.engine or not world.term:
            return
        loads = {host: RouteLoad(idle_for=world.now() - at) for host, at in self._ended_at.items()}
        for host in self.in_flight + self.held:
            loads[host] = RouteLoad(self.held[host], self.in_flight[host], self.in_flight[host])
        draining = {one: since for route in self.routes.values() for one, since in route.draining.items()}
        drained = {one: since for one, since in draining.items() if one not in self.busy}
        report = GatewayReport(
            self.name, next(self._sequence), self._table, loads, drained, self.unready, leaving=leaving
        )
        with contextlib.suppress(StoreError):
            reply = await gateways_of(world.term).answer(self._id, report)
            self._ended_at.clear()
            self._table = reply.table
            self.obstacles = reply.obstacles
            if reply.routes is not None:
                self.routes = {route.name: route for route in reply.routes}

    async def stop(self, goodbye=False):
        self._reporting.cancel()
        await asyncio.wait([self._reporting])
        if goodbye:
            await self.report(leaving=True)
