"""A store's contents as one file, for a backup or a move.

An import takes many writes, and may stop after any of them. It holds the lease while it writes. Its first
write sets a mark that keeps servers out and its last removes it, so no server acts on a part of the data.
"""

import asyncio
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, suppress

import msgspec

from sherpa_py.store import schema
from sherpa_py.store.backend import (
    LARGEST_WRITE,
    Changes,
    ClusterMember,
    HalfImportedError,
    Lease,
    Store,
    StoreError,
)
from sherpa_py.store.lease import MARGIN, TimedLease
from sherpa_py.store.places import Place, copy_of
from sherpa_py.store.variables import as_bytes, as_text
from sherpa_py.store.view import BATCH_BYTES, check_identity
from sherpa_py.support.tasks import first_of
from sherpa_py.support.text import plural, quoted

ELECTION_TIME = 12  # longer than a dead leader's lease
_INCOMPLETE = "the import is incomplete, so run it again"


class Export(msgspec.Struct, frozen=True):
    SherpaExport: int
    Values: dict[str, str]


async def exported(place: Place, home: str) -> Export:
    """Reads a whole store. `home` is the namespace of Sherpa 0.4.2's keys, if the store names none."""
    values = await copy_of(place, everything=True)
    if not values:
        raise StoreError("the store is empty; give this command the server's --storage flags and variables")
    if schema.IMPORTING_KEY in values:
        raise HalfImportedError
    with suppress(ValueError):  # a backup must not fail for this, and the import will ask
        values = with_home(values, home)
    return Export(1, as_text(dict(sorted(values.items()))))


def with_home(values: Mapping[str, bytes], assumed: str) -> dict[str, bytes]:
    """Adds the namespace of Sherpa 0.4.2's keys, if the values lack it. Raises ValueError if in doubt."""
    if schema.home_in(values):
        return dict(values)
    likely = _likely_homes(values)
    if likely and assumed not in likely:
        names = " or ".join(map(quoted, sorted(likely)))
        raise ValueError(
            f"it does not name its first namespace, and its policies and events seem to be of {names}, not "
            f"of {quoted(assumed)}; give --from-namespace with the first in its servers' NOMAD_NAMESPACE"
        )
    return moved_to(values, assumed)


def moved_to(values: Mapping[str, bytes], home: str) -> dict[str, bytes]:
    return {**values, schema.HOME_KEY: msgspec.json.encode(home)}


def _likely_homes(values: Mapping[str, bytes]) -> set[str]:
    """Returns the namespaces in which the groups under Sherpa 0.4.2's keys have their other values."""
    layout = schema.Layout("")  # So a name from one of Sherpa 0.4.2's keys has an empty namespace.
    parsed = filter(None, map(layout.parse, values))
    of_groups = [(table, name) for table, name in parsed if len(name) >= 3]
    groups_with_old_keys = {name[1:3] for _, name in of_groups if not name[0]}
    likely = set()
    ruled_out = set()
    for table, name in of_groups:
        namespace = name[0]
        is_other_value = bool(namespace) and table in ("groups", "audit")
        if is_other_value and name[1:3] in groups_with_old_keys:
            likely.add(namespace)
        # In the first namespace, this value would have had one of Sherpa 0.4.2's keys.
        is_of_old_table = table in ("policies", "latest-events") and len(name) == 3
        if is_of_old_table and not layout.key(table, ("", *name[1:])).startswith("ext/"):
            ruled_out.add(namespace)
    return likely - ruled_out


def values_of(document: object) -> dict[str, bytes]:
    """Returns the values in an export. Raises ValueError, or SettingError for a later release's store."""
    try:
        export = msgspec.convert(document, Export)
    except msgspec.ValidationError as error:
        raise ValueError(f"it was not written by `sherpa store export`: {error}") from None
    if export.SherpaExport != 1:
        raise ValueError("it was exported by a later release; import it with that one")
    values = as_bytes(export.Values)
    check_identity(values, None)
    if schema.IMPORTING_KEY in values:
        raise ValueError("it was exported from a half-imported store; use the file of that import")
    return values


async def import_into(place: Place, values: Mapping[str, bytes], force: bool) -> None:
    """Replaces all that a store holds. Without `force`, it refuses one that has data or a leader."""
    async with AsyncExitStack() as stack:
        lease, store = place.open(ClusterMember(f"import-{uuid.uuid4()}", "", ""), stack)
        if not force:
            await _refuse_data(store)
        for batch in _batches(values):
            store.check(batch)
        stack.push_async_callback(lease.resign)
        overlap = await _take(lease, force)

        async def fill() -> None:
            await asyncio.sleep(overlap)
            if not force:
                await _refuse_data(store)  # A server may have led since the first look.
            try:
                await _replace_all(store, values)
            except StoreError as error:
                raise StoreError(f"{error}; {_INCOMPLETE}") from None

        if await first_of(lease=lease.hold(), fill=fill()) != "fill":
            raise StoreError(f"the lease was lost; {_INCOMPLETE}")


async def _take(lease: Lease, force: bool) -> float:
    """Takes the lease. Returns the seconds for which its last holder may still believe that it leads."""
    if force and isinstance(lease, TimedLease):
        was_held = await lease.seize()
        return lease.lasts + MARGIN if was_held else 0
    if await first_of(elected=lease.elect(), timeout=asyncio.sleep(ELECTION_TIME)) != "elected":
        raise StoreError("the store has a leader; stop its servers, or add --force")
    return 0


async def _replace_all(store: Store, values: Mapping[str, bytes]) -> None:
    held = [key async for page in store.pages([""]) for key in page]
    first = {schema.IMPORTING_KEY: b"true", schema.HOME_KEY: values[schema.HOME_KEY]}
    stale = {key: None for key in held if key not in values and key not in first}
    # The values never hold the mark, so this deletes it.
    last = {key: values.get(key) for key in (*schema.IDENTITY, schema.IMPORTING_KEY)}
    rest = {key: value for key, value in values.items() if key not in first and key not in last}
    for changes in (first, stale, rest, last):
        for batch in _batches(changes):
            await store.write(batch)


async def _refuse_data(store: Store) -> None:
    """Raises StoreError if the store holds data. What an unfinished import has left does not count."""
    held = await store.read_each(schema.CURRENT)
    if held and schema.IMPORTING_KEY not in held:
        raise StoreError(
            f"the store already holds {plural(len(held), 'value')}, and may have a leader; add --force to "
            "replace all that it holds"
        )


def _batches(changes: Changes) -> Iterator[Changes]:
    batch: dict[str, bytes | None] = {}
    size = 0
    for key, value in changes.items():
        is_full = len(batch) == LARGEST_WRITE or size + len(value or b"") > BATCH_BYTES
        if batch and is_full:
            yield batch
            batch = {}
            size = 0
        batch[key] = value
        size += len(value or b"")
    if batch:
        yield batch
