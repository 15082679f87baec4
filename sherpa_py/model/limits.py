"""Floors and ceilings as data, each with its cause. A limit is never a way to scale."""

from collections.abc import Iterable
from enum import IntEnum, auto
from functools import lru_cache
from math import inf
from operator import attrgetter
from typing import NamedTuple

from msgspec import UNSET, Struct, UnsetType

from sherpa_py.model.keys import TargetKey
from sherpa_py.support.cron import latest_start
from sherpa_py.support.text import moment, quoted

_AT = attrgetter("at")


class Rank(IntEnum):
    """Limits apply in this order."""

    POLICY = auto()
    SCHEDULE = auto()  # replaces the policy's; of several, the highest
    QUERY = auto()  # lowers the ceiling, down to the floor
    NEED = auto()  # raises the floor, up to the ceiling
    PIN = auto()  # replaces all of those
    PLATFORM = auto()  # what Nomad would refuse, which narrows the result


class Limit(Struct, frozen=True, gc=False, cache_hash=True):
    rank: Rank
    cause: str
    floor: int | None = None
    ceiling: int | None = None
    forced: bool = False  # the ceiling applies whatever the load
    to_raise: str = ""  # for a platform's ceiling, what follows "Raise" in a remedy


class Bounds(Struct, frozen=True, gc=False):
    floor: int
    ceiling: int
    floor_by: str = "the policy's min"
    ceiling_by: str = "the policy's max"
    forced: bool = False
    ceiling_rank: Rank = Rank.POLICY  # of the limit that sets the ceiling


class Schedule(Struct, frozen=True):
    name: str
    source: str
    cron: str
    lasts: float
    zone: str
    min_count: int | None
    max_count: int | None
    force: bool = False

    def ends(self, now: float) -> float | None:
        """Returns when the period that holds `now` ends, or None between periods."""
        end = latest_start(self.cron, self.zone, int(now // 60)) + self.lasts
        return end if end > now else None

    @property
    def limit(self) -> Limit:
        forced = self.force or self.max_count == 0
        cause = f"the schedule {quoted(self.name)}"
        return Limit(Rank.SCHEDULE, cause, self.min_count, self.max_count, forced)


class Override(Struct, frozen=True, rename="pascal"):
    """An operator's pause, or their pin if it has a min or a max."""

    since: float
    until: float | None = None
    reason: str = ""
    min: int | None = None
    max: int | None = None
    instances: str | UnsetType = UNSET  # those that a pool's name stood for when this was set

    def lasts(self, now: float) -> bool:
        return self.until is None or now < self.until

    @property
    def limit(self) -> Limit:
        return Limit(Rank.PIN, "a pin", self.min, self.max, forced=True)


class Pause(Struct, frozen=True):
    """A pause, with what it covers."""

    scope: TargetKey
    override: Override

    @property
    def is_wide(self) -> bool:
        """Whether it covers a whole namespace, or everything."""
        return not self.scope.job


def longest(pauses: Iterable[Pause]) -> Override | None:
    """Returns the pause that lasts longest. Of several that end together, it is the first."""
    return max((pause.override for pause in pauses), key=lambda pause: pause.until or inf, default=None)


def pinned_to(pin: Override) -> str:
    """Words a pin's bounds."""
    if pin.max is None:
        return f"at least {pin.min}"
    if pin.min is None:
        return f"at most {pin.max}"
    return f"exactly {pin.min}" if pin.min == pin.max else f"between {pin.min} and {pin.max}"


def lasting(override: Override) -> str:
    """Says how long a pause or a pin lasts, and why it was set."""
    until = f"until {moment(override.until)}" if override.until else "until it is resumed"
    return f"{until} ({quoted(override.reason, 500)})" if override.reason else until


class _Edge(NamedTuple):
    """A floor or a ceiling. Edges sort by count, and of two at one count the forced one is the higher."""

    at: int
    forced: bool
    cause: str
    rank: Rank


@lru_cache(maxsize=4096)
def bounds_of(*limits: Limit) -> Bounds:
    """Applies the limits rank by rank, and returns the floor and the ceiling that are left."""
    floor = ceiling = _Edge(0, False, "", Rank.POLICY)
    for rank in sorted({limit.rank for limit in limits}):
        ranked = [limit for limit in limits if limit.rank is rank]
        floors = [_Edge(limit.floor, False, limit.cause, rank) for limit in ranked if limit.floor is not None]
        ceilings = [
            _Edge(limit.ceiling, limit.forced, limit.cause, rank)
            for limit in ranked
            if limit.ceiling is not None
        ]
        if rank is Rank.NEED:
            needs = [edge._replace(at=min(edge.at, ceiling.at)) for edge in floors]
            floor = max([floor, *needs], key=_AT)
        elif rank is Rank.QUERY:
            allowed = [edge._replace(at=max(edge.at, floor.at)) for edge in ceilings]
            ceiling = min([ceiling, *allowed], key=_AT)
        elif rank is Rank.PLATFORM:
            floor = max([floor, *floors], key=_AT)
        else:
            floor = max(floors, default=floor)
            ceiling = max(ceilings, default=ceiling)
        # Where a floor is above a ceiling the floor wins, unless the ceiling is a pin's or Nomad's.
        if rank >= Rank.PIN:
            floor = min([floor, *ceilings], key=_AT)
        if floor.at > ceiling.at:
            ceiling = floor._replace(forced=ceiling.forced)
        if rank is Rank.PLATFORM:
            ceiling = min([ceiling, *ceilings], key=_AT)
    return Bounds(floor.at, ceiling.at, floor.cause, ceiling.cause, ceiling.forced, ceiling.rank)
