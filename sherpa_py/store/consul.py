"""The store in Consul, and the election of the one server that may write it.

The lead is a lock held by a session, as in Sherpa 0.4.2. Consul is slow to end a dead server's session,
so the holder also locks a heartbeat key, and rewrites it to renew its lease. A standby takes both locks
away once the heartbeat has stood still for longer than that lease. A holder that writes no heartbeat is
never cut short.

A holder that can't reach Nomad says so in its heartbeat. A standby that can reach it answers in another
key, and only then does the holder step down.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from itertools import count
from typing import Any

import msgspec
import structlog

from sherpa_py.store.backend import (
    LARGEST_WRITE,
    Changes,
    ClusterMember,
    NotLeaderError,
    Store,
    StoreError,
    parts,
)
from sherpa_py.store.consul_api import SESSION_TTL, ConsulApi, Entry, RolledBackError, is_denial, operation
from sherpa_py.store.lease import TimedLease, blocking_for
from sherpa_py.support.clock import uptime

log = structlog.get_logger()

LOCK = "cluster/lock"  # holds the leader's ID
LEADERS = "cluster/leader/"  # under its ID, the leader's member key holds its addresses
HEARTBEAT = "ext/heartbeat"  # holds WELL or CUT_OFF
SUCCESSOR = "ext/successor"  # holds the session of a leader that a standby offers to replace
LEASE_KEYS = (LOCK, LEADERS, HEARTBEAT, SUCCESSOR)
LOCK_FLAGS = 3304740253564472344  # Consul's Go client refuses a lock without them
WELL = b'"well"'
CUT_OFF = b'"cut off from Nomad"'
LARGEST_TRANSACTION = 360 * 1024  # in base64 and with its framing, that is just under Consul's 512 KiB
ASK_NOMAD_EVERY = 5
HEAD_START = 2  # of a successor, over the servers that can't reach Nomad


class ConsulLease(TimedLease):
    renew_every = 2.5
    lasts = 7.5

    def __init__(
        self, api: ConsulApi, path: str, member: ClusterMember, reaches_nomad: Callable[[], Awaitable[bool]]
    ) -> None:
        super().__init__(member)
        self._api = api
        self._path = path
        self._reaches_nomad = reaches_nomad
        self._member_key = path + LEADERS + member.ID
        self._member_index: int | None = None  # that key's modify index; None after a failed write
        # Consul keeps the index of a key that is set to what it holds, so the flags differ each time.
        self._flags = count(1)
        self._session: str | None = None
        self._session_renewed_at = 0.0
        self._cut_off = False  # this server could not reach Nomad when it last mattered

    async def elect(self) -> None:
        index = 0
        try:
            # A session left from a lost lease may still hold the lock.
            await self._drop_session()
            while True:
                lock, index = await self._api.watch(self._path + LOCK, index)
                if lock and lock.session:
                    won = await self._take_once_silent(lock)
                    pause = 0.5  # Sherpa 0.4.2 describes itself a moment after it locks.
                else:
                    won = await self._take_free_lock()
                    pause = 0.1  # Sherpa 0.4.2 leaves a lock delay behind.
                if won:
                    return
                if not self.leader:
                    index = 0  # The lock may not change again, so the next read must not wait for that.
                    await asyncio.sleep(pause)
        except StoreError:
            self.leader = None
            raise

    async def _take_once_silent(self, lock: Entry) -> bool:
        """Follows the lock's holder, and takes the lock if its heartbeat stops. Returns whether it did."""
        self.leader = await self._holder(lock.value)
        silent_at = await self._follow(lock.session)
        if not silent_at:
            return False
        still_silent = operation("check-index", self._path + HEARTBEAT, Index=silent_at)
        if await self._acquire(still_silent):
            return True
        self.leader = None
        return False

    async def _take_free_lock(self) -> bool:
        self.leader = None
        if self._cut_off:
            self._cut_off = False
            await asyncio.sleep(HEAD_START)
        return await self._acquire()

    async def _holder(self, member_id: bytes) -> ClusterMember | None:
        entry, _ = await self._api.watch(self._path + LEADERS + member_id.decode(errors="replace"))
        with contextlib.suppress(ValueError, RecursionError, msgspec.DecodeError):
            holder = msgspec.json.decode(entry.value if entry else b"", type=ClusterMember)
            return holder if holder.AdvertiseAddr else None
        return None

    async def _follow(self, session: str) -> int | None:
        """Waits while that session has the heartbeat. Returns the heartbeat's index if it has stood still."""
        beat, _ = await self._api.watch(self._path + HEARTBEAT)
        while beat and beat.session == session:
            patience = self._patience_left((session, beat.modified))
            if patience <= 0:
                return beat.modified
            holder_is_cut_off = beat.value == CUT_OFF
            self._cut_off = holder_is_cut_off and not await self._reaches_nomad()
            if holder_is_cut_off and not self._cut_off:
                await self._api.transact([operation("set", self._path + SUCCESSOR, session.encode())])
            beat, _ = await self._api.watch(self._path + HEARTBEAT, beat.modified, blocking_for(patience))
        return None

    async def seize(self) -> bool:
        lock, _ = await self._api.watch(self._path + LOCK)
        while not await self._acquire(operation("delete", self._path + HEARTBEAT)):
            await asyncio.sleep(0.5)
        return bool(lock and lock.session)

    async def _acquire(self, condition: dict[str, Any] | None = None) -> bool:
        """Tries to lock with a new session. Given a condition that holds, it evicts the lock's holder."""
        asked = uptime()
        self._session = await self._api.create_session()
        eviction = [condition, operation("delete", self._path + LOCK)] if condition else []
        try:
            indexes = await self._api.transact(
                [
                    *eviction,
                    self._lock("lock"),
                    operation("delete", self._path + SUCCESSOR),
                    operation("delete", self._path + HEARTBEAT),
                    operation("lock", self._path + HEARTBEAT, WELL, Session=self._session),
                    operation("delete-tree", self._path + LEADERS),
                    self._describe_self(),
                ]
            )
        except RolledBackError as error:
            await self._drop_session()
            if is_denial(error):
                raise
            return False
        self._member_index = indexes[self._member_key]
        self._session_renewed_at = asked
        self._cut_off = False
        self._won(asked)
        return True

    def _lock(self, verb: str) -> dict[str, Any]:
        return operation(
            verb, self._path + LOCK, self._member.ID.encode(), Session=self._session, Flags=LOCK_FLAGS
        )

    def _describe_self(self) -> dict[str, Any]:
        return operation("set", self._member_key, msgspec.json.encode(self._member), Flags=next(self._flags))

    async def _renew_once(self) -> bool:
        assert self._session
        asked = uptime()
        # The session must outlast the lease that this heartbeat buys: a server that knows of no heartbeat
        # goes by the session alone.
        if asked + self.lasts > self._session_renewed_at + SESSION_TTL - self.renew_every:
            if not await self._api.renew_session(self._session):
                return False
            self._session_renewed_at = asked
        health = CUT_OFF if self._cut_off else WELL
        return await self._api.relock(self._path + HEARTBEAT, health, self._session, next(self._flags))

    def _watchers(self) -> dict[str, Coroutine[Any, Any, object]]:
        return {"lock": self._watch_lock(), "nomad": self._give_way()}

    async def _watch_lock(self) -> None:
        """Notices a lock that an operator deleted, which no renewal would show."""
        index = 0
        while True:
            try:
                lock, index = await self._api.watch(self._path + LOCK, index)
            except StoreError:
                await asyncio.sleep(self.renew_every)
                continue
            if not lock or lock.session != self._session:
                return self._lose()

    async def _give_way(self) -> None:
        """Returns, which ends the lease, once this server can't reach Nomad and a standby can."""
        assert self._session
        while True:
            await asyncio.sleep(ASK_NOMAD_EVERY)
            # It asks twice, so that one failed call does not count.
            self._cut_off = not (await self._reaches_nomad() or await self._reaches_nomad())
            while self._cut_off:
                await asyncio.sleep(1)
                with contextlib.suppress(StoreError):
                    successor, _ = await self._api.watch(self._path + SUCCESSOR)
                    if successor and successor.value == self._session.encode():
                        log.warning("can't reach Nomad; giving way to a standby that can")
                        return
                self._cut_off = not await self._reaches_nomad()

    async def resign(self) -> None:
        self._lose()
        if not self._session:
            return
        release = [
            self._lock("unlock"),
            operation("delete", self._member_key),
            operation("delete", self._path + HEARTBEAT),
        ]
        with contextlib.suppress(RolledBackError):  # The lock is no longer ours.
            await self._api.transact(release)
        await self._drop_session()

    async def _drop_session(self) -> None:
        if self._session:
            await self._api.destroy_session(self._session)
            self._session = None

    async def transact(self, writes: list[dict[str, Any]]) -> None:
        """Sends the writes in a transaction that fails unless this server still holds the lock."""
        if not self.leads():
            raise NotLeaderError
        fence = operation("check-session", self._path + LOCK, Session=self._session)
        # A write that timed out may still be on its way, and its session is as good as ours. So each
        # write names the index of our member key, and a failure has that index moved before the next.
        index = self._member_index
        self._member_index = None
        if index is None:
            indexes = await self._api.transact([fence, self._describe_self()])
            index = indexes[self._member_key]
        await self._api.transact([fence, operation("check-index", self._member_key, Index=index), *writes])
        self._member_index = index


