"""Checkpoints: what a new leader must be told of each target.

Each kind of target has its own shape of checkpoint, so the store holds them as JSON text.
"""

from typing import Any, TypeVar

from msgspec import DecodeError, Raw, json

from sherpa_py.store.schema import NO_CHECKPOINT, Departure, Name
from sherpa_py.store.tables import Tables

T = TypeVar("T")


def read_checkpoint(tables: Tables, name: Name, shape: type[T]) -> T:
    """A checkpoint that does not have this shape counts as none."""
    try:
        return json.decode(tables.checkpoints.get(name, NO_CHECKPOINT), type=shape)
    except DecodeError:
        return shape()


def set_aside_if_misshapen(tables: Tables, name: Name, shape: type) -> None:
    """Makes such a checkpoint an unreadable value, which is reported and is never tidied away."""
    try:
        json.decode(tables.checkpoints[name], type=shape)
        json.decode(tables.checkpoints[name], type=Departure)
    except DecodeError as error:
        tables.set_aside(tables.checkpoints, name, str(error))


def holds_anything(checkpoint: bytes) -> bool:
    """Whether a checkpoint says more than that its target has gone."""
    fields: dict[str, Any] = json.decode(checkpoint, type=dict[str, Raw])
    return any(name not in Departure.__struct_encode_fields__ for name in fields)
