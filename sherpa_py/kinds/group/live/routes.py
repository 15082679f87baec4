"""Which group has which host, and the table of routes that the gateways are sent.

A claim counts once it is stored, so the first stays the first under every leader.
"""

import asyncio
import operator
import uuid
from collections.abc import Iterable
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from sherpa_py.kinds.group.decide.stored import GroupCheckpoint, StoredRoute
from sherpa_py.kinds.services import Services
from sherpa_py.model.gateways import HttpSettings, Route, backends_of
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.policy import Resolved
from sherpa_py.policy.hosts import Wish, granted, holders_of, wish_of
from sherpa_py.store.backend import StoreError
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.store.schema import key_of

log = structlog.get_logger()


class _Made(NamedTuple):
    route: Route
    of: tuple[object, ...]  # all that it was made of


class Routes:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store
        self._cache = services.cache
        self.holders = holders_of(self._held())  # by host
        self._wishes: dict[JobKey, dict[TargetKey, Wish]] = {}
        self.is_settled = False  # the store has had every wish, so the table lacks no route
        self._knows_every_wish = False
        self._has_changed = asyncio.Event()
        self._draining: dict[TargetKey, dict[str, float]] = {}
        self._made: dict[TargetKey, _Made] = {}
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
                    self.is_settled = True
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
            await self._store.write(*(table.put(key, self._to_store(key, routes[key])) for key in changed))
        finally:
            self.holders = holders_of(self._held())
        self._has_changed.set()  # A host that has been freed may be wanted by a group that came earlier.
        for job in self._wishes:
            if any(key in changed or key not in routes for key in self._wishes[job]):
                self._services.inbox.put(job)

    def _to_store(self, key: TargetKey, settings: HttpSettings) -> StoredRoute:
        before = self._store.routes.get(key)
        former_port = ""
        if before:
            former_port = (
                before.former_port if before.settings.port == settings.port else before.settings.port
            )
        return StoredRoute(settings, self._services.now(), former_port)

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
        table = tuple(made.route for made in self._made.values())
        if table != self._table:
            self._table = table
            self._version = uuid.uuid4().hex
        return self._version, self._table

    def _route(self, key: TargetKey, stored: StoredRoute) -> _Made:
        """It is asked for in every second, so it is made anew only if something has changed."""
        job = self._cache.job(key.job_key)
        group = job.groups.get(key.group) if job else None
        made_of = (stored, group, self._cache.allocations(key), self.draining(key))
        if key in self._made and all(map(operator.is_, made_of, self._made[key].of)):
            return self._made[key]
        draining = self.draining(key)
        route = Route(
            *key,
            stored.settings,
            backends=(),
            draining=draining,
            some_stay=group is not None and 0 < len(draining) < group.count,
            port_is_dynamic=group is not None and stored.settings.port in group.dynamic_ports,
            former_port=stored.former_port,
        )
        return _Made(replace(route, backends=backends_of(self._cache.allocations(key), route)), made_of)
