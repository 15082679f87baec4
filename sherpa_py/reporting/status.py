"""The documents behind `status`, `explain` and the UI."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from sherpa_py.decide import wording
from sherpa_py.decide.limits import Override, Schedule
from sherpa_py.decide.reasons import Reason
from sherpa_py.policy.model import GroupKey
from sherpa_py.reporting.remedies import remedies
from sherpa_py.reporting.report import Report
from sherpa_py.store.records import COMPLETED, FROM_AUTOSCALER, Event
from sherpa_py.support.cron import latest_start
from sherpa_py.support.text import duration, moment, plural, quoted, sentence

LAST_ACTIONS, LAST_EVENTS = 5, 100
A_YEAR = 366 * 24 * 60  # in minutes
_PERCENTAGES = {"nomad-cpu": "CPU", "nomad-memory": "memory"}
_NO_POLICY = 'The group has no policy. Add sherpa_enabled = "true" to its meta, or write one through the API.'


class GroupStatus(Struct, frozen=True):
    Namespace: str
    Job: str
    Group: str
    Count: int | None
    Wanted: int | None
    Min: int | None
    Max: int | None
    CPUPercent: float | None
    MemoryPercent: float | None
    Reason: Reason
    Summary: str
    Trouble: bool
    Since: float
    Until: float | None
    EvaluatedAt: float | None
    PolicySource: str | None
    Faults: list[str]
    Findings: list[str]
    Warnings: list[str]
    Pause: Override | None
    Pin: Override | None
    Remedies: list[str]
    Estimated: bool  # the percentages are from a reading of a part of the group
    Kind: Literal["group", "pool"]


class Section(Struct, frozen=True):
    Title: str
    Sentences: list[str]


class Explained(GroupStatus, frozen=True):
    Explanation: list[Section]
    Policy: dict[str, Any] | None
    Events: list[Event]


class Foreign(NamedTuple):
    """A scaling that somebody else made in Nomad."""

    time: float
    previous: int
    to: int
    message: str

    def __str__(self) -> str:
        said = f" ({quoted(self.message, 200)})" if self.message else ""
        return (
            f"someone else scaled it in Nomad from {self.previous} to {plural(self.to, 'allocation')}{said}"
        )


def row(report: Report) -> GroupStatus:
    evaluation, bounds, policy = report.evaluation, report.bounds, report.policy
    cpu, memory = (
        round(report.usage[name], 1) if name in report.usage else None for name in ("cpu", "memory")
    )
    return GroupStatus(
        *report.key,
        Count=evaluation.count,
        Wanted=evaluation.decision.wanted if evaluation.counted else None,
        Min=bounds.floor if bounds else None,
        Max=bounds.ceiling if bounds else None,
        CPUPercent=cpu,
        MemoryPercent=memory,
        Reason=report.reason,
        Summary=report.summary,
        Trouble=report.troubled,
        Since=report.since,
        Until=evaluation.decision.until,
        EvaluatedAt=None if report.reason is Reason.PENDING else evaluation.time,
        PolicySource=policy.origin.name if policy.origin else None,
        Faults=[fault.message for fault in policy.parsed.faults],
        Findings=[finding.sentence for finding in report.findings],
        Warnings=[sentence(warning) for warning in policy.warnings],
        Pause=report.pause,
        Pin=report.pin,
        Remedies=remedies(report) if report.troubled else [],
        Estimated=evaluation.estimated,
        Kind="pool" if report.key.is_pool else "group",
    )


def trouble_first(report: Report) -> tuple[object, ...]:
    return not report.troubled, report.key


def explanation(
    report: Report, events: Sequence[Event], others: Sequence[Foreign] | None, time_of_day: float
) -> Explained:
    """`events` are the target's, newest first. `others` is None if they could not be read."""
    entry, evaluation = row(report), report.evaluation
    sections = {
        "Decision": [entry.Summary, *entry.Findings],
        "What to do": entry.Remedies,
        "Policy": [*_policy(report), *map(sentence, entry.Faults), *entry.Warnings],
        "Readings": [sentence(wording.reading(vote)) for vote in evaluation.decision.votes],
        **(evaluation.observation.details(evaluation) if evaluation.observation else {}),
        "Bounds": [*_bounds(report), *_schedules(report, time_of_day)],
        "Last actions": _actions(report, events, others),
    }
    told = [Section(title, lines) for title, lines in sections.items() if lines]
    fields: Any = (*astuple(entry), told, report.policy.parsed.document, list(events[:LAST_EVENTS]))
    return Explained(*fields)


