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

from sherpa_py.scaling.strategies.threshold import IDLE_PERCENT

LONGEST_BOOT = 300
FAR_ABOVE = 1.5  # A booting allocation reads over this many times the older ones' use,
FAR_POINTS = 30  # and over this many percentage points above it.
RISEN = 1.25  # Load has risen if the older ones read over this many times what they did,
RISEN_POINTS = 10  # plus this many percentage points.
SETTLES_IN = 3  # seconds, for what more than one sample must show
_AGE = attrgetter("ordered_at")


class Use(Struct, frozen=True, gc=False):
    """The CPU use of one allocation that is past its warm-up."""

    id: str
    ordered_at: int  # the second, so that the allocations of one order are of one age
    up_for: float
    percent: float


class _Boot(Struct, frozen=True, gc=False):
    """How a new allocation's use has gone. Times are seconds since its tasks started."""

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
    """Returns the IDs of the allocations in `uses` that are still booting, and the state for the next census.

    Each is held against the mean of the older ones that are not booting. Use under the `limit` asks for
    nothing, and is left alone.
    """
    new = {name: boots.new.get(name) or _Boot(boots.percent) for name in coming}
    found = set()
    measured = boots.measured
    booted = 0
    booted_use = 0.0
    for _, same_age in groupby(sorted(uses, key=_AGE), key=_AGE):
        others = booted_use / booted if booted else None
        for use in same_age:
            if others is not None and use.up_for < LONGEST_BOOT:
                boot = boots.new.get(use.id) or _Boot(boots.percent)
                if not boot.done:
                    boot = _followed(boot, use, others, limit)
                    stayed_hot = boot.hot_from is not None and boot.hot_until >= boot.hot_from + SETTLES_IN
                    if stayed_hot:
                        measured = boot.calm_from or boot.hot_until
                new[use.id] = boot
                is_hot_now = boot.hot_from is not None and boot.hot_until == use.up_for
                if is_hot_now:
                    found.add(use.id)
                    continue
            booted += 1
            booted_use += use.percent
    return found, Boots(new, boots.percent, measured)


def _followed(boot: _Boot, use: Use, others: float, limit: float) -> _Boot:
    """Returns the boot after one more sample. `others` is the mean use of the older allocations."""
    if boot.before is None:
        boot = replace(boot, before=others)
    if use.percent > max(FAR_ABOVE * others, others + FAR_POINTS, limit):
        load_has_risen = others > RISEN * (boot.before or 0) + RISEN_POINTS
        if load_has_risen:
            return replace(boot, hot_from=None)
        hot_from = use.up_for if boot.hot_from is None else boot.hot_from
        return _Boot(boot.before, hot_from, use.up_for)
    if use.percent < IDLE_PERCENT and boot.hot_from is None:
        return boot  # some drivers read 0 for a task's first seconds
    calm_from = use.up_for if boot.calm_from is None else boot.calm_from
    return replace(boot, calm_from=calm_from, done=use.up_for >= calm_from + SETTLES_IN)
