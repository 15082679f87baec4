"""What a signal can read. A missing value is a type with a cause, so that it can't pass for 0."""

from msgspec import Struct

from sherpa_py.model.decision import Finding


class Unknown(Struct, frozen=True):
    cause: str
    empty: bool = False  # the source answered, and has no such series


NOT_ASKED = Unknown("its turn to be read has not come, within --nomad-stats-rate")


class Series(Struct, frozen=True):
    """A window's points, oldest first. There is at least one."""

    values: tuple[float, ...]
    only_present: bool = False  # its source keeps no history, so the one point is the present figure


class AtLeast(Struct, frozen=True):
    """A partial answer. The true value is no lower, so it may scale out and never in."""

    value: "float | Series | Usage"
    cause: str


class Advice(Struct, frozen=True):
    """What a strategy plugin made of a reading."""

    value: float  # the newest point
    start: int  # the count that it was told
    wanted: int
    insists: bool = False  # it named a direction, though its count changes nothing


class Usage(Struct, frozen=True, gc=False):
    """One resource, over the allocations that count."""

    percent: float  # of those that answered
    worst: float  # the same, with the silent ones taken as full
    answering: int
    silent: int = 0
    absent: int = 0


Answer = float | Series | AtLeast | Advice | Unknown


NEVER_SEEN = "never_seen"  # the kind of a caution about a 0 for a queue that may not exist


class Qualified(Struct, frozen=True):
    """An answer, with what its source has to say of it."""

    answer: Answer
    estimated: bool = False  # it is from a part of a group, so nothing may be done on it
    left_out: str = ""  # what it lacks, and is no longer waited for
    caution: Finding | None = None  # why the answer may not mean what it seems to, although it is used
