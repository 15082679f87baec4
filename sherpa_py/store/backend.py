"""Two interfaces: a store of keys and values, and the lease that says which server may write it."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

from msgspec import Struct

T = TypeVar("T")
Changes = Mapping[str, bytes | None]  # None deletes the key
LARGEST_WRITE = 60  # keys


class StoreError(Exception):
    """The store can't be used now. A write that raised this may still have happened."""


class NotLeaderError(StoreError):
    def __init__(self) -> None:
        super().__init__("this server is not the leader")


class HalfImportedError(StoreError):
    def __init__(self) -> None:
        super().__init__(
            "an import into the store has not finished, so it holds only a part of the data; "
            "unless that import is still running, import the same file again"
        )


class ClusterMember(Struct, frozen=True):
    """A server, as it describes itself to the others while it leads."""

    ID: str
    Addr: str
    AdvertiseAddr: str


class Lease(Protocol):
    """The right to write the store and to scale, which at most one server has at a time."""

    shared: bool  # whether other servers may take it

    @property
    def leader(self) -> ClusterMember | None: ...

    @property
    def missed_renewals(self) -> int: ...

    async def elect(self) -> None:
        """Return once this server leads. Raises StoreError while the store is out of reach."""

    async def hold(self) -> None:
        """Keep the lead, and return when it is lost."""

    def leads(self) -> bool:
        """Whether the lease holds at this instant. Safe to call from any thread."""

    async def resign(self) -> None: ...


class Store(Protocol):
    """Keys and values that every server may read, and that only the leader may write."""

    name: str

    async def read(self, prefix: str) -> dict[str, bytes]:
        """Reads one of the keys that belong to no target, such as the store's identity, if it is there."""
        return await self.read_each([prefix])

    async def read_each(self, prefixes: Sequence[str]) -> dict[str, bytes]:
        """Reads what is under up to `LARGEST_WRITE` prefixes. Each target's keys are as of one moment."""

    def pages(self, prefixes: Sequence[str]) -> AsyncIterator[dict[str, bytes]]:
        """Reads any number of keys, a few at a time."""

    def check(self, changes: Changes) -> None:
        """Raises StoreError for changes that are too large ever to be stored."""
        return

    async def review(self) -> None:
        """Called often by the leader. Undoes late writes, in a store that can't refuse them all."""
        return

    async def write(self, changes: Changes) -> None:
        """Writes at most `LARGEST_WRITE` keys, and only while this server leads.

        One target's keys are written atomically: those whose names in `Layout` share namespace, job and
        group. A past event, a size, history or a very large value may land ahead of the rest, and the
        deletion of such a value after it. Other targets' keys may fail on their own.
        Calls must not overlap. One that failed may still land, but never after a later one to the same
        target that succeeded.
        """


def parts(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Cuts the items into slices of at most `size`."""
    return (items[at : at + size] for at in range(0, len(items), size))


class Private:
    """The lease on a store that no other server can open."""

    shared = False
    missed_renewals = 0

    def __init__(self, member: ClusterMember) -> None:
        self.leader: ClusterMember | None = member

    async def elect(self) -> None:
        """There is nobody to compete with."""

    async def hold(self) -> None:
        await asyncio.Event().wait()

    def leads(self) -> bool:
        return True

    async def resign(self) -> None:
        """There is nobody to hand over to."""
