"""The meta of a job or a group, as it is kept for `defaults` blocks to match.

Every job has it, whether or not there is a block, so it is packed and has a limit. It may hold secrets, so
nothing but a match reads it.
"""

from collections.abc import Mapping
from enum import Enum
from functools import lru_cache

from msgspec import Struct, msgpack

LONGEST_VALUE = 256
MOST_CHARACTERS = 8192  # of the keys and the values that are kept


class Missing(Enum):
    ABSENT = "the meta has no such key"
    NOT_KEPT = "the value, or the meta, is over the limit"


class KeptMeta(Struct, frozen=True, gc=False):
    packed: bytes = msgpack.encode({})  # by key, the value, or None for one that is too long
    has_every_key: bool = True

    def get(self, key: str) -> str | Missing:
        values = _unpacked(self.packed)
        if key not in values:
            return Missing.ABSENT if self.has_every_key else Missing.NOT_KEPT
        value = values[key]
        return Missing.NOT_KEPT if value is None else value

    def __repr__(self) -> str:
        return "KeptMeta(…)"


NO_META = KeptMeta()


def kept(meta: Mapping[str, str] | None) -> KeptMeta:
    if not meta:
        return NO_META
    values: dict[str, str | None] = {}
    room = MOST_CHARACTERS
    for key, value in meta.items():
        is_short = len(value) <= LONGEST_VALUE
        room -= len(key) + (len(value) if is_short else 0)
        if room < 0:
            break
        values[key] = value if is_short else None
    return _shared(KeptMeta(msgpack.encode(values), has_every_key=len(values) == len(meta)))


@lru_cache(maxsize=256)
def _shared(meta: KeptMeta) -> KeptMeta:
    """Jobs from one template, and the versions of one job, share the result and so its memory."""
    return meta


@lru_cache(maxsize=4)
def _unpacked(packed: bytes) -> dict[str, str | None]:
    """Each block in turn asks about the same group and its job."""
    return msgpack.decode(packed, type=dict[str, str | None])
