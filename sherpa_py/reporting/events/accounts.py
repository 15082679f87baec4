"""From a decision or a request to the account that its event keeps, without secrets and within a size."""

import structlog
from msgspec.structs import replace

from sherpa_py.model.account import ON_REQUEST, Account, Cause, CauseKind
from sherpa_py.model.policy import Resolved
from sherpa_py.model.reasons import Reason
from sherpa_py.model.report import Report
from sherpa_py.support.hiding import Hider

log = structlog.get_logger()

LONGEST_SENTENCE = 600
LONGEST_READING = 300
MOST_READINGS = 8


def account_of(report: Report) -> Account:
    """Says why the report's decision was made. It never raises, since an account must not stop an action."""
    try:
        return _account_of(report)
    except Exception:
        log.exception("a decision could not be put into words for its event", **report.key._asdict())
        return Account(report.reason.value)


def _account_of(report: Report) -> Account:
    logic = report.logic
    # Whoever reads the target's own namespace reads its events, so they name no job of any other.
    named = logic.namespaces_named(report.evaluation)
    if named:
        report = report.withholding(frozenset(named))
    hider = hider_for(report.policy)
    # Only the policy has secret words, and without its inputs a pool's nodes are not gone through.
    logic.masks(replace(report, evaluation=replace(report.evaluation, basis=None)), hider)

    readings, cause = logic.grounds(report)
    if report.pause and report.reason is Reason.PAUSED:
        cause = Cause(CauseKind.PAUSE, reason=report.pause.reason)
    is_requested = cause is not None and cause.kind is CauseKind.REQUEST
    return Account(
        reason=ON_REQUEST if is_requested else report.reason.value,
        summary=_fit(report.summary, hider),
        readings=tuple(_fit(reading, hider, LONGEST_READING) for reading in readings[:MOST_READINGS]),
        cause=_fit_cause(cause, hider) if cause else None,
    )


def account_of_request(who: str, reason: str) -> Account:
    return Account(ON_REQUEST, cause=_fit_cause(Cause(CauseKind.REQUEST, who, reason), Hider()))


def account_of_others(reason: str, summary: str) -> Account:
    return Account(reason, _fit(summary, Hider()))


def hider_for(policy: Resolved) -> Hider:
    """Returns a hider that knows the policy's secret settings, which an error may repeat."""
    hider = Hider()
    if policy.parsed.written:
        policy.parsed.written.masked(hider)
    return hider


def _fit_cause(cause: Cause, hider: Hider) -> Cause:
    return Cause(cause.kind, _fit(cause.name, hider, LONGEST_READING), _fit(cause.reason, hider))


def _fit(text: str, hider: Hider, longest: int = LONGEST_SENTENCE) -> str:
    """Secrets go before the text is cut, since half of one would not be recognised."""
    text = hider.cleaned(text).encode(errors="replace").decode()
    return text if len(text) <= longest else f"{text[:longest]}…"
