"""The selectors in a PromQL query, and how to write one."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

# The parser holds the interpreter, and its time grows with the square of a query's depth.
LONGEST_QUERY = 4096
MOST_OPERATORS = 300
MOST_SELECTORS = 20

# The parser would compile each regular expression, which is slow and not in Prometheus's dialect. So it is
# given an exact match instead, with this character before the value.
_REGEX_MARK = "\ue000"
_REGEX_MATCH = re.compile(r"""([=!])~\s*(["'`])""")
_BRANCHES = ("expr", "lhs", "rhs", "param", "vector_selector")


class Matcher(NamedTuple):
    label: str
    operator: str
    value: str

    def __str__(self) -> str:
        plain = re.fullmatch(r"[a-zA-Z_]\w*", self.label, re.ASCII)
        label = self.label if plain else _string(self.label)
        return f"{label}{self.operator}{_string(self.value)}"


Selector = tuple[Matcher, ...]


class Reads(NamedTuple):
    """What a query reads."""

    selectors: tuple[Selector, ...]  # each once
    reach: float  # how many seconds back its ranges and offsets go


def named(metric: str) -> Selector:
    return (Matcher("__name__", "=", metric),)


def written(selector: Selector) -> str:
    return "{" + ",".join(map(str, selector)) + "}"


@lru_cache(maxsize=4096)
def reads_of(query: str) -> Reads | None:
    """Returns what a query reads, or None if it is past the limits or in a dialect that the parser lacks."""
    import promql_parser  # not at the top, where a server without queries would pay for it

    if len(query) > LONGEST_QUERY or sum(map(query.count, "(+-*/%^<>")) > MOST_OPERATORS:
        return None
    try:
        tree = promql_parser.parse(_REGEX_MATCH.sub(_as_exact_match, query))
    except (ValueError, OverflowError):
        return None

    found: dict[Selector, None] = {}
    reach = 0.0
    for node, seconds_back in _nodes(tree):
        reach = max(reach, seconds_back)
        if not isinstance(node, promql_parser.VectorSelector):
            continue
        name = named(node.name) if node.name else ()
        for matchers in node.matchers.or_matchers or [node.matchers.matchers]:
            positive = promql_parser.MatchOp.Equal
            found[name + tuple(_matcher(one.name, one.op == positive, one.value) for one in matchers)] = None
    return Reads(tuple(found), reach) if len(found) <= MOST_SELECTORS else None


def _as_exact_match(found: re.Match[str]) -> str:
    operator = "=" if found[1] == "=" else "!="
    return f"{operator}{found[2]}{_REGEX_MARK}"


def _matcher(label: str, positive: bool, value: str) -> Matcher:
    if value.startswith(_REGEX_MARK):
        return Matcher(label, "=~" if positive else "!~", value.removeprefix(_REGEX_MARK))
    return Matcher(label, "=" if positive else "!=", value)


def _nodes(tree: Any) -> Iterator[tuple[Any, float]]:
    """Each node, with how many seconds back it and the nodes around it reach.

    The library's own `walk` copies the tree at every step, and takes minutes for a deep one.
    """
    pending = [(tree, 0.0)]
    while pending:
        node, seconds_back = pending.pop()
        for name in ("range", "offset"):
            span = getattr(node, name, None)
            if span:
                seconds_back += span.total_seconds()
        yield node, seconds_back
        branches = [getattr(node, name, None) for name in _BRANCHES]
        branches += getattr(node, "args", ())
        pending += [(branch, seconds_back) for branch in branches if branch is not None]


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
