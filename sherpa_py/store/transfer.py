"""A store's contents as one file, for a backup or a move."""

import asyncio
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack

import msgspec

from sherpa_py.store import records
from sherpa_py.store.backend import LARGEST_WRITE, Changes, Member, Store, StoreError
from sherpa_py.store.lease import MARGIN, TimedLease
from sherpa_py.store.places import Place, copy_of
from sherpa_py.store.state import BATCH_BYTES, check_identity
from sherpa_py.store.variables import as_bytes, as_text
from sherpa_py.support.tasks import first_of
from sherpa_py.support.text import plural

ELECTION_TIME = 12  # longer than a dead leader's lease


class Export(msgspec.Struct, frozen=True):
    SherpaExport: int
    Values: dict[str, str]


async def exported(place: Place) -> Export:
    if not (values := await copy_of(place, everything=True)):
        raise StoreError("the store is empty; give this command the server's --storage flags and variables")
    return Export(1, as_text(dict(sorted(values.items()))))


def values_of(document: object) -> dict[str, bytes]:
    """Raises ValueError, or SettingError for a later release's store."""
    try:
        export = msgspec.convert(document, Export)
    except msgspec.ValidationError as error:
        raise ValueError(f"it was not written by `sherpa store export`: {error}") from None
    if export.SherpaExport != 1:
        raise ValueError("it was exported by a later release; import it with that one")
    check_identity(values := as_bytes(export.Values), None)
    return values


async def import_into(place: Place, values: Mapping[str, bytes], force: bool) -> None:
    """It holds the lease while it writes, so no server can open the store half filled."""
    async with AsyncExitStack() as stack:
        lease, store = place.open(Member(f"import-{uuid.uuid4()}", "", ""), stack)
        if not force:
            await _refuse_data(store)
        store.check(values)
        stack.push_async_callback(lease.resign)
        overlap = 0.0
        if force and isinstance(lease, TimedLease):
            overlap = lease.lasts + MARGIN if await lease.seize() else 0
        elif await first_of(elected=lease.elect(), timeout=asyncio.sleep(ELECTION_TIME)) != "elected":
            raise StoreError("the store has a leader; stop its servers, or add --force")

        async def fill() -> None:
            await asyncio.sleep(overlap)
            if not force:
                await _refuse_data(store)
            stale = dict.fromkeys(
                [key async for page in store.pages([""]) for key in page if key not in values]
            )
            # The identity goes last, as the mark of a whole store.
            last = {key: values[key] for key in records.IDENTITY if key in values}
            for changes in (stale, {key: value for key, value in values.items() if key not in last}, last):
                for batch in _batches(changes):
                    await store.write(batch)

        if await first_of(lease=lease.hold(), fill=fill()) != "fill":
            raise StoreError("the import lost the lease, and is incomplete; run it again with --force")


async def _refuse_data(store: Store) -> None:
    if held := len(await store.read_each(records.CURRENT)):
        raise StoreError(
            f"the store already holds {plural(held, 'value')}, and may have a leader; add --force to "
            "replace all that it holds"
        )


def _batches(changes: Changes) -> Iterator[Changes]:
    batch: dict[str, bytes | None] = {}
    size = 0
    for key, value in changes.items():
        if batch and (len(batch) == LARGEST_WRITE or size + len(value or b"") > BATCH_BYTES):
            yield batch
            batch, size = {}, 0
        batch[key] = value
        size += len(value or b"")
    if batch:
        yield batch
