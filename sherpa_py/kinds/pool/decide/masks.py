"""What a pool's record leaves out: its `target` block, and most of its nodes' attributes and meta.

A node's attributes and meta may hold anything, and a decision reads few of them. Those that no selector,
constraint or spread names are dropped. Of the others, a value that is only tested for being the same as
another gets a stand-in, unless a job or the policy spells out that very value.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.constraints import NodeTraits, facts_read_by
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.model.decision import Evaluation
from sherpa_py.model.nodes import Constraint, Node
from sherpa_py.model.report import Report
from sherpa_py.scaling.masks import specs_in
from sherpa_py.support.hiding import Hider, Masks

ValueT = TypeVar("ValueT", bound=str | None)

# Settings of a `target` block that name the pool's machines or tune Sherpa. Any other may be a secret.
_OPEN_PREFIXES = ("node_selector_", "node_drain_", "node_filter_")
_OPEN_SETTINGS = (
    *("node_pool", "node_class", "datacenter", "node_id_key", "node_purge", "dry-run", "timeout"),
    "sherpa_pool",
    *("aws_asg_name", "aws_region", "scale_in_protection", "ignore_asg_events", "vm_scale_set", "mig_name"),
    *("Namespace", "Job", "Group"),
)
# The operators of constraints that look into a value, so that no stand-in would do.
_READING_OPERATORS = ("<", ">", "version", "semver", "set_contains")


def masked_target(settings: Mapping[str, str], hider: Hider) -> dict[str, str]:
    """A `target` block's settings, with a stand-in for each that may be a secret."""
    masked = {}
    for name, value in settings.items():
        is_open = name in _OPEN_SETTINGS or name.startswith(_OPEN_PREFIXES)
        masked[name] = value if is_open else hider.secret(value)
    return masked


class _Facts:
    """Which of the nodes' facts a decision reads, and how."""

    def __init__(self, hider: Hider) -> None:
        self._hider = hider
        self._read = {"node.pool", "node.datacenter", "node.class", "node.unique.id", "node.unique.name"}
        self._compared: defaultdict[str, set[str]] = defaultdict(set)  # with the values that are spelt out

    def note_pool(self, pool: PoolSettings) -> None:
        self._read.update(pool.selector)

    def note_observation(self, seen: PoolObservation) -> None:
        for peer in seen.peers:
            self._read.update(peer.selector)
        if seen.id_key:
            self._read.update((f"attr.{seen.id_key}", f"meta.{seen.id_key}"))
        for work in seen.cluster.work.values():
            for fact in work.spread:
                self._compared.setdefault(fact, set())
            for constraint in work.shape.demands.constraints:
                self._note_constraint(constraint)

    def _note_constraint(self, constraint: Constraint) -> None:
        operands = (constraint.left, constraint.right)
        facts = facts_read_by(constraint)
        if len(facts) == 2 or constraint.operator.startswith(_READING_OPERATORS):
            self._read.update(facts)
        elif facts:
            self._compared[facts[0]].update(operands)

    def masked(self, facts: Mapping[str, ValueT]) -> dict[str, ValueT | str]:
        kept: dict[str, ValueT | str] = {}
        for name, value in facts.items():
            if name in self._read:
                kept[name] = value
            elif name in self._compared:
                is_open = value is None or value in self._compared[name]
                kept[name] = value if is_open else self._hider.stand_in(str(value))
        return kept


def pool_masks(report: Report, hider: Hider) -> Masks:
    facts = _Facts(hider)
    for spec in specs_in(report):
        if isinstance(spec, PoolSpec):
            masked_target(spec.pool.config, hider)  # A provider's error may repeat its settings.
            facts.note_pool(spec.pool)
    if report.evaluation.basis:
        facts.note_observation(report.evaluation.basis.inputs.seen)
    return {
        PoolSettings: lambda pool: replace(pool, config={}),
        Node: lambda node: replace(node, facts=facts.masked(node.facts)),
        NodeTraits: lambda host: replace(host, facts=facts.masked(host.facts)),
    }


def namespaces_seen(evaluation: Evaluation) -> frozenset[str]:
    """The namespaces of all the work that the pool's decision saw or remembers."""
    names: list[str] = [*evaluation.state.watch.waits, evaluation.state.stored.undone_work]
    if evaluation.basis:
        cluster = evaluation.basis.inputs.seen.cluster
        names += cluster.work
        for peer in evaluation.basis.inputs.seen.peers:
            names += (work for removal in peer.stored.leaving.values() for work in removal.work)
        names += (allocation.work for on_node in cluster.allocations.values() for allocation in on_node)
    return _namespaces_of(names)


def _namespaces_of(groups: Iterable[str]) -> frozenset[str]:
    return frozenset(group.partition("/")[0] for group in set(groups) if group)
