"""What to do about a node pool's own troubles."""

from functools import partial

from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.model.commands import nomad_command, shell_word
from sherpa_py.model.logic import Remedy
from sherpa_py.model.reasons import Reason
from sherpa_py.model.remedies import DOCTOR
from sherpa_py.model.report import Report
from sherpa_py.scaling.remedies import COUNT_REMEDIES

# By a finding's kind. These need no report, so `doctor` gives them too.
FOR_FINDINGS = {
    "never_fits": (
        "Change what the job asks for, which restarts its allocations, or change the pool's machines along "
        "with node_cpu and node_memory."
    ),
    "not_joined": "Read the machine's boot log, and its Nomad client's.",
    "launch_failed": "Mend what the provider names: a quota, an instance type or a zone.",
    "work_waits": "Mend the cause that is named.",
    "node_lingers": "Mend the cause that is named.",
    "zones_uneven": "Suspend the Auto Scaling group's process AZRebalance, or spread work over its zones.",
    "set_aside": "Mend the cause that is named. The pool is tried again by itself.",
    "replacement_failed": (
        "Mend the cause that is named, or take replace_nodes or max_node_age out of the strategy fit."
    ),
    "too_old": (
        "Mend the cause that is named. Or drain the node yourself, which restarts its allocations elsewhere, "
        "and remove its instance."
    ),
    "unmatched": "Set node_id_key to the attribute or meta key with the instance's ID, or mend the selector.",
    "node_down": "Start its Nomad client again, or remove the instance.",
    "overlap": "Narrow one policy's node_pool, node_class or datacenter.",
    "hidden_work": "Give the token the policy in config/nomad-acl-pools.hcl.",
    "drain_undone": (
        "Mend what kept the work from moving, or set keep_node in its meta, which restarts its allocations."
    ),
}


def _naming_the_job(kind: str, report: Report) -> str:
    """The remedy, with a command that shows the finding's job if the reader may know of that job."""
    state: PoolState = report.evaluation.state
    for trouble in state.watch.explanation.troubles:
        named = trouble.sentence
        if trouble.kind == kind and named.work and named.namespace not in report.unreadable:
            status = nomad_command("job status", named.namespace, named.job)
            return f"{FOR_FINDINGS[kind]} {status} shows what Nomad makes of the work."
    return FOR_FINDINGS[kind]


def _node_lingers(report: Report) -> str:
    state: PoolState = report.evaluation.state
    surplus_since = state.watch.surplus_since
    remedy = FOR_FINDINGS["node_lingers"]
    if not surplus_since:
        return remedy
    node_id = min(surplus_since, key=surplus_since.__getitem__)
    return f"{remedy} `nomad node status {shell_word(node_id)}` shows what still runs on the node."


POOL_REMEDIES: dict[str, Remedy] = {
    **COUNT_REMEDIES,
    **FOR_FINDINGS,
    **{kind: partial(_naming_the_job, kind) for kind in ("never_fits", "work_waits", "drain_undone")},
    "node_lingers": _node_lingers,
    Reason.NOT_SCALABLE: "Correct the pool's target block and {to_change}. To drop the policy, {to_remove}.",
    Reason.PROVIDER_FAILED: f"Mend what the provider's error names. {DOCTOR}, to ask it for its status.",
    Reason.UNSETTLED: (
        f"Wait, since Sherpa finds out by itself. If this lasts, {DOCTOR.lower()}, to test the provider."
    ),
}
