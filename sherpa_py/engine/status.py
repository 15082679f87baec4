"""The documents behind `status`, `explain` and the UI."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from sherpa_py.decide import wording
from sherpa_py.decide.model import Override
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.wording import sentence
from sherpa_py.engine.facts import FROM_API, FROM_META
from sherpa_py.engine.report import Report
from sherpa_py.engine.term import Term
from sherpa_py.policy.model import GroupKey, JobKey
from sherpa_py.policy.parse import to_json
from sherpa_py.store.records import COMPLETED, FROM_AUTOSCALER, Event
from sherpa_py.support.text import duration, moment, plural, quoted

LAST_ACTIONS = 5
LISTED_ALLOCATIONS = LISTED_JOBS = 20
REPORTED_JUMP = 60

_ORIGINS = {
    FROM_META: "The policy comes from the group's meta.",
    FROM_API: "The policy was written through the API.",
    None: 'The group has no policy. Add sherpa_enabled = "true" to its meta, or write one through the API.',
}


def row(term: Term, report: Report) -> dict[str, Any]:
    key, evaluation = report.key, report.evaluation
    decision, policy = evaluation.decision, evaluation.policy
    source, bounds = term.facts.source(key), decision.bounds
    return {
        "Namespace": key.namespace,
        "Job": key.job,
        "Group": key.group,
        "Count": evaluation.count,
        "Wanted": decision.wanted if evaluation.counted else None,
        "Min": bounds.floor if bounds else policy and policy.min_count,
        "Max": bounds.ceiling if bounds else policy and policy.max_count,
        "CPUPercent": _rounded(report.percent("cpu")),
        "MemoryPercent": _rounded(report.percent("memory")),
        "Reason": decision.reason.value,
        "Summary": report.summary,
        "Trouble": report.troubled,
        "Since": report.since,
        "Until": decision.until,
        "EvaluatedAt": None if decision.reason is Reason.PENDING else evaluation.time,
        "PolicySource": source.origin,
        "Faults": [fault.message for fault in source.parsed.faults],
        "Findings": [finding.sentence for finding in report.findings],
        "Warnings": [sentence(warning) for warning in term.facts.warnings(key)],
        "Pause": _override(term.facts.pause(key)),
        "Pin": _override(term.facts.pin(key)),
    }


def trouble_first(entry: dict[str, Any]) -> tuple[object, ...]:
    return not entry["Trouble"], entry["Namespace"], entry["Job"], entry["Group"]


def problems(term: Term) -> list[str]:
    """What is wrong with the server as a whole."""
    facts = term.facts
    found = [
        f"the stored value at {key} can't be read, and is left in place" for key in facts.state.unreadable
    ]
    found += filter(None, (facts.fleet.failure, facts.state.failure))
    found += facts.state.notices
    if not facts.fleet.failure:
        found += _some(
            f"the job {quoted(key.job)} in {quoted(key.namespace)} can't be read: {why}"
            for key, why in facts.fleet.unreadable.items()
        )
    if facts.fleet.loaded:
        found += _some(_orphans(term))
    if abs(jump := facts.now.jump) >= REPORTED_JUMP:
        found.append(
            f"the time of day has jumped {'forward' if jump > 0 else 'back'} by {duration(abs(jump))}; only "
            "schedules follow it, so if the new time is right, restart this server to correct its times"
        )
    return [sentence(problem) for problem in found]


def _some(problems: Iterable[str]) -> list[str]:
    found = list(problems)
    more = len(found) - LISTED_JOBS
    return [*found[:LISTED_JOBS], f"there are {more} more like that"] if more > 0 else found


def _orphans(term: Term) -> Iterator[str]:
    """Pauses and pins that no group's status shows, and that would hold a job which is run again."""
    facts = term.facts
    for kind, table in (("pause", facts.state.pauses), ("pin", facts.state.pins)):
        for (namespace, job, group), override in table.items():
            view = facts.fleet.jobs.get(JobKey(namespace, job))
            names = [group] if group else view.job.groups if view else ()
            shown = any(GroupKey(namespace, job, name) in term.groups for name in names)
            if job and not shown and override.lasts(facts.now()):
                scope = f"{quoted(f'{job}:{group}' if group else job)} in {quoted(namespace)}"
                yield (
                    f"the {kind} of {scope} lasts {wording.lasting(override)}, but covers no running group "
                    "with a policy; `sherpa resume` ends it"
                )


