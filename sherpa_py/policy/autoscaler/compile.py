"""From one of nomad-autoscaler's policies to a `Spec`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from sherpa_py.decide.pool.fit import NODES_NEEDED
from sherpa_py.decide.pool.settings import PoolSpec
from sherpa_py.decide.spec import POOL, OnError, Role, Rule, Signal, Spec
from sherpa_py.policy import parse, sizes
from sherpa_py.policy.autoscaler.checks import mistakes, on_error, read_check, read_hours, texts
from sherpa_py.policy.autoscaler.model import ScalingBlock
from sherpa_py.policy.autoscaler.settings import Reader, duration, placed
from sherpa_py.policy.keys import BY_NAME
from sherpa_py.policy.model import GroupKey, Parsed
from sherpa_py.policy.pools import pool_target
from sherpa_py.support import text, values
from sherpa_py.support.hcl import Block
from sherpa_py.support.text import quoted

SHORTEST_INTERVAL = 1
_SETTINGS = ("evaluation_interval", "cooldown", "cooldown_on_scale_up", "on_check_error")
_COOLDOWNS = {"cooldown", "scale_out_cooldown", "scale_in_cooldown"}
_SPELLING = {"min_count": "min", "max_count": "max", "dry_run": "dry-run"}
_OURS = "\0"  # the group of a `sherpa` block's rules, which no check can name
# The keys of a `sherpa` block that a pool's decision reads, besides schedules. A new key is a group's alone
# until it is listed here.
POOL_KEYS = (
    *("enabled", "dry_run", "min_count", "max_count"),
    *("cooldown", "scale_out_cooldown", "scale_in_cooldown", "scale_in_delay", "scale_in_when"),
    *("scale_out_count", "scale_in_count", "max_scale_out_step", "max_scale_in_step"),
    *("external_checks", "target_query", "target_query_source", "target_query_value", "wake_above"),
)

WARMUP: float = BY_NAME["warmup"].default


def compile_block(reader: Reader, around: ScalingBlock, policy: Block, key: GroupKey) -> Parsed:
    """Of the target, only `dry-run` is read here: the caller has found `key` from the rest."""
    reader.expect(policy, _SETTINGS, ("check", "target", "schedule", "sherpa"))
    cooldown = reader.take(policy, "cooldown", duration, 0.0)
    after_out = reader.take(policy, "cooldown_on_scale_up", duration, 0.0)
    interval = reader.take(policy, "evaluation_interval", duration, 0.0) or reader.dialect.interval
    if "evaluation_interval" in policy.settings and interval < SHORTEST_INTERVAL:
        reader.warn(policy, "evaluation_interval", "an evaluation_interval under 1s counts as 1s")
    interval = max(interval, SHORTEST_INTERVAL)
    target = next(iter(policy.all("target")), Block("target"))
    checks = _checks(reader, policy, key, texts(target).get("node_class", ""), interval)
    hours = read_hours(reader, policy)
    dry_run = reader.take(target, "dry-run", values.boolean, False)

    spec = Spec(min_count=around.min_count, max_count=around.max_count, warmup=WARMUP)
    ours = reader.one(policy, "sherpa")
    given = values.folded(ours.settings) if ours else {}
    if ours:
        spec = _with_our_keys(reader, ours, around, bool(checks or cooldown)) or spec
    if ours and key.is_pool:
        _refuse_group_keys(reader, ours)
    pool = _pool(reader, target) if key.is_pool else None
    if reader.faults:
        return reader.invalid()
    if checks:
        spec = _with_checks(spec, checks, given)
        # `fit` counts the nodes on the way and has a wait of its own, so a default cooldown only delays it.
        paced = given.keys() & _COOLDOWNS or all(rule.signal == NODES_NEEDED for rule in checks)
        cooldown = cooldown or (0 if paced else reader.dialect.cooldown)
    spec = replace(
        spec,
        enabled=spec.enabled and around.enabled,
        dry_run=spec.dry_run or dry_run,
        cooldown_after_out=after_out or cooldown,
        cooldown_after_in=cooldown,
        interval=interval,
        hours=hours,
        pool=pool,
        spelling={
            **{field: f"{name} in a sherpa block" for field, name in parse.BARE_SPELLING.items()},
            **{field: name for field, name in _SPELLING.items() if field not in given},
        },
    )
    warnings = sizes.first_few([*reader.warnings, *(placed(policy, "", m) for m in mistakes(checks))])
    notes, ignored = tuple(_notes(spec, checks)), reader.ignored and spec.enabled
    return Parsed(spec, (), tuple(warnings), _document(spec), notes=notes, ignored=ignored)


def _refuse_group_keys(reader: Reader, ours: Block) -> None:
    for typed in ours.settings:
        name = typed.strip().lower().removeprefix("sherpa_")
        if name in BY_NAME and name not in POOL_KEYS:
            reader.fault(ours, typed, f"only a task group can use {name}, and this is a node pool; remove it")


def _pool(reader: Reader, target: Block) -> PoolSpec | None:
    try:
        return pool_target(target.label, texts(target), reader.dialect.targets.get(target.label, ""))
    except ValueError as error:
        reader.fault(target, "target", str(error))
        return None


def _checks(reader: Reader, policy: Block, key: GroupKey, node_class: str, interval: float) -> list[Rule]:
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


def _with_our_keys(reader: Reader, block: Block, around: ScalingBlock, has_cooldown: bool) -> Spec | None:
    reader.expect(block, block.settings)
    inherited = {
        "enabled": True,
        "min_count": around.min_count,
        "max_count": around.max_count,
        "restore_count": False,  # as under nomad-autoscaler, a redeploy's count stands
    }
    parsed = parse.from_block(block.settings, inherited | ({"cooldown": 0} if has_cooldown else {}))
    for fault in parsed.faults:
        reader.fault(block, fault.key, fault.message)
    for warning in parsed.warnings:
        reader.warn(block, "", warning)
    reader.ignored |= parsed.ignored
    return parsed.spec


def _with_checks(spec: Spec, checks: Sequence[Rule], given: dict[str, Any]) -> Spec:
    """Checks get none of our own waits and margins, unless the `sherpa` block asks for them."""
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


def _notes(spec: Spec, checks: Sequence[Rule]) -> Iterator[str]:
    yield f"it is evaluated every {text.duration(spec.interval or 0)}"
    if spec.hours:
        yield f"it applies only {spec.hours}"
    if spec.cooldown_after_out or spec.cooldown_after_in:
        out, down = map(text.duration, (spec.cooldown_after_out, spec.cooldown_after_in))
        yield f"its cooldown is {out} after a scale-out, and {down} after a scale-in"
    for rule in checks:
        facts = [_reads(rule.signal)]
        facts += [f"is in the group {quoted(rule.group)}"] if rule.group else []
        facts += [f"votes only {rule.hours}"] if rule.hours else []
        yield f"{rule.title} {', and '.join(facts)}"


def _reads(signal: Signal) -> str:
    if not signal.source:
        return "reads nothing"
    if signal == NODES_NEEDED:
        return "packs the pool's work"
    if signal.source == POOL:
        return f"reads the pool's reserved {signal.query}"
    if signal.own:
        return f"reads the group's own {signal.figure or 'avg_cpu-allocated'}"
    return f"reads {quoted(signal.query, 200)} from {quoted(signal.source)}"


def _document(spec: Spec) -> dict[str, Any]:
    """For `policy list` and `policy read`. A target's settings may hold secrets, so they are left out."""
    return {
        "Enabled": spec.enabled,
        "MinCount": spec.min_count,
        "MaxCount": spec.max_count,
        "Cooldown": round(max(spec.cooldown_after_in, spec.cooldown_in)),
        "ScaleOutCount": spec.request_step_out,
        "ScaleInCount": spec.request_step_in,
        "Checks": ", ".join(rule.name for rule in spec.rules),
    }
