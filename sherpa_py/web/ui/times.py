"""Times in the reader's zone.

A page's script names the browser's zone in a cookie. Sentences are made long before anyone reads them, and
give their times as `moment` does, in UTC. So `localized` rewrites each such time in the finished page.
"""

import re
from datetime import UTC, datetime, tzinfo
from functools import cache
from urllib.parse import unquote
from zoneinfo import ZoneInfo, available_timezones

from aiohttp import web
from markupsafe import Markup, escape

from sherpa_py.support.text import printable

ZONE_COOKIE = "sherpa_zone"
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC", re.ASCII)
_known_zones = cache(available_timezones)


def reader_zone(request: web.Request) -> tzinfo:
    """Returns the zone that the browser has named, or else UTC."""
    name = unquote(request.cookies.get(ZONE_COOKIE, ""))
    # ZoneInfo takes a name for a path, so it gets only names from its own list.
    return ZoneInfo(name) if name and name in _known_zones() else UTC


def clock(timestamp: float, form: str = "%H:%M:%S", zone: tzinfo = UTC) -> str:
    """Writes a time in a form of `strftime`. There, %Z gives a name such as CET, or else one like UTC+04."""
    return _written(datetime.fromtimestamp(timestamp, zone), form)


def _written(time: datetime, form: str) -> str:
    name = time.tzname() or ""
    if not name.isalpha():
        name = f"UTC{name}"
    return time.strftime(form.replace("%Z", name))


def localized(text: str, zone: tzinfo) -> str:
    """Returns the text with each time that `moment` wrote given in the zone."""

    def in_the_zone(found: re.Match[str]) -> str:
        try:
            time = datetime.fromisoformat(found[1]).replace(tzinfo=UTC).astimezone(zone)
        except (ValueError, OverflowError):  # A user's text only looks like a time.
            return found[0]
        return _written(time, "%Y-%m-%d %H:%M:%S %Z")

    return text if zone is UTC else _MOMENT.sub(in_the_zone, text)


def verbatim(text: str) -> Markup:
    """Escapes a name or a field's value so that `localized` leaves it alone, even if it holds a time."""
    return Markup(str(escape(printable(text))).replace(" UTC", "&#32;UTC"))
