"""Which group has which host, and the table of routes that the gateways are sent.

A claim counts once it is stored, so the first stays the first under every leader.
"""

import asyncio
import uuid
from collections.abc import Iterable

import structlog

from sherpa_py.kinds.group.decide.stored import GroupCheckpoint, StoredRoute
from sherpa_py.kinds.services import Services
from sherpa_py.model.allocations import Allocation
from sherpa_py.model.gateways import HttpSettings, Route, backends_of
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.policy import Resolved
from sherpa_py.policy.hosts import Wish, granted, holders_of, wish_of
from sherpa_py.store.backend import StoreError
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.store.schema import key_of

log = structlog.get_logger()


class Routes:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store
        self._cache = services.cache
        self.holders = holders_of(self._held())  # by host
        self._wishes: dict[JobKey, dict[TargetKey, Wish]] = {}
        self._knows_every_wish = False
        self._has_changed = asyncio.Event()
        self._draining: dict[TargetKey, dict[str, float]] = {}
        self._made: dict[TargetKey, tuple[tuple[Allocation, ...], Route]] = {}  # each with its allocations
        self._table: tuple[Route, ...] = ()
        self._version = uuid.uuid4().hex

    def _held(self) -> dict[TargetKey, HttpSettings]:
        return {key_of(name): stored.settings for name, stored in self._store.routes.items()}

    # Claims

    def notice_change(self, job: JobKey | None, policies: Iterable[tuple[TargetKey, Resolved]]) -> None:
        """Is given all the policies of a job that has changed, or with None, those of every job."""
        if job is None:
            self._wishes.clear()
            self._knows_every_wish = self._cache.loaded
            self._has_changed.set()
        elif job in self._wishes:
            del self._wishes[job]
            self._has_changed.set()
        for key, policy in policies:
            known = self._cache.job(key.job_key)
            if not known or key.group not in known.groups:
                continue
            wish = wish_of(policy, known.create_index, known.stopped)
            if wish and (wish.settings or key in self._store.routes):
                self._wishes.setdefault(key.job_key, {})[key] = wish
                self._has_changed.set()

    async def run(self) -> None:
        while True:
            await self._has_changed.wait()
            self._has_changed.clear()
            try:
                if self._knows_every_wish:
                    await self._store_claims()
            except StoreError as error:
                log.debug("the routes can't be stored yet", error=str(error))
                await asyncio.sleep(1)
                self._has_changed.set()

    async def _store_claims(self) -> None:
        held = self._held()
        wishes = {key: wish for of_job in self._wishes.values() for key, wish in of_job.items()}
        for key in held:
            is_watched = self._cache.nomad.settings.watches(key.namespace)
            if is_watched and self._cache.has_unread(key.job_key):
                wishes[key] = Wish(0, None)
        routes = granted(held, wishes)
        table = self._store.routes
        changed = [key for key in routes if routes[key] != held.get(key)]
        ended = held.keys() - routes.keys()
        if not changed and not ended:
            return
        try:
            await self._store.write(*map(table.drop, ended))  # first, or a host could have two holders
            await self._store.write(
                *(table.put(key, StoredRoute(routes[key], self._services.now())) for key in changed)
            )
        finally:
            self.holders = holders_of(self._held())
        self._has_changed.set()  # A host that has been freed may be wanted by a group that came earlier.
        for job in self._wishes:
            if any(key in changed or key not in routes for key in self._wishes[job]):
                self._services.inbox.put(job)

    # The table

    def drain(self, key: TargetKey, checkpoint: GroupCheckpoint) -> None:
        """Has the gateways drain the allocations that the checkpoint waits for, and no others."""
        if key in self._store.routes:
            self._draining[key] = checkpoint.kept.waiting if checkpoint.drains_at_gateways else {}

    def draining(self, key: TargetKey) -> dict[str, float]:
        """By allocation, since when. At first, those that the last leader left."""
        if key not in self._draining:
            self.drain(key, read_checkpoint(self._store, key, GroupCheckpoint))
        return self._draining.get(key, {})

    def table(self) -> tuple[str, tuple[Route, ...]]:
        """The routes, with a version that differs whenever they do."""
        self._made = {
            key_of(name): self._route(key_of(name), stored) for name, stored in self._store.routes.items()
        }
        self._draining = {key: self._draining[key] for key in self._made}
        table = tuple(route for _, route in self._made.values())
        if table != self._table:
            self._table = table
            self._version = uuid.uuid4().hex
        return self._version, self._table

    def _route(self, key: TargetKey, stored: StoredRoute) -> tuple[tuple[Allocation, ...], Route]:
        """It is asked for in every second, so it is made anew only if something has changed."""
        allocations = self._cache.allocations(key)
        draining = self.draining(key)
        job = self._cache.job(key.job_key)
        group = job.groups.get(key.group) if job else None
        is_dynamic = group is not None and stored.settings.port in group.dynamic_ports
        if key in self._made:
            made_of, route = self._made[key]
            is_the_same = route.settings is stored.settings and route.draining is draining
            if is_the_same and made_of is allocations and route.port_is_dynamic == is_dynamic:
                return made_of, route
        backends = backends_of(allocations, stored.settings.port, is_dynamic)
        return allocations, Route(*key, stored.settings, backends, draining, is_dynamic)
