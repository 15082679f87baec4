"""Finds the keys of a valid policy that can't do what they say, given its other keys."""

from collections.abc import Callable, Collection, Iterator

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.pitfalls import NO_EFFECT, Pitfall
from sherpa_py.policy.keys import BY_NAME, KEYS, Policy, Scope

Spell = Callable[[str], str]  # from a key's bare name to the one that the policy's syntax has

OF_SIZES = {key.name for key in KEYS if key.scope is Scope.TASK_SIZES}
# Each of these keys only adjusts what another switches on.
ADJUSTING = {
    "target_query_source": "target_query",
    "drain_path": "drain_port",
    "overflow_after": "overflow_group",
    "region_lost_after": "regions",
    "region_hold": "regions",
}


def pitfalls_in(policy: Policy, spec: GroupSpec, given: Collection[str], spell: Spell) -> Iterator[Pitfall]:
    """`spec` is what the policy compiles to, and `given` names the keys that its author wrote."""
    if not spec.can_scale_in and any(schedule.max_count is None for schedule in spec.schedules):
        problem = "no check or target scales in, so the count stays up when a schedule ends"
        yield Pitfall(NO_EFFECT, problem, "add a target or a scale-in threshold")
    if "idle_after" in given and not spec.may_stop:
        problem = f"the group never sleeps while its min is {policy.min_count}"
        yield Pitfall(NO_EFFECT, problem, f"set {spell('min_count')} to 0")
    if policy.external_checks and not spec.rules:
        problem = f"every check in {spell('external_checks')} is off, and no other rule scales"
        yield Pitfall(NO_EFFECT, problem, 'give a check "Enabled": true, or remove them')
    highest = max([policy.max_count, *(schedule.max_count or 0 for schedule in policy.schedules)])
    if (policy.fallback_count or 0) > highest:
        fallback = spell("fallback_count")
        problem = f"{fallback} = {policy.fallback_count} is never reached, since the max is {highest}"
        yield Pitfall(NO_EFFECT, problem, f"lower {fallback}, or raise {spell('max_count')}")
    for name, switch in ADJUSTING.items():
        is_set = getattr(policy, name) != BY_NAME[name].default
        if is_set and not getattr(policy, switch):
            problem = f"{spell(name)} has no effect without {spell(switch)}"
            yield Pitfall(NO_EFFECT, problem, f"add {spell(switch)}, or remove {spell(name)}")
    yield from idle_resize_keys(given, spell)


def idle_resize_keys(given: Collection[str], spell: Spell) -> Iterator[Pitfall]:
    idle = sorted(OF_SIZES.intersection(given))
    if idle and "resize" not in given:
        problem = f"{spell(idle[0])} has no effect without {spell('resize')}"
        yield Pitfall(NO_EFFECT, problem, f"set {spell('resize')} to up or both")
