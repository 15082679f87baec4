"""How history is stored: as compressed rows, one for each slot. docs/storage.md lists their columns."""

import zlib
from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import DecodeError, Raw, Struct, json
from msgspec.structs import astuple

from sherpa_py.model.history import Slot
from sherpa_py.model.keys import TargetKey
from sherpa_py.store.schema import Name

JOURNAL = "@journal"  # in place of a namespace, in the name of a page of the journal


class StoredHistory(Struct, frozen=True, rename="pascal"):
    """One target's history, but for what the journal has beyond `page`."""

    written: float
    until: float  # the end of its last slot
    page: int  # the number of the last page of the journal that it includes
    rows: bytes


class JournalPage(Struct, frozen=True, rename="pascal"):
    """The newest slots of many targets."""

    targets: bytes


class _Row(Slot, frozen=True, gc=False, array_like=True):
    """A slot as it is stored, which is an array. It only serves to check the types of the columns."""


_ROWS = json.Decoder(list[_Row])
_TARGETS = json.Decoder(list[tuple[str, str, str, Raw]])


def page_name(number: int) -> Name:
    return JOURNAL, str(number), ""


def write_rows(slots: Iterable[Slot]) -> bytes:
    """Returns the slots as a JSON array. Figures are rounded, since their last digits don't compress."""
    return json.encode([_row(slot) for slot in slots])


def _row(slot: Slot) -> tuple[object, ...]:
    return (
        _seconds(slot.start),
        _seconds(slot.end),
        slot.reason,
        _seconds(slot.counted_seconds),
        _digits(slot.mean_count, 6),
        slot.peak_count,
        _seconds(slot.seconds_at_max),
        slot.scale_outs,
        slot.scale_ins,
        _digits(slot.cpu, 3),
        _digits(slot.memory, 3),
        _digits(slot.cpu_load, 3),
        _digits(slot.query_load, 3),
    )


def _seconds(seconds: float) -> float:
    return round(seconds * 10) / 10  # `round(seconds, 1)` is several times slower.


@lru_cache(maxsize=4096)  # Most figures were rounded when they were last stored, and so they repeat.
def _digits(figure: float | None, digits: int) -> float | None:
    return None if figure is None else float(f"{figure:.{digits}g}")


def read_rows(rows: bytes) -> list[Slot]:
    """Raises ValueError."""
    try:
        return [Slot(*astuple(row)) for row in _ROWS.decode(rows)]
    except DecodeError as error:
        raise ValueError(str(error)) from None


def joined(rows: bytes, more: bytes) -> bytes:
    """Joins two JSON arrays, neither of which is empty."""
    return rows[:-1] + b"," + more[1:]


def pack(slots: Iterable[Slot]) -> bytes:
    return zlib.compress(write_rows(slots))


def unpack(stored: StoredHistory) -> list[Slot]:
    """Raises ValueError."""
    return read_rows(_decompressed(stored.rows))


def write_page(rows_by_target: Mapping[TargetKey, bytes]) -> JournalPage:
    targets = [(*key, Raw(rows)) for key, rows in rows_by_target.items()]
    return JournalPage(zlib.compress(json.encode(targets)))


def read_page(page: JournalPage) -> dict[TargetKey, bytes]:
    """Returns each target's rows. Raises ValueError."""
    try:
        targets = _TARGETS.decode(_decompressed(page.targets))
    except DecodeError as error:
        raise ValueError(str(error)) from None
    return {TargetKey(namespace, job, group): bytes(rows) for namespace, job, group, rows in targets}


def _decompressed(data: bytes) -> bytes:
    try:
        return zlib.decompress(data)
    except zlib.error as error:
        raise ValueError(str(error)) from None
