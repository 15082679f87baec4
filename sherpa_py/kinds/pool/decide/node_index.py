"""Finds all the nodes that meet some work's demands, without judging each node for each group.

Demands are met if each of their parts is: the place and the drivers, each port, and each constraint. A part
reads only a little of a node, so it is judged once for all the nodes that are alike in that, and the answer
is kept for the other groups that have the same part.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from sherpa_py.kinds.pool.decide.bitsets import Bitset
from sherpa_py.kinds.pool.decide.constraints import NodeTraits, facts_read_by, judge, required_value
from sherpa_py.model.nodes import Constraint, Demands, Node

_ANYWHERE = "all"  # the node pool that every node is in


class NodesMeeting(NamedTuple):
    """The nodes that meet some demands, by their positions."""

    surely: Bitset
    possibly: Bitset  # those too for which only Nomad could tell


class NodeIndex:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._by_place = self._grouped(_place_and_drivers)
        self._by_reserved_ports = self._grouped(lambda node: node.reserved_ports)
        self._by_facts: dict[tuple[str, ...], dict[Hashable, Bitset]] = {}
        self._known: dict[Demands, NodesMeeting] = {}
        self._known_constraints: dict[Constraint, NodesMeeting] = {}

    def meeting(self, demands: Demands) -> NodesMeeting:
        if demands not in self._known:
            self._known[demands] = self._judge_in_parts(demands)
        return self._known[demands]

    def _judge_in_parts(self, demands: Demands) -> NodesMeeting:
        place = Demands(demands.node_pool, demands.datacenters, drivers=demands.drivers)
        if demands == place:
            return self._judge_groups(place, self._by_place)
        parts = [self._meeting_constraint(constraint) for constraint in demands.constraints]
        if demands.ports:
            parts.append(self._judge_groups(Demands(_ANYWHERE, ports=demands.ports), self._by_reserved_ports))
        surely, possibly = self.meeting(place)
        for part in parts:
            surely &= part.surely
            possibly &= part.possibly
        return NodesMeeting(surely, possibly)

    def _meeting_constraint(self, constraint: Constraint) -> NodesMeeting:
        groups = self._grouped_by_facts(facts_read_by(constraint))
        value = required_value(constraint)
        if value is not None:
            # It is looked up, since a fact such as the node's name has as many values as there are nodes.
            nodes = groups.get((value,), 0)
            return NodesMeeting(nodes, nodes)
        if constraint not in self._known_constraints:
            part = Demands(_ANYWHERE, constraints=(constraint,))
            self._known_constraints[constraint] = self._judge_groups(part, groups)
        return self._known_constraints[constraint]

    def _judge_groups(self, part: Demands, groups: dict[Hashable, Bitset]) -> NodesMeeting:
        surely = 0
        possibly = 0
        for group in groups.values():
            any_member = self._nodes[group.bit_length() - 1]
            meets = judge(part, NodeTraits.of(any_member)).meets
            if meets:
                surely |= group
            if meets is not False:
                possibly |= group
        return NodesMeeting(surely, possibly)

    def _grouped_by_facts(self, facts: tuple[str, ...]) -> dict[Hashable, Bitset]:
        if facts not in self._by_facts:
            self._by_facts[facts] = self._grouped(lambda node: tuple(map(node.facts.get, facts)))
        return self._by_facts[facts]

    def _grouped(self, key: Callable[[Node], Hashable]) -> dict[Hashable, Bitset]:
        groups: defaultdict[Hashable, Bitset] = defaultdict(int)
        for position, node in enumerate(self._nodes):
            groups[key(node)] |= 1 << position
        return groups


def _place_and_drivers(node: Node) -> Hashable:
    return node.facts.get("node.pool"), node.facts.get("node.datacenter"), node.drivers
