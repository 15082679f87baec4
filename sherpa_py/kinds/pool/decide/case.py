"""What a pool's next move is chosen on, and a move."""

from collections.abc import Sequence

from msgspec import Struct

from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.stock import Stock
from sherpa_py.kinds.pool.decide.stored import Leaving
from sherpa_py.model.limits import Bounds
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import ACTIONS, Reason
from sherpa_py.scaling.choice import Constraints
from sherpa_py.scaling.spec import Situation, Vote
from sherpa_py.scaling.votes import asks_for_more
from sherpa_py.scaling.window import Window

MOST_AT_ONCE = 50  # nodes that are being removed, whose record must fit in any store


class Move(Struct, frozen=True):
    reason: Reason
    wanted: int
    detail: str = ""
    until: float | None = None
    instances: tuple[str, ...] = ()  # to end now
    begins: dict[str, Leaving] = {}  # the removals that it starts, in place of a change to the count
    prompt: bool = False  # no cooldown, and no other node's coming or going, delays it

    @property
    def acts(self) -> bool:
        return self.reason in ACTIONS


class Case(Struct, frozen=True):
    spec: PoolSpec
    seen: PoolObservation
    stock: Stock
    constraints: Constraints
    at: Situation
    votes: Sequence[Vote]
    bounds: Bounds  # of the provider's count
    fewest_nodes: int  # the floor, as a number of nodes that are ready
    lowest: Window

    @property
    def above_ceiling(self) -> bool:
        return self.at.count > self.bounds.ceiling

    @property
    def forced(self) -> bool:
        return self.bounds.forced and self.above_ceiling

    @property
    def asked(self) -> int | None:
        return max((v.wants or 0 for v in self.votes if asks_for_more(v, self.at.count)), default=None)

    @property
    def unknown(self) -> bool:
        return any(isinstance(vote.value, Unknown) for vote in self.votes)

    @property
    def only_fit(self) -> bool:
        """Whether `fit` has voted, and nothing else."""
        packs = all(isinstance(vote.rule.strategy, Fit) for vote in self.votes)
        return bool(self.votes) and packs and not self.unknown

    @property
    def above_floor(self) -> int:
        """How many of the nodes that are ready could go."""
        return min(self.stock.census.ready - self.fewest_nodes, self.at.count - self.bounds.floor)
