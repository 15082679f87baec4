"""Times and amounts as exports spell them. A column is read as a whole, so that its clear cells settle
the doubtful ones."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import accumulate, pairwise

from dateutil import parser

from sherpa_py.support.text import quoted

Cell = tuple[int, str]  # its line, and its text

LARGEST = 1e18
_EPOCH = datetime.fromtimestamp(0, UTC)
LAST_TIME = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
_GAPS = frozenset(
    ("", "-", "\N{EN DASH}", "\N{EM DASH}", "null", "none", "nan", "na", "n/a", "#n/a", "undefined")
) | {"(empty)", "(null)"}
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
_MULTIPLES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9}

_BARE = re.compile(r"\d{1,20}([.,]\d+)?([eE]\+?\d\d?)?")
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?")
# Only shapes, to find the column and the order of day and month: dateutil takes 200 or "5 h" for a time too.
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*+([ap]\.?m\.?)?\s*+(utc|gmt)?\s*+(z|[+-][\d:]{1,6})?")
_BASIC = re.compile(r"(\d{8}t)?\d\d(\d\d(\d\d(\.\d{1,9})?)?)?(z|[+-][\d:]{1,6})?")  # ISO 8601 without colons
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d\d?|[a-z]{3,9})"
    r"(?:st|nd|rd|th)?[-/.,]? ?(?<=\D)(\d{1,4})(?:(?:t|,? ++(?:at |@ )?|:(?=\d+:))(.+))?"
)
_SECONDS = re.compile(r"(?<=\d:\d\d)(?<!\d{3}:\d\d):([0-5]\d(?:[.,]\d+)?)(?![\d:])")
_AMOUNT = re.compile(r"([+-]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?) ?(Mil|Bil|[kKM](?![a-zA-Z]))? ?([a-zA-Z/]*|%)")
_GROUPING = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}_](?=\d{3}(?!\d))")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{2,3}})*\{mark}\d{{3}}") for mark in ".,"}


def fault(cell: Cell, problem: str) -> ValueError:
    return ValueError(f"line {cell[0]}: {quoted(cell[1])} {problem}")


def is_gap(text: str) -> bool:
    return text.lower() in _GAPS


def is_amount(text: str) -> bool:
    return bool(_AMOUNT.fullmatch(_GROUPING.sub("", text)))


def is_clock(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text.lower()))


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text.lower()) or re.fullmatch(r"\d{8}T[\dZ.+-]+", text))


def is_time(text: str) -> bool:
    return bool(_BARE.fullmatch(text)) or is_date(text) or is_clock(text)


def is_number(text: str) -> bool:
    """One that could count units of time."""
    return bool(_BARE.fullmatch(text))


def is_since_epoch(text: str) -> bool:
    """Whether it is a number of seconds, or of a smaller unit, from 1970 to between 1990 and 2100."""
    if not is_number(text):
        return False
    return bool(_COMPACT.fullmatch(text)) or 6.3e8 < _since_epoch(_number(text)) < 4.1e9


def has_dotted_date(text: str) -> bool:
    date = _DATE.fullmatch(text.lower())
    return bool(date and date[2] == ".")


def read_times(cells: Sequence[Cell], day_first: bool | None) -> list[float]:
    """Seconds since the epoch, from dates, clock times or such counts. A time without an offset is UTC."""
    if all(_COMPACT.fullmatch(text) for _, text in cells):
        cells = [(line, f"{text[:8]}T{text[8:] or '00'}") for line, text in cells]
    if day_first is None:
        day_first = _day_first(cells)
    times = [_counted(cell) if is_number(cell[1]) else _dated(cell, day_first) for cell in cells]
    if all(is_clock(text) for _, text in cells):
        return _over_midnight(cells, times)
    return times


def read_offsets(cells: Sequence[Cell], unit: float) -> list[float]:
    """Seconds, from numbers of a known unit."""
    for cell in cells:
        if not is_number(cell[1]):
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
    """Milli-, micro- and nanoseconds since the epoch each have three more digits."""
    return number / next((unit for unit in (1e9, 1e6, 1e3) if number >= 1e8 * unit), 1)


def _counted(cell: Cell) -> float:
    time = _since_epoch(_number(cell[1]))
    if time > LAST_TIME:
        raise fault(cell, "is too large for a time since the epoch")
    return time


def _over_midnight(cells: Sequence[Cell], times: list[float]) -> list[float]:
    """Clock times have no day, so only the order of the rows can tell where a new one begins."""
    if times == sorted(times):
        return times
    # Each step is taken the short way round the clock.
    steps = [(later - time + _DAY / 2) % _DAY - _DAY / 2 for time, later in pairwise(times)]
    forward = sum(steps) > 0
    for cell, step in zip(cells[1:], steps, strict=True):
        if step == -_DAY / 2 or (step and (step > 0) != forward):
            raise fault(cell, "is out of order or on another day, and has no date to tell which; add dates")
    unwound = list(accumulate(steps, initial=times[0]))
    days_before = min(unwound) // _DAY
    return [time - days_before * _DAY for time in unwound]


def _day_first(cells: Sequence[Cell]) -> bool:
    """The order in dates such as 01/02/2024."""
    doubtful = None
    for cell in cells:
        match = _DATE.fullmatch(cell[1].lower())
        if match and len(match[1]) <= 2 and match[3].isdigit():
            first, second = int(match[1]), int(match[3])
            if match[2] == "." or max(first, second) > 12:
                return second <= 12
            doubtful = doubtful or (cell if first != second else None)
    if doubtful:
        raise fault(doubtful, "could have the day or the month first; give --dates day-first or month-first")
    return True


def _dated(cell: Cell, day_first: bool) -> float:
    # dateutil is slow, so it is asked once for each minute.
    before, seconds, after = [*_SECONDS.split(cell[1].lower(), 1), "0", ""][:3]
    try:
        time = _minute(before + after, day_first) + float(seconds.replace(",", "."))
    except (ValueError, ArithmeticError):
        raise fault(cell, "is not a time; write 2024-01-31 08:00:00, or seconds since the epoch") from None
    if not -_DAY < time < LAST_TIME:
        raise fault(cell, "is out of range; check its year")
    return time


@lru_cache(maxsize=16)
def _minute(text: str, day_first: bool) -> float:
    date = _DATE.fullmatch(text)
    day, clock = (text[: date.end(4)], date[5] or "0:00") if date else ("", text)
    if not (_CLOCK.fullmatch(clock) or _BASIC.fullmatch(clock)):
        raise ValueError(text)
    day_first = bool(day_first and date and len(date[1]) <= 2)
    clock = re.sub("utc|gmt", "", clock)  # dateutil takes GMT+1 for an hour west
    moment = parser.parse(f"{day} {clock}", default=_EPOCH, dayfirst=day_first)
    # It swaps a day and a month that don't fit, but a column has one order.
    month = date and (date[1] + date[3]).isdigit() and date[3 if day_first or len(date[1]) > 2 else 1]
    if month and int(month) != moment.month:
        raise ValueError(text)
    return moment.timestamp()


def read_amounts(cells: Sequence[Cell], decimal: str | None, continental: bool) -> list[float]:
    """`decimal` is the mark that the user named. In a `continental` file a point may well mark thousands."""
    parts = []
    for cell in cells:
        if not (match := _AMOUNT.fullmatch(_GROUPING.sub("", cell[1]))):
            raise fault(cell, "is not a number; write one such as 120.5, or leave the cell empty")
        parts.append(match.groups(""))
    decimal = decimal or _decimal_mark(cells, [digits for digits, _, _ in parts], continental)
    thousands = "," if decimal == "." else "."
    amounts = []
    for cell, (digits, multiple, unit) in zip(cells, parts, strict=True):
        whole, mark, fraction = digits.partition(decimal)
        if _GROUPED[thousands].fullmatch(whole):
            whole = whole.replace(thousands, "")
        if thousands in whole + fraction or decimal in fraction:
            raise fault(cell, f"does not fit a column whose decimal mark is {quoted(decimal)}; use one style")
        if unit != parts[0][2]:
            raise fault(cell, f"has another unit than line {cells[0][0]}; export plain numbers")
        amount = float(f"{whole}{'.' if mark else ''}{fraction}") * _MULTIPLES[multiple]
        if not 0 <= amount <= LARGEST:
            raise fault(cell, f"can't be a load; write a number from 0 to {LARGEST:g}")
        amounts.append(amount)
    return amounts


def _decimal_mark(cells: Sequence[Cell], numbers: Sequence[str], continental: bool) -> str:
    """The first number that can be read in only one way settles it."""
    doubtful = []
    for cell, number in zip(cells, numbers, strict=True):
        marks = [mark for mark in number if mark in ".,"]
        if len(marks) > 1 and len(set(marks)) == 1:
            return "," if marks[0] == "." else "."
        if marks and not _GROUPED[marks[-1]].fullmatch(number):
            return marks[-1]
        if marks:
            doubtful.append(cell)
    # A program that prints three decimals prints them for every number, so 1.200 never stands beside 950.
    three_decimals = all("." in number or number == "0" for number in numbers)
    if doubtful and (continental or not three_decimals):
        raise fault(doubtful[0], "could mark thousands or decimals; give --decimal point or --decimal comma")
    return "."
