"""Checks of the task groups' policies against the jobs that were read. They make no call."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from sherpa_py.cluster.budget import over_budget
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.policy import Resolved
from sherpa_py.model.remedies import for_what_cannot_be_scaled
from sherpa_py.policy.defaults.source import Defaults
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.resolver import MetaPolicies, overflow_target
from sherpa_py.policy.waking import cannot_wake
from sherpa_py.scaling.spec import CountSpec
from sherpa_py.support.text import plural, sentence


def check_policies(
    policies: Mapping[TargetKey, Resolved], running: Mapping[TargetKey, GroupSpec], has_other_work: bool
) -> Iterator[Result]:
    """Reports what is wrong with each policy, and then how many would run."""
    take_overflow = {overflow_target(key, spec) for key, spec in running.items()}
    for key, policy in policies.items():
        if key not in take_overflow:
            policy = policy.with_pitfalls(cannot_wake(policy.parsed))
        yield from _check_policy(key, policy, running)
    if running:
        yield Result(OK, "Policies", f"{plural(len(running), 'group')} with a valid, enabled policy")
    elif not has_other_work:
        fix = 'Add sherpa_enabled = "true" to a task group\'s meta, or check NOMAD_NAMESPACE.'
        yield Result(WARNING, "Policies", "no group has a valid, enabled policy", fix)


def check_defaults(defaults: Defaults, jobs: Collection[Job]) -> Iterator[Result]:
    """Says how many groups each `defaults` block matches."""
    matched = Counter(one for job in jobs for name in job.groups for one in defaults.matching(job, name))
    for selector in defaults.selectors:
        for warning in selector.warnings:
            yield Result(WARNING, "Policy files", warning, "Correct it and save the file.")
        if matched[selector]:
            yield Result(OK, "Policy files", f"{selector.title} matches {plural(matched[selector], 'group')}")
        elif selector.keys:
            fix = "Unless its jobs are yet to come, correct its match, or check NOMAD_NAMESPACE."
            yield Result(WARNING, "Policy files", f"{selector.title} matches no group", fix)


def check_warnings(subject: str, policy: Resolved) -> Iterator[Result]:
    origin = policy.origin or MetaPolicies.origin
    fixes = {pitfall.warning: pitfall.fix for pitfall in policy.pitfalls}
    for warning in policy.warnings:
        fix = fixes.get(warning, "correct it")
        yield Result(WARNING, subject, warning, sentence(f"{fix}, and {origin.to_change}"))


def _check_policy(
    key: TargetKey, policy: Resolved, running: Mapping[TargetKey, GroupSpec]
) -> Iterator[Result]:
    origin = policy.origin or MetaPolicies.origin
    fix = f"Correct it and {origin.to_change}."
    for fault in policy.parsed.faults:
        yield Result(FAULT, key.label, fault.message, fix)
    yield from check_warnings(key.label, policy)
    spec = policy.parsed.spec_as(CountSpec)
    if not spec:
        return
    if policy.unscalable:
        finding = f"it has a policy, but {policy.unscalable}"
        yield Result(WARNING, key.label, finding, for_what_cannot_be_scaled(policy, key))
    target = overflow_target(key, policy.running_as(GroupSpec))
    is_another_running_group = target != key and target in running
    if target and not is_another_running_group:
        finding = f"its overflow group {target.label} is not another running group with an enabled policy"
        fix = f"Correct {spec.key_for('overflow_to')}, or the job that it names."
        yield Result(FAULT, key.label, finding, fix)


def check_stats_budget(
    running: Mapping[TargetKey, GroupSpec], jobs: Mapping[JobKey, Job], interval: float, rate: float
) -> Iterator[Result]:
    """Warns if the policies need more stats calls a second than `rate` allows. A rate of 0 is no limit."""
    needed = sum(
        jobs[key.job_key].groups[key.group].count / (spec.interval or interval)
        for key, spec in running.items()
        if spec.needs_stats
    )
    if needed > rate > 0:
        fix = "Nothing is wrong. To find a single hot allocation sooner, raise the rate, if Nomad has room."
        yield Result(WARNING, "Stats", over_budget(needed, rate), fix)
