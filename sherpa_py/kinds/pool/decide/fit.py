"""A pool's own signals, and the strategy that follows its packing."""

from math import inf
from typing import ClassVar

from msgspec import Struct

from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.model.limits import Schedule
from sherpa_py.model.nodes import Devices
from sherpa_py.scaling.spec import POOL, Role, Rule, Signal, Situation, Vote
from sherpa_py.support.text import plural

NODES_NEEDED = Signal(POOL, "nodes")
RESERVED = {"cpu": Signal(POOL, "cpu"), "memory": Signal(POOL, "memory")}  # as percentages
DEFAULT_LONGEST_DOWN = 3600  # seconds, with `replace_nodes`


class Fit(Struct, frozen=True):
    """The strategy `fit`. It votes for the count that packing the pool's work has shown to be needed."""

    node_cpu: int | None = None
    node_memory: int | None = None
    node_devices: Devices | None = None
    node_price: float | None = None
    priority: int = 0
    spare_nodes: int = 0
    spare_percentage: float = 0
    unneeded_under_percentage: float = 50
    unneeded_for: float = 600
    join_timeout: float = 900
    allow_disruption: bool = False
    max_drains: int = 1
    drain_window: Schedule | None = None
    replace_nodes: bool = False
    min_saving_percentage: float = 20
    max_node_age: float | None = None
    replace_down_after: float | None = None

    role: ClassVar[Role] = Role.TARGET
    limit: ClassVar[float] = 0
    limits: ClassVar[tuple[float, ...]] = ()

    @property
    def keeps_spares(self) -> bool:
        return self.spare_nodes > 0 or self.spare_percentage > 0

    def why_no_drain(self, time_of_day: float) -> str:
        """Returns why no drain that moves work may begin now, or "" if one may."""
        if not self.max_drains:
            return "max_drains is 0"
        if self.drain_window and not self.drain_window.ends(time_of_day):
            return "the drain_window is closed"
        return ""

    @property
    def longest_down(self) -> float:
        """The seconds that a node may be down before its instance is ended."""
        if self.replace_down_after:
            return self.replace_down_after
        return DEFAULT_LONGEST_DOWN if self.replace_nodes else inf

    def vote(self, rule: Rule, needed: float, at: Situation, state: None) -> tuple[Vote, None]:
        if needed == at.count:
            return Vote(rule, needed, False, None), None
        return Vote(rule, needed, True, int(needed)), None

    def explain(self, vote: Vote) -> str:
        return ""

    def in_words(self, reading: float) -> str:
        return f"the pool's work needs {plural(int(reading), 'node')}"


def fit_of(spec: PoolSpec) -> Fit | None:
    """Returns the policy's strategy `fit`, if one of its checks has it."""
    return next((rule.strategy for rule in spec.rules if isinstance(rule.strategy, Fit)), None)
