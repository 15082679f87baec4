"""What to do about a target's trouble, by the keys as its policy's own syntax spells them."""

from collections import defaultdict

from sherpa_py.model.commands import job_status_command, sizes_command
from sherpa_py.model.remedies import COMMON_REMEDIES, to_change, to_remove
from sherpa_py.model.report import Report
from sherpa_py.support.text import sentence

NAMED_FAULTS = 3


def remedies(report: Report) -> list[str]:
    troubles: list[str] = [report.reason] if report.stuck else []
    troubles += (finding.kind for finding in report.findings)
    known = {**COMMON_REMEDIES, **report.logic.remedies}
    chosen = [known[trouble] for trouble in dict.fromkeys(troubles) if trouble in known]
    if not chosen:
        return _for_pitfalls(report)
    # A policy can be gone before its last evaluation's trouble is, and its words with it.
    words = defaultdict(str, {**_common_words(report), **report.logic.remedy_words(report)})
    texts = [remedy.format_map(words) if isinstance(remedy, str) else remedy(report) for remedy in chosen]
    return [*filter(None, dict.fromkeys(texts)), *_for_pitfalls(report)]


def _for_pitfalls(report: Report) -> list[str]:
    fixes = dict.fromkeys(pitfall.fix for pitfall in report.policy.pitfalls)
    return [sentence(f"{'; '.join(fixes)}, and {to_change(report.policy, report.key)}")] if fixes else []


def _common_words(report: Report) -> dict[str, str]:
    policy = report.policy
    faults = policy.parsed.faults[:NAMED_FAULTS]
    return {
        "to_change": to_change(policy, report.key),
        "to_remove": to_remove(policy, report.key),
        "faulty": " and ".join(dict.fromkeys(fault.key for fault in faults)),
        "job_status": job_status_command(report.key),
        "sizes": sizes_command(report.key),
    }