def explanation(term: Term, key: GroupKey) -> dict[str, Any]:
    report = term.report(key)
    events = [event for name, event in term.facts.state.events.items() if name[:3] == key]
    if not events and (latest := term.facts.state.latest.get(key)):
        events = [latest]
    events.sort(key=lambda event: -event.Time)
    entry, policy = row(term, report), term.facts.source(key).parsed.policy
    sections = {
        "Decision": [entry["Summary"], *entry["Findings"]],
        "Policy": [*_policy(term, key), *map(sentence, entry["Faults"]), *entry["Warnings"]],
        "Readings": [sentence(wording.reading(check)) for check in report.evaluation.decision.checks],
        "Allocations": list(_allocations(report)),
        "Bounds": list(_bounds(term, report)),
        "Last actions": [_action(event) for event in events[:LAST_ACTIONS]] or ["None on record."],
    }
    return entry | {
        "Explanation": [{"Title": title, "Sentences": lines} for title, lines in sections.items() if lines],
        "Policy": to_json(policy) if policy else None,
        "Events": msgspec.to_builtins(events[:100]),
    }


def _policy(term: Term, key: GroupKey) -> Iterator[str]:
    source = term.facts.source(key)
    yield _ORIGINS[source.origin]
    if source.shadows_meta:
        yield "It takes the place of the policy in the group's meta."
    if not source.origin and (why := term.facts.unscalable(key)):
        yield sentence(why)
    if term.facts.settings.dry_run or (source.parsed.policy and source.parsed.policy.dry_run):
        yield "This is a dry run, so nothing is changed."


def _allocations(report: Report) -> Iterator[str]:
    if not (snapshot := report.evaluation.snapshot):
        return
    census = snapshot.census
    yield f"{census.serving} of {plural(snapshot.count, 'allocation')} running and past warm-up."
    yield from (f"Allocation {wording.left_out(left)}." for left in census.left_out[:LISTED_ALLOCATIONS])
    if len(census.left_out) > LISTED_ALLOCATIONS:
        yield f"{len(census.left_out) - LISTED_ALLOCATIONS} more did not count."
    if snapshot.shortage:
        yield f"{snapshot.shortage.unplaced} can't be placed: {snapshot.shortage.why}."
    for name, since in report.evaluation.memory.kept.waiting.items():
        yield f"Allocation {name[:8]} has been due to stop since {moment(since)}."


def _bounds(term: Term, report: Report) -> Iterator[str]:
    if bounds := report.evaluation.decision.bounds:
        yield f"The floor is {bounds.floor}, set by {bounds.floor_by}."
        yield f"The ceiling is {bounds.ceiling}, set by {bounds.ceiling_by}."
    if pin := term.facts.pin(report.key):
        yield f"The group is pinned {wording.lasting(pin)}."
    if pause := term.facts.pause(report.key):
        yield f"The group is paused {wording.lasting(pause)}."


def _action(event: Event) -> str:
    meta, details = event.Meta or {}, event.Details
    by = "the autoscaler" if event.Source == FROM_AUTOSCALER else "a request"
    verb = "scaled" if event.Status == COMPLETED else "failed to scale"
    notes = [meta[name] for name in ("reason", "drain-timeout", "error") if name in meta]
    why = f" ({'; '.join(notes)})" if notes else ""
    return f"{moment(event.seconds)}: {by} {verb} {details.Direction} by {details.Count}{why}."


def _rounded(percent: float | None) -> float | None:
    return None if percent is None else round(percent, 1)


def _override(override: Override | None) -> Any:
    return msgspec.to_builtins(override)
