"""Sizes from a table of tasks' use, with no server. A fault in the table is a ValueError.

It is read with the same parts as a load history. Its columns are found by their headings, though, since it
has two of figures, and a task's name may look like a number.
"""

import gzip
import io
import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from sherpa_py.kinds.size.decide.advice import advise
from sherpa_py.kinds.size.decide.demand import demand_of
from sherpa_py.kinds.size.decide.documents import SizeList
from sherpa_py.kinds.size.decide.rows import Prices, size_list, task_size
from sherpa_py.kinds.size.decide.track import LONGEST_STEP
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.simulate.amounts import read_amounts, unit_of
from sherpa_py.simulate.cells import Cell, fault, is_gap
from sherpa_py.simulate.columns import unit_in
from sherpa_py.simulate.sheet import Row, Sheet, read_sheet
from sherpa_py.simulate.times import (
    has_dotted_date,
    is_clock,
    is_number,
    is_since_epoch,
    read_offsets,
    read_times,
)
from sherpa_py.simulate.usage_columns import CPU, MEMORY, SHAPE, Measure, UsageColumns, usage_columns
from sherpa_py.support.files import decoded
from sherpa_py.support.text import duration, quoted

LARGEST_MIB = 64  # unpacked
MOST_TASKS = 20_000
_LONGEST = 3 * 366 * 86400
_GZIP = b"\x1f\x8b"


class TaskName(NamedTuple):
    """The first three are None unless the table has such a column."""

    namespace: str | None
    job: str | None
    group: str | None
    task: str


class UsageRow(NamedTuple):
    time: float
    cpu: float | None
    memory: float | None


def sizes_from_history(
    data: bytes, prices: Prices, day_first: bool | None = None, decimal: str | None = None
) -> SizeList:
    """Advises as of the table's last time. `day_first` and `decimal` settle what its cells leave open."""
    history = read_usage(data, day_first, decimal)
    now = max(rows[-1].time for rows in history.values())
    tasks = []
    for name, rows in history.items():
        model = UsageModel()
        for row in rows:
            model.add(row.time, row.cpu, row.memory)
        model.believe_doubted()
        advice = advise(demand_of(model, now), None, {}, oversubscribed=False)
        tasks.append(task_size(advice, model, None, 1, prices, False, *name))
    notes = [*_doubts_about_step(history), *_doubts_about_units(history)]
    return size_list(tasks, [], notes, prices)


def read_usage(
    data: bytes, day_first: bool | None = None, decimal: str | None = None
) -> dict[TaskName, list[UsageRow]]:
    """Returns each task's rows, oldest first. Rows with one time are its allocations."""
    sheet = read_sheet(decoded(_unpacked(data)), SHAPE)
    columns = usage_columns(sheet)
    stamps = [" ".join(map(row.at, columns.time)) for row in sheet.rows]
    times = _times(_distinct(sheet.rows, stamps), sheet.header[columns.time[0]], day_first)
    continental = sheet.delimiter == ";" or has_dotted_date(stamps[0])
    cpu = _figures(sheet, columns.cpu, CPU, decimal, continental)
    memory = _figures(sheet, columns.memory, MEMORY, decimal, continental)

    history: dict[TaskName, list[UsageRow]] = {}
    for row, stamp in zip(sheet.rows, stamps, strict=True):
        usage = UsageRow(times[stamp], cpu.get(row.at(columns.cpu)), memory.get(row.at(columns.memory)))
        history.setdefault(_name(row, columns), []).append(usage)
        if len(history) > MOST_TASKS:
            raise ValueError(f"line {row.line}: it names over {MOST_TASKS:,} tasks; split the table")
    for rows in history.values():
        # The figures are part of the order, so that the rows' order in the file changes nothing.
        rows.sort(key=lambda row: (row.time, row.cpu or 0, row.memory or 0))
    return history


def _unpacked(data: bytes) -> bytes:
    most_bytes = LARGEST_MIB * 2**20
    if data.startswith(_GZIP):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(most_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"it is a damaged gzip file ({error}); pack it again") from None
    if len(data) > most_bytes:
        fix = "export the last two weeks, in steps of five minutes, or split it by task"
        raise ValueError(f"it holds over {LARGEST_MIB} MiB; {fix}")
    return data


