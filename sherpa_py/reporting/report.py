"""The one frozen report on a target. Status, explain, the UI, metrics, the log and notifications read it."""

from collections.abc import Mapping

from msgspec import Struct

from sherpa_py.decide.limits import Bounds, Override
from sherpa_py.decide.model import Evaluation, Finding
from sherpa_py.decide.reasons import TROUBLE, Reason
from sherpa_py.decide.wording import summary
from sherpa_py.policy.model import GroupKey
from sherpa_py.policy.resolver import Resolved
from sherpa_py.reporting.history import History

LONG_DEPLOYMENT = 600
_IGNORED_KEY = Finding(
    "ignored_key", "A key in the policy has no effect, so the group may not scale as meant."
)


class Span(Struct, frozen=True):
    began: float
    seen: float


class Report(Struct, frozen=True):
    key: GroupKey
    evaluation: Evaluation
    policy: Resolved
    pause: Override | None
    pin: Override | None
    summary: str
    findings: tuple[Finding, ...]
    usage: Mapping[str, float]  # by resource, the percentages that are known
    since: float  # when the reason last changed
    history: History
    blocked: Span | None = None  # by a deployment
    actions: Mapping[tuple[str, str], int] = {}  # under this leader, by direction and status

    @property
    def reason(self) -> Reason:
        return self.evaluation.decision.reason

    @property
    def bounds(self) -> Bounds | None:
        """Those in force, or while the target is left alone, its policy's own."""
        spec = self.policy.parsed.spec
        return self.evaluation.decision.bounds or (Bounds(spec.min_count, spec.max_count) if spec else None)

    @property
    def stuck(self) -> bool:
        return self.reason in TROUBLE or bool(
            self.blocked and self.blocked.seen - self.blocked.began >= LONG_DEPLOYMENT
        )

    @property
    def troubled(self) -> bool:
        return self.stuck or bool(self.findings)


class Overview(Struct, frozen=True):
    """The leader's whole view, at one moment."""

    now: float
    reports: tuple[Report, ...]
    problems: tuple[str, ...]  # of the server as a whole
    all_paused: Override | None
    loaded: bool  # every job has been read once
    period: float  # the interval that is achieved
    notes: tuple[str, ...] = ()  # what an operator should know, though nothing is wrong


def reported(
    key: GroupKey,
    evaluation: Evaluation,
    policy: Resolved,
    pause: Override | None,
    pin: Override | None,
    before: Report | None = None,
    history_points: int = 2,
) -> Report:
    now, reason, seen = evaluation.time, evaluation.decision.reason, evaluation.observation
    findings, usage = (tuple(seen.findings(evaluation)), seen.usage()) if seen else ((), {})
    findings += evaluation.findings
    if policy.parsed.ignored:
        findings += (_IGNORED_KEY,)
    said = (key, evaluation, policy, pause, pin, summary(evaluation), findings, usage)
    if not before:
        return Report(*said, now, History(now))
    blocked = before.blocked
    if reason is Reason.DEPLOYING:
        blocked = Span(blocked.began if blocked else now, now)
    # A change of reason alone doesn't end it: the load may only have dipped.
    elif blocked and ((seen and not seen.deploying) or now - blocked.seen > LONG_DEPLOYMENT):
        blocked = None
    history = before.history.with_point(now, evaluation.count, usage, history_points)
    return Report(*said, before.since if reason is before.reason else now, history, blocked, before.actions)
