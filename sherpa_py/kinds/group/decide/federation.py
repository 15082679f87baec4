"""The values that describe a group's peers: the same job and group in other regions."""

from collections.abc import Mapping
from enum import StrEnum, auto

from msgspec import Struct


class Regions(Struct, frozen=True):
    """A policy's regions, this one included."""

    weights: Mapping[str, float]
    lost_after: float
    hold: float


class Counts(Struct, frozen=True, gc=False):
    """The region answers, with the group's count and how many of its allocations are placed and running."""

    count: int
    placed: int
    running: int


class Gone(Struct, frozen=True):
    """The region answers, and does not run the group."""

    cause: str


class Refused(Struct, frozen=True):
    """The region answers, and won't say."""

    cause: str


class Silence(Struct, frozen=True):
    """The region gave no answer from `since` to `until`, while ours did."""

    cause: str
    since: float
    until: float
    last: Counts | None = None
    unbroken: bool = False  # it has lasted for all of this leader's watch, so it may be older than `since`


class Blind(Struct, frozen=True):
    """Our own Nomad fails, so nothing can be said of another."""

    cause: str


Sighting = Counts | Gone | Refused | Silence | Blind | None  # None until the first probe ends


class Federation(Struct, frozen=True):
    """This region's name, and the latest sighting of each of the others."""

    home: str
    peers: Mapping[str, Sighting]


class Member(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """What is stored of a region that has been seen to run the group."""

    count: int
    away_since: float | None = None  # out of reach, or stopped
    short_since: float | None = None
    left: int | None = None  # how many run there; set once it counts as lost, wholly or in part
    base: int | None = None  # during a loss, its count without what it took on for others
    carried: int = 0  # the most that it may have taken on

    @property
    def amiss(self) -> bool:
        """Whether the region is away, short of allocations or lost."""
        return not (self.away_since is None and self.short_since is None and self.left is None)

    @property
    def waiting(self) -> bool:
        """Whether more of it will count as lost if nothing changes."""
        if self.short_since is not None:
            return True
        return self.away_since is not None and self.left != 0


class Ledger(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """What is stored of all of a group's regions, this one included."""

    members: dict[str, Member] = {}
    lost_at: float | None = None  # the latest loss, while its hold lasts


class PeerState(StrEnum):
    UP = auto()
    UNKNOWN = auto()
    OUT_OF_REACH = auto()
    SHORT = auto()
    LOST = auto()
    UNUSABLE = auto()


class Peer(Struct, frozen=True):
    """One region, as it is reported."""

    region: str
    state: PeerState
    sentence: str
