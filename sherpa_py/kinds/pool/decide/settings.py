"""What a policy says of its pool, beside the rules and bounds that any target has."""

from collections.abc import Mapping
from enum import StrEnum, auto

from msgspec import Struct

from sherpa_py.model.nodes import Node

DRAIN_DEADLINE = 900


class NodeSelectorStrategy(StrEnum):
    """Which nodes go first, as `node_selector_strategy` says."""

    LEAST_BUSY = auto()
    EMPTY = auto()
    EMPTY_IGNORE_SYSTEM = auto()
    NEWEST_CREATE_INDEX = auto()
    OLDEST_CREATE_INDEX = auto()


class PoolSettings(Struct, frozen=True, kw_only=True):
    """A policy's `target` block."""

    provider: str  # its label
    config: Mapping[str, str] = {}  # the whole `target` block, for the provider
    selector: Mapping[str, str]  # facts that each of its nodes has
    id_key: str | None = None  # the node attribute or meta key that holds an instance's ID
    pick: NodeSelectorStrategy = NodeSelectorStrategy.LEAST_BUSY
    call_timeout: float = 60
    drain_deadline: float = DRAIN_DEADLINE  # as Nomad reads it: 0 is none, and under 0 stops all work at once
    drain_system_jobs: bool = True
    purge: bool = False
    waits_for_init: bool = True
    waits_for_drains: bool = True
    takes_ineligible: bool | None = None  # None leaves it to the strategy

    @property
    def drain_time(self) -> float:
        """How long a drain is expected to take at most. One with no deadline may take longer."""
        if self.drain_deadline == 0:
            return DRAIN_DEADLINE
        return max(self.drain_deadline, 0)

    def may_take_ineligible(self, with_fit: bool) -> bool:
        """Whether a node that someone else made ineligible may be removed."""
        if self.takes_ineligible is None:
            return not with_fit
        return self.takes_ineligible

    def selects(self, node: Node) -> bool:
        return all(node.facts.get(name) == value for name, value in self.selector.items())
