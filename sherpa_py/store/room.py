"""Keeps what is stored of a group small enough for every store.

A value that can't be written would stall its group: an intent stays open until its event is stored, and no
drain starts before its checkpoint is. So a request's meta has a limit, and a value that is too large all the
same, such as the event of a check with a very long name, is stored without its bulkiest notes.
"""

from collections.abc import Mapping

from msgspec import json
from msgspec.structs import replace

from sherpa_py.store.schema import Event, Intent, write_event

LARGEST_REQUEST_META = 4 * 1024  # bytes of JSON
ROOM = 32 * 1024  # half of a Nomad variable, which also holds the value's key
LEFT_OUT = "sherpa_left_out"


def check_request_meta(meta: Mapping[str, str]) -> None:
    """Raises ValueError for more meta than a scale request may carry."""
    size = size_of(meta)
    if size > LARGEST_REQUEST_META:
        raise ValueError(f"Meta has {size:,} bytes, and the limit is {LARGEST_REQUEST_META:,}; shorten it")


def encode_intent(intent: Intent) -> bytes:
    return json.encode(replace(intent, meta=_fitted(intent.meta)))


def encode_event(event: Event) -> bytes:
    if event.Meta:
        event = replace(event, Meta=_fitted(event.Meta))
    return write_event(event)


def _fitted(meta: dict[str, str]) -> dict[str, str]:
    """Returns the meta without as many of its largest entries as it takes to fit."""
    excess = size_of(meta) - ROOM
    if excess <= 0:
        return meta
    kept = dict(meta)
    for name, text in sorted(meta.items(), key=size_of, reverse=True):
        del kept[name]
        excess -= size_of(name) + size_of(text)
        if excess <= 0:
            break
    return kept | {LEFT_OUT: f"{len(meta) - len(kept)} of {len(meta)} entries, which were too large to store"}


def size_of(value: object) -> int:
    """The bytes that it takes as JSON."""
    return len(json.encode(value))
