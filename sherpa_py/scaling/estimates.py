"""Whether a choice rests on enough data, and what to ask for if it doesn't.

An ordinary reading is enough to report on. Two things cost more, and are fetched only when a choice rests on
them. Before a scale-in, the metric sources are asked whether a target that feeds them is down. And before any
action, an estimate, which is a reading of only a part of a group, is replaced by a full reading.

A full reading is asked for when the estimate calls for an action, or when it would if the rest had risen like
the part just read. Both are found by the kind's own way of choosing, so a target that a pause, a cooldown or
its ceiling holds asks for nothing. One turn in the budget pays for all that a decision needs, so no target
has to win two in a row.
"""

from collections.abc import Callable
from math import inf
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.model.decision import Finding
from sherpa_py.model.readings import NOT_ASKED
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.inputs import (
    CheckTargets,
    CountInputs,
    Estimating,
    FullReading,
    SecondReading,
    Suspicion,
)
from sherpa_py.scaling.spec import CountSpec, Role
from sherpa_py.support.text import duration

ChoiceT = TypeVar("ChoiceT", bound=Choice)

FAINT = 1.02  # a rise that is left to the rotation
NOISE_HALVES_IN = 300  # seconds
RESTLESS = 1.25  # a rise that has a target watched
NEAR = 0.9  # and likewise, a reading as a share of its scale-out limit
_IN_LINE = "it waits for a full reading, within --nomad-stats-rate"


class Checked(Struct, Generic[ChoiceT], frozen=True):
    """A choice that can stand, or else the data that it needs first."""

    choice: ChoiceT
    estimating: Estimating
    need: CheckTargets | FullReading | SecondReading | None = None
    withheld: bool = False  # the choice would have moved the count, so no drain may start either


def check_the_data(
    choice: ChoiceT, if_all_rose: Callable[[], Choice], inputs: CountInputs, before: Estimating, now: float
) -> Checked[ChoiceT]:
    """`if_all_rose` gives the choice for a target that has risen all over like the part that was read."""
    if inputs.fetched.has_unchecked_targets and _heads_in(choice):
        return Checked(choice, before, CheckTargets())
    if inputs.estimated:
        checked = _on_an_estimate(choice, if_all_rose, inputs, before, now)
    elif inputs.fetched.turn_began is not None:
        checked = _on_a_full_reading(choice, inputs, inputs.fetched.turn_began, before, now)
    else:
        checked = Checked(choice, _not_asking(before))
    return _noting_the_wait(checked, now)


def _heads_in(choice: Choice) -> bool:
    """Whether it is for fewer, now or after a wait. A pool's removal begins before its count falls."""
    return choice.wanted < choice.previous or choice.reason is Reason.DRAINING


def _moves(choice: Choice) -> bool:
    return choice.acts or choice.reason is Reason.DRAINING


def _not_asking(before: Estimating) -> Estimating:
    return before if before.asking_since is None else replace(before, asking_since=None)


def _on_an_estimate(
    choice: ChoiceT, if_all_rose: Callable[[], Choice], inputs: CountInputs, before: Estimating, now: float
) -> Checked[ChoiceT]:
    rise = inputs.seen.rise
    load = _load(choice)
    noise = before.noise * 0.5 ** (max(now - before.noisy_at, 0) / NOISE_HALVES_IN)
    watched = rise + noise > RESTLESS or (load or 0) > NEAR
    after = replace(before, watched=watched, suspicion=None)

    if _moves(choice):
        if inputs.barred:
            return _withheld(choice, _not_asking(after), inputs.barred.reason, inputs.barred.detail)
        return _asking(choice, choice.overload, inputs, after, now)

    # Far from its limit, even the rise would change nothing. That saves most second choices.
    is_far = load and load * rise <= NEAR
    if rise > FAINT + noise and not is_far and not inputs.barred:
        risen = if_all_rose()
        if _matters(risen, choice):
            after = replace(after, suspicion=Suspicion(rise, choice.wanted))
            return _asking(choice, risen.overload, inputs, after, now)
    return Checked(_without_false_alarm(choice), _not_asking(after))


