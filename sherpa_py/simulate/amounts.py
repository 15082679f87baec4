"""Loads as exports spell them, such as `1,200.5`, `1.200,5` or `1.2K req/s`.

A column is read as a whole, so that its clear cells settle which mark is the decimal one in the others.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sherpa_py.simulate.cells import Cell, fault
from sherpa_py.support.text import quoted

LARGEST = 1e18
_MULTIPLES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9}
_AMOUNT = re.compile(
    r"(?P<digits>[+-]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?) ?"
    r"(?P<multiple>Mil|Bil|[kKM](?![a-zA-Z]))? ?"
    r"(?P<unit>[a-zA-Z/]*|%)"
)
# A space, an apostrophe or an underscore before three digits, which can only mark thousands.
_GROUPING = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}_](?=\d{3}(?!\d))")
# By its mark, a whole number whose thousands that mark could be setting apart.
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{2,3}})*\{mark}\d{{3}}") for mark in ".,"}


class _Amount(NamedTuple):
    """A cell in its three parts, as in `1.2`, `K` and `req/s`."""

    cell: Cell
    digits: str
    multiple: str
    unit: str


def is_amount(text: str) -> bool:
    return bool(_AMOUNT.fullmatch(_GROUPING.sub("", text)))


def unit_of(cell: Cell) -> str:
    """Returns the `MiB` of `120 MiB`. Raises ValueError if the cell holds no number."""
    return _in_parts(cell).unit


def read_amounts(cells: Sequence[Cell], decimal: str | None, continental: bool) -> list[float]:
    """Reads a column of loads.

    `decimal` is the mark that the user named. In a `continental` file a point may well mark thousands.
    """
    amounts = [_in_parts(cell) for cell in cells]
    decimal = decimal or _decimal_mark(amounts, continental)
    loads = []
    for amount in amounts:
        digits = _plain_digits(amount, decimal)
        if amount.unit != amounts[0].unit:
            raise fault(amount.cell, f"has another unit than line {cells[0].line}; export plain numbers")
        load = float(digits) * _MULTIPLES[amount.multiple]
        if not 0 <= load <= LARGEST:
            raise fault(amount.cell, f"can't be a load; write a number from 0 to {LARGEST:g}")
        loads.append(load)
    return loads


def _in_parts(cell: Cell) -> _Amount:
    match = _AMOUNT.fullmatch(_GROUPING.sub("", cell.text))
    if not match:
        raise fault(cell, "is not a number; write one such as 120.5, or leave the cell empty")
    return _Amount(cell, match["digits"], match["multiple"] or "", match["unit"])


def _plain_digits(amount: _Amount, decimal: str) -> str:
    """Returns the digits with a decimal point, and with no mark for thousands."""
    thousands = _other_mark(decimal)
    whole, mark, fraction = amount.digits.partition(decimal)
    if _GROUPED[thousands].fullmatch(whole):
        whole = whole.replace(thousands, "")
    if thousands in whole + fraction or decimal in fraction:
        problem = f"does not fit a column whose decimal mark is {quoted(decimal)}; use one style"
        raise fault(amount.cell, problem)
    return f"{whole}.{fraction}" if mark else whole


def _other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def _decimal_mark(amounts: Sequence[_Amount], continental: bool) -> str:
    """Finds the decimal mark. The first number that can be read in only one way settles it."""
    doubtful = []
    for amount in amounts:
        marks = [mark for mark in amount.digits if mark in ".,"]
        if not marks:
            continue
        last_mark = marks[-1]
        one_mark_repeats = len(marks) > 1 and len(set(marks)) == 1
        if one_mark_repeats:
            return _other_mark(last_mark)
        if not _GROUPED[last_mark].fullmatch(amount.digits):
            return last_mark
        doubtful.append(amount.cell)
    # A program that prints three decimals prints them for every number, so 1.200 never stands beside 950.
    three_decimals = all("." in amount.digits or amount.digits == "0" for amount in amounts)
    could_be_thousands = continental or not three_decimals
    if doubtful and could_be_thousands:
        raise fault(doubtful[0], "could mark thousands or decimals; give --decimal point or --decimal comma")
    return "."
