"""Finds the header and the rows of samples in a CSV file, among its titles, comments and empty rows."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from sherpa_py.simulate.amounts import is_amount
from sherpa_py.simulate.cells import Cell, fault
from sherpa_py.simulate.times import is_date, is_time
from sherpa_py.support.text import quoted

SHAPE = "each row needs a time and a load, such as 2024-01-31 08:00:00,120"
_SNIFFED_ROWS = 200
_MOST_EMPTY_ROWS = 20_000
_DELIMITERS = "\t;,| "
_HEADINGS = frozenset(("time", "timestamp", "date", "datetime", "seconds", "_time", "@timestamp"))


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        """Returns a cell's text. Short rows are not padded, or one very wide row would make all as large."""
        return self.cells[column] if column < len(self.cells) else ""


class Sheet(NamedTuple):
    header: list[str]  # empty texts, if the file has none
    rows: list[Row]
    sample: list[str]  # the first row with a time and a load
    delimiter: str

    def listed(self, columns: Iterable[int]) -> str:
        """Names columns for a message, by their headings or else by their numbers."""
        names = [quoted(self.header[i]) if self.header[i] else str(i + 1) for i in columns]
        return ", ".join(names[:20])


class _Trial(NamedTuple):
    """How well a delimiter splits some rows. More is better."""

    # These count first, since a date and a clock time alone look like two cells between spaces.
    rows_with_a_load: int
    rows_of_data: int


def read_sheet(text: str, shape: str = SHAPE) -> Sheet:
    """Raises ValueError if the text holds no samples, or is not valid CSV. `shape` says what it needs."""
    text = _plain(text)
    delimiter = _delimiter(text)
    rows = _rows(text, delimiter)
    first = _first_sample(rows, shape)
    sample = rows[first].cells
    # Rows with a bad or missing cell may come first, and must not pass for titles.
    while first and _is_part_of_data(rows[first - 1].cells, rows[first].cells):
        first -= 1
    header = _header_in(rows[:first])
    rows = [row for row in rows[first:] if row.cells != header and not _is_comment(row.cells)]
    width = len(header) or max(len(row.cells) for row in rows)
    for row in rows:
        if len(row.cells) > width:
            raise ValueError(
                f"line {row.line}: it has {len(row.cells)} cells under {width} headings; "
                "name every column, and put quotes around numbers that hold a comma"
            )
    return Sheet(header or [""] * width, rows, sample[:width], delimiter)


def _plain(text: str) -> str:
    """Makes no-break spaces, and full-width digits and punctuation, plain. Letters stay as they are."""
    text = re.sub("[\u00a0\u2000-\u200a\u202f\u3000\uff01-\uff20]", _plain_character, text)
    return re.sub("[\ufeff\u200b\u200e\u200f\x1a]", "", text).replace("\N{MINUS SIGN}", "-")


def _plain_character(found: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", found[0])


def _delimiter(text: str) -> str:
    """Returns the delimiter that splits the most rows into a time and a load.

    `csv.Sniffer` can't be used: a title row, a comment or decimal commas make it choose wrongly.
    """
    # An export has rows without a value where its series did not exist, so its start may not show it.
    lines = text.split("\n")
    starts = {0, len(lines) // 2, -_SNIFFED_ROWS}
    spots = ["\n".join(lines[start:][:_SNIFFED_ROWS]) for start in starts]
    trials = {delimiter: _try(delimiter, spots, _SNIFFED_ROWS) for delimiter in _DELIMITERS}
    if not any(trial.rows_with_a_load for trial in trials.values()):
        trials = {delimiter: _try(delimiter, [text], _MOST_EMPTY_ROWS) for delimiter in _DELIMITERS}
    return max(trials, key=lambda delimiter: trials[delimiter])


def _try(delimiter: str, texts: Sequence[str], most_rows: int) -> _Trial:
    rows = [row for text in texts for row in _rows(text, delimiter, most_rows) if _is_data(row.cells)]
    rows_with_a_load = sum(any(map(is_amount, row.cells)) for row in rows)
    return _Trial(rows_with_a_load, len(rows))


def _rows(text: str, delimiter: str, most: int | None = None) -> list[Row]:
    """Splits the text. With `most`, it is a trial on the first rows, which may fail quietly."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    line = 1
    try:
        for raw in islice(reader, most):
            cells = [cell.strip().strip("'") for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not _is_comment_among_data(cells, rows):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        if not most:
            raise ValueError(f"line {line}: it is not valid CSV ({error}); check its quotes") from None
    return rows


def _is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith("#")


def _is_comment_among_data(cells: Sequence[str], above: Sequence[Row]) -> bool:
    """Above the data, a row that starts with a hash may be the header."""
    if not above or not _is_comment(cells):
        return False
    return _is_data(above[-1].cells)


def _first_sample(rows: Sequence[Row], shape: str) -> int:
    """Returns the index of the first row with a time and a load."""
    for index, row in enumerate(rows):
        if _is_data(row.cells):
            return index
    if not rows:
        raise ValueError(f"it is empty; {shape}")
    shown = rows[min(1, len(rows) - 1)]  # The first row may be a header.
    raise fault(Cell(shown.line, ",".join(shown.cells)), f"is not a sample, nor is any other line; {shape}")


def _header_in(above_data: Sequence[Row]) -> list[str]:
    """Returns the last of these rows that has several cells. Excel's `sep=` line is no header."""
    for row in reversed(above_data):
        if len(row.cells) > 1 and not row.cells[0].startswith("sep="):
            return row.cells
    return []


def _is_header(cells: Sequence[str]) -> bool:
    """Whether a row has a heading for the time.

    Other headings may look like loads: Grafana names a series for its label, such as 200 or 5xx.
    """
    names = (cell.lower().partition(" per ")[0] for cell in cells)  # Kibana's is `@timestamp per hour`
    return any(name in _HEADINGS for name in names) and not any(map(is_date, cells))


def _is_data(cells: Sequence[str]) -> bool:
    """Whether a row has a time, and another cell that could be its load."""
    if _is_header(cells):
        return False
    filled = [cell for cell in cells if cell]
    readable = [cell for cell in filled if is_time(cell) or is_amount(cell)]
    if len(readable) < 2 or _is_comment(filled):
        return False
    return any(map(is_time, readable))


def _is_part_of_data(cells: Sequence[str], below: Sequence[str]) -> bool:
    """Whether a row has a cell of the same sort as the row of data below it."""
    return not _is_header(cells) and any(map(_are_alike, cells, below))


def _are_alike(cell: str, below: str) -> bool:
    if is_time(cell) and is_time(below):
        return True
    both_are_amounts = is_amount(cell) and is_amount(below)
    return both_are_amounts and not cell[-1].isalpha()  # `5xx` is a heading.
