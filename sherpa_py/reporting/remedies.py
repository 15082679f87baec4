"""What to do about a target's trouble, by the keys as its policy's own syntax spells them."""

from collections import defaultdict

from sherpa_py.model.policy import FROM_META
from sherpa_py.model.remedies import COMMON_REMEDIES
from sherpa_py.model.report import Report
from sherpa_py.support.text import sentence

NAMED_FAULTS = 3


def remedies(report: Report) -> list[str]:
    troubles: list[str] = [report.reason] if report.stuck else []
    troubles += (finding.kind for finding in report.findings)
    known = {**COMMON_REMEDIES, **report.logic.remedies}
    texts = dict.fromkeys(known[trouble] for trouble in troubles if trouble in known)
    if not texts:
        return _for_pitfalls(report)
    # A policy can be gone before its last evaluation's trouble is, and its words with it.
    words = defaultdict(str, {**_policy_words(report), **report.logic.remedy_words(report)})
    return [*(text.format_map(words) for text in texts), *_for_pitfalls(report)]


def _for_pitfalls(report: Report) -> list[str]:
    origin = report.policy.origin or FROM_META
    fixes = dict.fromkeys(pitfall.fix for pitfall in report.policy.pitfalls)
    return [sentence(f"{'; '.join(fixes)}, and {origin.to_change}")] if fixes else []


def _policy_words(report: Report) -> dict[str, str]:
    origin = report.policy.origin or FROM_META
    faults = report.policy.parsed.faults[:NAMED_FAULTS]
    return {
        "to_change": origin.to_change,
        "to_remove": origin.to_remove,
        "faulty": " and ".join(dict.fromkeys(fault.key for fault in faults)),
    }
