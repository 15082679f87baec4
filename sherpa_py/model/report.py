"""The one frozen report on a target. Status, explain, the UI, metrics, the log and notifications read it."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.model.decision import Evaluation, Finding
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Bounds, Override, Pause, longest
from sherpa_py.model.logic import Description, Logic
from sherpa_py.model.pitfalls import CONSEQUENCES
from sherpa_py.model.policy import Resolved
from sherpa_py.model.reasons import TROUBLE, Reason

LONG_DEPLOYMENT = 600


class Span(Struct, frozen=True):
    """How long something has gone on: when it began, and when it was last seen."""

    began: float
    seen: float


class Report(Struct, frozen=True):
    key: TargetKey
    logic: Logic[Any, Any, Any]  # of the target's kind
    evaluation: Evaluation
    description: Description
    policy: Resolved
    pauses: tuple[Pause, ...]  # that cover it, narrowest first
    pin: Override | None
    since: float  # when the reason last changed
    first_evaluated: float | None = None  # by this leader
    blocked: Span | None = None  # by a deployment
    actions: Mapping[tuple[str, str], int] = {}  # under this leader, by direction and status
    unreadable: frozenset[str] = frozenset()  # the namespaces whose jobs its reader must not be told of

    @property
    def reason(self) -> Reason:
        return self.evaluation.reason

    @property
    def pause(self) -> Override | None:
        """Of its pauses, the one that lasts longest."""
        return longest(self.pauses)

    @property
    def is_pinned(self) -> bool:
        """Whether a pin is in force. One has no effect unless a policy runs."""
        return self.pin is not None and self.policy.running is not None

    @property
    def summary(self) -> str:
        return self.description.summary

    @property
    def usage(self) -> Mapping[str, float]:
        return self.description.usage

    @property
    def findings(self) -> tuple[Finding, ...]:
        if not self.policy.pitfalls:
            return self.description.findings
        kinds = dict.fromkeys(pitfall.kind for pitfall in self.policy.pitfalls)
        return (*self.description.findings, *(Finding(kind, CONSEQUENCES[kind]) for kind in kinds))

    @property
    def bounds(self) -> Bounds | None:
        """Those in force, or while the target is left alone, its policy's own."""
        spec = self.policy.parsed.spec
        if self.description.bounds or not spec:
            return self.description.bounds
        return self.logic.stated_bounds(spec)

    @property
    def stuck(self) -> bool:
        if self.reason in TROUBLE:
            return True
        return self.blocked is not None and self.blocked.seen - self.blocked.began >= LONG_DEPLOYMENT

    @property
    def troubled(self) -> bool:
        return self.stuck or bool(self.findings)

    def withholding(self, unreadable: frozenset[str]) -> "Report":
        """The same report, for a reader who may not know the jobs of these namespaces."""
        description = self.logic.describe(self.evaluation, unreadable)
        return replace(self, description=description, unreadable=unreadable)


class Overview(Struct, frozen=True):
    """The leader's whole view, at one moment."""

    now: float
    reports: tuple[Report, ...]
    problems: tuple[str, ...]  # of the server as a whole
    wide_pauses: tuple[Pause, ...]  # of everything, and of whole namespaces
    loaded: bool  # every job has been read once
    period: float  # the interval that is achieved
    notes: tuple[str, ...] = ()  # what an operator should know, though nothing is wrong


def first_report(
    key: TargetKey,
    logic: Logic[Any, Any, Any],
    evaluation: Evaluation,
    policy: Resolved,
    pauses: tuple[Pause, ...],
    pin: Override | None,
) -> Report:
    now = evaluation.time
    return Report(key, logic, evaluation, logic.describe(evaluation), policy, pauses, pin, now)


def next_report(
    before: Report,
    evaluation: Evaluation,
    policy: Resolved,
    pauses: tuple[Pause, ...],
    pin: Override | None,
) -> Report:
    """The report that follows `before`."""
    now = evaluation.time
    description = before.logic.describe(evaluation)
    return replace(
        before,
        evaluation=evaluation,
        description=description,
        policy=policy,
        pauses=pauses,
        pin=pin,
        since=before.since if evaluation.reason is before.reason else now,
        first_evaluated=now if before.first_evaluated is None else before.first_evaluated,
        blocked=_blocked(before.blocked, evaluation, description),
    )


def _blocked(before: Span | None, evaluation: Evaluation, description: Description) -> Span | None:
    """How long a deployment has kept the target from scaling."""
    now = evaluation.time
    if evaluation.reason is Reason.DEPLOYING:
        return Span(before.began if before else now, now)
    if not before:
        return None
    # A change of reason alone doesn't end it: the load may only have dipped.
    is_over = description.deploying is False or now - before.seen > LONG_DEPLOYMENT
    return None if is_over else before
