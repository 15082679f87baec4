"""What to do about each trouble, by the keys as the policy's own syntax spells them."""

from collections import defaultdict
from math import ceil
from shlex import quote

from sherpa_py.decide.model import Evaluation
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.reasons import Reason
from sherpa_py.policy.model import GroupKey
from sherpa_py.policy.resolver import MetaPolicies
from sherpa_py.reporting.report import Report
from sherpa_py.support.text import duration

_DOCTOR = "Run `sherpa doctor` with the server's variables"
_ALLOCATIONS = "Read the events of the allocations named here with `nomad alloc status`, and mend the cause."
_MEMORY = "Look for a fixed heap or a leak, which more allocations can't help, or remove {memory}."
# By reason, or by a finding's kind.
REMEDIES: dict[str, str] = {
    Reason.AT_MAX: "{raise_ceiling}",
    Reason.ABOVE_MAX: "{raise_ceiling} To force it down, run {force_down}.",
    Reason.NO_DATA: f"{_DOCTOR}. {{blind}}",
    Reason.MEMORY_NOT_FALLING: _MEMORY,
    Reason.FAILING: _ALLOCATIONS,
    Reason.UNPLACED: "Add nodes, reserve less in the job, or name a group with room in {overflow_to}.",
    Reason.FAILED_RELEASE: "Go back with `nomad job revert`, or deploy a good release.",
    Reason.INVALID_POLICY: "Correct {faulty}, and {to_change}.",
    Reason.NOT_SCALABLE: "{run_it} To drop the policy, {to_remove}.",
    Reason.UNSETTLED: "Wait, since Sherpa finds out by itself. If this lasts, check the way to Nomad.",
    Reason.NOMAD_FAILED: f"{_DOCTOR}, to check the way to Nomad and the token's rights.",
    Reason.PROVIDER_FAILED: f"{_DOCTOR}, or try the provider by hand.",
    Reason.STORE_FAILED: f"{_DOCTOR}, to check the store and its token, or look at the state file's disk.",
    Reason.ERROR: "Report it, with the traceback from the server's log.",
    Reason.DEPLOYING: "Let the deployment end, or run `nomad deployment promote` or `nomad deployment fail`.",
    "ignored_key": "Correct the key that the warning names, and {to_change}.",
    "silent": f"{_DOCTOR}, to check that the node named here serves stats.",
    "absent": _ALLOCATIONS,
    "disconnected": "Bring the nodes back, or end their allocations with `nomad alloc stop`.",
    "blind_at_zero": "Correct {waking}, or set {min_count} to 1.",
    "lowered_by_redeploy": "Leave `count` out of the job file, or deploy with -preserve-counts.",
    "overflow": "Correct {overflow_to}, or the group that it names.",
    "policy_file": (
        "Mend the file. To hand the group over to its job's policy, delete the file from the policy folder, "
        "or keep the policy in it with enabled = false."
    ),
    "reading_overdue": "If `sherpa status` says that groups are read in rotation, raise --nomad-stats-rate.",
    "target_down": "Mend that target, or take it out of Prometheus's service discovery.",
    "another_server": "Stop one of the two servers, or give both the same store.",
    "region_lost": "Bring that region back, and see that this one has room for its share meanwhile.",
    "region_unusable": "Correct {regions}, run the job in that region, or give Sherpa a global token.",
    "supersede": "Give Sherpa's token fail-deployment, or remove {supersedes}.",
    "slow_boot": "Set {warmup} to cover the boot.",
    "never_fits": "Change what the job asks for, or the pool's machines along with node_cpu and node_memory.",
    "not_joined": "Read the machine's boot log, and its Nomad client's.",
    "launch_failed": "Mend what the provider names: a quota, an instance type or a zone.",
    "work_waits": "Mend the cause that is named. `nomad job status` says why Nomad can't place the work.",
    "node_lingers": "Mend the cause that is named. `nomad node status` shows what still runs on the node.",
    "zones_uneven": "Suspend the Auto Scaling group's process AZRebalance, or spread work over its zones.",
    "unmatched": "Set node_id_key to the attribute or meta key with the instance's ID, or mend the selector.",
    "node_down": "Start its Nomad client again, or remove the instance.",
    "overlap": "Narrow one policy's node_pool, node_class or datacenter.",
    "hidden_work": "Give the token the policy in config/nomad-acl-pools.hcl.",
    "drain_undone": "See with `nomad job status` why the work did not move, or set keep_node in its meta.",
}


