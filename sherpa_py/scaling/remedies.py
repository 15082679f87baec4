"""What to do about the troubles of any target with a count."""

from math import ceil
from shlex import quote

from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Bounds, Rank
from sherpa_py.model.policy import FROM_META
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.model.remedies import DOCTOR
from sherpa_py.model.report import Report
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.spec import ALLOCATIONS, GATEWAYS, CountSpec
from sherpa_py.support.text import duration

COUNT_REMEDIES: dict[str, str] = {
    Reason.AT_MAX: "{raise_ceiling}",
    Reason.ABOVE_MAX: "{raise_ceiling} To force it down, run {force_down}.",
    Reason.NO_DATA: f"{DOCTOR}. {{blind}}",
    "reading_overdue": "If `sherpa status` says that groups are read in rotation, raise --nomad-stats-rate.",
    "never_seen": "If the queue should exist by now, check its name and its source's database.",
    "no_acknowledgements": "Have the consumer acknowledge its messages, or give the group a drain.",
    "ceiling_unknown": f"{DOCTOR}. Check {{ceiling_query}}, and its source.",
    "target_down": "Mend that target, or take it out of Prometheus's service discovery.",
}


def count_words(report: Report, choice: Choice, own_signal_remedy: str) -> dict[str, str]:
    """The words for these remedies, and the key of each of the policy's settings."""
    spec = report.policy.parsed.spec_as(CountSpec)
    bounds = report.bounds
    if not spec or not bounds:
        return {}
    return {
        **{field: spec.key_for(field) for field in spec.__struct_fields__},
        **spec.spelling,
        "force_down": _pin_command(report, bounds.ceiling),
        "raise_ceiling": _raise_ceiling(report, choice, bounds, spec.key_for("max_count")),
        "memory": " and ".join(rule.key for rule in spec.rules if not rule.signal.follows_load),
        "waking": " and ".join(rule.key for rule in spec.rules if rule.signal in spec.waking),
        "blind": _check_queries(choice) or own_signal_remedy,
    }


def _raise_ceiling(report: Report, choice: Choice, bounds: Bounds, max_key: str) -> str:
    """The policy's max is not always what holds the count."""
    if bounds.ceiling_rank is Rank.PLATFORM:
        return f"Raise the limit that {bounds.ceiling_by} sets; no key or pin can pass it."
    # A command that gets pasted should not multiply the count on the word of one reading.
    enough = max(bounds.ceiling + 1, choice.count, min(choice.wanted, 2 * bounds.ceiling))
    pin = _pin_command(report, enough)
    if bounds.ceiling_rank is Rank.PIN and report.pin:
        return f"Raise the pin with {pin}, or end it with `sherpa unpin {_target(report.key)}`."
    if bounds.ceiling_rank is Rank.QUERY:
        return f"The count grows once the query for the ceiling allows more. To pass it for now, run {pin}."
    what = max_key if bounds.ceiling_rank is Rank.POLICY else f"the max of {bounds.ceiling_by}"
    origin = report.policy.origin or FROM_META
    return f"Raise {what} and {origin.to_change}, or for now, run {pin}."


def _target(key: TargetKey) -> str:
    return f"{quote(key.job)} --group {quote(key.group)} --namespace {quote(key.namespace)}"


def _pin_command(report: Report, ceiling: int) -> str:
    """A pin replaces the one before it, so the command repeats all else that one says."""
    pin = report.pin
    words = ["sherpa pin", _target(report.key)]
    if pin and pin.min is not None:
        words.append(f"--min {pin.min}")
    words.append(f"--max {ceiling}")
    if not pin:
        words.append("--for 2h")
    elif pin.until:
        minutes_left = max(ceil((pin.until - report.evaluation.time) / 60), 1)
        words.append(f"--for {duration(60 * minutes_left)}")
    if pin and pin.reason:
        words.append(f"--reason={quote(pin.reason)}")
    return f"`{' '.join(words)}`"


def _check_queries(choice: Choice) -> str:
    unknown = [vote.rule for vote in choice.votes if isinstance(vote.value, Unknown)]
    keys = dict.fromkeys(rule.key for rule in unknown if rule.signal.source not in (ALLOCATIONS, GATEWAYS))
    return f"Check the query of {' and '.join(keys)}, and its source." if keys else ""
