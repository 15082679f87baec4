"""What a stretch of history adds up to, for `sherpa report`."""

from collections.abc import Sequence

from msgspec import Struct

from sherpa_py.model.history import HOUR, Slot
from sherpa_py.model.keys import TargetKey


# One target's row in `sherpa report`. A docstring here would show in the API's description.
class Totals(Struct, frozen=True):
    Namespace: str
    Job: str
    Group: str
    Kind: str
    CoveredSeconds: float  # for which its count is known; the other figures are of this time alone
    Peak: int
    UsedHours: float  # allocation-hours, or a pool's node-hours
    FixedHours: float  # what the peak count would have used
    SecondsAtMax: float
    ScaleOuts: int
    ScaleIns: int


def totals(key: TargetKey, kind: str, slots: Sequence[Slot], since: float) -> Totals | None:
    """Adds up slots that end after `since`. Returns None if none of them has a count."""
    covered = 0.0
    used = 0.0
    at_max = 0.0
    for slot in slots:
        share = _share_after(since, slot)
        covered += share * slot.counted_seconds
        used += share * slot.count_seconds
        at_max += share * slot.seconds_at_max
    peak = max((slot.peak_count for slot in slots if slot.peak_count is not None), default=None)
    if peak is None:
        return None
    return Totals(
        *key,
        Kind=kind,
        CoveredSeconds=round(covered, 1),
        Peak=peak,
        UsedHours=round(used / HOUR, 4),
        FixedHours=round(peak * covered / HOUR, 4),
        SecondsAtMax=round(at_max, 1),
        ScaleOuts=sum(slot.scale_outs for slot in slots),
        ScaleIns=sum(slot.scale_ins for slot in slots),
    )


def _share_after(since: float, slot: Slot) -> float:
    if slot.start >= since:
        return 1
    return (slot.end - since) / slot.seconds
