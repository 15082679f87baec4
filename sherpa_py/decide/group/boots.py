"""Tells a new allocation that burns CPU while it boots from one that carries load.

Load is shared, so it shows in the older allocations too. A new one that reads far above them, while they read
no more than when it was ordered, is still booting. Once it has read like the others for a few seconds it has
booted for good, so that noise can't take it out of the count again.
"""

from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.strategies.threshold import IDLE_PERCENT

LONGEST_BOOT = 300
FAR_ABOVE, FAR_POINTS = 1.5, 30  # times the older ones' use, and percentage points over it
RISEN, RISEN_POINTS = 1.25, 10
SETTLES_IN = 3  # seconds, for what more than one sample must show
_AGE = attrgetter("ordered_at")


class Use(Struct, frozen=True, gc=False):
    id: str
    ordered_at: int  # the second, so that the allocations of one order are of one age
    up_for: float
    percent: float


class _Boot(Struct, frozen=True, gc=False):
    """Times are seconds since the allocation's tasks started."""

    before: float | None  # the group's use when it was ordered
    hot_from: float | None = None
    hot_until: float = 0
    calm_from: float | None = None
    done: bool = False


class Boots(Struct, frozen=True):
    """What one census passes to the next."""

    new: Mapping[str, _Boot] = {}
    percent: float | None = None  # the group's latest use
    measured: float = 0  # how long the latest boot that outlasted the warm-up took


def booting(uses: Iterable[Use], coming: Iterable[str], limit: float, boots: Boots) -> tuple[set[str], Boots]:
    """Which of those past warm-up are booting. Use under the `limit` asks for nothing, and is left alone."""
    new = {name: boots.new.get(name) or _Boot(boots.percent) for name in coming}
    found, measured = set(), boots.measured
    total, older = 0.0, 0
    for _, order in groupby(sorted(uses, key=_AGE), key=_AGE):
        others = total / older if older else None
        for use in order:
            if others is not None and use.up_for < LONGEST_BOOT:
                boot = boots.new.get(use.id) or _Boot(boots.percent)
                new[use.id] = after = boot if boot.done else _followed(boot, use, others, limit)
                if (
                    not boot.done
                    and after.hot_from is not None
                    and after.hot_until >= after.hot_from + SETTLES_IN
                ):
                    measured = after.calm_from or after.hot_until
                if after.hot_until == use.up_for and after.hot_from is not None:
                    found.add(use.id)
                    continue
            total, older = total + use.percent, older + 1
    return found, Boots(new, boots.percent, measured)


def _followed(boot: _Boot, use: Use, others: float, limit: float) -> _Boot:
    if boot.before is None:
        boot = replace(boot, before=others)
    if use.percent > max(FAR_ABOVE * others, others + FAR_POINTS, limit):
        if others > RISEN * (boot.before or 0) + RISEN_POINTS:
            return replace(boot, hot_from=None)
        hot_from = use.up_for if boot.hot_from is None else boot.hot_from
        return _Boot(boot.before, hot_from, use.up_for)
    if use.percent < IDLE_PERCENT and boot.hot_from is None:
        return boot  # some drivers read 0 for a task's first seconds
    calm_from = use.up_for if boot.calm_from is None else boot.calm_from
    return replace(boot, calm_from=calm_from, done=use.up_for >= calm_from + SETTLES_IN)
