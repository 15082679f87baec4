"""Reading a load history from CSV as people export it, or from Prometheus. A fault is a ValueError."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from sherpa_py.signals.ranges import Recorded, read_reply
from sherpa_py.simulate.cells import (
    LARGEST,
    LAST_TIME,
    Cell,
    fault,
    has_dotted_date,
    is_amount,
    is_date,
    is_gap,
    is_number,
    is_since_epoch,
    is_time,
    read_amounts,
    read_offsets,
    read_times,
)
from sherpa_py.simulate.columns import SHAPE, Row, Sheet, at, load_column, names_time, time_columns, unit_in
from sherpa_py.simulate.plant import Trace
from sherpa_py.support.files import decoded
from sherpa_py.support.text import duration, moment, quoted

LONGEST = 3 * 366 * 86400
_SNIFFED_ROWS, _MOST_EMPTY_ROWS = 200, 20_000
_DELIMITERS = "\t;,| "
_HEADINGS = frozenset(("time", "timestamp", "date", "datetime", "seconds", "_time", "@timestamp"))
_INFLUX_COLUMNS = frozenset(("", "result", "table", "_start", "_stop", "_time", "_value"))  # others are tags
_GIVE_UNIT = "give its unit with --time-unit, such as seconds or minutes"


class Hints(NamedTuple):
    """What the user says of a file that does not show it."""

    time_columns: Sequence[str] = ()  # by name or by number from 1; a date's comes before a clock time's
    time_unit: float | None = None  # in seconds
    day_first: bool | None = None  # in 01/02/2024
    decimal: str | None = None  # a point or a comma


NO_HINTS = Hints()


def read_trace(data: bytes, column: str | None = None, hints: Hints = NO_HINTS) -> Trace:
    """`column` is the name of the load's column or series, or its number from 1."""
    text = decoded(data)
    if re.match(r"\s*\{", text):
        return from_series(read_reply(text), column)
    text = _plain(text)
    delimiter = _delimiter(text)
    table = _split(_rows(text, delimiter))
    if {"table", "_time", "_value"} <= set(table.header):
        table, column = _one_influx_series(table, column), "_value"
    of_time = time_columns(table, hints.time_columns)
    of_load = load_column(table, of_time, column)

    # A gap may be a row that is missing or one whose load is; both are bridged.
    rows = [(line, cells) for line, cells in table.rows if not is_gap(at(cells, of_load))]
    if len(rows) < 2:
        raise ValueError(f"it has fewer than two samples; {SHAPE}")
    stamps = [(line, " ".join(at(cells, i) for i in of_time)) for line, cells in rows]
    times = _times(stamps, table.header[of_time[0]], hints)
    continental = delimiter == ";" or has_dotted_date(stamps[0][1])
    loads = read_amounts([(line, cells[of_load]) for line, cells in rows], hints.decimal, continental)
    return _ordered(sorted(zip(times, stamps, loads, strict=True)))


def _times(stamps: Sequence[Cell], heading: str, hints: Hints) -> list[float]:
    if hints.time_unit:
        return _counted(stamps, hints.time_unit)
    if not all(is_number(text) for _, text in stamps) or is_since_epoch(stamps[0][1]):
        return read_times(stamps, hints.day_first)
    if unit := unit_in(heading):
        return _counted(stamps, unit)
    if heading and not names_time(heading):
        raise fault(stamps[0], f"is in the column {quoted(heading)}, which names no unit; {_GIVE_UNIT}")
    seconds = read_offsets(stamps, 1)
    if all(later - time == 1 for time, later in pairwise(seconds)):
        raise fault(
            stamps[0], f"starts a column that may only number the rows; if it is the time, {_GIVE_UNIT}"
        )
    if all(30_000 < number < 60_000 for number in seconds) and not all(map(float.is_integer, seconds)):
        raise fault(stamps[0], "could be seconds or a spreadsheet's day number; format it as a date")
    return seconds


def _counted(stamps: Sequence[Cell], unit: float) -> list[float]:
    times = read_offsets(stamps, unit)
    # Minutes and hours are often those of the hour or the day, which sorting would mix up.
    if unit > 1 and times != sorted(times, reverse=True):
        for (time, _), (later, stamp) in pairwise(zip(times, stamps, strict=True)):
            if later < time:
                raise fault(stamp, "is out of order, or the count starts again; sort the rows, or add dates")
    return times


