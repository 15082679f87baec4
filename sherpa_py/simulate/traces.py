"""Reading a load history from CSV as people export it, or from Prometheus. A fault is a ValueError."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from itertools import islice, pairwise

from sherpa_py.signals.ranges import Recorded, read_reply
from sherpa_py.simulate.cells import (
    LARGEST,
    LAST_TIME,
    Cell,
    fault,
    is_amount,
    is_clock,
    is_date,
    is_gap,
    is_time,
    read_amounts,
    read_times,
)
from sherpa_py.simulate.plant import Trace
from sherpa_py.support.files import decoded
from sherpa_py.support.text import did_you_mean, duration, moment, quoted

Row = tuple[int, list[str]]  # its line, and its cells

LONGEST = 3 * 366 * 86400
_SNIFFED_ROWS, _MOST_EMPTY_ROWS = 200, 20_000
_DELIMITERS = "\t;,| "
_TIME_NAME = re.compile(r"_?(time.*|date.*|ts|t|epoch.*|unix.*|seconds?|secs?)", re.IGNORECASE)
_HEADINGS = frozenset(("time", "timestamp", "date", "datetime", "seconds"))
_SHAPE = "each row needs a time and a load, such as 2024-01-31 08:00:00,120"


def read_trace(data: bytes, column: str | None = None, day_first: bool | None = None) -> Trace:
    """`column` is the name of the load's column, or its number from 1. `day_first` settles 01/02/2024."""
    text = decoded(data)
    if re.match(r"\s*\{", text):
        return from_series(read_reply(text), column)
    text = _plain(text)
    delimiter = _delimiter(text)
    header, rows = _split(_rows(text, delimiter))
    clocks = _time_columns(header, rows)
    index = _load_column(header, rows, clocks, column)

    # A gap may be a row that is missing or one whose load is; both are bridged.
    rows = [(line, cells) for line, cells in rows if not is_gap(_at(cells, index))]
    if len(rows) < 2:
        raise ValueError(f"it has fewer than two samples; {_SHAPE}")
    stamps = [(line, " ".join(_at(cells, i) for i in clocks)) for line, cells in rows]
    times = read_times(stamps, day_first)
    loads = read_amounts([(line, cells[index]) for line, cells in rows], delimiter)
    return _ordered(sorted(zip(times, stamps, loads, strict=True)))


def from_series(recorded: Recorded, column: str | None) -> Trace:
    """`column` is a series' number from 1, one of its labels' values, or `label=value`."""
    names = list(recorded)
    if column is not None:
        wanted = f"{column.strip().replace(chr(34), '').strip('{}')},"
        labelled = [name for name in names if f",{wanted}" in f",{name}," or f"={wanted}" in f"{name},"]
        names = labelled or [name for number, name in enumerate(names, 1) if str(number) == column.strip()]
    if not recorded:
        raise ValueError("the query's result is empty; check the query and its time range")
    if len(names) != 1:
        listed = ", ".join(f"{n} {quoted(name, 200)}" for n, name in enumerate(list(recorded)[:20], 1))
        problem = "it has several series" if names else f"it has no series {quoted(column)}"
        raise ValueError(f"{problem}; add them up with sum(), or choose one with --column: {listed}")
    loads = dict(sorted(recorded[names[0]]))
    if len(loads) < 2:
        raise ValueError("it has fewer than two samples; ask for a longer range")
    trace = Trace(tuple(loads), tuple(loads.values()))
    if trace.seconds > LONGEST or not 0 <= trace.times[0] < LAST_TIME:
        raise ValueError("its times must be seconds since the epoch, and span three years at most")
    for time, load in loads.items():
        if not 0 <= load <= LARGEST:
            raise ValueError(f"{load:g} at {moment(time)} can't be a load, which is from 0 to {LARGEST:g}")
    return trace


