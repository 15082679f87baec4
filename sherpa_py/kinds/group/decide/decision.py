"""The whole decision for a task group, as one pure function.

`choose` picks a count from the readings as they are. `decide` then asks whether those readings are enough to
act on. If they are not, the decision is a need for more, and the core decides again once that is fetched.
Last, it works out when the next decision is due, which for a calm group is some intervals away.
"""

from math import inf

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.group.decide.calm import calm_of
from sherpa_py.kinds.group.decide.choosing import choose
from sherpa_py.kinds.group.decide.direction import GroupChoice
from sherpa_py.kinds.group.decide.observation import GroupInputs, GroupObservation
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.decision import Decision
from sherpa_py.model.policy import AUTOSCALER_OFF
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.estimates import check_the_data, next_due
from sherpa_py.scaling.window import Window


class SetCount(Struct, frozen=True):
    """The action: one call to Nomad's scale API."""

    count: int


class SecondSample(Struct, frozen=True):
    """A need: sample every allocation again. Nomad's CPU figure covers one second, which proves little."""


def decide(
    spec: GroupSpec, inputs: GroupInputs, before: GroupState, now: float
) -> Decision[GroupState, GroupChoice]:
    def choose_on(seen: GroupObservation) -> tuple[GroupChoice, GroupState]:
        return choose(spec, seen, inputs.answers, inputs.constraints, before, now)

    choice, state = choose_on(inputs.seen)
    if spec.requests_only and not choice.request:
        off = GroupChoice(choice.previous, Reason.DISABLED, choice.previous, choice.previous)
        choice = replace(off, detail=AUTOSCALER_OFF)
        state = replace(state, stored=replace(state.stored, waiting={}))

    checked = check_the_data(
        choice, lambda: choose_on(inputs.seen.risen())[0], inputs, before.estimating, now
    )
    choice = checked.choice
    if checked.need:
        waiting = replace(before, estimating=checked.estimating)
        return Decision(Reason.READING, waiting, choice, due=now, need=checked.need)
    if checked.withheld:
        state = _without_new_drains(state, before)

    if not inputs.fetched.sampled_twice and _rests_on_one_sample(choice, before):
        # The second sample can call the scale-out off. But the first was high, so load has not been low.
        waiting = replace(before, lowest=Window())
        return Decision(Reason.READING, waiting, choice, due=now, need=SecondSample())
    if inputs.fetched.sampled_twice and _scales_in_unasked(choice):
        count = choice.previous
        choice = GroupChoice(count, Reason.STEADY, count, count, choice.bounds, choice.votes)
        state = replace(before, forecast=state.forecast)

    wanted = 0 if inputs.estimated else choice.wanted
    state = replace(state, wanted=wanted, estimating=checked.estimating)
    if calm := calm_of(spec, inputs, choice, state, now):
        # No decision will see whether load stays low meanwhile, so that time must not count towards a delay.
        state = replace(state, lowest=replace(state.lowest, latest=inf))
        return Decision(choice.reason, state, replace(choice, calm=calm), calm.until)
    due = next_due(spec, choice, inputs, now, draining=bool(state.stored.waiting))
    return Decision(choice.reason, state, choice, due, SetCount(choice.count) if choice.acts else None)


def _rests_on_one_sample(choice: GroupChoice, before: GroupState) -> bool:
    """Whether neither a query nor the last evaluation asks for as much as this scale-out."""
    if choice.reason is not Reason.SCALE_OUT or before.wanted >= choice.count:
        return False
    enough = [vote for vote in choice.causes if (vote.wants or 0) >= choice.count]
    return bool(enough) and all(vote.rule.signal.own for vote in enough)


def _scales_in_unasked(choice: GroupChoice) -> bool:
    return not choice.request and choice.reason in (Reason.SCALE_IN, Reason.DRAINING)


def _without_new_drains(state: GroupState, before: GroupState) -> GroupState:
    going_on = {name: since for name, since in state.stored.waiting.items() if name in before.stored.waiting}
    return replace(state, stored=replace(state.stored, waiting=going_on))
