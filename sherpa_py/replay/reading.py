"""From a record's file to the values that it holds.

A record names its kind and its types. Both are only looked up among what Sherpa's own pure packages define,
which are found without a list. Nothing that a file names is ever imported.
"""

import pkgutil
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from inspect import isabstract
from types import ModuleType
from typing import Any, NamedTuple

from sherpa_py import kinds
from sherpa_py.model.logic import Logic
from sherpa_py.record.file import Recorded, RecordFile, read_record_file
from sherpa_py.record.values import ValueReader, is_value_type
from sherpa_py.support.hcl import Block
from sherpa_py.support.text import quoted

_SHARED_PACKAGES = ("sherpa_py.model", "sherpa_py.scaling", "sherpa_py.policy")


class Record(NamedTuple):
    file: RecordFile
    logic: Logic[Any, Any, Any]
    recorded: Recorded


def read_record(data: bytes) -> Record:
    """Raises ValueError with the cause and the fix."""
    file = read_record_file(data)
    logic = _logic_named(file.Kind)
    try:
        recorded = _reader_for(logic.__module__).read(file.Content)
        if not isinstance(recorded, Recorded):
            raise ValueError("it holds no decision")
    except ValueError as error:
        raise ValueError(f"{error}; it has been changed, or another build of Sherpa wrote it") from None
    return Record(file, logic(), recorded)


def _logic_named(name: str) -> type[Logic[Any, Any, Any]]:
    _pure_halves()
    for logic in _subclasses(Logic):
        if not isabstract(logic) and logic.name == name:
            return logic
    raise ValueError(f"it is of the kind {quoted(name)}, which this Sherpa does not have")


def _subclasses(base: Any) -> Iterator[type[Logic[Any, Any, Any]]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


@cache
def _pure_halves() -> list[ModuleType]:
    """Imports the `decide` package of every kind, and none of their live halves."""
    names = [found.name for found in pkgutil.iter_modules(kinds.__path__) if found.ispkg]
    return [module for name in names for module in _modules_of(f"{kinds.__name__}.{name}.decide")]


def _modules_of(package: str) -> list[ModuleType]:
    inside = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
    return [import_module(found.name) for found in inside]


@cache
def _reader_for(module_of_logic: str) -> ValueReader:
    """A kind that is all in one file has its types beside its logic."""
    modules = [sys.modules[module_of_logic], *_pure_halves()]
    for package in _SHARED_PACKAGES:
        modules += _modules_of(package)
    shapes = [Recorded, Block]
    for module in modules:
        defined = filter(is_value_type, vars(module).values())
        shapes += (shape for shape in defined if shape.__module__ == module.__name__)
    return ValueReader(shapes)