def _delimiter(text: str) -> str:
    """An export has rows without a value where its series did not exist, so its start may not show it."""
    lines = text.split("\n")
    spots = ["\n".join(lines[at:][:_SNIFFED_ROWS]) for at in {0, len(lines) // 2, -_SNIFFED_ROWS}]
    for parts, most in ((spots, _SNIFFED_ROWS), ([text], _MOST_EMPTY_ROWS)):
        found = {
            d: [c for part in parts for _, c in _rows(part, d, most) if _is_data(c)] for d in _DELIMITERS
        }
        # A date and a clock time alone look like two cells between spaces.
        loaded = {d: sum(any(map(is_amount, cells)) for cells in rows) for d, rows in found.items()}
        if any(loaded.values()):
            break
    return max(found, key=lambda d: (loaded[d], len(found[d])))


def _at(cells: Sequence[str], index: int) -> str:
    """Short rows are not padded: one very wide row would make every other as large."""
    return cells[index] if index < len(cells) else ""


def _plain(text: str) -> str:
    # This turns no-break spaces and full-width digits into plain ones.
    text = unicodedata.normalize("NFKC", text)
    return re.sub("[\ufeff\u200b\u200e\u200f\x1a]", "", text).replace("\N{MINUS SIGN}", "-")


def _rows(text: str, delimiter: str, most: int | None = None) -> list[Row]:
    """With `most`, a trial of this delimiter on the first rows, which may fail quietly."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    line = 1
    try:
        for raw in islice(reader, most):
            cells = [cell.strip().strip("'") for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (cells[0].startswith("#") and rows and _is_data(rows[-1][1])):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        if not most:
            raise ValueError(f"line {line}: it is not valid CSV ({error}); check its quotes") from None
    return rows


def _is_header(cells: Sequence[str]) -> bool:
    """Other headings may look like loads: Grafana names a series for its label, such as 200 or 5xx."""
    return any(cell.lower() in _HEADINGS for cell in cells)


def _is_data(cells: Sequence[str]) -> bool:
    if _is_header(cells):
        return False
    filled = [cell for cell in cells if cell]
    readable = [cell for cell in filled if is_time(cell) or is_amount(cell)]
    return len(readable) >= 2 and any(map(is_time, readable)) and not filled[0].startswith("#")


def _split(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The columns' names, empty where there are none, and the rows below them."""
    first = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells)), None)
    if first is None:
        if not rows:
            raise ValueError(f"it is empty; {_SHAPE}")
        line, cells = rows[min(1, len(rows) - 1)]
        raise fault((line, ",".join(cells)), f"is not a sample, nor is any other line; {_SHAPE}")
    # Rows with a bad or missing cell may come first, and must not pass for titles.
    while first and _is_part_of_data(rows[first - 1][1], rows[first][1]):
        first -= 1
    above = [cells for _, cells in rows[:first] if len(cells) > 1 and not cells[0].startswith("sep=")]
    header = above[-1] if above else []
    rows = [(line, cells) for line, cells in rows[first:] if cells != header and not cells[0].startswith("#")]
    width = len(header) or max(len(cells) for _, cells in rows)
    for line, cells in rows:
        if len(cells) > width:
            raise ValueError(
                f"line {line}: it has {len(cells)} cells under {width} headings; "
                "name every column, and put quotes around numbers that hold a comma"
            )
    return header or [""] * width, rows


def _is_part_of_data(cells: Sequence[str], below: Sequence[str]) -> bool:
    return not _is_header(cells) and any(
        (is_time(cell) and is_time(other))
        or (is_amount(other) and is_amount(cell) and not cell[-1].isalpha())
        for cell, other in zip(cells, below, strict=False)
    )


def _time_columns(header: Sequence[str], rows: Sequence[Row]) -> list[int]:
    """One column, or a date's and a clock time's."""
    cells = next((cells for _, cells in rows if _is_data(cells)), [])
    dates = [i for i, cell in enumerate(cells) if is_date(cell)]
    clocks = [i for i, cell in enumerate(cells) if is_clock(cell)]
    if dates and clocks and ":" not in cells[dates[0]]:
        return [dates[0], clocks[0]]
    named = [i for i, name in enumerate(header) if _TIME_NAME.fullmatch(name)]
    return (dates or clocks or named or [i for i, cell in enumerate(cells) if is_time(cell)] or [0])[:1]


def _load_column(
    header: Sequence[str], rows: Sequence[Row], clocks: Sequence[int], wanted: str | None
) -> int:
    others = [i for i in range(len(header)) if i not in clocks]
    seen = set(clocks)
    for _, cells in rows:
        seen.update(i for i, cell in enumerate(cells) if i not in seen and is_amount(cell))
    numeric = [i for i in others if i in seen]
    names = ", ".join(quoted(header[i]) if header[i] else str(i + 1) for i in numeric[:20])
    if wanted is None:
        if len(numeric) == 1:
            return numeric[0]
        if not numeric:
            raise ValueError(f"line {rows[0][0]}: no column holds a load; {_SHAPE}")
        raise ValueError(f"several columns hold numbers; choose one with --column: {names}")
    name = unicodedata.normalize("NFKC", wanted).strip()
    found = (
        [i for i in others if header[i] == name]
        or [i for i in others if header[i].casefold() == name.casefold()]
        or [i for i in others if str(i + 1) == name]
    )
    if len(found) > 1:
        numbers = " or ".join(str(i + 1) for i in found)
        raise ValueError(f"several columns are called {quoted(name)}; give --column {numbers}")
    if not found:
        hint = did_you_mean(name, (header[i] for i in numeric)) or f"; choose from {names}"
        raise ValueError(f"it has no load column {quoted(name)}{hint}")
    return found[0]


def _ordered(samples: list[tuple[float, Cell, float]]) -> Trace:
    for (time, (line, _), load), (later, stamp, other) in pairwise(samples):
        if time == later and load != other:
            fix = "keep one series, and export times with seconds and in UTC"
            raise fault(stamp, f"is also on line {line}, with another load; {fix}")
    loads = {time: load for time, _, load in samples}
    if len(loads) < 2:
        raise ValueError(f"it has fewer than two samples; {_SHAPE}")
    trace = Trace(tuple(loads), tuple(loads.values()))
    if trace.seconds > LONGEST:
        before, after = max(pairwise(samples), key=lambda pair: pair[1][0] - pair[0][0])
        gap = f"comes {duration(after[0] - before[0])} after {quoted(before[1][1])} on line {before[1][0]}"
        raise fault(after[1], f"{gap}, and a trace may span three years; mend the time or cut the trace")
    return trace
