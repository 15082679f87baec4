"""The whole decision for a node pool, as one pure function.

`choose` picks what to do from the readings as they are. `decide` then asks whether those readings are enough
to act on. Only a call to the provider is an action. The stages of a node's removal are changes to the stored
state, which the pool's live half carries out once they have been stored. removal.py lists those stages.
"""

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.choosing import PoolChoice, choose
from sherpa_py.kinds.pool.decide.observation import PoolInputs
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.model.decision import Decision
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.estimates import check_the_data, next_due


class Resize(Struct, frozen=True):
    """An action: set the provider's count."""

    count: int


class EndInstances(Struct, frozen=True):
    """An action: have the provider end these instances, and lower its count by as many."""

    instances: tuple[str, ...]


class FreshListing(Struct, frozen=True):
    """A need: list the cluster anew. A provider that picks its own nodes could take any of them."""


PoolAction = Resize | EndInstances


def decide(
    spec: PoolSpec, inputs: PoolInputs, before: PoolState, now: float
) -> Decision[PoolState, PoolChoice]:
    chosen, state = choose(spec, inputs.seen, inputs.answers, inputs.constraints, before, now)
    # A pool's own signals are always read whole, so there is no part that could have risen.
    checked = check_the_data(chosen, lambda: chosen, inputs, before.estimating, now)
    choice = checked.choice
    if checked.need:
        waiting = replace(before, estimating=checked.estimating)
        return Decision(Reason.READING, waiting, choice, due=now, need=checked.need)
    if inputs.needs_a_listing_to_shrink and choice.count < choice.previous and not spec.dry_run:
        return Decision(Reason.READING, before, choice, due=now, need=FreshListing())
    if checked.withheld:
        state = replace(state, stored=before.stored)
    state = replace(state, estimating=checked.estimating)
    return Decision(choice.reason, state, choice, next_due(spec, choice, inputs, now), _action(choice))


def _action(choice: PoolChoice) -> PoolAction | None:
    if not choice.acts:
        return None
    if choice.instances:
        return EndInstances(choice.instances)
    return Resize(choice.count)
