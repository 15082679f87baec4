"""Which target each `scaling` block is for, in a job and in a policy file."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.policy import Parsed, refused
from sherpa_py.model.pool_keys import PoolName, is_pool, pool_key
from sherpa_py.policy import sizes
from sherpa_py.policy.autoscaler.checks import texts
from sherpa_py.policy.autoscaler.compile import compile_block
from sherpa_py.policy.autoscaler.model import LABELLED, NOMAD_TARGET, Dialect, ScalingBlock
from sherpa_py.policy.autoscaler.pool_names import instances_named
from sherpa_py.policy.autoscaler.settings import Reader
from sherpa_py.support import values
from sherpa_py.support.hcl import Block, from_document
from sherpa_py.support.text import did_you_mean, quoted

_GROUP_KEYS = ("Namespace", "Job", "Group")


class Placed(NamedTuple):
    """A policy, with where it was written and the target that it is for."""

    name: str
    where: str
    key: TargetKey | None  # None for a policy that is too broken to tell
    parsed: Parsed


def by_target(policies: Iterable[Placed]) -> dict[TargetKey, Parsed]:
    """Returns one policy for each target."""
    rivals: dict[TargetKey, list[Placed]] = {}
    for policy in told_apart(policies):
        if policy.key:
            rivals.setdefault(policy.key, []).append(policy)
    return {key: _only_policy(key, several) for key, several in rivals.items()}


def _only_policy(key: TargetKey, rivals: list[Placed]) -> Parsed:
    """Picks a target's policy. Two enabled ones would pull against each other, so neither runs."""
    live = [one for one in rivals if not one.parsed.spec or one.parsed.spec.enabled]
    if not live:
        return rivals[0].parsed
    if len(live) == 1:
        return live[0].parsed
    places = " and ".join(one.where for one in live[:2])
    fix = "keep one, with the checks of both; each check can have a schedule"
    if is_pool(key):
        fix += ". If they scale different instances, give one another name"
    clash = refused(f"{places} are for the same target; {fix}")
    return replace(clash, pool_name=live[0].parsed.pool_name)


def told_apart(policies: Iterable[Placed]) -> list[Placed]:
    """Gives their long names to the pools that share a label and scale different instances."""
    policies = list(policies)
    names = {policy.parsed.pool_name for policy in policies}
    labels = Counter(name.label for name in names if name)
    apart = []
    for policy in policies:
        name = policy.parsed.pool_name
        apart.append(policy._replace(key=name.long) if name and labels[name.label] > 1 else policy)
    return apart


def from_job(
    job: JobKey, groups: Mapping[str, ScalingBlock | None], dialect: Dialect
) -> dict[TargetKey, Parsed]:
    blocks = {name: block for name, block in groups.items() if block}
    too_large = sizes.excess([sizes.unfolded(block.policy) for block in blocks.values()], sizes.JOB)
    return by_target(_of_group(job.group(name), groups, dialect, too_large) for name in blocks)


def _of_group(
    own: TargetKey, groups: Mapping[str, ScalingBlock | None], dialect: Dialect, too_large: str | None
) -> Placed:
    around = groups[own.group]
    assert around
    reader = Reader(dialect, strict=False)
    key = own
    try:
        if too_large:
            raise ValueError(too_large)
        policy = from_document(dict(around.policy), LABELLED, kind="policy")
        if target := reader.one(policy, "target"):
            key = _sibling(reader, target, own, groups)
        parsed = compile_block(reader, around, policy, key)
    except ValueError as error:
        parsed = refused(str(error))
    except Exception as error:  # a fault of ours must stay with the group whose text found it
        parsed = refused(f"Sherpa failed to read it ({type(error).__name__}); report this")
    return Placed(own.group, f"the scaling block of {quoted(own.group)}", key, parsed)


def _sibling(reader: Reader, target: Block, own: TargetKey, groups: Iterable[str]) -> TargetKey:
    """Returns the group that a `target` block names, which must be in the same job as `own`.

    Whoever may submit one job must not borrow Sherpa's token for anything outside it.
    """
    if not _scales_a_group(target, reader.dialect):
        fix = f"write target {quoted(NOMAD_TARGET)}, or move the policy to a file in the policy folder"
        reader.fault(target, "target", f"a job's policy can scale only its own groups; {fix}")
        return own
    key = _group(reader, target, own)
    if key.job_key != own.job_key:
        other = f"the job {quoted(key.job)} in {quoted(key.namespace)}"
        reader.fault(target, "target", f"a block in one job can't scale {other}; move it there, or to a file")
    elif key.group not in groups:
        hint = did_you_mean(key.group, groups, 0)
        reader.fault(target, "target", f"the job has no group {quoted(key.group)}{hint}")
    return own if reader.faults else key


