"""Makes a group's evaluations known: the log, notifications, and what status and metrics read."""

import re
from collections import Counter

import structlog

from sherpa_py.decide.census import Usage
from sherpa_py.decide.model import Evaluation
from sherpa_py.decide.reasons import TROUBLE, Reason
from sherpa_py.decide.wording import Finding, summary
from sherpa_py.engine.history import History
from sherpa_py.engine.notifier import Notifier
from sherpa_py.policy.model import GroupKey

log = structlog.get_logger()

LONG_DEPLOYMENT = 600
# In evaluation intervals: how long trouble must last to be an episode, and stay away to end it.
EPISODE_BEGINS, EPISODE_ENDS = 3, 30
EPISODE_FADES = 1.5  # one evaluation without it does not start the count again
_VARYING = re.compile(r"[0-9a-f]{8}\S*|\d+")


class _Episode:
    __slots__ = ("began", "seen", "told")

    def __init__(self, began: float) -> None:
        self.began = self.seen = began
        self.told = False


class Report:
    def __init__(self, key: GroupKey, first: Evaluation, notifier: Notifier, interval: float) -> None:
        self.key = key
        self.evaluation = first
        self.findings: list[Finding] = []
        self.summary = summary(first)
        self.since = first.time  # when the reason last changed
        self.history = History(first.time)
        self.actions: Counter[tuple[str, str]] = Counter()  # by direction and status
        self._notifier = notifier
        self._interval = interval
        self._said: object = (Reason.PENDING, first.count, "")
        self._found: set[str] = set()
        self._episodes: dict[str, _Episode] = {}
        self._blocked: _Episode | None = None  # by a deployment

    def percent(self, resource: str) -> float | None:
        snapshot = self.evaluation.snapshot
        usage = getattr(snapshot.census, resource) if snapshot else None
        return usage.percent if isinstance(usage, Usage) else None

    @property
    def stuck(self) -> bool:
        return self.evaluation.decision.reason in TROUBLE or self._long_blocked

    @property
    def _long_blocked(self) -> bool:
        return bool(self._blocked and self._blocked.seen - self._blocked.began >= LONG_DEPLOYMENT)

    @property
    def troubled(self) -> bool:
        return self.stuck or bool(self.findings)

    def publish(self, evaluation: Evaluation, findings: list[Finding], history_points: int) -> None:
        decision, now = evaluation.decision, evaluation.time
        self.summary = summary(evaluation)  # first, so that an evaluation that can't be worded is not kept
        if decision.reason is Reason.DEPLOYING:
            self._blocked = self._blocked or _Episode(now)
            self._blocked.seen = now
        elif self._blocked:
            # A change of reason alone doesn't end it: the load may only have dipped.
            ended = evaluation.snapshot and not evaluation.snapshot.deploying
            if ended or now - self._blocked.seen > LONG_DEPLOYMENT:
                self._blocked = None
        if decision.reason is not self.evaluation.decision.reason:
            self.since = now
        self.evaluation, self.findings = evaluation, findings
        self.history.add(now, evaluation.count, self.percent("cpu"), self.percent("memory"), history_points)

        # A trouble's cause is part of the decision; the figures in its sentence are not.
        cause = ""
        if decision.reason is Reason.INVALID_POLICY:
            cause = decision.detail
        elif decision.reason is Reason.NO_DATA or decision.detail:
            cause = _VARYING.sub("", self.summary)
        said = (
            decision.reason,
            decision.wanted if decision.reason is Reason.DRY_RUN else evaluation.count,
            cause,
        )
        if said != self._said:
            self._said = said
            write = log.warning if decision.reason in TROUBLE else log.info
            write(self.summary, **self.key._asdict(), reason=decision.reason.value, count=evaluation.count)
        if findings or self._found:
            self._log_new(findings)
        if self.stuck or findings or self._episodes:
            self._follow_episodes(now)

    def _log_new(self, findings: list[Finding]) -> None:
        found = {_VARYING.sub("", finding.sentence): finding for finding in findings}
        for new in found.keys() - self._found:
            log.warning(found[new].sentence, **self.key._asdict(), finding=found[new].kind)
        self._found = set(found)

    def _follow_episodes(self, now: float) -> None:
        troubles = {finding.kind: finding.sentence for finding in self.findings if finding.kind != "silent"}
        if (reason := self.evaluation.decision.reason) in TROUBLE or (
            self.stuck and reason is Reason.DEPLOYING
        ):
            troubles[reason.value] = self.summary
        for kind, sentence in troubles.items():
            episode = self._episodes.setdefault(kind, _Episode(now))
            episode.seen = now
            if not episode.told and now - episode.began >= EPISODE_BEGINS * self._interval:
                episode.told = True
                self._notifier.send("stuck", sentence, self.key, kind)
        for kind in self._episodes.keys() - troubles.keys():
            episode = self._episodes[kind]
            if now - episode.seen > (EPISODE_ENDS if episode.told else EPISODE_FADES) * self._interval:
                del self._episodes[kind]
