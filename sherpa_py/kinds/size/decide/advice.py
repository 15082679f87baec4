"""From what a task needs and what it reserves to the size that it should have."""

from collections.abc import Mapping

from msgspec import Struct

from sherpa_py.kinds.size.decide.documents import Figures, Verdict
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.model.sizes import Kill, Resource, Size


class Demand(Struct, frozen=True):
    """What a task needs, whatever it reserves. It is small, and holds no list of samples."""


def demand_of(model: UsageModel, now: float) -> Demand:
    raise NotImplementedError


class Advice(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    advised: Figures  # as in `TaskSize`
    used: Figures
    provisional: Figures
    ready_at: float | None
    kill: Kill | None  # for which memory is raised; None once the reservation has been raised past it
    why: tuple[str, ...]


def advise(
    demand: Demand, reserved: Size | None, held: Mapping[Resource, str], oversubscribed: bool
) -> Advice:
    """`held` says, in a clause, why a resource must stay as it is. Memory is raised after a kill even so."""
    raise NotImplementedError
