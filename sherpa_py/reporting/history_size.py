"""How the stored history's fixed size is shared out, and how a target's slots are made to fit its share.

Sizes are of compressed rows, which the store holds as base64: a third more.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sherpa_py.model.history import DAY, Slot, thinned
from sherpa_py.model.keys import TargetKey
from sherpa_py.store.history import StoredHistory, pack
from sherpa_py.store.schema import Name

BYTES_OF_PRESENT = 18 * 2**20  # for all targets that were evaluated in the last day
BYTES_OF_DEPARTED = 6 * 2**20  # for all others, so that short-lived jobs don't thin the rest
MOST_DEPARTED = 10_000
LARGEST_VALUE = 40 * 2**10  # It must fit a Nomad variable.
USUAL_ROW_BYTES = 10  # Packing is slow, so more slots than would fit at this size are not tried.
MOST_DOUBLINGS = 16  # of the slots' widths


class Shares(NamedTuple):
    """How the size is shared out."""

    of_present: int
    of_departed: dict[Name, int]

    @classmethod
    def of(cls, stored: Mapping[Name, StoredHistory], tails: Collection[TargetKey], now: float) -> "Shares":
        departed = [name for name in stored if name not in tails and stored[name].until < now - DAY]
        departed.sort(key=lambda name: -stored[name].until)
        present = len({*stored, *tails}) - len(departed)
        kept = departed[:MOST_DEPARTED]
        of_departed = dict.fromkeys(departed, 0) | dict.fromkeys(kept, BYTES_OF_DEPARTED // max(len(kept), 1))
        return cls(BYTES_OF_PRESENT // max(present, 1), of_departed)

    def bytes_for(self, key: TargetKey) -> int:
        return min(self.of_departed.get(key, self.of_present), LARGEST_VALUE)


def fitted(slots: list[Slot], now: float, share: int) -> tuple[list[Slot], bytes]:
    """Thins the slots until their packed rows fit the share. Returns both, or nothing if they never do."""
    for doubling in range(MOST_DOUBLINGS):
        slots = thinned(slots, now, 2**doubling)
        if len(slots) * USUAL_ROW_BYTES <= share:
            rows = pack(slots)
            if len(rows) <= share:
                return slots, rows
    return [], b""
