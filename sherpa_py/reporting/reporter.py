"""Holds each target's latest report, and tells the log and the webhook what is new in it."""

import re
from collections.abc import Mapping

import structlog
from msgspec.structs import replace

from sherpa_py.decide.limits import Override
from sherpa_py.decide.model import Evaluation
from sherpa_py.decide.reasons import TROUBLE, Reason
from sherpa_py.policy.model import GroupKey, JobKey
from sherpa_py.policy.resolver import Resolved
from sherpa_py.reporting.history import points_each
from sherpa_py.reporting.notifier import Notifier
from sherpa_py.reporting.peers import news
from sherpa_py.reporting.report import Report, Span, reported
from sherpa_py.reporting.telemetry import Telemetry
from sherpa_py.store.records import COMPLETED, FROM_AUTOSCALER, Event, Intent
from sherpa_py.support.text import sentence

log = structlog.get_logger()

# In evaluation intervals: how long trouble must last to be an episode, and stay away to end it.
EPISODE_BEGINS, EPISODE_ENDS = 3, 30
EPISODE_FADES = 1.5  # one evaluation without it does not start the count again
_NO_EPISODE = ("silent", "region_lost")  # a loss has a notification of its own
_VARYING = re.compile(r"[0-9a-f]{8}\S*|\d+")


class Reporter:
    def __init__(self, notifier: Notifier, telemetry: Telemetry, interval: float) -> None:
        self.reports: dict[GroupKey, Report] = {}
        self.timed = telemetry.evaluations.observe
        self._notifier, self._telemetry, self._interval = notifier, telemetry, interval
        self._episodes: dict[GroupKey, dict[str, Span]] = {}
        self._warned: dict[JobKey, set[tuple[str, str]]] = {}

    def publish(
        self,
        key: GroupKey,
        evaluation: Evaluation,
        policy: Resolved,
        pause: Override | None,
        pin: Override | None,
    ) -> None:
        before = self.reports.get(key)
        self.reports[key] = report = reported(
            key, evaluation, policy, pause, pin, before, points_each(len(self.reports))
        )
        if before:
            _log_what_is_new(report, before)
        if before and evaluation.state.peers:
            for peer in news(evaluation.state.peers, before.evaluation.state.peers):
                self._notifier.send("region", peer.sentence, key, peer.state.value)
        if report.troubled or key in self._episodes:
            self._follow_episodes(report)

    def amend(self, key: GroupKey, policy: Resolved, pause: Override | None, pin: Override | None) -> None:
        """What an operator has changed shows at once, ahead of the next evaluation."""
        self.reports[key] = replace(self.reports[key], policy=policy, pause=pause, pin=pin)

    def drop(self, key: GroupKey) -> None:
        log.info("The group no longer has a policy.", **key._asdict())
        del self.reports[key]
        self._episodes.pop(key, None)

    def warn(self, warnings: Mapping[JobKey, set[tuple[str, str]]]) -> None:
        """Logs those that are new, of all that these jobs now have by group."""
        for job, now in warnings.items():
            for group, warning in sorted(now - self._warned.pop(job, set())):
                log.warning(sentence(warning), **job._asdict(), group=group)
            if now:
                self._warned[job] = now

    def scaled(self, key: GroupKey, event: Event, intent: Intent, before: Event | None) -> None:
        done, automatic = event.Status == COMPLETED, event.Source == FROM_AUTOSCALER
        if automatic:
            self._telemetry.count("trigger", done)
        if report := self.reports.get(key):
            kind = (event.Details.Direction, event.Status)
            self.reports[key] = replace(
                report, actions={**report.actions, kind: report.actions.get(kind, 0) + 1}
            )
        meta = event.Meta or {}
        change = f"from {intent.previous} to {intent.count}"
        why = meta.get("reason") if automatic else "request"
        text = f"Scaled {change} ({why})." if done else f"Scaling {change} failed: {meta.get('error')}."
        if not (done and automatic):  # that one has been logged as a decision
            (log.info if done else log.error)(text, **key._asdict(), id=event.ID)
        if done or not before or before.Status == COMPLETED:
            self._notifier.send("scaling" if done else "failure", text, key, why)

    def _follow_episodes(self, report: Report) -> None:
        now, episodes = report.evaluation.time, self._episodes.pop(report.key, {})
        troubles = {found.kind: found.sentence for found in report.findings if found.kind not in _NO_EPISODE}
        if report.reason in TROUBLE or (report.stuck and report.reason is Reason.DEPLOYING):
            troubles[report.reason.value] = report.summary
        for kind, text in troubles.items():
            before = episodes.get(kind, Span(now, now))
            episodes[kind] = Span(before.began, now)
            if self._is_episode(episodes[kind]) and not self._is_episode(before):
                self._notifier.send("stuck", text, report.key, kind)
        for kind, span in episodes.items():
            lingers = EPISODE_ENDS if self._is_episode(span) else EPISODE_FADES
            if now - span.seen <= lingers * self._interval:
                self._episodes.setdefault(report.key, {})[kind] = span

    def _is_episode(self, span: Span) -> bool:
        return span.seen - span.began >= EPISODE_BEGINS * self._interval


def _log_what_is_new(report: Report, before: Report) -> None:
    if (report.summary, report.reason) != (before.summary, before.reason) and _gist(report) != _gist(before):
        write = log.warning if report.reason in TROUBLE else log.info
        write(
            report.summary, **report.key._asdict(), reason=report.reason.value, count=report.evaluation.count
        )
    for finding in report.findings:
        if all(
            _VARYING.sub("", finding.sentence) != _VARYING.sub("", old.sentence) for old in before.findings
        ):
            log.warning(finding.sentence, **report.key._asdict(), finding=finding.kind)


def _gist(report: Report) -> object:
    """A trouble's cause is part of the decision; the figures in its sentence are not."""
    decision, cause = report.evaluation.decision, ""
    if decision.reason is Reason.INVALID_POLICY:
        cause = decision.detail
    elif decision.reason is Reason.NO_DATA or decision.detail:
        cause = _VARYING.sub("", report.summary)
    count = decision.wanted if decision.reason is Reason.DRY_RUN else report.evaluation.count
    return decision.reason, count, cause
