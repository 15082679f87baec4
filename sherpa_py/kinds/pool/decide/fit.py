"""A pool's own signals, and the strategy that follows its packing."""

from typing import ClassVar

from msgspec import Struct

from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.scaling.spec import POOL, Role, Rule, Signal, Situation, Vote

NODES_NEEDED = Signal(POOL, "nodes")
RESERVED = {"cpu": Signal(POOL, "cpu"), "memory": Signal(POOL, "memory")}  # as percentages


class Fit(Struct, frozen=True):
    node_cpu: int | None = None
    node_memory: int | None = None
    spare_nodes: int = 0
    unneeded_for: float = 600
    join_timeout: float = 900
    allow_disruption: bool = False

    role: ClassVar[Role] = Role.TARGET
    limit: ClassVar[float] = 0

    def vote(self, rule: Rule, needed: float, at: Situation, state: None) -> tuple[Vote, None]:
        differs = needed != at.count
        return Vote(rule, needed, differs, int(needed) if differs else None), None

    def explain(self, vote: Vote) -> str:
        return " (nodes needed)"


def fit_of(spec: PoolSpec) -> Fit | None:
    return next((rule.strategy for rule in spec.rules if isinstance(rule.strategy, Fit)), None)
