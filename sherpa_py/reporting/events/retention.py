"""Picks the events to drop: those past the retention, and the oldest of a target that is over its share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sherpa_py.store.schema import Name

BYTES_IN_ALL = 64 * 2**20
BYTES_OF_A_TARGET = 4 * 2**20
# Our own actions of so many seconds are never dropped for room, as Sherpa 0.4.2 keeps them all for a day.
ALWAYS_KEPT = 24 * 3600


class Sized(NamedTuple):
    """An event that may be dropped for room."""

    time: float
    size: int
    name: Name | str  # of one of our own, or the ID of a noted one


def fair_share(sizes: Iterable[int]) -> float:
    """Returns the most bytes that a target may keep. What the small ones leave goes to the large ones."""
    left = BYTES_IN_ALL
    ascending = sorted(min(size, BYTES_OF_A_TARGET) for size in sizes)
    for served, size in enumerate(ascending):
        equal_part = left / (len(ascending) - served)
        if size > equal_part:
            return equal_part
        left -= size
    return BYTES_OF_A_TARGET


def over_the_share(events: Sequence[Sized], share: float) -> list[Sized]:
    """Returns the oldest of a target's events, without which the rest fit its share."""
    excess = sum(event.size for event in events) - share
    dropped: list[Sized] = []
    if excess <= 0:
        return dropped
    for event in sorted(events, key=lambda event: event.time):
        dropped.append(event)
        excess -= event.size
        if excess <= 0:
            break
    return dropped
