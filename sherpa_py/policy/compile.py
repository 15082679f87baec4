"""From Sherpa's own keys to a `GroupSpec` and a `ResizePolicy`."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from sherpa_py.kinds.group.decide.federation import Regions
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.gateways import HttpSettings
from sherpa_py.model.sizes import ResizePolicy
from sherpa_py.policy.hosts import items_of
from sherpa_py.policy.keys import BY_NAME, Key, Policy
from sherpa_py.policy.regions import weights_of
from sherpa_py.policy.schedule import read_window
from sherpa_py.scaling.spec import CPU, IN_FLIGHT, MEMORY, Role, Rule, Signal
from sherpa_py.scaling.strategies.threshold import QueryThreshold, UsageThreshold
from sherpa_py.scaling.strategies.tracking import BAND_IN, Tracking
from sherpa_py.support.text import quoted

PROMETHEUS = "prometheus"  # the label of the metric source that the server's flags set up
_RESOURCES = {CPU: "CPU", MEMORY: "memory"}
_NAMED_IN_MESSAGES = {
    "restores": "restore_count",
    "overflow_to": "overflow_group",
    "drain_at": "drain_port",
    "supersedes": "supersede",
    "max_step_in": "max_scale_in_step",
    "busy_above": "busy_cpu_percentage",
    "ceiling_query": "max_count_query",
    "http": "http_host",
    "http_port": "http_port",
    "backlog_query": "target_query",
    "backlog_value": "target_query_value",
}


def compile_policy(policy: Policy, spell: Callable[[Key], str]) -> GroupSpec:
    rules = (*_thresholds(policy, spell), *_targets(policy, spell))
    steps_in = any(rule.strategy.role is Role.IN for rule in rules)
    return GroupSpec(
        enabled=policy.enabled,
        dry_run=policy.dry_run,
        min_count=policy.min_count,
        max_count=policy.max_count,
        ceiling_query=_ceiling_query(policy),
        rules=rules,
        schedules=policy.schedules,
        cooldown_out=policy.cooldown if policy.scale_out_cooldown is None else policy.scale_out_cooldown,
        cooldown_in=policy.cooldown if policy.scale_in_cooldown is None else policy.scale_in_cooldown,
        scale_in_delay=policy.scale_in_delay,
        unanimous=policy.scale_in_when == "all",
        dead_band=0 if steps_in else BAND_IN,  # fixed steps have none
        request_step_out=policy.scale_out_count,
        request_step_in=policy.scale_in_count,
        max_step_out=policy.max_scale_out_step,
        max_step_in=policy.max_scale_in_step,
        warmup=policy.warmup,
        task=policy.task,
        fallback_count=policy.fallback_count,
        fallback_after=policy.fallback_after,
        restores=policy.restore_count,
        overflow_to=(policy.overflow_job, policy.overflow_group) if policy.overflow_group else None,
        overflow_after=policy.overflow_after,
        regions=_regions(policy),
        busy_above=policy.busy_cpu_percentage,
        drain_at=(policy.drain_port, policy.drain_path) if policy.drain_port else None,
        drain_timeout=policy.drain_timeout,
        forecast=_rules_to_forecast(rules) if policy.forecast else (),
        supersedes=policy.supersede,
        http=_http(policy),
        idle_after=policy.idle_after,
        spelling=spelling(spell),
    )


def compile_resize(policy: Policy) -> ResizePolicy | None:
    if policy.resize in (None, "off"):
        return None
    return ResizePolicy(
        lowers=policy.resize == "both",
        min_cpu=policy.resize_min_cpu,
        max_cpu=policy.resize_max_cpu,
        min_memory=policy.resize_min_memory,
        max_memory=policy.resize_max_memory,
        window=read_window(policy.resize_window) if policy.resize_window else None,
        dry_run=policy.dry_run,
    )


@lru_cache(maxsize=256)
def spelling(spell: Callable[[Key], str]) -> dict[str, str]:
    """Maps each setting that a message may name to the key that sets it, as one syntax spells that key."""
    names = {field: field for field in GroupSpec.__struct_fields__} | _NAMED_IN_MESSAGES
    return {field: spell(BY_NAME[name]) for field, name in names.items() if name in BY_NAME}


def _ceiling_query(policy: Policy) -> Signal | None:
    if not policy.max_count_query:
        return None
    return Signal(policy.max_count_query_source or PROMETHEUS, policy.max_count_query)


def _http(policy: Policy) -> HttpSettings | None:
    if not policy.http_host or not policy.http_port:
        return None
    return HttpSettings(
        hosts=items_of(policy.http_host),
        port=policy.http_port,
        ready_path=policy.http_ready_path or "",
        wait=policy.http_wait,
        quiet_paths=items_of(policy.http_quiet_paths),
        quiet_agents=items_of(policy.http_quiet_agents),
    )


def _regions(policy: Policy) -> Regions | None:
    if not policy.regions:
        return None
    return Regions(weights_of(policy.regions), policy.region_lost_after, policy.region_hold)


def _rules_to_forecast(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    return tuple(rule for rule in rules if rule.strategy.role is Role.TARGET and rule.signal.follows_load)


def _thresholds(policy: Policy, spell: Callable[[Key], str]) -> Iterator[Rule]:
    steps = {Role.OUT: policy.scale_out_count, Role.IN: policy.scale_in_count}
    for signal, title in _RESOURCES.items():
        keys = {role: BY_NAME[f"scale_{role}_{signal.query}_percentage_threshold"] for role in steps}
        high, low = (getattr(policy, key.name) for key in keys.values())
        for role, limit, opposite in ((Role.OUT, high, low), (Role.IN, low, high)):
            if limit:
                strategy = UsageThreshold(role, limit, steps[role], opposite)
                yield Rule(f"nomad-{signal.query}", title, signal, strategy, spell(keys[role]))
    for check in policy.enabled_checks:
        role = Role.OUT if check.scales_out else Role.IN
        compared = QueryThreshold(role, check.value, steps[role], check.greater)
        signal = Signal(check.source or PROMETHEUS, check.query)
        name = quoted(check.name)
        where = f"the check {name} of {spell(BY_NAME['external_checks'])}"
        yield Rule(check.name, f"the check {name}", signal, compared, where)


def _targets(policy: Policy, spell: Callable[[Key], str]) -> Iterator[Rule]:
    for signal, title in _RESOURCES.items():
        name = f"target_{signal.query}_percentage"
        target = getattr(policy, name)
        if target:
            alone = not (policy.target_cpu_percentage or policy.target_query or policy.target_concurrency)
            yield Rule(f"nomad-{signal.query}", title, signal, Tracking(target, alone), spell(BY_NAME[name]))
    if policy.target_concurrency:
        key = spell(BY_NAME["target_concurrency"])
        title = "the number of requests in flight"
        yield Rule("concurrency", title, IN_FLIGHT, Tracking(policy.target_concurrency), key)
    if policy.target_query and policy.target_query_value:
        source = policy.target_query_source or PROMETHEUS
        signal = Signal(source, policy.target_query, of_all_regions=policy.region_share_query)
        title = "the target query"
        if signal.of_all_regions:
            title = "this region's share of the target query"
        key = spell(BY_NAME["target_query"])
        tracking = Tracking(policy.target_query_value, wake_above=policy.wake_above)
        yield Rule("target-query", title, signal, tracking, key)
