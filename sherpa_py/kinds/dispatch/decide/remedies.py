"""What to do about the troubles of a job that is dispatched."""

from sherpa_py.model.commands import job_status_command, nomad_command
from sherpa_py.model.logic import Remedy
from sherpa_py.model.reasons import Reason
from sherpa_py.model.report import Report
from sherpa_py.scaling.remedies import COUNT_REMEDIES


def _failing(report: Report) -> str:
    decision = report.evaluation.decision
    failures = decision.why.failures if decision else None
    failed = report.key._replace(job=failures.latest) if failures else report.key
    return (
        f"Find the cause with {job_status_command(failed)}, and mend it. "
        "A new version of the job ends the wait at once."
    )


def _unplaced(report: Report) -> str:
    basis = report.evaluation.basis
    waiting = basis.inputs.seen.waiting if basis else None
    remedy = "Add nodes, or change the job. A change reaches only new children, so stop those that wait"
    if not waiting:
        return f"{remedy}."
    return f"{remedy}, as with {nomad_command('job stop', report.key.namespace, waiting.id)}."


DISPATCH_REMEDIES: dict[str, Remedy] = {
    **COUNT_REMEDIES,
    Reason.FAILING: _failing,  # A finding of that kind has the same name.
    Reason.UNPLACED: _unplaced,
    "backlog_not_falling": (
        "See that the children read the queue that is measured, and put back any message that a dead one "
        "has left among the work in progress."
    ),
}
