"""What a resize waits for, once a policy calls for it.

A resize restarts allocations, and its deployment keeps the job from being scaled. So an ordinary one waits
for a quiet moment. A raise after a kill waits only for what it would do harm to.
"""

from typing import NamedTuple

from sherpa_py.kinds.size.decide.observation import SizeInputs
from sherpa_py.kinds.size.decide.stored import SizeState
from sherpa_py.model.reasons import Reason

BETWEEN_RESIZES = 3600  # seconds
QUIET_FOR = 60  # intervals without a release or a scaling


class Wait(NamedTuple):
    reason: Reason
    why: str  # a clause that follows "but"
    until: float | None = None


PAUSED = Wait(Reason.PAUSED, "the job is paused")
WINDOW = Wait(Reason.OUTSIDE_WINDOW, "the policy's window is closed")
PROMOTION = Wait(
    Reason.NOT_SCALABLE,
    "its canaries need a promotion by hand, and the job could not be scaled until then",
)
ANOTHER_JOB = Wait(Reason.DEPLOYING, "another job's resize is being rolled out, and they go one at a time")
_DEPLOYMENT = Wait(Reason.DEPLOYING, "the job is being deployed")
_FAILED_RELEASE = Wait(
    Reason.FAILED_RELEASE, "a release has failed half way, and this would roll it out again"
)
_UNREADY = Wait(Reason.UNREADY, "not all of the job's allocations run")


def wait_to_take_back(inputs: SizeInputs, state: SizeState) -> Wait | None:
    """It waits for no window and no other job, since the job is worse off than Sherpa found it."""
    if state.made(inputs.version):
        return None
    if inputs.deploying:
        return _DEPLOYMENT
    return _FAILED_RELEASE if inputs.failed_release else None


def wait_after_a_kill(inputs: SizeInputs, state: SizeState, killed_at: float) -> Wait | None:
    is_our_version = state.made(inputs.version)
    if inputs.deploying and not is_our_version:
        return _DEPLOYMENT
    # A release may have failed for that very kill.
    if inputs.failed_release and killed_at < inputs.submitted_at:
        return _FAILED_RELEASE
    return ANOTHER_JOB if inputs.another_job_resizes else None


def ordinary_wait(inputs: SizeInputs, state: SizeState, now: float) -> Wait | None:
    if inputs.deploying:
        return _DEPLOYMENT
    if inputs.failed_release:
        return _FAILED_RELEASE
    refusal = inputs.refusal
    if refusal and now < refusal.time + BETWEEN_RESIZES:
        why = f"the last try failed: {refusal.error}"
        return Wait(Reason.NOMAD_FAILED, why, refusal.time + BETWEEN_RESIZES)
    if state.landed and now < state.landed.time + BETWEEN_RESIZES:
        why = "it was resized less than an hour ago"
        return Wait(Reason.COOLDOWN, why, state.landed.time + BETWEEN_RESIZES)
    quiet_at = inputs.submitted_at + QUIET_FOR * inputs.interval
    if now < quiet_at:
        return Wait(Reason.COOLDOWN, "the job has just been released or scaled", quiet_at)
    if not inputs.is_complete:
        return _UNREADY
    return ANOTHER_JOB if inputs.another_job_resizes else None