def _one_influx_series(table: Sheet, wanted: str | None) -> Sheet:
    """InfluxDB 2 puts all series below one another, and tells them apart by their tags."""
    series: dict[str, list[Row]] = {}
    for line, cells in table.rows:
        if "_time" in cells:
            raise ValueError(f"line {line}: a table with other columns starts here; export one at a time")
        pairs = zip(table.header, cells, strict=False)
        name = ",".join(f"{tag}={cell}" for tag, cell in pairs if tag not in _INFLUX_COLUMNS)
        series.setdefault(name, []).append((line, cells))
    chosen = _one_series(list(series), None if wanted == "_value" else wanted)
    return table._replace(rows=series[chosen])


def _one_series(names: Sequence[str], column: str | None) -> str:
    """`column` is a series' number from 1, one of its labels' values, or `label=value`."""
    found = list(names)
    if column is not None:
        wanted = f"{column.strip().replace(chr(34), '').strip('{}')},"
        labelled = [name for name in names if f",{wanted}" in f",{name}," or f"={wanted}" in f"{name},"]
        found = labelled or [name for number, name in enumerate(names, 1) if str(number) == column.strip()]
    if len(found) != 1:
        listed = ", ".join(f"{n} {quoted(name, 200)}" for n, name in enumerate(names[:20], 1))
        problem = "it has several series" if found else f"it has no series {quoted(column)}"
        raise ValueError(f"{problem}; add them up with sum(), or choose one with --column: {listed}")
    return found[0]


def from_series(recorded: Recorded, column: str | None) -> Trace:
    if not recorded:
        raise ValueError("the query's result is empty; check the query and its time range")
    loads = dict(sorted(recorded[_one_series(list(recorded), column)]))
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
    spots = ["\n".join(lines[start:][:_SNIFFED_ROWS]) for start in {0, len(lines) // 2, -_SNIFFED_ROWS}]
    for parts, most in ((spots, _SNIFFED_ROWS), ([text], _MOST_EMPTY_ROWS)):
        found = {
            d: [c for part in parts for _, c in _rows(part, d, most) if _is_data(c)] for d in _DELIMITERS
        }
        # A date and a clock time alone look like two cells between spaces.
        loaded = {d: sum(any(map(is_amount, cells)) for cells in rows) for d, rows in found.items()}
        if any(loaded.values()):
            break
    return max(found, key=lambda d: (loaded[d], len(found[d])))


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
    names = (cell.lower().partition(" per ")[0] for cell in cells)  # Kibana's is `@timestamp per hour`
    return any(name in _HEADINGS for name in names) and not any(map(is_date, cells))


def _is_data(cells: Sequence[str]) -> bool:
    if _is_header(cells):
        return False
    filled = [cell for cell in cells if cell]
    readable = [cell for cell in filled if is_time(cell) or is_amount(cell)]
    return len(readable) >= 2 and any(map(is_time, readable)) and not filled[0].startswith("#")


def _split(rows: list[Row]) -> Sheet:
    first = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells)), None)
    if first is None:
        if not rows:
            raise ValueError(f"it is empty; {SHAPE}")
        line, cells = rows[min(1, len(rows) - 1)]
        raise fault((line, ",".join(cells)), f"is not a sample, nor is any other line; {SHAPE}")
    sample = rows[first][1]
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
    return Sheet(header or [""] * width, rows, sample[:width])


def _is_part_of_data(cells: Sequence[str], below: Sequence[str]) -> bool:
    return not _is_header(cells) and any(
        (is_time(cell) and is_time(other))
        or (is_amount(other) and is_amount(cell) and not cell[-1].isalpha())
        for cell, other in zip(cells, below, strict=False)
    )


def _ordered(samples: list[tuple[float, Cell, float]]) -> Trace:
    for (time, (line, _), load), (later, stamp, other) in pairwise(samples):
        if time == later and load != other:
            fix = "keep one series, and export times with seconds and in UTC"
            raise fault(stamp, f"is also on line {line}, with another load; {fix}")
    loads = {time: load for time, _, load in samples}
    if len(loads) < 2:
        raise ValueError(f"it has fewer than two samples; {SHAPE}")
    trace = Trace(tuple(loads), tuple(loads.values()))
    if trace.seconds > LONGEST:
        before, after = max(pairwise(samples), key=lambda pair: pair[1][0] - pair[0][0])
        gap = f"comes {duration(after[0] - before[0])} after {quoted(before[1][1])} on line {before[1][0]}"
        fix = "mend the time, cut the trace, or give --time-unit"
        raise fault(after[1], f"{gap}, and a trace may span three years; {fix}")
    return trace
