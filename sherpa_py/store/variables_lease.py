"""A lease in one Nomad variable, from check-and-set alone.

Nomad's own locks take 20 s to expire, and a stale holder can leave one locked for good. Here the holder
rewrites the variable each second, and a waiter takes it at the index at which it has seen it stand still.
"""

import asyncio
import contextlib

import msgspec

from sherpa_py.store.backend import ClusterMember, StoreError
from sherpa_py.store.lease import TimedLease, blocking_for
from sherpa_py.store.variables_api import Variable, VariableChangedError, VariablesApi
from sherpa_py.support.clock import uptime

LEASE = "lease"
FREE = {"ID": ""}


class VariableLease(TimedLease):
    renew_every = 1
    lasts = 4

    def __init__(self, api: VariablesApi, member: ClusterMember) -> None:
        super().__init__(member)
        self._api = api
        self._index = 0  # of our last write
        self._held_by_another = False

    async def elect(self) -> None:
        try:
            seen = await self._api.get(LEASE)
            while True:
                patience = self._patience_with(seen)
                if patience > 0:
                    self.leader = _holder(seen)
                    seen = await self._watch(seen, patience)
                    continue
                self.leader = None
                if await self._take(seen.ModifyIndex):
                    return
                seen = await self._api.get(LEASE, 0, blocking_for(patience))
        except StoreError:
            self.leader = None
            raise

    def _patience_with(self, seen: Variable) -> float:
        """Returns the seconds until the lease, as it was just read, may be taken."""
        # One that was deleted is not free, since its holder may not know yet.
        if seen.ModifyIndex:
            self._held_by_another = seen.Items.get("ID") not in ("", self._member.ID)
        return self._patience_left(seen.ModifyIndex) if self._held_by_another else 0

    async def _watch(self, seen: Variable, seconds: float) -> Variable:
        """Reads the lease again once it has changed, or within that time."""
        if not seen.ModifyIndex:  # It was deleted, so there is no index to wait on.
            await asyncio.sleep(min(seconds, 0.25))
        return await self._api.get(LEASE, seen.ModifyIndex, blocking_for(seconds))

    async def seize(self) -> bool:
        while True:
            seen = await self._api.get(LEASE)
            if await self._take(seen.ModifyIndex):
                return bool(seen.Items.get("ID"))

    async def _take(self, index: int) -> bool:
        asked = uptime()
        try:
            await self._write(msgspec.structs.asdict(self._member), index)
        except VariableChangedError:
            return False
        self._held_by_another = False
        self._won(asked)
        return True

    async def _write(self, items: dict[str, str], index: int) -> None:
        self._index = (await self._api.put(LEASE, items, index)).ModifyIndex

    async def _write_if_ours(self, items: dict[str, str]) -> bool:
        with contextlib.suppress(VariableChangedError):
            await self._write(items, self._index)
            return True
        # A write of ours that timed out may have moved the index, or a rotation of Nomad's keys.
        seen = await self._api.get(LEASE)
        if seen.Items.get("ID") != self._member.ID:
            return False
        await self._write(items, seen.ModifyIndex)
        return True

    async def _renew_once(self) -> bool:
        return await self._write_if_ours(msgspec.structs.asdict(self._member))

    async def resign(self) -> None:
        self._lose()
        if self._index:
            await self._write_if_ours(FREE)
            self._index = 0


def _holder(lease: Variable) -> ClusterMember | None:
    """Returns the server that holds the lease. An import has no address, and is no leader."""
    address = lease.Items.get("AdvertiseAddr")
    if not address:
        return None
    return ClusterMember(lease.Items.get("ID", ""), lease.Items.get("Addr", ""), address)
