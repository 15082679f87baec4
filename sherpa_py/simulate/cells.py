"""One cell of a load history, and how a fault in it is worded."""

from typing import NamedTuple

from sherpa_py.support.text import quoted

_GAPS = frozenset(
    ("", "-", "\N{EN DASH}", "\N{EM DASH}", "null", "none", "nan", "na", "n/a", "#n/a", "undefined")
) | {"(empty)", "(null)"}


class Cell(NamedTuple):
    line: int
    text: str


def fault(cell: Cell, problem: str) -> ValueError:
    return ValueError(f"line {cell.line}: {quoted(cell.text)} {problem}")


def is_gap(text: str) -> bool:
    """Whether this is how some export says that it has no value."""
    return text.lower() in _GAPS
