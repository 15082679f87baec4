"""Which columns of a load history hold the time and the load, and in what unit the time is counted.

A column is taken only where its cells or its heading leave no doubt. Otherwise the user is asked.
"""

import re
import unicodedata
from collections.abc import Sequence

from sherpa_py.simulate.amounts import is_amount
from sherpa_py.simulate.sheet import SHAPE, Sheet
from sherpa_py.simulate.times import TIME_UNITS, is_clock, is_date, is_number, is_since_epoch, is_time
from sherpa_py.support.text import did_you_mean, quoted

_TIME_WORDS = frozenset(("t", "ts", "time", "timestamp", "date", "datetime", "epoch", "unix", "unixtime"))
_FILLER_WORDS = frozenset(("elapsed", "offset", "since", "in", "of", "utc", "stamp"))
_ROW_NUMBERS = frozenset(("#", "id", "index", "row", "unnamed: 0"))


def time_columns(sheet: Sheet, wanted: Sequence[str]) -> list[int]:
    """Returns the time's one column, or those of a date and a clock time. `wanted` are the user's names."""
    if wanted:
        every = range(len(sheet.header))
        return [_named(sheet, name, every, "--time-column") for name in wanted]
    dates = [i for i, cell in enumerate(sheet.sample) if is_date(cell)]
    clocks = [i for i, cell in enumerate(sheet.sample) if is_clock(cell)]
    date_lacks_a_clock = bool(dates) and ":" not in sheet.sample[dates[0]]
    if date_lacks_a_clock and clocks:
        return [_only_time(sheet, dates), _only_time(sheet, clocks)]
    if dates or clocks:
        return [_only_time(sheet, dates or clocks)]
    return [_time_among_numbers(sheet)]


def _time_among_numbers(sheet: Sheet) -> int:
    """Finds the time in a file that holds no dates, by its heading and by its values."""
    numbers = [i for i, cell in enumerate(sheet.sample) if is_time(cell)]
    by_heading = [i for i, heading in enumerate(sheet.header) if names_time(heading)]
    by_values = [i for i in numbers if _runs_from_epoch(sheet, i)]
    if sheet.header == ["", ""] and by_values != [1]:
        return 0  # Two columns without a header are a time and a load.
    found = by_heading or by_values
    if by_heading and by_values:
        found = [i for i in by_heading if i in by_values]
    if len(found) != 1:
        raise _which_time(sheet, sorted({*numbers, *by_heading}))
    return found[0]


def _runs_from_epoch(sheet: Sheet, column: int) -> bool:
    """Whether a column counts from the epoch. A load can be as large, but it goes both up and down."""
    if not is_since_epoch(sheet.sample[column]):
        return False
    texts = (row.at(column) for row in sheet.rows)
    numbers = [float(text.replace(",", ".")) for text in texts if is_number(text)]
    in_order = sorted(numbers)
    return names_time(sheet.header[column]) or numbers in (in_order, in_order[::-1])


def _only_time(sheet: Sheet, columns: Sequence[int]) -> int:
    by_heading = [i for i in columns if names_time(sheet.header[i])]
    for found in (columns, by_heading):
        if len(found) == 1:
            return found[0]
    raise _which_time(sheet, columns)


def _which_time(sheet: Sheet, columns: Sequence[int]) -> ValueError:
    fix = f"choose one with --time-column: {sheet.listed(columns)}"
    return ValueError(f"it does not show which column holds the time; {fix}")


def words_of(heading: str) -> list[str]:
    """Splits a heading such as `time_ms`, `timeMs` or `Time (ms)` into words in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading[:100])
    return re.findall(r"[^\W_]+", spaced.lower())


def names_time(heading: str) -> bool:
    """True for `minute` and `created_at`, and not for `requests_per_minute` or `response_time`."""
    words = [word for word in words_of(heading) if word not in _FILLER_WORDS]
    if heading.startswith("@timestamp") or words[1:] == ["at"]:
        return True
    return bool(words) and all(word in _TIME_WORDS or word in TIME_UNITS for word in words)


def unit_in(heading: str) -> float | None:
    """The unit, in seconds, of a heading such as `time_ms`. Kibana's `@timestamp per hour` names none."""
    words = words_of(heading)
    if "per" in words:
        return None
    # The first, since `minute_of_day` counts minutes.
    return next((TIME_UNITS[word] for word in words if word in TIME_UNITS), None)


def load_column(sheet: Sheet, of_time: Sequence[int], wanted: str | None) -> int:
    """Returns the column that the user names, or else the only other one that holds numbers."""
    others = [i for i in range(len(sheet.header)) if i not in of_time]
    if wanted is not None:
        return _named(sheet, wanted, others, "--column")
    seen = set(of_time)
    for _, cells in sheet.rows:
        seen.update(i for i, cell in enumerate(cells) if i not in seen and is_amount(cell))
    numeric = [i for i in others if i in seen and not _numbers_the_rows(sheet, i)]
    if len(numeric) == 1:
        return numeric[0]
    if not numeric:
        raise ValueError(f"line {sheet.rows[0].line}: no column holds a load; {SHAPE}")
    raise ValueError(f"several columns hold numbers; choose one with --column: {sheet.listed(numeric)}")


def _numbers_the_rows(sheet: Sheet, column: int) -> bool:
    is_unnamed_first = column == 0 and not sheet.header[0] and any(sheet.header)
    return is_unnamed_first or sheet.header[column].lower() in _ROW_NUMBERS


def _named(sheet: Sheet, wanted: str, among: Sequence[int], flag: str) -> int:
    """Finds the column that a flag names, by its heading or by its number from 1."""
    header = [unicodedata.normalize("NFKC", heading) for heading in sheet.header]
    name = unicodedata.normalize("NFKC", wanted).strip()
    found = (
        [i for i in among if header[i] == name]
        or [i for i in among if header[i].casefold() == name.casefold()]
        or [i for i in among if str(i + 1) == name]
    )
    if len(found) > 1:
        numbers = " or ".join(str(i + 1) for i in found)
        raise ValueError(f"several columns are called {quoted(name)}; give {flag} {numbers}")
    if not found:
        hint = did_you_mean(name, (header[i] for i in among)) or f"; choose from {sheet.listed(among)}"
        raise ValueError(f"it has no column {quoted(name)} for {flag}{hint}")
    return found[0]
