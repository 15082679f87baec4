"""What about a job keeps its group from being scaled, and what would mend that."""

from typing import NamedTuple

from sherpa_py.model.commands import nomad_command
from sherpa_py.model.keys import TargetKey
from sherpa_py.policy.jobs import Job
from sherpa_py.support.text import did_you_mean, quoted


class Obstacle(NamedTuple):
    cause: str  # a clause
    fix: str = ""  # a sentence, unless only dropping the policy helps


def obstacle_to_scaling(job: Job | None, key: TargetKey, in_block: bool = False) -> Obstacle | None:
    """`in_block` is whether the group's policy is a `scaling` block, in a job or a file."""
    if not job:
        cause = f"Nomad has no job {quoted(key.job)} in the namespace {quoted(key.namespace)}"
        return Obstacle(cause, "Run the job, or correct its name in the policy.")
    if key.group not in job.groups:
        cause = f"the job has no group {quoted(key.group)}{did_you_mean(key.group, job.groups)}"
        return Obstacle(cause, "Give the policy to a group that the job has.")
    if job.stopped:
        return stopped(job)
    if job.type == "service":
        return None
    if job.type != "batch":
        return Obstacle(f"it is a {job.type} job, which runs on every node and has no count to scale")
    if job.periodic and job.parameters:
        return Obstacle(
            "it is a periodic job, and Sherpa dispatches only a parameterized job that is not",
            "To have it dispatched for a backlog, remove its periodic block and run it again.",
        )
    if job.periodic:
        return Obstacle("it is a periodic job, which runs no allocation of its own")
    if job.parameters:
        return Obstacle("it is a parameterized job, which is dispatched as a whole")
    if in_block:
        return None
    return Obstacle(
        "it is a batch job, and only a scaling block or a policy file scales those",
        "Move the policy into one of those, or make the job parameterized to have it dispatched.",
    )


def stopped(job: Job) -> Obstacle:
    start = nomad_command("job start", job.key.namespace, job.key.job)
    return Obstacle("the job is stopped", f"Run the job again. From Nomad 1.10 on, {start} does that.")
