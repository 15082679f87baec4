"""The pure half of the kind "pool", as the core and `sherpa replay` see it."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.choosing import PoolChoice
from sherpa_py.kinds.pool.decide.decision import EndInstances, decide
from sherpa_py.kinds.pool.decide.explanation import PoolExplanation
from sherpa_py.kinds.pool.decide.masks import namespaces_seen, pool_masks
from sherpa_py.kinds.pool.decide.observation import PoolInputs
from sherpa_py.kinds.pool.decide.remedies import POOL_REMEDIES
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.model.decision import Decision, Evaluation, Finding, Step
from sherpa_py.model.logic import Description
from sherpa_py.model.remedies import DOCTOR
from sherpa_py.model.report import Report
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.logic import CountLogic
from sherpa_py.support.hiding import Hider, Masks


class PoolLogic(CountLogic[PoolSpec, PoolInputs, PoolState]):
    name = "pool"
    title = "node pool"
    unit = "node"
    heavy = True
    remedies = POOL_REMEDIES
    own_signal_remedy = (
        f"The pool needs a ready node, and a token that reads every node and every namespace. {DOCTOR}."
    )

    def decide(
        self, spec: PoolSpec, inputs: PoolInputs, state: PoolState, now: float
    ) -> Decision[PoolState, PoolChoice]:
        return decide(spec, inputs, state, now)

    def step(self, evaluation: Evaluation) -> Step:
        step = super().step(evaluation)
        if isinstance(step.action, EndInstances):
            # The intent must name them, for whoever has to find out what became of the call.
            return replace(step, meta=step.meta | {"instances": " ".join(step.action.instances)})
        return step

    def findings(
        self, evaluation: Evaluation, choice: Choice, unreadable: Collection[str]
    ) -> Iterable[Finding]:
        return _explanation(evaluation).findings(unreadable)

    def describe(self, evaluation: Evaluation, unreadable: Collection[str] = ()) -> Description:
        description = super().describe(evaluation, unreadable)
        return replace(description, cost=_explanation(evaluation).cost) if evaluation.basis else description

    def details(self, report: Report) -> dict[str, list[str]]:
        return _explanation(report.evaluation).sections(report.unreadable)

    def masks(self, report: Report, hider: Hider) -> Masks:
        return {**super().masks(report, hider), **pool_masks(report, hider)}

    def namespaces_recorded(self, evaluation: Evaluation) -> frozenset[str]:
        return namespaces_seen(evaluation) | self.namespaces_named(evaluation)

    def namespaces_named(self, evaluation: Evaluation) -> set[str]:
        return _explanation(evaluation).namespaces() if evaluation.basis else set()


def _explanation(evaluation: Evaluation) -> PoolExplanation:
    state: PoolState = evaluation.state
    return state.watch.explanation
