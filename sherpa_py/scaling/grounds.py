"""Finds the pin or the schedule behind a choice, for its event."""

from sherpa_py.model.account import Cause, CauseKind
from sherpa_py.model.limits import Override
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.spec import CountSpec


def cause_of(choice: Choice, spec: CountSpec, pin: Override | None) -> Cause | None:
    """Returns the pin or the schedule whose bound moves the count, or stops it."""
    for set_by in _bounds_that_matter(choice):
        if pin and set_by == pin.limit.cause:
            return Cause(CauseKind.PIN, reason=pin.reason)
        for schedule in spec.schedules:
            if set_by == schedule.limit.cause:
                return Cause(CauseKind.SCHEDULE, schedule.name)
    return None


def _bounds_that_matter(choice: Choice) -> list[str]:
    """Returns what set each bound that the count reaches, or lies beyond."""
    bounds = choice.bounds
    is_held_by_a_bound = choice.reason in (Reason.AT_MAX, Reason.ABOVE_MAX)
    if not bounds or not (choice.acts or is_held_by_a_bound):
        return []
    found = []
    if choice.count <= bounds.floor and not is_held_by_a_bound:
        found.append(bounds.floor_by)
    if choice.count >= bounds.ceiling:
        found.append(bounds.ceiling_by)
    # Where floor and ceiling are one, the bound that the count had broken is the one that moves it.
    return found[::-1] if choice.previous > bounds.ceiling else found
