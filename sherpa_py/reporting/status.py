"""The documents behind `status`, `explain` and the UI."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from sherpa_py.decide import wording
from sherpa_py.decide.limits import Override
from sherpa_py.decide.reasons import Reason
from sherpa_py.reporting.report import Report
from sherpa_py.store.records import COMPLETED, FROM_AUTOSCALER, Event
from sherpa_py.support.text import moment, sentence

LAST_ACTIONS, LAST_EVENTS = 5, 100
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


class Section(Struct, frozen=True):
    Title: str
    Sentences: list[str]


class Explained(GroupStatus, frozen=True):
    Explanation: list[Section]
    Policy: dict[str, Any] | None
    Events: list[Event]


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
    )


def trouble_first(report: Report) -> tuple[object, ...]:
    return not report.troubled, report.key


def explanation(report: Report, events: Sequence[Event]) -> Explained:
    """`events` are the target's, newest first."""
    entry, evaluation = row(report), report.evaluation
    sections = {
        "Decision": [entry.Summary, *entry.Findings],
        "Policy": [*_policy(report), *map(sentence, entry.Faults), *entry.Warnings],
        "Readings": [sentence(wording.reading(vote)) for vote in evaluation.decision.votes],
        **(evaluation.observation.details(evaluation) if evaluation.observation else {}),
        "Bounds": list(_bounds(report)),
        "Last actions": [_action(event) for event in events[:LAST_ACTIONS]] or ["None on record."],
    }
    told = [Section(title, lines) for title, lines in sections.items() if lines]
    fields: Any = (*astuple(entry), told, report.policy.parsed.document, list(events[:LAST_EVENTS]))
    return Explained(*fields)


def _policy(report: Report) -> Iterator[str]:
    policy = report.policy
    yield f"The policy {policy.origin.came}." if policy.origin else _NO_POLICY
    yield from (f"It takes the place of the policy in {other.place}." for other in policy.shadows)
    yield from map(sentence, policy.parsed.notes)
    if not policy.origin and policy.unscalable:
        yield sentence(policy.unscalable)
    if policy.parsed.spec and policy.parsed.spec.dry_run:
        yield "This is a dry run, so nothing is changed."


def _bounds(report: Report) -> Iterator[str]:
    if bounds := report.evaluation.decision.bounds:
        yield f"The floor is {bounds.floor}, set by {bounds.floor_by}."
        yield f"The ceiling is {bounds.ceiling}, set by {bounds.ceiling_by}."
    if report.pin:
        yield f"The group is pinned {wording.lasting(report.pin)}."
    if report.pause:
        yield f"The group is paused {wording.lasting(report.pause)}."


def _action(event: Event) -> str:
    meta, details = event.Meta or {}, event.Details
    by = "the autoscaler" if event.Source == FROM_AUTOSCALER else "a request"
    verb = "scaled" if event.Status == COMPLETED else "failed to scale"
    notes = [meta[name] for name in ("reason", "drain-timeout", "error") if name in meta]
    why = f" ({'; '.join(notes)})" if notes else ""
    return f"{moment(event.seconds)}: {by} {verb} {details.Direction} by {details.Count}{why}."
