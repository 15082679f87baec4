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
_FIELDS = list(Field)[1:]  # cronsim's first field is the second, which these expressions lack


def split_fields(expression: str) -> list[str]:
    """Returns the five fields of an expression, or raises ValueError."""
    if len(expression) > LONGEST:
        raise ValueError(f"it is over the limit of {LONGEST} characters; use ranges")
    fields = expression.split()
    if len(fields) != 5:
        raise ValueError(_FIVE_FIELDS)
    return fields


def read_cron(expression: str) -> str:
    """Returns the expression as it is. Raises ValueError if it is invalid, or can never match."""
    try:
        cron = _parsed(expression)
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()}; {_FIVE_FIELDS}") from None
    if not _matches_some_date(cron):
        raise ValueError("it matches no date")
    return expression


def _matches_some_date(cron: CronSim) -> bool:
    # Months with the same layout, which is their first weekday and their length, match on the same days.
    examples = {layout: (year, month) for year, month, layout in _MONTHS if month in cron.months}
    for (_, length), (year, month) in examples.items():
        if any(cron.match_day(date(year, month, day)) for day in range(1, length + 1)):
            return True
    return False


@lru_cache(maxsize=4096)
def _parsed(expression: str) -> CronSim:
    fields = []
    for field, terms in zip(_FIELDS, split_fields(expression.upper()), strict=True):
        fields.append(",".join(_unwrapped(field, term) for term in terms.split(",")))
    return CronSim(" ".join(fields), datetime.fromtimestamp(0, UTC))


def _unwrapped(field: Field, term: str) -> str:
    """Turns a range that passes the end of its field, such as SAT-SUN or 22-2, into a list."""
    match = _RANGE.fullmatch(term)
    if not match:
        return term
    first = field.int(match[1])
    last = field.int(match[2])
    if first <= last:
        return term
    step = int(match[3] or 1)
    cycle = range(7) if field is Field.DOW else RANGES[field]  # Sunday is both 0 and 7
    wrapped = [value for value in cycle if value >= first] + [value for value in cycle if value <= last]
    return ",".join(map(str, wrapped[::step]))


@lru_cache(maxsize=8192)
def latest_start(expression: str, zone: str, minute: int) -> float:
    """The last start up to this minute since the epoch, or -inf if there was none for over a year."""
    now = minute * 60
    latest = -inf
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
    """Yields the wall-clock times that match, newest first."""
    cron = _parsed(expression)
    today = until.date()
    hours = sorted(cron.hours, reverse=True)
    minutes = sorted(cron.minutes, reverse=True)
    day = _latest_day(expression, today)
    while day and today - day < _LOOK_BACK:
        last_hour, last_minute = (23, 59) if day < today else (until.hour, until.minute)
        for hour in hours:
            if hour > last_hour:
                continue
            for minute in minutes:
                if hour < last_hour or minute <= last_minute:
                    yield datetime.combine(day, time(hour, minute), until.tzinfo)
        day = _latest_day(expression, day - _DAY)


@lru_cache(maxsize=8192)
def _latest_day(expression: str, until: date) -> date | None:
    cron = _parsed(expression)
    last = until.toordinal()
    days = map(date.fromordinal, range(last, last - _LOOK_BACK.days, -1))
    return next((day for day in days if day.month in cron.months and cron.match_day(day)), None)


def _instants(match: datetime, at_fixed_times: bool) -> list[float]:
    """Returns the moments at which a wall-clock time starts a run.

    As in Debian's cron, a fixed time comes once whatever the clocks do, and a `*` follows them.
    """
    # The two differ only when the clocks change: `first` is the earlier if the time comes twice.
    first = match.timestamp()
    second = match.replace(fold=1).timestamp()
    if first <= second:
        return [first] if at_fixed_times else [first, second]
    if not at_fixed_times:
        return []
    # The clocks skip this time. They jump between its two readings.
    gap = range(int(second), int(first) + 1, 60)
    jump = bisect_left(gap, match, key=lambda moment: datetime.fromtimestamp(moment, match.tzinfo))
    return [gap[jump]]
