"""From a report to the file of its record, without secrets."""

from math import inf
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from sherpa_py import __version__
from sherpa_py.model.policy import Resolved
from sherpa_py.model.report import Report
from sherpa_py.record.file import Occasion, Recorded, RecordFile
from sherpa_py.record.values import ValueWriter
from sherpa_py.reporting.status import decision_sections
from sherpa_py.support.hiding import Hider


class Draft(NamedTuple):
    """All that a record is written from."""

    report: Report
    occasion: Occasion
    time_of_day: float
    event_id: str | None = None


def write_record(draft: Draft, most_items: float = inf) -> bytes:
    """Returns the record's file. Raises TooManyItemsError."""
    report = draft.report
    hider = Hider()
    # These two come first, as they tell the hider which words are secret.
    policy = _without_secrets(report.policy, hider)
    masks = report.logic.masks(report, hider)
    recorded = Recorded(
        key=report.key,
        evaluation=report.evaluation,
        policy=policy,
        pauses=report.pauses,
        pin=report.pin,
        since=report.since,
        blocked=report.blocked,
        time_of_day=draft.time_of_day,
    )
    content = ValueWriter(hider, masks, most_items).write(recorded)
    sections = decision_sections(report, draft.time_of_day)
    explanation = {section.Title: list(map(hider.cleaned, section.Sentences)) for section in sections}
    file = RecordFile(__version__, report.logic.name, draft.occasion, draft.event_id, explanation, content)
    return json.encode(file)


def _without_secrets(policy: Resolved, hider: Hider) -> Resolved:
    written = policy.parsed.written
    parsed = replace(policy.parsed, document=None, draft=None, written=written and written.masked(hider))
    return replace(policy, parsed=parsed)