def remedies(report: Report) -> list[str]:
    kinds = [*([report.reason] if report.stuck else []), *(finding.kind for finding in report.findings)]
    texts = dict.fromkeys(REMEDIES[kind] for kind in kinds if kind in REMEDIES)
    words = _words(report) if texts else {}
    # A policy can be gone before its last evaluation's trouble is.
    return [text.format_map(defaultdict(str, words)) for text in texts]


def _words(report: Report) -> dict[str, str]:
    policy, key = report.policy, report.key
    origin, spec = policy.origin or MetaPolicies.origin, policy.parsed.spec
    words: dict[str, str] = {
        "run_it": "Correct the pool's target block."
        if key.is_pool
        else "Run the job as a service with this group.",
        "to_change": origin.to_change,
        "to_remove": origin.to_remove,
        "faulty": " and ".join(dict.fromkeys(fault.key for fault in policy.parsed.faults[:3])),
    }
    if not spec:
        return words
    bounds = report.bounds
    return words | {
        **{field: spec.key_for(field) for field in spec.__struct_fields__},
        "force_down": _pin_command(report, bounds.ceiling) if bounds else "",
        "raise_ceiling": _raise_ceiling(report, spec.key_for("max_count"), origin.to_change),
        "memory": " and ".join(rule.key for rule in spec.rules if not rule.signal.follows_load),
        "waking": " and ".join(rule.key for rule in spec.rules if rule.signal in spec.waking),
        "blind": _blind(report.evaluation),
    }


def _raise_ceiling(report: Report, max_count: str, to_change: str) -> str:
    """The policy's max is not always what holds the count."""
    bounds, decision = report.bounds, report.evaluation.decision
    assert bounds
    # A command that gets pasted should not multiply the count on the word of one reading.
    enough = max(bounds.ceiling + 1, decision.count, min(decision.wanted, 2 * bounds.ceiling))
    pin = _pin_command(report, enough)
    seen = report.evaluation.observation
    if seen and any(limit.cause == bounds.ceiling_by for limit in seen.limits):
        return f"Raise the limit that {bounds.ceiling_by} sets; no key or pin can pass it."
    if report.pin and bounds.ceiling_by == report.pin.limit.cause:
        return f"Raise the pin with {pin}, or end it with `sherpa unpin {_target(report.key)}`."
    what = max_count if bounds.ceiling_by.startswith("the policy's") else f"the max of {bounds.ceiling_by}"
    return f"Raise {what} and {to_change}, or for now, run {pin}."


def _target(key: GroupKey) -> str:
    return f"{quote(key.job)} --group-name {quote(key.group)} --namespace {quote(key.namespace)}"


def _pin_command(report: Report, ceiling: int) -> str:
    """A pin replaces the one before it, so the command repeats all else that one says."""
    pin = report.pin
    words = ["sherpa pin", _target(report.key)]
    if pin and pin.min is not None:
        words.append(f"--min {pin.min}")
    words.append(f"--max {ceiling}")
    if not pin:
        words.append("--for 2h")
    elif pin.until:
        minutes_left = max(ceil((pin.until - report.evaluation.time) / 60), 1)
        words.append(f"--for {duration(60 * minutes_left)}")
    if pin and pin.reason:
        words.append(f"--reason={quote(pin.reason)}")
    return f"`{' '.join(words)}`"


def _blind(evaluation: Evaluation) -> str:
    rules = [vote.rule for vote in evaluation.decision.votes if isinstance(vote.value, Unknown)]
    if queries := [rule.key for rule in rules if not rule.signal.own]:
        return f"Check the query of {' and '.join(dict.fromkeys(queries))}, and its source."
    if evaluation.spec and evaluation.spec.pool:
        return "The token must read every node, and every namespace's allocations."
    return "Mend the cause that the decision names."
