"""What to do about the troubles of any target with a count."""

import re
from collections.abc import Iterator
from math import ceil

from sherpa_py.model.commands import shell_word, sherpa_command, unpause_command
from sherpa_py.model.limits import Bounds, Limit, Rank
from sherpa_py.model.logic import Remedy
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.model.remedies import DOCTOR, for_a_failure_of_nomad, to_change
from sherpa_py.model.report import Report
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.spec import ALLOCATIONS, GATEWAYS, POOL, CountSpec, Signal
from sherpa_py.support.text import duration, quoted

# How `signals/` words these causes.
_FROM_NOMAD = re.compile("(^|: )(Nomad: |Nomad answered |its stats call failed: )")
_SOURCE_IS_DOWN = re.compile(r"can't reach |gave no answer within| answered (40[13]|429|50[0234])")
_SOURCE_IS_MISSING = re.compile("no Prometheus is configured|there is no source ")

# By the kind of a source's caution. These need no report, so `doctor` gives them too.
FOR_CAUTIONS = {
    "never_seen": "If the queue should exist by now, check its name and its source's database.",
    "no_acknowledgements": "Have the consumer acknowledge its messages, or give the group a drain.",
}
COUNT_REMEDIES: dict[str, Remedy] = {
    Reason.AT_MAX: "{raise_ceiling}",
    Reason.ABOVE_MAX: "{raise_ceiling} To force the count down, run {force_down}.",
    Reason.NO_DATA: "{blind}",
    "overloaded": "{end_pauses}",
    "reading_overdue": "If `sherpa status` says that groups are read in rotation, raise --nomad-stats-rate.",
    **FOR_CAUTIONS,
    "ceiling_unknown": "{ceiling_is_blind}",
    "target_down": "Mend that target, or take it out of Prometheus's service discovery.",
}


def count_words(report: Report, choice: Choice, own_signal_remedy: str) -> dict[str, str]:
    """The words for these remedies, and the key of each of the policy's settings."""
    spec = report.policy.parsed.spec_as(CountSpec)
    bounds = report.bounds
    if not spec or not bounds:
        return {}
    blind = dict.fromkeys(_for_unknown_readings(report, choice, own_signal_remedy))
    return {
        **{field: spec.key_for(field) for field in spec.__struct_fields__},
        **spec.spelling,
        "force_down": _pin_command(report, bounds.ceiling),
        "raise_ceiling": _raise_ceiling(report, choice, bounds, spec),
        "end_pauses": _end_pauses(report, choice, bounds, spec),
        "memory": " and ".join(rule.key for rule in spec.rules if not rule.signal.follows_load),
        "waking": " and ".join(rule.key for rule in spec.rules if rule.signal in spec.waking),
        "blind": " ".join(blind) or own_signal_remedy,
        "ceiling_is_blind": _for_an_unknown_ceiling(report, spec),
    }


def _raise_ceiling(report: Report, choice: Choice, bounds: Bounds, spec: CountSpec) -> str:
    """The policy's max is not always what holds the count, and no pin can pass the platform's own limit."""
    platform = _lowest_platform_limit(report)
    # A command that gets pasted should not multiply the count on the word of one reading.
    enough = max(bounds.ceiling + 1, choice.count, min(choice.wanted, 2 * bounds.ceiling))
    if platform and platform.ceiling is not None:
        if platform.ceiling <= bounds.ceiling:
            return _raise_platform_limit(report, bounds, spec, platform)
        enough = min(enough, platform.ceiling)
    pin = _pin_command(report, enough)
    if bounds.ceiling_rank is Rank.PIN and spec.max_count > bounds.ceiling:
        return f"Raise the pin with {pin}, or end it with {sherpa_command('unpin', report.key)}."
    if bounds.ceiling_rank is Rank.PIN:
        return f"Raise the pin with {pin}."
    if bounds.ceiling_rank is Rank.QUERY:
        return f"The count grows once the query for the ceiling allows more. To pass it for now, run {pin}."
    return f"For now, run {pin}. For good, raise {_in_the_policy(report, bounds, spec)}."


def _end_pauses(report: Report, choice: Choice, bounds: Bounds, spec: CountSpec) -> str:
    if not report.pauses:
        return ""
    commands = " and ".join(unpause_command(pause.scope) for pause in report.pauses)
    remedy = f"If it may be scaled again, run {commands}."
    if choice.count < bounds.ceiling:
        return remedy
    return f"{remedy} It is at its ceiling too. {_raise_ceiling(report, choice, bounds, spec)}"


