"""Which columns of a load history hold the time and the load, and in what unit the time is counted.

A column is taken only where its cells or its heading leave no doubt. Otherwise the user is asked.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sherpa_py.simulate.cells import (
    TIME_UNITS,
    is_amount,
    is_clock,
    is_date,
    is_number,
    is_since_epoch,
    is_time,
)
from sherpa_py.support.text import did_you_mean, quoted

Row = tuple[int, list[str]]  # its line, and its cells

SHAPE = "each row needs a time and a load, such as 2024-01-31 08:00:00,120"
_TIME_WORDS = frozenset(("t", "ts", "time", "timestamp", "date", "datetime", "epoch", "unix", "unixtime"))
_FILLER_WORDS = frozenset(("elapsed", "offset", "since", "in", "of", "utc", "stamp"))
_ROW_NUMBERS = frozenset(("#", "id", "index", "row", "unnamed: 0"))


class Sheet(NamedTuple):
    header: list[str]  # empty texts, if the file has none
    rows: list[Row]
    sample: list[str]  # the first row with a time and a load

    def listed(self, columns: Iterable[int]) -> str:
        names = [quoted(self.header[i]) if self.header[i] else str(i + 1) for i in columns]
        return ", ".join(names[:20])


def at(cells: Sequence[str], index: int) -> str:
    """Short rows are not padded: one very wide row would make every other as large."""
    return cells[index] if index < len(cells) else ""


def time_columns(table: Sheet, wanted: Sequence[str]) -> list[int]:
    """One column, or a date's and a clock time's."""
    if wanted:
        every = range(len(table.header))
        return [_named(table, name, every, "--time-column") for name in wanted]
    dates = [i for i, cell in enumerate(table.sample) if is_date(cell)]
    clocks = [i for i, cell in enumerate(table.sample) if is_clock(cell)]
    if dates and clocks and ":" not in table.sample[dates[0]]:
        return [_only_time(table, dates), _only_time(table, clocks)]
    if dates or clocks:
        return [_only_time(table, dates or clocks)]

    numbers = [i for i, cell in enumerate(table.sample) if is_time(cell)]
    by_heading = [i for i, heading in enumerate(table.header) if names_time(heading)]
    by_values = [i for i in numbers if _runs_from_epoch(table, i)]
    if table.header == ["", ""] and by_values != [1]:
        return [0]
    found = by_heading or by_values
    if by_heading and by_values:
        found = [i for i in by_heading if i in by_values]
    if len(found) != 1:
        raise _which_time(table, sorted({*numbers, *by_heading}))
    return found


def _runs_from_epoch(table: Sheet, column: int) -> bool:
    """A load can be as large as a time since the epoch, but it goes both up and down."""
    if not is_since_epoch(table.sample[column]):
        return False
    texts = (at(cells, column) for _, cells in table.rows)
    numbers = [float(text.replace(",", ".")) for text in texts if is_number(text)]
    in_order = sorted(numbers)
    return names_time(table.header[column]) or numbers in (in_order, in_order[::-1])


def _only_time(table: Sheet, columns: Sequence[int]) -> int:
    by_heading = [i for i in columns if names_time(table.header[i])]
    for found in (columns, by_heading):
        if len(found) == 1:
            return found[0]
    raise _which_time(table, columns)


def _which_time(table: Sheet, columns: Sequence[int]) -> ValueError:
    fix = f"choose one with --time-column: {table.listed(columns)}"
    return ValueError(f"it does not show which column holds the time; {fix}")


def _words(heading: str) -> list[str]:
    """Of `time_ms`, `timeMs` or `Time (ms)`, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading[:100])
    return re.findall(r"[^\W_]+", spaced.lower())


def names_time(heading: str) -> bool:
    """True for `minute` and `created_at`, and not for `requests_per_minute` or `response_time`."""
    words = [word for word in _words(heading) if word not in _FILLER_WORDS]
    if heading.startswith("@timestamp") or words[1:] == ["at"]:
        return True
    return bool(words) and all(word in _TIME_WORDS or word in TIME_UNITS for word in words)


def unit_in(heading: str) -> float | None:
    """The unit, in seconds, of a heading such as `time_ms`. Kibana's `@timestamp per hour` names none."""
    words = _words(heading)
    if "per" in words:
        return None
    # The first, since `minute_of_day` counts minutes.
    return next((TIME_UNITS[word] for word in words if word in TIME_UNITS), None)


def load_column(table: Sheet, of_time: Sequence[int], wanted: str | None) -> int:
    others = [i for i in range(len(table.header)) if i not in of_time]
    if wanted is not None:
        return _named(table, wanted, others, "--column")
    seen = set(of_time)
    for _, cells in table.rows:
        seen.update(i for i, cell in enumerate(cells) if i not in seen and is_amount(cell))
    numeric = [i for i in others if i in seen and not _numbers_the_rows(table, i)]
    if len(numeric) == 1:
        return numeric[0]
    if not numeric:
        raise ValueError(f"line {table.rows[0][0]}: no column holds a load; {SHAPE}")
    raise ValueError(f"several columns hold numbers; choose one with --column: {table.listed(numeric)}")


def _numbers_the_rows(table: Sheet, column: int) -> bool:
    is_unnamed_first = column == 0 and not table.header[0] and any(table.header)
    return is_unnamed_first or table.header[column].lower() in _ROW_NUMBERS


def _named(table: Sheet, wanted: str, among: Sequence[int], flag: str) -> int:
    """By its heading, or its number from 1."""
    header, name = table.header, unicodedata.normalize("NFKC", wanted).strip()
    found = (
        [i for i in among if header[i] == name]
        or [i for i in among if header[i].casefold() == name.casefold()]
        or [i for i in among if str(i + 1) == name]
    )
    if len(found) > 1:
        numbers = " or ".join(str(i + 1) for i in found)
        raise ValueError(f"several columns are called {quoted(name)}; give {flag} {numbers}")
    if not found:
        hint = did_you_mean(name, (header[i] for i in among)) or f"; choose from {table.listed(among)}"
        raise ValueError(f"it has no column {quoted(name)} for {flag}{hint}")
    return found[0]
