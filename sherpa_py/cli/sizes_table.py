"""The table of `sherpa sizes`.

A task has one line where that fits the terminal. Otherwise its name and verdict get a line of their own,
above its figures, so that no name is cut short and no column is left out.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import click
from rich.cells import cell_len

from sherpa_py.cli.output import screen_width
from sherpa_py.kinds.size.decide import display
from sherpa_py.kinds.size.decide.display import Sizing, figure, money
from sherpa_py.kinds.size.decide.documents import SizeList, TaskSize, Verdict
from sherpa_py.support.text import day, printable

PROVISIONAL_MARK = "*"
_CPU = "CPU in MHz"
_MEMORY = "Memory in MiB"
_SAVING = "Saving"


class _Column(NamedTuple):
    heading: str  # above this column and its neighbours
    title: str


class _TableRow(NamedTuple):
    name: str
    cells: list[str]
    verdict: str
    colour: str | None


_SERVER_COLUMNS = [
    *(_Column(_CPU, title) for title in ("Reserved", "Used", "Advised")),
    *(_Column(_MEMORY, title) for title in ("Reserved", "Used", "Advised")),
    *(_Column(_SAVING, title) for title in ("MHz", "MiB")),
]
_MONEY_COLUMN = _Column(_SAVING, "A month")
_HISTORY_COLUMNS = [_Column(heading, title) for heading in (_CPU, _MEMORY) for title in ("Used", "Advised")]


def print_table(listing: SizeList) -> None:
    is_from_a_server = display.is_in_nomad(listing.Tasks[0])
    columns, rows = _server_table(listing) if is_from_a_server else _history_table(listing.Tasks)
    headings, titles, *figures = _lines_of_figures(columns, [row.cells for row in rows])
    name_width = max(cell_len(name) for name in ("Task", *(row.name for row in rows)))
    verdict_width = max(len(row.verdict) for row in rows)
    if name_width + len(titles) + verdict_width + 3 > screen_width():
        _print_folded(headings, titles, rows, figures)
        return
    click.echo(f"{'':{name_width}}  {headings}".rstrip())
    click.echo(f"{'Task':{name_width}}  {titles} Verdict")
    for row, line in zip(rows, figures, strict=True):
        padding = " " * (name_width - cell_len(row.name))
        click.secho(f"{row.name}{padding}  {line} {row.verdict}".rstrip(), fg=row.colour)


def _print_folded(headings: str, titles: str, rows: list[_TableRow], figures: list[str]) -> None:
    click.echo(headings.rstrip())
    click.echo(titles.rstrip())
    for row, line in zip(rows, figures, strict=True):
        click.secho(f"{row.name} ({row.verdict})", fg=row.colour, bold=True)
        click.secho(line.rstrip(), fg=row.colour)


def _lines_of_figures(columns: Sequence[_Column], rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns the line of headings, the line of titles, and a line for each row, all of one width."""
    titled_rows = [[column.title for column in columns], *rows]
    cells_by_column = zip(*titled_rows, strict=True)
    blocks = []
    for heading, pairs in groupby(zip(columns, cells_by_column, strict=True), lambda pair: pair[0].heading):
        aligned = [right_aligned(cells) for _, cells in pairs]
        lines = [" ".join(cells) for cells in zip(*aligned, strict=True)]
        ruled = f"- {heading} -".center(len(lines[0]) - 1, "-")
        width = len(ruled) + 1  # The last place is for the provisional mark.
        blocks.append([ruled.ljust(width), *(line.rjust(width) for line in lines)])
    return [" ".join(parts) for parts in zip(*blocks, strict=True)]


def right_aligned(cells: Sequence[str]) -> list[str]:
    """Lines up a column's last digits. The place after them is for the provisional mark."""
    with_a_last_place = [cell if cell.endswith(PROVISIONAL_MARK) else f"{cell} " for cell in cells]
    width = max(map(len, with_a_last_place))
    return [cell.rjust(width) for cell in with_a_last_place]


def marked(text: str, is_provisional: bool) -> str:
    return text + PROVISIONAL_MARK if is_provisional else text


def advised_cell(sizing: Sizing) -> str:
    return marked(display.size_figure(sizing.shown), sizing.is_provisional)


def saving_cell(sizing: Sizing) -> str:
    return marked(figure(sizing.saved), sizing.is_provisional) if sizing.saved else "-"


def verdict_of(task: TaskSize) -> str:
    """Words the verdict, with the day on which any provisional figures will be ready."""
    words = display.verdict_in_words(task)
    if task.ReadyAt is None or not display.is_provisional(task):
        return words
    ready = f"{PROVISIONAL_MARK}ready {day(task.ReadyAt)}"
    return ready if task.Verdict is Verdict.PROVISIONAL else f"{words}, {ready}"


def colour_of(task: TaskSize) -> str | None:
    return "red" if task.Verdict is Verdict.AT_RISK else None


def _history_table(tasks: list[TaskSize]) -> tuple[list[_Column], list[_TableRow]]:
    """A history has no reservations, and so no savings."""
    rows = []
    for task, name in zip(tasks, _names(tasks), strict=True):
        cpu = display.cpu_of(task)
        memory = display.memory_of(task)
        cells = [figure(cpu.used), advised_cell(cpu), figure(memory.used), advised_cell(memory)]
        rows.append(_TableRow(name, cells, verdict_of(task), colour_of(task)))
    return _HISTORY_COLUMNS, rows


def _server_table(listing: SizeList) -> tuple[list[_Column], list[_TableRow]]:
    has_prices = listing.Totals.SavedMoney is not None
    rows = []
    for task, name in zip(listing.Tasks, _names(listing.Tasks), strict=True):
        rows.append(_TableRow(name, _task_cells(task, has_prices), verdict_of(task), colour_of(task)))
    columns = [*_SERVER_COLUMNS, _MONEY_COLUMN] if has_prices else _SERVER_COLUMNS
    return columns, rows


def spans_namespaces(tasks: Sequence[TaskSize]) -> bool:
    return len({task.Namespace for task in tasks}) > 1


def _names(tasks: Sequence[TaskSize]) -> list[str]:
    with_namespace = spans_namespaces(tasks)
    return [_name(task, with_namespace) for task in tasks]


def _name(task: TaskSize, with_namespace: bool) -> str:
    name = display.label_of(task)
    if task.Allocations != 1:
        name += f" x{task.Allocations}"
    if with_namespace:
        name += f" in {task.Namespace}"
    return printable(name)


def _task_cells(task: TaskSize, has_prices: bool) -> list[str]:
    cpu = display.cpu_of(task)
    memory = display.memory_of(task)
    reserved_cpu = "cores" if display.reserves_cores(task) else figure(cpu.reserved)
    cells = [
        *(reserved_cpu, figure(cpu.used), advised_cell(cpu)),
        *(figure(memory.reserved), figure(memory.used), advised_cell(memory)),
        *(saving_cell(cpu), saving_cell(memory)),
    ]
    if has_prices:
        cells.append(_money_cell(task))
    return cells


def _money_cell(task: TaskSize) -> str:
    return marked(money(task.SavedMoney), display.is_provisional(task)) if task.SavedMoney else "-"
