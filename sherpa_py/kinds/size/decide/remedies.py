"""What to do about the troubles of a job's sizes."""

from sherpa_py.model.commands import sizes_command
from sherpa_py.model.logic import Remedy
from sherpa_py.model.reasons import Reason
from sherpa_py.model.remedies import for_a_deployment
from sherpa_py.model.report import Report


def _not_scalable(report: Report) -> str:
    """Either the server advises no sizes, or the job's canaries would wait for an operator."""
    if report.policy.unscalable:
        return "Start the server with --sizes-enabled=true, or remove the policy's key for resizing."
    return (
        "Set auto_promote = true in the job's update block and run the job again, which restarts nothing. "
        f"Or run {sizes_command(report.key, 'sizes apply')}, which restarts the resized allocations, and "
        "promote its canaries yourself."
    )


def _deploying(report: Report) -> str:
    rollout = report.description.rollout
    if rollout and rollout.deployment:
        return for_a_deployment(report)
    return "Let the other job's resize end. `sherpa status` shows which job that is."


SIZE_REMEDIES: dict[str, Remedy] = {
    Reason.NOT_SCALABLE: _not_scalable,
    Reason.DEPLOYING: _deploying,
    "resize_failed": (
        "Look at its allocations with {job_status}. To try again, run the job with sizes of your choice, "
        "which restarts them."
    ),
}
