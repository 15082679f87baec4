"""Sizes from a table of use, as people export it."""

import gzip
import random
from datetime import UTC, datetime

import pytest

from sherpa_py.kinds.size.decide.documents import Figures, Verdict
from sherpa_py.kinds.size.decide.rows import Prices
from sherpa_py.simulate import usage
from sherpa_py.simulate.usage import sizes_from_history
from tests.support.usage import MONDAY

HEADER = "timestamp,task,cpu,memory"
ROW = "{time:%Y-%m-%dT%H:%M:%SZ},{task},{cpu},{memory}"
SIZES = {"007": (1095, 2145), "web": (110, 325)}


def table(header: str = HEADER, row: str = ROW, hours: int = 48) -> str:
    lines = [header]
    for hour in range(hours):
        epoch = MONDAY + 12 * 86400 + hour * 3600
        times = {"time": datetime.fromtimestamp(epoch, UTC), "epoch": epoch, "hour": hour}
        lines.append(row.format(**times, task="007", cpu=1000.5, memory=2000.5))
        lines.append(row.format(**times, task="web", cpu=100, memory=300))
    return "\n".join(lines) + "\n"


def shuffled(text: str) -> str:
    header, *rows = text.splitlines()
    random.Random(0).shuffle(rows)
    return "\n".join([header, *rows])


def sizes(data: str | bytes, **hints):
    listed = sizes_from_history(data.encode() if isinstance(data, str) else data, Prices(), **hints)
    return {task.Task: (task.CPU, task.MemoryMB) for task in listed.Tasks}


