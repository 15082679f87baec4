"""From one of nomad-autoscaler's policies to a `GroupSpec` or a `PoolSpec`.

A policy has `check` blocks, a `sherpa` block with Sherpa's own keys, or both. The `sherpa` block is compiled
like any other policy of ours. The checks are then added to it, and switch off those of our defaults that
nomad-autoscaler does not have, so that a policy that was written for it keeps its meaning.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.pool.decide.fit import NODES_NEEDED
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Parsed
from sherpa_py.model.pool_keys import is_pool
from sherpa_py.policy import parse, sizes
from sherpa_py.policy.aims import aims_of
from sherpa_py.policy.autoscaler.checks import mistakes, on_error, read_check, read_hours, texts
from sherpa_py.policy.autoscaler.model import POLICY_SETTINGS, ScalingBlock
from sherpa_py.policy.autoscaler.settings import Reader, duration
from sherpa_py.policy.autoscaler.written import WrittenBlock
from sherpa_py.policy.keys import BY_NAME
from sherpa_py.policy.pools import ARGS_EXAMPLE, pool_target
from sherpa_py.policy.written import bare_name
from sherpa_py.scaling.spec import IN_FLIGHT, POOL, CountSpec, OnError, Role, Rule, Signal
from sherpa_py.support import text, values
from sherpa_py.support.faults import messages_of
from sherpa_py.support.hcl import Block
from sherpa_py.support.text import quoted

SHORTEST_INTERVAL = 1
_COOLDOWNS = {"cooldown", "scale_out_cooldown", "scale_in_cooldown"}
_SPELLING = {"min_count": "min", "max_count": "max", "dry_run": "dry-run"}
_OURS = "\0"  # the group of a `sherpa` block's rules, which no check can name

WARMUP: float = BY_NAME["warmup"].default


def compile_block(reader: Reader, around: ScalingBlock, policy: Block, key: TargetKey) -> Parsed:
    """Compiles a `policy` block. Of its target only `dry-run` is read: the caller found `key` in the rest."""
    reader.expect(policy, POLICY_SETTINGS, ("check", "target", "schedule", "sherpa"))
    cooldown = reader.take(policy, "cooldown", duration, 0.0)
    after_out = reader.take(policy, "cooldown_on_scale_up", duration, 0.0)
    interval = _interval(reader, policy)
    target = next(iter(policy.all("target")), Block("target"))
    checks = _checks(reader, policy, key, texts(target).get("node_class", ""), interval)
    hours = read_hours(reader, policy)
    dry_run = reader.take(target, "dry-run", values.boolean, False)

    spec = GroupSpec(min_count=around.min_count, max_count=around.max_count, warmup=WARMUP)
    ours = reader.one(policy, "sherpa")
    typed = values.folded(ours.settings) if ours else {}
    given = {name.removeprefix("sherpa_"): raw for name, raw in typed.items()}  # as pasted from meta
    of_our_keys = Parsed()
    if ours:
        of_our_keys = _read_our_keys(reader, ours, around, checks, cooldown)
        spec = of_our_keys.to_check_as(GroupSpec) or spec
    if ours and is_pool(key):
        _refuse_group_keys(reader, ours)
    pool = _pool(reader, target, key.job) if is_pool(key) else None
    if reader.faults:
        draft = replace(spec, rules=(*checks, *spec.rules), enabled=around.enabled, spelling=_spelling(given))
        return replace(reader.invalid(), resize_is_set=of_our_keys.resize_is_set, draft=draft)
    if checks:
        spec = _with_checks(spec, checks, given)
        cooldown = cooldown or _default_cooldown(reader, checks, given)
    spec = replace(
        spec,
        enabled=spec.enabled and around.enabled,
        dry_run=spec.dry_run or dry_run,
        cooldown_after_out=after_out or cooldown,
        cooldown_after_in=cooldown,
        interval=interval,
        hours=hours,
        spelling=_spelling(given),
    )
    compiled = _for_a_pool(spec, pool) if pool else spec
    for mistake in mistakes(checks):
        reader.pitfall(policy, "", mistake)
    return Parsed(
        compiled,
        (),
        tuple(sizes.first_few(reader.warnings)),
        _document(spec),
        notes=tuple(_notes(spec, checks)),
        pitfalls=tuple(reader.pitfalls[: sizes.MOST_MESSAGES]),
        written=WrittenBlock(around, key, reader.dialect, None if around.policy else policy),
        resize=of_our_keys.resize if spec.enabled else None,
        resize_is_set=of_our_keys.resize_is_set,
    )


def _for_a_pool(spec: CountSpec, pool: PoolSettings) -> PoolSpec:
    shared = {field: getattr(spec, field) for field in CountSpec.__struct_fields__}
    return PoolSpec(pool=pool, **shared)


def _interval(reader: Reader, policy: Block) -> float:
    interval = reader.take(policy, "evaluation_interval", duration, 0.0) or reader.dialect.interval
    if "evaluation_interval" in policy.settings and interval < SHORTEST_INTERVAL:
        reader.warn(policy, "evaluation_interval", "an evaluation_interval under 1s counts as 1s")
    return max(interval, SHORTEST_INTERVAL)


def _default_cooldown(reader: Reader, checks: Sequence[Rule], given: dict[str, Any]) -> float:
    """Returns the cooldown of a policy that sets none. `given` holds the keys of its `sherpa` block."""
    if given.keys() & _COOLDOWNS:
        return 0
    # `fit` counts the nodes on the way and has a wait of its own, so a default cooldown only delays it.
    if all(rule.signal == NODES_NEEDED for rule in checks):
        return 0
    return reader.dialect.cooldown


def _spelling(given: dict[str, Any]) -> dict[str, str]:
    """Says what messages call each field of the `GroupSpec`. `given` holds the keys of the `sherpa` block."""
    ours = {field: f"{name} in a sherpa block" for field, name in parse.BARE_SPELLING.items()}
    theirs = {field: name for field, name in _SPELLING.items() if field not in given}
    return ours | theirs


def _refuse_group_keys(reader: Reader, ours: Block) -> None:
    for typed in ours.settings:
        name = bare_name(typed)
        if name in BY_NAME and not BY_NAME[name].for_pools:
            reader.fault(ours, typed, f"only a task group can use {name}, and this is a node pool; remove it")


def _pool(reader: Reader, target: Block, policy_label: str) -> PoolSettings | None:
    driver = reader.dialect.targets.get(target.label, target.label)
    if driver == "command" and target.all("args"):
        reader.fault(target, "args", f"args is a block; write a list, as in {ARGS_EXAMPLE}")
    try:
        return pool_target(target.label, texts(target), driver, policy_label)
    except ValueError as error:
        for message in messages_of(error):
            reader.fault(target, "target", message)
        return None


def _checks(reader: Reader, policy: Block, key: TargetKey, node_class: str, interval: float) -> list[Rule]:
    blocks = policy.all("check")
    if len(blocks) > sizes.MOST_CHECKS:
        reader.fault(policy, "check", f"it has {len(blocks):,} checks; the limit is {sizes.MOST_CHECKS}")
        return []
    if not blocks and not policy.all("sherpa"):
        old = "; source, query and strategy go inside it" if "query" in policy.settings else ""
        reader.fault(policy, "check", f'add a check "NAME" block{old}')
    for name, number in Counter(block.label for block in blocks).items():
        if number > 1:
            reader.warn(
                policy, "check", f"{number} checks are named {quoted(name)}, and all vote; rename some"
            )
    otherwise = reader.take(policy, "on_check_error", on_error, OnError.BLOCK)
    rules = (read_check(reader, block, key, node_class, otherwise, interval) for block in blocks)
    return [rule for rule in rules if rule]


def _read_our_keys(
    reader: Reader, block: Block, around: ScalingBlock, checks: Sequence[Rule], cooldown: float
) -> Parsed:
    reader.expect(block, block.settings)
    inherited = {
        "enabled": True,
        "min_count": around.min_count,
        "max_count": around.max_count,
        "restore_count": False,  # as under nomad-autoscaler, a redeploy's count stands
    }
    if checks or cooldown:
        inherited["cooldown"] = 0
    parsed = parse.from_block(block.settings, inherited, checks)
    for fault in parsed.faults:
        reader.fault(block, fault.key, fault.message)
    for warning in parsed.warnings:
        reader.warn(block, "", warning)
    reader.pitfalls += parsed.pitfalls
    return parsed


def _with_checks(spec: GroupSpec, checks: Sequence[Rule], given: dict[str, Any]) -> GroupSpec:
    """Adds the checks. They get none of our own waits and margins, unless the `sherpa` block asks."""
    # Under `scale_in_when = "any"`, ours agree to a scale-in if one does, as a named group of checks would.
    ours = [
        rule if spec.unanimous or rule.strategy.role is Role.OUT else replace(rule, group=_OURS)
        for rule in spec.rules
    ]
    rules = (*checks, *ours)
    return replace(
        spec,
        rules=rules,
        unanimous=True,
        dead_band=0,
        scale_in_delay=spec.scale_in_delay if ours or "scale_in_delay" in given else 0,
        warmup=spec.warmup if "warmup" in given or any(rule.signal.own for rule in rules) else 0,
        makes_up=bool(ours),
        max_is_forced=True,
    )


def _notes(spec: GroupSpec, checks: Sequence[Rule]) -> Iterator[str]:
    yield f"it is evaluated every {text.duration(spec.interval or 0)}"
    if spec.hours:
        yield f"it applies only {spec.hours}"
    if spec.cooldown_after_out or spec.cooldown_after_in:
        after_out = text.duration(spec.cooldown_after_out)
        after_in = text.duration(spec.cooldown_after_in)
        yield f"its cooldown is {after_out} after a scale-out, and {after_in} after a scale-in"
    for rule in checks:
        facts = [_reads(rule.signal)]
        if rule.group:
            facts.append(f"is in the group {quoted(rule.group)}")
        if rule.hours:
            facts.append(f"votes only {rule.hours}")
        yield f"{rule.title} {', and '.join(facts)}"


def _reads(signal: Signal) -> str:
    if not signal.source:
        return "reads nothing"
    if signal == NODES_NEEDED:
        return "packs the pool's work"
    if signal.source == POOL:
        return f"reads the pool's reserved {signal.query}"
    if signal == IN_FLIGHT:
        return "is what the gateways report"
    if signal.own:
        return f"reads the group's own {signal.figure or 'avg_cpu-allocated'}"
    return f"reads {quoted(signal.query, 200)} from {quoted(signal.source)}"


def _document(spec: GroupSpec) -> dict[str, Any]:
    """Returns what `policy list` and `policy read` show. It leaves out the target, which may hold secrets."""
    return {
        "Enabled": spec.enabled,
        "MinCount": spec.min_count,
        "MaxCount": spec.max_count,
        "Cooldown": round(max(spec.cooldown_after_in, spec.cooldown_in)),
        "ScaleOutCount": spec.request_step_out,
        "ScaleInCount": spec.request_step_in,
        "Checks": ", ".join(rule.name for rule in spec.rules),
        "Targets": aims_of(spec),
    }
