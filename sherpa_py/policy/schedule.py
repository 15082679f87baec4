"""Reading a schedule: a recurring period with its own min and max. A window is such a period alone."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from sherpa_py.model.limits import Schedule
from sherpa_py.support import values
from sherpa_py.support.cron import read_cron
from sherpa_py.support.faults import Faults
from sherpa_py.support.text import did_you_mean, quoted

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
    faults = Faults()
    parts = _parts_of(source, _PARTS, _EXAMPLE, faults)
    if not faults.messages and "min" not in parts and "max" not in parts:
        faults.add("it sets neither min nor max; add one")
    return _schedule(name, source, parts, faults)


def read_window(source: str) -> Schedule:
    faults = Faults()
    return _schedule("window", source, _parts_of(source, _WINDOW_PARTS, _WINDOW_EXAMPLE, faults), faults)


def _schedule(name: str, source: str, given: dict[str, str], faults: Faults) -> Schedule:
    """Raises ValueError with the faults of the parts, after those that were found before."""
    readers: dict[str, Callable[[str], Any]] = {
        "cron": read_cron,
        "for": _length,
        "tz": _zone,
        "min": values.count,
        "max": values.count,
        "force": values.boolean,
    }
    read: dict[str, Any] = {"tz": "UTC", "force": False}
    for label, text in given.items():
        with faults.noted(), values.faults_at(f"the part {label}={quoted(text)} is wrong"):
            read[label] = readers[label](text)
    if read.get("force") and "max" not in given:
        faults.add("force=true needs a max to force; add one, or leave force out")
    faults.raise_any()
    return Schedule(
        name,
        source,
        cron=read["cron"],
        lasts=read["for"],
        zone=read["tz"],
        min_count=read.get("min"),
        max_count=read.get("max"),
        force=read["force"],
    )


def _parts_of(source: str, known: tuple[str, ...], example: str, faults: Faults) -> dict[str, str]:
    """Splits a schedule into its parts, by label. It notes each that is unknown, doubled or missing."""
    parts: dict[str, str] = {}
    for part in filter(None, map(str.strip, source.split(";"))):
        label, equals, value = part.partition("=")
        label = label.strip().lower()
        if len(faults.messages) > len(known):
            break  # It is no schedule at all.
        if not equals:
            faults.add(f"the part {quoted(part)} has no '='; write parts as in '{example}'")
        elif label not in known:
            hint = did_you_mean(label, known) or f"; the parts are {', '.join(known)}"
            faults.add(f"the part {quoted(label)} is unknown{hint}")
        elif label in parts:
            faults.add(f"the part {label} is given twice; keep one")
        else:
            parts[label] = value.strip()
    may_be_mistyped = bool(faults.messages)
    for label in ("cron", "for"):
        if label not in parts and not may_be_mistyped:
            faults.add(f"the part {label} is missing; write parts as in '{example}'")
    return parts


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def _zone(name: str) -> str:
    # ZoneInfo takes a name for a path or a module to import, so it gets only names from its own list.
    if zone := _zones().get(re.sub("^(posix|right)/", "", name.lower())):
        return zone
    raise ValueError(f"name a time zone such as Europe/Berlin{did_you_mean(name, _zones().values())}")
