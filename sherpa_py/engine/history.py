"""Each group's recent utilisation and count, within a fixed memory budget."""

from array import array
from math import isnan, nan

BUDGET_BYTES = 16 * 2**20
SPAN = 6 * 3600
MOST_POINTS = 720
_FIELDS = 4  # seconds since the origin, count, CPU and memory, as four-byte floats

Point = tuple[float, int | None, float | None, float | None]


def points_each(groups: int) -> int:
    return max(min(BUDGET_BYTES // (4 * _FIELDS * max(groups, 1)), MOST_POINTS), 2)


class History:
    """When it is full, every second point goes and new ones are taken half as often."""

    __slots__ = ("_gap", "_origin", "_values")

    def __init__(self, origin: float) -> None:
        self._origin = origin
        self._gap = 0.0
        self._values = array("f")

    def add(self, time: float, count: int | None, cpu: float | None, memory: float | None, most: int) -> None:
        values = self._values
        if time - self._origin > 4 * SPAN:  # beyond this, four bytes would start to lose seconds
            self._values = values = array("f", self._shifted(time - self._origin))
            self._origin = time
        at, count = time - self._origin, -1 if count is None else count
        if values and at - values[-_FIELDS] < self._gap and count == values[1 - _FIELDS]:
            return
        while values and values[0] < at - SPAN:
            del values[:_FIELDS]
        while len(values) >= most * _FIELDS:
            self._gap = min(2 * (at - values[0]) / most, 1.1 * SPAN / most)
            values = array("f", (v for i, v in enumerate(values) if i // _FIELDS % 2))
        values.extend((at, count, nan if cpu is None else cpu, nan if memory is None else memory))
        self._values = values

    def _shifted(self, by: float) -> list[float]:
        return [value - by if i % _FIELDS == 0 else value for i, value in enumerate(self._values)]

    def points(self) -> list[Point]:
        rows = zip(*[iter(self._values)] * _FIELDS, strict=True)
        return [
            (round(self._origin + at, 1), int(n) if n >= 0 else None, _known(cpu), _known(mem))
            for at, n, cpu, mem in rows
        ]


def _known(value: float) -> float | None:
    return None if isnan(value) else round(value, 1)
