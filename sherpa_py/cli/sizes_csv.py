"""`sherpa sizes --format csv`: a row for each task, with the names that the JSON has."""

import csv
import io
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import click

from sherpa_py.kinds.size.decide.documents import TaskSize
from sherpa_py.support.text import printable

# A spreadsheet runs a cell that opens with one of these, or with its full-width twin.
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def _ready_at(task: TaskSize) -> str | None:
    if task.ReadyAt is None:
        return None
    return datetime.fromtimestamp(task.ReadyAt, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _saved_money(task: TaskSize) -> float | None:
    return None if task.SavedMoney is None else round(task.SavedMoney, 2)


_COLUMNS: dict[str, Callable[[TaskSize], object]] = {
    "Namespace": lambda task: task.Namespace,
    "Job": lambda task: task.Job,
    "Group": lambda task: task.Group,
    "Task": lambda task: task.Task,
    "Verdict": lambda task: task.Verdict,
    "Allocations": lambda task: task.Allocations,
    "CPU": lambda task: task.CPU,
    "MemoryMB": lambda task: task.MemoryMB,
    "MemoryMaxMB": lambda task: task.MemoryMaxMB,
    "ReservedCPU": lambda task: task.Reserved.CPU,
    "ReservedMemoryMB": lambda task: task.Reserved.MemoryMB,
    "ReservedMemoryMaxMB": lambda task: task.Reserved.MemoryMaxMB,
    "UsedCPU": lambda task: task.Used.CPU,
    "UsedMemoryMB": lambda task: task.Used.MemoryMB,
    "ProvisionalCPU": lambda task: task.Provisional.CPU,
    "ProvisionalMemoryMB": lambda task: task.Provisional.MemoryMB,
    "ProvisionalMemoryMaxMB": lambda task: task.Provisional.MemoryMaxMB,
    "ReadyAt": _ready_at,
    "SavedCPU": lambda task: task.SavedCPU,
    "SavedMemoryMB": lambda task: task.SavedMemoryMB,
    "SavedMoney": _saved_money,
    "Why": lambda task: " ".join(task.Why),
}


def print_csv(tasks: Iterable[TaskSize]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for task in tasks:
        writer.writerow(_cell(read(task)) for read in _COLUMNS.values())
    click.echo(text.getvalue(), nl=False)


def _cell(value: object) -> object:
    """Keeps text from being run as a formula. A number stays a number, even a negative one."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
