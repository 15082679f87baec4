"""Plain output. Everything passes through `printable`, because it may hold users' text."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click

from sherpa_py.support.text import printable


def say(text: str = "", err: bool = False) -> None:
    click.echo(printable(text), err=err)


def screen_width() -> int:
    """The columns of the terminal, or of COLUMNS. A pipe has no limit, so that `grep` finds whole lines."""
    return shutil.get_terminal_size(fallback=(sys.maxsize, 0)).columns


def say_wrapped(text: str, indent: str = "", err: bool = False) -> None:
    """Prints a paragraph, broken at spaces to fit the terminal. Later lines stand as far in as the first."""
    lines = textwrap.wrap(
        printable(text),
        screen_width(),
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
    click.echo("\n".join(lines), err=err)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def columns(rows: Iterable[Sequence[object]], between: str = "  ") -> list[str]:
    """The rows as lines, with each column as wide as its widest cell."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [between.join(map(str.ljust, row, widths)).rstrip() for row in cells]


def print_columns(rows: Iterable[Sequence[object]], between: str = "  ") -> None:
    click.echo("\n".join(columns(rows, between)))


def print_pairs(pairs: Iterable[tuple[str, object]]) -> None:
    print_columns(pairs, " = ")


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "<none>" if value in (None, "") else printable(str(value))
