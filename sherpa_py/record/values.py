"""Writes a decision's values down as JSON, and reads them back.

The writer goes by each value's own class and never by an annotation, so unions, protocols and fields of type
`Any` need nothing special, and neither does a new type. Texts, finite numbers, booleans and None are written
as JSON has them, and a tuple is an array. Every other value is an object whose "@" says what it is:

    {"@": "model.readings.Unknown", "cause": "no answer", "empty": false}    a Struct or a NamedTuple
    {"@": "model.reasons.Reason", "is": "STEADY"}                            a member of an enum
    {"@": "map", "is": [[KEY, VALUE]]}        likewise "list", "set", "range", "bytes" and "float"

The reader is given the classes that it may make. It looks a tag up among them, and never imports anything.
"""

import base64
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from enum import Enum
from math import inf, isfinite, isnan
from typing import Any

from msgspec import UNSET, Raw, Struct, json
from msgspec.structs import astuple

from sherpa_py.support.hiding import Hider, Masks, could_stand_for
from sherpa_py.support.text import quoted

TAG = "@"
CONTENT = "is"
DEEPEST = 60  # levels of nesting; real values have about a dozen
MOST_REMEMBERED = 2000  # values whose text is used again; a policy and its rules appear several times
_AS_IN_JSON = frozenset((int, bool, type(None)))


class TooManyItemsError(Exception):
    """The value holds more than the writer was allowed to spend time on."""


def is_value_type(shape: object) -> bool:
    """Whether this is a Struct, a NamedTuple or an enum."""
    if not isinstance(shape, type):
        return False
    is_named_tuple = issubclass(shape, tuple) and hasattr(shape, "_fields")
    return is_named_tuple or issubclass(shape, Struct | Enum)


def tag_of(shape: type) -> str:
    return f"{shape.__module__.removeprefix('sherpa_py.')}.{shape.__name__}"


def _field_names(shape: Any) -> tuple[str, ...]:
    names: tuple[str, ...] = shape.__struct_fields__ if issubclass(shape, Struct) else shape._fields
    return names


def _tagged(tag: str, content: object) -> dict[str, object]:
    return {TAG: tag, CONTENT: content}


class ValueWriter:
    """Writes the values of one document. Every text passes the hider, and a type with a mask passes that."""

    def __init__(self, hider: Hider, masks: Masks, most_items: float = inf) -> None:
        self._masks = masks
        self._hider = hider
        self._items_left = most_items
        self._writers: dict[type, Callable[[Any], object]] = {}
        self._written: dict[int, tuple[object, Raw]] = {}  # by `id`, with the value so that it stays alive

    def write(self, value: object) -> Raw:
        """Raises TooManyItemsError, or TypeError for a value that can't be written down."""
        self._writers[str] = self._hider.cleaned
        try:
            return Raw(json.encode(self._any(value)))
        finally:
            # The writers hold `self`. That cycle would keep every text until a collection, which is rare.
            self._writers.clear()

    def _any(self, value: object) -> object:
        shape = type(value)
        if shape in _AS_IN_JSON:
            return value
        if shape not in self._writers:
            self._writers[shape] = self._writer_for(shape)
        return self._writers[shape](value)

    def _writer_for(self, shape: type) -> Callable[[Any], object]:
        if shape is type(UNSET):
            return lambda _: _tagged("unset", None)
        if issubclass(shape, Enum):
            return lambda member: _tagged(tag_of(shape), member.name)
        if is_value_type(shape):
            return self._writer_of_fields(shape)
        plain: dict[type, Callable[[Any], object]] = {
            float: lambda number: number if isfinite(number) else _tagged("float", str(number)),
            bytes: lambda data: _tagged("bytes", base64.b64encode(data).decode()),
            range: lambda span: _tagged("range", [span.start, span.stop, span.step]),
            tuple: self._each,
            Mapping: lambda mapping: _tagged("map", self._each(mapping.items())),
            Set: lambda members: _tagged("set", self._each(members)),
            Sequence: lambda items: _tagged("list", self._each(items)),
        }
        for family, writer in plain.items():
            if issubclass(shape, family):
                return writer
        raise TypeError(f"a {tag_of(shape)} can't be written down; make it a Struct, a NamedTuple or an enum")

    def _writer_of_fields(self, shape: type) -> Callable[[Any], object]:
        tag = tag_of(shape)
        names = _field_names(shape)
        fields_of: Callable[[Any], tuple[Any, ...]] = astuple if issubclass(shape, Struct) else tuple
        mask = self._masks.get(shape)

        def write(value: object) -> Raw:
            if id(value) in self._written:
                _, text = self._written[id(value)]
                return text
            fields = fields_of(mask(value) if mask else value)
            document: dict[str, object] = {TAG: tag}
            for name, field in zip(names, fields, strict=True):
                document[name] = field if type(field) in _AS_IN_JSON else self._any(field)
            # It is encoded at once. A large cluster as one tree of dicts would take far more memory, and one
            # call to encode all of that would keep the event loop's thread waiting.
            text = Raw(json.encode(document))
            if len(self._written) < MOST_REMEMBERED:
                self._written[id(value)] = value, text
            return text

        return write

    def _each(self, items: Collection[object]) -> list[object]:
        self._items_left -= len(items)
        if self._items_left < 0:
            raise TooManyItemsError
        return [self._any(item) for item in items]