def _distinct(rows: Sequence[Row], texts: Sequence[str]) -> list[Cell]:
    """Returns each text once, with its first line. Most are repeated, and reading one is slow."""
    lines: dict[str, int] = {}
    for row, text in zip(rows, texts, strict=True):
        lines.setdefault(text, row.line)
    return [Cell(line, text) for text, line in lines.items()]


def _times(stamps: Sequence[Cell], heading: str, day_first: bool | None) -> dict[str, float]:
    """Returns seconds since the epoch, by the text that stands for them."""
    for stamp in stamps:
        if is_clock(stamp.text):
            raise fault(stamp, "has no date; write times such as 2024-01-31 08:00:00")
    counts_from_zero = all(is_number(text) and not is_since_epoch(text) for _, text in stamps)
    times = _counted(stamps, heading) if counts_from_zero else read_times(stamps, day_first)

    first_time, first = min(zip(times, stamps, strict=True))
    last_time, last = max(zip(times, stamps, strict=True))
    if last_time - first_time > _LONGEST:
        earliest = f"{quoted(first.text)} on line {first.line}"
        raise fault(last, f"is over three years after {earliest}; mend the wrong one, or cut the table")
    return {stamp.text: time for stamp, time in zip(stamps, times, strict=True)}


def _counted(stamps: Sequence[Cell], heading: str) -> list[float]:
    """Reads numbers that count from the table's start, in seconds unless the heading names a unit."""
    unit = unit_in(heading)
    times = read_offsets(stamps, unit or 1)
    if unit is None and all(30_000 < time < 60_000 for time in times):
        raise fault(stamps[0], "could be seconds or a spreadsheet's day number; format it as a date")
    return times


def _figures(
    sheet: Sheet, column: int, measure: Measure, decimal: str | None, continental: bool
) -> dict[str, float]:
    """Returns a column's figures by their texts, without those that stand for no value."""
    texts = [row.at(column) for row in sheet.rows]
    cells = [cell for cell in _distinct(sheet.rows, texts) if not is_gap(cell.text)]
    for cell in cells:
        if cell.text.startswith("-") and cell.text.strip("-0.,"):
            raise fault(cell, f"can't be a task's {measure.name}, which is never negative; empty the cell")
        if unit_of(cell).lower() not in ("", *measure.units):
            raise fault(cell, f"is not in {measure.unit}; convert the column of {measure.name} to that")
    figures = read_amounts(cells, decimal, continental)
    for cell, figure in zip(cells, figures, strict=True):
        if figure > measure.largest:
            fix = f"if the column is in {measure.small_unit}, convert it"
            raise fault(cell, f"is too much {measure.name} for a task, in {measure.unit}; {fix}")
    return {cell.text: figure for cell, figure in zip(cells, figures, strict=True)}


def _name(row: Row, columns: UsageColumns) -> TaskName:
    task = row.at(columns.task)
    if not task:
        raise ValueError(f"line {row.line}: it names no task; fill in the task of every row")
    namespace, job, group = [None if column is None else row.at(column) for column in columns.owners]
    return TaskName(namespace, job, group, task)


def _doubts_about_step(history: dict[TaskName, list[UsageRow]]) -> list[str]:
    times = sorted({row.time for rows in history.values() for row in rows})
    step = min((later - time for time, later in pairwise(times)), default=0)
    if step <= LONGEST_STEP:
        return []
    return [f"The rows are {duration(step)} apart, and may miss a daily peak. Export one an hour, or more."]


def _doubts_about_units(history: dict[TaskName, list[UsageRow]]) -> list[str]:
    """Figures in cores or GiB can't be told from those of idle tasks, so they are read with a note."""
    rows = [row for rows in history.values() for row in rows]
    highest_cpu = max(row.cpu or 0 for row in rows)
    highest_memory = max(row.memory or 0 for row in rows)
    notes = []
    if 0 < highest_cpu < 10:
        notes.append("No task uses even 10 MHz. If the table's CPU is in cores, convert it to MHz.")
    if 0 < highest_memory < 10:
        notes.append("No task uses even 10 MiB. If the table's memory is in GiB, convert it to MiB.")
    return notes
