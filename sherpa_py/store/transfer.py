"""A store's contents as one file, for a backup or a move."""

import asyncio
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, suppress

import msgspec

from sherpa_py.store import records
from sherpa_py.store.backend import LARGEST_WRITE, Changes, HalfImportedError, Member, Store, StoreError
from sherpa_py.store.lease import MARGIN, TimedLease
from sherpa_py.store.places import Place, copy_of
from sherpa_py.store.state import BATCH_BYTES, check_identity
from sherpa_py.store.variables import as_bytes, as_text
from sherpa_py.support.tasks import first_of
from sherpa_py.support.text import plural, quoted

ELECTION_TIME = 12  # longer than a dead leader's lease
_INCOMPLETE = "the import is incomplete, so run it again"


class Export(msgspec.Struct, frozen=True):
    SherpaExport: int
    Values: dict[str, str]


async def exported(place: Place, home: str) -> Export:
    """`home` is the namespace of Sherpa 0.4.2's keys, for a store that does not name one."""
    if not (values := await copy_of(place, everything=True)):
        raise StoreError("the store is empty; give this command the server's --storage flags and variables")
    if records.IMPORTING_KEY in values:
        raise HalfImportedError
    with suppress(ValueError):  # a backup must not fail for this, and the import will ask
        values = with_home(values, home)
    return Export(1, as_text(dict(sorted(values.items()))))


def with_home(values: Mapping[str, bytes], assumed: str) -> dict[str, bytes]:
    """The values, naming the namespace of Sherpa 0.4.2's keys. Raises ValueError if that is in doubt."""
    if records.home_in(values):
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
    return {**values, records.HOME_KEY: msgspec.json.encode(home)}


def _likely_homes(values: Mapping[str, bytes]) -> set[str]:
    """The namespaces in which the groups under Sherpa 0.4.2's keys have their other records."""
    layout = records.Layout("")
    places = [place for key in values if (place := layout.parse(key)) and len(place[1]) >= 3]
    groups = {name[1:3] for _, name in places if not name[0]}
    likely, ruled_out = set(), set()
    for table, (namespace, *rest) in places:
        if namespace and table in ("groups", "audit") and tuple(rest[:2]) in groups:
            likely.add(namespace)
        # In the first namespace, this value would have had one of Sherpa 0.4.2's keys.
        has_old_key = table in ("policies", "latest-events") and len(rest) == 2
        if has_old_key and not layout.key(table, ("", *rest)).startswith("ext/"):
            ruled_out.add(namespace)
    return likely - ruled_out


def values_of(document: object) -> dict[str, bytes]:
    """Raises ValueError, or SettingError for a later release's store."""
    try:
        export = msgspec.convert(document, Export)
    except msgspec.ValidationError as error:
        raise ValueError(f"it was not written by `sherpa store export`: {error}") from None
    if export.SherpaExport != 1:
        raise ValueError("it was exported by a later release; import it with that one")
    check_identity(values := as_bytes(export.Values), None)
    if records.IMPORTING_KEY in values:
        raise ValueError("it was exported from a half-imported store; use the file of that import")
    return values


async def import_into(place: Place, values: Mapping[str, bytes], force: bool) -> None:
    """It holds the lease while it writes, and until its last write, a mark in the store keeps servers out."""
    async with AsyncExitStack() as stack:
        lease, store = place.open(Member(f"import-{uuid.uuid4()}", "", ""), stack)
        if not force:
            await _refuse_data(store)
        for batch in _batches(values):
            store.check(batch)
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
            try:
                await _replace_all(store, values)
            except StoreError as error:
                raise StoreError(f"{error}; {_INCOMPLETE}") from None

        if await first_of(lease=lease.hold(), fill=fill()) != "fill":
            raise StoreError(f"the lease was lost; {_INCOMPLETE}")


async def _replace_all(store: Store, values: Mapping[str, bytes]) -> None:
    held = [key async for page in store.pages([""]) for key in page]
    first = {records.IMPORTING_KEY: b"true", records.HOME_KEY: values[records.HOME_KEY]}
    stale = dict.fromkeys(key for key in held if key not in values and key not in first)
    last = {key: values.get(key) for key in (*records.IDENTITY, records.IMPORTING_KEY)}
    rest = {key: value for key, value in values.items() if key not in first and key not in last}
    for changes in (first, stale, rest, last):
        for batch in _batches(changes):
            await store.write(batch)


async def _refuse_data(store: Store) -> None:
    """What an unfinished import has left is of no use, and may be replaced."""
    held = await store.read_each(records.CURRENT)
    if held and records.IMPORTING_KEY not in held:
        raise StoreError(
            f"the store already holds {plural(len(held), 'value')}, and may have a leader; add --force to "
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
