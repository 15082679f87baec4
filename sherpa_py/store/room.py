"""Keeps what is stored of a group small enough for every store.

A value that can't be written would stall its group: an intent stays open until its event is stored, and no
drain starts before its record is. So a request's meta has a limit, and a value that is too large all the
same, such as the event of a check with a very long name, is stored without its bulkiest notes.
"""

from collections.abc import Mapping

from msgspec import json
from msgspec.structs import replace

from sherpa_py.store.records import Event, GroupRecord, Intent, write_event

LARGEST_REQUEST_META = 4 * 1024  # bytes of JSON
ROOM = 32 * 1024  # half of a Nomad variable, which also holds the value's key
LEFT_OUT = "sherpa_left_out"


def check_request_meta(meta: Mapping[str, str]) -> None:
    """Raises ValueError for more meta than a scale request may carry."""
    size = _size(meta)
    if size > LARGEST_REQUEST_META:
        raise ValueError(f"Meta has {size:,} bytes, and the limit is {LARGEST_REQUEST_META:,}; shorten it")


def encode_intent(intent: Intent) -> bytes:
    return json.encode(replace(intent, meta=_fitted(intent.meta)))


def encode_event(event: Event) -> bytes:
    if event.Meta:
        event = replace(event, Meta=_fitted(event.Meta))
    return write_event(event)


def encode_group(record: GroupRecord) -> bytes:
    if record.policy and _size(record) > ROOM:
        # The whole policy is in the job, and this copy is only for people who look at the store.
        numbers = {name: value for name, value in record.policy.items() if isinstance(value, int | float)}
        record = replace(record, policy=numbers)
    if _size(record) > ROOM and _size(record.kept.blind_at_zero) > ROOM // 2:
        # A new leader finds these queries out again, the next time that the group is at 0.
        record = replace(record, kept=replace(record.kept, blind_at_zero=()))
    return json.encode(record)


def _fitted(meta: dict[str, str]) -> dict[str, str]:
    """Returns the meta without as many of its largest entries as it takes to fit."""
    excess = _size(meta) - ROOM
    if excess <= 0:
        return meta
    kept = dict(meta)
    for name, text in sorted(meta.items(), key=_size, reverse=True):
        del kept[name]
        excess -= _size(name) + _size(text)
        if excess <= 0:
            break
    return kept | {LEFT_OUT: f"{len(meta) - len(kept)} of {len(meta)} entries, which were too large to store"}


def _size(value: object) -> int:
    return len(json.encode(value))
