"""Any value is written down and read back as it was, and a document can make nothing else."""

import sys
import weakref
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import UNSET, Raw, Struct

from sherpa_py.record.values import ValueReader, ValueWriter, alike
from sherpa_py.support.hiding import Hider


class Colour(Enum):
    RED = auto()


class Level(IntEnum):
    ONE = 1


class Pair(NamedTuple):
    left: Any
    right: Any


class Box(Struct, frozen=True, rename="pascal", array_like=True):
    content: Any


KEYS = st.recursive(
    st.sampled_from([None, True, UNSET, Colour.RED, Level.ONE, range(2, 9, 3), "@", "größe\x1b"])
    | st.integers()
    | st.floats(allow_nan=False)
    | st.binary(max_size=4),
    lambda inner: st.builds(Box, inner) | st.builds(Pair, inner, inner) | st.tuples(inner),
    max_leaves=4,
)
VALUES = st.recursive(
    KEYS | st.floats() | st.frozensets(KEYS, max_size=1),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3) | st.builds(Box, inner)
    ),
    max_leaves=8,
)


def there_and_back(value):
    return ValueReader([Colour, Level, Pair, Box]).read(ValueWriter(Hider(), {}).write(value))


@given(VALUES)
def test_a_value_comes_back_with_its_own_types(value):
    back = there_and_back(value)
    assert repr(back) == repr(value)
    assert alike(back, value)


def test_a_value_of_an_ordinary_class_is_refused_with_the_fix():
    with pytest.raises(TypeError, match="make it a Struct"):
        there_and_back(Box(object()))


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ('{"@": "this.s"}', 'names the type "this.s"'),
        ('{"is": 1}', "names the type"),
        ('{"@": ["map"]}', "malformed"),
        ('{"@": "map", "is": 3}', "malformed"),
        (f'{{"@": "{__name__}.Colour", "is": "__class__"}}', "is no"),
        (f'{{"@": "{__name__}.Box", "lid": 1}}', "has other fields"),
        ("[" * 100 + "]" * 100, "nested too deeply"),
    ],
)
def test_a_document_makes_only_the_given_types(written, cause):
    with pytest.raises(ValueError, match=cause):
        ValueReader([Colour, Box]).read(Raw(written))
    assert "this" not in sys.modules


def test_only_nan_and_stand_ins_are_like_something_unequal():
    assert alike(Box([float("nan"), "a <hidden-1> c"]), Box([float("nan"), "a b c"]))
    assert not alike(Box("a <hidden-1> c"), Box("a b d"))
    assert not alike(Box({1: float("nan")}), Box({1: 0.0}))
    assert not alike([1], [1, 2])


def test_a_writer_is_freed_without_a_garbage_collection():
    writer = ValueWriter(Hider(), {})
    writer.write((Pair(1, 2), "text"))
    held = weakref.ref(writer)
    del writer
    assert held() is None
