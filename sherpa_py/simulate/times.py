"""Times as exports spell them: dates, clock times, and counts since the epoch or from 0.

dateutil reads each date. The patterns here only tell a cell's shape, which it can't: it takes `200`, `May`
or `5 h` for a time, and picks the order of day and month anew for each cell. Here a column is read as a
whole, so that its clear cells settle the doubtful ones.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import accumulate, pairwise

from dateutil import parser

from sherpa_py.simulate.cells import Cell, fault

_EPOCH = datetime.fromtimestamp(0, UTC)
LAST_TIME = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
_DAY = 86400
# In seconds, by the words for them in a heading or after --time-unit.
TIME_UNITS: dict[str, float] = {
    **dict.fromkeys(("ns", "nanos", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s", "micros", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), _DAY),
    **dict.fromkeys(("week", "weeks"), 7 * _DAY),
}

_BARE = re.compile(r"\d{1,20}([.,]\d+)?([eE]\+?\d\d?)?")  # 1706688000 or 1.5e9
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?")  # 20240131 or 202401310800

# The rest are for text in lower case.
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*+([ap]\.?m\.?)?\s*+(utc|gmt)?\s*+(z|[+-][\d:]{1,6})?")
_BASIC = re.compile(r"(\d{8}t)?\d\d(\d\d(\d\d(\.\d{1,9})?)?)?(z|[+-][\d:]{1,6})?")  # ISO 8601 without colons
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?P<separator>[-/. ]) ?"
    r"(?P<second>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,]? ?"
    r"(?<=\D)(?P<third>\d{1,4})"
    r"(?:(?:t|,? ++(?:at |@ )?|:(?=\d+:))(?P<clock>.+))?"
)
_SECONDS = re.compile(r"(?<=\d:\d\d)(?<!\d{3}:\d\d):(?P<seconds>[0-5]\d(?:[.,]\d+)?)(?![\d:])")


def is_clock(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text.lower()))


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text.lower()) or re.fullmatch(r"\d{8}T[\dZ.+-]+", text))


def is_time(text: str) -> bool:
    return bool(_BARE.fullmatch(text)) or is_date(text) or is_clock(text)


def is_number(text: str) -> bool:
    """Whether the text is a number that could count units of time."""
    return bool(_BARE.fullmatch(text))


def is_since_epoch(text: str) -> bool:
    """Whether it is a number of seconds, or of a smaller unit, from 1970 to between 1990 and 2100."""
    if not is_number(text):
        return False
    return bool(_COMPACT.fullmatch(text)) or 6.3e8 < _since_epoch(_number(text)) < 4.1e9


def has_dotted_date(text: str) -> bool:
    date = _DATE.fullmatch(text.lower())
    return bool(date and date["separator"] == ".")


def read_times(cells: Sequence[Cell], day_first: bool | None) -> list[float]:
    """Reads dates, clock times or counts as seconds since the epoch. A time without an offset is UTC."""
    if all(_COMPACT.fullmatch(cell.text) for cell in cells):
        cells = [Cell(line, f"{text[:8]}T{text[8:] or '00'}") for line, text in cells]
    if day_first is None:
        day_first = _day_first(cells)
    times = [_counted(cell) if is_number(cell.text) else _dated(cell, day_first) for cell in cells]
    if all(is_clock(cell.text) for cell in cells):
        return _over_midnight(cells, times)
    return times


def read_offsets(cells: Sequence[Cell], unit: float) -> list[float]:
    """Reads numbers of a known unit as seconds."""
    for cell in cells:
        if not is_number(cell.text):
            raise fault(cell, "is not a number, so --time-unit does not apply; leave that out, or mend it")
    # Dividing by 1000 is exact where multiplying by 0.001 is not.
    times = [_number(text) * max(unit, 1) / round(1 / min(unit, 1)) for _, text in cells]
    for cell, time in zip(cells, times, strict=True):
        if time > LAST_TIME:
            raise fault(cell, "is too large for a time in that unit; give the right one with --time-unit")
    return times


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _since_epoch(number: float) -> float:
    """Returns a count as seconds. Milli-, micro- and nanoseconds each have three more digits."""
    return number / next((unit for unit in (1e9, 1e6, 1e3) if number >= 1e8 * unit), 1)


def _counted(cell: Cell) -> float:
    time = _since_epoch(_number(cell.text))
    if time > LAST_TIME:
        raise fault(cell, "is too large for a time since the epoch")
    return time


def _over_midnight(cells: Sequence[Cell], times: list[float]) -> list[float]:
    """Gives clock times their days. Only the order of the rows can tell where a new one begins."""
    if times == sorted(times):
        return times
    # Each step is taken the short way round the clock.
    steps = [(later - time + _DAY / 2) % _DAY - _DAY / 2 for time, later in pairwise(times)]
    forward = sum(steps) > 0
    for cell, step in zip(cells[1:], steps, strict=True):
        could_go_either_way = step == -_DAY / 2
        goes_against_the_rest = step != 0 and (step > 0) != forward
        if could_go_either_way or goes_against_the_rest:
            raise fault(cell, "is out of order or on another day, and has no date to tell which; add dates")
    unwound = list(accumulate(steps, initial=times[0]))
    days_before = min(unwound) // _DAY
    return [time - days_before * _DAY for time in unwound]


def _day_first(cells: Sequence[Cell]) -> bool:
    """Whether dates such as 01/02/2024 have the day first. The first that can have one order settles it."""
    doubtful = []
    for cell in cells:
        date = _DATE.fullmatch(cell.text.lower())
        if not date or not _has_day_and_month_first(date):
            continue
        first = int(date["first"])
        second = int(date["second"])
        if date["separator"] == "." or max(first, second) > 12:
            return second <= 12
        if first != second:
            doubtful.append(cell)
    if doubtful:
        problem = "could have the day or the month first; give --dates day-first or month-first"
        raise fault(doubtful[0], problem)
    return True


def _has_day_and_month_first(date: re.Match[str]) -> bool:
    """Whether a date starts with two numbers that are not its year."""
    return len(date["first"]) <= 2 and date["second"].isdigit()


def _dated(cell: Cell, day_first: bool) -> float:
    # dateutil is slow, so the seconds are taken out, and it is asked once for each minute.
    text = cell.text.lower()
    seconds = 0.0
    found = _SECONDS.search(text)
    if found:
        seconds = _number(found["seconds"])
        text = text[: found.start()] + text[found.end() :]
    try:
        time = _minute(text, day_first) + seconds
    except (ValueError, ArithmeticError):
        raise fault(cell, "is not a time; write 2024-01-31 08:00:00, or seconds since the epoch") from None
    if not -_DAY < time < LAST_TIME:
        raise fault(cell, "is out of range; check its year")
    return time


@lru_cache(maxsize=2**15)  # three weeks of minutes, which a table of use repeats for each task
def _minute(text: str, day_first: bool) -> float:
    """Reads a date, a clock time or both. Raises ValueError."""
    date = _DATE.fullmatch(text)
    if not date:
        return _parsed("", text, day_first=False).timestamp()
    starts_with_a_short_number = len(date["first"]) <= 2
    day_first = day_first and starts_with_a_short_number
    moment = _parsed(text[: date.end("third")], date["clock"] or "0:00", day_first)
    # dateutil swaps a day and a month that don't fit, but a column has one order.
    if date["first"].isdigit() and date["second"].isdigit():
        month_first = starts_with_a_short_number and not day_first
        month = date["first"] if month_first else date["second"]
        if int(month) != moment.month:
            raise ValueError(text)
    return moment.timestamp()


def _parsed(day: str, clock: str, day_first: bool) -> datetime:
    if not (_CLOCK.fullmatch(clock) or _BASIC.fullmatch(clock)):
        raise ValueError(clock)
    clock = re.sub("utc|gmt", "", clock)  # dateutil takes GMT+1 for an hour west
    return parser.parse(f"{day} {clock}", default=_EPOCH, dayfirst=day_first)