class ConsulStore(Store):
    name = "Consul"

    def __init__(self, api: ConsulApi, path: str, lease: ConsulLease) -> None:
        self._api = api
        self._path = path
        self._lease = lease

    async def read(self, prefix: str) -> dict[str, bytes]:
        return await self._api.tree(self._path, prefix)

    async def read_each(self, prefixes: Sequence[str]) -> dict[str, bytes]:
        return await self._api.trees(self._path, prefixes)

    async def pages(self, prefixes: Sequence[str]) -> AsyncIterator[dict[str, bytes]]:
        for prefix in prefixes:
            listed = (key.removeprefix(self._path) for key in await self._api.keys(self._path + prefix))
            keys = [key for key in listed if _holds_data(key)]
            for page in parts(keys, LARGEST_WRITE):
                yield await self.read_each(page)

    def check(self, changes: Changes) -> None:
        size = sum(len(key.encode()) + len(value or b"") for key, value in changes.items())
        if size > LARGEST_TRANSACTION:
            raise StoreError(
                f"the write has {size} bytes, and Consul takes at most {LARGEST_TRANSACTION} at once; "
                "write less at a time"
            )

    async def write(self, changes: Changes) -> None:
        writes = []
        for key, value in changes.items():
            verb = "delete" if value is None else "set"
            writes.append(operation(verb, self._path + key, value))
        await self._lease.transact(writes)


def _holds_data(key: str) -> bool:
    is_folder = not key or key.endswith("/")  # Consul's UI makes empty keys as folders.
    return not is_folder and not key.startswith(LEASE_KEYS)
