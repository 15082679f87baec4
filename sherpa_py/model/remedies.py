"""What to do about the troubles that any kind of target can have. Each kind adds its own.

A remedy is a text whose words in braces come from the report, or a function of the report where it depends on
the cause. Its commands run as they are printed, and it says so when an edit restarts allocations.
"""

import re

from sherpa_py.model.commands import job_status_command, nomad_command, sherpa_command
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.logic import Remedy
from sherpa_py.model.policy import FROM_META, SAVE_THE_FILE, Resolved
from sherpa_py.model.reasons import Reason
from sherpa_py.model.report import Report
from sherpa_py.model.rollouts import CANARY_WAITS

DOCTOR = "Run `sherpa doctor` with the server's variables"
POLICY_FILE = "policy.json"

# A cause is passed on as the text of its error, so these know how `nomad/client.py` words one.
_NOMAD_IS_DOWN = re.compile(
    "can't reach |no answer in time|Nomad closed the event stream|Nomad answered (50[234]|500: .*leader)"
)
_TOKEN_IS_REFUSED = re.compile("Nomad answered 40[13]")


def for_a_failure_of_nomad(cause: str) -> str:
    """What to do if the cause is that Nomad is down or refuses the token. For any other, nothing."""
    if _TOKEN_IS_REFUSED.search(cause):
        return f"Give the server a NOMAD_TOKEN with the rights that it lacks. {DOCTOR}, to list them."
    if _NOMAD_IS_DOWN.search(cause):
        return (
            "Nomad does not answer. Bring it back, or mend the way to it, and Sherpa goes on by itself. "
            f"{DOCTOR}, to test the way."
        )
    return ""


def to_change(policy: Resolved, key: TargetKey, setting: str = "") -> str:
    """How an edit of the policy, or of that one setting, takes effect, as in "Correct it and …"."""
    if setting and policy.parsed.own_keys:
        return FROM_META.to_change if setting in policy.parsed.own_keys else SAVE_THE_FILE
    origin = policy.origin or FROM_META
    if not origin.is_stored or not policy.parsed.spec:
        return origin.to_change
    written_at = _written_at(policy, key)
    read = sherpa_command("policy read", written_at, "--format json", to_file=POLICY_FILE)
    write = sherpa_command("policy write", written_at, file=POLICY_FILE)
    return f"{origin.to_change} ({read} saves it for the edit, and {write} writes it)"


def to_remove(policy: Resolved, key: TargetKey) -> str:
    """How to get rid of the policy, as in "To drop the policy, …"."""
    origin = policy.origin or FROM_META
    if not origin.is_stored:
        return origin.to_remove
    return f"{origin.to_remove} with {sherpa_command('policy delete', _written_at(policy, key))}"


def _written_at(policy: Resolved, key: TargetKey) -> TargetKey:
    return key._replace(group=policy.written_for or key.group)


def for_what_cannot_be_scaled(policy: Resolved, key: TargetKey) -> str:
    drop = f"To drop the policy, {to_remove(policy, key)}."
    return f"{policy.to_be_scalable} {drop}".strip()


def _nomad_failed(report: Report) -> str:
    otherwise = f"Mend what Nomad's answer names. {DOCTOR}, to check Nomad and the token."
    return for_a_failure_of_nomad(report.description.detail) or otherwise


def for_a_deployment(report: Report) -> str:
    rollout = report.description.rollout
    namespace = report.key.namespace
    if not rollout or not rollout.deployment:
        return f"Let the changes to the job end. {job_status_command(report.key)} shows them."
    give_up = nomad_command("deployment fail", namespace, rollout.deployment)
    fail = f"To give the release up, run {give_up}, and then revert the job unless Nomad does."
    if rollout.awaits_promotion:
        promote = nomad_command("deployment promote", namespace, rollout.deployment)
        return f"If the release is good, run {promote}, which replaces the older allocations. {fail}"
    if rollout.paused:
        resume = nomad_command("deployment resume", namespace, rollout.deployment)
        return f"To let the deployment go on replacing allocations, run {resume}. {fail}"
    status = nomad_command("deployment status", namespace, rollout.deployment)
    return f"See what the deployment waits for with {status}. {fail}"


def _failed_release(report: Report) -> str:
    rollout = report.description.rollout
    if not rollout or not rollout.has_failed:
        return "Deploy a good release, which restarts the job's allocations."
    revert = nomad_command("job revert", report.key.namespace, report.key.job, rollout.revert_to)
    return (
        f"Go back to the version that still runs with {revert}, which replaces the failed release's "
        "allocations. Or deploy a good release."
    )


# By reason, or by a finding's kind.
COMMON_REMEDIES: dict[str, Remedy] = {
    Reason.INVALID_POLICY: "Correct {faulty}, and {to_change}.",
    Reason.NOT_SCALABLE: lambda report: for_what_cannot_be_scaled(report.policy, report.key),
    Reason.UNSETTLED: (
        f"Wait, since Sherpa finds out by itself. If this lasts, {DOCTOR.lower()}, to test the way to Nomad."
    ),
    Reason.NOMAD_FAILED: _nomad_failed,
    Reason.STORE_FAILED: (
        f"Bring the store back, or give it room, and Sherpa goes on by itself. {DOCTOR}, to test the store "
        "and its token."
    ),
    Reason.ERROR: "Report it, with the traceback from the server's log. Sherpa tries again at each interval.",
    Reason.OUT_OF_MEMORY: (
        "Mend the task's leak, or raise memory in its resources and run the job again, which restarts the "
        "group's allocations. {sizes} says how much it needs."
    ),
    Reason.DEPLOYING: for_a_deployment,
    Reason.FAILED_RELEASE: _failed_release,
    CANARY_WAITS: for_a_deployment,
}
