"""nomad-autoscaler's own lock, so that it and Sherpa never scale at once while one replaces the other.

Nomad frees a lock that is not renewed after twice its TTL, plus its delay. We trust it for one TTL. It fences
nothing, so a store keeps its own lease, and the server that holds that one then waits for the lock.
"""

import asyncio
import contextlib
from contextlib import AsyncExitStack
from typing import NamedTuple

import msgspec
import structlog

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig
from sherpa_py.nomad.client import AsyncClient
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.store.backend import ClusterMember, Lease, StoreError
from sherpa_py.store.lease import TimedLease
from sherpa_py.support.clock import uptime
from sherpa_py.support.tasks import first_of

log = structlog.get_logger()

CALL_TIMEOUT = 3
UNNAMED = ClusterMember("", "", "")  # nomad-autoscaler, or a Sherpa whose entry this token may not read


class Lock(NamedTuple):
    """The Nomad variable that serves as the lock, and the terms on which it is taken."""

    nomad: NomadSettings
    namespace: str
    path: str
    ttl: float
    delay: float

    @property
    def rule(self) -> str:
        """The ACL rule that a token needs in order to take the lock."""
        variables = f'variables {{ path "{self.path}" {{ capabilities = ["write"] }} }}'
        return f'{variables} in the namespace "{self.namespace}"'

    def around(self, lease: Lease, member: ClusterMember, stack: AsyncExitStack) -> Lease:
        """A lease that is held only together with this lock."""
        return _LeaseAndLock(lease, LockLease(self, member, stack))


def lock_of(config: AgentConfig, nomad: NomadSettings) -> Lock | None:
    """The lock that an agent's config asks for, if it asks for one."""
    options = config.lock
    if not config.as_agent or not options:
        return None
    return Lock(nomad, options.namespace, options.path, options.ttl, options.delay)


class _Held(msgspec.Struct):
    ID: str = ""


class _Variable(msgspec.Struct):
    Items: dict[str, str] | None = None
    Lock: _Held | None = None


class LockLease(TimedLease):
    """Takes and renews the lock, in the way that nomad-autoscaler does."""

    def __init__(self, lock: Lock, member: ClusterMember, stack: AsyncExitStack) -> None:
        super().__init__(member)
        self.lasts = lock.ttl
        self.renew_every = lock.ttl / 2
        self._lock = lock
        self._retry_every = lock.ttl / 10
        self._id = ""  # Nomad's ID for our hold on the lock, while we may have one
        self._client = AsyncClient(lock.nomad, 1)
        stack.push_async_callback(self._client.close)

    async def elect(self) -> None:
        try:
            while True:
                asked = uptime()
                # After a lapse the lock may still be ours, and Nomad would not give it to us a second time.
                still_ours = self._id and await self._renewed()
                if still_ours or await self._acquired():
                    return self._won(asked)
                if not self.leader:
                    log.info("another autoscaler holds the lock; standing by", path=self._lock.path)
                self.leader = await self._holder()
                await asyncio.sleep(self._retry_every)
        except StoreError:
            self.leader = None
            raise

    async def seize(self) -> bool:
        raise StoreError("Nomad's lock can't be taken from its holder")

    async def resign(self) -> None:
        self._lose()
        held = self._id
        if held:
            self._id = ""
            await self._call("lock-release", {"Lock": {"ID": held}})

    async def may_write(self) -> bool:
        """Renews a lock that nobody holds. Nomad checks the token first, then refuses."""
        status, _ = await self._send("lock-renew", {"Lock": {"ID": "sherpa-doctor"}})
        return status != 403

    async def _renew_once(self) -> bool:
        try:
            return await self._renewed()
        except StoreError:
            await asyncio.sleep(self._retry_every / 2)  # at once, an outage would fill the log
            raise

    async def _renewed(self) -> bool:
        if not await self._call("lock-renew", {"Lock": {"ID": self._id}}):
            self._id = ""
        return bool(self._id)

    async def _acquired(self) -> bool:
        terms = {"TTL": f"{self._lock.ttl:f}s", "LockDelay": f"{self._lock.delay:f}s"}
        body = {"Path": self._lock.path, "Items": self._member, "Lock": terms}
        variable = await self._call("lock-acquire", body)
        self._id = variable.Lock.ID if variable and variable.Lock else ""
        return bool(self._id)

    async def _holder(self) -> ClusterMember:
        with contextlib.suppress(StoreError, msgspec.ValidationError):
            variable = await self._call("", None)
            if variable:
                return msgspec.convert(variable.Items, ClusterMember)
        return UNNAMED

    async def _call(self, action: str, body: object) -> _Variable | None:
        """Returns the variable, or None if the lock is not to be had, or no longer ours."""
        status, reply = await self._send(action, body)
        text = reply.decode(errors="replace")
        no_such_variable = status == 404 and "variable" in text
        if status == 409 or no_such_variable:
            return None
        if status == 403:
            raise StoreError(f"Nomad's token may not take the lock; it needs {self._lock.rule}")
        if status == 200:
            with contextlib.suppress(msgspec.DecodeError):
                return msgspec.json.decode(reply, type=_Variable)
        raise StoreError(f"Nomad answered {status} about the lock: {self._lock.nomad.endpoint.scrub(text)}")

    async def _send(self, action: str, body: object) -> tuple[int, bytes]:
        """Carries out an action on the lock, or with none, reads its variable."""
        params = {"namespace": self._lock.namespace}
        if action:
            params[action] = ""
        method = "PUT" if action else "GET"
        data = msgspec.json.encode(body) if action else None
        try:
            reply = await self._client.call(method, f"var/{self._lock.path}", CALL_TIMEOUT, params, data=data)
        except NomadError as error:
            raise StoreError(f"Nomad: {error}") from None
        return reply.status, reply.body


class _LeaseAndLock:
    """A lease that leads while it holds both the store's lease and the lock."""

    shared = True

    def __init__(self, lease: Lease, lock: LockLease) -> None:
        self._lease = lease
        self._lock = lock
        self._holding: asyncio.Task[None] | None = None

    @property
    def leader(self) -> ClusterMember | None:
        return self._lock.leader if self._lease.leads() else self._lease.leader

    @property
    def missed_renewals(self) -> int:
        return self._lease.missed_renewals + self._lock.missed_renewals

    def leads(self) -> bool:
        return self._lock.leads() and self._lease.leads()

    async def elect(self) -> None:
        while True:
            if not self._holding or self._holding.done():
                await self._lease.elect()
                self._holding = asyncio.create_task(self._lease.hold(), name="store's lease")
            try:
                if await first_of(lock=self._lock.elect(), lease=self._lease_lost()) == "lock":
                    return
            except StoreError:
                await self._leave_the_store()  # to a server that can reach the lock
                raise

    async def hold(self) -> None:
        if await first_of(lock=self._lock.hold(), lease=self._lease_lost()) == "lease":
            await self._lock.resign()

    async def resign(self) -> None:
        try:
            await self._lock.resign()
        finally:
            await self._leave_the_store()

    async def _lease_lost(self) -> None:
        assert self._holding
        await asyncio.shield(self._holding)

    async def _leave_the_store(self) -> None:
        holding = self._holding
        if holding:
            self._holding = None
            holding.cancel()
            await asyncio.wait([holding])
        await self._lease.resign()
