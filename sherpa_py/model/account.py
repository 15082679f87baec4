"""What an event keeps of why it happened."""

from enum import StrEnum, auto
from typing import NamedTuple

from msgspec import Struct

ON_REQUEST = "request"  # the reason of an action that somebody asked for


class CauseKind(StrEnum):
    PIN = auto()
    SCHEDULE = auto()
    PAUSE = auto()
    REQUEST = auto()


class Cause(Struct, frozen=True, rename="pascal"):
    """The pin, schedule, pause or request behind an event."""

    kind: CauseKind
    name: str = ""  # of the schedule, or of whoever made the request
    reason: str = ""  # that the operator gave


class Grounds(NamedTuple):
    """What a decision rested on."""

    readings: tuple[str, ...] = ()  # a sentence for each
    cause: Cause | None = None


class Account(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """Why an event happened. It is stored, so it holds no secret, and names no job of another namespace."""

    reason: str
    summary: str = ""  # the decision's sentence
    readings: tuple[str, ...] = ()
    cause: Cause | None = None
