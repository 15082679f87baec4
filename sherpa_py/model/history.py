"""Each target's recent utilisation and count, within a fixed memory budget."""

import struct
from collections.abc import Mapping
from math import isnan, nan
from typing import NamedTuple

from msgspec import Struct

BUDGET_BYTES = 16 * 2**20
SPAN = 6 * 3600
MOST_POINTS = 720
_PACKED = struct.Struct("=iiff")  # tenths of a second since the origin, the count or -1, CPU and memory
_SIZE = _PACKED.size


class Point(NamedTuple):
    at: float
    allocations: int | None = None
    cpu: float | None = None
    memory: float | None = None


def points_each(targets: int) -> int:
    """Returns how many points each target's history may hold, so that all of them fit the budget."""
    return max(min(BUDGET_BYTES // (_SIZE * max(targets, 1)), MOST_POINTS), 2)


class History(Struct, frozen=True, gc=False):
    """One target's points, packed. When it is full, every second one goes and new ones come half as often."""

    origin: float
    packed: bytes = b""
    gap: float = 0  # the least tenths of a second between two points of one count

    def with_point(self, time: float, count: int | None, usage: Mapping[str, float], most: int) -> "History":
        at = round((time - self.origin) * 10)
        if count is None:
            count = -1
        packed = self.packed
        gap = self.gap
        if at >= 2**31:  # after six years
            return History(time).with_point(time, count, usage, most)
        if packed:
            last_at, last_count, _, _ = _PACKED.unpack(packed[-_SIZE:])
            if at - last_at < gap and count == last_count:
                return self
        while packed and _PACKED.unpack_from(packed)[0] < at - SPAN * 10:
            packed = packed[_SIZE:]
        while len(packed) >= most * _SIZE:
            gap = min(2 * (at - _PACKED.unpack_from(packed)[0]), 11 * SPAN) / most
            packed = b"".join(packed[start : start + _SIZE] for start in range(_SIZE, len(packed), 2 * _SIZE))
        point = _PACKED.pack(at, count, usage.get("cpu", nan), usage.get("memory", nan))
        return History(self.origin, packed + point, gap)

    def points(self) -> list[Point]:
        return [
            Point(round(self.origin + at / 10, 1), None if count < 0 else count, _known(cpu), _known(memory))
            for at, count, cpu, memory in _PACKED.iter_unpack(self.packed)
        ]


def _known(value: float) -> float | None:
    return None if isnan(value) else round(value, 1)
