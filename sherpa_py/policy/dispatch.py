"""Makes a policy for dispatching of the one that a parameterized job's group has, in any syntax."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from sherpa_py.kinds.dispatch.decide.spec import DispatchSpec, OneForEach
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.pitfalls import NO_EFFECT, Pitfall
from sherpa_py.model.policy import FROM_META, Fault, Parsed, Resolved
from sherpa_py.policy.jobs import Job, Parameters
from sherpa_py.policy.obstacles import stopped
from sherpa_py.scaling.spec import ALLOCATIONS, GATEWAYS, CountSpec, Rule
from sherpa_py.scaling.strategies.tracking import Tracking
from sherpa_py.support import values
from sherpa_py.support.text import quoted

# The fields of a `GroupSpec` that are unset by default, and that dispatching has no use for.
_FOR_SERVICES = (
    "min_count",
    "max_step_in",
    "task",
    "fallback_count",
    "overflow_to",
    "regions",
    "busy_above",
    "drain_at",
    "forecast",
    "supersedes",
    "http",
)
# The job itself has no allocations to restart.
_RUN_AGAIN = "run the job again, which leaves its running children alone"
_FROM_META = FROM_META._replace(to_change=_RUN_AGAIN, to_remove=f"remove it and {_RUN_AGAIN}")


def policy_of_job(job: Job, by_group: Mapping[str, Resolved]) -> Resolved:
    """The job's policy, given what each of its groups would have by itself."""
    warnings = tuple(dict.fromkeys(warning for policy in by_group.values() for warning in policy.warnings))
    pitfalls = tuple(dict.fromkeys(pitfall for policy in by_group.values() for pitfall in policy.pitfalls))
    present = [name for name, policy in by_group.items() if policy.origin]
    if not present:
        return Resolved(warnings=warnings, pitfalls=pitfalls)
    switched_on = [name for name in present if _may_be_on(by_group[name].parsed)]
    name = (switched_on or present)[0]
    policy = by_group[name]
    parsed = for_dispatch(policy.parsed)
    faults = [*_of_several(switched_on), *_of_parameters(job.parameters), *_of_counts(job)]
    if faults and switched_on:
        parsed = parsed.made_invalid(faults)
    is_running = parsed.spec is not None and parsed.spec.enabled
    obstacle = stopped(job) if job.stopped else None
    return Resolved(
        parsed,
        _FROM_META if policy.origin is FROM_META else policy.origin,
        policy.shadows,
        tuple(dict.fromkeys((*warnings, *parsed.warnings))),
        unscalable=obstacle.cause if obstacle else None,
        to_be_scalable=obstacle.fix if obstacle else "",
        written_for=name,
        pitfalls=tuple(dict.fromkeys((*policy.pitfalls, *parsed.pitfalls))) if is_running else (),
    )


def without_a_min(document: object) -> object:
    """Dispatching has no min, so a JSON policy that leaves it out gets 0 in place of the usual default."""
    if not isinstance(document, dict) or not document:
        return document
    has_a_min = values.folded(document).keys() & {"mincount", "scaletozero"}
    return document if has_a_min else {**document, "MinCount": 0}


def _may_be_on(parsed: Parsed) -> bool:
    return not parsed.spec or parsed.spec.enabled


def for_dispatch(parsed: Parsed) -> Parsed:
    """Returns the same policy with a `DispatchSpec`, or made invalid if it has no backlog to go by."""
    spec = parsed.spec_as(GroupSpec)
    if not spec:
        return parsed
    rules = tuple(filter(None, (_for_a_backlog(spec, rule) for rule in spec.rules)))
    has_a_backlog_alone = len(rules) == len(spec.rules) == 1
    if spec.enabled and not has_a_backlog_alone:
        return parsed.made_invalid([_lacks_a_backlog(spec)])
    shared = {field: getattr(spec, field) for field in CountSpec.__struct_fields__}
    dispatching = replace(DispatchSpec(**shared), rules=rules, min_count=0)
    return replace(parsed, spec=dispatching, resize=None).with_pitfalls(_without_effect(spec, parsed))


def _for_a_backlog(spec: GroupSpec, rule: Rule) -> Rule | None:
    """The rule for dispatching that a target query stands for. Any other rule gives None."""
    strategy = rule.strategy
    if not isinstance(strategy, Tracking) or rule.signal.source in (ALLOCATIONS, GATEWAYS):
        return None
    one_for_each = OneForEach(strategy.limit, strategy.wake_above)
    return replace(rule, title="the backlog", strategy=one_for_each)


def _lacks_a_backlog(spec: GroupSpec) -> Fault:
    query = spec.key_for("backlog_query")
    return Fault(
        query,
        f"a parameterized job is dispatched for a backlog, so it needs {query} and "
        f"{spec.key_for('backlog_value')}, and no other target, threshold or check",
    )


def _without_effect(spec: GroupSpec, parsed: Parsed) -> Iterator[Pitfall]:
    for field in _FOR_SERVICES:
        if getattr(spec, field):
            key = spec.key_for(field)
            fix = f"set {key} to 0" if field == "min_count" else f"remove {key}"
            yield Pitfall(NO_EFFECT, f"{key} has no effect on a job that is dispatched", fix)
    if any(schedule.min_count for schedule in spec.schedules):
        problem = "a schedule's min has no effect on a job that is dispatched, though its max does"
        yield Pitfall(NO_EFFECT, problem, "take the min out of the schedule")
    if parsed.resize:
        yield Pitfall(NO_EFFECT, "a job that is dispatched is not resized", "remove the keys for resizing")


def _of_several(groups: list[str]) -> Iterator[Fault]:
    if len(groups) > 1:
        names = " and ".join(map(quoted, groups[:2]))
        yield Fault("policy", f"a job is dispatched as a whole, and {names} both have a policy; keep one")


def _of_counts(job: Job) -> Iterator[Fault]:
    """Beside a `scaling` block, a count that is left out is that block's min."""
    if not any(group.count for group in job.groups.values()):
        yield Fault("count", "the job's count is 0, so a child would run nothing; set count = 1")


def _of_parameters(parameters: Parameters | None) -> Iterator[Fault]:
    if parameters and parameters.needs_a_payload:
        fix = 'set payload = "optional", and have the child take its work from the queue'
        yield Fault("payload", f"the job requires a payload, and Sherpa sends none; {fix}")
    if parameters and parameters.needed_meta:
        name = quoted(parameters.needed_meta[0])
        fix = "move it to meta_optional, with a default in the job's meta"
        yield Fault("meta_required", f"the job requires the meta key {name}, and Sherpa sends none; {fix}")
