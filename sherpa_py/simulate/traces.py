"""Reading a load history from CSV as people export it, or from Prometheus. A fault is a ValueError.

A CSV file is read in three steps. sheet.py finds its header and its rows, columns.py finds the columns of the
time and the load, and times.py and amounts.py read those. Where a file could be read in two ways, none of
them guesses: the error names the flag that settles it.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from sherpa_py.signals.ranges import Recorded, read_reply
from sherpa_py.simulate.amounts import LARGEST, read_amounts
from sherpa_py.simulate.cells import Cell, fault, is_gap
from sherpa_py.simulate.columns import load_column, names_time, time_columns, unit_in
from sherpa_py.simulate.plant import Trace
from sherpa_py.simulate.sheet import SHAPE, Row, Sheet, read_sheet
from sherpa_py.simulate.times import (
    LAST_TIME,
    has_dotted_date,
    is_number,
    is_since_epoch,
    read_offsets,
    read_times,
)
from sherpa_py.support.files import decoded
from sherpa_py.support.text import duration, moment, quoted

LONGEST = 3 * 366 * 86400
_INFLUX_COLUMNS = frozenset(("", "result", "table", "_start", "_stop", "_time", "_value"))  # others are tags
_GIVE_UNIT = "give its unit with --time-unit, such as seconds or minutes"


class Hints(NamedTuple):
    """What the user says of a file that does not show it."""

    time_columns: Sequence[str] = ()  # by name or by number from 1; a date's comes before a clock time's
    time_unit: float | None = None  # in seconds
    day_first: bool | None = None  # in 01/02/2024
    decimal: str | None = None  # a point or a comma


NO_HINTS = Hints()


class _Sample(NamedTuple):
    time: float
    stamp: Cell  # the time as it was written
    load: float


def read_trace(data: bytes, column: str | None = None, hints: Hints = NO_HINTS) -> Trace:
    """Reads a file's contents. `column` is the name of the load's column or series, or its number from 1."""
    text = decoded(data)
    if re.match(r"\s*\{", text):
        return from_series(read_reply(text), column)
    sheet = read_sheet(text)
    if {"table", "_time", "_value"} <= set(sheet.header):
        sheet = _one_influx_series(sheet, column)
        column = "_value"
    of_time = time_columns(sheet, hints.time_columns)
    of_load = load_column(sheet, of_time, column)

    # A gap may be a row that is missing or one whose load is; both are bridged.
    rows = [row for row in sheet.rows if not is_gap(row.at(of_load))]
    if len(rows) < 2:
        raise ValueError(f"it has fewer than two samples; {SHAPE}")
    stamps = [Cell(row.line, " ".join(map(row.at, of_time))) for row in rows]
    times = _times(stamps, sheet.header[of_time[0]], hints)
    continental = sheet.delimiter == ";" or has_dotted_date(stamps[0].text)
    loads = read_amounts([Cell(row.line, row.at(of_load)) for row in rows], hints.decimal, continental)
    return _trace_of(sorted(map(_Sample, times, stamps, loads)))


def _times(stamps: Sequence[Cell], heading: str, hints: Hints) -> list[float]:
    """Reads the time's column as seconds. Numbers from 0 have the unit that the user or the heading names."""
    if hints.time_unit:
        return _counted(stamps, hints.time_unit)
    if not all(is_number(stamp.text) for stamp in stamps) or is_since_epoch(stamps[0].text):
        return read_times(stamps, hints.day_first)
    unit = unit_in(heading)
    if unit:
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


def _one_influx_series(sheet: Sheet, wanted: str | None) -> Sheet:
    """Keeps the rows of one series. InfluxDB 2 puts them below one another, and tells them apart by tags."""
    series: dict[str, list[Row]] = {}
    for row in sheet.rows:
        if "_time" in row.cells:
            raise ValueError(f"line {row.line}: a table with other columns starts here; export one at a time")
        pairs = zip(sheet.header, row.cells, strict=False)
        name = ",".join(f"{tag}={cell}" for tag, cell in pairs if tag not in _INFLUX_COLUMNS)
        series.setdefault(name, []).append(row)
    chosen = _one_series(list(series), None if wanted == "_value" else wanted)
    return sheet._replace(rows=series[chosen])


def _one_series(names: Sequence[str], column: str | None) -> str:
    """Chooses a series. `column` is its number from 1, one of its labels' values, or `label=value`."""
    found = list(names)
    if column is not None:
        wanted = column.strip().replace('"', "").strip("{}") + ","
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


def _trace_of(samples: list[_Sample]) -> Trace:
    """Makes a trace of samples that are in order. One that is given twice counts once."""
    for before, after in pairwise(samples):
        if before.time == after.time and before.load != after.load:
            fix = "keep one series, and export times with seconds and in UTC"
            raise fault(after.stamp, f"is also on line {before.stamp.line}, with another load; {fix}")
    loads = {sample.time: sample.load for sample in samples}
    if len(loads) < 2:
        raise ValueError(f"it has fewer than two samples; {SHAPE}")
    trace = Trace(tuple(loads), tuple(loads.values()))
    if trace.seconds > LONGEST:
        raise _too_long(samples)
    return trace


def _too_long(samples: list[_Sample]) -> ValueError:
    """Points at the longest gap, which is where a mistyped time would be."""
    gaps = [after.time - before.time for before, after in pairwise(samples)]
    longest = gaps.index(max(gaps))
    before = samples[longest].stamp
    after = samples[longest + 1].stamp
    gap = f"comes {duration(gaps[longest])} after {quoted(before.text)} on line {before.line}"
    fix = "mend the time, cut the trace, or give --time-unit"
    return fault(after, f"{gap}, and a trace may span three years; {fix}")
