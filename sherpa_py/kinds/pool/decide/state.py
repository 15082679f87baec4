"""What one decision for a pool leaves for the next, and for reports."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct

from sherpa_py.kinds.pool.decide.constraints import NodeTraits
from sherpa_py.kinds.pool.decide.explanation import PoolExplanation
from sherpa_py.kinds.pool.decide.peers import Standing
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.scaling.inputs import CountState


class QueueWait(Struct, frozen=True):
    """How long a group has been queued with none of it placed."""

    since: float
    placed: int  # Nomad's index of the group's newest allocation at that time


class PoolWatch(Struct, frozen=True):
    """What this leader has seen of a pool over time. It outlasts an evaluation that got no readings."""

    seen_at: float = -inf
    watched_since: float = -inf  # without a long gap
    unneeded_since: Mapping[str, float] = {}  # by node ID
    surplus_since: Mapping[str, float] = {}  # by node ID, for those that should be gone soon
    unsteady_since: Mapping[str, float] = {}  # by node ID, for those that initialize or drain
    disconnected_since: Mapping[str, float] = {}  # by node ID
    newest_node: int | None = None  # Nomad's index of it, in any pool
    newest_node_at: float = -inf  # when that last changed
    unordered_since: float | None = None  # it has needed nodes, and has been free to order them
    replaceable_since: Mapping[str, float] = {}  # by node ID, for those that a cheaper node could replace
    standing: Standing | None = None  # for the other pools, if it has `fit`
    queued_since: Mapping[str, float] = {}  # by the work's shape and the nodes on offer
    waits: Mapping[str, QueueWait] = {}  # by group
    desired: int | None = None  # the provider's count
    filled: int = 0  # how much of that count has been ready nodes at one time
    listed: frozenset[str] | None = None  # the provider's instances
    common_traits: NodeTraits | None = None  # of the nodes that the pool last had
    examined: frozenset[str] = frozenset()  # nodes whose load had no room, and that now go last
    explanation: PoolExplanation = PoolExplanation()


class PoolState(CountState, frozen=True, kw_only=True):
    """What one decision for a pool passes to the next. Only `stored` reaches the next leader."""

    stored: StoredPool = StoredPool()
    watch: PoolWatch = PoolWatch()
