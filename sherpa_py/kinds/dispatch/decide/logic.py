"""The pure half of the kind "dispatch", as the core and `sherpa replay` see it."""

from collections.abc import Collection, Iterable

from sherpa_py.kinds.dispatch.decide import wording
from sherpa_py.kinds.dispatch.decide.decision import DispatchChoice, decide
from sherpa_py.kinds.dispatch.decide.observation import DispatchInputs, DispatchState
from sherpa_py.kinds.dispatch.decide.remedies import DISPATCH_REMEDIES
from sherpa_py.kinds.dispatch.decide.spec import DispatchSpec
from sherpa_py.model.decision import Decision, Evaluation, Finding
from sherpa_py.model.report import Report
from sherpa_py.scaling.ceiling import KnownCeiling
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.logic import CountLogic
from sherpa_py.scaling.spec import CountSpec


class DispatchLogic(CountLogic[DispatchSpec, DispatchInputs, DispatchState]):
    name = "dispatch"
    title = "dispatching"
    unit = "dispatched job"
    announces_actions = False
    own_signal_remedy = ""
    remedies = DISPATCH_REMEDIES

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
