"""What the pools with the strategy `fit` know of each other.

Each pool has its own decision, and its own calls to its provider. To work together, each decision leaves a
`Standing`, which the next decisions of the other pools have among their inputs.
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.constraints import NodeTraits
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.stored import StoredPool


class Standing(Struct, frozen=True, kw_only=True):
    """How a pool stood at its last decision."""

    instances: int | None = None  # that exist, and so are paid for
    ready: int = 0  # nodes
    on_the_way: int = 0  # nodes that are ordered, and can be counted on
    can_order: int = 0  # more nodes, up to its ceiling
    removes_nodes: bool = True  # a plugin that picks its own nodes only scales out
    unable: str = ""  # why it orders nothing for queued work just now
    set_aside: str = ""  # why it is the last resort
    traits: NodeTraits | None = None  # that its nodes have in common
    examples: frozenset[str] = frozenset()  # IDs of the nodes that show what a new one would be like
    removable: frozenset[str] = frozenset()  # IDs of the nodes that it could do without

    @property
    def hindrance(self) -> str:
        """Why the pool is not relied on for new nodes, or "" if it is."""
        if self.set_aside:
            return f"it is set aside, as {self.set_aside}"
        return self.unable

    def after_ordering(self, nodes: int) -> "Standing":
        return replace(self, on_the_way=self.on_the_way + nodes, can_order=max(self.can_order - nodes, 0))


NOT_HEARD_YET = Standing(unable="it has not been evaluated yet")
NOT_HEARD = Standing(unable="it can't be evaluated")


class Peer(Struct, frozen=True, kw_only=True):
    """A pool with the strategy `fit`, as the plan sees it."""

    name: str
    fit: Fit
    selector: Mapping[str, str]
    stored: StoredPool
    standing: Standing

    @property
    def is_awaited(self) -> bool:
        """Whether it may have nodes on the way that nobody knows of yet."""
        return self.standing == NOT_HEARD_YET
