"""Which nodes are worth replacing: those that are too old, and those whose work a cheaper node would hold."""

from collections.abc import Iterator
from typing import NamedTuple

from sherpa_py.kinds.pool.decide.assessment import Assessment
from sherpa_py.kinds.pool.decide.explanation import ScopedText
from sherpa_py.kinds.pool.decide.keeping import Protections, why_not_picked
from sherpa_py.kinds.pool.decide.spare_capacity import SpareCapacity
from sherpa_py.kinds.pool.decide.suppliers import Supplier
from sherpa_py.model.nodes import Node, Resources, total

MOST_MERGED = 10  # nodes whose work moves to one
MOST_TRIED = 100  # nodes that are tried on the new node of each pool


class Saving(NamedTuple):
    nodes: list[Node]
    supplier: Supplier  # of the one node that takes their place
    amount: float  # an hour


class OldNodes(NamedTuple):
    replaceable: list[Node]  # oldest first
    kept: dict[str, ScopedText]  # the others, by node ID, with why


def why_irreplaceable(assessment: Assessment, protections: Protections, node: Node) -> ScopedText | None:
    why = protections.why_protected(node)
    return why or why_not_picked(assessment.seen, node, assessment.survey.fit, False, to_replace=True)


def find_old_nodes(assessment: Assessment) -> OldNodes:
    """Finds the nodes over `max_node_age`, and whether the work of each could move to a new node."""
    survey = assessment.survey
    found = OldNodes([], {})
    if not survey.fit or not survey.fit.max_node_age:
        return found
    born_by = assessment.constraints.time_of_day - survey.fit.max_node_age
    old = [node for node in survey.inventory.nodes if node.registered <= born_by]
    old = [node for node in old if node.id not in survey.stored.leaving]
    if not old:
        return found
    protections = assessment.protections()
    capacity = SpareCapacity(assessment.seen, survey.fit, nodes=())
    for node in sorted(old, key=lambda node: node.registered):
        why = why_irreplaceable(assessment, protections, node)
        if not why and len(found.replaceable) < MOST_TRIED:
            capacity.start_over_with(survey.new_node.at_best)
            why = capacity.move_load_of(node)
        if why:
            found.kept[node.id] = why
        else:
            found.replaceable.append(node)
    return found


def find_saving(assessment: Assessment) -> Saving | None:
    """Returns the replacement by one node that saves the most, if any saves enough."""
    survey = assessment.survey
    fit = survey.fit
    if not fit or not fit.replace_nodes or not fit.node_price or not assessment.only_fit_voted:
        return None
    suppliers = list(_suppliers_to_move_to(assessment))
    if not suppliers:
        return None
    loads = _loads_that_could_move(assessment)
    capacity = SpareCapacity(assessment.seen, fit, nodes=())
    most = min(MOST_MERGED, assessment.nodes_above_floor)
    savings = []
    for supplier in suppliers:
        nodes = assessment.in_even_order(_nodes_that_fit_on_one(supplier, loads, capacity, most))
        before = len(nodes) * fit.node_price
        amount = before - (supplier.fit.node_price or 0)
        if amount > 0 and amount >= before * fit.min_saving_percentage / 100:
            savings.append(Saving(nodes, supplier, amount))
    return max(savings, key=lambda saving: saving.amount, default=None)


def _suppliers_to_move_to(assessment: Assessment) -> Iterator[Supplier]:
    """Work never moves to a lower priority, so no order for queued work undoes a replacement."""
    own, *others = assessment.survey.suppliers
    for supplier in others:
        is_comparable = supplier.fit.node_price is not None and supplier.template.is_sized
        standing = supplier.standing
        # A node that was ordered in vain must be able to go again.
        can_deliver = standing.can_order > 0 and not standing.hindrance and standing.removes_nodes
        if is_comparable and can_deliver and supplier.fit.priority >= own.fit.priority:
            yield supplier


def _loads_that_could_move(assessment: Assessment) -> list[tuple[Node, Resources]]:
    """Returns the busy nodes that nothing else keeps, each with the size of its load, smallest first."""
    survey = assessment.survey
    protections = assessment.protections()
    going_anyway = {*survey.stored.leaving, *(node.id for node in survey.candidates.removable)}
    loads = []
    for node in survey.inventory.nodes:
        load = assessment.seen.cluster.load(node)
        if not load or node.id in going_anyway:
            continue
        if not why_irreplaceable(assessment, protections, node):
            loads.append((node, total([allocation.size for allocation in load])))
    return sorted(loads, key=lambda entry: (entry[1].memory, entry[1].cpu, entry[0].id))


def _nodes_that_fit_on_one(
    supplier: Supplier, loads: list[tuple[Node, Resources]], capacity: SpareCapacity, most: int
) -> list[Node]:
    room = capacity.start_over_with(supplier.template)
    nodes: list[Node] = []
    tried = 0
    for node, size in loads:
        if len(nodes) >= most or tried >= MOST_TRIED or size.memory > room.memory:
            break
        if size.cpu > room.cpu:
            continue
        tried += 1
        if not capacity.move_load_of(node):
            nodes.append(node)
    return nodes
