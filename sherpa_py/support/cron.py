"""When a cron expression last matched.

cronsim parses the expression and says which days match. Its own search is not used: it may walk through fifty
years, and in the hour that a clock change repeats it yields starts that are out of order. Here the matching
wall-clock times are listed newest first, for a year at most, and each is then placed in its time zone.
"""

import re
from bisect import bisect_left
from calendar import monthrange
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from math import inf
from zoneinfo import ZoneInfo

from cronsim.cronsim import RANGES, CronSim, CronSimError, Field

LONGEST = 500  # characters; every value of every field, spelt out, takes fewer
_FIVE_FIELDS = "write five fields: minute, hour, day of month, month, day of week"
_DAY = timedelta(days=1)
_LOOK_BACK = 368 * _DAY
_RANGE = re.compile(r"(\w+)-(\w+)(?:/0*([1-9][0-9]*))?")
# Weekdays fall on the same dates again after 28 years.
_MONTHS = [(year, month, monthrange(year, month)) for year in range(2000, 2028) for month in range(1, 13)]


def split_fields(expression: str) -> list[str]:
    """Raises ValueError unless there are five."""
    if len(expression) > LONGEST:
        raise ValueError(f"it is over the limit of {LONGEST} characters; use ranges")
    if len(expression.split()) != 5:
        raise ValueError(_FIVE_FIELDS)
    return expression.split()


def read_cron(expression: str) -> str:
    try:
        cron = _parsed(expression)
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()}; {_FIVE_FIELDS}") from None
    layouts = {layout: (year, month) for year, month, layout in _MONTHS if month in cron.months}
    days = (date(*month, day + 1) for (_, length), month in layouts.items() for day in range(length))
    if not any(map(cron.match_day, days)):
        raise ValueError("it matches no date")
    return expression


@lru_cache(maxsize=4096)
def _parsed(expression: str) -> CronSim:
    fields = zip(list(Field)[1:], split_fields(expression.upper()), strict=True)
    plain = (",".join(_unwrapped(field, term) for term in terms.split(",")) for field, terms in fields)
    return CronSim(" ".join(plain), datetime.fromtimestamp(0, UTC))


def _unwrapped(field: Field, term: str) -> str:
    """A range that passes the end of its field, such as SAT-SUN or 22-2, as a list."""
    if not (match := _RANGE.fullmatch(term)) or (first := field.int(match[1])) <= (
        last := field.int(match[2])
    ):
        return term
    cycle = range(7) if field is Field.DOW else RANGES[field]  # Sunday is both 0 and 7
    wrapped = [value for value in cycle if value >= first] + [value for value in cycle if value <= last]
    return ",".join(map(str, wrapped[:: int(match[3] or 1)]))


@lru_cache(maxsize=8192)
def latest_start(expression: str, zone: str, minute: int) -> float:
    """The last start up to this minute since the epoch, or -inf if there was none for over a year."""
    now, latest = minute * 60, -inf
    local = datetime.fromtimestamp(now, ZoneInfo(zone))
    # While an hour repeats, later times on the clock have already been.
    repeated = timedelta(seconds=now - local.replace(fold=0).timestamp())
    at_fixed_times = not any(field.startswith("*") for field in expression.split()[:2])
    for match in _matches_until(expression, local + repeated):
        starts = _instants(match, at_fixed_times)
        latest = max([latest, *(start for start in starts if start <= now)])
        if starts and latest >= starts[-1]:
            break
    return latest


def _matches_until(expression: str, until: datetime) -> Iterator[datetime]:
    cron, today = _parsed(expression), until.date()
    hours, minutes = sorted(cron.hours, reverse=True), sorted(cron.minutes, reverse=True)
    day = _latest_day(expression, today)
    while day and today - day < _LOOK_BACK:
        for hour in hours:
            for minute in minutes if day < today or hour <= until.hour else ():
                if day < today or (hour, minute) <= (until.hour, until.minute):
                    yield datetime.combine(day, time(hour, minute), until.tzinfo)
        day = _latest_day(expression, day - _DAY)


@lru_cache(maxsize=8192)
def _latest_day(expression: str, until: date) -> date | None:
    cron, last = _parsed(expression), until.toordinal()
    days = map(date.fromordinal, range(last, last - _LOOK_BACK.days, -1))
    return next((day for day in days if day.month in cron.months and cron.match_day(day)), None)


def _instants(match: datetime, at_fixed_times: bool) -> list[float]:
    """As in Debian's cron, a fixed time comes once whatever the clocks do, and a `*` follows them."""
    first, second = match.timestamp(), match.replace(fold=1).timestamp()
    if first <= second:
        return [first] if at_fixed_times else [first, second]
    if not at_fixed_times:
        return []
    # The clocks skip this time. They jump between its two readings.
    gap = range(int(second), int(first) + 1, 60)
    return [gap[bisect_left(gap, match, key=lambda moment: datetime.fromtimestamp(moment, match.tzinfo))]]