def _asking(
    choice: ChoiceT, overload: float, inputs: CountInputs, after: Estimating, now: float
) -> Checked[ChoiceT]:
    """Asks for a full reading, unless this evaluation has asked already."""
    since = now if after.asking_since is None else after.asking_since
    after = replace(after, asking_since=since)
    has_asked = inputs.fetched.turn_refused or inputs.fetched.turn_began is not None
    if not has_asked:
        times = inputs.seen.rise if _moves(choice) else 1
        return Checked(choice, after, FullReading(overload * times, now - since))
    if _moves(choice):
        return _withheld(choice, after, Reason.READING, _IN_LINE)
    return Checked(choice, after)


def _on_a_full_reading(
    choice: ChoiceT, inputs: CountInputs, turn_began: float, before: Estimating, now: float
) -> Checked[ChoiceT]:
    # A sample is known to be fresh by its timestamp having moved, which shows little after a rotation.
    follows_another = turn_began - before.read_in_full_at < 1.5 * inputs.interval
    scales_in = _moves(choice) and choice.wanted < choice.previous
    if scales_in and not follows_another and not inputs.fetched.read_twice:
        return Checked(choice, before, SecondReading())
    after = replace(before, asking_since=None, suspicion=None, read_in_full_at=now)
    suspicion = before.suspicion
    if suspicion and choice.wanted <= suspicion.wanted:
        after = replace(after, noise=suspicion.rise - 1, noisy_at=now)
    return Checked(choice, after)


def _load(choice: Choice) -> float | None:
    """The highest reading over its scale-out limit: infinite if a change is wanted, or None if unknown."""
    if choice.wanted != choice.previous:
        return inf
    loads = [
        vote.load(choice.previous)
        for vote in choice.votes
        if vote.rule.signal.own and vote.role is not Role.IN
    ]
    if loads and (all(loads) or max(loads) > NEAR):
        return max(loads)
    return None


def _matters(risen: Choice, estimate: Choice) -> bool:
    """A rise matters if it calls for a scale-out, or would start a scale-in's delay anew."""
    breaks_off = estimate.reason is Reason.SCALE_IN_DELAY and risen.wanted >= risen.previous
    return risen.reason is Reason.SCALE_OUT or breaks_off


def _without_false_alarm(choice: ChoiceT) -> ChoiceT:
    """An allocation that was not asked is no lack of data."""
    if choice.reason is Reason.NO_DATA and any(vote.value == NOT_ASKED for vote in choice.votes):
        return replace(choice, reason=Reason.READING, detail=NOT_ASKED.cause)
    return choice


def _withheld(choice: ChoiceT, after: Estimating, reason: Reason, detail: str) -> Checked[ChoiceT]:
    still = replace(choice, count=choice.previous, reason=reason, detail=detail, until=None)
    return Checked(still, after, withheld=True)


def _noting_the_wait(checked: Checked[ChoiceT], now: float) -> Checked[ChoiceT]:
    """Keeps the time since which the target has waited for a reading."""
    estimating = checked.estimating
    is_waiting = checked.choice.reason is Reason.READING or estimating.asking_since is not None
    was_waiting = estimating.waiting_since is not None
    if checked.need or is_waiting == was_waiting:
        return checked
    since = (estimating.asking_since or now) if is_waiting else None
    return replace(checked, estimating=replace(estimating, waiting_since=since))


def overdue(inputs: CountInputs, estimating: Estimating, now: float) -> Finding | None:
    """Gives a finding once a reading has been awaited for longer than the budget should ever take."""
    if estimating.waiting_since is None or now - estimating.waiting_since <= inputs.longest_wait:
        return None
    bound = duration(inputs.longest_wait)
    return Finding("reading_overdue", f"A decision has waited for its reading for over {bound}.")


def next_due(
    spec: CountSpec, choice: Choice, inputs: CountInputs, now: float, draining: bool = False
) -> float:
    """When the target must be decided again."""
    interval = spec.interval or inputs.interval
    if draining or choice.reason is Reason.READING:
        # Or the drains' leases would run out, and the target would lose its place in the line.
        interval = min(interval, inputs.interval)
    return now + interval
