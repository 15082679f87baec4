"""All that is known of a pool once its checks have voted. Every proposal is made from this."""

from collections.abc import Sequence

from msgspec import Struct

from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.keeping import Protections
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.survey import PoolSurvey
from sherpa_py.kinds.pool.decide.zones import keeping_zones_even
from sherpa_py.model.limits import Bounds
from sherpa_py.model.nodes import Node
from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.choice import Constraints
from sherpa_py.scaling.spec import Situation, Vote
from sherpa_py.scaling.votes import asks_for_more
from sherpa_py.scaling.window import Window

MOST_DRAINS = 10  # nodes with a load whose removals begin together, without `fit`


class Assessment(Struct, frozen=True):
    spec: PoolSpec
    seen: PoolObservation
    survey: PoolSurvey
    constraints: Constraints
    situation: Situation
    votes: Sequence[Vote]
    bounds: Bounds  # of the provider's count
    fewest_nodes: int  # the floor, as a number of nodes that are ready
    lowest: Window  # the lowest count that each recent decision would have accepted

    @property
    def count(self) -> int:
        """What the provider is set to."""
        return self.seen.count

    @property
    def now(self) -> float:
        return self.situation.now

    @property
    def above_ceiling(self) -> bool:
        return self.count > self.bounds.ceiling

    @property
    def forced_down(self) -> bool:
        """Whether the pool is above a ceiling that holds whatever the load, such as a pin's."""
        return self.bounds.forced and self.above_ceiling

    @property
    def most_drains(self) -> int:
        """How many nodes may have their work moved at once."""
        fit = self.survey.fit
        return max(fit.max_drains, 1) if fit else MOST_DRAINS

    @property
    def why_no_drain(self) -> str:
        """Why the policy lets no drain that moves work begin now, or "" if it does."""
        fit = self.survey.fit
        if not fit or self.forced_down:
            return ""
        return fit.why_no_drain(self.constraints.time_of_day)

    @property
    def higher_count_asked(self) -> int | None:
        """The highest count that a check asks for, or None if none asks for more than there is."""
        asking = [vote for vote in self.votes if asks_for_more(vote, self.count)]
        return max((vote.wants or 0 for vote in asking), default=None)

    @property
    def has_unknown_signal(self) -> bool:
        return any(isinstance(vote.value, Unknown) for vote in self.votes)

    @property
    def only_fit_voted(self) -> bool:
        if not self.votes or self.has_unknown_signal:
            return False
        return all(isinstance(vote.rule.strategy, Fit) for vote in self.votes)

    def protections(self) -> Protections:
        return Protections(self.seen, self.survey.inventory, self.survey.stored)

    def in_even_order(self, nodes: list[Node]) -> list[Node]:
        """Returns those of the nodes that can go with the provider's zones left even."""
        survey = self.survey
        by_instance = {survey.inventory.instance_of[node.id]: node for node in nodes}
        order = keeping_zones_even(by_instance, self.seen.machines, survey.stored.instances_going_or_gone())
        return [by_instance[instance] for instance in order]

    @property
    def nodes_above_floor(self) -> int:
        """How many of the nodes that are ready could go."""
        return min(self.survey.inventory.ready - self.fewest_nodes, self.count - self.bounds.floor)
