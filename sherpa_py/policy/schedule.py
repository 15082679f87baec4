"""Reading a schedule: a recurring period with its own min and max. A window is such a period alone."""

import re
from collections.abc import Callable
from functools import cache
from typing import TypeVar
from zoneinfo import available_timezones

from sherpa_py.model.limits import Schedule
from sherpa_py.support import values
from sherpa_py.support.cron import read_cron
from sherpa_py.support.text import did_you_mean, quoted

T = TypeVar("T")

_EXAMPLE = "cron=0 8 * * MON-FRI; for=10h; tz=Europe/Berlin; min=5"
_PARTS = ("cron", "for", "tz", "min", "max", "force")
_WINDOW_EXAMPLE = "cron=0 2 * * MON-FRI; for=3h; tz=Europe/Berlin"
_WINDOW_PARTS = ("cron", "for", "tz")
_length = values.only(
    values.seconds,
    lambda lasts: 0 < lasts <= 366 * 86400,
    "write a duration above 0 and up to a year, such as 10h",
)


def read_schedule(name: str, raw: object) -> Schedule:
    source = values.text(raw)
    parts = _parts_of(source, _PARTS, _EXAMPLE)
    if "min" not in parts and "max" not in parts:
        raise ValueError("it sets neither min nor max; add one")
    return _schedule(name, source, parts)


def read_window(source: str) -> Schedule:
    return _schedule("window", source, _parts_of(source, _WINDOW_PARTS, _WINDOW_EXAMPLE))


def _schedule(name: str, source: str, given: dict[str, str]) -> Schedule:
    parts = {"tz": "UTC", "force": "false", **given}
    schedule = Schedule(
        name,
        source,
        cron=_read_part(parts, "cron", read_cron),
        lasts=_read_part(parts, "for", _length),
        zone=_read_part(parts, "tz", _zone),
        min_count=_read_part(parts, "min", values.count) if "min" in parts else None,
        max_count=_read_part(parts, "max", values.count) if "max" in parts else None,
        force=_read_part(parts, "force", values.boolean),
    )
    if schedule.force and schedule.max_count is None:
        raise ValueError("force=true needs a max to force; add one, or leave force out")
    return schedule


def _parts_of(source: str, known: tuple[str, ...], example: str) -> dict[str, str]:
    """Splits a schedule into its parts, by label. Raises ValueError if one is unknown, doubled or missing."""
    parts: dict[str, str] = {}
    for part in filter(None, map(str.strip, source.split(";"))):
        label, equals, value = part.partition("=")
        label = label.strip().lower()
        if not equals:
            raise ValueError(f"the part {quoted(part)} has no '='; write parts as in '{example}'")
        if label not in known:
            hint = did_you_mean(label, known) or f"; the parts are {', '.join(known)}"
            raise ValueError(f"the part {quoted(label)} is unknown{hint}")
        if label in parts:
            raise ValueError(f"the part {label} is given twice; keep one")
        parts[label] = value.strip()
    for label in ("cron", "for"):
        if label not in parts:
            raise ValueError(f"the part {label} is missing; write parts as in '{example}'")
    return parts


def _read_part(parts: dict[str, str], label: str, read: Callable[[str], T]) -> T:
    try:
        return read(parts[label])
    except ValueError as error:
        raise ValueError(f"the part {label}={quoted(parts[label])} is wrong: {error}") from None


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def _zone(name: str) -> str:
    # ZoneInfo takes a name for a path or a module to import, so it gets only names from its own list.
    if zone := _zones().get(re.sub("^(posix|right)/", "", name.lower())):
        return zone
    raise ValueError(f"name a time zone such as Europe/Berlin{did_you_mean(name, _zones().values())}")
