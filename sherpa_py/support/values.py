"""Values as people type them. A reader raises ValueError with the fix."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from sherpa_py.support.faults import messages_of, one_error

T = TypeVar("T")
MAX_COUNT = 1_000_000
MAX_SECONDS = 10 * 365 * 86400
MAX_JSON_DEPTH = 32
LONGEST_NUMBER = 100
LONGEST_TEXT = 64 * 1024

_TOO_DEEP = f"the JSON is nested more than {MAX_JSON_DEPTH} levels deep"
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_UNITS |= {"day": 86400, "hour": 3600, "hr": 3600, "minute": 60, "min": 60, "second": 1, "sec": 1}
_DURATION_PART = re.compile(r"(\d[\d.,]*)\s*([a-z]+)\s*")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)


@contextmanager
def faults_at(place: str, fault: Callable[[str], Exception] = ValueError) -> Iterator[None]:
    """A reader's ValueError becomes a `fault` that opens with where the value stands."""
    try:
        yield
    except ValueError as error:
        if fault is ValueError:
            raise one_error(f"{place}: {message}" for message in messages_of(error)) from None
        raise fault(f"{place}: {error}") from None


def only(read: Callable[[object], T], allowed: Callable[[T], object], fix: str) -> Callable[[object], T]:
    """Returns a reader that is like `read`, but refuses the values that are not allowed."""

    def narrowed(raw: object) -> T:
        value = read(raw)
        if not allowed(value):
            raise ValueError(fix)
        return value

    return narrowed


def boolean(raw: object) -> bool:
    value = _BOOLEANS.get(str(raw).strip().lower())
    if value is None:
        raise ValueError("write true or false")
    return value


def number(raw: object, fix: str = "write a number, such as 100 or 0.5") -> float:
    typed = _within(LONGEST_NUMBER, str(raw).strip())
    if _THOUSANDS.fullmatch(typed):
        raise ValueError("the comma could mark thousands or decimals; leave it out or write a point")
    if not _NUMBER.fullmatch(typed):
        raise ValueError(fix)
    value = float(typed.replace(",", "."))
    if not math.isfinite(value):
        raise ValueError(fix)
    return value


def between(least: float, most: float, raw: object, fix: str) -> float:
    value = number(raw, fix)
    if not least <= value <= most:
        raise ValueError(fix)
    return value


def count(raw: object, least: int = 0) -> int:
    fix = f"write a whole number from {least} to {MAX_COUNT}"
    if re.fullmatch(r"[1-9]\d{0,2}\.000", str(raw).strip()):
        raise ValueError("the point could mark thousands or decimals; leave it out")
    value = between(least, MAX_COUNT, raw, fix)
    if not value.is_integer():
        raise ValueError(fix)
    return int(value)


def percentage(raw: object, most: float = MAX_COUNT, fix: str = "write a percentage, such as 70") -> float:
    return between(0, most, str(raw).strip().removesuffix("%"), fix)


def price(raw: object) -> float:
    return between(0, MAX_COUNT, raw, "write a price as a plain number, such as 12.5")


def seconds(raw: object) -> float:
    fix = "write seconds, or a duration such as 90s, 3m or 1h30m"
    typed = _within(LONGEST_NUMBER, str(raw).strip().lower())
    value = _sum_of_parts(typed, fix) if _has_units(typed) else number(typed, fix)
    if not 0 <= value <= MAX_SECONDS:
        raise ValueError(f"{fix}, from 0 to ten years")
    return value


def _has_units(typed: str) -> bool:
    """Whether the text is nothing but amounts with their units, such as `1h 30m`."""
    if not typed or _DURATION_PART.sub("", typed):
        return False
    return not _NUMBER.fullmatch(typed)


def _sum_of_parts(typed: str, fix: str) -> float:
    total = 0.0
    for amount, unit in _DURATION_PART.findall(typed):
        size = _UNITS.get(unit) or _UNITS.get(unit.removesuffix("s"))
        if size is None:
            raise ValueError(fix)
        total += number(amount, fix) * size
    return total


def text(raw: object) -> str:
    if isinstance(raw, bool) or not isinstance(raw, str | int):
        raise ValueError("write text")
    return _within(LONGEST_TEXT, str(raw).strip())


def _within(limit: int, typed: str) -> str:
    if len(typed) > limit:
        raise ValueError(f"a value is over the limit of {limit:,} characters; shorten it")
    return typed


def json_document(raw: bytes | str) -> Any:
    """Parse JSON in any Unicode encoding, with or without a byte order mark."""
    try:
        document = json.loads(
            raw,
            object_pairs_hook=_without_conflicts,
            parse_int=lambda digits: int(_within(LONGEST_NUMBER, digits)),
        )
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except UnicodeDecodeError:
        raise ValueError("the JSON is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"invalid JSON at {place}: {_likely_cause(error)}") from None
    _check_depth_and_text(document)
    return document


def _likely_cause(error: json.JSONDecodeError) -> str:
    before = error.doc[: error.pos]
    rest = error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove it"
    if not error.doc.strip():
        return "it is empty"
    if rest.startswith("```"):
        return "remove the Markdown code fence"
    if rest.startswith(("}", "]")) and before.rstrip().endswith(","):
        return "remove the comma before this"
    if "trailing comma" in error.msg:  # newer Pythons point at the comma itself
        return "remove the comma"
    return error.msg


def _check_depth_and_text(document: object) -> None:
    """Goes down a level at a time, and refuses a document that is too deep or can't be encoded again."""
    level = [document]
    for _ in range(MAX_JSON_DEPTH + 1):
        if any(isinstance(item, str) and re.search("[\ud800-\udfff]", item) for item in level):
            raise ValueError("the JSON holds half of a Unicode surrogate pair")
        level = [child for item in level for child in _children(item)]
    if level:
        raise ValueError(_TOO_DEEP)


def folded(document: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the object with its names in lower case, so that fields can be written in any case."""
    return {name.strip().lower(): value for name, value in document.items()}


def _children(item: object) -> list[Any]:
    if isinstance(item, dict):
        return [*item, *item.values()]
    return item if isinstance(item, list) else []


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name, value in pairs:
        if name in document and document[name] != value:
            raise ValueError(f"the JSON field {name[:80]!r} is given twice; keep one")
        document[name] = value
    return document
