"""The pure half of the kind "size", as the core and `sherpa replay` see it."""

from collections.abc import Collection

from sherpa_py.kinds.size.decide import wording
from sherpa_py.kinds.size.decide.decision import SizeChoice, decide
from sherpa_py.kinds.size.decide.observation import SizeInputs
from sherpa_py.kinds.size.decide.remedies import SIZE_REMEDIES
from sherpa_py.kinds.size.decide.spec import SizeSpec
from sherpa_py.kinds.size.decide.stored import ResizeOrder, SizeState
from sherpa_py.kinds.size.decide.waits import ANOTHER_JOB
from sherpa_py.model.account import Grounds
from sherpa_py.model.decision import Decision, Evaluation, Step
from sherpa_py.model.logic import Description, Logic
from sherpa_py.model.report import Report


class SizeLogic(Logic[SizeSpec, SizeInputs, SizeState]):
    name = "size"
    title = "task sizes"
    remedies = SIZE_REMEDIES

    def decide(
        self, spec: SizeSpec, inputs: SizeInputs, state: SizeState, now: float
    ) -> Decision[SizeState, SizeChoice]:
        return decide(spec, inputs, state, now)

    def step(self, evaluation: Evaluation) -> Step:
        assert evaluation.decision
        return step_for(evaluation.decision.action, {"reason": evaluation.decision.reason.value})

    def describe(self, evaluation: Evaluation, unreadable: Collection[str] = ()) -> Description:
        basis = evaluation.basis
        hold = evaluation.hold
        if not basis or not evaluation.decision:
            assert hold
            return Description(wording.without_a_decision(hold), hold.detail)
        choice: SizeChoice = evaluation.decision.why
        state: SizeState = evaluation.state
        return Description(
            summary=wording.summary(basis.spec, basis.inputs, state, choice, hold, basis.now),
            detail=hold.detail if hold else basis.spec.problem,
            findings=tuple(wording.findings(basis.inputs, state, choice, basis.now)),
            until=choice.wait.until if choice.wait else None,
            deploying=basis.inputs.deploying or choice.wait == ANOTHER_JOB,
            rollout=basis.inputs.rollout,
        )

    def grounds(self, report: Report) -> Grounds:
        basis = report.evaluation.basis
        decision = report.evaluation.decision
        if not basis or not decision:
            return Grounds()
        return Grounds(tuple(wording.behind_resizes(basis.inputs, report.evaluation.state, decision.why)))

    def sections(self, report: Report, time_of_day: float) -> dict[str, list[str]]:
        basis = report.evaluation.basis
        if not basis:
            return {}
        return wording.task_sections(basis.spec, basis.inputs, report.evaluation.state, basis.now)


def step_for(order: ResizeOrder, meta: dict[str, str], requested: bool = False) -> Step:
    message = wording.deed(order.resizes, order.takes_back)
    return Step(action=order, message=message, meta=meta | order.as_meta, requested=requested)