EXPORTS = {
    "clean": table(),
    "gzip": gzip.compress(table().encode()),
    "utf-16 with tabs": table().replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "a title and a byte order mark": ("Use of tasks\n\n" + table()).encode("utf-8-sig"),
    "continental": table().replace(",", ";").replace(".5", ",5"),
    "dotted dates": table(row="{time:%d.%m.%Y %H:%M},{task},{cpu},{memory}"),
    "milliseconds": table(row="{epoch}000,{task},{cpu},{memory}"),
    "hours from 0": table("hour,task,cpu,memory", "{hour},{task},{cpu},{memory}"),
    "a date and a time": table("Date,Time,Task,CPU,Memory", "{time:%Y-%m-%d,%H:%M},{task},{cpu},{memory}"),
    "other columns": table("MemoryMB,cpu_limit,Task name,CPU (MHz),Time", "{memory},9,{task},{cpu},{epoch}"),
    "units": table(row="{epoch},{task},{cpu} MHz,{memory} MiB"),
    "unsorted": shuffled(table()),
    "two exports in one": table(hours=30) + table(),
    "empty cells": table() + f"{MONDAY + 14 * 86400},web,,NaN\n{MONDAY + 14 * 86400},007\n",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_reads_like_a_clean_table(name):
    assert sizes(EXPORTS[name]) == SIZES


def test_rows_with_one_time_are_allocations_and_are_not_added_up():
    busier = table(row="{epoch},{task},{cpu},{memory}\n{epoch},{task},50,3000")
    assert sizes(busier) == {"007": (1095, 3210), "web": (110, 3210)}


def test_tasks_of_one_name_in_two_jobs_are_kept_apart():
    text = table("time,job,task,cpu,memory", "{epoch},{task},app,{cpu},{memory}")
    tasks = sizes_from_history(text.encode(), Prices()).Tasks
    assert [(task.Job, task.Task, task.CPU) for task in tasks] == [("007", "app", 1095), ("web", "app", 110)]


def test_too_little_data_gives_null_and_a_date_from_the_files_last_time():
    task, _ = sizes_from_history(table(hours=6).encode(), Prices()).Tasks
    assert (task.CPU, task.MemoryMB, task.Verdict) == (None, None, Verdict.PROVISIONAL)
    assert task.Provisional == Figures(1095, 2145)
    assert task.ReadyAt == pytest.approx(MONDAY + 13 * 86400, abs=60)


def test_empty_cells_lower_nothing():
    later = "".join(f"{MONDAY + 14 * 86400 + hour * 3600},web,,null\n" for hour in range(500))
    assert sizes(table() + later) == SIZES
    assert sizes(table(row="{epoch},{task},,{memory}")) == {"007": (None, 2145), "web": (None, 325)}


def test_a_last_row_after_a_long_gap_counts():
    assert sizes(table() + "2024-03-01T00:00:00Z,web,100,1000\n")["web"] == (110, 1070)


def test_figures_that_look_like_cores_get_a_note():
    listed = sizes_from_history(table(row="{epoch},{task},0.25,{memory}").encode(), Prices())
    assert listed.Notes == ["No task uses even 10 MHz. If the table's CPU is in cores, convert it to MHz."]


def test_rows_too_far_apart_give_null_and_the_cause():
    rows = [f"{MONDAY + hour * 3600},web,100,300" for hour in range(0, 240, 6)]
    listed = sizes_from_history("\n".join([HEADER, *rows]).encode(), Prices())
    assert listed.Tasks[0].MemoryMB is None
    assert "6h apart" in listed.Notes[0]


def test_what_the_cells_leave_open_is_asked_for():
    text = f"{HEADER}\n01/02/2024 08:00,web,950,1.200\n01/02/2024 09:00,web,950,950\n"
    with pytest.raises(ValueError, match=r"line 2: .* --dates"):
        sizes(text)
    with pytest.raises(ValueError, match=r"line 2: .* --decimal"):
        sizes(text, day_first=True)
    (task,) = sizes_from_history(text.encode(), Prices(), day_first=True, decimal=",").Tasks
    assert task.Used.MemoryMB == 1200


FAULTS = {
    "it is empty; it needs the headings": "",
    "is not a sample": HEADER,
    "line 1: no headings": table().partition("\n")[2],
    "no column for the task": table("timestamp,service,cpu,memory"),
    "several columns could hold CPU": table(HEADER + ",CPU", ROW + ",1"),
    '"memory_bytes" may not hold the memory used in MiB': table(HEADER + "_bytes"),
    '"cpu %" may not hold': table("timestamp,task,cpu %,memory"),
    'line 98: "-5" .* never negative': table() + "2024-01-15T00:00:00Z,web,-5,300",
    'line 98: "314572800" is too much memory .* bytes': table() + "2024-01-15T00:00:00Z,web,5,314572800",
    'line 98: "2 GiB" is not in MiB': table() + "2024-01-15T00:00:00Z,web,5,2 GiB",
    'line 98: "lots" is not a number': table() + "2024-01-15T00:00:00Z,web,lots,300",
    "line 98: it names no task": table() + "2024-01-15T00:00:00Z,,5,300",
    'line 98: "soon" is not a time': table() + "soon,web,5,300",
    "line 98: .* over three years after .* line 2": table() + "2204-01-15T00:00:00Z,web,5,300",
    "line 2: .* has no date": table(row="{time:%H:%M},{task},{cpu},{memory}"),
    "line 2: .* spreadsheet's day number": table(row="45300.{hour},{task},{cpu},{memory}"),
    "damaged gzip": gzip.compress(table().encode())[:-20],
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    with pytest.raises(ValueError, match=message):
        sizes(FAULTS[message])


def test_a_table_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(usage, "LARGEST_MIB", 1)
    with pytest.raises(ValueError, match="over 1 MiB"):
        sizes(gzip.compress(b"0" * 2**21))
    monkeypatch.setattr(usage, "MOST_TASKS", 1)
    with pytest.raises(ValueError, match="line 3: it names over 1 tasks"):
        sizes(table())


def test_a_tasks_name_comes_back_as_it_was_written():
    name = "\N{MICRO SIGN}-service\N{SUPERSCRIPT TWO}"
    assert name in sizes(table().replace("web", name))
