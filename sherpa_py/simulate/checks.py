"""Which rules the plant can serve, and what their queries would read on it."""

from sherpa_py.kinds.group.decide.load import is_a_level, is_check
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.readings import Answer, Series
from sherpa_py.scaling.spec import CPU, IN_FLIGHT, NOTHING, Role, Rule, Signal
from sherpa_py.simulate.plant import Plant

HOW_CHECKS_READ = (
    "a check's query is taken to give the trace's load for each serving allocation, all through its window; "
    "for pass-through, the number of allocations that the load would fill"
)
_MOST_POINTS = 600


def is_modelled(rule: Rule) -> bool:
    """Whether the plant can answer the rule's signal."""
    if rule.signal in (CPU, NOTHING):
        return True
    is_target_query = not rule.signal.own and rule.strategy.role is Role.TARGET
    return is_target_query or is_check(rule)


def readings(spec: GroupSpec, plant: Plant) -> dict[Signal, Answer]:
    """Returns what each of the policy's queries would read now."""
    found: dict[Signal, Answer] = dict.fromkeys((*spec.queries, IN_FLIGHT), plant.demand)
    for rule in filter(is_check, spec.rules):
        # Prometheus gives one for each second.
        points = int(min(rule.signal.window, _MOST_POINTS)) + 1
        share = max(plant.serving, 1) if is_a_level(rule) else plant.per_allocation
        found[rule.signal] = Series((plant.demand / share,) * points)
    return found
