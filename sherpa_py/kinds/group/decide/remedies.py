"""What to do about a task group's own troubles."""

from sherpa_py.kinds.group.decide.census import LeftOut
from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.model.commands import job_status_command, nomad_command
from sherpa_py.model.logic import Remedy
from sherpa_py.model.reasons import Reason
from sherpa_py.model.remedies import DOCTOR, for_a_failure_of_nomad
from sherpa_py.model.report import Report
from sherpa_py.scaling.remedies import COUNT_REMEDIES

FOR_MISSING_STATS = f"Mend the cause that is named. {DOCTOR}, to check each Nomad client's stats."


def _first_left_out(report: Report, kind: str) -> LeftOut | None:
    """The allocation that the sentences name for being left out in this way."""
    basis = report.evaluation.basis
    if not basis:
        return None
    seen: GroupObservation = basis.inputs.seen
    return next((left for left in seen.census.left_out if left.kind == kind), None)


def _failing(report: Report) -> str:
    left = _first_left_out(report, "failing")
    if not left:
        return f"Find the allocations that fail with {job_status_command(report.key)}, and mend the cause."
    status = nomad_command("alloc status", report.key.namespace, left.allocation.id)
    return f"Read why it fails with {status}, and mend the cause."


def _silent(report: Report) -> str:
    left = _first_left_out(report, "silent")
    return for_a_failure_of_nomad(left.why if left else "") or FOR_MISSING_STATS


def _absent(report: Report) -> str:
    left = _first_left_out(report, "absent")
    if not left:
        return FOR_MISSING_STATS
    stop = nomad_command("alloc stop", report.key.namespace, left.allocation.id)
    return f"Mend its node, or run {stop}, which replaces the allocation."


GROUP_REMEDIES: dict[str, Remedy] = {
    **COUNT_REMEDIES,
    Reason.MEMORY_NOT_FALLING: (
        "Look for a fixed heap or a leak, which more allocations can't help. "
        "To stop scaling on memory, remove {memory} and {to_change}."
    ),
    Reason.FAILING: _failing,
    Reason.UNPLACED: (
        "See what the nodes lack with {job_status}, and add some that have it. Or reserve less in the job, "
        "which restarts the group's allocations. Or name a group with room in {overflow_to} and {to_change}."
    ),
    "silent": _silent,
    "absent": _absent,
    "disconnected": (
        "Bring the nodes back, or stop their allocations in Nomad. {job_status} lists those as unknown."
    ),
    "blind_at_zero": "Correct the query in {waking}, or set {min_count} to 1. Then {to_change}.",
    "lowered_by_redeploy": "Leave count out of the job file, or deploy with -preserve-counts.",
    "overflow": "Mend the group that {overflow_to} names, or correct that key and {to_change}.",
    "policy_file": (
        "Mend the file. To hand the group over to its job's policy, delete the file from the policy folder, "
        "or keep the policy in it with enabled = false."
    ),
    "another_server": "Stop one of the two servers, or give both the same store.",
    "region_lost": "Bring that region back, and see that this one has room for its share meanwhile.",
    "region_unusable": (
        "Run the job in that region, or give Sherpa a global token. Or correct {regions} and {to_change}."
    ),
    "supersede": "Give Sherpa's token fail-deployment, or remove {supersedes} and {to_change}.",
    "no_gateway": (
        "Run `sherpa gateway` with SHERPA_ADDR set to this server, or remove {http} and {to_change}."
    ),
    "gateway_silent": "Look at that gateway's log. Stop a gateway with SIGTERM, so that it can say goodbye.",
    "not_ready": "See that it listens on {http_port}, at an address that the gateways can reach.",
    "slow_boot": "Set {warmup} to cover the boot, and {to_change}.",
}
