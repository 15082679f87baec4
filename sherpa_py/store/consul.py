"""The store in Consul, and the election of the one server that may write it."""

import asyncio
import contextlib
from collections.abc import Sequence
from itertools import count
from typing import Any

import msgspec
import structlog

from sherpa_py.store.backend import Changes, Member, NotLeaderError, StoreError
from sherpa_py.store.consul_api import SESSION_TTL, ConsulApi, RolledBackError, is_denial, operation
from sherpa_py.support.clock import uptime
from sherpa_py.support.tasks import first_of, wait_for

log = structlog.get_logger()

LOCK = "cluster/lock"
LEADERS = "cluster/leader/"
LOCK_FLAGS = 3304740253564472344  # Consul's Go client refuses a lock without them
RENEW_EVERY = 2.5
LEASE = SESSION_TTL - 2  # a margin for clocks that run at different rates


class ConsulLease:
    shared = True

    def __init__(self, api: ConsulApi, path: str, member: Member) -> None:
        self.leader: Member | None = None
        self.missed_renewals = 0
        self._api = api
        self._path = path
        self._member = member
        self._member_key = path + LEADERS + member.ID
        self._stamp: int | None = None  # that key's modify index; None after a write that failed
        self._stampings = count()
        self._session: str | None = None
        self._deadline = 0.0
        self._lost = asyncio.Event()

    def leads(self) -> bool:
        return uptime() < self._deadline

    async def elect(self) -> None:
        index = 0
        try:
            # A session left from a lost lease may still hold the lock.
            await self._drop_session()
            while True:
                lock, index = await self._api.watch(self._path + LOCK, index)
                if lock and lock.session:
                    self.leader = await self._holder(lock.value)
                else:
                    self.leader = None
                    if await self._acquire():
                        return
                if not self.leader:
                    # Sherpa 0.4.2 describes itself a moment after it locks, and leaves a lock delay behind.
                    index = 0
                    await asyncio.sleep(0.1 if not lock or not lock.session else 0.5)
        except StoreError:
            self.leader = None
            raise

    async def _holder(self, member_id: bytes) -> Member | None:
        entry, _ = await self._api.watch(self._path + LEADERS + member_id.decode(errors="replace"))
        with contextlib.suppress(ValueError, RecursionError, msgspec.DecodeError):
            return msgspec.json.decode(entry.value, type=Member) if entry else None
        return None

    async def _acquire(self) -> bool:
        asked = uptime()
        self._session = await self._api.create_session()
        lock = (self._path + LOCK, self._member.ID.encode())
        try:
            indexes = await self._api.transact(
                [
                    operation("lock", *lock, Session=self._session, Flags=LOCK_FLAGS),
                    operation("delete-tree", self._path + LEADERS),
                    self._describe_self(),
                ]
            )
        except RolledBackError as error:
            await self._drop_session()
            if is_denial(error):
                raise
            return False
        self._deadline, self.leader, self._stamp = asked + LEASE, self._member, indexes[self._member_key]
        self._lost.clear()
        return True

    def _describe_self(self) -> dict[str, Any]:
        # Consul keeps the index of a key that is set to what it holds, so the flags differ each time.
        return operation(
            "set", self._member_key, msgspec.json.encode(self._member), Flags=next(self._stampings)
        )

    async def hold(self) -> None:
        try:
            await first_of(lease=self._run_out(), renewal=self._renew(), lock=self._watch_lock())
        finally:
            self._lose()

    async def _run_out(self) -> None:
        while self.leads() and not await wait_for(self._lost, self._deadline - uptime()):
            pass

    def _lose(self) -> None:
        self._deadline, self.leader = 0, None
        self._lost.set()

    async def _renew(self) -> None:
        pause = RENEW_EVERY
        while self._session:
            await asyncio.sleep(pause)
            asked = uptime()
            try:
                alive = await self._api.renew_session(self._session)
            except StoreError as error:
                self.missed_renewals += 1
                log.warning("can't renew the lease", error=str(error))
                pause = 0.5
                continue
            # A lease that has lapsed stays lapsed, whatever a late answer says.
            if not alive or not self.leads():
                return self._lose()
            self._deadline, pause = asked + LEASE, RENEW_EVERY
        return None

    async def _watch_lock(self) -> None:
        """Notices a lock that an operator deleted, which no renewal would show."""
        index = 0
        while True:
            try:
                lock, index = await self._api.watch(self._path + LOCK, index)
            except StoreError:
                await asyncio.sleep(RENEW_EVERY)
                continue
            if not lock or lock.session != self._session:
                return self._lose()

    async def resign(self) -> None:
        self._lose()
        if self._session:
            with contextlib.suppress(RolledBackError):
                lock = (self._path + LOCK, self._member.ID.encode())
                await self._api.transact(
                    [
                        operation("unlock", *lock, Session=self._session, Flags=LOCK_FLAGS),
                        operation("delete", self._member_key),
                    ]
                )
            await self._drop_session()

    async def _drop_session(self) -> None:
        if self._session:
            await self._api.destroy_session(self._session)
            self._session = None

    async def transact(self, writes: list[dict[str, Any]]) -> None:
        """A transaction that fails unless this server still holds the lock."""
        if not self.leads():
            raise NotLeaderError
        fence = operation("check-session", self._path + LOCK, Session=self._session)
        # A write that timed out may still be on its way, and its session is as good as ours. So each
        # write names the index of our member key, and a failure has that index moved before the next.
        stamp, self._stamp = self._stamp, None
        if stamp is None:
            stamp = (await self._api.transact([fence, self._describe_self()]))[self._member_key]
        await self._api.transact([fence, operation("check-index", self._member_key, Index=stamp), *writes])
        self._stamp = stamp


class ConsulStore:
    name = "Consul"

    def __init__(self, api: ConsulApi, path: str, lease: ConsulLease) -> None:
        self._api, self._path, self._lease = api, path, lease

    async def read(self, prefix: str) -> dict[str, bytes]:
        return await self._api.tree(self._path, prefix)

    async def read_each(self, prefixes: Sequence[str]) -> dict[str, bytes]:
        return await self._api.trees(self._path, prefixes)

    async def keys(self, prefix: str) -> list[str]:
        return [key.removeprefix(self._path) for key in await self._api.keys(self._path + prefix)]

    async def write(self, changes: Changes) -> None:
        await self._lease.transact(
            [operation("delete" if v is None else "set", self._path + key, v) for key, v in changes.items()]
        )

    def close(self) -> None:
        self._api.close()
