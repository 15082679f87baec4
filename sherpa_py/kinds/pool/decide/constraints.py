"""Whether a node meets what work demands: yes, no, or None where only Nomad could tell.

Regular expressions are never run. A job's author writes them, and one can keep Python busy for hours.
"""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from sherpa_py.model.nodes import Constraint, Demands, Node

_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_VERSION_ORDERS = {**_ORDERS, "=": operator.eq, "": operator.eq, "!=": operator.ne}
_NUMBER = re.compile(r"[+-]?\d{1,18}(\.\d{1,18})?", re.ASCII)
_RELEASE = re.compile(r"v?(\d{1,9}(?:\.\d{1,9}){0,2})(?:\+[\w.-]*)?", re.ASCII)


class Host(Struct, frozen=True):
    """A node, or what is known of one that does not exist yet."""

    facts: Mapping[str, str | None]  # None where it is not known
    drivers: frozenset[str] | None = None  # all that it may have
    reserved_ports: tuple[range, ...] = ()
    complete: bool = True  # a fact that is not listed is not set

    @classmethod
    def of(cls, node: Node) -> "Host":
        return cls(node.facts, node.drivers, node.reserved_ports)


class Verdict(Struct, frozen=True):
    meets: bool | None
    cause: str = ""


def judge(demands: Demands, host: Host, proven: Host | None = None) -> Verdict:
    """`proven` is a node that runs this work, so a constraint holds wherever its operands are the same."""
    pool, datacenter = host.facts.get("node.pool"), host.facts.get("node.datacenter")
    if pool is not None and demands.node_pool not in (pool, "all"):
        return Verdict(False, f"the node pool {demands.node_pool}")
    if datacenter is not None and not any(_globs(glob, datacenter) for glob in demands.datacenters):
        return Verdict(False, f"the datacenters {', '.join(demands.datacenters)}")
    for driver in demands.drivers:
        if host.drivers is not None and driver not in host.drivers:
            return Verdict(False, f"the driver {driver}")
    for port in demands.ports:
        if any(port in reserved for reserved in host.reserved_ports):
            return Verdict(False, f"the port {port}")
    verdict = Verdict(True)
    for constraint in demands.constraints:
        operands = _operands(constraint, host)
        holds = _holds(constraint.operator, *operands) if operands else None
        if holds is False:
            return Verdict(False, f"the constraint {constraint}")
        if holds is None and not (proven and operands == _operands(constraint, proven)):
            verdict = Verdict(None, f"the constraint {constraint}")
    return verdict


def _globs(glob: str, text: str) -> bool:
    """Nomad's globs know only the star."""
    first, *rest = glob.split("*")
    if not rest:
        return glob == text
    at = len(first)
    for part in rest[:-1]:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text.startswith(first) and text[at:].endswith(rest[-1])


def _operands(constraint: Constraint, host: Host) -> tuple[str | None, str | None] | None:
    """Each is None if the node lacks it. The pair is None if either is not known."""
    values: list[str | None] = []
    for target in (constraint.left, constraint.right):
        if not target.startswith("${"):
            values.append(target)
            continue
        name = target[2:].removesuffix("}")
        values.append(host.facts.get(name))
        if values[-1] is None and (name in host.facts or not host.complete):
            return None
    return values[0], values[1]


def _holds(how: str, left: str | None, right: str | None) -> bool | None:
    if how in ("is_set", "is_not_set"):
        return (left is not None) == (how == "is_set")
    if how in ("!=", "not"):
        return (left or "") != (right or "")
    if left is None or right is None:
        return False
    if how in ("=", "==", "is"):
        return left == right
    if how in _ORDERS:
        numeric = _NUMBER.fullmatch(left) and _NUMBER.fullmatch(right)
        return _ORDERS[how](float(left), float(right)) if numeric else _ORDERS[how](left, right)
    if how in ("set_contains", "set_contains_all", "set_contains_any"):
        has, wanted = ({item.strip() for item in side.split(",")} for side in (left, right))
        return bool(has & wanted) if how.endswith("any") else wanted <= has
    if how in ("version", "semver"):
        verdicts = [_in_range(left, clause.strip(), how == "version") for clause in right.split(",")]
        return None if None in verdicts else all(verdicts)
    return None


def _in_range(version: str, clause: str, pessimistic: bool) -> bool | None:
    """Pre-releases, which the two operators order differently, are left to Nomad."""
    number = clause.lstrip("<>=!~")
    how = clause.removesuffix(number)
    found = _RELEASE.fullmatch(version), _RELEASE.fullmatch(number.strip())
    if not found[0] or not found[1]:
        return None
    has, bound = ([*map(int, match[1].split("."))] for match in (found[0], found[1]))
    fixed = len(bound) - 1
    has, bound = [*has, 0, 0][:3], [*bound, 0, 0][:3]
    if how == "~>" and pessimistic:
        return has >= bound and has[:fixed] == bound[:fixed]
    return _VERSION_ORDERS[how](has, bound) if how in _VERSION_ORDERS else None