_PLAIN_READERS: dict[str, Callable[[Any], object]] = {
    "unset": lambda _: UNSET,
    "float": float,
    "bytes": base64.b64decode,
    "range": lambda bounds: range(*bounds),
    "map": dict,
    "set": frozenset,
    "list": list,
}


class ValueReader:
    def __init__(self, shapes: Iterable[type]) -> None:
        """`shapes` are the only classes that a document can have it make."""
        self._shapes = {tag_of(shape): shape for shape in shapes}

    def read(self, written: Raw) -> Any:
        """Raises ValueError with the cause."""
        try:
            return self._any(json.decode(written), DEEPEST)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        except (TypeError, OverflowError) as error:
            raise ValueError(f"one of its values is malformed ({error})") from None

    def _any(self, written: Any, levels_left: int) -> Any:
        if not isinstance(written, list | dict):
            return written
        if not levels_left:
            raise RecursionError
        if isinstance(written, list):
            return tuple([self._any(item, levels_left - 1) for item in written])
        tag = written.pop(TAG, None)
        if tag not in self._shapes and tag not in _PLAIN_READERS:
            raise ValueError(f"it names the type {quoted(tag)}, which is no part of such a decision")
        fields = {name: self._any(field, levels_left - 1) for name, field in written.items()}
        if tag in _PLAIN_READERS:
            return _PLAIN_READERS[tag](fields.get(CONTENT))
        shape = self._shapes[tag]
        if issubclass(shape, Enum):
            return _member(shape, fields.get(CONTENT))
        try:
            return shape(**fields)
        except TypeError as error:
            raise ValueError(f"its {tag} has other fields than this Sherpa's ({error})") from None


def _member(shape: type[Enum], name: Any) -> Enum:
    if name not in shape.__members__:
        raise ValueError(f"{quoted(name)} is no {tag_of(shape)}")
    return shape[name]


def alike(recorded: Any, value: Any) -> bool:
    """Whether a value is the recorded one. NaN is like NaN, and a stand-in is like whatever it hides."""
    if recorded == value:
        return True
    if isinstance(recorded, str) and isinstance(value, str):
        return could_stand_for(recorded, value)
    if isinstance(recorded, Mapping) and isinstance(value, Mapping):
        return recorded.keys() == value.keys() and all(alike(recorded[key], value[key]) for key in value)
    if type(recorded) is not type(value):
        return False
    if isinstance(recorded, float):
        return isnan(recorded) and isnan(value)
    if isinstance(recorded, Struct):
        return alike(astuple(recorded), astuple(value))
    if isinstance(recorded, tuple | list):
        return len(recorded) == len(value) and all(map(alike, recorded, value))
    return False
