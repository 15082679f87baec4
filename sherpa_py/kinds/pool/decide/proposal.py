"""One thing that a decision could do to a pool."""

from msgspec import Struct

from sherpa_py.kinds.pool.decide.stored import NodeRemoval
from sherpa_py.model.reasons import ACTIONS, Reason

MOST_AT_ONCE = 50  # nodes that are being removed, since the checkpoint must fit in any store


class PoolProposal(Struct, frozen=True):
    """A change to the pool, or the reason why the change that is wanted can't be made now."""

    reason: Reason
    wanted: int  # the count that it heads for
    detail: str = ""
    until: float | None = None  # the end of the wait that the reason names
    instances: tuple[str, ...] = ()  # to end now
    begins: dict[str, NodeRemoval] = {}  # the removals that it starts, in place of a change to the count
    prompt: bool = False  # no cooldown, and no other node's coming or going, delays it

    @property
    def can_go_ahead(self) -> bool:
        """Whether nothing stands in its way. One that `begins` removals is no action even so."""
        return self.reason in ACTIONS