def _in_the_policy(report: Report, bounds: Bounds, spec: CountSpec) -> str:
    """Names the policy's setting that gives the ceiling, and says how a change of it takes effect."""
    if bounds.ceiling_rank is not Rank.POLICY:
        return f"the max of {bounds.ceiling_by} and {to_change(report.policy, report.key)}"
    setting = spec.key_for("max_count")
    return f"{setting} and {to_change(report.policy, report.key, setting)}"


def _lowest_platform_limit(report: Report) -> Limit | None:
    basis = report.evaluation.basis
    limits: tuple[Limit, ...] = basis.inputs.seen.limits if basis else ()
    ceilings = [limit for limit in limits if limit.ceiling is not None]
    return min(ceilings, key=lambda limit: limit.ceiling or 0, default=None)


def _raise_platform_limit(report: Report, bounds: Bounds, spec: CountSpec, platform: Limit) -> str:
    remedy = f"Raise {platform.to_raise or platform.cause}. No pin can pass that limit."
    origin = report.policy.origin
    is_in_the_same_block = origin is not None and origin.place == platform.cause
    is_one_setting = is_in_the_same_block and spec.key_for("max_count") == "max"
    if bounds.ceiling_rank is Rank.PIN:
        return f"{remedy} Then raise the pin with {_pin_command(report, bounds.ceiling + 1)}."
    if bounds.ceiling_rank in (Rank.POLICY, Rank.SCHEDULE) and not is_one_setting:
        return f"{remedy} Also raise {_in_the_policy(report, bounds, spec)}."
    return remedy


def _pin_command(report: Report, ceiling: int) -> str:
    """A pin replaces the one before it, so the command repeats all else that one says."""
    pin = report.pin
    options = []
    if pin and pin.min is not None:
        options.append(f"--min {pin.min}")
    options.append(f"--max {ceiling}")
    if not pin:
        options.append("--for 2h")
    elif pin.until:
        minutes_left = max(ceil((pin.until - report.evaluation.time) / 60), 1)
        options.append(f"--for {duration(60 * minutes_left)}")
    if pin and pin.reason:
        options.append(f"--reason={shell_word(pin.reason)}")
    return sherpa_command("pin", report.key, *options)


def _for_unknown_readings(report: Report, choice: Choice, own_signal_remedy: str) -> Iterator[str]:
    for vote in choice.votes:
        signal = vote.rule.signal
        if not isinstance(vote.value, Unknown):
            continue
        if signal.source == GATEWAYS:
            yield "See that each gateway runs, and can reach this server."
        elif signal.source in (ALLOCATIONS, POOL):
            yield for_a_failure_of_nomad(vote.value.cause) or own_signal_remedy
        else:
            yield _for_a_query(report, vote.rule.key, signal, vote.value)


def _for_an_unknown_ceiling(report: Report, spec: CountSpec) -> str:
    basis = report.evaluation.basis
    if not basis or not spec.ceiling_query:
        return ""
    answer = basis.inputs.answers.get(spec.ceiling_query)
    unknown = answer if isinstance(answer, Unknown) else Unknown("")
    return _for_a_query(report, spec.key_for("ceiling_query"), spec.ceiling_query, unknown)


def _for_a_query(report: Report, key: str, signal: Signal, unknown: Unknown) -> str:
    """The query is to blame only if its source has answered."""
    source = f"the source {quoted(signal.source)}"
    asked_nomad = _FROM_NOMAD.search(unknown.cause)
    if asked_nomad and (remedy := for_a_failure_of_nomad(unknown.cause)):
        return remedy
    if _SOURCE_IS_MISSING.search(unknown.cause):
        return f"Give the server {source}, as the decision says. {DOCTOR}, to test it."
    if _SOURCE_IS_DOWN.search(unknown.cause):
        return f"Bring {source} back, or correct the server's address or token for it. {DOCTOR}, to test it."
    correct = f"Correct the query in {key} and {to_change(report.policy, report.key, key)}."
    if unknown.empty:
        correct += " If the query is right, bring back what it measures."
    return f"{correct} {DOCTOR}, to try the query."
