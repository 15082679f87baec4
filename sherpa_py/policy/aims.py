"""Says in a few words what a policy aims for, for `sherpa policy list`."""

from math import isfinite

from sherpa_py.scaling.spec import IN_FLIGHT, POOL, CountSpec, Rule
from sherpa_py.scaling.strategies.fixed_value import FixedValue
from sherpa_py.scaling.strategies.pass_through import PassThrough
from sherpa_py.scaling.strategies.target_value import TargetValue
from sherpa_py.scaling.strategies.threshold import QueryThreshold, UsageThreshold
from sherpa_py.scaling.strategies.tracking import Tracking
from sherpa_py.scaling.strategies.within_bounds import WithinBounds
from sherpa_py.support.text import plural


def aims_of(spec: CountSpec) -> str:
    """It is empty for a policy with bounds alone."""
    aims = list(map(_aim, spec.rules))
    if spec.schedules:
        aims.append(plural(len(spec.schedules), "schedule"))
    return ", ".join(aims)


def _aim(rule: Rule) -> str:
    subject = _subject(rule)
    match rule.strategy:
        case Tracking() | TargetValue():
            return f"{subject} at {_amount(rule, rule.strategy.limit)}"
        case UsageThreshold(role=role, limit=limit):
            side = "above" if role == "out" else "below"
            return f"{subject} {role} {side} {_amount(rule, limit)}"
        case QueryThreshold(role=role, limit=limit, greater=greater):
            side = "above" if greater else "below"
            return f"{subject} {role} {side} {_amount(rule, limit)}"
        case WithinBounds():
            return f"{subject} {_within(rule, rule.strategy)}"
        case FixedValue():
            return f"{subject} at a count of {rule.strategy.limit}"
        case PassThrough():
            return f"{subject} as the count"
    return subject


def _subject(rule: Rule) -> str:
    """A check goes by its own name, and any other rule by what it reads."""
    if rule.name.startswith("nomad-") and rule.signal.own:
        return rule.title
    if rule.signal == IN_FLIGHT:
        return "requests in flight"
    return "query" if rule.name == "target-query" else rule.name


def _within(rule: Rule, strategy: WithinBounds) -> str:
    bounds = (("from", strategy.lower), ("below", strategy.upper))
    span = " and ".join(f"{word} {_amount(rule, bound)}" for word, bound in bounds if isfinite(bound))
    if strategy.action == "value":
        return f"to {strategy.amount:g} {span}"
    return f"{strategy.role} {span}"


def _amount(rule: Rule, value: float) -> str:
    return rule.shown(value) + ("%" if rule.signal.source == POOL else "")
