"""What the record of any target with a count leaves out: the settings of strategy plugins."""

from msgspec.structs import replace

from sherpa_py.model.policy import Spec
from sherpa_py.model.report import Report
from sherpa_py.scaling.spec import CountSpec, Question
from sherpa_py.support.hiding import Hider, Masks


def count_masks(report: Report, hider: Hider) -> Masks:
    for spec in specs_in(report):
        if isinstance(spec, CountSpec):
            _note_secrets(spec, hider)

    def without_settings(question: Question) -> Question:
        settings = tuple((name, hider.stand_in(value)) for name, value in question.settings)
        return replace(question, settings=settings)

    return {Question: without_settings}


def specs_in(report: Report) -> list[Spec]:
    """The policy that the decision was made by, and the one in force, which may have changed since."""
    basis = report.evaluation.basis
    specs = (basis.spec if basis else None, report.policy.parsed.spec)
    return [spec for spec in specs if spec]


def _note_secrets(spec: CountSpec, hider: Hider) -> None:
    """A plugin's error may repeat its settings."""
    questions = [rule.signal.question for rule in spec.rules if rule.signal.question]
    for question in questions:
        for _, value in question.settings:
            hider.secret(value)
