"""Recurring periods with their own min and max."""

from datetime import datetime
from functools import lru_cache
from math import inf
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from sherpa_py.support import values
from sherpa_py.support.text import did_you_mean, quoted

_EXAMPLE = "cron=0 8 * * MON-FRI; for=10h; tz=Europe/Berlin; min=5"
_PARTS = ("cron", "for", "tz", "min", "max", "force")
_HOUR = 3600


class Schedule(Struct, frozen=True):
    name: str
    source: str
    cron: str
    lasts: float
    zone: str
    min_count: int | None
    max_count: int | None
    force: bool = False  # whether the max holds whatever the load

    def ends(self, now: float) -> float | None:
        """When the period that holds `now` ends, or None between periods."""
        earliest = now - self.lasts
        for hour in range(int(now // _HOUR), int(earliest // _HOUR) - 1, -1):
            begun = [start for start in _starts(self.cron, self.zone, hour) if earliest < start <= now]
            if begun:
                return begun[-1] + self.lasts
            if _previous_start(self.cron, self.zone, hour) <= earliest:
                break
        return None


@lru_cache(maxsize=8192)
def _starts(cron: str, zone: str, hour: int) -> tuple[float, ...]:
    """The starts within one hour since the epoch.

    The search begins two hours early: a start that a clock change skips is moved to the end of the gap,
    and is only found from before it.
    """
    starts = []
    for start in CronSim(cron, datetime.fromtimestamp((hour - 2) * _HOUR, ZoneInfo(zone))):
        if start.timestamp() >= (hour + 1) * _HOUR:
            break
        if start.timestamp() >= hour * _HOUR:
            starts.append(start.timestamp())
    return tuple(starts)


@lru_cache(maxsize=8192)
def _previous_start(cron: str, zone: str, hour: int) -> float:
    """No start before `hour` is later than this, clock changes allowed for."""
    before = next(CronSim(cron, datetime.fromtimestamp(hour * _HOUR, ZoneInfo(zone)), reverse=True), None)
    return before.timestamp() + 2 * _HOUR if before else -inf


def read_schedule(name: str, raw: object) -> Schedule:
    source = values.text(raw)
    parts: dict[str, str] = {}
    for part in filter(None, map(str.strip, source.split(";"))):
        label, equals, value = part.partition("=")
        label = label.strip().lower()
        if not equals:
            raise ValueError(f"the part {quoted(part)} has no '='; write parts as in '{_EXAMPLE}'")
        if label not in _PARTS:
            hint = did_you_mean(label, _PARTS) or f"; the parts are {', '.join(_PARTS)}"
            raise ValueError(f"the part {quoted(label)} is unknown{hint}")
        if label in parts:
            raise ValueError(f"the part {label} is given twice; keep one")
        parts[label] = value.strip()
    for label in ("cron", "for"):
        if label not in parts:
            raise ValueError(f"the part {label} is missing; write parts as in '{_EXAMPLE}'")
    if "min" not in parts and "max" not in parts:
        raise ValueError("it sets neither min nor max; add one")
    try:
        schedule = Schedule(
            name,
            source,
            _cron(parts[label := "cron"]),
            _length(parts[label := "for"]),
            _zone(parts.get(label := "tz", "UTC")),
            values.count(parts[label]) if (label := "min") in parts else None,
            values.count(parts[label]) if (label := "max") in parts else None,
            values.boolean(parts.get(label := "force", False)),
        )
    except ValueError as error:
        raise ValueError(f"the part {label}={quoted(parts[label])} is wrong: {error}") from None
    if schedule.force and schedule.max_count is None:
        raise ValueError("force=true needs a max to force; add one, or leave force out")
    return schedule


def _cron(expression: str) -> str:
    fix = "write five fields: minute, hour, day of month, month, day of week"
    if len(expression.split()) != 5:
        raise ValueError(fix)
    try:
        starts = CronSim(expression, datetime.fromtimestamp(0, ZoneInfo("UTC")))
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()}; {fix}") from None
    if next(starts, None) is None:
        raise ValueError("it matches no date")
    return expression


def _length(raw: str) -> float:
    lasts = values.seconds(raw)
    if not 0 < lasts <= 366 * 86400:
        raise ValueError("write a duration above 0 and up to a year, such as 10h")
    return lasts


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        known = available_timezones()
        for zone in known:
            if zone.lower() == name.lower():
                return zone
        raise ValueError(f"name a time zone such as Europe/Berlin{did_you_mean(name, known)}") from None
