"""What to do about a task group's own troubles."""

from sherpa_py.model.reasons import Reason
from sherpa_py.model.remedies import DOCTOR
from sherpa_py.scaling.remedies import COUNT_REMEDIES

_ALLOCATIONS = "Read the events of the allocations named here with `nomad alloc status`, and mend the cause."
_MEMORY = "Look for a fixed heap or a leak, which more allocations can't help, or remove {memory}."

GROUP_REMEDIES: dict[str, str] = {
    **COUNT_REMEDIES,
    Reason.NOT_SCALABLE: "Run the job as a service with this group. To drop the policy, {to_remove}.",
    Reason.MEMORY_NOT_FALLING: _MEMORY,
    Reason.OUT_OF_MEMORY: "Give the task more memory, or mend its leak. {sizes} says how much it needs.",
    Reason.FAILING: _ALLOCATIONS,
    Reason.UNPLACED: "Add nodes, reserve less in the job, or name a group with room in {overflow_to}.",
    Reason.FAILED_RELEASE: "Go back with `nomad job revert`, or deploy a good release.",
    Reason.DEPLOYING: "Let the deployment end, or run `nomad deployment promote` or `nomad deployment fail`.",
    "silent": f"{DOCTOR}, to check that the node named here serves stats.",
    "absent": _ALLOCATIONS,
    "disconnected": "Bring the nodes back, or end their allocations with `nomad alloc stop`.",
    "blind_at_zero": "Correct {waking}, or set {min_count} to 1.",
    "lowered_by_redeploy": "Leave `count` out of the job file, or deploy with -preserve-counts.",
    "overflow": "Correct {overflow_to}, or the group that it names.",
    "policy_file": (
        "Mend the file. To hand the group over to its job's policy, delete the file from the policy folder, "
        "or keep the policy in it with enabled = false."
    ),
    "another_server": "Stop one of the two servers, or give both the same store.",
    "region_lost": "Bring that region back, and see that this one has room for its share meanwhile.",
    "region_unusable": "Correct {regions}, run the job in that region, or give Sherpa a global token.",
    "supersede": "Give Sherpa's token fail-deployment, or remove {supersedes}.",
    "no_gateway": "Run `sherpa gateway` with SHERPA_ADDR set to this server, or remove {http}.",
    "gateway_silent": "Look at that gateway's log. Stop a gateway with SIGTERM, so that it can say goodbye.",
    "not_ready": "See that it listens on {http_port}, at an address that the gateways can reach.",
    "slow_boot": "Set {warmup} to cover the boot.",
}
