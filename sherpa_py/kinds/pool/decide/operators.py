"""The operators of Nomad's constraints, as far as Sherpa can judge them.

Regular expressions are never run. A job's author writes them, and one can keep Python busy for hours.
"""

import re
from collections.abc import Callable
from operator import eq, ge, gt, le, lt, ne
from typing import Any

EQUALS = ("=", "==", "is")
_ORDERS: dict[str, Callable[[Any, Any], bool]] = {"<": lt, "<=": le, ">": gt, ">=": ge}
_VERSION_ORDERS: dict[str, Callable[[Any, Any], bool]] = {**_ORDERS, "=": eq, "": eq, "!=": ne}
_NUMBER = re.compile(r"[+-]?\d{1,18}(\.\d{1,18})?", re.ASCII)
_RELEASE = re.compile(r"v?(?P<numbers>\d{1,9}(?:\.\d{1,9}){0,2})(?:\+[\w.-]*)?", re.ASCII)


def holds(operator: str, left: str | None, right: str | None) -> bool | None:
    """Returns None where only Nomad could tell. An operand is None if it is a fact that the node lacks."""
    if operator == "is_set":
        return left is not None
    if operator == "is_not_set":
        return left is None
    if operator in ("!=", "not"):
        return (left or "") != (right or "")
    if left is None or right is None:
        return False
    if operator in EQUALS:
        return left == right
    if operator in _ORDERS:
        return _is_in_order(operator, left, right)
    if operator in ("set_contains", "set_contains_all"):
        return _items(right) <= _items(left)
    if operator == "set_contains_any":
        return bool(_items(right) & _items(left))
    if operator in ("version", "semver"):
        return _is_in_range(operator, left, right)
    return None


def _is_in_order(operator: str, left: str, right: str) -> bool:
    """Two numbers are compared as numbers, and anything else as text."""
    if _NUMBER.fullmatch(left) and _NUMBER.fullmatch(right):
        return _ORDERS[operator](float(left), float(right))
    return _ORDERS[operator](left, right)


def _items(text: str) -> set[str]:
    return {item.strip() for item in text.split(",")}


def _is_in_range(operator: str, version: str, clauses: str) -> bool | None:
    verdicts = [_meets_clause(operator, version, clause.strip()) for clause in clauses.split(",")]
    if None in verdicts:
        return None
    return all(verdicts)


def _meets_clause(operator: str, version: str, clause: str) -> bool | None:
    """Judges a clause such as `>= 1.2`. Pre-releases, which the two operators order differently, are not."""
    bound_text = clause.lstrip("<>=!~")
    comparison = clause.removesuffix(bound_text)
    actual = _release_numbers(version)
    bound = _release_numbers(bound_text.strip())
    if not actual or not bound:
        return None
    actual = _padded(actual)
    if comparison == "~>" and operator == "version":
        fixed = len(bound) - 1  # Only the last number that is written may be higher.
        return actual >= _padded(bound) and actual[:fixed] == bound[:fixed]
    if comparison in _VERSION_ORDERS:
        return _VERSION_ORDERS[comparison](actual, _padded(bound))
    return None


def _release_numbers(text: str) -> list[int] | None:
    match = _RELEASE.fullmatch(text)
    if not match:
        return None
    return [int(number) for number in match["numbers"].split(".")]


def _padded(numbers: list[int]) -> list[int]:
    return [*numbers, 0, 0][:3]
