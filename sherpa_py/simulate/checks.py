"""Which rules the plant can serve, and what their queries would read on it."""

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.readings import Answer, Series
from sherpa_py.scaling.spec import CPU, IN_FLIGHT, NOTHING, Role, Rule, Signal
from sherpa_py.scaling.strategies.pass_through import PassThrough
from sherpa_py.simulate.plant import Plant

HOW_CHECKS_READ = (
    "a check's query is taken to give the trace's load for each serving allocation, all through its window; "
    "for pass-through, the number of allocations that the load would fill"
)
_MOST_POINTS = 600


def is_check(rule: Rule) -> bool:
    """Whether the rule is a check of nomad-autoscaler's on a query. No other signal has its own interval."""
    return rule.signal.interval > 0


def is_modelled(rule: Rule) -> bool:
    """Whether the plant can answer the rule's signal."""
    if rule.signal in (CPU, NOTHING):
        return True
    is_target_query = not rule.signal.own and rule.strategy.role is Role.TARGET
    return is_target_query or is_check(rule)


def is_a_level(rule: Rule) -> bool:
    """Whether the rule's limit is a load for each allocation, and not a count."""
    return rule.signal is not NOTHING and not isinstance(rule.strategy, PassThrough)


def readings(spec: GroupSpec, plant: Plant) -> dict[Signal, Answer]:
    """Returns what each of the policy's queries would read now."""
    found: dict[Signal, Answer] = dict.fromkeys((*spec.queries, IN_FLIGHT), plant.demand)
    for rule in filter(is_check, spec.rules):
        # Prometheus gives one for each second.
        points = int(min(rule.signal.window, _MOST_POINTS)) + 1
        share = max(plant.serving, 1) if is_a_level(rule) else plant.per_allocation
        found[rule.signal] = Series((plant.demand / share,) * points)
    return found
