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
from sherpa_py.support.faults import Faults
from sherpa_py.support.text import quoted

T = TypeVar("T")
Settings = Mapping[str, str]

_ACTIONS: tuple[Action, ...] = get_args(Action)
_STEPS = ("max_scale_up", "max_scale_down")
_not_negative = values.only(values.number, lambda number: number >= 0, "write 0 or more")


class _Given:
    """A strategy's settings. A fault in one is noted, and reading goes on."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.faults = Faults()

    def optional(self, key: str, read: Callable[[str], T], default: T) -> T:
        if self.settings.get(key):
            with self.faults.noted(), values.faults_at(f"{key} = {quoted(self.settings[key])}"):
                return read(self.settings[key])
        return default

    def required(self, key: str, read: Callable[[str], T], stand_in: T) -> T:
        if not self.settings.get(key):
            self.faults.add(f"{key} is missing; add it")
        return self.optional(key, read, stand_in)


def _reader(build: Callable[[_Given], Strategy]) -> Callable[[Settings], Strategy]:
    def read(settings: Settings) -> Strategy:
        given = _Given(settings)
        strategy = build(given)
        given.faults.raise_any()
        return strategy

    return read


def _whole(raw: str) -> int:
    number = values.number(raw, "write a whole number")
    if not number.is_integer():
        raise ValueError("write a whole number")
    return int(number)


def _steps(given: _Given) -> Steps:
    return Steps(*(given.optional(key, values.count, values.MAX_COUNT) for key in _STEPS))


def _target_value(given: _Given) -> Strategy:
    target = given.required("target", values.number, 1.0)
    return TargetValue(target, given.optional("threshold", _not_negative, 0.01), _steps(given))


def _threshold(given: _Given) -> Strategy:
    lower = given.optional("lower_bound", values.number, -inf)
    upper = given.optional("upper_bound", values.number, inf)
    if not given.faults.messages and (lower, upper) == (-inf, inf):
        given.faults.add("add lower_bound, upper_bound or both")
    actions = [action for action in _ACTIONS if given.settings.get(action)]
    if len(actions) != 1:
        given.faults.add("write exactly one of delta, percentage and value")
    readers: dict[str, Callable[[str], float]] = {"delta": _whole, "value": values.count}
    action = (actions or _ACTIONS)[0]
    amount = given.optional(action, readers.get(action, values.number), 0.0)
    trigger = given.optional("within_bounds_trigger", values.count, 5)
    return WithinBounds(lower, upper, trigger, action, amount)


# Each raises ValueError with every fault and its fix.
BUILT_IN: dict[str, Callable[[Settings], Strategy]] = {
    "target-value": _reader(_target_value),
    "threshold": _reader(_threshold),
    "pass-through": _reader(lambda given: PassThrough(_steps(given))),
    "fixed-value": _reader(lambda given: FixedValue(given.required("value", values.count, 0))),
    "fit": read_fit,
}
KEYS = {
    "target-value": ("target", "threshold", *_STEPS),
    "threshold": ("lower_bound", "upper_bound", "within_bounds_trigger", *_ACTIONS),
    "pass-through": _STEPS,
    "fixed-value": ("value",),
    "fit": FIT_KEYS,
}
