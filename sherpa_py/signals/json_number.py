"""Takes one number from a JSON document with a JMESPath expression, at a bounded cost.

A short expression can ask for endless work: `[@, @]` doubles its input each time that it is repeated, though
it takes no time until something walks the result. So each step is paid for from a budget, and a step that
can repeat a value pays for all that the value holds. No message repeats anything of the document, since the
expression's author may not be allowed to read it.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

import jmespath
from jmespath.exceptions import ArityError, JMESPathError, JMESPathTypeError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from sherpa_py.model.readings import Unknown
from sherpa_py.support.text import did_you_mean, quoted

MOST_STEPS = 200_000
CHARACTERS_IN_A_STEP = 50
TOO_COSTLY = Unknown(f"the expression takes over {MOST_STEPS:,} steps; simplify it, or ask for less")

_REPEATING = ("multi_select_list", "multi_select_dict", "literal")
# What join() makes is as long as its two arguments multiplied.
_FUNCTIONS = sorted(set(Functions.FUNCTION_TABLE) - {"join"})
_NO_NUMBER = {
    type(None): "null: the reply has nothing there",
    bool: "true or false, not a number",
    str: "text; if that holds a number, put to_number() around it",
    list: "a list; take one number from it, as with length(), sum() or `| [0]`",
    dict: "an object; name one of its fields",
}


class _TooCostlyError(Exception):
    """The budget is spent."""


class _BudgetedInterpreter(TreeInterpreter):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self._steps_left = steps

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        result = super().visit(node, *args, **kwargs)
        if node["type"] in _REPEATING:
            for value in _all_within(result):
                self._pay_for(value)
        else:
            self._pay_for(result)
        return result

    def _pay_for(self, value: object) -> None:
        self._steps_left -= 1
        if isinstance(value, str):
            self._steps_left -= len(value) // CHARACTERS_IN_A_STEP
        elif isinstance(value, list | dict):
            self._steps_left -= len(value)
        if self._steps_left < 0:
            raise _TooCostlyError


def _all_within(value: object) -> Iterator[object]:
    """Yields a value, and every key and value in it at any depth."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        yield value
        if isinstance(value, list | dict):
            waiting.extend(value)
        if isinstance(value, dict):
            waiting.extend(value.values())


def parse(expression: str) -> Any:
    """Returns an expression's tree. Raises ValueError with the cause."""
    try:
        tree = jmespath.compile(expression).parsed
    except (ValueError, RecursionError):
        raise ValueError(f"{quoted(expression)} is not a JMESPath expression") from None
    waiting: list[Any] = [tree]
    while waiting:
        node = waiting.pop()
        if node["type"] == "function_expression" and node["value"] not in _FUNCTIONS:
            hint = did_you_mean(node["value"], _FUNCTIONS, 0.8)
            raise ValueError(f"the expression can't use the function {quoted(node['value'])}{hint}")
        waiting += [child for child in node["children"] if isinstance(child, dict)]
    return tree


def number_in(body: bytes, tree: Any, steps: int = MOST_STEPS) -> float | Unknown:
    """Evaluates a parsed expression on a reply. With the whole budget that can take most of a second."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return Unknown("the reply is not JSON")
    try:
        return _as_number(_BudgetedInterpreter(steps).visit(tree, document))
    except _TooCostlyError:
        return TOO_COSTLY
    except JMESPathTypeError as error:
        expected = " or ".join(error.expected_types)
        return Unknown(f"{error.function_name}() takes the type {expected}, and the reply has another there")
    except ArityError as error:
        return Unknown(f"{error.function_name}() is given the wrong number of arguments")
    except (JMESPathError, ArithmeticError, ValueError, TypeError, RecursionError):
        return Unknown("the expression does not fit the values in the reply")


def _as_number(result: Any) -> float | Unknown:
    if type(result) in _NO_NUMBER:
        return Unknown(f"the expression gives {_NO_NUMBER[type(result)]}")
    number = float(result)
    if not math.isfinite(number):
        return Unknown("the expression gives NaN or infinity")
    return number
