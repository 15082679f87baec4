"""From a `strategy` block's settings, which are all text, to a strategy."""

from collections.abc import Callable, Mapping
from math import inf
from typing import TypeVar, get_args

from sherpa_py.policy.fit import FIT_KEYS, read_fit
from sherpa_py.scaling.spec import Strategy
from sherpa_py.scaling.strategies.check import Steps
from sherpa_py.scaling.strategies.fixed_value import FixedValue
from sherpa_py.scaling.strategies.pass_through import PassThrough
from sherpa_py.scaling.strategies.target_value import TargetValue
from sherpa_py.scaling.strategies.within_bounds import Action, WithinBounds
from sherpa_py.support import values
from sherpa_py.support.text import quoted

T = TypeVar("T")
Settings = Mapping[str, str]

_ACTIONS: tuple[Action, ...] = get_args(Action)
_STEPS = ("max_scale_up", "max_scale_down")
_not_negative = values.only(values.number, lambda number: number >= 0, "write 0 or more")


def _take(given: Settings, key: str, read: Callable[[str], T], default: T | None = None) -> T:
    """Reads one setting, which is required unless it has a default. Raises ValueError with the fix."""
    if given.get(key):
        with values.faults_at(f"{key} = {quoted(given[key])}"):
            return read(given[key])
    if default is None:
        raise ValueError(f"{key} is missing; add it")
    return default


def _whole(raw: str) -> int:
    number = values.number(raw, "write a whole number")
    if not number.is_integer():
        raise ValueError("write a whole number")
    return int(number)


def _steps(given: Settings) -> Steps:
    return Steps(*(_take(given, key, values.count, values.MAX_COUNT) for key in _STEPS))


def _target_value(given: Settings) -> Strategy:
    target = _take(given, "target", values.number)
    return TargetValue(target, _take(given, "threshold", _not_negative, 0.01), _steps(given))


def _threshold(given: Settings) -> Strategy:
    lower = _take(given, "lower_bound", values.number, -inf)
    upper = _take(given, "upper_bound", values.number, inf)
    if (lower, upper) == (-inf, inf):
        raise ValueError("add lower_bound, upper_bound or both")
    actions = [action for action in _ACTIONS if given.get(action)]
    if len(actions) != 1:
        raise ValueError("write exactly one of delta, percentage and value")
    readers: dict[str, Callable[[str], float]] = {"delta": _whole, "value": values.count}
    action = actions[0]
    amount = _take(given, action, readers.get(action, values.number))
    trigger = _take(given, "within_bounds_trigger", values.count, 5)
    return WithinBounds(lower, upper, trigger, action, amount)


# Each raises ValueError with the fix.
BUILT_IN: dict[str, Callable[[Settings], Strategy]] = {
    "target-value": _target_value,
    "threshold": _threshold,
    "pass-through": lambda given: PassThrough(_steps(given)),
    "fixed-value": lambda given: FixedValue(_take(given, "value", values.count)),
    "fit": read_fit,
}
KEYS = {
    "target-value": ("target", "threshold", *_STEPS),
    "threshold": ("lower_bound", "upper_bound", "within_bounds_trigger", *_ACTIONS),
    "pass-through": _STEPS,
    "fixed-value": ("value",),
    "fit": FIT_KEYS,
}
