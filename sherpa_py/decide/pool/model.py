"""A pool's machines, nodes and work, as the decision sees them."""

from msgspec import Struct


class Machines(Struct, frozen=True):
    """What a provider says of a pool."""

    desired: int
    instances: tuple[str, ...] | None = None  # booting ones too, but not those being ended; None if untold
    protected: frozenset[str] = frozenset()  # that must not be removed
    unready: str = ""  # why nothing may be changed just now
    floor: int | None = None  # the provider's own limits
    ceiling: int | None = None