def _policy(report: Report) -> Iterator[str]:
    policy = report.policy
    if policy.origin:
        yield f"The policy {policy.origin.came}."
    elif policy.unscalable:
        yield f"No policy in the job applies while {policy.unscalable}."
    elif not policy.parsed.ignored:
        yield _NO_POLICY
    yield from (f"It takes the place of the policy in {other.place}." for other in policy.shadows)
    yield from map(sentence, policy.parsed.notes)
    if policy.parsed.spec and policy.parsed.spec.dry_run:
        yield "This is a dry run, so nothing is changed."


def _bounds(report: Report) -> Iterator[str]:
    if bounds := report.evaluation.decision.bounds:
        yield f"The floor is {bounds.floor}, set by {bounds.floor_by}."
        yield f"The ceiling is {bounds.ceiling}, set by {bounds.ceiling_by}."
    noun = "pool" if report.key.is_pool else "group"
    if report.pin:
        yield f"The {noun} is pinned {wording.lasting(report.pin)}."
        yield from filter(None, [pin_waits(report)])
    if report.pause:
        yield f"The {noun} is paused {wording.lasting(report.pause)}."


def pin_waits(report: Report, deploying: bool | None = None) -> str:
    """Why a pin does not move the count yet, if it doesn't. By default, as of the last evaluation."""
    pin, count, seen = report.pin, report.evaluation.count, report.evaluation.observation
    if not pin or count is None or (pin.min or 0) <= count <= (count if pin.max is None else pin.max):
        return ""
    if report.pause:
        return "The pin waits until the pause ends."
    if bool(seen and seen.deploying) if deploying is None else deploying:
        return "The pin waits until the job's deployment ends, since Nomad takes no scaling during one."
    return ""


def _schedules(report: Report, now: float) -> Iterator[str]:
    spec, starts = report.policy.running, {}
    for schedule in spec.schedules if spec else ():
        bounds = (("min", schedule.min_count), ("max", schedule.max_count))
        name = f"{quoted(schedule.name)} ({', '.join(f'{n} {at}' for n, at in bounds if at is not None)})"
        if end := schedule.ends(now):
            yield f"The schedule {name} is in force until {moment(end)}."
        if start := _next_start(schedule, now):
            starts[start, name] = schedule
    for (start, name), schedule in sorted(starts.items())[:1]:
        yield f"The next schedule is {name}, at {moment(start)} for {duration(schedule.lasts)}."


def _next_start(schedule: Schedule, now: float) -> float | None:
    """Found through the function that decisions use, so that the two agree when the clocks change."""
    minutes = range(int(now // 60), int(now // 60) + A_YEAR)
    at = bisect_left(
        minutes, True, key=lambda minute: latest_start(schedule.cron, schedule.zone, minute) > now
    )
    return 60 * minutes[at] if at < A_YEAR else None


def _actions(report: Report, events: Sequence[Event], others: Sequence[Foreign] | None) -> list[str]:
    actions = [(event.seconds, _action(event, report.key)) for event in events[:LAST_ACTIONS]]
    actions += ((other.time, str(other)) for other in others or ())
    lines = [f"{moment(time)}: {text}." for time, text in sorted(actions, reverse=True)[:LAST_ACTIONS]]
    unread = ["Nomad did not say whether others have scaled it."] if others is None else []
    return (lines or ["None on record."]) + unread


def _action(event: Event, key: GroupKey) -> str:
    details = event.Details
    by = "the autoscaler" if event.Source == FROM_AUTOSCALER else "a request"
    verb = "scaled" if event.Status == COMPLETED else "failed to scale"
    notes = [text for name, text in notes_of(event) if name in ("reason", "drain-timeout", "error", "")]
    why = f" ({'; '.join(notes)})" if notes else ""
    change = ", ".join(filter(None, (str(details.Count), from_and_to(event, key))))
    return f"{by} {verb} {details.Direction} by {change}{why}"


def from_and_to(event: Event, key: GroupKey) -> str:
    """Empty for an event that an earlier release stored."""
    if not isinstance(event.To, int):
        return ""
    return f"from {event.From} to {plural(event.To, 'node' if key.is_pool else 'allocation')}"


def notes_of(event: Event) -> Iterator[tuple[str, str]]:
    """Its meta by name. Each of the autoscaler's readings becomes one nameless note, with its unit."""
    meta = dict(event.Meta or {})
    rules = [name.removesuffix("-value") for name in meta if name.endswith("-value")]
    readings = []
    for rule in rules if event.Source == FROM_AUTOSCALER else ():
        unit = "%" if rule in _PERCENTAGES else ""
        value, limit = (
            meta.pop(f"{rule}-{n}", "?").removesuffix(".00") + unit for n in ("value", "threshold")
        )
        readings.append(("", f"{_PERCENTAGES.get(rule, rule)} {value} against {limit}"))
    yield from (*meta.items(), *readings)
