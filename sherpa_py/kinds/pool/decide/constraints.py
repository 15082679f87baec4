"""Whether a node meets what work demands: yes, no, or None where only Nomad could tell."""

from collections.abc import Mapping

from msgspec import Struct

from sherpa_py.kinds.pool.decide.operators import EQUALS, holds
from sherpa_py.model.nodes import Constraint, Demands, Node


class NodeTraits(Struct, frozen=True):
    """What demands are judged against: a node, or what is known of one that does not exist yet."""

    facts: Mapping[str, str | None]  # None where the value is not known
    drivers: frozenset[str] | None = None  # all that it may have
    reserved_ports: tuple[range, ...] = ()
    complete: bool = True  # a fact that is not listed is not set

    @classmethod
    def of(cls, node: Node) -> "NodeTraits":
        return cls(node.facts, node.drivers, node.reserved_ports)

    def knows(self, fact: str) -> bool:
        """Whether the fact's value is known, or it is known not to be set."""
        if fact in self.facts:
            return self.facts[fact] is not None
        return self.complete


class Verdict(Struct, frozen=True):
    meets: bool | None
    cause: str = ""  # the demand that is not met, or that only Nomad can judge


def judge(demands: Demands, node: NodeTraits, proven: NodeTraits | None = None) -> Verdict:
    """`proven` is a node that runs this work, so a constraint holds wherever its operands are the same."""
    if unmet := _unmet_apart_from_constraints(demands, node):
        return Verdict(False, unmet)
    verdict = Verdict(True)
    for constraint in demands.constraints:
        operands = _operands(constraint, node)
        is_met = holds(constraint.operator, *operands) if operands else None
        if is_met:
            continue
        if is_met is False:
            return Verdict(False, f"the constraint {constraint}")
        is_proven = proven is not None and operands == _operands(constraint, proven)
        if not is_proven:
            verdict = Verdict(None, f"the constraint {constraint}")
    return verdict


def facts_read_by(constraint: Constraint) -> tuple[str, ...]:
    facts = (_fact_in(constraint.left), _fact_in(constraint.right))
    return tuple(fact for fact in facts if fact is not None)


def required_value(constraint: Constraint) -> str | None:
    """Returns the value in a constraint of the form `${fact} = value`, and None for any other form."""
    has_that_form = _fact_in(constraint.left) is not None and _fact_in(constraint.right) is None
    if has_that_form and constraint.operator in EQUALS:
        return constraint.right
    return None


def _unmet_apart_from_constraints(demands: Demands, node: NodeTraits) -> str:
    pool = node.facts.get("node.pool")
    if pool is not None and demands.node_pool not in (pool, "all"):
        return f"the node pool {demands.node_pool}"
    datacenter = node.facts.get("node.datacenter")
    if datacenter is not None and not _matches_any(demands.datacenters, datacenter):
        return f"the datacenters {', '.join(demands.datacenters)}"
    for driver in demands.drivers:
        if node.drivers is not None and driver not in node.drivers:
            return f"the driver {driver}"
    for port in demands.ports:
        if any(port in reserved for reserved in node.reserved_ports):
            return f"the port {port}"
    return ""


def _matches_any(globs: tuple[str, ...], text: str) -> bool:
    return "*" in globs or any(_matches(glob, text) for glob in globs)


def _matches(glob: str, text: str) -> bool:
    """Nomad's globs know only the star."""
    if "*" not in glob:
        return glob == text
    first, *middle, last = glob.split("*")
    if not text.startswith(first):
        return False
    rest = text.removeprefix(first)
    for part in middle:
        if part not in rest:
            return False
        rest = rest[rest.index(part) + len(part) :]
    return rest.endswith(last)


def _fact_in(operand: str) -> str | None:
    """Returns the name in an operand such as `${meta.rack}`, or None if the operand is a plain value."""
    if operand.startswith("${"):
        return operand.removeprefix("${").removesuffix("}")
    return None


def _operands(constraint: Constraint, node: NodeTraits) -> list[str | None] | None:
    """Returns both values, each None if the node lacks that fact. Returns None if either is not known."""
    values: list[str | None] = []
    for operand in (constraint.left, constraint.right):
        fact = _fact_in(operand)
        if fact is None:
            values.append(operand)
        elif node.knows(fact):
            values.append(node.facts.get(fact))
        else:
            return None
    return values
