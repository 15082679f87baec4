"""The cron of nomad-autoscaler's `schedule` blocks, which is that of the Go library cronexpr, in UTC.

It differs from Debian's cron, which Sherpa's own schedules follow (see cron.py), in ways that cronsim can't
express: `?` is `*`, names may be written in full, `15W` is the weekday nearest the 15th, and a day matches
either day field unless one of the two is a plain `*`.

One thing is not copied. A range may pass the end of its field, as `22-2` and `SAT-SUN` do, and then means
what it says. cronexpr makes nothing of the first, and Saturday alone of the second.
"""

import re
from calendar import SATURDAY, SUNDAY, monthrange
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache, partial
from math import inf
from typing import NamedTuple

from sherpa_py.support.cron import split_fields
from sherpa_py.support.text import quoted

DayRule = Callable[[date], bool]

_DAY = timedelta(days=1)
_CYCLE = 28  # years, after which weekdays fall on the same dates again
_SPAN = re.compile(r"(?P<first>\*|\w+)(?:-(?P<last>\w+))?(?:/0*(?P<step>[1-9][0-9]*))?")
_WILDCARDS = {"*", "?"}


class _Field(NamedTuple):
    title: str
    values: range
    names: tuple[str, ...] = ()

    def value(self, word: str) -> int:
        for value, name in zip(self.values, self.names, strict=False):
            if word in (name, name[:3]):
                return value
        if word.isdecimal() and int(word) in self.values:
            return int(word)
        if word.lstrip("0") == "7" and self is _WEEKDAY:
            return 0
        raise ValueError(f"{quoted(word)} is no {self.title}; write {self.values[0]} to {self.values[-1]}")

    def span(self, term: str) -> list[int]:
        """The values of one entry in a list, such as `5`, `5-20`, `*/2` or `5/2`."""
        if term in _WILDCARDS:
            return list(self.values)
        found = _SPAN.fullmatch(term)
        if not found or term.startswith("*-"):
            raise ValueError(
                f"{quoted(term)} is no {self.title}; write a value, a range or a step, as in */2"
            )
        first = self.values[0] if found["first"] == "*" else self.value(found["first"])
        if not (found["last"] or found["step"]):
            return [first]
        last = self.value(found["last"]) if found["last"] else self.values[-1]
        if self is _WEEKDAY and first == last == 0:
            last = 6  # from Sunday to Sunday, as in 0-7
        size = len(self.values)
        steps = range(0, (last - first) % size + 1, int(found["step"] or 1))
        return [self.values[(self.values.index(first) + step) % size] for step in steps]

    def listed(self, terms: list[str]) -> set[int]:
        return {value for term in terms for value in self.span(term)}


_MINUTE = _Field("minute", range(60))
_HOUR = _Field("hour", range(24))
_DATE = _Field("day of the month", range(1, 32))
_MONTH = _Field(
    "month",
    range(1, 13),
    (
        *("january", "february", "march", "april", "may", "june"),
        *("july", "august", "september", "october", "november", "december"),
    ),
)
_WEEKDAY = _Field(
    "day of the week",
    range(7),
    ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"),
)


class _Cron(NamedTuple):
    minutes: list[int]  # these two are in falling order
    hours: list[int]
    months: set[int]
    days: list[DayRule]  # any one may match


def read_cronexpr(expression: str) -> str:
    """Returns the expression as it is. Raises ValueError if it is invalid, or can never match."""
    if not _latest_day(expression, date(2000 + _CYCLE, 1, 1)):
        raise ValueError("it matches no date")
    return expression


@lru_cache(maxsize=8192)
def latest_match(expression: str, minute: int) -> float:
    """The time of the last match up to this minute since the epoch."""
    now = datetime.fromtimestamp(minute * 60, UTC)
    return next((match.timestamp() for match in _matches_until(expression, now)), -inf)


def _matches_until(expression: str, now: datetime) -> Iterator[datetime]:
    cron = _parsed(expression)
    day = _latest_day(expression, now.date())
    while day:
        hours = [hour for hour in cron.hours if day < now.date() or hour <= now.hour]
        for hour in hours:
            matches = (datetime.combine(day, time(hour, minute), UTC) for minute in cron.minutes)
            yield from (match for match in matches if match <= now)
        day = _latest_day(expression, day - _DAY)


@lru_cache(maxsize=8192)
def _latest_day(expression: str, until: date) -> date | None:
    cron = _parsed(expression)
    months = sorted(cron.months, reverse=True)
    barren = set()  # the shapes of months with no match, so that a cron that never matches is quick too
    for year in range(until.year, until.year - _CYCLE - 1, -1):
        for month in months:
            shape = monthrange(year, month)
            if shape in barren or (year, month) > (until.year, until.month):
                continue
            days = (date(year, month, day) for day in range(shape[1], 0, -1))
            matching = [day for day in days if any(rule(day) for rule in cron.days)]
            if not matching:
                barren.add(shape)
            elif matching[-1] <= until:
                return max(day for day in matching if day <= until)
    return None


@lru_cache(maxsize=4096)
def _parsed(expression: str) -> _Cron:
    minutes, hours, dates, months, weekdays = map(_terms, split_fields(expression.lower()))
    by_date = [_date_rule(term) for term in dates]
    by_weekday = [_weekday_rule(term) for term in weekdays]
    if _WILDCARDS.intersection(dates):
        days = by_weekday
    elif _WILDCARDS.intersection(weekdays):
        days = by_date
    else:
        days = by_date + by_weekday
    return _Cron(
        sorted(_MINUTE.listed(minutes), reverse=True),
        sorted(_HOUR.listed(hours), reverse=True),
        _MONTH.listed(months),
        days,
    )


def _terms(field: str) -> list[str]:
    """cronexpr passes over a stray comma."""
    return [term for term in field.split(",") if term] or [field]


def _date_rule(term: str) -> DayRule:
    if term == "l":
        return lambda day: day.day == _length(day)
    if term == "lw":
        return lambda day: _is_weekday_nearest(_length(day), day)
    if term.endswith("w"):
        return partial(_is_weekday_nearest, _DATE.value(term.removesuffix("w")))
    dates = _DATE.span(term)
    return lambda day: day.day in dates


def _weekday_rule(term: str) -> DayRule:
    if "#" in term:
        name, _, week = term.partition("#")
        if week not in ("1", "2", "3", "4", "5"):
            raise ValueError(f"{quoted(term)} names no week of a month; write #1 to #5")
        weekday = _WEEKDAY.value(name)
        return lambda day: _weekday(day) == weekday and (day.day + 6) // 7 == int(week)
    if term.endswith("l") and term != "l":
        weekday = _WEEKDAY.value(term.removesuffix("l"))
        return lambda day: _weekday(day) == weekday and day.day + 7 > _length(day)
    weekdays = _WEEKDAY.span(term)
    return lambda day: _weekday(day) in weekdays


def _is_weekday_nearest(wanted: int, day: date) -> bool:
    """Whether `day` is the Monday to Friday that is nearest to that date, without leaving the month."""
    length = _length(day)
    if wanted > length:
        return False
    falls_on = day.replace(day=wanted).weekday()
    if falls_on == SATURDAY:
        return day.day == (wanted - 1 if wanted > 1 else wanted + 2)
    if falls_on == SUNDAY:
        return day.day == (wanted + 1 if wanted < length else wanted - 2)
    return day.day == wanted


def _weekday(day: date) -> int:
    """As cron counts them, from Sunday."""
    return day.isoweekday() % 7


def _length(day: date) -> int:
    """The number of days in its month."""
    return monthrange(day.year, day.month)[1]
