"""Holds each target's latest report, and tells the log, the webhook, the recorder and the history of it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import structlog
from msgspec.structs import replace

from sherpa_py.model.decision import Evaluation
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.limits import Override, Pause
from sherpa_py.model.policy import Resolved
from sherpa_py.model.reasons import TROUBLE, Reason
from sherpa_py.model.report import Report, Span, next_report
from sherpa_py.reporting.history import History
from sherpa_py.reporting.notifier import Notifier
from sherpa_py.reporting.recorder import Recorder
from sherpa_py.reporting.telemetry import Telemetry
from sherpa_py.store.schema import COMPLETED, FROM_AUTOSCALER, Event
from sherpa_py.store.view import StoreView
from sherpa_py.support.clock import SteadyClock
from sherpa_py.support.text import sentence

log = structlog.get_logger()

# In evaluation intervals: how long trouble must last to be an episode, and stay away to end it.
EPISODE_BEGINS = 3
EPISODE_ENDS = 30
EPISODE_FADES = 1.5  # one evaluation without it does not start the count again
# A lost region has a notification of its own, an idle queue has never been seen by a new leader, and a
# silent gateway would be told of for every one of its groups.
_NO_EPISODE = ("silent", "region_lost", "never_seen", "gateway_silent")
_VARYING = re.compile(r"[0-9a-f]{8}\S*|\d+")


class Reporter:
    def __init__(
        self, notifier: Notifier, telemetry: Telemetry, store: StoreView, interval: float, now: SteadyClock
    ) -> None:
        self.reports: dict[TargetKey, Report] = {}
        self.timed = telemetry.evaluations.observe
        self.recorder = Recorder(now.time_of_day)
        self.history = History(store, self.reports, interval, now)
        self._now = now
        self._notifier = notifier
        self._telemetry = telemetry
        self._interval = interval
        self._episodes: dict[TargetKey, dict[str, Span]] = {}
        self._warned: dict[JobKey, set[tuple[str, str]]] = {}

    def add(self, report: Report) -> None:
        """Takes a target's first report."""
        self.reports[report.key] = report

    def publish(
        self,
        key: TargetKey,
        evaluation: Evaluation,
        policy: Resolved,
        pauses: tuple[Pause, ...],
        pin: Override | None,
    ) -> None:
        before = self.reports[key]
        report = next_report(before, evaluation, policy, pauses, pin)
        with _recording(key):
            self.history.add(before, until=evaluation.time)
        self.reports[key] = report
        _log_what_is_new(report, before)
        # An action has been recorded already, as its call was made.
        if report.reason is not before.reason and not evaluation.acts:
            with _recording(key):
                self.recorder.keep_change(report, before)
        for notice in report.logic.news(evaluation, before.evaluation):
            self._notifier.send(notice.kind, notice.sentence, key, notice.reason)
        if report.troubled or key in self._episodes:
            self._follow_episodes(report)

    def amend(
        self, key: TargetKey, policy: Resolved, pauses: tuple[Pause, ...], pin: Override | None
    ) -> None:
        """What an operator has changed shows at once, ahead of the next evaluation."""
        self.reports[key] = replace(self.reports[key], policy=policy, pauses=pauses, pin=pin)

    def drop(self, key: TargetKey) -> None:
        log.info("The group no longer has a policy.", **key._asdict())
        last = self.reports.pop(key)
        with _recording(key):
            self.history.add(last, until=self._now())
        self._episodes.pop(key, None)
        self.recorder.forget(key)

    def warn(self, warnings: Mapping[JobKey, set[tuple[str, str]]]) -> None:
        """Logs those that are new, of all that these jobs now have by group."""
        for job, now in warnings.items():
            for group, warning in sorted(now - self._warned.pop(job, set())):
                log.warning(sentence(warning), **job._asdict(), group=group)
            if now:
                self._warned[job] = now

    def acting(self, key: TargetKey, event_id: str, evaluation: Evaluation, policy: Resolved) -> None:
        """Records the decision behind a call that is about to be made, which may be this server's last."""
        with _recording(key):
            before = self.reports[key]
            report = next_report(before, evaluation, policy, before.pauses, before.pin)
            self.recorder.keep_action(report, event_id)

    def acted(self, key: TargetKey, event: Event, before: Event | None) -> None:
        """Tells of an event that has just been stored. `before` is the target's last one."""
        is_done = event.Status == COMPLETED
        is_automatic = event.Source == FROM_AUTOSCALER
        if is_automatic:
            self._telemetry.count("trigger", is_done)
        if is_done:
            self.history.count_scaling(key, event.Details.Direction)
        if report := self.reports.get(key):
            labels = (event.Details.Direction, event.Status)
            actions = {**report.actions, labels: report.actions.get(labels, 0) + 1}
            self.reports[key] = replace(report, actions=actions)
        why = (event.Meta or {}).get("reason") if is_automatic else "request"
        text = _event_in_words(event, why)
        if not is_done:
            log.error(text, **key._asdict(), id=event.ID)
        elif not is_automatic:  # The autoscaler's own has been logged as a decision.
            log.info(text, **key._asdict(), id=event.ID)
        is_repeated_failure = not is_done and before is not None and before.Status != COMPLETED
        is_routine = is_done and report is not None and not report.logic.announces_actions
        if not is_repeated_failure and not is_routine:
            self._notifier.send("scaling" if is_done else "failure", text, key, why)

    def _follow_episodes(self, report: Report) -> None:
        now = report.evaluation.time
        episodes = self._episodes.pop(report.key, {})
        troubles = {found.kind: found.sentence for found in report.findings if found.kind not in _NO_EPISODE}
        deploys_for_long = report.stuck and report.reason is Reason.DEPLOYING
        if report.reason in TROUBLE or deploys_for_long:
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


@contextmanager
def _recording(key: TargetKey) -> Iterator[None]:
    """Records and history only explain, so no failure to keep them may stop an action or a report."""
    try:
        yield
    except Exception:
        log.exception("a decision could not be recorded", **key._asdict())


def _event_in_words(event: Event, why: str | None) -> str:
    error = (event.Meta or {}).get("error")
    if event.deed:
        return sentence(event.deed if event.Status == COMPLETED else f"{event.deed}, which failed: {error}")
    change = f"from {event.From} to {event.To}"
    if event.Status == COMPLETED:
        return f"Scaled {change} ({why})."
    return f"Scaling {change} failed: {error}."


def _log_what_is_new(report: Report, before: Report) -> None:
    reads_the_same = (report.summary, report.reason) == (before.summary, before.reason)
    if not reads_the_same and _gist(report) != _gist(before):
        write = log.warning if report.reason in TROUBLE else log.info
        count = report.description.count
        write(report.summary, **report.key._asdict(), reason=report.reason.value, count=count)
    for finding in report.findings:
        known = (_VARYING.sub("", old.sentence) for old in before.findings)
        if _VARYING.sub("", finding.sentence) not in known:
            log.warning(finding.sentence, **report.key._asdict(), finding=finding.kind)


def _gist(report: Report) -> object:
    """A trouble's cause is part of the decision; the figures in its sentence are not."""
    description = report.description
    cause = ""
    if report.reason is Reason.INVALID_POLICY:
        cause = description.detail
    elif report.reason is Reason.NO_DATA or description.detail:
        cause = _VARYING.sub("", report.summary)
    count = description.wanted if report.reason is Reason.DRY_RUN else description.count
    return report.reason, count, cause
