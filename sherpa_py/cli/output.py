"""Plain output. Everything passes through `printable`, because it may hold users' text."""

import json
from collections.abc import Iterable, Sequence

import click

from sherpa_py.support.text import printable


def say(text: str = "", err: bool = False) -> None:
    click.echo(printable(text), err=err)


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
