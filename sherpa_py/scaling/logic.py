"""The wording that every kind of target with a count shares."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar, TypeVar

from msgspec.structs import replace

from sherpa_py.model.account import Grounds
from sherpa_py.model.decision import Evaluation, Finding, Step
from sherpa_py.model.limits import Bounds
from sherpa_py.model.logic import Description, Logic
from sherpa_py.model.readings import Unknown
from sherpa_py.model.report import Report
from sherpa_py.model.rollouts import rollout_findings
from sherpa_py.scaling import ceiling, estimates, wording
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.grounds import cause_of
from sherpa_py.scaling.inputs import CountInputs, CountState
from sherpa_py.scaling.masks import count_masks
from sherpa_py.scaling.remedies import count_words
from sherpa_py.scaling.schedules import schedules_in_words
from sherpa_py.scaling.spec import CountSpec, Vote
from sherpa_py.support.hiding import Hider, Masks
from sherpa_py.support.text import AS_WRITTEN, figure, sentence

CountSpecT = TypeVar("CountSpecT", bound=CountSpec)
CountInputsT = TypeVar("CountInputsT", bound=CountInputs)
CountStateT = TypeVar("CountStateT", bound=CountState)


def as_it_ended(evaluation: Evaluation) -> Choice:
    """The decision's choice, or what a hold has left of it."""
    decision = evaluation.decision
    hold = evaluation.hold
    if not decision:
        assert hold
        count = evaluation.count or 0
        return Choice(count, hold.reason, count, count, detail=hold.detail)
    choice: Choice = decision.why
    if not hold:
        return choice
    if decision.action is not None:
        choice = replace(choice, count=choice.previous, wanted=choice.count)
    return replace(choice, reason=hold.reason, detail=hold.detail)


def _reading_as_meta(vote: Vote) -> dict[str, str]:
    """A reading and its limit, if it has one, with Sherpa 0.4.2's two decimals unless those would mislead."""
    rule = vote.rule
    assert not isinstance(vote.value, Unknown)
    meta = {f"{rule.name}-value": figure(vote.value, *rule.limits, digits=2, decimals=2)}
    if rule.limits:
        meta[f"{rule.name}-threshold"] = figure(rule.strategy.limit, digits=AS_WRITTEN, decimals=2)
    return meta


class CountLogic(Logic[CountSpecT, CountInputsT, CountStateT]):
    """Its decisions have a `Choice` as their `why`."""

    own_signal_remedy: ClassVar[str]  # what to do about a lack of data for which no query is to blame

    @abstractmethod
    def findings(
        self, evaluation: Evaluation, choice: Choice, unreadable: Collection[str]
    ) -> Iterable[Finding]:
        """The kind's own findings, for an evaluation that has a decision."""

    @abstractmethod
    def details(self, report: Report) -> dict[str, list[str]]:
        """The kind's own sections of `explain`, for an evaluation that has a decision."""

    def last_ceiling(self, evaluation: Evaluation) -> ceiling.KnownCeiling | None:
        """What the policy's query for a ceiling last gave, in a kind that can have one."""
        return None

    def summary(self, choice: Choice, spec: CountSpec | None, counted: bool = True) -> str:
        """The choice in one sentence. `counted` is whether the target's count is known."""
        return wording.summary(choice, spec, self.name, counted)

    def step(self, evaluation: Evaluation) -> Step:
        assert evaluation.decision and evaluation.basis
        choice: Choice = evaluation.decision.why
        meta = {"reason": choice.reason.value}
        for vote in choice.causes:
            meta |= _reading_as_meta(vote)
        return Step(
            action=evaluation.decision.action,
            message=f"Sherpa: {self.summary(choice, evaluation.basis.spec)}",
            meta=meta,
            count=choice.count,
            overload=choice.overload,
            gives_way=choice.count < choice.previous,
        )

    def describe(self, evaluation: Evaluation, unreadable: Collection[str] = ()) -> Description:
        choice = as_it_ended(evaluation)
        basis = evaluation.basis
        if not basis:
            count = evaluation.count
            summary = self.summary(choice, None, counted=count is not None)
            return Description(summary, choice.detail, count=count, wanted=count)
        inputs: CountInputs = basis.inputs
        findings = list(self.findings(evaluation, choice, unreadable))
        if overload := wording.overload_in_a_pause(choice):
            findings.append(overload)
        findings += rollout_findings(inputs.seen.rollout)
        for cause in inputs.fetched.targets_left_out:
            findings.append(Finding("target_down", sentence(cause)))
        for caution in inputs.fetched.cautions:
            findings.append(Finding(caution.kind, sentence(caution.sentence)))
        findings += ceiling.findings(basis.spec, inputs.answers, self.last_ceiling(evaluation))
        if overdue := estimates.overdue(inputs, evaluation.state.estimating, evaluation.time):
            findings.append(overdue)
        return Description(
            summary=self.summary(choice, basis.spec),
            detail=choice.detail,
            findings=tuple(findings),
            usage=inputs.seen.usage(),
            count=choice.count,
            wanted=choice.wanted,
            bounds=choice.bounds,
            until=choice.until,
            estimated=inputs.estimated,
            deploying=inputs.seen.deploying,
            rollout=inputs.seen.rollout,
        )

    def sections(self, report: Report, time_of_day: float) -> dict[str, list[str]]:
        votes = as_it_ended(report.evaluation).votes
        details = self.details(report) if report.evaluation.basis else {}
        spec = report.policy.running_as(CountSpec)
        readings = [sentence(wording.reading(vote)) for vote in votes]
        basis = report.evaluation.basis
        if basis:
            readings += ceiling.readings(basis.spec, basis.inputs.answers)
        return {
            "Readings": readings,
            **details,
            "Bounds": list(schedules_in_words(spec.schedules if spec else (), time_of_day)),
        }

    def grounds(self, report: Report) -> Grounds:
        basis = report.evaluation.basis
        if not basis:
            return Grounds()
        choice = as_it_ended(report.evaluation)
        # An event keeps only so many readings, so those that ask for the change come first.
        causes = choice.causes
        votes = sorted(choice.votes, key=lambda vote: vote not in causes)
        readings = tuple(sentence(wording.reading(vote)) for vote in votes)
        return Grounds(readings, cause_of(choice, basis.spec, basis.inputs.constraints.pin))

    def remedy_words(self, report: Report) -> Mapping[str, str]:
        return count_words(report, as_it_ended(report.evaluation), self.own_signal_remedy)

    def stated_bounds(self, spec: CountSpecT) -> Bounds:
        return Bounds(spec.min_count, spec.max_count)

    def masks(self, report: Report, hider: Hider) -> Masks:
        return count_masks(report, hider)
