"""Decides a record again, and holds the result against the recorded one."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from sherpa_py.model.decision import Basis, Evaluation, Hold
from sherpa_py.model.policy import Resolved
from sherpa_py.model.report import Report, first_report
from sherpa_py.record.values import alike
from sherpa_py.replay.reading import Record
from sherpa_py.reporting.status import Section, decision_sections


class Replay(NamedTuple):
    report: Report
    sections: list[Section]
    differences: list[str]  # the parts that are not as recorded


def replay(record: Record) -> Replay:
    """A record with no decision, such as that of an invalid policy, is only put into words again."""
    before = record.recorded.evaluation
    evaluation = decided(record, before.basis, before.hold) if before.basis else before
    report = report_of(record, evaluation, record.recorded.policy)
    sections = decision_sections(report, record.recorded.time_of_day)
    differences = _differences(before, evaluation)
    if not alike(record.file.Explanation, {section.Title: section.Sentences for section in sections}):
        differences.append("explanation")
    return Replay(report, sections, differences)


def decided(record: Record, basis: Basis[Any, Any, Any], hold: Hold | None) -> Evaluation:
    decision = record.logic.decide(basis.spec, basis.inputs, basis.state, basis.now)
    return replace(
        record.recorded.evaluation, state=decision.state, basis=basis, decision=decision, hold=hold
    )


def report_of(record: Record, evaluation: Evaluation, policy: Resolved) -> Report:
    recorded = record.recorded
    report = first_report(recorded.key, record.logic, evaluation, policy, recorded.pauses, recorded.pin)
    return replace(report, since=recorded.since, blocked=recorded.blocked)


def _differences(recorded: Evaluation, again: Evaluation) -> list[str]:
    before = recorded.decision
    after = again.decision
    if not before or not after:
        return []
    parts = {
        "reason": (before.reason, after.reason),
        "action": ((before.action, before.need), (after.action, after.need)),
        "grounds": (before.why, after.why),
        "next state": (before.state, after.state),
        "next due time": (before.due, after.due),
    }
    return [name for name, pair in parts.items() if not alike(*pair)]
