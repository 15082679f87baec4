"""The pure half of the kind "group", as the core and `sherpa replay` see it."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from sherpa_py.kinds.group.decide import wording
from sherpa_py.kinds.group.decide.decision import decide
from sherpa_py.kinds.group.decide.direction import GroupChoice
from sherpa_py.kinds.group.decide.load import load_of
from sherpa_py.kinds.group.decide.masks import GROUP_MASKS
from sherpa_py.kinds.group.decide.observation import GroupInputs
from sherpa_py.kinds.group.decide.peers import peer_news
from sherpa_py.kinds.group.decide.remedies import FOR_MISSING_STATS, GROUP_REMEDIES
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.account import Cause, CauseKind, Grounds
from sherpa_py.model.decision import Decision, Evaluation, Finding, Step
from sherpa_py.model.history import Load
from sherpa_py.model.logic import Description, Notice
from sherpa_py.model.report import Report
from sherpa_py.scaling.ceiling import KnownCeiling
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.logic import CountLogic
from sherpa_py.support.hiding import Hider, Masks

ON_REQUEST = "Sherpa: scaling {direction} on request"


class GroupLogic(CountLogic[GroupSpec, GroupInputs, GroupState]):
    name = "group"
    title = "task group"
    unit = "allocation"
    remedies = GROUP_REMEDIES
    own_signal_remedy = FOR_MISSING_STATS

    def decide(
        self, spec: GroupSpec, inputs: GroupInputs, state: GroupState, now: float
    ) -> Decision[GroupState, GroupChoice]:
        return decide(spec, inputs, state, now)

    def step(self, evaluation: Evaluation) -> Step:
        assert evaluation.decision
        choice: GroupChoice = evaluation.decision.why
        step = super().step(evaluation)
        if request := choice.request:
            message = ON_REQUEST.format(direction="in")
            step = replace(
                step, message=message, meta=request.meta, requested=True, event_id=request.event_id
            )
        if choice.timed_out:
            note = {"drain-timeout": "an allocation was still busy when the drain timed out"}
            step = replace(step, meta=step.meta | note)
        return step

    def describe(self, evaluation: Evaluation, unreadable: Collection[str] = ()) -> Description:
        description = super().describe(evaluation, unreadable)
        state: GroupState = evaluation.state
        if not state.peers:
            return description
        peers = tuple((("peer", peer.region), ("state", peer.state.value)) for peer in state.peers)
        return replace(description, series={"peer": peers})

    def load(self, evaluation: Evaluation) -> Load:
        if not evaluation.basis or not evaluation.decision:
            return Load()
        return load_of(evaluation.basis.inputs.seen, evaluation.decision.why.votes)

    def last_ceiling(self, evaluation: Evaluation) -> KnownCeiling | None:
        state: GroupState = evaluation.state
        return state.stored.ceiling

    def findings(
        self, evaluation: Evaluation, choice: Choice, unreadable: Collection[str]
    ) -> Iterable[Finding]:
        assert evaluation.basis
        return wording.findings(evaluation.basis.spec, evaluation.basis.inputs.seen, evaluation.state, choice)

    def details(self, report: Report) -> dict[str, list[str]]:
        basis = report.evaluation.basis
        decision = report.evaluation.decision
        assert basis and decision
        sections = wording.details(basis.spec, basis.inputs.seen, report.evaluation.state)
        if calm := decision.why.calm:
            sections["Allocations"].append(wording.calm_in_words(calm))
        return sections

    def grounds(self, report: Report) -> Grounds:
        grounds = super().grounds(report)
        evaluation = report.evaluation
        request = evaluation.decision.why.request if evaluation.decision and evaluation.acts else None
        if not request:
            return grounds
        return grounds._replace(cause=Cause(CauseKind.REQUEST, request.who, request.reason))

    def masks(self, report: Report, hider: Hider) -> Masks:
        return {**super().masks(report, hider), **GROUP_MASKS}

    def news(self, evaluation: Evaluation, before: Evaluation) -> Iterable[Notice]:
        peers = evaluation.state.peers
        return peer_news(peers, before.state.peers) if peers else ()
