"""The documents behind `status`, `explain` and the UI."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from sherpa_py.model.events import ListedEvent
from sherpa_py.model.limits import Override, Pause
from sherpa_py.model.reasons import Reason
from sherpa_py.model.report import Report
from sherpa_py.reporting import overrides
from sherpa_py.reporting.events.wording import last_actions
from sherpa_py.reporting.remedies import remedies
from sherpa_py.store.schema import Event
from sherpa_py.support.text import sentence

LAST_EVENTS = 100
_NO_POLICY = 'The group has no policy. Add sherpa_enabled = "true" to its meta, or write one through the API.'


# A docstring here, or on the next three, would show in the API's description.
class PauseStatus(Struct, frozen=True):
    Namespace: str  # empty for all, as are the next two
    Job: str
    Group: str
    Override: Override
    Sentence: str


# One target's row in `status`.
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
    Pause: Override | None  # of its pauses, the one that lasts longest
    Pauses: list[PauseStatus]
    Pin: Override | None
    Pinned: bool  # the pin is in force
    OverrideNotes: list[str]  # what the summary leaves out of the pin, and of the job's own pauses
    Remedies: list[str]
    Estimated: bool  # the percentages are from a reading of a part of the group
    Kind: str  # "group" or "pool"


class Section(Struct, frozen=True):
    Title: str
    Sentences: list[str]


class Explained(GroupStatus, frozen=True):
    Explanation: list[Section]
    Policy: dict[str, Any] | None
    Events: list[Event]
    UnwrittenBounds: tuple[str, ...]  # the policy's fields that nobody wrote, under a `defaults` block


def row(report: Report) -> GroupStatus:
    description = report.description
    bounds = report.bounds
    policy = report.policy
    return GroupStatus(
        *report.key,
        Count=description.count,
        Wanted=description.wanted,
        Min=bounds.floor if bounds else None,
        Max=bounds.ceiling if bounds else None,
        CPUPercent=_rounded(report.usage.get("cpu")),
        MemoryPercent=_rounded(report.usage.get("memory")),
        Reason=report.reason,
        Summary=report.summary,
        Trouble=report.troubled,
        Since=report.since,
        Until=description.until,
        EvaluatedAt=None if report.reason is Reason.PENDING else report.evaluation.time,
        PolicySource=policy.origin.name if policy.origin else None,
        Faults=[fault.message for fault in policy.parsed.faults],
        Findings=[finding.sentence for finding in report.findings],
        Warnings=[sentence(warning) for warning in policy.warnings],
        Pause=report.pause,
        Pauses=[pause_status(pause, overrides.pause_in_words(report, pause)) for pause in report.pauses],
        Pin=report.pin,
        Pinned=report.is_pinned,
        OverrideNotes=overrides.beside_the_summary(report),
        Remedies=remedies(report) if report.troubled else [],
        Estimated=description.estimated,
        Kind=report.logic.name,
    )


def pause_status(pause: Pause, words: str) -> PauseStatus:
    return PauseStatus(*pause.scope, pause.override, sentence(words))


def _rounded(percent: float | None) -> float | None:
    return None if percent is None else round(percent, 1)


def trouble_first(report: Report) -> tuple[object, ...]:
    """The key by which reports are sorted."""
    return not report.troubled, report.key


def explanation(
    report: Report, events: Sequence[ListedEvent], actions: Sequence[Event], time_of_day: float
) -> Explained:
    """Returns all that `explain` shows of a target.

    `events` are all of the target's, and `actions` our own as they are stored. Both are newest first.
    """
    told = [*decision_sections(report, time_of_day), Section("Last actions", last_actions(events))]
    plain = [event.without_account() for event in actions[:LAST_EVENTS]]
    parsed = report.policy.parsed
    fields: Any = (*astuple(row(report)), told, parsed.document, plain, parsed.unwritten_bounds)
    return Explained(*fields)


def decision_sections(report: Report, time_of_day: float) -> list[Section]:
    """The sections of `explain` that follow from the report alone."""
    entry = row(report)
    own = report.logic.sections(report, time_of_day)
    more_bounds = own.pop("Bounds", [])
    sections = {
        "Decision": [entry.Summary, *entry.Findings],
        "What to do": entry.Remedies,
        "Policy": [*_policy(report), *map(sentence, entry.Faults), *entry.Warnings],
        **own,
        "Bounds": [*_bounds(report), *more_bounds],
    }
    return [Section(title, lines) for title, lines in sections.items() if lines]


def _policy(report: Report) -> Iterator[str]:
    policy = report.policy
    if policy.origin:
        yield f"The policy {policy.origin.came}."
    elif policy.unscalable:
        yield f"No policy in the job applies while {policy.unscalable}."
    elif policy.unread_block:
        yield policy.unread_block
    elif not policy.pitfalls:
        yield _NO_POLICY
    yield from (f"It takes the place of the policy in {other.place}." for other in policy.shadows)
    yield from map(sentence, policy.parsed.notes)
    if policy.parsed.spec and policy.parsed.spec.dry_run:
        yield "This is a dry run, so nothing is changed."


def _bounds(report: Report) -> Iterator[str]:
    bounds = report.description.bounds
    if bounds:
        yield f"The floor is {bounds.floor}, set by {bounds.floor_by}."
        yield f"The ceiling is {bounds.ceiling}, set by {bounds.ceiling_by}."
    yield from overrides.in_full(report)
