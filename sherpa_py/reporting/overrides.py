"""A target's pauses and its pin, in words."""

from sherpa_py.model.limits import Bounds, Override, Pause, Rank, lasting, pinned_to
from sherpa_py.model.reasons import Reason
from sherpa_py.model.report import Report
from sherpa_py.support.text import sentence


def in_full(report: Report) -> list[str]:
    """Returns the sentences on the pin and on every pause, for `explain`."""
    return [*pin_in_words(report), *(pause_in_words(report, pause) for pause in report.pauses)]


def beside_the_summary(report: Report) -> list[str]:
    """Returns the sentences for a row in a list.

    They leave out the pause that the summary tells of, and the wide ones, which stand above the list.
    """
    untold = [pause for pause in report.pauses if not pause.is_wide and not _is_in_the_summary(report, pause)]
    return [*(pause_in_words(report, pause) for pause in untold), *pin_in_words(report)]


def _is_in_the_summary(report: Report, pause: Pause) -> bool:
    is_the_cause = report.reason is Reason.PAUSED and pause.override is report.pause
    return is_the_cause and lasting(pause.override) in report.summary


def pause_in_words(report: Report, pause: Pause) -> str:
    if pause.is_wide:
        return sentence(wide_pause_in_words(pause))
    if pause.scope.group or not report.key.is_in_nomad:
        return f"{_subject(report)} is paused {lasting(pause.override)}."
    return f"The whole job is paused {lasting(pause.override)}."


def wide_pause_in_words(pause: Pause) -> str:
    """Returns a clause on the pause of a namespace, or of everything."""
    return f"scaling of {pause.scope.scope_in_words} is paused {lasting(pause.override)}"


def _subject(report: Report) -> str:
    if not report.logic.unit:
        return "The job's resizing"
    return "The job" if report.key.group.startswith("@") else f"The {report.logic.name}"


def pin_in_words(report: Report) -> list[str]:
    """Says what the pin sets and why the count is not there yet, or else why the pin has no effect."""
    pin = report.pin
    if not pin:
        return []
    if not report.is_pinned:
        terms = f"A pin to {pinned_to(pin)} is set {lasting(pin)}"
        return [f"{terms}, but has no effect while {_why_no_policy_runs(report)}."]
    pinned = f"{_subject(report)} is pinned to {pinned_to(pin)} {lasting(pin)}."
    waits = pin_waits(report)
    return [pinned, waits] if waits else [pinned]


def _why_no_policy_runs(report: Report) -> str:
    policy = report.policy
    if policy.unscalable:
        return policy.unscalable
    if policy.parsed.faults:
        return "the policy is invalid"
    return "the policy is disabled" if policy.parsed.spec else "there is no policy"


def pin_waits(report: Report, deploying: bool | None = None) -> str:
    """Why a pin does not move the count yet, if it doesn't. By default, as of the last evaluation."""
    pin = report.pin
    count = report.description.count
    if not pin or count is None:
        return ""
    is_too_low = pin.min is not None and count < pin.min
    is_too_high = pin.max is not None and count > pin.max
    if not (is_too_low or is_too_high):
        return ""
    if report.pause:
        return "The pin waits until the pause ends."
    bounds = report.description.bounds
    if bounds and _is_out_of_reach(pin, bounds):
        return f"The pin can't take the count past {bounds.ceiling}, which is set by {bounds.ceiling_by}."
    if deploying is None:
        deploying = report.description.deploying
    if deploying:
        return "The pin waits until the job's deployment ends, since Nomad takes no scaling during one."
    return ""


def _is_out_of_reach(pin: Override, bounds: Bounds) -> bool:
    """Whether the platform's own limits allow no count that the pin does."""
    if bounds.ceiling_rank is not Rank.PLATFORM:
        return False
    if pin.min is not None and pin.min > bounds.ceiling:
        return True
    platform_sets_both = bounds.floor == bounds.ceiling and bounds.floor_by == bounds.ceiling_by
    return platform_sets_both and pin.max is not None and pin.max < bounds.floor