def _scales_a_group(target: Block, dialect: Dialect) -> bool:
    """Whether the target is a task group. Its settings tell, if no configuration explains its label."""
    looks_like_a_group = not target.label or {"Job", "Group"} <= target.settings.keys()
    likely_driver = NOMAD_TARGET if looks_like_a_group else target.label
    return dialect.targets.get(target.label, likely_driver) == NOMAD_TARGET


def _group(reader: Reader, target: Block, otherwise: TargetKey) -> TargetKey:
    reader.expect(target, (*_GROUP_KEYS, "dry-run"), lenient=True)
    return TargetKey(
        reader.take(target, "Namespace", values.text, otherwise.namespace),
        reader.take(target, "Job", values.text, otherwise.job),
        reader.take(target, "Group", values.text, otherwise.group),
    )


def from_file(file: Block, dialect: Dialect) -> list[Placed]:
    """Returns the policies of a file's `scaling` blocks."""
    policies = []
    for block in file.all("scaling"):
        key, parsed = _of_file(block, dialect)
        policies.append(Placed(block.label, f"{quoted(block.label)} at {block.place}", key, parsed))
    return policies


def faults_of(policies: Iterable[Placed]) -> list[str]:
    return [fault.message for policy in policies for fault in policy.parsed.faults]


def _scaling_settings(reader: Reader, block: Block) -> ScalingBlock:
    """Reads what a file's `scaling` block says around its policy."""
    reader.expect(block, ("enabled", "type", "min", "max"), ("policy",))
    if len(block.labels) != 1 or not block.label:
        reader.fault(block, "scaling", 'give it one name, as in scaling "web" { … }')
    if block.settings.get("type", "cluster") not in ("cluster", "horizontal"):
        reader.fault(block, "type", "write type as cluster or horizontal; Sherpa does not size tasks")
    if "max" not in block.settings:
        reader.fault(block, "max", "max is missing; add it")
    if "enabled" not in block.settings:
        reader.warn(block, "enabled", "a policy in a file is off by default; add enabled = true")
    low = reader.take(block, "min", values.count, 0)
    high = reader.take(block, "max", values.count, None)
    if high is not None and low > high:
        reader.fault(block, "min", f"min = {low} is above max = {high}; lower it or raise the max")
    enabled = reader.take(block, "enabled", values.boolean, False)
    return ScalingBlock(enabled, low, high or 0, {})


def _target_in_file(reader: Reader, target: Block, policy_name: str) -> TargetKey | None:
    """Returns the group or pool that a file's `target` block names, or None after noting a fault."""
    if _scales_a_group(target, reader.dialect):
        key = _group(reader, target, TargetKey("default", "", ""))
        if is_pool(key):
            reader.fault(target, "target", f"Nomad has no namespace {quoted(key.namespace)}")
            return None
    else:
        key = pool_key(policy_name)
        if target.label not in ("command", *reader.dialect.targets):
            reader.warn(target, "target", "it needs a target block with that label in the configuration")
    if not (key.job and key.group):
        reader.fault(target, "target", "name the group to scale, with Job, Group and any Namespace")
        return None
    return key


def _of_file(block: Block, dialect: Dialect) -> tuple[TargetKey | None, Parsed]:
    reader = Reader(dialect, strict=True)
    around = _scaling_settings(reader, block)
    policy = reader.one(block, "policy")
    target = reader.one(policy, "target") if policy else None
    if not policy or not target:
        reader.fault(block, "target", 'add a policy block, with a target "NAME" block in it')
        return None, _without_a_target(reader, around, policy)
    key = _target_in_file(reader, target, block.label)
    if key is None:
        return None, _without_a_target(reader, around, policy)
    parsed = compile_block(reader, around, policy, key)
    if is_pool(key):
        instances = instances_named(target.label, texts(target))
        parsed = replace(parsed, pool_name=PoolName(block.label, instances))
    return key, replace(parsed, notes=(f"it is {quoted(block.label)} at {block.place}", *parsed.notes))


def _without_a_target(reader: Reader, around: ScalingBlock, policy: Block | None) -> Parsed:
    """Finds the other faults of a policy whose target is unknown, as if it were for a task group."""
    if not policy or any(map(_is_for_a_pool, policy.all("check"))):
        return reader.invalid()
    return compile_block(reader, around, policy, TargetKey("default", "job", "group"))


def _is_for_a_pool(check: Block) -> bool:
    fits = any(strategy.label == "fit" for strategy in check.all("strategy"))
    return fits or "percentage-allocated" in str(check.settings.get("query"))
