"""The pure half of the kind "dispatch", as the core and `sherpa replay` see it."""

from collections.abc import Collection, Iterable, Mapping
from shlex import quote
from typing import ClassVar

from sherpa_py.kinds.dispatch.decide import wording
from sherpa_py.kinds.dispatch.decide.decision import DispatchChoice, decide
from sherpa_py.kinds.dispatch.decide.observation import DispatchInputs, DispatchState
from sherpa_py.kinds.dispatch.decide.spec import DispatchSpec
from sherpa_py.model.decision import Decision, Evaluation, Finding
from sherpa_py.model.reasons import Reason
from sherpa_py.model.report import Report
from sherpa_py.scaling.ceiling import KnownCeiling
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.logic import CountLogic
from sherpa_py.scaling.remedies import COUNT_REMEDIES
from sherpa_py.scaling.spec import CountSpec

_FAILING = "Find the cause with {child_status}. A new version of the job ends the wait at once."
_UNPLACED = (
    "Add nodes. A change to the job reaches only new children, so stop those that wait, as with {stop}."
)


class DispatchLogic(CountLogic[DispatchSpec, DispatchInputs, DispatchState]):
    name = "dispatch"
    title = "dispatching"
    unit = "dispatched job"
    announces_actions = False
    own_signal_remedy = ""
    remedies: ClassVar[Mapping[str, str]] = {
        **COUNT_REMEDIES,
        Reason.NOT_SCALABLE: "Run the job. To drop the policy, {to_remove}.",
        Reason.FAILING: _FAILING,  # A finding of that kind has the same name.
        Reason.UNPLACED: _UNPLACED,
        "backlog_not_falling": (
            "See that the children read the queue that is measured, and put back any message that a dead one "
            "has left among the work in progress."
        ),
    }

    def decide(
        self, spec: DispatchSpec, inputs: DispatchInputs, state: DispatchState, now: float
    ) -> Decision[DispatchState, DispatchChoice]:
        return decide(spec, inputs, state, now)

    def summary(self, choice: Choice, spec: CountSpec | None, counted: bool = True) -> str:
        return wording.summary(choice)

    def last_ceiling(self, evaluation: Evaluation) -> KnownCeiling | None:
        state: DispatchState = evaluation.state
        return state.stored.ceiling

    def findings(
        self, evaluation: Evaluation, choice: Choice, unreadable: Collection[str]
    ) -> Iterable[Finding]:
        assert evaluation.basis and evaluation.decision
        failures = evaluation.decision.why.failures
        return wording.findings(evaluation.basis.inputs.seen, failures, evaluation.state.level)

    def details(self, report: Report) -> dict[str, list[str]]:
        assert report.evaluation.basis
        return {"Children": wording.of_children(report.evaluation.basis.inputs.seen)}

    def remedy_words(self, report: Report) -> Mapping[str, str]:
        decision = report.evaluation.decision
        failures = decision.why.failures if decision else None
        basis = report.evaluation.basis
        waiting = basis.inputs.seen.waiting if basis else None
        namespace = f"-namespace {quote(report.key.namespace)}"
        words = dict(super().remedy_words(report))
        if failures:
            words["child_status"] = f"`nomad job status {namespace} {quote(failures.latest)}`"
        if waiting:
            words["stop"] = f"`nomad job stop {namespace} {quote(waiting.id)}`"
        return words
