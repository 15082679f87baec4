"""What to do about a node pool's own troubles."""

from sherpa_py.model.reasons import Reason
from sherpa_py.model.remedies import DOCTOR
from sherpa_py.scaling.remedies import COUNT_REMEDIES

POOL_REMEDIES: dict[str, str] = {
    **COUNT_REMEDIES,
    Reason.NOT_SCALABLE: "Correct the pool's target block. To drop the policy, {to_remove}.",
    Reason.PROVIDER_FAILED: f"{DOCTOR}, or try the provider by hand.",
    "never_fits": "Change what the job asks for, or the pool's machines along with node_cpu and node_memory.",
    "not_joined": "Read the machine's boot log, and its Nomad client's.",
    "launch_failed": "Mend what the provider names: a quota, an instance type or a zone.",
    "work_waits": "Mend the cause that is named. `nomad job status` says why Nomad can't place the work.",
    "node_lingers": "Mend the cause that is named. `nomad node status` shows what still runs on the node.",
    "zones_uneven": "Suspend the Auto Scaling group's process AZRebalance, or spread work over its zones.",
    "set_aside": "Mend the cause that is named. The pool is tried again by itself.",
    "replacement_failed": "Mend the cause that is named, or take replace_nodes or max_node_age out of `fit`.",
    "too_old": "Mend the cause that is named, or drain the node yourself and remove its instance.",
    "unmatched": "Set node_id_key to the attribute or meta key with the instance's ID, or mend the selector.",
    "node_down": "Start its Nomad client again, or remove the instance.",
    "overlap": "Narrow one policy's node_pool, node_class or datacenter.",
    "hidden_work": "Give the token the policy in config/nomad-acl-pools.hcl.",
    "drain_undone": "See with `nomad job status` why the work did not move, or set keep_node in its meta.",
}
